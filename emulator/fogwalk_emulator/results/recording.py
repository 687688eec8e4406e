"""What results take from a world: its walk, and the row of each task that ended in it."""

import itertools
import math
from typing import Any

from fogwalk.auction.accounts import MICRO
from fogwalk.config.names import LOCAL
from fogwalk.dispatch import Receipt
from fogwalk.errors import BadInput
from fogwalk_emulator.results.rows import Row, regret
from fogwalk_emulator.traces.walk import MAX_VISIBLE
from fogwalk_emulator.world.scenario import Scenario, TaskTable
from fogwalk_emulator.world.sources import read_sources
from fogwalk_emulator.world.workload import Arrival
from fogwalk_emulator.world.world import World

_ROUTE_POINTS = 100
#: Whether a task was servable is only of interest if its deadline was chosen to bind.
_USUAL_DEADLINE_S = TaskTable.model_fields["deadline_s"].default


def open_world(scenario: Scenario) -> World:
    """The first run's world."""
    world = World(scenario, read_sources(scenario), 0)
    # A scan log is held to this limit as it is read, and the record of any walk must fit it.
    seen = 0 if world.sources.scans else len(world.scan(next(iter(world.devices)), 0))
    if seen * world.period_count > MAX_VISIBLE:
        raise BadInput(
            f"{seen:,} nodes in sight in each of {world.period_count:,} periods are over the limit "
            f"of {MAX_VISIBLE:,}; choose fewer and longer periods"
        )
    return world


def walk_record(world: World) -> dict[str, Any]:
    """The walk as the first device meets it, and the map."""
    first, times_s = next(iter(world.devices)), map(world.start_of, range(world.period_count))
    moments_s = [world.length_s * point / (_ROUTE_POINTS - 1) for point in range(_ROUTE_POINTS)]
    routes = {}
    for device in world.devices if world.sites else ():
        points = filter(None, (world.position(device, at_s) for at_s in moments_s))
        routes[device] = [[round(x, 1), round(y, 1)] for x, y in points]
    return {
        "source": world.sources.origin,
        "generated": world.sources.generated,
        "periods": [list(world.scan(first, at_s)) for at_s in times_s],
        "sites": {name: [round(x, 1), round(y, 1)] for name, (x, y) in world.sources.sites.items()},
        "routes": routes,
    }


def row_of(
    world: World,
    device: str,
    arrival: Arrival,
    period: int,
    start_s: float,
    status: str,
    got: Receipt,
) -> Row:
    """The row for a task and its receipt, which a task that failed has too."""
    kind, done = world.kinds[arrival.kind], status == "ok"
    at_s = start_s if world.timed else world.start_of(period)
    node = world.nodes.get(got.node)
    sent_at_s = at_s + got.stalled_s if world.timed else at_s
    link = world.link_at(device, node.name, sent_at_s) if node else None
    in_time = done and got.total_s <= kind.deadline_s
    fog_j = cloud_j = 0.0
    if got.forwarded:
        fog_j, *above_j = _forwarding_j(world, arrival, got, at_s)
        cloud_j = sum(above_j)
    elif node:
        # No node reports on a copy that lost, so it is taken to have run to its end.
        fog_j = node.power_w * got.compute_s * (1 + got.late_copies + got.trial_copies)
    regret_s = optimal = servable = None
    # Both need the true size of the task, which a service of the user's own may not state.
    if arrival.cycles and not world.contended:
        regret_s, optimal = _regret(world, device, arrival, at_s, got, in_time)
    if arrival.cycles and (kind.stream or kind.deadline_s < _USUAL_DEADLINE_S):
        servable = int(bool(in_time and node) or world.servable(device, arrival, at_s))
    x_m, y_m = (world.position(device, at_s) if world.sites else None) or (None, None)
    forwarded_bits = (arrival.input_bits + got.received_bits) * len(got.forwarded)
    return Row(
        device, arrival.number, period, got.node, status, int(got.switched), arrival.input_bits,
        link.up_bps if link else 0,
        got.switch_s, got.upload_s, got.wait_s, got.compute_s, got.download_s, got.total_s,
        start_s, arrival.cycles, regret_s, optimal,
        ("cloud" if got.forwarded else "fog" if node else "device") if done else "",
        got.energy_j, fog_j, cloud_j, got.sent_bits + got.received_bits + forwarded_bits,
        arrival.urgency, got.bid, got.price, got.charge / MICRO, got.stalled_s, got.attempts,
        kind.deadline_s, got.other_s, got.late_copies, got.trial_copies,
        kind.name if len(world.kinds) > 1 else "", servable, x_m, y_m,
        arrival.output_bits if kind.state_bits or not node else got.received_bits,
    )  # fmt: skip


def _forwarding_j(world: World, arrival: Arrival, got: Receipt, at_s: float) -> list[float]:
    """What each node on the way spent, as its power times the time that it sent or computed."""
    path, spent_j = [got.node, *got.forwarded], []
    for name, parent in itertools.pairwise(path):
        link = world.link_at(name, parent, at_s)
        sent_s = arrival.input_bits / link.up_bps if link and link.up_bps else 0.0
        spent_j.append(world.nodes[name].send_power_w * sent_s)
    return [*spent_j, world.nodes[path[-1]].power_w * got.compute_s]


def _regret(
    world: World, device: str, arrival: Arrival, at_s: float, got: Receipt, in_time: bool
) -> tuple[float, int] | tuple[None, None]:
    delays_s, kind = world.delays_s(device, arrival, at_s), world.kinds[arrival.kind]
    if (best_s := min(delays_s.values(), default=math.inf)) == math.inf:
        return None, None
    lost_s = got.switch_s * got.switched + got.stalled_s
    expected_s = delays_s.get(got.node, math.inf)
    if got.node == LOCAL:
        expected_s = kind.work(arrival.cycles) / world.devices[device].clock_hz
    elif expected_s == math.inf:
        # It had no node, or one with no link when it was made, so what it took is all there is.
        expected_s = got.total_s - lost_s
    return regret(expected_s, best_s, lost_s, 0.0 if in_time else kind.deadline_s)
