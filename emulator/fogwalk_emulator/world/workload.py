"""The tasks that a device makes.

Every arrival depends only on the seed, the device and the task's number. So each policy meets the
same tasks, in the simulator and in the emulator, whatever it chose before.
"""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fogwalk_emulator.world.scenario.tables import NodeTable, Scenario, TaskTable

#: A task takes some time even if the model gives it none, so that timed periods end.
LEAST_TASK_S = 1e-5


@dataclass(frozen=True, slots=True)
class Kind:
    """A kind of task, at the run's scale."""

    name: str
    service: str
    input_bits: int
    output_bits: int
    state_bits: int
    cycles: float
    #: False for a service of one's own whose cycles the scenario does not state.
    sized: bool
    spread: str
    rate_per_s: float | None
    every_s: float | None
    #: Kinds with a share divide one flow of tasks. A kind without has a flow of its own.
    share: float | None
    stream: bool
    repeatable: bool
    urgent_share: float
    urgency: float
    deadline_s: float
    #: Real inputs, each with its size in bits.
    files: Sequence[tuple[str, int]]

    @property
    def per_s(self) -> float:
        """The rate of its flow; 0 if a task starts when the last one ends."""
        return 1 / self.every_s if self.every_s else self.rate_per_s or 0.0

    def work(self, cycles: float) -> float:
        return 0.0 if self.service == "echo" else cycles


class Arrival(NamedTuple):
    number: int
    #: The time since the previous arrival; 0 if a task starts when the last one ends.
    gap_s: float
    #: 0 if no one knows.
    cycles: float
    urgency: float
    #: Its place among the kinds, and among its kind's files.
    kind: int = 0
    input_bits: int = 0
    output_bits: int = 0
    file: int = -1


def kinds_of(scenario: Scenario, files: Mapping[str, Sequence[tuple[str, int]]]) -> list[Kind]:
    scale, kinds = scenario.scale, []

    def whole_bytes(bits: float) -> int:
        return 8 * round(bits * scale / 8)

    for index, table in enumerate(scenario.kinds):
        own = scenario.tasks[index] if scenario.tasks else TaskTable()
        inputs = files[table.files] if table.files else []
        input_bits = whole_bytes(table.input_bits)
        if inputs:
            input_bits = sum(bits for _, bits in inputs) // len(inputs)
        kinds.append(
            Kind(
                table.name or (f"{table.service}-{index + 1}" if scenario.tasks else table.service),
                table.service,
                input_bits,
                input_bits if table.service == "echo" else whole_bytes(table.output_bits),
                whole_bytes(table.state_bits),
                table.cycles * scale,
                table.service in ("burn", "echo") or "cycles" in table.model_fields_set,
                table.spread,
                table.rate_per_s and table.rate_per_s / scale,
                table.every_s and table.every_s * scale,
                table.share or (None if own.rate_per_s or own.every_s else 1.0),
                table.stream,
                table.stream if table.repeatable is None else table.repeatable,
                table.urgent_share,
                table.urgency,
                table.deadline_s,
                inputs,
            )
        )
    return kinds


def typical(kinds: Sequence[Kind], index: int = 0, number: int = 0) -> Arrival:
    kind = kinds[index]
    return Arrival(number, 0.0, kind.cycles, 1.0, index, kind.input_bits, kind.output_bits)


def arrivals(kinds: Sequence[Kind], seed: int, device: str) -> Iterator[Arrival]:
    sharing = [index for index, kind in enumerate(kinds) if kind.share]
    groups = [sharing] * bool(sharing) + [[i] for i, kind in enumerate(kinds) if not kind.share]
    first, *others = (
        _flow(kinds, group, f"{seed} tasks {device}" + f" {number}" * bool(number))
        for number, group in enumerate(groups)
    )
    return _merged([first, *others]) if others else first


def _flow(kinds: Sequence[Kind], group: list[int], seed: str) -> Iterator[Arrival]:
    rng, index = random.Random(seed), group[0]
    shares = list(itertools.accumulate(kinds[each].share or 1.0 for each in group))
    made = dict.fromkeys(group, 0)
    for number in itertools.count():
        gap, size, chance = rng.expovariate(1), rng.expovariate(1), rng.random()
        if len(group) > 1:
            (index,) = rng.choices(group, cum_weights=shares)
        kind = kinds[index]
        if kind.every_s:
            # The first comes at a random point of the interval, so devices are out of step.
            gap_s = kind.every_s * (1 if number else -math.expm1(-gap))
        else:
            gap_s = gap / kind.rate_per_s if kind.rate_per_s else 0.0
        file = made[index] % len(kind.files) if kind.files else -1
        input_bits = kind.files[file][1] if kind.files else kind.input_bits
        made[index] += 1
        cycles = max(1.0, kind.cycles * size) if kind.spread == "exponential" else kind.cycles
        yield Arrival(
            number,
            gap_s,
            cycles if kind.sized else 0.0,
            kind.urgency if chance < kind.urgent_share else 1.0,
            index,
            input_bits,
            input_bits if kind.service == "echo" else kind.output_bits,
            file,
        )


def _merged(flows: list[Iterator[Arrival]]) -> Iterator[Arrival]:
    def timed(flow: Iterator[Arrival]) -> Iterator[tuple[float, Arrival]]:
        at_s = 0.0
        for arrival in flow:
            at_s += arrival.gap_s
            yield at_s, arrival

    last_s = 0.0
    for number, (at_s, arrival) in enumerate(heapq.merge(*map(timed, flows))):
        yield arrival._replace(number=number, gap_s=at_s - last_s)
        last_s = at_s


class Schedule:
    """When a device's tasks are due. In a timed walk it makes them only within `span_s`."""

    def __init__(
        self, kinds: Sequence[Kind], seed: int, device: str, span_s: Sequence[float] = (0, math.inf)
    ) -> None:
        self._arrivals = arrivals(kinds, seed, device)
        self._next = next(self._arrivals)
        self._from_s, self._until_s = span_s
        self._due_s = self._from_s + self._next.gap_s
        #: False if a task starts when the last one ends.
        self.paced = kinds[0].per_s > 0

    def period(
        self, count: int, length_s: float, elapsed_s: Callable[[], float]
    ) -> Iterator[tuple[float, Arrival | None]]:
        """Each task with its time from the period's start. A timed period ends with a None."""
        made, last_s, until_s = 0, 0.0, min(length_s, self._until_s)
        while made < count if count else (self._due_s if self.paced else elapsed_s()) < until_s:
            arrival, last_s = self._next, self._due_s
            self._next = next(self._arrivals)
            self._due_s += self._next.gap_s
            made += 1
            yield (last_s if self.paced else self._from_s + made * LEAST_TASK_S), arrival
        self._due_s = max(0.0, self._due_s - (last_s if count else length_s))
        if not count:
            yield length_s, None


def background(node: NodeTable, kind: Kind, seed: int) -> Iterator[Arrival]:
    rate_per_s = node.background_per_s
    load = replace(kind, rate_per_s=rate_per_s, every_s=None, spread="exponential", urgent_share=0)
    return arrivals([replace(load, sized=True)], seed, f"background {node.name}")


def task_id(device: str, number: int) -> str:
    """An id from which any node, a parent too, can tell whose task it is."""
    return f"{device}/{number}/"


def origin(attempt_id: str) -> tuple[str, int] | None:
    parts = attempt_id.split("/")
    return (parts[0], int(parts[1])) if len(parts) == 3 and parts[1].isdecimal() else None
