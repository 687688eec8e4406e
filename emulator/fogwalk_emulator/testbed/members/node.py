"""A node as a member: the ordinary node, with the scenario's waiting time and background load."""

import asyncio
import contextlib
import dataclasses
import signal
import time
from pathlib import Path
from typing import Any

import psutil

from fogwalk.auction.base import Terms
from fogwalk.runtime import daemon
from fogwalk.wire.messages import Offer
from fogwalk.workers import SessionWorkers
from fogwalk_emulator.testbed.members.line import Line
from fogwalk_emulator.world import workload
from fogwalk_emulator.world.scenario import NodeTable, TaskTable
from fogwalk_node import Node, NodeSettings
from fogwalk_node.market import Customer


class NodeMember:
    def __init__(
        self,
        settings: NodeSettings,
        state: Path,
        line: Line,
        table: dict[str, Any],
        task: dict[str, Any],
        seed: int,
    ) -> None:
        self._line, self._seed = line, seed
        self._table = NodeTable.model_construct(**table)
        self._task = TaskTable.model_construct(**task)
        self._node = Node(settings, state=state, hold_s=self._hold_s)

    async def start(self, stack: contextlib.AsyncExitStack) -> int:
        node = self._node
        await stack.enter_async_context(node)
        self._line.handlers |= {"report": self._report, "signal": self._signal_workers}
        # Starting workers is part of starting the node, and must be over before tasks are timed.
        while node.pool.filling:
            await asyncio.sleep(0.01)
        self._began = time.monotonic()
        if self._table.background_per_s:
            await stack.enter_async_context(daemon.background(self._load))
        return node.port

    def _hold_s(self, offer: Offer) -> float:
        if (origin := workload.origin(offer.id)) is None:
            return 0.0
        luck = workload.luck(self._seed, *origin)
        return workload.wait_s(self._table, origin[1], offer.cycles or 0.0, luck)

    async def _load(self) -> None:
        """Each background task stands for a different stranger, who pays the reserve price."""
        terms = Terms(self._table.reserve, True, None, 0, 0.0)
        due_at = time.monotonic()
        with contextlib.closing(SessionWorkers(self._node.pool.take)) as workers:
            for draw in workload.background(self._table, self._task, self._seed):
                due_at += draw.gap_s
                await asyncio.sleep(due_at - time.monotonic())
                offer = Offer(
                    id="background",
                    service="burn",
                    cycles=draw.cycles,
                    urgency=1,
                    timeout_s=1e6,
                    terms=terms,
                    round_trip_s=0,
                    via=(),
                    paid=[],
                )
                self._node.market.take(Customer(f"background {draw.number}", workers), offer, b"")

    async def _report(self, meet: list[str]) -> dict[str, Any]:
        node = self._node
        counts = dataclasses.asdict(node.market.auctioneer.counts)
        return {
            "queue": counts | {"span_s": time.monotonic() - self._began},
            "ledger": node.ledger.totals(),
        }

    async def _signal_workers(self, name: str) -> None:
        if self._node.containers is not None:
            await asyncio.to_thread(self._node.containers.signal_all, name)
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                child.send_signal(signal.Signals[name])
