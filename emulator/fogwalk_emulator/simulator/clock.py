"""Callbacks, alarms and links on SimPy's clock."""

import math
import random
from collections.abc import Callable
from typing import Any, Protocol

import simpy

from fogwalk_emulator.world.world import Link


class Clock(simpy.Environment):
    def after(self, delay_s: float, action: Callable[..., None], *arguments: Any) -> None:
        self.timeout(max(0.0, delay_s)).callbacks.append(lambda _: action(*arguments))


class Core(Protocol):
    wake_at: float

    def tick(self, now: float) -> None: ...


class Alarm:
    """Calls a core object's `tick` when it asked to be woken."""

    def __init__(self, clock: Clock, core: Core) -> None:
        self._clock, self._core, self._at = clock, core, math.inf

    def check(self) -> None:
        if self._core.wake_at < self._at:
            self._at = self._core.wake_at
            self._clock.after(self._at - self._clock.now, self._ring, self._at)

    def _ring(self, at: float) -> None:
        if at == self._at:
            self._at = math.inf
            self._core.tick(max(at, self._clock.now))
            self.check()


class Wire:
    """One direction of a link. It carries a message at a time, so a bid waits behind an upload."""

    #: A frame's header, with what TLS and TCP add to it.
    HEADER_BITS = 2000

    def __init__(self, clock: Clock, rng: random.Random, *, up: bool) -> None:
        self._clock, self._rng, self._up = clock, rng, up
        self.free_at = self._arrives_at = 0.0

    def send(self, link: Link, bits: float, action: Callable[..., None], *arguments: Any) -> None:
        now = self._clock.now
        rate_bps = link.up_bps if self._up else link.down_bps
        self.free_at = max(now, self.free_at) + (bits or self.HEADER_BITS) / rate_bps
        jitter_s = self._rng.uniform(-link.jitter_s, link.jitter_s)
        self._arrives_at = max(self._arrives_at + 1e-9, self.free_at + link.delay_s + jitter_s)
        self._clock.after(self._arrives_at - now, action, *arguments)


def round_trip_s(link: Link) -> float:
    """What a node would measure for a short frame and its answer, on an idle link."""
    return 2 * link.delay_s + Wire.HEADER_BITS * (1 / link.up_bps + 1 / link.down_bps)
