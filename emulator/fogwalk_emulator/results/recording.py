"""What results take from a world: its walk, and the row of each task that ended in it."""

from typing import Any

from fogwalk.auction.accounts import MICRO
from fogwalk.config.names import LOCAL
from fogwalk.dispatch import Receipt
from fogwalk_emulator.results.rows import Row
from fogwalk_emulator.world.scenario import Scenario
from fogwalk_emulator.world.sources import read_sources
from fogwalk_emulator.world.workload import Arrival, Draw
from fogwalk_emulator.world.world import World

_ROUTE_POINTS = 100


def open_world(scenario: Scenario) -> World:
    """The first run's world."""
    return World(scenario, read_sources(scenario), 0)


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
    draw: Arrival | Draw,
    period: int,
    start_s: float,
    status: str,
    got: Receipt,
) -> Row:
    """The row for a task that went through a dispatcher. Energy is power times measured time."""
    done = status == "ok"
    remote = done and got.node != LOCAL
    path = [got.node, *got.forwarded] if remote else []
    node_j = [
        world.nodes[name].send_power_w * world.input_bits / world.link(parent, period).up_bps
        for name, parent in zip(path, got.forwarded, strict=False)
    ] + [world.nodes[name].power_w * got.compute_s for name in path[-1:]]
    regret_s = optimal = None
    if remote and not world.contended:
        delays = {
            name: world.expected_s(name, period, draw.number, draw.cycles)
            for name in (got.node, *world.visible(period, device))
        }
        gap_s = delays[got.node] - min(delays.values())
        regret_s, optimal = gap_s + got.switch_s * got.switched, int(gap_s == 0)
    return Row(
        device,
        draw.number,
        period,
        got.node if done else "",
        status,
        int(got.switched),
        world.input_bits,
        world.link(got.node, period).up_bps if remote else 0,
        got.switch_s,
        got.upload_s,
        got.wait_s,
        got.compute_s,
        got.download_s,
        got.total_s,
        start_s,
        draw.cycles,
        regret_s,
        optimal,
        ("device", "fog", "cloud")[min(len(path), 2)] if done else "",
        got.energy_j,
        sum(node_j[:1]),
        sum(node_j[1:]),
        (world.input_bits + world.output_bits) * len(path) + world.input_bits * got.wasted_uploads,
        draw.urgency,
        got.bid,
        got.price,
        got.charge / MICRO,
        got.stalled_s,
        got.attempts,
        world.task.deadline_s,
    )
