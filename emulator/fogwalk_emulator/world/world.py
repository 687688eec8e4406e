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
from typing import TypeVar

from fogwalk_emulator.world import population, waits, walks, workload
from fogwalk_emulator.world.links import Air, Link, LinkModel
from fogwalk_emulator.world.scenario.tables import DeviceTable, NodeTable, Scenario
from fogwalk_emulator.world.sources import Sources
from fogwalk_emulator.world.walks import Point, Walk, step_at
from fogwalk_emulator.world.workload import Arrival

#: Between scans on a route, unless the scenario says: about what a phone's radio manages.
_ROUTE_SCAN_S = 2.0
T = TypeVar("T")


class World:
    def __init__(self, scenario: Scenario, sources: Sources, run: int) -> None:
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
        self.links = {n: LinkModel(scenario, t, sources.rates) for n, t in self.nodes.items()}
        self._walk_names = names = population.walk_names(sources, self.devices)
        if sources.sites:
            self._walks = walks.past_sites(scenario, sources, self.links, names, self.seed)
        else:
            homes = {name: (names[name], table.per) for name, table in self.devices.items()}
            self._walks = walks.from_scans(sources, self.nodes, self.links, homes, self.period_s)
        self._last_s = self.length_s * (1 - 1e-9) - 1e-6 * self.period_s
        self._roams: dict[str, list[float]] = {}
        self._slow_the_best()
        self._drifts = any(node.drift for node in self.nodes.values())
        self._slow_from = sorted(n.slow_from for n in self.nodes.values() if n.slowdown > 1)
        self._last_delays: tuple[object, dict[str, float]] = None, {}

    @functools.cached_property
    def members(self) -> dict[str, NodeTable | DeviceTable]:
        return {**self.nodes, **self.devices}

    @functools.cached_property
    def contended(self) -> bool:
        """Whether tasks can meet in a queue. If so, no best node is known, and nor is regret."""
        return (
            len(self.devices) > 1
            or self.kinds[0].per_s > 0
            or any(n.background_per_s or n.parent or n.energy_j for n in self.nodes.values())
        )

    def decision_seed(self, member: str) -> int:
        return random.Random(f"{self.seed} decisions {member}").getrandbits(48)

    def pick(self, values: Sequence[T], device: str, arrival: Arrival) -> T:
        """The one of `values` that falls to this task, whatever happened before it."""
        share = waits.uniform(f"{self.seed} pick {device} {arrival.number}")
        return values[int(share * len(values))]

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
        model, walk = self.links[node], self._walks.get(sender)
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
        return min(self.links[node].next_change_s(at_s), self._next_step_s(sender, at_s, node))

    def changes(self, device: str) -> Iterator[tuple[float, dict[str, Link]]]:
        """All of a device's links, at the start and whenever one of them differs."""
        at_s, before = 0.0, None
        while at_s < self._last_s:
            if (links := self.links_at(device, at_s)) != before:
                yield at_s, links
            recorded_s = [self.links[node].next_change_s(at_s) for node in links]
            at_s, before = min([self._next_step_s(device, at_s), *recorded_s]), links

    def air(self, node: str) -> Air | None:
        """How the devices at a node divide its air, if they do."""
        return self.links[node].air

    def delay_s(self, device: str, node: str, arrival: Arrival, at_s: float) -> float:
        """The true mean delay of a task that has the node to itself (Eq. 6, less the switch)."""
        link = self.link_at(device, node, at_s)
        if link is None or not link.up_bps or not link.down_bps:
            return math.inf
        upload_s = arrival.input_bits / link.up_bps + 2 * link.delay_s
        return upload_s + arrival.output_bits / link.down_bps + self.time_at(node, arrival)

    def delays_s(self, device: str, arrival: Arrival, at_s: float) -> dict[str, float]:
        """`delay_s` at each node in range. In the paper's mode, it is mostly the last task's."""
        number = arrival.number
        state = number if self._drifts else bisect.bisect_right(self._slow_from, number)
        key = device, at_s, state, arrival.cycles, arrival[4:]
        if key != self._last_delays[0]:
            nodes = self.scan(device, at_s)
            self._last_delays = key, {n: self.delay_s(device, n, arrival, at_s) for n in nodes}
        return self._last_delays[1]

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

    def _next_step_s(self, sender: str, at_s: float, node: str | None = None) -> float:
        if (walk := self._walks.get(sender)) is None or not self.timed:
            return math.inf
        step = step_at(at_s, walk.step_s)
        step_s = (step + (walk.steady_steps(node, step) if node else 1)) * walk.step_s
        step_s = step_s if step_s < self._last_s else math.inf
        return min(step_s, self._roam(sender, at_s)[1]) if self.scenario.walk.roam_s else step_s

    @functools.cached_property
    def _phases(self) -> dict[str, float]:
        return {name: (place + 0.5) / len(self.devices) for place, name in enumerate(self.devices)}

    def _roam(self, device: str, at_s: float) -> tuple[bool, float]:
        """Whether a roam has blacked out the device's links, and when that next changes."""
        if device not in self._roams:
            scans = ((at_s, self.scan(device, at_s)) for at_s in self.scans(device))
            self._roams[device] = [*walks.blackouts(scans, self.scenario.walk.roam_s), math.inf]
        edges_s = self._roams[device]
        passed = bisect.bisect_right(edges_s, at_s + 1e-9)
        return passed % 2 == 1, edges_s[passed]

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
