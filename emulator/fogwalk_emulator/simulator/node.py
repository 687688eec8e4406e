"""A simulated node: the daemon's market, with slots that only take time."""

import heapq
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fogwalk.auction import accounts
from fogwalk.auction.base import Terms
from fogwalk.auction.market import Market
from fogwalk.auction.request import Request
from fogwalk.config import limits
from fogwalk.dispatch import Receipt
from fogwalk.selection import Candidate
from fogwalk_emulator.simulator.clock import Alarm
from fogwalk_emulator.simulator.measured import arrival_of
from fogwalk_emulator.simulator.run import Run
from fogwalk_emulator.simulator.wires import Medium
from fogwalk_emulator.world import workload
from fogwalk_emulator.world.background import Background


class SimulatedNode:
    def __init__(self, run: Run, name: str) -> None:
        self.name, self._run = name, run
        self.table = table = run.world.nodes[name]
        self.market = Market(run.candidate(table), accounts.Battery(table.energy_j), self._changed)
        air = run.world.air(name)
        self.medium = Medium(run.clock, air) if air else None
        #: How each device that sees this node knows it.
        self.listeners: dict[Candidate, None] = {}
        #: Requests that have been made and have not arrived.
        self.coming: dict[Request, None] = {}
        self.earned = 0
        self._alarm = Alarm(run.clock, self.market.auctioneer)
        self._advert_at = -math.inf
        self._ends_at: dict[Request, float] = {}
        self._background = Background(self._start_background)
        if table.background_per_s:
            self._load(workload.background(table, run.world.kinds[0], run.world.seed), None)

    def tell(self, method: Callable[..., None], *arguments: Any) -> None:
        method(*arguments, self._run.clock.now)

    def take_bids(self, bids: list[tuple[Request, Terms]]) -> None:
        for request, terms in bids:
            self.tell(self.market.bid, request, terms)

    def compute(self, request: Request, wait_s: float, compute_s: float) -> None:
        self._ends_at[request] = ends_at = self._run.clock.now + (wait_s + compute_s)
        self._run.clock.at(ends_at, self._ran, request, compute_s)

    def slot_free_at(self) -> float:
        """When one more task would get a slot, behind all that are here or on their way."""
        auctioneer, world, now = self.market.auctioneer, self._run.world, self._run.clock.now
        waiting = [*filter(auctioneer.waiting, self.market.open), *self.coming]
        free_at = [self._ends_at[request] for request in auctioneer.running]
        free_at = sorted(free_at + [now] * (self.table.slots - len(free_at)))
        for request in waiting:
            if request.session is self._background:
                hold_s = (request.cycles or 0) / self.table.clock_hz
            else:
                hold_s = world.time_at(self.name, arrival_of(request))
            heapq.heapreplace(free_at, free_at[0] + hold_s)
        return free_at[0]

    def _ran(self, request: Request, compute_s: float) -> None:
        del self._ends_at[request]
        if request in self.market.open:
            self.market.ran(request, b"", Receipt(compute_s=compute_s), self._run.clock.now)

    def _load(self, arrivals: Iterator[workload.Arrival], due: workload.Arrival | None) -> None:
        if due is not None:
            service = self._run.world.kinds[0].service
            self.tell(self.market.offer, self._background.request(self.table, service, due))
        due = next(arrivals)
        self._run.clock.after(due.gap_s, self._load, arrivals, due)

    def _start_background(self, request: Request) -> None:
        self.compute(request, 0.0, (request.cycles or 0) / self.table.clock_hz)

    def _changed(self) -> None:
        clock = self._run.clock
        self._alarm.check()
        if self._advert_at < clock.now:
            self._advert_at = max(clock.now, self._advert_at + limits.ADVERT_GAP_S)
            clock.at(self._advert_at, self._advertise)

    def _advertise(self) -> None:
        self.market.listing.queue = queue = self.market.auctioneer.queue
        for node in self.listeners:
            node.queue = queue - node.in_flight if queue > node.in_flight else 0


Nodes = Mapping[str, SimulatedNode]
