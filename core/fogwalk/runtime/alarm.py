"""The asyncio adapter for a core object that is handed the time and reports its next deadline."""

import asyncio
import math
import time
from typing import Protocol


class Core(Protocol):
    @property
    def wake_at(self) -> float: ...

    def tick(self, now: float) -> None: ...


class Alarm:
    def __init__(self, core: Core) -> None:
        self._core, self._at = core, math.inf
        self._timer: asyncio.TimerHandle | None = None

    def check(self) -> None:
        """Call after anything that may have moved the core's deadline."""
        if (wake_at := self._core.wake_at) < self._at:
            self.stop()
            self._at = wake_at
            delay_s = max(0.001, self._at - time.monotonic())
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._ring)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._at, self._timer = math.inf, None

    def _ring(self) -> None:
        self.stop()
        self._core.tick(time.monotonic())
        self.check()
