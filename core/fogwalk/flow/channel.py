"""Messages with payloads, over one sequence of frames.

A message leaves at once and in order, so a cancellation or a bid is never stuck behind bytes. Its
payload goes with it if it is small and the link is free. Otherwise it follows in chunks, the most
urgent payload first, and only as far as the receiver has given credit for that payload.

So that a small payload waits for no round trip, the sender may take the credit for a first chunk
from an allowance. The receiver returns the allowance as long as its room lasts.
"""

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass

from fogwalk.config import limits
from fogwalk.errors import ProtocolError
from fogwalk.flow.payload import CHUNK_BYTES, Buffer, Payload, Room
from fogwalk.flow.sequence import PING, Frame, Sequence, Timing

#: The sender ends a payload early with ABORT, and the receiver with STOP.
MESSAGE, CHUNK, CREDIT, ABORT, STOP = range(2, 7)
ALLOWANCE_BYTES = 4 * 2**20
#: A payload this small is no more in the way than its message is.
_TINY_BYTES = 2048
#: Urgency, negated; a place in the bytes that were asked to go; and the key.
_Rank = tuple[float, int, int]


@dataclass(slots=True, eq=False)
class _Outgoing:
    key: int
    source: Payload
    limit: int
    arrived: Callable[[float], None] | None = None
    gentle: bool = False
    rank: _Rank = (0.0, 0, 0)
    queued: bool = False


class Channel(Sequence):
    def __init__(
        self,
        on_message: Callable[[bytes, Buffer | Payload], None],
        coming: Room,
        going: Room,
        timing: Timing | None = None,
    ) -> None:
        """`on_message` must read or drop each `Payload` that it is given.

        The rooms are for the payloads that come, and for bytes that wait to go.
        """
        super().__init__(timing)
        self._on_message, self._coming, self._going = on_message, coming, going
        #: A payload's key is odd if its sender chose it, and even if its receiver did.
        self._numbers = itertools.count(1)
        self._outgoing: dict[int, _Outgoing] = {}
        self._incoming: dict[int, Payload] = {}
        #: The payloads that may have both bytes and credit.
        self._ready: list[tuple[_Rank, _Outgoing]] = []
        self._asked_bytes = 0
        self._pumping = False
        #: Running totals of the allowance: what we took and got back, and the same for the peer.
        self._taken = self._got_back = self._lent = self._given_back = 0

    @property
    def condition(self) -> str:
        """As `fogwalk status` shows it."""
        if not self.attached:
            return "detached"
        return ("open", "in doubt", "silent", "silent")[self.liveness.standing]

    def send(
        self,
        message: bytes,
        payload: Buffer | Payload = b"",
        urgency: float = 1.0,
        arrived: Callable[[float], None] | None = None,
        gentle: bool = False,
    ) -> Frame:
        """`arrived` is told when the last byte had crossed the link, its latency aside.

        A `gentle` payload goes last, and builds no queue on the link for others to wait in.
        """
        size = len(payload)
        credit = min(size, CHUNK_BYTES, ALLOWANCE_BYTES - self._taken + self._got_back)
        self._taken += credit
        if not gentle:
            self.window.make_way(size)
        if not isinstance(payload, Payload):
            most = self.window.gentle_size if gentle else self.window.size
            waiting = self._ready and not self._ready[0][1].gentle
            fits = self._write is not None and not waiting and self._flight + size <= most
            if credit == size and (fits or size <= _TINY_BYTES):
                self._post(frame := Frame(MESSAGE, 0, size, credit, message, payload, arrived))
                return frame
            payload = Payload.of([payload], self._going)
        key = self._new_key() + 1
        self._post(frame := Frame(MESSAGE, key, size, credit, message))
        self._start(_Outgoing(key, payload, credit, arrived, gentle), urgency)
        return frame

    def has_begun(self, frame: Frame) -> bool:
        """Whether any of the payload that `send` was given has left."""
        outgoing = self._outgoing.get(frame.key)
        return frame.sent_at is not None and (outgoing is None or outgoing.source.taken > 0)

    def cancel(self, frame: Frame) -> None:
        """Send no more of it, now or after a reconnection. It may have arrived already."""
        frame.kind, frame.message, frame.body, frame.arrived = PING, b"", b"", None
        if outgoing := self._outgoing.get(frame.key):
            outgoing.source.drop()

    def expect(self, payload: Payload) -> int:
        """A key under which the other side, once a message has told it, can `supply` a payload."""
        self._admit(key := self._new_key(), payload)
        return key

    def supply(self, key: int, payload: Payload, urgency: float = 1.0) -> None:
        self._start(_Outgoing(key, payload, 0), urgency)

    def close(self) -> None:
        self._write = None
        for payload in [*self._incoming.values(), *(o.source for o in self._outgoing.values())]:
            payload.drop()
        self._unanswered.clear()
        self._ready.clear()

    def _new_key(self) -> int:
        return 2 * (next(self._numbers) % (2**31 - 1) + 1)

    def _start(self, outgoing: _Outgoing, urgency: float) -> None:
        """Later payloads may pass a large one, but only by as many bytes as it has itself."""
        size = outgoing.source.size
        self._asked_bytes += min(size, CHUNK_BYTES)
        place = self._asked_bytes + max(0, size - CHUNK_BYTES)
        outgoing.rank = 0.0 if outgoing.gentle else -urgency, place, outgoing.key
        self._outgoing[outgoing.key] = outgoing
        outgoing.source.reader = lambda: self._stir(outgoing)
        self._stir(outgoing)

    def _stir(self, outgoing: _Outgoing) -> None:
        if outgoing.source.dropped:
            if self._outgoing.pop(outgoing.key, None):
                self._post(Frame(ABORT, outgoing.key))
        elif not outgoing.queued:
            outgoing.queued = True
            heapq.heappush(self._ready, (outgoing.rank, outgoing))
            self._on_room()

    def _on_room(self) -> None:
        if self._pumping or not self._ready:
            return
        self._pumping = True
        try:
            while self._ready and self._write is not None and self._flight < self.window.size:
                if self._ready[0][1].gentle and self._flight >= self.window.gentle_size:
                    break
                self._send_chunk(heapq.heappop(self._ready)[1])
        finally:
            self._pumping = False

    def _send_chunk(self, outgoing: _Outgoing) -> None:
        outgoing.queued, source = False, outgoing.source
        most = min(self.window.chunk_bytes, outgoing.limit - source.taken)
        if outgoing.gentle:
            most = min(most, self.window.gentle_size // 2)
        if source.dropped or most <= 0 or not (part := source.take(most)):
            return
        if source.taken < source.size:
            self._post(Frame(CHUNK, outgoing.key, body=part, hurry=outgoing.gentle))
            self._stir(outgoing)
        else:
            del self._outgoing[outgoing.key]
            self._post(Frame(CHUNK, outgoing.key, body=part, arrived=outgoing.arrived))

    def _admit(self, key: int, payload: Payload) -> None:
        def on_change() -> None:
            if not payload.dropped:
                self._post(Frame(CREDIT, key, credit=payload.limit))
            elif self._incoming.pop(key, None) is not None:
                self._post(Frame(STOP, key))

        self._incoming[key], payload.supplier = payload, on_change

    def _on_frame(
        self,
        kind: int,
        returned: int,
        key: int,
        size: int,
        credit: int,
        message: bytes,
        body: Buffer,
    ) -> None:
        self._got_back = max(self._got_back, min(returned, self._taken))
        if kind <= MESSAGE:
            self._lent += credit
            if self._lent - self._given_back > ALLOWANCE_BYTES or len(body) > credit:
                raise ProtocolError("it sends more than its allowance")
            if kind == MESSAGE:
                self._on_message(message, self._announced(key, size, credit) if key else body)
        elif kind == CHUNK:
            self._on_chunk(key, body)
        elif kind == ABORT:
            if (payload := self._incoming.pop(key, None)) is not None:
                payload.drop()
        elif kind > STOP:
            raise ProtocolError(f"it sends a frame of the unknown kind {kind}")
        elif outgoing := self._outgoing.get(key):
            if kind == STOP:
                self._outgoing.pop(key).source.drop()
            else:
                outgoing.limit = credit
                self._stir(outgoing)

    def _announced(self, key: int, size: int, credit: int) -> Payload:
        if not 0 < size <= limits.PAYLOAD_BYTES or key in self._incoming:
            raise ProtocolError(f"it announces a payload of {size:,} bytes, or repeats its key")
        if len(self._incoming) >= limits.PENDING_TASKS:
            raise ProtocolError("it begins too many payloads at once")
        payload = Payload(size, self._coming)
        payload.ask(credit)
        self._admit(key, payload)
        return payload

    def _on_chunk(self, key: int, body: Buffer) -> None:
        if (payload := self._incoming.get(key)) is None:
            return  # It crossed our STOP.
        if not 0 < len(body) <= payload.limit - payload.arrived:
            raise ProtocolError("it sends more than its credit")
        if payload.arrived + len(body) == payload.size:
            del self._incoming[key]
        payload.put(body)

    def _returned(self) -> int:
        if self._coming.free > 0:
            self._given_back = self._lent
        return self._given_back

    @property
    def in_transfer(self) -> bool:
        return bool(self._incoming or self._outgoing)
