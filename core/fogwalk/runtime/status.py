"""The socket on which a node tells its own user how it is doing: one JSON object to each caller."""

import asyncio
import contextlib
import hashlib
import json
import os
import socket
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from fogwalk.config import paths
from fogwalk.errors import FogwalkError

#: The state folder of a node under the systemd unit in deploy/.
SYSTEM_NODE = Path("/var/lib/fogwalk-node/.local/state/fogwalk")
_PATIENCE_S = 5.0


@contextlib.asynccontextmanager
async def serving(identity: str, describe: Callable[[], dict[str, Any]]) -> AsyncIterator[None]:
    """The caller holds the lock on that identity, so a socket in its place is a dead node's."""

    def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            writer.write(json.dumps(describe()).encode())

    path = paths.sockets() / f"node-{hashlib.sha256(identity.encode()).hexdigest()[:8]}.sock"
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(str(path))
    except OSError as error:
        listener.close()
        raise OSError(error.errno, error.strerror, str(path)) from None
    path.chmod(0o600)  # No one can connect before `listen`.
    with contextlib.closing(await asyncio.start_unix_server(answer, sock=listener)):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def local_nodes() -> list[dict[str, Any]]:
    """What each node on this machine says of itself, if this user may ask it."""
    system = [SYSTEM_NODE] if os.geteuid() == 0 and not os.environ.get("FOGWALK_HOME") else []
    found = []
    for path in (path for each in (paths.sockets(), *system) for path in each.glob("node-*.sock")):
        with socket.socket(socket.AF_UNIX) as line, line.makefile("rb") as answer:
            line.settimeout(_PATIENCE_S)
            try:
                line.connect(str(path))
                found.append(json.load(answer))
            except (ConnectionError, FileNotFoundError, ValueError):
                continue  # It was killed, or is stopping.
            except TimeoutError:
                raise FogwalkError(f"the node on {path} does not answer; is it stopped?") from None
    return sorted(found, key=lambda facts: facts["name"])
