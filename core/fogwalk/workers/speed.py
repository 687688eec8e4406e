"""How model cycles map onto this host.

One host core counts as `core_hz`, and a slot at `clock_hz` gets `clock_hz / core_hz` of a core.
"""

import time
from dataclasses import dataclass

from fogwalk.errors import BadInput
from fogwalk.workers.program.burn import burn

#: Near what a round really costs on a processor with SHA instructions. With no core speed set,
#: it makes `burn` the same work everywhere, and advertised speeds comparable.
CYCLES_PER_ROUND = 500
SAMPLE_ROUNDS = 10_000
#: How long to measure for a clock share. A virtual machine's core can lose a third of its speed
#: for a tenth of a second. An advert alone needs only a glance.
MEASURE_S, _GLANCE_S = 0.5, 0.015


def usual_rate(samples_s: list[float]) -> float:
    """From the faster quartile, as whatever starts beside the measurement can only slow it."""
    return SAMPLE_ROUNDS / max(sorted(samples_s)[len(samples_s) // 4], 1e-6)


def measure_rounds_per_s(span_s: float = MEASURE_S) -> float:
    """By CPU time, so that a busy host measures the same."""
    samples_s: list[float] = []
    while len(samples_s) < 3 or sum(samples_s) < span_s:
        began = time.thread_time()
        burn(b"", SAMPLE_ROUNDS)
        samples_s.append(time.thread_time() - began)
    return usual_rate(samples_s)


@dataclass(frozen=True)
class Speed:
    clock_hz: float
    rounds_per_cycle: float
    #: None at full speed.
    share: float | None

    @classmethod
    def of(
        cls,
        clock_hz: float | None,
        core_hz: float | None,
        rounds_per_s: float | None,
        *,
        in_containers: bool = False,
    ) -> "Speed":
        """Containers measure `burn` for themselves, so then the host's rate only sets `core_hz`."""
        matters = clock_hz and not (in_containers and core_hz)
        rounds_per_s = rounds_per_s or measure_rounds_per_s(MEASURE_S if matters else _GLANCE_S)
        core_hz = core_hz or rounds_per_s * CYCLES_PER_ROUND
        if clock_hz and clock_hz > core_hz:
            raise BadInput(
                f"clock: {clock_hz / 1e9:g} GHz is more than the {core_hz / 1e9:.3g} GHz that a "
                "core counts as here; lower it, or raise `core`"
            )
        return cls(clock_hz or core_hz, rounds_per_s / core_hz, clock_hz and clock_hz / core_hz)

    def at_rate(self, rounds_per_s: float) -> "Speed":
        """The same clock and share, for a worker that burns at another rate."""
        return Speed(self.clock_hz, rounds_per_s * (self.share or 1) / self.clock_hz, self.share)
