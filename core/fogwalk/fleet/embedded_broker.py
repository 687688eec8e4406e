"""The embedded MQTT broker. It listens on loopback, and serves only the user who runs it."""

import asyncio
import contextlib
import logging
import os
import socket
import sys
import warnings
from collections.abc import AsyncIterator
from pathlib import Path

import psutil
from amqtt.broker import Broker

from fogwalk.errors import FogwalkError

_NOT_AUTHORISED = b"\x20\x02\x00\x05"  # MQTT's CONNACK


def _is_ours(client: tuple[str, int], port: int) -> bool:
    """Whether this user, or root, holds the other end of a connection to `port` on loopback."""
    if sys.platform != "linux":
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.uids().effective == os.geteuid() and any(
                    (each.laddr, each.raddr) == (client, ("127.0.0.1", port))
                    for each in process.net_connections("tcp4")
                ):
                    return True
        return False

    def spelt(host: str, number: int) -> str:
        return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{number:04X}"

    # The state must be 01, established: a socket that its owner has closed is listed as root's.
    wanted = spelt(*client), spelt("127.0.0.1", port), "01"
    # An IPv6 socket lists an IPv4 address at the end of its own.
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()):
            if (row[1][-13:], row[2][-13:], row[3]) == wanted:
                return int(row[7]) in (os.geteuid(), 0)
    return False


async def _serve(
    broker: Broker, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    client, own = map(writer.get_extra_info, ("peername", "sockname"))
    with contextlib.closing(writer), contextlib.suppress(OSError):
        if client and _is_ours(client, own[1]):
            await broker.stream_connected(reader, writer, "default")
        else:
            async with asyncio.timeout(1):
                await reader.read(4096)
            writer.write(_NOT_AUTHORISED)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.asynccontextmanager
async def embedded_broker(port: int) -> AsyncIterator[str]:
    """The port and the connections are held here, and not by amqtt, whose shutdown closes its port
    last and can wait for ever on a client that sends at that moment."""
    for noisy in ("amqtt", "transitions"):
        logging.getLogger(noisy).setLevel(logging.CRITICAL)
    config = {
        "listeners": {"default": {"type": "external"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        # It would otherwise keep the session of every client that ever came.
        "session_expiry_interval": 10,
    }
    with warnings.catch_warnings(action="ignore"):
        broker = Broker(config)
    clients: dict[asyncio.Task[None], asyncio.StreamWriter] = {}

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not server.is_serving():  # The kernel had accepted it before the port closed.
            writer.close()
            return
        task = asyncio.create_task(_serve(broker, reader, writer))
        clients[task] = writer
        task.add_done_callback(clients.pop)

    try:
        server = await asyncio.start_server(accept, "127.0.0.1", port, start_serving=False)
        await broker.start()
        await server.start_serving()
    except OSError as error:
        raise FogwalkError(f"cannot listen on port {port} ({error})") from None
    try:
        yield f"mqtt://127.0.0.1:{port}"
    finally:
        server.close()
        # All at once, so that no client hears the will of another that is alive.
        for task, writer in clients.items():
            writer.transport.abort()
            task.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2):
                await asyncio.gather(*clients, return_exceptions=True)
                await broker.shutdown()
