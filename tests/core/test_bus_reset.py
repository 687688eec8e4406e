import asyncio
import socket
import struct
import time

import aiomqtt
import pytest
import uvloop

from fogwalk.wire.bus import _Client

CONNACK, PUBLISH_AT_QOS_1 = b"\x20\x02\x00\x00", b"\x32\x05\x00\x01t\x00\x01"


def test_a_broker_that_dies_while_an_acknowledgement_is_owed_is_noticed_quietly():
    async def listen(server):
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, context: raised.append(context))
        client = _Client(*server.getsockname())
        opening = asyncio.create_task(client.__aenter__())
        broker, _ = await loop.sock_accept(server)
        await loop.sock_recv(broker, 1000)
        broker.send(CONNACK)
        await opening
        broker.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        broker.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        broker.send(PUBLISH_AT_QOS_1)
        broker.close()
        time.sleep(0.05)  # The loop must meet the message and the reset in one turn.
        with pytest.raises(aiomqtt.MqttError):
            async with asyncio.timeout(10):
                async for _ in client.messages:
                    pass

    raised = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        uvloop.run(listen(server))
    assert not raised
