"""A node's queue, and the sealed second-price auction that gives out its slots.

A request is pending, invoiced or running, and counts against the queue limit throughout. A round
opens when a slot is free and rival bidders are pending. The winners pay the best losing bid of
another bidder, or the reserve price if that is higher. Nothing is pre-empted.

The auctioneer is handed the time, and says in `wake_at` when it next needs `tick`.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Protocol

from fogwalk.auction import accounts
from fogwalk.auction.base import Terms
from fogwalk.auction.request import Request

#: A round waits this long, plus the slowest bidder's round trip. The slot idles meanwhile.
BID_DEADLINE_S = 0.025
#: Long enough for a confirmation to follow a typical upload down the same link.
INVOICE_DEADLINE_S = 0.25
#: A request this old goes first if its bidder holds no slot, so money cannot shut anyone out.
PATIENCE_S = 10.0
#: A place that was given up for a newer frame is kept this long, for that frame to arrive.
_KEPT_PLACE_S = 2.0


class Driver(Protocol):
    """The auctioneer's way to the world. No method may call back into it."""

    def ask(self, requests: list[Request]) -> None:
        """Request bids (BVR)."""

    def announce(self, invoiced: list[Request], lost: list[Request], price: float) -> None:
        """End a round (FWD), and ask the winners to confirm their price (IAR)."""

    def start(self, request: Request) -> None: ...

    def turn_away(self, request: Request, code: str, reason: str) -> None: ...


@dataclass(slots=True)
class Counts:
    offered: int = 0
    blocked: int = 0
    served: int = 0
    response_s: float = 0.0
    service_s: float = 0.0


class Auctioneer:
    def __init__(self, driver: Driver, slots: int, queue_limit: int, reserve: float) -> None:
        self.slots, self.queue_limit, self.reserve = slots, queue_limit, reserve
        self.wake_at = math.inf
        self.counts = Counts()
        self.running: set[Request] = set()
        self._driver = driver
        self._pending: dict[Request, None] = {}
        self._invoiced: dict[Request, float] = {}
        self._round_ends: float | None = None
        self._awaited: set[Request] = set()
        #: Bidders that missed a deadline. No round waits for them until they are heard again.
        self._silent: set[str] = set()
        #: By bidder and service: the place that was given up, and until when it is kept.
        self._places: dict[tuple[str, str], tuple[float, float]] = {}

    @property
    def queue(self) -> int:
        return len(self._pending) + len(self._invoiced) + len(self.running)

    @property
    def has_free_slot(self) -> bool:
        return self.queue < self.slots

    def waiting(self, request: Request) -> bool:
        return request in self._pending or request in self._invoiced

    def _fault(self, request: Request) -> str | None:
        """Why a bid cannot stand."""
        bid = request.bid
        if not 0 <= bid <= accounts.MOST_PRICE:
            return f"the bid {bid} is not a price from 0 to {accounts.MOST_PRICE:g}"
        if bid < self.reserve:
            return f"the bid {bid:g} is below the reserve price {self.reserve:g}"
        if request.budget is not None and accounts.charge(bid, request.energy_j) > request.budget:
            return f"the bid {bid:g} is over the bidder's budget"
        return None

    def offer(self, request: Request, now: float) -> None:
        """A request with its first bid (OAR and BVC)."""
        if fault := self._fault(request):
            self._driver.turn_away(request, "bad_bid", fault)
            return
        self.counts.offered += 1
        request.arrived_at = request.queued_at = now
        if request.frame and (kept := self._places.pop((request.bidder, request.service), None)):
            request.queued_at = kept[0] if now < kept[1] else now
        if self.queue >= self.queue_limit:
            self.counts.blocked += 1
            loser = self._crowding_out(request) or request
            self._forget(loser)
            self._driver.turn_away(loser, "full", f"its queue of {self.queue_limit} is full")
            if loser is request:
                return
        self._pending[request] = None
        self._silent.discard(request.bidder)
        self._wake_by(request.expires_at)
        self._advance(now)

    def bid(self, request: Request, terms: Terms, now: float) -> None:
        """An answer to `ask` (BVC)."""
        self._silent.discard(request.bidder)
        if request in self._pending:
            request.revise(terms)
            if fault := self._fault(request):
                self._forget(request)
                self._driver.turn_away(request, "bad_bid", fault)
            self._awaited.discard(request)
        self._advance(now)

    def confirm(self, request: Request, now: float) -> None:
        """The winner accepts its price (IAC)."""
        self._silent.discard(request.bidder)
        if self._invoiced.pop(request, None) is not None:
            if request.expires_at <= now:
                self._expire(request)
            else:
                self._start(request, now)
        self._advance(now)

    def leave(self, request: Request, now: float) -> None:
        """The request has finished or been withdrawn, and its place is free."""
        if request in self.running:
            self.running.remove(request)
            self.counts.served += 1
            self.counts.response_s += now - request.arrived_at
            self.counts.service_s += now - request.started_at
        else:
            self._forget(request)
        self._advance(now)

    def give_way(self, request: Request, now: float) -> bool:
        """Drop a request unless it has started. Its bidder's next frame takes its place in line."""
        if not self.waiting(request):
            return False
        self._places = {key: place for key, place in self._places.items() if now < place[1]}
        self._places[request.bidder, request.service] = request.queued_at, now + _KEPT_PLACE_S
        self.leave(request, now)
        return True

    def tick(self, now: float) -> None:
        for request, deadline in list(self._invoiced.items()):
            if deadline <= now:
                del self._invoiced[request]
                self._pending[request] = None
                self._silent.add(request.bidder)
        if self._round_ends is not None and self._round_ends <= now:
            self._silent.update(request.bidder for request in self._awaited)
            self._awaited.clear()
        for request in [request for request in self._pending if request.expires_at <= now]:
            self._expire(request)
        self._silent &= {request.bidder for request in self._pending}
        self._advance(now)
        deadlines = [*self._invoiced.values(), *(request.expires_at for request in self._pending)]
        self.wake_at = min([math.inf if self._round_ends is None else self._round_ends, *deadlines])

    def _advance(self, now: float) -> None:
        while self._pending and not self._awaited:
            free = self.slots - len(self.running) - len(self._invoiced)
            if free <= 0:
                break
            bids = list(self._pending)
            if self._silent:
                bids = [r for r in bids if r.firm or r.bidder not in self._silent] or bids
            if self._round_ends is None and (asked := self._to_ask(bids, free)):
                self._awaited = set(asked)
                self._round_ends = now + BID_DEADLINE_S + max(r.round_trip_s for r in asked)
                self._wake_by(self._round_ends)
                self._driver.ask(asked)
            else:
                self._clear(bids, free, now)
        if not self._awaited:
            self._round_ends = None

    def _to_ask(self, bids: list[Request], free: int) -> list[Request]:
        if len(bids) <= free or len({request.bidder for request in bids}) == 1:
            return []
        return [r for r in bids if not r.firm and r.bidder not in self._silent]

    def _clear(self, bids: list[Request], free: int, now: float) -> None:
        contested, self._round_ends = self._round_ends is not None, None
        if len(bids) > 1:
            bids.sort(key=lambda r: (-r.bid, r.free_buffer, r.energy_left, r.queued_at))
            if starved := self._starved(bids, now):
                bids.remove(starved)
                bids.insert(0, starved)
        winners, losers = bids[:free], bids[free:]
        invoiced = []
        for winner in winners:
            if winner.expires_at <= now:
                self._expire(winner)
                continue
            del self._pending[winner]
            rival = next((loser.bid for loser in losers if loser.bidder != winner.bidder), 0.0)
            winner.price = min(winner.bid, max(self.reserve, rival))
            if contested and not winner.firm:
                self._invoiced[winner] = now + INVOICE_DEADLINE_S + winner.round_trip_s
                self._wake_by(self._invoiced[winner])
                invoiced.append(winner)
            else:
                self._start(winner, now)
        if contested:
            price = max(winner.price for winner in winners)
            self._driver.announce(invoiced, [loser for loser in losers if not loser.firm], price)

    def _starved(self, ranked: list[Request], now: float) -> Request | None:
        """The request, if any, that has waited so long that it goes ahead of higher bids."""
        old = [request for request in ranked if now - request.queued_at > PATIENCE_S]
        if not old:
            return None
        if all(request.bidder == ranked[0].bidder for request in ranked):
            # With no rival, bids only order the bidder's own tasks. A clear lead is its wish.
            old = [request for request in old if 2 * request.bid > ranked[0].bid]
        else:
            served = {request.bidder for request in (*self.running, *self._invoiced)}
            old = [request for request in old if request.bidder not in served]
        return min(old, key=lambda request: request.queued_at, default=None)

    def _crowding_out(self, newcomer: Request) -> Request | None:
        """The newest pending request of a bidder that holds most of a full queue."""
        held = Counter(r.bidder for r in (*self._pending, *self._invoiced, *self.running))
        greedy, count = held.most_common(1)[0]
        if 2 * count <= self.queue_limit or count <= held[newcomer.bidder] + 1:
            return None
        return next((r for r in reversed(self._pending) if r.bidder == greedy), None)

    def _start(self, request: Request, now: float) -> None:
        request.started_at = now
        self.running.add(request)
        self._driver.start(request)

    def _expire(self, request: Request) -> None:
        self._forget(request)
        self._driver.turn_away(request, "deadline", "its deadline passed in the node's queue")

    def _forget(self, request: Request) -> None:
        self._pending.pop(request, None)
        self._invoiced.pop(request, None)
        self._awaited.discard(request)

    def _wake_by(self, when: float) -> None:
        self.wake_at = min(self.wake_at, when)
