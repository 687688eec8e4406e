"""A virtual clock. Actions that are due at one time run in the order in which they were set."""

import heapq
import itertools
import math
from collections.abc import Callable
from typing import Any, Protocol


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self.stopped = False
        self._due: list[tuple[float, int, Callable[..., Any], tuple[Any, ...]]] = []
        self._order = itertools.count()

    def at(self, when: float, action: Callable[..., Any], *arguments: Any) -> None:
        when = when if when > self.now else self.now
        heapq.heappush(self._due, (when, next(self._order), action, arguments))

    def after(self, delay_s: float, action: Callable[..., Any], *arguments: Any) -> None:
        heapq.heappush(self._due, (self.now + delay_s, next(self._order), action, arguments))

    def run(self, until: float = math.inf) -> None:
        """Run until then, or until an action sets `stopped`."""
        due, self.stopped = self._due, False
        while due and not self.stopped and due[0][0] <= until:
            self.now, _, action, arguments = heapq.heappop(due)
            action(*arguments)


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
            self._clock.at(self._at, self._ring, self._at)

    def _ring(self, at: float) -> None:
        if at == self._at:
            self._at = math.inf
            self._core.tick(self._clock.now)
            self.check()
