"""A device as a member: the ordinary agent, and the application that makes the scenario's tasks."""

import asyncio
import contextlib
import time
from typing import Any

from fogwalk.client.calls import Result
from fogwalk.dispatch.adverts import Seen
from fogwalk.errors import FogwalkError, StateLost, Superseded
from fogwalk_agent import Agent
from fogwalk_emulator.testbed.members.line import Line
from fogwalk_emulator.testbed.members.tasks import Tasks, service_of
from fogwalk_emulator.world import workload
from fogwalk_emulator.world.workload import Arrival, Kind


class DeviceMember:
    def __init__(
        self,
        agent: Agent,
        line: Line,
        kinds: list[Kind],
        seed: int,
        span_s: list[float],
        rounds_per_cycle: float,
    ) -> None:
        self._agent, self._line, self._kinds = agent, line, kinds
        self._schedule = workload.Schedule(kinds, seed, agent.name, span_s)
        self._tasks = Tasks(kinds, seed, rounds_per_cycle)
        self._objects: dict[int, asyncio.Future[Any]] = {}

    async def start(self, stack: contextlib.AsyncExitStack) -> None:
        await stack.enter_async_context(self._agent)
        self._line.handlers |= {
            "scan": self._scan,
            "sees": self._sees,
            "tasks": self._make_tasks,
            "report": self._report,
            "check": self._check,
        }

    async def _scan(self, seen: list[tuple[str, float, str, int]]) -> None:
        """Not through the broker: a radio still scans while that is away."""
        self._agent.offloader.directory.see(
            [
                Seen(bssid=bssid, rssi_dbm=rssi, host=host, port=port)
                for bssid, rssi, host, port in seen
            ]
        )

    async def _sees(self, needed: list[str], allowed: list[str], timeout_s: float) -> bool:
        """Wait until the agent has the adverts of the nodes in its scan."""
        reach, until = self._agent.offloader.dispatcher.reach, time.monotonic() + timeout_s
        while not (set(needed) <= reach.nodes.keys() <= set(allowed) and self._agent.bus.connected):
            if time.monotonic() > until:
                self._agent.bus.publish("ask", b"")
                return False
            await asyncio.sleep(0.001)
        return True

    async def _make_tasks(self, period: int, clock_s: float, count: int, length_s: float) -> float:
        """One period's, or a whole timed walk's. Returns how far they fell behind schedule."""
        began, behind_s = time.monotonic(), 0.0

        def elapsed_s() -> float:
            return time.monotonic() - began

        async with asyncio.TaskGroup() as running:
            for due_s, arrival in self._schedule.period(count, length_s, elapsed_s):
                payload = self._tasks.input(arrival) if arrival else b""
                await asyncio.sleep(max(0.0, due_s - elapsed_s()))
                if arrival is None:
                    break
                run = self._run(arrival, payload, period, clock_s + elapsed_s())
                if self._schedule.paced:
                    behind_s = max(behind_s, elapsed_s() - due_s)
                    running.create_task(run)
                else:
                    await run
        return behind_s

    async def _run(self, arrival: Arrival, payload: bytes, period: int, start_s: float) -> None:
        began, reason = time.monotonic(), ""
        try:
            output, receipt = await self._offload(arrival, payload)
            right = self._tasks.seems_right(arrival, payload, output, receipt["node"])
            status = "ok" if right else "wrong_result"
        except FogwalkError as error:
            status, receipt = error.code, error.receipt or {"total_s": time.monotonic() - began}
            reason = "" if isinstance(error, Superseded) else str(error)
        row = {"arrival": arrival, "period": period, "start_s": start_s, "status": status}
        # Waiting for the answer keeps the hub's work on this row out of the next task's time.
        await self._line.call("row", **row, reason=reason, receipt=receipt)

    async def _offload(self, arrival: Arrival, payload: bytes) -> Result:
        agent, kind = self._agent, self._kinds[arrival.kind]
        options: Any = {
            "cycles": arrival.cycles if kind.sized else None,
            "urgency": arrival.urgency,
            "deadline_s": kind.deadline_s,
            "latest": kind.name if kind.stream else None,
            "repeatable": kind.repeatable,
            "label": workload.task_id(agent.name, arrival.number),
        }
        if kind.state_bits:
            return await self._step(arrival.kind, payload, options)
        return await agent.offload(service_of(kind), payload, **options)

    async def _step(self, index: int, payload: bytes, options: dict[str, Any]) -> Result:
        """A call on a kind's one object, which is made again if it could not be, or is lost."""
        began, kind = time.monotonic(), self._kinds[index]
        if index not in self._objects:
            arguments = [kind.state_bits // 8] if kind.service == "burn" else []
            self._objects[index] = self._agent.service(service_of(kind), **options).submit(
                *arguments
            )
        making = self._objects[index]
        try:
            output, receipt = await (await making).step.offload(payload)
        except FogwalkError as error:
            lost = making.exception() or isinstance(error, StateLost)
            if lost and self._objects.get(index) is making:
                del self._objects[index]
            error.receipt = _since(began, error.receipt or {})
            raise
        return Result(output, _since(began, receipt))

    async def _report(self, meet: list[str]) -> dict[str, Any]:
        offloader = self._agent.offloader
        for name in offloader.dispatcher.reach.nodes.keys() & meet:
            offloader.sessions.meet(name)
        return {"ledger": offloader.ledger.totals()}

    async def _check(self, budget_s: float) -> int:
        return await asyncio.to_thread(self._tasks.check_sample, budget_s)


def _since(began: float, receipt: dict[str, Any]) -> dict[str, Any]:
    """A call's receipt leaves out its wait for the calls before it, and for a rebuilt object."""
    total_s = time.monotonic() - began
    wait_s = receipt.get("wait_s", 0) + total_s - receipt.get("total_s", 0)
    return receipt | {"total_s": total_s, "wait_s": wait_s}
