"""Moving a network along its walk: links change, devices scan, and nodes start and stop.

In a timed walk the clock never waits, for a task or for a node. With `tasks_per_period` it stands
still between periods, until the next one's nodes are up and every device has heard them.
"""

import asyncio
import itertools
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from fogwalk_emulator.testbed.network import Network, together
from fogwalk_emulator.world.links import Link
from fogwalk_emulator.world.world import World

#: Up to this many nodes all start before a timed walk does, and so disturb no task.
NODES_AT_ONCE = 64
#: Each time at which some link changes, with all the links of the devices that it concerns.
Changes = dict[float, dict[str, dict[str, Link]]]


class Clock:
    def __init__(self) -> None:
        self._before_s = self._since = 0.0
        self._running = asyncio.Event()

    @property
    def now_s(self) -> float:
        return self._before_s + (time.monotonic() - self._since) * self._running.is_set()

    def start(self) -> None:
        self._since = time.monotonic()
        self._running.set()

    def stop(self) -> None:
        self._before_s = self.now_s
        self._running.clear()

    async def until(self, at_s: float) -> None:
        while at_s > self.now_s:
            await self._running.wait()
            # The kernel lets a long sleep overrun by a thousandth.
            await asyncio.sleep(min(at_s - self.now_s, 0.5))


def _changes(world: World) -> Changes:
    changes: Changes = defaultdict(dict)
    for device in world.devices:
        for at_s, links in world.changes(device):
            changes[at_s][device] = links
    for name, table in world.nodes.items():
        at_s, parent = 0.0, table.parent
        while parent and (at_s := world.next_change_s(name, parent, at_s)) < world.length_s:
            changes.setdefault(at_s, {})
    return changes


class Walk:
    """`lead_s` is how long before it is needed that a node starts in a timed walk."""

    def __init__(self, network: Network, lead_s: float, progress: Callable[[int], None]) -> None:
        self.clock = Clock()
        #: What was measured of the walk itself.
        self.facts: dict[str, Any] = {"behind_s": 0.0}
        self._network, self._world = network, network.world
        self._lead_s, self._progress = lead_s, progress

    async def run(self) -> None:
        await (self._timed() if self._world.timed else self._counted())

    async def _counted(self) -> None:
        network, world, changes_s = self._network, self._world, []
        for period in range(world.period_count):
            at_s = world.start_of(period)
            seen = {node for device in world.devices for node in world.scan(device, at_s)}
            await network.run_nodes(set(world.nodes) if world.scenario.nodes else seen)
            began = time.monotonic()
            await network.enter(at_s)
            changes_s.append(time.monotonic() - began)
            self._progress(period)
            self.clock.start()
            await self._make_tasks(period)
            self.clock.stop()
            network.check_nodes()
        self.facts |= {"period_change_s": statistics.median(changes_s), "clock_s": self.clock.now_s}

    async def _timed(self) -> None:
        changes = _changes(self._world)
        needs = self._needs(changes)
        await self._network.run_nodes({node for at_s, node, _ in needs if at_s <= 0})
        await self._network.enter(0.0)
        self.clock.start()
        later = [need for need in needs if 0 < need[0] < self._world.length_s]
        await together([self._make_tasks(0), self._move(changes), self._start_and_stop(later)])

    async def _make_tasks(self, period: int) -> None:
        network, world = self._network, self._world

        async def on(device: str) -> None:
            with network.unless_dropped(device):
                behind_s = await network.lines[device].call(
                    "tasks",
                    period=period,
                    clock_s=0.0 if world.timed else self.clock.now_s,
                    count=world.tasks_per_period,
                    length_s=world.length_s,
                )
                self.facts["behind_s"] = max(self.facts["behind_s"], behind_s)

        await together(on(name) for name in world.devices if name in network.lines)

    async def _move(self, changes: Changes) -> None:
        network, world, clock = self._network, self._world, self.clock
        scans = defaultdict(list)
        for device in world.devices:
            for at_s in itertools.islice(world.scans(device), 1, None):
                scans[at_s].append(device)
        periods = {world.start_of(period): period for period in range(world.period_count)}
        times_s = sorted({*changes, *scans, *periods})
        due_s, lags_s, late = [], [], set()
        for at_s, next_s in itertools.pairwise([*times_s, math.inf]):
            await clock.until(at_s)
            network.at_s = at_s
            for device, links in changes.get(at_s, {}).items():
                network.in_range[device] = links
                late |= links.keys() - network.lines.keys() - network.down
            due_s += [at_s] * (at_s in changes)
            # A hub that is behind makes the changes that are due all at once.
            if due_s and (next_s > clock.now_s or at_s in scans):
                await network.wire()
                lags_s += [clock.now_s - each_s for each_s in due_s if each_s]
                due_s = []
            for device in scans.get(at_s, ()):
                await network.scan(device)
            if at_s in periods:
                self._progress(periods[at_s])
                network.check_nodes()
        await clock.until(world.length_s)
        self.facts |= {"clock_s": clock.now_s, "late_nodes": len(late), "link_changes": len(lags_s)}
        if lags_s:
            self.facts["link_lag_p99_s"] = sorted(lags_s)[math.ceil(0.99 * len(lags_s)) - 1]

    def _needs(self, changes: Changes) -> list[tuple[float, str, bool]]:
        """When each node starts, and when it stops, in order of time.

        A node outlasts its last link by a scan, as its going would tell the device too soon.
        """
        world = self._world
        if world.scenario.nodes:
            return [(0.0, node, True) for node in world.nodes]
        linger_s = max(
            later - earlier
            for device in world.devices
            for earlier, later in itertools.pairwise([*world.scans(device), world.length_s])
        )
        spans: dict[str, list[list[float]]] = defaultdict(list)
        in_range: dict[str, dict[str, Link]] = {}
        for at_s, next_s in itertools.pairwise([*sorted(changes), world.length_s]):
            in_range |= changes[at_s]
            for node in set().union(*in_range.values()):
                if not spans[node] or spans[node][-1][1] + self._lead_s < at_s - self._lead_s:
                    spans[node].append([at_s - self._lead_s, 0.0])
                spans[node][-1][1] = next_s + linger_s
        if len(spans) <= NODES_AT_ONCE:
            return [(0.0, node, True) for node in spans]
        return sorted(
            need
            for node, times in spans.items()
            for start_s, stop_s in times
            for need in ((start_s, node, True), (stop_s, node, False))
        )

    async def _start_and_stop(self, needs: list[tuple[float, str, bool]]) -> None:
        """One at a time, which leaves the other cores to the timed tasks."""
        network = self._network
        for at_s, node, wanted in needs:
            await self.clock.until(at_s)
            if self.clock.now_s > self._world.length_s:
                return
            await network.run_nodes(network.wanted | {node} if wanted else network.wanted - {node})
            await network.wire()
