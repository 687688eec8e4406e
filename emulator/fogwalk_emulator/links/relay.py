"""Links as TCP relays that pace and delay bytes. They need no privilege, and lose nothing.

Bytes flow at the rate of their air. Whatever changes a rate first brings the air up to date, so a
late timer delays bytes but never changes how many pass.
"""

import asyncio
import contextlib
import math
import random
import socket
import ssl
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import cast

from fogwalk_emulator.links import Address, Pair, Route, Sharing
from fogwalk_emulator.world.links import Link

UNSHAPED = Link(1e11, 1e11)
#: Bytes go out in slices of about this long, and never of less than a packet.
_SLICE_S, _PACKET_BYTES = 0.002, 1448
#: Reading stops once this much waits, so that the sender feels the link.
_BACKLOG_S, _LEAST_BACKLOG_BYTES, _MOST_BACKLOG_BYTES = 0.02, 2**15, 2**20


class Air:
    """What senders compete for: one direction of a link, or all the links of an access point."""

    def __init__(self, sharing: Sharing = min) -> None:
        self.ends: set[_End] = set()
        self._sharing, self._loop = sharing, asyncio.get_running_loop()
        self._bytes_per_s: dict[_End, float] = {}
        self._at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        now = self._loop.time()
        while self._bytes_per_s and self._at < now:
            first_s = min(end.unsent_bytes / rate for end, rate in self._bytes_per_s.items())
            span_s = min(first_s, now - self._at)
            self._at = now if span_s < first_s else self._at + span_s
            for end, rate in self._bytes_per_s.items():
                end.send(rate * span_s, self._at)
            if span_s == first_s:
                self._divide()
        self._at = now
        yield
        self._divide()
        if self._timer is not None:
            self._timer.cancel()
        due_s = [
            min(end.unsent_bytes / rate, max(_SLICE_S, _PACKET_BYTES / rate))
            for end, rate in self._bytes_per_s.items()
        ]
        self._timer = self._loop.call_at(now + min(due_s), self.update) if due_s else None

    def update(self) -> None:
        with self.changing():
            pass

    def _divide(self) -> None:
        """Each device is a sender, and so is the node. A sender's connections take turns."""
        senders: dict[Relay | None, list[_End]] = defaultdict(list)
        for end in self.ends:
            if end.unsent_bytes and end.rate_bps:
                senders[end.relay if end.up else None].append(end)
        alone_bps = [len(s) / sum(1 / end.rate_bps for end in s) for s in senders.values()]
        each = self._sharing(alone_bps) / 8 if senders else 0.0
        self._bytes_per_s = {end: each / len(ends) for ends in senders.values() for end in ends}


class Relay:
    """One listening address, whose connections share one link."""

    def __init__(self, target: Address, shared: Air | None = None) -> None:
        self.target = target
        self.link: Link | None = UNSHAPED
        #: Downward and upward.
        self.airs = shared or Air(), shared or Air()
        self.ends: set[_End] = set()
        self.rng = random.Random(0)

    async def listen(self, host: str, tls: ssl.SSLContext | None = None) -> "Relay":
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _End(self), host, 0, ssl=tls)
        self.address: Address = host, self._server.sockets[0].getsockname()[1]
        return self

    def shorten_buffers(self) -> None:
        """The kernel would otherwise take seconds of an upload off a slow sender's hands."""
        self._server.sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)

    def set(self, link: Link | None) -> None:
        if link != self.link:
            with self.airs[0].changing(), self.airs[1].changing():
                self.link = link

    def close(self) -> None:
        self._server.close()
        self.set(UNSHAPED)
        for end in list(self.ends):
            end.transport.abort()


class _End(asyncio.Protocol):
    """One socket, and the bytes on their way from it to the other."""

    def __init__(self, relay: Relay, other: "_End | None" = None) -> None:
        self.relay, self.up, self._other = relay, other is None, other
        self._air, self._loop = relay.airs[self.up], asyncio.get_running_loop()
        self._waiting = bytearray()
        #: The end of the stream counts as one byte, so that it too needs a link.
        self.unsent_bytes = 0.0
        self._ended = self._blocked = False
        #: Each piece with the time that it lands. An empty one is the end of the stream.
        self._flying: deque[tuple[float, bytearray]] = deque()

    @property
    def rate_bps(self) -> float:
        link, other = self.relay.link, self._other
        if link is None or other is None or other._blocked:
            return 0.0
        return link.up_bps if self.up else link.down_bps

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.relay.ends.add(self)
        self._air.ends.add(self)
        if self._other is None:
            self._dialling = self._loop.create_task(self._dial())
        else:
            with self._other._air.changing():
                self._other._other = self

    def data_received(self, data: bytes) -> None:
        with self._air.changing():
            self._waiting += data
            self.unsent_bytes += len(data)
        self._throttle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._block(False)
        with self._air.changing():
            self._ended = True
            self.unsent_bytes += 1

    def pause_writing(self) -> None:
        self._block(True)

    def resume_writing(self) -> None:
        self._block(False)

    def send(self, amount_bytes: float, at: float) -> None:
        """The air has carried this much more by the time `at`."""
        self.unsent_bytes -= amount_bytes
        if self.unsent_bytes < 1e-3:
            self.unsent_bytes = 0.0
        size = len(self._waiting) - max(0, math.ceil(self.unsent_bytes - self._ended))
        if size >= _PACKET_BYTES or 0 < size == len(self._waiting):
            self._fly(self._waiting[:size], at)
            del self._waiting[:size]
            self._throttle()
        if self._ended and not self.unsent_bytes:
            self._fly(bytearray(), at)

    async def _dial(self) -> None:
        relay = self.relay
        try:
            async with asyncio.timeout(5):
                await self._loop.create_connection(lambda: _End(relay, self), *relay.target)
        except OSError:
            self.transport.abort()
            self._forget()

    def _block(self, blocked: bool) -> None:
        if self._other is not None and blocked != self._blocked:
            with self._other._air.changing():
                self._blocked = blocked

    def _throttle(self) -> None:
        most = min(max(_LEAST_BACKLOG_BYTES, self.rate_bps / 8 * _BACKLOG_S), _MOST_BACKLOG_BYTES)
        full = len(self._waiting) > most
        (self.transport.pause_reading if full else self.transport.resume_reading)()

    def _fly(self, piece: bytearray, at: float) -> None:
        link = self.relay.link or UNSHAPED
        lands_at = at + link.delay_s + self.relay.rng.uniform(-link.jitter_s, link.jitter_s)
        if not self._flying:
            self._loop.call_at(lands_at, self._land)
        self._flying.append((lands_at, piece))

    def _land(self) -> None:
        """In order: a piece that jitter made early waits for the one before it."""
        assert self._other is not None
        onward = self._other.transport
        while self._flying and self._flying[0][0] <= self._loop.time():
            if not (piece := self._flying.popleft()[1]):
                onward.close()
                self._forget()
            elif not onward.is_closing():
                onward.write(piece)
        if self._flying:
            self._loop.call_at(self._flying[0][0], self._land)

    def _forget(self) -> None:
        self.relay.ends.discard(self)
        self._air.ends.discard(self)


class RelayLinks:
    def __init__(self) -> None:
        #: Where packets are delayed on their way to the relay, and so need a wide window.
        self.delayed: set[Pair] = set()
        self._relays: dict[Pair, Relay] = {}
        self._shared: dict[str, Air] = {}

    async def apply(self, routes: Mapping[Pair, Route]) -> dict[Pair, Address]:
        for pair in self._relays.keys() - routes.keys():
            self._relays.pop(pair).close()
        self._shared = {n: self._shared[n] for _, n in routes if n in self._shared}
        for pair, route in routes.items():
            if pair not in self._relays:
                air = route.sharing and self._shared.setdefault(pair[1], Air(route.sharing))
                self._relays[pair] = await Relay(route.node, air).listen(route.near)
                if pair not in self.delayed:
                    self._relays[pair].shorten_buffers()
            self._relays[pair].target = route.node
            self._relays[pair].set(route.link)
        return {pair: relay.address for pair, relay in self._relays.items()}
