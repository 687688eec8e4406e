"""Frames that reach the other side once and in order, across any number of connections.

Each side counts the frames that it has received, and says that count in every frame that it sends.
A frame is kept until the count covers it. A new connection starts with both counts, and each side
then sends again what the other lacks.

An acknowledgement also says how long it was held back, so every one times the link.
"""

import math
import struct
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from fogwalk.errors import ProtocolError
from fogwalk.flow.liveness import ACK_DELAY_S, BEAT_S, LEAST_DOUBT_S, Liveness, Standing
from fogwalk.flow.payload import Buffer
from fogwalk.flow.window import MOST_BYTES, Window

#: The start of each header: kind, frames received, microseconds held, credit returned, and then the
#: frame's own key, size and credit.
MARK = struct.Struct("!BQIQIII")
#: An ACK is not counted. A PING is, so it has to be answered.
ACK, PING = 0, 1
#: Added to a kind: answer at once, as the sender's window is filling.
_HURRY = 0x80
#: Roughly what a frame costs besides its message and body.
_FRAME_BYTES = 64
_MOST_UNANSWERED = 200_000
#: A timer that is later than this shows that our own process was stalled.
_STALL_S = 0.02
#: Often enough to follow a walk, and too seldom to cost a fast stream anything.
_PROBE_EVERY_S = 1.0

Write = Callable[[bytes, Buffer], None]


class Timing(Protocol):
    """What a sequence needs if its link can be slow or break."""

    def now(self) -> float: ...

    def rearm(self) -> None:
        """`wake_at` has come nearer."""

    def on_standing(self, standing: Standing) -> None: ...


@dataclass(slots=True, eq=False)
class Frame:
    kind: int
    key: int = 0
    size: int = 0
    credit: int = 0
    message: bytes = b""
    body: Buffer = b""
    #: Called on its acknowledgement, with when it had crossed the link, its latency aside.
    arrived: Callable[[float], None] | None = None
    #: Asks for an acknowledgement at once, although the window is far from full.
    hurry: bool = False
    #: Its own bytes, and those on the link once it was added.
    cost: int = 0
    flight: int = 0
    sent_at: float | None = None


class Sequence:
    def __init__(self, timing: Timing | None) -> None:
        """Without `timing` it is for a local socket: it needs no `tick`, and cannot resume."""
        self.liveness = Liveness()
        self.window = Window() if timing else Window(MOST_BYTES)
        self.received = 0
        self.wake_at = math.inf
        self._timing = timing
        self._write: Write | None = None
        self._unanswered: deque[Frame] = deque()
        self._answered = self._flight = self._unhurried = 0
        self._received_at = self._sent_at = 0.0
        self._ack_at = math.inf
        self._watch_until = self._probe_at = -math.inf

    @property
    def attached(self) -> bool:
        return self._write is not None

    @property
    def settled(self) -> bool:
        """Whether the other side has everything that was sent."""
        return not self._unanswered

    @property
    def idle(self) -> bool:
        return self.settled and not self.in_transfer

    @property
    def answered(self) -> int:
        return self._answered

    @property
    def flight_bytes(self) -> int:
        return self._flight

    def attach(self, write: Write, received: int = 0) -> None:
        """Carry on over a new connection. `received` is the other side's count."""
        answered = self._take_answered(received)
        self._write, self.window.bare_s = write, math.inf
        for frame in self._unanswered:
            self._emit(frame)
        if self._timing is not None:
            self.hear()
            self._tell_arrivals(answered, self._timing.now())
        self._on_room()

    def detach(self) -> None:
        """The connection has gone, or is still to come. The lease runs from now at the latest."""
        self._write = None
        if self._timing is not None:
            self._await_answer(self._timing.now())

    def watch(self, until: float) -> None:
        """Keep asking whether the other side is there, as work depends on it."""
        assert self._timing is not None
        self._watch_until = until
        if self.wake_at > self._sent_at + BEAT_S:
            self._wake_by(max(self._sent_at + BEAT_S, self._timing.now()))

    def probe(self, now: float) -> None:
        """Time the link if it is empty. Only a small frame that goes alone shows its latency."""
        if now >= self._probe_at and self.attached and self.idle:
            self._probe_at = now + _PROBE_EVERY_S
            self._post(Frame(PING, hurry=True))

    def hear(self, *, midway: bool = False) -> None:
        """A sign of life short of a whole frame. A sender that is `midway` is told that we live."""
        assert self._timing is not None
        now = self._timing.now()
        if midway:
            self._acknowledge_by(now + LEAST_DOUBT_S / 2)
        self._heard(now)

    def receive(self, header: bytes, body: Buffer) -> None:
        if len(header) < MARK.size:
            raise ProtocolError("a frame's header is too short")
        kind, received, held_us, returned, key, size, credit = MARK.unpack_from(header)
        answered = self._take_answered(received) if received != self._answered else None
        if kind:
            self.received += 1
        if self._timing is not None:
            self._time(self._timing.now(), kind, answered, held_us / 1e6)
        if kind & _HURRY:
            self.acknowledge()
        self._on_frame(kind & ~_HURRY, returned, key, size, credit, header[MARK.size :], body)
        if answered:
            self._on_room()

    def acknowledge(self) -> None:
        self._emit(Frame(ACK))

    def tick(self, now: float) -> None:
        assert self._timing is not None
        liveness = self.liveness
        if (stalled_s := now - self.wake_at) > _STALL_S:
            liveness.excuse(min(stalled_s, max(0.0, now - liveness.waiting_since)))
        watching = self._write is not None and (now < self._watch_until or self.in_transfer)
        if watching and now >= self._sent_at + BEAT_S:
            self._post(Frame(PING)) if self.settled else self.acknowledge()
        elif now >= self._ack_at:
            self._ack_at = math.inf
            self.acknowledge()
        while liveness.worsen(now):
            self._timing.on_standing(liveness.standing)
        beat_at = self._sent_at + BEAT_S if watching else math.inf
        self.wake_at = min(self._ack_at, liveness.due_at, beat_at)

    # What a channel adds.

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
        raise NotImplementedError

    def _on_room(self) -> None:
        raise NotImplementedError

    def _returned(self) -> int:
        raise NotImplementedError

    @property
    def in_transfer(self) -> bool:
        raise NotImplementedError

    def _post(self, frame: Frame) -> None:
        self._unanswered.append(frame)
        frame.cost = len(frame.message) + len(frame.body) + _FRAME_BYTES
        frame.flight = self._flight = self._flight + frame.cost
        self._emit(frame)

    def _emit(self, frame: Frame) -> None:
        write, kind, held_us = self._write, frame.kind, 0
        if write is None:
            return
        if kind:
            self._unhurried += frame.cost
            filling = 2 * self._flight >= self.window.size
            if frame.hurry or (filling and 4 * self._unhurried >= self.window.size):
                kind, self._unhurried = kind | _HURRY, 0
        body = frame.body
        if self._timing is None:
            frame.body, frame.sent_at = b"", 0.0
        else:
            now = frame.sent_at = self._sent_at = self._timing.now()
            held_us, self._ack_at = int(min(now - self._received_at, 1000) * 1e6), math.inf
            if kind:
                self._await_answer(now)
        fields = self.received, held_us, self._returned(), frame.key, frame.size, frame.credit
        write(MARK.pack(kind, *fields) + frame.message, body)

    def _take_answered(self, received: int) -> list[Frame]:
        count, unanswered = received - self._answered, self._unanswered
        if not 0 <= count <= len(unanswered):
            raise ProtocolError("it acknowledges frames that were not sent")
        self._answered = received
        answered = [unanswered.popleft() for _ in range(count)]
        for frame in answered:
            self._flight -= frame.cost
            frame.body = b""
        return answered

    def _time(self, now: float, kind: int, answered: list[Frame] | None, held_s: float) -> None:
        if kind:
            self._received_at = now
            self._acknowledge_by(now + ACK_DELAY_S)
        if not answered:
            if len(self._unanswered) > _MOST_UNANSWERED:
                raise ProtocolError("it acknowledges nothing")
            self._heard(now)
            return
        last = answered[-1]
        took_s = max(1e-6, now - held_s - (now if last.sent_at is None else last.sent_at))
        self.liveness.time(took_s, now - held_s)
        self.window.sample(last.flight, took_s)
        self._heard(now)
        self._tell_arrivals(answered, now - held_s - min(self.window.latency_s, took_s))

    def _tell_arrivals(self, answered: list[Frame], at: float) -> None:
        for frame in answered:
            if frame.arrived is not None:
                arrived, frame.arrived = frame.arrived, None
                arrived(at)

    def _heard(self, now: float) -> None:
        assert self._timing is not None
        if self.liveness.hear(now, bool(self._unanswered) or self._write is None):
            self._wake_by(now + LEAST_DOUBT_S)
            self._timing.on_standing(Standing.HEARD)

    def _await_answer(self, now: float) -> None:
        if self.liveness.waiting_since == math.inf:
            self.liveness.waiting_since = now
            self._wake_by(now + LEAST_DOUBT_S)

    def _acknowledge_by(self, when: float) -> None:
        if when < self._ack_at:
            self._ack_at = when
            self._wake_by(when)

    def _wake_by(self, when: float) -> None:
        if when < self.wake_at:
            assert self._timing is not None
            self.wake_at = when
            self._timing.rearm()
