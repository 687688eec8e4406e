"""What the simulator refuses, before anything starts."""

from fogwalk.config import limits
from fogwalk.errors import BadInput
from fogwalk_emulator.simulator.measured import Measured
from fogwalk_emulator.world.workload import Kind
from fogwalk_emulator.world.world import World

#: Each device keeps a record of every node that it sees, and so does its policy.
MAX_PAIRS = 500_000
#: Over all devices.
MAX_UNFINISHED = 1_000_000
_SAMPLE = 50


def check(world: World, measured: Measured) -> None:
    scenario = world.scenario
    if scenario.events or scenario.faults:
        raise BadInput("events and faults need real processes; run them with `fogwalk emulate`")
    if scenario.link.loss or any(node.link and node.link.loss for node in scenario.nodes):
        raise BadInput("link.loss: the simulator has no packets to lose; use `fogwalk emulate`")
    for table, kind in zip(scenario.kinds, world.kinds, strict=True):
        stated = {"cycles", "output_bits"} <= table.model_fields_set
        if kind.service in scenario.services and not (stated or kind.name in measured.sizes):
            raise BadInput(
                f"the simulator does not run {kind.service!r}, so it needs its size: state "
                "task.cycles and task.output, or --calibrate from a `fogwalk emulate` run of it"
            )
    if (pairs := _most_pairs(world)) > MAX_PAIRS:
        raise BadInput(
            f"{len(world.devices):,} devices that each see up to {pairs // len(world.devices):,} "
            f"nodes are over the simulator's limit of {MAX_PAIRS:,} such pairs; "
            "use fewer, or place the nodes with walk.sites so that a device sees only some"
        )
    if (unfinished := _most_unfinished(world)) > MAX_UNFINISHED:
        raise BadInput(
            f"up to {unfinished:,} tasks could be unfinished at once, over the simulator's limit "
            f"of {MAX_UNFINISHED:,}; lower task.deadline, task.rate or the number of devices"
        )


def _most_pairs(world: World) -> int:
    """Judged from a sample of the devices and of the periods, so that it is quick."""
    devices = list(world.devices)[:: len(world.devices) // _SAMPLE + 1]
    times_s = map(world.start_of, range(0, world.period_count, world.period_count // _SAMPLE + 1))
    most = max(sum(len(world.scan(device, at_s)) for device in devices) for at_s in times_s)
    return most * len(world.devices) // len(devices)


def _most_unfinished(world: World) -> int:
    """Tasks pile up only as far as the nodes cannot keep up with them."""
    flows = [(kind, kind.per_s * _part(world, kind)) for kind in world.kinds if not kind.stream]
    per_s = sum(per_s for _, per_s in flows)
    each = min(
        sum(per_s * kind.deadline_s for kind, per_s in flows),
        world.tasks_per_period or per_s * world.length_s,
        limits.PENDING_TASKS,
    )
    needed_hz = len(world.devices) * sum(per_s * kind.work(kind.cycles) for kind, per_s in flows)
    offered_hz = sum(node.slots * node.clock_hz for node in world.nodes.values())
    return round(each * len(world.devices) * (1 - offered_hz / max(needed_hz, offered_hz, 1)))


def _part(world: World, kind: Kind) -> float:
    return kind.share / sum(each.share or 0 for each in world.kinds) if kind.share else 1.0
