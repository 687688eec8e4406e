"""One run of one case: period after period, with the scenario's clock stopped between them."""

import asyncio
import contextlib
import functools
import statistics
import time
from typing import Any

from fogwalk.config.names import LOCAL
from fogwalk.dispatch import Receipt
from fogwalk.wire.messages import BEAT_S
from fogwalk_emulator.results import Case
from fogwalk_emulator.results.rows import row_of
from fogwalk_emulator.testbed.faults import Faults
from fogwalk_emulator.testbed.stage import Stage, together
from fogwalk_emulator.testbed.troupe import Emit, Troupe
from fogwalk_emulator.world.workload import Draw

#: Past these, a run says that it ran short of CPU, or fell behind its schedule.
_SLOW_COMPUTE, _SLACK_S, _BEHIND_S = 1.15, 0.001, 0.1
_SETTLE_TRIES = 20


class Conductor:
    def __init__(self, stage: Stage, troupe: Troupe, case: Case, emit: Emit) -> None:
        self._stage, self._world, self._case, self._emit = stage, stage.world, case, emit
        self._faults = Faults(stage, troupe, self._clock_s)
        self._facts: dict[str, Any] = {}
        self._elapsed_s = 0.0
        self._since: float | None = None
        self._computed_s = self._due_s = 0.0

    async def run(self) -> None:
        stage, facts = self._stage, self._facts
        async with contextlib.AsyncExitStack() as stack:
            await stage.open(stack)
            for name in self._world.devices.keys() & stage.lines.keys():
                stage.lines[name].handlers |= {
                    "row": functools.partial(self._row, name),
                    "failure": self._failure,
                }
            await stage.cast(0)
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
        stage, world = self._stage, self._world
        changes_s, behind_s = [], 0.0
        for period in range(len(world.periods)):
            await stage.cast(period)
            began = time.monotonic()
            await stage.show(period)
            self._since = time.monotonic()
            changes_s.append(self._since - began)
            self._emit("period", case=self._case, run=world.run, period=period)
            playing = [name for name in world.devices if name in stage.lines]
            behind_s = max([behind_s, *await together(self._play(n, period) for n in playing)])
            self._elapsed_s, self._since = self._clock_s(), None
            stage.check_nodes()
        self._faults.end()
        if behind_s > _BEHIND_S:
            self._warn(f"the workload fell {behind_s:.2f} s behind its schedule")
        self._facts |= {"period_change_s": statistics.median(changes_s), "clock_s": self._elapsed_s}

    async def _play(self, device: str, period: int) -> float:
        world = self._world
        with self._stage.unless_dropped(device):
            behind_s: float = await self._stage.lines[device].call(
                "play",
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
        stage, world = self._stage, self._world
        if not world.scenario.nodes:
            return {}
        for _ in range(_SETTLE_TRIES):
            reports = {}
            up = [name for name in world.nodes if name in stage.lines.keys() - stage.down]
            meet = [name for name in up if name not in stage.cut]
            for name in [*up, *(world.devices.keys() & stage.lines.keys())]:
                with stage.unless_dropped(name):
                    reports[name] = await stage.lines[name].call("report", meet=meet)
            agree = all(
                reports[node]["ledger"].get(f"device.{device}", [0, 0])[:2]
                == reports[device]["ledger"].get(node, [0, 0])[:2]
                for device in world.devices.keys() & reports.keys()
                for node in reports.keys() & meet & set(world.visible(stage.period, device))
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
