"""Messages on links whose rates change, and that may share their air.

A wire is one direction of a session. It sends one message at a time, the first in rank, and a
message that is overtaken keeps what it has sent. All the busy wires of a medium get one rate.
"""

import bisect
import functools
import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fogwalk_emulator.simulator.clock import Clock
from fogwalk_emulator.world.links import Air

#: A frame's header, with what TLS and TCP add to it.
HEADER_BITS = 2000


@dataclass(slots=True, eq=False)
class Message:
    rank: tuple[float, ...]
    bits: float
    #: How long it travels once it is sent, and what its arrival does.
    delay_s: float
    action: Callable[..., Any]
    arguments: tuple[Any, ...]
    sent_bits: float = field(default=0.0, init=False)

    def __lt__(self, other: "Message") -> bool:
        return self.rank < other.rank


class Wire:
    __slots__ = ("_alarm_at", "_medium", "_renew", "alone_bps", "arrives_at", "messages", "until")

    def __init__(self, medium: "Medium", renew: Callable[["Wire"], None]) -> None:
        self._medium, self._renew = medium, renew
        #: What it would get alone. `renew` sets both again, once that is 0 or may have changed.
        self.alone_bps, self.until = 0.0, 0.0
        self.messages: list[Message] = []
        self.arrives_at = 0.0
        self._alarm_at = math.inf

    def send(self, message: Message) -> None:
        if self.messages and not message < self.messages[0]:
            bisect.insort(self.messages, message)
            return
        self._medium.leave(self)
        self.messages.insert(0, message)
        self.go_on()
        self._medium.plan()

    def take_back(self, *messages: Message) -> bool:
        """False if they have all left."""
        kept = [message for message in self.messages if message not in messages]
        if len(kept) == len(self.messages):
            return False
        self._medium.leave(self)
        self.messages = kept
        self.go_on()
        self._medium.plan()
        return True

    def unsent_bits(self, message: Message) -> float:
        is_first = self.messages and message is self.messages[0]
        return message.bits - message.sent_bits - (self._medium.sent_by(self) if is_first else 0)

    def go_on(self) -> None:
        """Join the medium with the first message, if there is one and the link can carry it."""
        if self.messages:
            clock = self._medium.clock
            if self.until <= clock.now or not self.alone_bps:
                self._renew(self)
            if self.alone_bps:
                self._medium.join(self)
            if self.until < self._alarm_at:
                self._alarm_at = self.until
                clock.at(self.until, self._ring)

    def _ring(self) -> None:
        self._alarm_at = math.inf
        if self.messages:
            self._medium.leave(self)
            self.go_on()
            self._medium.plan()


class Medium:
    """The air at a node, or a wire's own channel.

    As its wires all move at one rate, one count of bits serves for all, and a heap says whose
    message ends first. So a change costs no more on crowded air than on quiet air.
    """

    def __init__(self, clock: Clock, air: Air | None) -> None:
        self.clock, self._air = clock, air
        #: What a wire that was always moving would have sent by `_since`.
        self._count = self._since = self._rate_bps = 0.0
        #: Each moving wire's turn, the count when it joined, and its time for a bit in a crowd.
        self._moving: dict[Wire, tuple[int, float, float]] = {}
        self._bit_s = 0.0
        self._ends: list[tuple[float, int, Wire]] = []
        self._turns = itertools.count()
        self._plans = 0

    def rate_with(self, alone_bps: float) -> float:
        """What one more sender would get."""
        return 1 / (self._bit_s + _bit_s(self._air, alone_bps)) if self._moving else alone_bps

    def sent_by(self, wire: Wire) -> float:
        """Since it joined."""
        count = self._count + self._rate_bps * (self.clock.now - self._since)
        return count - self._moving[wire][1] if wire in self._moving else 0.0

    def leave(self, wire: Wire) -> None:
        """Any change to a wire starts with this, and ends with `plan`."""
        self._count += self._rate_bps * (self.clock.now - self._since)
        self._since = self.clock.now
        if joined := self._moving.pop(wire, None):
            wire.messages[0].sent_bits += self._count - joined[1]
            self._bit_s -= joined[2]
        if not self._moving:
            self._count = self._bit_s = 0.0
            self._ends.clear()

    def join(self, wire: Wire) -> None:
        message, turn = wire.messages[0], next(self._turns)
        self._moving[wire] = turn, self._count, (bit_s := _bit_s(self._air, wire.alone_bps))
        self._bit_s += bit_s
        heapq.heappush(self._ends, (self._count + (message.bits - message.sent_bits), turn, wire))

    def plan(self) -> None:
        self._plans += 1
        if first := self._first():
            self._rate_bps = 1 / self._bit_s if len(self._moving) > 1 else first[2].alone_bps
            left_s = (first[0] - self._count) / self._rate_bps
            self.clock.at(self._since + left_s, self._end_first, self._plans)

    def _first(self) -> tuple[float, int, Wire] | None:
        while self._ends:
            _, turn, wire = self._ends[0]
            if (joined := self._moving.get(wire)) and joined[0] == turn:
                return self._ends[0]
            heapq.heappop(self._ends)
        return None

    def _end_first(self, plan: int) -> None:
        if plan != self._plans:
            return
        clock, wire = self.clock, self._ends[0][2]
        self.leave(wire)
        message = wire.messages.pop(0)
        wire.go_on()
        self.plan()
        # Jitter never reorders.
        wire.arrives_at = max(wire.arrives_at, clock.now + message.delay_s)
        if wire.arrives_at > clock.now:
            clock.at(wire.arrives_at, message.action, *message.arguments)
        else:
            message.action(*message.arguments)


@functools.lru_cache(maxsize=256)
def _bit_s(air: Air | None, alone_bps: float) -> float:
    """How long a sender holds the air for a bit. In a crowd, the senders' times add up."""
    return 1 / (2 * air([alone_bps] * 2)) if air else 0.0
