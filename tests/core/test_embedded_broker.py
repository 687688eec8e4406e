"""The embedded broker's port and connections: whom it lets in, and what a stop leaves."""

import asyncio
import contextlib
import os
import socket
import sys

import pytest

from fogwalk.errors import FogwalkError
from fogwalk.fleet.embedded_broker import embedded_broker
from machines import free_port
from support import need, until

CONNECT = b"\x10\x0d\0\4MQTT\4\2\0\x3c\0\1x"
PUBLISH = b"\x30\x04\0\1tm"


@pytest.mark.parametrize("greeted", [False, True])
async def test_a_stop_at_any_moment_of_a_clients_message_leaves_nothing(greeted, caplog):
    loop, port, before = asyncio.get_running_loop(), free_port(), asyncio.all_tasks()
    for turns in range(30):
        with socket.socket() as client:
            async with embedded_broker(port):
                client.connect(("127.0.0.1", port))
                client.setblocking(False)
                client.send(CONNECT)
                if greeted:
                    assert await loop.sock_recv(client, 4) == b"\x20\2\0\0"
                    client.send(PUBLISH)
                for _ in range(turns):
                    await asyncio.sleep(0)
            socket.create_server(("127.0.0.1", port)).close()
            # asyncio leaves one that it accepts in the turn of the stop to the garbage collector.
            if greeted:
                with contextlib.suppress(ConnectionResetError):
                    async with asyncio.timeout(20):
                        assert await loop.sock_recv(client, 100) == b""
    await until(lambda: asyncio.all_tasks() == before)
    assert not [record for record in caplog.records if record.name == "asyncio"]


async def test_a_port_in_use_is_named():
    port, before = free_port(), asyncio.all_tasks()
    with (
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(FogwalkError, match=f"cannot listen on port {port} .*in use"),
    ):
        async with embedded_broker(port):
            pass
    assert asyncio.all_tasks() == before


@pytest.mark.parametrize(("user", "answer"), [(0, 0), (65534, 5)])
async def test_the_embedded_broker_refuses_another_user(lab, user, answer):
    need(sys.platform == "linux" and os.getuid() == 0, "root on Linux")
    os.seteuid(user)
    try:
        line = socket.socket()
    finally:
        os.seteuid(0)
    line.connect(("127.0.0.1", lab.port))
    reader, writer = await asyncio.open_connection(sock=line)
    writer.write(CONNECT)
    assert await reader.readexactly(4) == bytes([0x20, 2, 0, answer])
    writer.close()
