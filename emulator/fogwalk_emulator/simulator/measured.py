"""What a simulation may take from an emulated run: its costs, its service's times, its choices."""

import functools
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from fogwalk.config.schema import validated
from fogwalk.errors import BadInput
from fogwalk.selection import Candidate, Policy, Task
from fogwalk_emulator.results import Case, read_rows, read_summary
from fogwalk_emulator.world.scenario import Scenario
from fogwalk_emulator.world.sources import read_sources
from fogwalk_emulator.world.workload import Arrival, Kind
from fogwalk_emulator.world.world import World

#: Every batch of runs carries a copy of the samples.
_MOST_SAMPLES = 5000
T = TypeVar("T")


class Size(NamedTuple):
    cycles: float
    output_bits: int
    input_bits: int = 0


@dataclass(frozen=True)
class Measured:
    switch_costs_s: Sequence[float] = ()
    #: The time that a task spent passing through the daemons.
    overheads_s: Sequence[float] = ()
    #: For each kind of task with a service of the user's own, some that were measured.
    sizes: dict[str, Sequence[Size]] = field(default_factory=dict)
    #: The node of each task, by its number.
    choices: dict[int, str] = field(default_factory=dict)

    def mean_cycles(self, kind: Kind) -> float:
        sizes = self.sizes.get(kind.name)
        return fmean(size.cycles for size in sizes) if sizes else kind.work(kind.cycles)

    def sized(self, world: World, device: str, arrival: Arrival) -> Arrival:
        """The task with the size of a measured one, if possible of one with the same input."""
        kind = world.kinds[arrival.kind].name
        if kind not in self.sizes:
            return arrival
        sizes = self._by_input.get((kind, arrival.input_bits)) or self.sizes[kind]
        size = world.pick(sizes, device, arrival)
        return arrival._replace(cycles=size.cycles, output_bits=size.output_bits)

    @functools.cached_property
    def _by_input(self) -> dict[tuple[str, int], list[Size]]:
        found: dict[tuple[str, int], list[Size]] = {}
        for kind, sizes in self.sizes.items():
            for size in sizes:
                found.setdefault((kind, size.input_bits), []).append(size)
        return found

    def overhead_s(self, world: World, device: str, arrival: Arrival) -> float:
        return world.pick(self.overheads_s, device, arrival) if self.overheads_s else 0.0


def read_calibration(folder: Path) -> Measured:
    summary = read_summary(folder)
    if summary.get("mode") != "emulated":
        raise BadInput(f"{folder}: its switches were not measured; give a `fogwalk emulate` result")
    written = {variant["variant"]: variant["scenario"] for variant in summary["variants"]}
    worlds: dict[tuple[str, int], World] = {}
    switches_s, firsts_s, overheads_s = list[float](), list[float](), list[float]()
    sizes: defaultdict[str, list[Size]] = defaultdict(list)
    for case, run, row in read_rows(folder):
        if row.status != "ok" or row.tier == "cloud":
            continue
        if row.switch_s:
            (switches_s if row.switched else firsts_s).append(row.switch_s)
        if row.other_s is None or row.output_bits is None:
            continue  # Results of format 1 did not keep these.
        if (world := worlds.get((case.variant, run))) is None:
            scenario = validated(Scenario, written[case.variant], str(folder))
            world = worlds[case.variant, run] = World(scenario, read_sources(scenario), run)
        if row.tier == "fog":
            overheads_s.append(max(0.0, row.other_s - 2 * world.links[row.node].delay_s))
        kind = next((kind for kind in world.kinds if kind.name == row.kind), world.kinds[0])
        if kind.service in world.scenario.services:
            clock_hz = world.members[row.node if row.tier == "fog" else row.device].clock_hz
            cycles = max(1.0, row.compute_s * clock_hz)
            sizes[kind.name].append(Size(cycles, row.output_bits, row.input_bits))
    if not (costs_s := switches_s or firsts_s):
        raise BadInput(f"{folder}: no task there opened a session; measure a run that offloads")
    sampled = {name: _sampled(each) for name, each in sizes.items()}
    return Measured(_sampled(costs_s), _sampled(overheads_s), sampled)


def _sampled(values: list[T]) -> Sequence[T]:
    return (
        values if len(values) <= _MOST_SAMPLES else random.Random(0).sample(values, _MOST_SAMPLES)
    )


def read_choices(folder: Path) -> dict[tuple[Case, int], dict[int, str]]:
    read_summary(folder)
    choices: dict[tuple[Case, int], dict[int, str]] = {}
    for case, run, row in read_rows(folder):
        choices.setdefault((case, run), {})[row.task] = row.node
    return choices


class Replay(Policy):
    """Sends each task where a recorded run sent it."""

    def __init__(self, rng: random.Random, choices: dict[int, str]) -> None:
        super().__init__(rng)
        self._choices = choices

    def choose(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate:
        name = self._choices.get(number := arrival_of(task).number)
        for node in nodes:
            if node.name == name:
                return node
        raise BadInput(
            f"--replay: task {number} went to {name!r}, which is not visible here; "
            "give the scenario, seed and options of the recorded run"
        )


def arrival_of(task: Any) -> Arrival:
    """The `call` of a simulated task or request is its device's name and its arrival."""
    arrival: Arrival = task.call[1]
    return arrival
