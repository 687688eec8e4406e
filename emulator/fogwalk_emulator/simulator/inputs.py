"""What a simulation may take from a measured run: its switching costs, and its choices."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fogwalk.errors import BadInput
from fogwalk_emulator.results import Case, read_rows, read_summary
from fogwalk_emulator.world.world import World


@dataclass(frozen=True)
class Measured:
    switch_costs_s: Sequence[float] = ()
    #: The node of each task, by its number.
    choices: dict[int, str] = field(default_factory=dict)

    def switch_cost(self, world: World) -> Callable[[], float]:
        if not self.switch_costs_s:
            return lambda: world.scenario.switch_cost_s
        rng = random.Random(f"{world.seed} switches")
        return lambda: rng.choice(self.switch_costs_s)


def read_switch_costs(folder: Path) -> list[float]:
    if read_summary(folder).get("mode") != "emulated":
        raise BadInput(f"{folder}: its switches were not measured; give a `fogwalk emulate` result")
    costs_s = [row.switch_s for _, _, row in read_rows(folder) if row.switched and row.switch_s]
    if not costs_s:
        raise BadInput(f"{folder}: no task there paid for a switch; measure a run that does")
    # A bounded sample, as every task carries a copy.
    return costs_s if len(costs_s) <= 5000 else random.Random(0).sample(costs_s, 5000)


def read_choices(folder: Path) -> dict[tuple[Case, int], dict[int, str]]:
    read_summary(folder)
    choices: dict[tuple[Case, int], dict[int, str]] = {}
    for case, run, row in read_rows(folder):
        choices.setdefault((case, run), {})[row.task] = row.node
    return choices
