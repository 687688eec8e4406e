"""One run of one case: its periods, its faults, and the rows and facts that come of it."""

import asyncio
import contextlib
import functools
import heapq
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from fogwalk.config.names import LOCAL
from fogwalk.dispatch import Receipt
from fogwalk.wire.messages import BEAT_S
from fogwalk_emulator.results import Case
from fogwalk_emulator.results.recording import row_of
from fogwalk_emulator.testbed.launcher import Emit, Launcher
from fogwalk_emulator.testbed.members.line import LineLost
from fogwalk_emulator.testbed.network import BROKER, Network, together
from fogwalk_emulator.world.scenario import EventTable
from fogwalk_emulator.world.workload import Draw
from fogwalk_emulator.world.world import World

#: Past these, a run says that it ran short of CPU, or fell behind its schedule.
_SLOW_COMPUTE, _SLACK_S, _BEHIND_S = 1.15, 0.001, 0.1
_SETTLE_TRIES = 20


class Run:
    def __init__(self, network: Network, launcher: Launcher, case: Case, emit: Emit) -> None:
        self._network, self._world, self._case, self._emit = network, network.world, case, emit
        self._faults = _Faults(network, launcher, self._clock_s)
        self._facts: dict[str, Any] = {}
        self._elapsed_s = 0.0
        self._since: float | None = None
        self._computed_s = self._due_s = 0.0

    async def run(self) -> None:
        network, facts = self._network, self._facts
        async with contextlib.AsyncExitStack() as stack:
            await network.open(stack)
            for name in self._world.devices.keys() & network.lines.keys():
                network.lines[name].handlers |= {
                    "row": functools.partial(self._row, name),
                    "failure": self._failure,
                }
            await network.start_nodes(0)
            await together([self._walk(), self._faults.run()])
            facts |= await self._accounts()
        if self._computed_s > _SLOW_COMPUTE * self._due_s and not self._faults.counts:
            late = f"{self._computed_s / self._due_s - 1:.0%}"
            self._warn(
                f"the host ran short of CPU: computing took {late} longer than its clocks say"
            )
        facts["faults"] = self._faults.counts
        self._emit("finished", case=self._case, run=self._world.run, facts=facts)

    def _clock_s(self) -> float:
        return self._elapsed_s + (0.0 if self._since is None else time.monotonic() - self._since)

    async def _walk(self) -> None:
        network, world = self._network, self._world
        changes_s, behind_s = [], 0.0
        for period in range(len(world.periods)):
            await network.start_nodes(period)
            began = time.monotonic()
            await network.enter(period)
            self._since = time.monotonic()
            changes_s.append(self._since - began)
            self._emit("period", case=self._case, run=world.run, period=period)
            present = [name for name in world.devices if name in network.lines]
            behind_s = max(
                [behind_s, *await together(self._run_period(n, period) for n in present)]
            )
            self._elapsed_s, self._since = self._clock_s(), None
            network.check_nodes()
        self._faults.end()
        if behind_s > _BEHIND_S:
            self._warn(f"the workload fell {behind_s:.2f} s behind its schedule")
        self._facts |= {"period_change_s": statistics.median(changes_s), "clock_s": self._elapsed_s}

    async def _run_period(self, device: str, period: int) -> float:
        world = self._world
        with self._network.unless_dropped(device):
            behind_s: float = await self._network.lines[device].call(
                "period",
                period=period,
                clock_s=self._elapsed_s,
                count=world.tasks_per_period,
                length_s=world.period_s,
                drain=world.drains_after(period),
            )
            return behind_s
        return 0.0

    async def _row(
        self, device: str, draw: list[Any], period: int, start_s: float, status: str, receipt: Any
    ) -> None:
        world, got, drawn = self._world, Receipt(**receipt), Draw(*draw)
        where = [got.node, *got.forwarded][-1]
        table = world.devices[device] if where == LOCAL else world.nodes[where]
        if status == "ok" and world.task.service == "burn" and not table.external:
            self._computed_s += got.compute_s
            self._due_s += drawn.cycles / table.clock_hz + _SLACK_S
        row = row_of(world, device, drawn, period, start_s, status, got)
        self._emit("row", case=self._case, run=world.run, row=row)

    async def _failure(self, reason: str) -> None:
        self._emit("failure", reason=reason)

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
                for node in reports.keys() & meet & set(world.visible(network.period, device))
            )
            if agree:
                break
            await asyncio.sleep(BEAT_S)
        else:
            self._warn("a device's ledger and a node's did not agree")
        queues = {name: reports[name]["queue"] for name in world.nodes if name in reports}
        return {"queues": queues, "ledgers_agree": agree}

    def _warn(self, text: str) -> None:
        policy, bidder, variant = self._case.labelled
        where = ", ".join(filter(None, (policy, bidder, variant, f"run {self._world.run}")))
        self._emit("warn", text=f"{text} ({where})")


_POLL_S = 0.02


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

    def __init__(self, network: Network, launcher: Launcher, clock_s: Callable[[], float]) -> None:
        self.counts: Counter[str] = Counter()
        self._network, self._launcher, self._clock_s = network, launcher, clock_s
        self._rng = random.Random(f"{network.world.seed} targets")
        self._struck: set[str] = set()
        self._ending = asyncio.Event()

    async def run(self) -> None:
        """Returns after `end`, once whatever was to be mended is."""
        async with asyncio.TaskGroup() as group:
            for event in _events(self._network.world):
                await self._until(event.at_s)
                if self._ending.is_set():
                    break
                running = sorted(self._launcher.handles.keys() & self._network.lines.keys())
                free = [
                    n for n in running if n in self._network.world.nodes and n not in self._struck
                ]
                target = event.target or (self._rng.choice(free) if free else "")
                if target in self._network.lines and (event.target or free):
                    if event.target in self._struck and event.do != "cut":
                        continue
                    self._struck.add(target)
                    group.create_task(self._strike(event, target))

    def end(self) -> None:
        self._ending.set()

    async def _until(self, at_s: float) -> None:
        while (left_s := at_s - self._clock_s()) > 0 and not self._ending.is_set():
            await asyncio.sleep(min(left_s, _POLL_S))

    async def _strike(self, event: EventTable, target: str) -> None:
        self.counts[f"{event.do} broker" if target == BROKER else event.do] += 1
        await self._apply(event.do, target, mend=False)
        if event.for_s is not None:
            # By the real clock: the scenario's stands still while a period waits for a member.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._ending.wait(), event.for_s)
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
            if do == "kill" and network.needs(target):
                await network.start(target)
                await network.wire()
            elif handle := self._launcher.handles.get(target):
                await handle.signal("SIGCONT")
            network.down.discard(target)
