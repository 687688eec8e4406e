"""The tasks that a device makes and the waiting time that they meet.

Every draw depends only on the seed, the device and the task's number. So each policy meets the
same world, in the simulator and in the emulator, whatever it chose before.
"""

import hashlib
import itertools
import random
from collections.abc import Callable, Iterator
from statistics import NormalDist
from typing import NamedTuple

from fogwalk_emulator.world.scenario.tables import NodeTable, TaskTable

_NORMAL = NormalDist()
#: A task takes some time even if the model gives it none, so that timed periods end.
LEAST_TASK_S = 1e-5


class Draw(NamedTuple):
    number: int
    #: The time since the previous arrival, when arrivals are Poisson.
    gap_s: float
    cycles: float
    urgency: float


def draws(task: TaskTable, seed: int, device: str) -> Iterator[Draw]:
    rng = random.Random(f"{seed} tasks {device}")
    for number in itertools.count():
        gap, size, chance = rng.expovariate(1), rng.expovariate(1), rng.random()
        yield Draw(
            number,
            gap / task.rate_per_s if task.rate_per_s else 0.0,
            max(1.0, task.cycles * size) if task.spread == "exponential" else task.cycles,
            task.urgency if chance < task.urgent_share else 1.0,
        )


class Schedule:
    """When a device's tasks are due, period after period."""

    def __init__(self, task: TaskTable, seed: int, device: str) -> None:
        self._draws = draws(task, seed, device)
        self._next = next(self._draws)
        self._due_s = self._next.gap_s
        self._poisson = task.rate_per_s is not None

    def period(
        self, count: int, length_s: float, elapsed_s: Callable[[], float]
    ) -> Iterator[tuple[float, Draw | None]]:
        """Each task with its time from the period's start. A timed period ends with a None."""
        made, last_s = 0, 0.0
        while made < count if count else (self._due_s if self._poisson else elapsed_s()) < length_s:
            draw, last_s = self._next, self._due_s
            self._next = next(self._draws)
            self._due_s += self._next.gap_s
            made += 1
            yield (last_s if self._poisson else made * LEAST_TASK_S), draw
        self._due_s = max(0.0, self._due_s - (last_s if count else length_s))
        if not count:
            yield length_s, None


def background(node: NodeTable, task: TaskTable, seed: int) -> Iterator[Draw]:
    load = {"rate_per_s": node.background_per_s, "spread": "exponential", "urgent_share": 0.0}
    return draws(task.model_copy(update=load), seed, f"background {node.name}")


def input_bytes(task: TaskTable) -> int:
    return round(task.input_bits / 8)


def luck(seed: int, device: str, number: int) -> float:
    """A standard normal draw that belongs to one task."""
    digest = hashlib.blake2b(f"{seed} {device} {number}".encode(), digest_size=6).digest()
    return _NORMAL.inv_cdf((int.from_bytes(digest) + 0.5) / 2**48)


def wait_s(node: NodeTable, number: int, cycles: float, task_luck: float) -> float:
    """The paper's waiting time, plus what a node that has slowed down adds to the whole task."""
    drawn_s = max(0.0, node.wait_mean_s + node.wait_spread_s * task_luck)
    return drawn_s if node.slowdown == 1 else _slowed(node, number, cycles, drawn_s)


def mean_wait_s(node: NodeTable, number: int, cycles: float) -> float:
    mean_s, spread_s = node.wait_mean_s, node.wait_spread_s
    if spread_s:
        ratio = mean_s / spread_s
        mean_s = mean_s * _NORMAL.cdf(ratio) + spread_s * _NORMAL.pdf(ratio)
    return _slowed(node, number, cycles, mean_s)


def _slowed(node: NodeTable, number: int, cycles: float, plain_s: float) -> float:
    if number < node.slow_from:
        return plain_s
    return plain_s + (node.slowdown - 1) * (plain_s + cycles / node.clock_hz)


def task_id(device: str, number: int) -> str:
    """An id from which any node, a parent too, can tell whose task it is."""
    return f"{device}/{number}/"


def origin(attempt_id: str) -> tuple[str, int] | None:
    parts = attempt_id.split("/")
    return (parts[0], int(parts[1])) if len(parts) == 3 and parts[1].isdecimal() else None
