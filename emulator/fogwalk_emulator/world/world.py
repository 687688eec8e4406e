"""One run's world, drawn from a scenario and a seed: who exists, who is visible, on what link.

`scale` is applied here, once. Everything that reads a World sees scaled values.
"""

import functools
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fogwalk.config.names import check_name
from fogwalk.config.schema import Table
from fogwalk.errors import BadInput, suggest
from fogwalk_emulator.traces import Walk, generate_walk, load_walk
from fogwalk_emulator.world import channel, workload
from fogwalk_emulator.world.scenario.tables import DeviceTable, NodeTable, Scenario, WalkTable

#: Each period's visible nodes, with their signal where it is known.
Periods = Sequence[Mapping[str, float | None]]
MAX_MEMBERS = 10_000
T = TypeVar("T", bound=Table)
Member = TypeVar("Member", NodeTable, DeviceTable)


class Link(NamedTuple):
    up_bps: float
    down_bps: float
    delay_s: float = 0.0
    jitter_s: float = 0.0
    loss: float = 0.0


@functools.lru_cache(maxsize=8)
def _walk(walk: WalkTable) -> Walk:
    if walk.trace is None:
        return generate_walk(
            periods=walk.periods or 64, visible=walk.visible, new=walk.new, seed=walk.seed
        )
    return load_walk(
        Path(walk.trace),
        period_s=walk.period_s,
        min_rssi_dbm=walk.min_rssi_dbm,
        hold_s=walk.hold_s,
        private_share=walk.private_share,
        seed=walk.seed,
    )


def read_walk(scenario: Scenario) -> tuple[Periods, str]:
    """The periods, and where they came from. It reads the trace, so only the front process may."""
    if not scenario.nodes:
        walk = _walk(scenario.walk)
        return walk.periods[: scenario.walk.periods], walk.source
    nodes = _listed(scenario)
    parents = {node.parent for node in nodes}
    shown = {node.name: node.periods for node in nodes if node.periods or node.name not in parents}
    last = max((period for node in nodes for period in node.periods or ()), default=0)
    return [
        {name: None for name, periods in shown.items() if periods is None or index in periods}
        for index in range(scenario.walk.periods or min(last + 1, 100_000))
    ], "the scenario's own nodes"


def _numbered(group: Member, stem: str) -> list[Member]:
    names = [stem] if group.count == 1 else [f"{stem}-{n + 1}" for n in range(group.count)]
    return [group.model_copy(update={"name": check_name(name), "count": 1}) for name in names]


def _listed(scenario: Scenario) -> list[NodeTable]:
    return [each for group in scenario.nodes for each in _numbered(group, group.name)]


def _scaled(table: T, scale: float, *fields: str) -> T:
    values = {field: getattr(table, field) for field in fields}
    return table.model_copy(
        update={
            field: value / scale if field.endswith("_per_s") else value * scale
            for field, value in values.items()
            if value is not None
        }
    )


class World:
    def __init__(self, scenario: Scenario, periods: Periods, run: int) -> None:
        scale = scenario.scale
        self.scenario, self.periods, self.run = scenario, periods, run
        self.seed = scenario.seed + run
        self.period_s = scenario.walk.period_s * scale
        self.tasks_per_period = scenario.walk.tasks_per_period
        self.task = _scaled(scenario.task, scale, "input_bits", "cycles", "rate_per_s")
        self.input_bits = 8 * workload.input_bytes(self.task)
        self.output_bits = self.input_bits if self.task.service == "echo" else 0
        self.nodes: dict[str, NodeTable] = {}
        self.devices: dict[str, DeviceTable] = {}
        groups = {group.name: group for group in scenario.nodes}
        for node in _listed(scenario) or self._drawn():
            scaled = ("wait_mean_s", "wait_spread_s", "background_per_s", "energy_j")
            self._add(self.nodes, _scaled(node, scale, *scaled))
        for table in scenario.devices:
            if table.per is not None and table.per not in groups:
                raise BadInput(f"devices.per: no nodes {table.per!r}; {suggest(table.per, groups)}")
            homes = _numbered(groups[table.per], table.per) if table.per else []
            for home in [node.name for node in homes] if homes else [None]:
                for device in _numbered(table, f"{table.name}-{home}" if home else table.name):
                    device = device.model_copy(update={"per": home})
                    self._add(self.devices, _scaled(device, scale, "energy_j"))
        self._check_references()
        self._slow_the_best()

    @functools.cached_property
    def members(self) -> dict[str, NodeTable | DeviceTable]:
        return {**self.nodes, **self.devices}

    def visible(self, period: int, device: str) -> list[str]:
        home = self.devices[device].per
        if home is None:
            return list(self.periods[period])
        return [home] if home in self.periods[period] else []

    def rssi_dbm(self, node: str, period: int) -> float:
        heard = self.periods[period].get(node)
        return channel.signal_dbm(self.nodes[node].distance_m) if heard is None else heard

    def link(self, node: str, period: int) -> Link:
        """The link to a node from anyone who sees it. A node's own link table wins, key by key."""
        shared, own = self.scenario.link, self.nodes[node].link
        tables = [own, shared] if own else [shared]
        if self.scenario.access_points.rate_from_signal:
            radio_bps = channel.rate_bps(self.rssi_dbm(node, period))
        else:
            radio_bps = channel.rate_bps(channel.signal_dbm(self.nodes[node].distance_m))
        return Link(
            next(filter(None, (t.up_bps or t.rate_bps for t in tables)), radio_bps),
            next(filter(None, (t.down_bps or t.rate_bps for t in tables)), radio_bps),
            next((t.delay_s for t in tables if t.delay_s is not None), 0.0),
            next((t.jitter_s for t in tables if t.jitter_s is not None), 0.0),
            next((t.loss for t in tables if t.loss is not None), 0.0),
        )

    def transfer_s(self, link: Link) -> tuple[float, float]:
        """A task's upload time, which includes the round trip, and its download time."""
        return self.input_bits / link.up_bps + 2 * link.delay_s, self.output_bits / link.down_bps

    def expected_s(self, node: str, period: int, number: int, cycles: float) -> float:
        """The true mean delay of a task that has the node to itself (Eq. 6, less the switch)."""
        transfer_s = sum(self.transfer_s(self.link(node, period)))
        return transfer_s + self.time_on(self.nodes[node], number, cycles)

    def time_on(self, node: NodeTable, number: int, cycles: float) -> float:
        return workload.mean_wait_s(node, number, cycles) + self.work(cycles) / node.clock_hz

    def work(self, cycles: float) -> float:
        return 0.0 if self.task.service == "echo" else cycles

    @functools.cached_property
    def contended(self) -> bool:
        """Whether tasks can meet in a queue. If so, no best node is known, and nor is regret."""
        return (
            len(self.devices) > 1
            or self.task.rate_per_s is not None
            or any(n.background_per_s or n.parent or n.energy_j for n in self.nodes.values())
        )

    def drains_after(self, period: int) -> bool:
        """Whether the period's tasks all end before the next period begins.

        A trace's nodes start between periods, and starting one must not disturb a timed task.
        """
        last = period + 1 == len(self.periods)
        return last or not self.scenario.nodes or self.tasks_per_period > 0

    def _drawn(self) -> list[NodeTable]:
        table = self.scenario.access_points
        plain = NodeTable.model_construct(name="", slots=table.slots, queue_limit=table.queue_limit)
        nodes = []
        for name in dict.fromkeys(name for period in self.periods for name in period):
            rng = random.Random(f"{self.seed} node {name}")
            drawn: dict[str, Any] = {
                "name": name,
                "clock_hz": rng.choice(table.clock_hz),
                "distance_m": rng.choice(table.distance_m),
                "wait_mean_s": rng.uniform(*table.wait_mean_s),
                "wait_spread_s": rng.choice(table.wait_spread_s),
            }
            if rng.random() < table.overstating_share:
                drawn["advertised_hz"] = drawn["clock_hz"] * table.overstate
            nodes.append(plain.model_copy(update=drawn))
        return nodes

    def _slow_the_best(self) -> None:
        table = self.scenario.access_points
        if table.slowdown == 1:
            return
        for period in range(0, len(self.periods), table.slowdown_every):
            number = period * self.tasks_per_period + self.tasks_per_period // 2
            delays = [
                (self.expected_s(name, period, number, self.task.cycles), name)
                for name in self.periods[period]
                if self.nodes[name].slowdown == 1
            ]
            if delays:
                best = min(delays)[1]
                slowed = {"slowdown": table.slowdown, "slow_from": number}
                self.nodes[best] = self.nodes[best].model_copy(update=slowed)

    def _add(self, members: dict[str, Member], member: Member) -> None:
        if member.name == "broker" or member.name in self.nodes or member.name in self.devices:
            raise BadInput(f"the name {member.name!r} is taken; give each member its own")
        if self.scenario.nodes and len(self.nodes) + len(self.devices) >= MAX_MEMBERS:
            raise BadInput(f"more than the limit of {MAX_MEMBERS:,} nodes and devices")
        members[member.name] = member

    def _check_references(self) -> None:
        for node in self.nodes.values():
            if (link := self.link(node.name, 0)).jitter_s > link.delay_s:
                raise BadInput("link: jitter is more than delay; nothing arrives before it is sent")
            chain = [node.name]
            while (parent := self.nodes[chain[-1]].parent) is not None:
                if parent not in self.nodes:
                    hint = suggest(parent, self.nodes)
                    raise BadInput(f"nodes.{chain[-1]}.parent: no node {parent!r}; {hint}")
                if parent in chain:
                    raise BadInput(f"nodes.parent: a loop, {' > '.join([*chain, parent])}")
                chain.append(parent)
        for event in self.scenario.events:
            if event.target == "broker" and event.do not in ("kill", "freeze"):
                raise BadInput(f"events: the broker can be killed or frozen, not {event.do!r}")
            if event.target != "broker" and event.target not in self.nodes:
                hint = suggest(event.target, ["broker", *list(self.nodes)[:20]])
                raise BadInput(f"events.target: no node {event.target!r}; {hint}")
