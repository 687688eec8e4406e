"""The simulator: the daemons' own decisions, on modelled links and a virtual clock."""

from typing import Any

from fogwalk_emulator.results import Case
from fogwalk_emulator.simulator import sequential
from fogwalk_emulator.simulator.application import Sink
from fogwalk_emulator.simulator.events import Simulation
from fogwalk_emulator.simulator.measured import Measured
from fogwalk_emulator.simulator.run import Deciders, Run
from fogwalk_emulator.world.world import World


def run_case(
    world: World,
    case: Case,
    sink: Sink,
    measured: Measured | None = None,
    own: Deciders | None = None,
) -> dict[str, Any]:
    """Give `sink` each task's row as the task ends. Returns the listed nodes' queue counts."""
    run = Run(world, case, measured or Measured(), own or {})
    if sequential.fits(run):
        sequential.play(run, sink)
        return {}
    simulation = Simulation(run, sink)
    simulation.play()
    return simulation.queues()
