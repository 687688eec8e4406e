"""A device as a member: the ordinary agent, and the application that makes the scenario's tasks."""

import asyncio
import contextlib
import random
import time
from typing import Any

from fogwalk.dispatch import Receipt
from fogwalk.errors import FogwalkError
from fogwalk.workers.program import is_burnt
from fogwalk_agent import Agent
from fogwalk_emulator.testbed.members.line import Line
from fogwalk_emulator.world import workload
from fogwalk_emulator.world.scenario import TaskTable

#: Checking a `burn` costs as much as running it, so only small ones are checked in full.
_CHECKED_ROUNDS = 1000
#: Lets a finished row reach the disk before the next task is timed.
_BREATH_S = 0.001


class DeviceMember:
    def __init__(self, agent: Agent, line: Line, task: dict[str, Any], seed: int) -> None:
        self._agent, self._line, self._task = agent, line, TaskTable.model_construct(**task)
        self._schedule = workload.Schedule(self._task, seed, agent.name)
        self._body = random.Random(seed).randbytes(workload.input_bytes(self._task))
        self._running: set[asyncio.Task[None]] = set()

    async def start(self, stack: contextlib.AsyncExitStack) -> None:
        await stack.enter_async_context(self._agent)
        stack.callback(lambda: [task.cancel() for task in self._running])
        self._line.handlers |= {
            "see": self._see,
            "period": self._run_period,
            "report": self._report,
        }

    async def _see(self, needed: list[str], allowed: list[str], timeout_s: float) -> bool:
        """Wait until the agent has taken in the period's scan and its nodes' adverts."""
        reach, until = self._agent.offloader.dispatcher.reach, time.monotonic() + timeout_s
        while not (set(needed) <= reach.nodes.keys() <= set(allowed) and self._agent.bus.connected):
            if time.monotonic() > until:
                self._agent.bus.publish("ask", b"")
                return False
            await asyncio.sleep(0.001)
        return True

    async def _run_period(
        self, period: int, clock_s: float, count: int, length_s: float, drain: bool
    ) -> float:
        """Returns how far behind its schedule the workload fell."""
        began, behind_s = time.monotonic(), 0.0
        for due_s, draw in self._schedule.period(count, length_s, lambda: time.monotonic() - began):
            await asyncio.sleep(max(0.0, began + due_s - time.monotonic()))
            elapsed_s = time.monotonic() - began
            if draw is not None and self._task.rate_per_s is None:
                await self._run(draw, period, clock_s + elapsed_s)
                await asyncio.sleep(_BREATH_S)
            elif draw is not None:
                behind_s = max(behind_s, elapsed_s - due_s)
                task = asyncio.create_task(self._run(draw, period, clock_s + elapsed_s))
                self._running.add(task)
                task.add_done_callback(self._running.discard)
        if drain and self._running:
            await asyncio.wait(self._running)
        return behind_s

    async def _run(self, draw: workload.Draw, period: int, start_s: float) -> None:
        table, agent, began = self._task, self._agent, time.monotonic()
        payload = (b"%d " % draw.number + self._body)[: len(self._body)]
        task = agent.task(
            table.service,
            payload,
            cycles=draw.cycles,
            urgency=draw.urgency,
            deadline_s=table.deadline_s,
        )
        task.label = workload.task_id(agent.name, draw.number)
        try:
            output, receipt = await agent.run(task)
            status = "ok" if _is_right(table.service, payload, output) else "wrong_result"
        except FogwalkError as error:
            status, receipt = error.code, Receipt(total_s=time.monotonic() - began)
            self._line.tell("failure", reason=str(error))
        row = {"draw": draw, "period": period, "start_s": start_s, "status": status}
        self._line.tell("row", **row, receipt=receipt.as_dict())

    async def _report(self, meet: list[str]) -> dict[str, Any]:
        offloader = self._agent.offloader
        for name in offloader.dispatcher.reach.nodes.keys() & meet:
            offloader.meet(name)
        return {"ledger": offloader.ledger.totals()}


def _is_right(service: str, payload: bytes, output: bytes) -> bool:
    if service != "burn":
        return service != "echo" or output == payload
    rounds = output.partition(b" ")[0]
    return rounds.isdigit() and (int(rounds) > _CHECKED_ROUNDS or is_burnt(payload, output))
