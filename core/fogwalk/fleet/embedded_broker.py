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


class _OwnersBroker(Broker):  # type: ignore[misc]
    writers: set[asyncio.StreamWriter]

    async def stream_connected(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, listener_name: str
    ) -> None:
        client, own = map(writer.get_extra_info, ("peername", "sockname"))
        if client and _is_ours(client, own[1]):
            self.writers.add(writer)
            try:
                await super().stream_connected(reader, writer, listener_name)
            finally:
                self.writers.discard(writer)
            return
        with contextlib.closing(writer), contextlib.suppress(OSError):
            await asyncio.wait_for(reader.read(4096), 1)
            writer.write(_NOT_AUTHORISED)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.asynccontextmanager
async def embedded_broker(port: int) -> AsyncIterator[str]:
    for noisy in ("amqtt", "transitions"):
        logging.getLogger(noisy).setLevel(logging.CRITICAL)
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        # It would otherwise keep the session of every client that ever came.
        "session_expiry_interval": 10,
    }
    with warnings.catch_warnings(action="ignore"):
        broker = _OwnersBroker(config)
    broker.writers = set()
    try:
        await broker.start()
    except Exception as error:
        raise FogwalkError(f"cannot listen on port {port} ({error.__cause__ or error})") from None
    try:
        yield f"mqtt://127.0.0.1:{port}"
    finally:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), 2)
        # amqtt's shutdown can hang on a client that has only just connected.
        for writer in list(broker.writers):
            writer.transport.abort()
