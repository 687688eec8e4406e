"""What the hub is to run, what a core counts as in it, and how long it will take."""

import math
import os
import statistics
from typing import Literal

from pydantic import BaseModel

from fogwalk.errors import BadInput
from fogwalk_emulator.results import Case
from fogwalk_emulator.world import workload
from fogwalk_emulator.world.scenario import Scenario
from fogwalk_emulator.world.sources import Sources
from fogwalk_emulator.world.world import World
from fogwalk_node.settings import IMAGE

Backend = Literal["process", "docker", "compose"]
HUB = "from fogwalk_emulator.testbed.hub import main; main()"


class Batch(BaseModel):
    """One variant, and the runs of it that are still to do."""

    scenario: Scenario
    sources: Sources
    core_hz: float
    runs: list[tuple[Case, int]]


class Plan(BaseModel):
    backend: Backend
    links: Literal["tc", "relay"]
    batches: list[Batch]
    run_id: str = ""
    #: Scratch space that the hub and the members that it starts can all reach.
    folder: str = ""
    #: Where the user's plug-ins import from.
    python_path: list[str] = []
    #: Where external members reach the emulator, and how long it waits for them.
    listen: str | None = None
    wait_s: float = 600.0
    #: Keeps the authority, so that their invitations stay good for later runs.
    enrolment: str | None = None
    #: For the docker backend: the image, the engine's socket, the labels, and the host paths that
    #: every member can read.
    image: str = IMAGE
    socket: str = ""
    labels: dict[str, str] = {}
    mounts: list[str] = []


#: The part of the host that tasks may use on average. The rest absorbs bursts, and runs the
#: daemons and the links.
_HOST_SHARE = 0.2
#: Twice the fastest of the default clocks.
_CORE_HZ = 9e9
#: Rough costs of starting a node and of a cold switch, measured on a 2-core virtual machine.
_START_S = {"process": 0.03, "docker": 0.9, "compose": 0.1}
_SWITCH_S = {"process": 0.02, "docker": 0.3, "compose": 0.02}
#: How long before it is needed that a node starts, in a timed walk. It covers 30 nodes at once.
LEAD_S = {"process": 5.0, "docker": 30.0, "compose": 5.0}


def core_hz(world: World) -> float:
    """What one of the host's cores counts as.

    It sets the speed of a user's own service, so for those it is fixed. The time that `burn` takes
    does not depend on it, so there it grows until a slot needs half a core and the demand fits.
    """
    nodes, devices = world.nodes.values(), world.devices.values()
    fastest_hz = max([node.clock_hz for node in nodes] + [device.clock_hz for device in devices])
    if fixed_hz := world.scenario.core_hz or (_CORE_HZ if world.scenario.services else None):
        if fixed_hz < fastest_hz:
            raise BadInput(
                f"core: {fixed_hz / 1e9:g} GHz is below the fastest clock; "
                f"set it to {fastest_hz / 1e9:g} GHz or more"
            )
        return fixed_hz
    paced = any(_per_s(world, kind) for kind in world.kinds)
    each_hz = sum(kind.work(kind.cycles) * _per_s(world, kind) for kind in world.kinds)
    background_hz = world.kinds[0].cycles * sum(node.background_per_s or 0 for node in nodes)
    demand_hz = len(devices) * (each_hz if paced else fastest_hz) + background_hz
    cores = os.cpu_count() or 1
    return math.ceil(max(2 * fastest_hz, demand_hz / (_HOST_SHARE * cores)) / 1e8) * 1e8


def _per_s(world: World, kind: workload.Kind) -> float:
    """0 if a task starts when the last one ends."""
    share = kind.share / sum(each.share or 0 for each in world.kinds) if kind.share else 1
    return share * (1 / kind.every_s if kind.every_s else kind.rate_per_s or 0)


def duration_s(world: World, backend: str) -> float:
    """A guess, for a policy that does a little better than chance."""
    count, device = world.tasks_per_period, next(iter(world.devices))
    total_s = 1 + _START_S[backend] * len(world.members)
    if world.timed:
        return total_s + world.length_s
    if per_s := sum(_per_s(world, kind) for kind in world.kinds):
        return total_s + world.period_count * count / per_s
    task = workload.typical(world.kinds)
    for at_s in map(world.start_of, range(world.period_count)):
        delays_s = [world.delay_s(device, n, task, at_s) for n in world.scan(device, at_s)]
        delays_s = [*filter(math.isfinite, delays_s)] or [
            task.cycles / world.devices[device].clock_hz
        ]
        typical_s = (2 * statistics.fmean(delays_s) + min(delays_s)) / 3
        total_s += count * (typical_s + _SWITCH_S[backend] / 2)
    return total_s
