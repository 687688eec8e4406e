"""The embedded MQTT broker. It has no access control, so it listens on loopback only."""

import asyncio
import contextlib
import logging
import socket
import warnings
from collections.abc import AsyncIterator

from amqtt.broker import Broker

from fogwalk.errors import FogwalkError


def free_port(preferred: int = 0) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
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
        broker = Broker(config)
    try:
        await broker.start()
    except Exception as error:
        raise FogwalkError(f"cannot listen on port {port} ({error.__cause__ or error})") from None
    try:
        yield f"mqtt://127.0.0.1:{port}"
    finally:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), 2)
