"""Getting one TLS connection to a node, however often that has to be tried.

The kernel waits a second before it repeats a lost SYN, which is too long for a device that has just
changed networks. So tries overlap. The oldest is given its time, as the link may merely be slow.
"""

import asyncio
import contextlib
import socket
import ssl
import time
from typing import Any, Protocol

from fogwalk.wire.transport import Connection

#: Two round trips of the slowest link that is supported, with a lost packet.
OPENING_S = 15.0
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.025, 0.5
#: A pause is then a tenth of the outage so far, so a short outage is not mistaken for a silence.
_GROWTH = 1.1
_MOST_AT_ONCE = 4
#: A handshake costs both sides far more than a SYN, so one under way is left alone this long.
_HANDSHAKE_S = 2.0


class Owner(Protocol):
    address: tuple[str, int]

    def on_connected(self, connection: Connection, connect_s: float, tls_s: float) -> None: ...

    def on_dial_failed(self, error: Exception) -> None: ...


class Dialer:
    def __init__(self, owner: Owner, context: ssl.SSLContext) -> None:
        self._owner, self._context = owner, context
        #: Each try, and whether it has got as far as the handshake.
        self._tries: dict[asyncio.Task[Any], bool] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._handshake_until = 0.0

    def start(self, after_s: float = 0.0) -> None:
        """It does nothing if it has started already."""
        if self._timer is None and after_s:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(after_s, self._again, _FIRST_PAUSE_S)
        elif self._timer is None:
            self._again(_FIRST_PAUSE_S)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None
        self._cancel(list(self._tries))

    def _again(self, pause_s: float) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(
            pause_s, self._again, min(_GROWTH * pause_s, _LONGEST_PAUSE_S)
        )
        if any(self._tries.values()) and time.monotonic() < self._handshake_until:
            return
        if len(self._tries) >= _MOST_AT_ONCE:
            self._cancel(list(self._tries)[1:2])
        self._tries[loop.create_task(self._try())] = False

    def _cancel(self, tries: list[asyncio.Task[Any]]) -> None:
        for each in tries:
            del self._tries[each]
            each.cancel()

    async def _try(self) -> None:
        this = asyncio.current_task()
        assert this is not None

        def opened(connection: Connection) -> None:
            if self._tries.pop(this, None) is None:
                connection.close()
            else:
                self.stop()
                self._owner.on_connected(connection, connect_s, time.monotonic() - reached_at)

        try:
            async with asyncio.timeout(OPENING_S):
                plain, connect_s = await self._reach(this)
                reached_at = time.monotonic()
                await asyncio.get_running_loop().create_connection(
                    lambda: Connection(opened),
                    sock=plain,
                    ssl=self._context,
                    server_hostname="",
                    ssl_shutdown_timeout=1,
                )
        except (OSError, UnicodeError) as error:
            if self._tries.pop(this, None) is not None:
                self._owner.on_dial_failed(error)

    async def _reach(self, this: asyncio.Task[Any]) -> tuple[socket.socket, float]:
        family, address = await _resolve(*self._owner.address)
        with contextlib.ExitStack() as stack:
            plain, began = stack.enter_context(socket.socket(family)), time.monotonic()
            plain.setblocking(False)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().sock_connect(plain, address)
            stack.pop_all()
        connect_s = time.monotonic() - began
        self._tries[this] = True
        self._handshake_until = time.monotonic() + _HANDSHAKE_S + 2 * connect_s
        self._cancel([each for each, reached in self._tries.items() if not reached])
        return plain, connect_s


async def _resolve(host: str, port: int) -> tuple[int, tuple[object, ...]]:
    kind = socket.SOCK_STREAM
    try:
        found = socket.getaddrinfo(host, port, type=kind, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=kind)
    return found[0][0], found[0][4]
