"""One run of one case: its faults, and the rows and facts that come of its walk."""

import asyncio
import contextlib
import functools
import heapq
import random
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from typing import Any

from fogwalk.config.names import LOCAL
from fogwalk.dispatch import Receipt
from fogwalk_emulator.results import Row
from fogwalk_emulator.results.recording import row_of
from fogwalk_emulator.testbed.launcher import Emit, Launcher
from fogwalk_emulator.testbed.members.line import LineLost
from fogwalk_emulator.testbed.network import BROKER, Network, first_failure
from fogwalk_emulator.testbed.settings import Settings
from fogwalk_emulator.testbed.walk import Clock, Walk
from fogwalk_emulator.world.scenario import EventTable
from fogwalk_emulator.world.workload import Arrival
from fogwalk_emulator.world.world import World

#: Past these, a run says that the host ran short of CPU, or that it fell behind its schedule.
_SLOW, _SLACK_S, _SLOW_SHARE, _SWOLLEN, _BEHIND_S = 1.15, 0.002, 0.05, 1.3, 0.1
#: The share of a run's time that may go, after it, to doing a sample of its work again.
_CHECKING_SHARE = 0.02
_SETTLE_TRIES, _SETTLE_S = 20, 0.25
#: Rows go to the front in batches, as writing each at once would disturb the next task.
_ROWS_EVERY_S = 0.25


class Run:
    def __init__(
        self, network: Network, launcher: Launcher, settings: Settings, lead_s: float, emit: Emit
    ) -> None:
        self._network, self._world, self._settings = network, network.world, settings
        self._emit = functools.partial(emit, case=settings.case, run=network.world.run)
        self._walk = Walk(network, lead_s, lambda period: self._emit("period", period=period))
        self._faults = _Faults(network, launcher, self._walk.clock)
        self._rows: list[Row] = []
        #: The kinds of failure of which one has been put in words.
        self._explained: set[str] = set()
        #: Of the `burn` tasks: how many, how many overran, and their CPU time beside that expected.
        self._burnt = self._overran = 0
        self._cpu_s = self._cpu_due_s = 0.0

    async def run(self) -> None:
        network = self._network
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self._send_rows)
            await network.open(stack)
            for name in self._world.devices.keys() & network.lines.keys():
                network.lines[name].handlers["row"] = functools.partial(self._row, name)
            async with self._faults.striking():
                await self._walk.run()
            facts = self._walk.facts | await self._accounts() | await self._check_results()
        if self._cpu_due_s:
            facts["overran_ratio"] = self._overran / self._burnt
            facts["cpu_to_expected"] = self._cpu_s / self._cpu_due_s
        for text in self._shortfalls(facts):
            self._emit("warn", text=text)
        self._emit("finished", facts=facts | {"faults": self._faults.counts})

    def _shortfalls(self, facts: dict[str, Any]) -> Iterator[str]:
        short = "the host ran short of CPU"
        if facts.get("overran_ratio", 0) > _SLOW_SHARE and not self._faults.counts:
            yield f"{short}: {facts['overran_ratio']:.0%} of tasks took too long to compute"
        elif self._cpu_s > _SWOLLEN * self._cpu_due_s + self._burnt * _SLACK_S / 4:
            swollen = facts["cpu_to_expected"] - 1
            yield f"{short}: the same work took {swollen:.0%} more CPU time than at the start"
        if facts["behind_s"] > _BEHIND_S:
            yield f"the workload fell {facts['behind_s']:.2f} s behind its schedule"
        if facts.get("link_lag_p99_s", 0) > _BEHIND_S:
            yield f"links changed up to {facts['link_lag_p99_s']:.2f} s late"
        if facts.get("late_nodes"):
            yield f"{facts['late_nodes']} nodes had not started when a device came in range"
        if not facts.get("ledgers_agree", True):
            yield "a device's ledger and a node's did not agree"

    async def _row(
        self,
        device: str,
        arrival: list[Any],
        period: int,
        start_s: float,
        status: str,
        reason: str,
        receipt: dict[str, Any],
    ) -> None:
        world, got, task = self._world, Receipt(**receipt), Arrival(*arrival)
        if status == "ok" and world.kinds[task.kind].service == "burn":
            where = [got.node, *got.forwarded][-1]
            table = world.devices[device] if where == LOCAL else world.nodes[where]
            if not table.external:
                self._burnt += 1
                self._overran += got.compute_s > _SLOW * task.cycles / table.clock_hz + _SLACK_S
                self._cpu_s += got.cpu_s
                self._cpu_due_s += task.cycles / self._settings.core_hz
        if reason and status not in self._explained:
            self._explained.add(status)
            self._emit("failure", reason=reason)
        if not self._rows:
            asyncio.get_running_loop().call_later(_ROWS_EVERY_S, self._send_rows)
        period = world.period_at(start_s) if world.timed else period
        self._rows.append(row_of(world, device, task, period, start_s, status, got))

    def _send_rows(self) -> None:
        if self._rows:
            self._emit("rows", rows=self._rows)
        self._rows = []

    async def _check_results(self) -> dict[str, Any]:
        network, checked = self._network, 0
        budget_s = _CHECKING_SHARE * self._walk.clock.now_s / len(self._world.devices)
        for name in self._world.devices.keys() & network.lines.keys():
            with network.unless_dropped(name):
                checked += await network.lines[name].call("check", budget_s=budget_s)
        return {"results_checked": checked}

    async def _accounts(self) -> dict[str, Any]:
        """Each listed node's queue; and whether the ledgers agree once the members have met."""
        network, world = self._network, self._world
        if not world.scenario.nodes:
            return {}
        for _ in range(_SETTLE_TRIES):
            reports = {}
            up = [name for name in world.nodes if name in network.lines.keys() - network.down]
            meet = [name for name in up if name not in network.cut]
            for name in [*up, *(world.devices.keys() & network.lines.keys())]:
                with network.unless_dropped(name):
                    reports[name] = await network.lines[name].call("report", meet=meet)
            agree = all(
                reports[node]["ledger"].get(f"device.{device}", [0, 0])[:2]
                == reports[device]["ledger"].get(node, [0, 0])[:2]
                for device in world.devices.keys() & reports.keys()
                for node in reports.keys() & meet & network.in_range[device].keys()
            )
            if agree:
                break
            await asyncio.sleep(_SETTLE_S)
        queues = {name: reports[name]["queue"] for name in world.nodes if name in reports}
        return {"queues": queues, "ledgers_agree": agree}


def _events(world: World) -> Iterator[EventTable]:
    """In order of time, scaled. A random fault's target is "" until it strikes."""
    scenario = world.scenario

    def drawn() -> Iterator[EventTable]:
        rng, at_s = random.Random(f"{world.seed} faults"), 0.0
        while faults := scenario.faults:
            at_s += rng.expovariate(1 / faults.every_s)
            do = rng.choice(faults.do)
            broker = faults.broker and do in ("kill", "freeze") and rng.random() < 0.25
            for_s = rng.uniform(0.1, 1.9) * faults.for_s
            yield EventTable.model_construct(at_s=at_s, do=do, target=BROKER * broker, for_s=for_s)

    listed = sorted(scenario.events, key=lambda event: event.at_s)
    for event in heapq.merge(listed, drawn(), key=lambda event: event.at_s):
        for_s = event.for_s and event.for_s * scenario.scale
        yield event.model_copy(update={"at_s": event.at_s * scenario.scale, "for_s": for_s})


class _Faults:
    """A scenario's events and its seeded random faults, on the scenario's clock."""

    def __init__(self, network: Network, launcher: Launcher, clock: Clock) -> None:
        self.counts: Counter[str] = Counter()
        self._network, self._launcher, self._clock = network, launcher, clock
        self._rng = random.Random(f"{network.world.seed} targets")
        self._struck: set[str] = set()
        self._ending = asyncio.Event()

    @contextlib.asynccontextmanager
    async def striking(self) -> AsyncIterator[None]:
        """It ends once whatever was to be mended is."""
        async with first_failure() as group:
            scheduling = group.create_task(self._schedule(group))
            yield
            scheduling.cancel()
            self._ending.set()

    async def _schedule(self, group: asyncio.TaskGroup) -> None:
        network = self._network
        for event in _events(network.world):
            await self._clock.until(event.at_s)
            running = sorted(self._launcher.handles.keys() & network.lines.keys())
            free = [n for n in running if n in network.world.nodes and n not in self._struck]
            target = event.target or (self._rng.choice(free) if free else "")
            if target in network.lines and (target not in self._struck or event.do == "cut"):
                self._struck.add(target)
                group.create_task(self._strike(event, target))

    async def _strike(self, event: EventTable, target: str) -> None:
        self.counts[f"{event.do} broker" if target == BROKER else event.do] += 1
        await self._apply(event.do, target, mend=False)
        if event.for_s is not None:
            # By the real clock: the scenario's stands still while a period waits for a member.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(event.for_s):
                    await self._ending.wait()
            await self._apply(event.do, target, mend=True)
        self._struck.discard(target)

    async def _apply(self, do: str, target: str, *, mend: bool) -> None:
        network = self._network
        if do == "cut":
            (network.cut.discard if mend else network.cut.add)(target)
            await network.wire()
        elif do.endswith("-worker"):
            signals = {"kill-worker": ("SIGKILL", None), "freeze-worker": ("SIGSTOP", "SIGCONT")}
            if (name := signals[do][mend]) and target in network.lines:
                with contextlib.suppress(LineLost):
                    await network.lines[target].call("signal", name=name)
        elif not mend:
            network.down.add(target)
            if do == "kill":
                await network.stop(target)
            elif handle := self._launcher.handles.get(target):
                await handle.signal("SIGSTOP")
        else:
            if do == "kill" and (target == BROKER or target in network.wanted):
                await network.start(target)
                await network.wire()
            elif handle := self._launcher.handles.get(target):
                await handle.signal("SIGCONT")
            network.down.discard(target)
