"""A node as a member: the ordinary node, with the scenario's waiting time and background load."""

import asyncio
import contextlib
import dataclasses
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fogwalk.auction.receipt import Receipt
from fogwalk.auction.request import Request
from fogwalk.runtime import daemon
from fogwalk.workers.session import SessionWorkers
from fogwalk.workers.worker import Failure
from fogwalk_emulator.testbed.members.line import Line
from fogwalk_emulator.world import waits, workload
from fogwalk_emulator.world.background import Background
from fogwalk_emulator.world.scenario import NodeTable
from fogwalk_emulator.world.workload import Kind
from fogwalk_node import Node, NodeSettings
from fogwalk_node.market import Cancellable, Runner, start


class _Held:
    """A run that begins after a wait."""

    def __init__(self, hold_s: float, begin: Callable[[], Cancellable]) -> None:
        def go() -> None:
            self._now: Cancellable = begin()

        self._now = asyncio.get_running_loop().call_later(hold_s, go)

    def cancel(self) -> None:
        self._now.cancel()


class _Holding(Runner):
    """Each task sits in its slot before it computes, as it would behind other work."""

    def __init__(self, workers: SessionWorkers, hold_s: Callable[[Request], float]) -> None:
        super().__init__(workers)
        self._hold_s = hold_s

    def run(self, request: Request, done: Callable[[Any, Receipt | Failure], None]) -> Cancellable:
        run, hold_s = super().run, self._hold_s(request)
        return _Held(hold_s, lambda: run(request, done)) if hold_s else run(request, done)


class NodeMember:
    def __init__(
        self,
        settings: NodeSettings,
        state: Path,
        line: Line,
        table: dict[str, Any],
        kinds: list[Kind],
        seed: int,
    ) -> None:
        self._line, self._seed = line, seed
        self._table = NodeTable.model_construct(**table)
        self._kind = kinds[0]
        self._calls: Counter[str] = Counter()
        self._node = Node(settings, state=state, runner=lambda take: _Holding(take, self._hold_s))

    async def start(self, stack: contextlib.AsyncExitStack) -> int:
        node = self._node
        await stack.enter_async_context(node)
        self._line.handlers |= {"report": self._report, "signal": node.pool.signal_workers}
        # Starting workers is part of starting the node, and must be over before tasks are timed.
        await node.pool.filled()
        self._began = time.monotonic()
        if self._table.background_per_s:
            await stack.enter_async_context(daemon.background(self._load))
        return node.port

    def _hold_s(self, request: Request) -> float:
        if (origin := workload.origin(request.label)) is None:
            return 0.0
        device, number = origin
        if request.object_id:
            # Every call on an object has the label of its first.
            self._calls[request.label] += 1
            number += self._calls[request.label]
        luck = waits.luck(self._seed, device, number)
        return waits.wait_s(self._table, number, request.cycles or 0.0, luck)

    async def _load(self) -> None:
        market, due_at = self._node.market, time.monotonic()
        with contextlib.closing(Runner(SessionWorkers(self._node.pool, self._node.room))) as runner:
            session = Background(lambda request: start(market, runner, request))
            for draw in workload.background(self._table, self._kind, self._seed):
                due_at += draw.gap_s
                await asyncio.sleep(due_at - time.monotonic())
                market.offer(session.request(self._table, "burn", draw), time.monotonic())

    async def _report(self, meet: list[str]) -> dict[str, Any]:
        node = self._node
        counts = dataclasses.asdict(node.market.auctioneer.counts)
        return {
            "queue": counts | {"span_s": time.monotonic() - self._began},
            "ledger": node.ledger.totals(),
        }
