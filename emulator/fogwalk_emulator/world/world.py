"""One run's world, drawn from a scenario and a seed: who exists, who hears whom, on what link.

Everything goes by the walk's time, and depends on nothing that a policy does. With
`tasks_per_period` that time stands at the start of the period. `scale` is applied as the world is
drawn, so whatever reads a World sees scaled values.
"""

import bisect
import functools
import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fogwalk_emulator.world import population, waits, wifi, workload
from fogwalk_emulator.world.links import Air, Link, LinkModel
from fogwalk_emulator.world.scenario.tables import DeviceTable, NodeTable, Scenario
from fogwalk_emulator.world.sources import Sources, read_sources
from fogwalk_emulator.world.walks import (
    Point,
    RandomWaypoint,
    RouteWalk,
    ScanWalk,
    Sites,
    Walk,
    step_at,
)
from fogwalk_emulator.world.workload import Arrival

__all__ = ["Link", "Periods", "World", "read_walk"]

#: Between scans on a route, unless the scenario says: about what a phone's radio manages.
_ROUTE_SCAN_S = 2.0
#: A device keeps its access point until another is this much stronger.
_ROAM_MARGIN_DB = 6.0
Periods = Sequence[Mapping[str, float | None]]


class World:
    def __init__(self, scenario: Scenario, sources: Sources | Periods, run: int) -> None:
        if not isinstance(sources, Sources):
            count = len(sources)
            scans = {} if scenario.nodes else {"": [dict(each) for each in sources]}
            sources = Sources("", False, count, count * scenario.walk.period_s, scans)
        walk, scale = scenario.walk, scenario.scale
        self.scenario, self.sources, self.run = scenario, sources, run
        self.seed = scenario.seed + run
        self.tasks_per_period = walk.tasks_per_period
        #: Whether the clock ends periods, and so never waits for a task.
        self.timed = not walk.tasks_per_period
        self.period_s, self.period_count = walk.period_s * scale, sources.period_count
        self.length_s = sources.length_s * scale if self.timed else self.start_of(self.period_count)
        self.kinds = workload.kinds_of(scenario, sources.files)
        self.nodes = population.nodes_of(scenario, sources, self.seed)
        self.devices = population.devices_of(scenario, sources, self.nodes)
        self.sites = {name: at for name, at in sources.sites.items() if name in self.nodes}
        self._models = {n: LinkModel(scenario, t, sources.rates) for n, t in self.nodes.items()}
        self._walk_names = population.walk_names(sources, self.devices)
        self._walks = self._sited_walks() if sources.sites else self._scanned_walks()
        self._last_s = self.length_s * (1 - 1e-9) - 1e-6 * self.period_s
        self._roams: dict[str, list[float]] = {}
        self._slow_the_best()

    @functools.cached_property
    def members(self) -> dict[str, NodeTable | DeviceTable]:
        return {**self.nodes, **self.devices}

    @functools.cached_property
    def contended(self) -> bool:
        """Whether tasks can meet in a queue. If so, no best node is known, and nor is regret."""
        return (
            len(self.devices) > 1
            or any(kind.rate_per_s or kind.every_s for kind in self.kinds)
            or any(n.background_per_s or n.parent or n.energy_j for n in self.nodes.values())
        )

    def start_of(self, period: int) -> float:
        return period * self.period_s

    def period_at(self, at_s: float) -> int:
        return min(step_at(at_s, self.period_s), self.period_count - 1)

    def span_s(self, device: str) -> tuple[float, float]:
        """When the device is on its walk, and so makes tasks."""
        span_s = self.sources.spans_s.get(self._walk_names[device]) if self.timed else None
        scale = self.scenario.scale
        return (span_s[0] * scale, span_s[1] * scale) if span_s else (0.0, self.length_s)

    def schedule(self, device: str) -> workload.Schedule:
        return workload.Schedule(self.kinds, self.seed, device, self.span_s(device))

    def position(self, device: str, at_s: float) -> Point | None:
        walk = self._walks[device]
        return walk.position(self._step(walk, at_s))

    def scan(self, device: str, at_s: float) -> Mapping[str, float]:
        """The nodes that a scan would show, and their signals."""
        walk = self._walks[device]
        return walk.signals(self._step(walk, at_s))

    def scans(self, device: str) -> Iterator[float]:
        """When the device scans. Scans at an interval of their own fall between the changes."""
        scenario = self.scenario
        every_s = scenario.walk.scan_every_s or (self.timed and self.sites and _ROUTE_SCAN_S)
        times: Iterator[float] = map(self.start_of, itertools.count(1))
        if every_s:
            step_s, phase = every_s * scenario.scale, self._phases[device]
            times = ((number + phase) * step_s for number in itertools.count())
        return itertools.chain([0.0], itertools.takewhile(lambda at_s: at_s < self._last_s, times))

    def link_at(self, sender: str, node: str, at_s: float) -> Link | None:
        """The link as the sender would have it alone; None while nothing can pass."""
        model, walk = self._models[node], self._walks.get(sender)
        if walk is None:
            return model.link(model.signal_dbm, at_s)
        rssi_dbm = walk.signal(node, self._step(walk, at_s))
        if rssi_dbm is None or (self.scenario.walk.roam_s and self._roam(sender, at_s)[0]):
            return None
        return model.link(rssi_dbm, at_s)

    def links_at(self, device: str, at_s: float) -> dict[str, Link]:
        links = ((node, self.link_at(device, node, at_s)) for node in self.scan(device, at_s))
        return {node: link for node, link in links if link}

    def next_change_s(self, sender: str, node: str, at_s: float) -> float:
        """The link stays as it is until at least then."""
        return min(self._models[node].next_change_s(at_s), self._next_step_s(sender, at_s))

    def changes(self, device: str) -> Iterator[tuple[float, dict[str, Link]]]:
        """All of a device's links, at the start and whenever one of them differs."""
        at_s, before = 0.0, None
        while at_s < self._last_s:
            if (links := self.links_at(device, at_s)) != before:
                yield at_s, links
            recorded_s = [self._models[node].next_change_s(at_s) for node in links]
            at_s, before = min([self._next_step_s(device, at_s), *recorded_s]), links

    def air(self, node: str) -> Air | None:
        """How the devices at a node divide its air, if they do."""
        return self._models[node].air

    def delay_s(self, device: str, node: str, arrival: Arrival, at_s: float) -> float:
        """The true mean delay of a task that has the node to itself (Eq. 6, less the switch)."""
        link = self.link_at(device, node, at_s)
        if link is None or not link.up_bps or not link.down_bps:
            return math.inf
        upload_s = arrival.input_bits / link.up_bps + 2 * link.delay_s
        return upload_s + arrival.output_bits / link.down_bps + self.time_at(node, arrival)

    def time_at(self, node: str, arrival: Arrival) -> float:
        """The mean time that a task holds a slot."""
        table, cycles = self.nodes[node], arrival.cycles
        work = self.kinds[arrival.kind].work(cycles)
        return waits.mean_wait_s(table, arrival.number, cycles) + work / table.clock_hz

    def servable(self, device: str, arrival: Arrival, at_s: float) -> bool:
        """Whether some idle node, at its link's true rate, would have answered in time."""
        deadline_s = self.kinds[arrival.kind].deadline_s
        nodes = self.scan(device, at_s)
        return any(self.delay_s(device, node, arrival, at_s) <= deadline_s for node in nodes)

    def _step(self, walk: Walk, at_s: float) -> int:
        return step_at(min(at_s, self._last_s), walk.step_s)

    def _next_step_s(self, sender: str, at_s: float) -> float:
        if (walk := self._walks.get(sender)) is None or not self.timed:
            return math.inf
        step_s = (step_at(at_s, walk.step_s) + 1) * walk.step_s
        step_s = step_s if step_s < self._last_s else math.inf
        return min(step_s, self._roam(sender, at_s)[1]) if self.scenario.walk.roam_s else step_s

    @functools.cached_property
    def _phases(self) -> dict[str, float]:
        return {name: (place + 0.5) / len(self.devices) for place, name in enumerate(self.devices)}

    def _roam(self, device: str, at_s: float) -> tuple[bool, float]:
        """Whether a roam has blacked out the device's links, and when that next changes."""
        if device not in self._roams:
            self._roams[device] = [*self._blackouts(device), math.inf]
        edges_s = self._roams[device]
        passed = bisect.bisect_right(edges_s, at_s + 1e-9)
        return passed % 2 == 1, edges_s[passed]

    def _blackouts(self, device: str) -> list[float]:
        """When each blackout starts and ends. A device roams by signal, on what a scan shows."""
        edges_s: list[float] = []
        joined = None
        for at_s in self.scans(device):
            seen = self.scan(device, at_s)
            best = max(seen, key=seen.__getitem__, default=None)
            if best and seen[best] >= seen.get(joined or "", -math.inf) + _ROAM_MARGIN_DB:
                if joined is not None:
                    start_s = [] if edges_s and edges_s[-1] >= at_s and edges_s.pop() else [at_s]
                    edges_s += [*start_s, at_s + self.scenario.walk.roam_s]
                joined = best
        return edges_s

    def _sited_walks(self) -> dict[str, Walk]:
        scenario, sources = self.scenario, self.sources
        least_dbm = scenario.walk.min_rssi_dbm
        floors_dbm = [model.floor_dbm for model in self._models.values()]
        sites = Sites(
            self.sites, max(wifi.FLOOR_DBM if least_dbm is None else least_dbm, *floors_dbm)
        )
        waypoints = RandomWaypoint(sources.sites, scenario.walk.speed)
        return {
            device: RouteWalk(
                sources.routes.get(name)
                or waypoints.route(random.Random(f"{self.seed} route {device}"), sources.length_s),
                sites,
                scenario.scale,
            )
            for device, name in self._walk_names.items()
        }

    def _scanned_walks(self) -> dict[str, Walk]:
        """Devices that hear the same share one walk."""
        parents = {node.parent for node in self.nodes.values()}

        @functools.cache
        def walk(name: str, home: str | None) -> Walk:
            listed = [self.nodes[home]] if home else self.nodes.values()

            @functools.lru_cache(maxsize=4)
            def signals(period: int) -> dict[str, float]:
                if self.sources.scans:
                    return self._with_links(self.sources.scans[name][period])
                return self._with_links(
                    {
                        node.name: None
                        for node in listed
                        if (
                            node.name not in parents
                            if node.periods is None
                            else period in node.periods
                        )
                    }
                )

            return ScanWalk(self.period_s, signals)

        return {name: walk(self._walk_names[name], each.per) for name, each in self.devices.items()}

    def _with_links(self, heard: Mapping[str, float | None]) -> dict[str, float]:
        """Of the access points that are heard, those with a node and a signal that carries data."""
        signals = {}
        for name, rssi_dbm in heard.items():
            if model := self._models.get(name):
                rssi_dbm = model.signal_dbm if rssi_dbm is None else rssi_dbm
                if rssi_dbm >= model.floor_dbm:
                    signals[name] = rssi_dbm
        return signals

    def _slow_the_best(self) -> None:
        table, count = self.scenario.access_points, self.tasks_per_period
        if table.slowdown == 1:
            return
        device = next(iter(self.devices))
        for period in range(0, self.period_count, table.slowdown_every):
            arrival = workload.typical(self.kinds, number=period * count + count // 2)
            delays = [
                (self.delay_s(device, name, arrival, self.start_of(period)), name)
                for name in self.scan(device, self.start_of(period))
                if self.nodes[name].slowdown == 1
            ]
            if delays:
                best = min(delays)[1]
                slowed = {"slowdown": table.slowdown, "slow_from": arrival.number}
                self.nodes[best] = self.nodes[best].model_copy(update=slowed)

    # For callers that still go by periods and one kind of task.

    @functools.cached_property
    def periods(self) -> Periods:
        return [
            {n: r for d in self.devices for n, r in self.scan(d, self.start_of(p)).items()}
            for p in range(self.period_count)
        ]

    @functools.cached_property
    def task(self) -> Any:
        kind = self.kinds[0]
        keys = ("input_bits", "cycles", "rate_per_s", "every_s")
        return self.scenario.task.model_copy(update={key: getattr(kind, key) for key in keys})

    @property
    def input_bits(self) -> int:
        return self.kinds[0].input_bits

    @property
    def output_bits(self) -> int:
        return self.kinds[0].output_bits

    def visible(self, period: int, device: str) -> list[str]:
        return list(self.scan(device, self.start_of(period)))

    def rssi_dbm(self, node: str, period: int) -> float:
        return self.periods[period].get(node) or self._models[node].signal_dbm

    def link(self, node: str, period: int) -> Link:
        return self._models[node].link(self.rssi_dbm(node, period), 0)

    def transfer_s(self, link: Link) -> tuple[float, float]:
        return self.input_bits / link.up_bps + 2 * link.delay_s, self.output_bits / link.down_bps

    def expected_s(self, node: str, period: int, number: int, cycles: float) -> float:
        transfer_s = sum(self.transfer_s(self.link(node, period)))
        return transfer_s + self.time_on(self.nodes[node], number, cycles)

    def time_on(self, node: NodeTable, number: int, cycles: float) -> float:
        return self.time_at(node.name, Arrival(number, 0, cycles, 1))

    def work(self, cycles: float) -> float:
        return self.kinds[0].work(cycles)

    def drains_after(self, period: int) -> bool:
        return period + 1 == self.period_count or not self.scenario.nodes or not self.timed


def read_walk(scenario: Scenario) -> tuple[Periods, str]:
    sources = read_sources(scenario)
    return sources.scans.get("") or World(scenario, sources, 0).periods, sources.origin
