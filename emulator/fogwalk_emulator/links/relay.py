"""Links as a TCP relay that paces and delays bytes. It needs no privilege, and loses nothing."""

import asyncio
import random
import ssl
from collections import deque
from collections.abc import Mapping
from typing import cast

from fogwalk_emulator.links import Address, Pair, Route
from fogwalk_emulator.world.world import Link

#: Bytes go out in slices of about this long, and never of less than a packet.
_SLICE_S, _PACKET_BYTES = 0.002, 1448
#: Reading stops once this much waits, so that the sender feels the link.
_BACKLOG_S, _LEAST_BACKLOG_BYTES = 0.02, 64 * 1024


class Relay:
    """One listening address, whose connections share one link. With no link, nothing is shaped."""

    def __init__(self, target: Address, link: Link | None = None) -> None:
        self.target, self.link = target, link
        self.cut = False
        self.ends: set[_End] = set()
        #: When the downward and the upward direction are next free.
        self.free_at = [0.0, 0.0]
        self.rng = random.Random(0)

    async def listen(self, host: str, tls: ssl.SSLContext | None = None) -> "Relay":
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _End(self, up=True), host, 0, ssl=tls)
        self.address: Address = host, self._server.sockets[0].getsockname()[1]
        return self

    def set(self, route: Route) -> None:
        mended = self.cut and not route.cut
        self.target, self.link, self.cut = route.node, route.link, route.cut
        for end in list(self.ends) if mended else ():
            end.restart()

    def close(self) -> None:
        self._server.close()
        for end in list(self.ends):
            end.transport.abort()


class _End(asyncio.Protocol):
    """One socket, and the bytes on their way from it to the other."""

    def __init__(self, relay: Relay, *, up: bool, other: "_End | None" = None) -> None:
        self._relay, self._up, self._other = relay, up, other
        self._loop = asyncio.get_running_loop()
        #: Each with the time that it came. An empty piece is the end of the stream.
        self._waiting: deque[tuple[float, memoryview]] = deque()
        self._flying: deque[tuple[float, memoryview]] = deque()
        self._waiting_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._lands_at = 0.0
        self.blocked = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._relay.ends.add(self)
        if self._other is None:
            self._dialling = self._loop.create_task(self._dial())
        else:
            self._other._other = self
            self._other._move()

    def data_received(self, data: bytes) -> None:
        self._waiting.append((self._loop.time(), memoryview(data)))
        self._waiting_bytes += len(data)
        self._move()

    def connection_lost(self, exc: Exception | None) -> None:
        self.blocked = False
        self.data_received(b"")
        if self._other is not None:
            self._other._move()
        elif self._dialling.done():
            self._relay.ends.discard(self)

    def pause_writing(self) -> None:
        self.blocked = True

    def resume_writing(self) -> None:
        self.blocked = False
        if self._other is not None:
            self._loop.call_soon(self._other.restart)

    def restart(self) -> None:
        """Time spent stopped earns no burst."""
        self._relay.free_at[self._up] = max(self._relay.free_at[self._up], self._loop.time())
        self._move()

    async def _dial(self) -> None:
        def far() -> _End:
            return _End(self._relay, up=False, other=self)

        try:
            await asyncio.wait_for(self._loop.create_connection(far, *self._relay.target), 5)
        except OSError:
            self.transport.abort()
            self._relay.ends.discard(self)

    def _move(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        relay, other, now = self._relay, self._other, self._loop.time()
        link = relay.link
        rate_bps = (link.up_bps if self._up else link.down_bps) if link else 1e10
        if other is not None and not relay.cut:
            while self._waiting and not other.blocked and relay.free_at[self._up] <= now + _SLICE_S:
                self._send(link, rate_bps)
            while self._flying and self._flying[0][0] <= now:
                self._land(self._flying.popleft()[1], other)
            due = [self._flying[0][0]] if self._flying else []
            if self._waiting and not other.blocked:
                due.append(relay.free_at[self._up] - _SLICE_S / 2)
            self._timer = self._loop.call_at(min(due), self._move) if due else None
        if not self.transport.is_closing():
            most = max(_LEAST_BACKLOG_BYTES, rate_bps / 8 * _BACKLOG_S) if link else 2**18
            full = self._waiting_bytes > most
            (self.transport.pause_reading if full else self.transport.resume_reading)()

    def _send(self, link: Link | None, rate_bps: float) -> None:
        relay, (came_at, piece) = self._relay, self._waiting.popleft()
        size = max(_PACKET_BYTES, int(rate_bps / 8 * _SLICE_S))
        if len(piece) > size:
            self._waiting.appendleft((came_at, piece[size:]))
            piece = piece[:size]
        self._waiting_bytes -= len(piece)
        if link is not None:
            sent_at = max(relay.free_at[self._up], came_at) + 8 * len(piece) / rate_bps
            relay.free_at[self._up] = sent_at
            delay_s = link.delay_s + relay.rng.uniform(-link.jitter_s, link.jitter_s)
            self._lands_at = max(self._lands_at, sent_at + delay_s)
        self._flying.append((self._lands_at, piece))

    def _land(self, piece: memoryview, other: "_End") -> None:
        if not piece:
            other.transport.close()
            self._relay.ends.discard(self)
        elif not other.transport.is_closing():
            other.transport.write(piece)


class RelayLinks:
    def __init__(self) -> None:
        self._relays: dict[Pair, Relay] = {}

    async def apply(self, routes: Mapping[Pair, Route]) -> dict[Pair, Address]:
        for pair in self._relays.keys() - routes.keys():
            self._relays.pop(pair).close()
        for pair, route in routes.items():
            if pair not in self._relays:
                self._relays[pair] = await Relay(route.node).listen(route.near)
            self._relays[pair].set(route)
        return {pair: relay.address for pair, relay in self._relays.items()}
