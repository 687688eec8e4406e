"""Which access points a device can hear at any time, and how strongly.

Signals hold still for a step and then change at once, so that the emulator and the simulator meet
the same links.
"""

import bisect
import functools
import itertools
import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

from fogwalk.errors import BadInput
from fogwalk_emulator.world import channel, wifi
from fogwalk_emulator.world.links import LinkModel
from fogwalk_emulator.world.scenario import NodeTable, Scenario
from fogwalk_emulator.world.sources import Sources

Point = tuple[float, float]
#: Each point is a time, and x and y in metres. Times increase.
Route = Sequence[tuple[float, float, float]]
#: At 50 km/h a device moves 1.4 m in a step, which changes a signal by well under 1 dB.
ROUTE_STEP_S = 0.1
#: Random routes may go this far past the outermost sites, so that one site has room around it.
_MARGIN_M = 50.0
_MAX_WAYPOINTS = 5_000_000
#: A device keeps its access point until another is this much stronger.
_ROAM_MARGIN_DB = 6.0


def step_at(at_s: float, step_s: float) -> int:
    """A time that was worked out as `n * step_s` falls in step n, however it was rounded."""
    return int(at_s / step_s + 1e-7)


class Walk(Protocol):
    step_s: float

    def signals(self, step: int) -> Mapping[str, float]: ...

    def signal(self, node: str, step: int) -> float | None: ...

    def position(self, step: int) -> Point | None: ...

    def steady_steps(self, node: str, step: int) -> int:
        """For how many steps at least the link to the node stays as it is."""


class ScanWalk:
    """A walk whose steps are periods, each with the access points that were heard in it."""

    def __init__(self, step_s: float, signals: Callable[[int], Mapping[str, float]]) -> None:
        self.step_s, self._signals = step_s, signals

    def signals(self, step: int) -> Mapping[str, float]:
        return self._signals(step)

    def signal(self, node: str, step: int) -> float | None:
        return self._signals(step).get(node)

    def position(self, step: int) -> None:
        return None

    def steady_steps(self, node: str, step: int) -> int:
        return 1


class Sites:
    """Access points with positions, on a grid, so that a scan looks only at those nearby."""

    def __init__(
        self, points: Mapping[str, Point], floor_dbm: float, steps_dbm: Sequence[float] | None
    ) -> None:
        self.points, self.range_m = points, channel.range_m(floor_dbm)
        #: The distances at which a link changes, if it does so only at some.
        self.edges_m: list[float] = []
        if steps_dbm is not None:
            edges_m = sorted(map(channel.range_m, (floor_dbm, *steps_dbm)))
            self.edges_m = [-math.inf, *edges_m, math.inf]
        self._cell_m = max(self.range_m / 2, 25.0)
        self._cells: dict[tuple[float, float], list[tuple[str, Point]]] = {}

    def near(self, point: Point) -> list[tuple[str, Point]]:
        size_m = self._cell_m
        cell = point[0] // size_m, point[1] // size_m
        if cell not in self._cells:
            middle = (cell[0] + 0.5) * size_m, (cell[1] + 0.5) * size_m
            reach_m = self.range_m + size_m / math.sqrt(2)
            sites = self.points.items()
            self._cells[cell] = [site for site in sites if math.dist(site[1], middle) <= reach_m]
        return self._cells[cell]


class RouteWalk:
    """A walk past sites. The device moves in a straight line from each point to the next."""

    def __init__(self, route: Route, sites: Sites, scale: float) -> None:
        self.step_s = ROUTE_STEP_S * scale
        self._route, self._sites = route, sites
        self._step, self._point = -1, (0.0, 0.0)
        speeds = (math.dist(a[1:], b[1:]) / (b[0] - a[0]) for a, b in itertools.pairwise(route))
        self._longest_step_m = max(1e-6, ROUTE_STEP_S * max(speeds, default=0))

    def signals(self, step: int) -> dict[str, float]:
        here, range_m = self.position(step), self._sites.range_m
        return {
            name: channel.signal_dbm(distance_m if distance_m > 1 else 1)
            for name, site in self._sites.near(here)
            if (distance_m := math.dist(site, here)) <= range_m
        }

    def signal(self, node: str, step: int) -> float | None:
        distance_m = math.dist(self._sites.points[node], self.position(step))
        return None if distance_m > self._sites.range_m else channel.signal_dbm(max(1, distance_m))

    def steady_steps(self, node: str, step: int) -> int:
        if not (edges_m := self._sites.edges_m):
            return 1
        distance_m = math.dist(self._sites.points[node], self.position(step))
        beyond = bisect.bisect(edges_m, distance_m)
        margin_m = min(edges_m[beyond] - distance_m, distance_m - edges_m[beyond - 1])
        return int(margin_m / self._longest_step_m) or 1

    def position(self, step: int) -> Point:
        if step != self._step:
            route, at_s = self._route, step * ROUTE_STEP_S
            after = bisect.bisect_right(route, (at_s, math.inf))
            (from_s, x, y), (to_s, to_x, to_y) = (
                route[max(0, after - 1)],
                route[min(after, len(route) - 1)],
            )
            part = (at_s - from_s) / (to_s - from_s) if to_s > from_s else 0.0
            self._step, self._point = step, (x + part * (to_x - x), y + part * (to_y - y))
        return self._point


class RandomWaypoint:
    """Routes from one random point among the sites to the next, each leg at its own speed."""

    def __init__(self, sites: Mapping[str, Point], speeds: tuple[float, float]) -> None:
        self._spans = [
            (min(axis) - _MARGIN_M, max(axis) + _MARGIN_M)
            for axis in zip(*sites.values(), strict=True)
        ]
        self._speeds = speeds

    def turns(self, length_s: float) -> float:
        """About how many points a route of this length has. A leg crosses half of the area."""
        side_m: float = max(high - low for low, high in self._spans)
        return length_s * sum(self._speeds) / side_m

    def route(self, rng: random.Random, length_s: float) -> Route:
        def point() -> Point:
            return rng.uniform(*self._spans[0]), rng.uniform(*self._spans[1])

        route = [(0.0, *point())]
        while (last := route[-1])[0] < length_s:
            goal = point()
            route.append((last[0] + math.dist(last[1:], goal) / rng.uniform(*self._speeds), *goal))
        return route


def past_sites(
    scenario: Scenario,
    sources: Sources,
    links: Mapping[str, LinkModel],
    names: Mapping[str, str],
    seed: int,
) -> dict[str, Walk]:
    """Each device's walk, from the name of its route."""
    least_dbm = wifi.FLOOR_DBM if scenario.walk.min_rssi_dbm is None else scenario.walk.min_rssi_dbm
    # Only listed nodes have links of their own.
    link = next(iter(links.values()))
    points = {name: sources.sites[name] for name in links}
    sites = Sites(points, max(least_dbm, link.floor_dbm), link.steps_dbm)
    waypoints = RandomWaypoint(sources.sites, scenario.walk.speed)
    if not sources.routes and len(names) * waypoints.turns(sources.length_s) > _MAX_WAYPOINTS:
        raise BadInput(
            f"walk: the random routes would pass the limit of {_MAX_WAYPOINTS:,} points; "
            "use fewer devices or periods, or a lower speed"
        )

    def route(device: str) -> Route:
        if sources.routes:
            return sources.routes[names[device]]
        return waypoints.route(random.Random(f"{seed} route {device}"), sources.length_s)

    return {device: RouteWalk(route(device), sites, scenario.scale) for device in names}


def from_scans(
    sources: Sources,
    nodes: Mapping[str, NodeTable],
    links: Mapping[str, LinkModel],
    homes: Mapping[str, tuple[str, str | None]],
    period_s: float,
) -> dict[str, Walk]:
    """Each device's walk, from the name of its scan log and its one listed node, if it has one."""
    parents = {node.parent for node in nodes.values()}
    shown = {name: set(node.periods) for name, node in nodes.items() if node.periods is not None}

    def listed(names: Iterable[str], period: int) -> dict[str, float | None]:
        return {n: None for n in names if (period in shown[n] if n in shown else n not in parents)}

    @functools.cache
    def walk(log: str, home: str | None) -> Walk:
        @functools.lru_cache(maxsize=4)
        def signals(period: int) -> dict[str, float]:
            """Those heard that have a node, and a signal strong enough for a link."""
            scans, found = sources.scans.get(log), {}
            heard = scans[period] if scans else listed([home] if home else nodes, period)
            for name, rssi_dbm in heard.items():
                if link := links.get(name):
                    rssi_dbm = link.signal_dbm if rssi_dbm is None else rssi_dbm
                    if rssi_dbm >= link.floor_dbm:
                        found[name] = rssi_dbm
            return found

        return ScanWalk(period_s, signals)

    return {device: walk(*home) for device, home in homes.items()}


def blackouts(scans: Iterable[tuple[float, Mapping[str, float]]], roam_s: float) -> list[float]:
    """When each blackout starts and ends. A device roams by signal, on what a scan shows."""
    edges_s: list[float] = []
    joined = None
    for at_s, seen in scans:
        best = max(seen, key=seen.__getitem__, default=None)
        if best is None or seen[best] < seen.get(joined or "", -math.inf) + _ROAM_MARGIN_DB:
            continue
        if edges_s and edges_s[-1] >= at_s:
            edges_s[-1] = at_s + roam_s
        elif joined is not None:
            edges_s += [at_s, at_s + roam_s]
        joined = best
    return edges_s
