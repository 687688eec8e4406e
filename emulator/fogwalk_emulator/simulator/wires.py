"""Messages on links whose rates change, and that may share their air.

A wire is one direction of a session. It sends one message at a time, the first in rank, and a
message that is overtaken keeps what it has sent. All the busy wires of a medium get one rate.
"""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fogwalk_emulator.simulator.clock import Clock
from fogwalk_emulator.world.links import Air

#: A frame's header, with what TLS and TCP add to it.
HEADER_BITS = 2000
#: What rounding may leave of a message that has been sent.
_CRUMB_BITS = 1e-3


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
    __slots__ = ("alone_bps", "arrives_at", "medium", "messages", "renew", "until")

    def __init__(self, medium: "Medium", renew: Callable[["Wire"], None]) -> None:
        self.medium, self.renew = medium, renew
        #: What it would get alone. `renew` sets both again, once that is 0 or may have changed.
        self.alone_bps, self.until = 0.0, 0.0
        self.messages: list[Message] = []
        self.arrives_at = 0.0

    def send(self, message: Message) -> None:
        self.medium.settle()
        bisect.insort(self.messages, message)
        self.medium.busy[self] = None
        self.medium.plan()

    def take_back(self, *messages: Message) -> bool:
        """False if they have all left."""
        kept = [message for message in self.messages if message not in messages]
        if len(kept) == len(self.messages):
            return False
        self.medium.settle()
        self.messages = kept
        if not kept:
            del self.medium.busy[self]
        self.medium.plan()
        return True


class Medium:
    """The air at a node, or a wire's own channel."""

    def __init__(self, clock: Clock, air: Air | None) -> None:
        self.busy: dict[Wire, None] = {}
        self._clock, self._air = clock, air
        self._moving: list[Wire] = []
        self._alone_bps: list[float] = []
        self._rate_bps = self._since = 0.0
        self._plans = 0

    def rate_with(self, alone_bps: float) -> float:
        """What one more sender would get."""
        return self._air([*self._alone_bps, alone_bps]) if self._air else alone_bps

    def settle(self) -> None:
        """Count what has been sent. It comes before any change, and `plan` comes after."""
        bits, self._since = self._rate_bps * (self._clock.now - self._since), self._clock.now
        for wire in self._moving:
            wire.messages[0].sent_bits += bits

    def plan(self) -> None:
        moving, alone_bps, least_bits, next_at = [], [], math.inf, math.inf
        for wire in self.busy:
            if wire.until <= self._since or not wire.alone_bps:
                wire.renew(wire)
            if wire.until < next_at:
                next_at = wire.until
            if wire.alone_bps:
                moving.append(wire)
                alone_bps.append(wire.alone_bps)
                message = wire.messages[0]
                if message.bits - message.sent_bits < least_bits:
                    least_bits = message.bits - message.sent_bits
        self._moving, self._alone_bps = moving, alone_bps
        self._plans += 1
        ends_at = math.inf
        if moving:
            self._rate_bps = self._air(alone_bps) if self._air else alone_bps[0]
            ends_at = self._since + least_bits / self._rate_bps
        if ends_at <= next_at and moving:
            self._clock.at(ends_at, self._advance, self._plans, least_bits)
        elif next_at < math.inf:
            self._clock.at(next_at, self._advance, self._plans, -1.0)

    def _advance(self, plan: int, least_bits: float) -> None:
        """Send off the messages that had `least_bits` left when the plan was made."""
        if plan != self._plans:
            return
        clock, most_bits = self._clock, least_bits + _CRUMB_BITS
        done = [
            w for w in self._moving if w.messages[0].bits - w.messages[0].sent_bits <= most_bits
        ]
        self.settle()
        sent = [(wire, wire.messages.pop(0)) for wire in done]
        for wire in done:
            if not wire.messages:
                del self.busy[wire]
        self.plan()
        for wire, message in sent:
            # Jitter never reorders.
            wire.arrives_at = max(wire.arrives_at, clock.now + message.delay_s)
            if wire.arrives_at > clock.now:
                clock.at(wire.arrives_at, message.action, *message.arguments)
            else:
                message.action(*message.arguments)
