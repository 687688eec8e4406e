"""What a node does with each request: admit it, auction its slot, bill it or pass it upward.

A request that is offered ends once: by `deliver`, by `refuse`, or by being withdrawn. The market
is handed the time. Its driver also ticks its `auctioneer`, whose `wake_at` may move with `changed`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from fogwalk.auction import accounts
from fogwalk.auction.auctioneer import Auctioneer
from fogwalk.auction.base import Terms
from fogwalk.auction.receipt import Receipt
from fogwalk.auction.request import Request, Session
from fogwalk.config import limits
from fogwalk.errors import BadInput, FogwalkError, NodeLost, Overloaded, ServiceError
from fogwalk.selection.base import Candidate

#: A node has one parent, so its policy has nothing to learn.
PARENT_POLICY = "fastest"
#: A bidder's claimed round trip stretches a round's deadline only this far.
_LONGEST_ROUND_TRIP_S = 1.0
#: A service's typical time follows about its last ten tasks.
_FADE = 0.9
#: What is left of a difference of times that are equal.
_ROUNDING_S = 1e-9


class Parent(Protocol):
    """A node's side towards its parent, where it bids as a device would."""

    def open_to(self, service: str) -> Sequence[Candidate]:
        """The parent, if it can take such a task now."""

    def pass_on(self, request: Request, via: tuple[str, ...], cap: int) -> None:
        """Bid up to `cap` millionths, or raise Overloaded. Answer with the market's `returned`."""

    def take_back(self, request: Request) -> None: ...

    def complain(self, why_not: str) -> None:
        """Report why tasks are not passed on. It is called when the reason changes."""


class Market:
    def __init__(
        self, listing: Candidate, battery: accounts.Battery, changed: Callable[[], None]
    ) -> None:
        """`listing` is the node as its advert shows it. `changed` hears when its load may have."""
        self.auctioneer = Auctioneer(self, listing.slots, listing.queue_limit, listing.reserve)
        self.listing, self.battery = listing, battery
        self.typical_s = listing.services = dict(listing.services)
        self.parent: Parent | None = None
        self.draining = False
        #: The requests that have not ended, each with whether the parent has it.
        self.open: dict[Request, bool] = {}
        self.why_not_passed = ""
        self._changed = changed
        self._timed: set[str] = set()

    def admits(self, request: Request) -> bool:
        """Refuse a request that cannot be served here, which needs none of its input."""
        listing, service = self.listing, request.service
        if self.draining:
            refusal = "draining", "it is shutting down"
        elif service not in self.typical_s or service in listing.withdrawn:
            refusal = "no_service", listing.withdrawn.get(service, "not installed")
        elif request.version and not listing.has_version(service, request.version):
            refusal = "no_service", f"it does not have the version {request.version}"
        elif request.copy and not self.auctioneer.has_free_slot:
            refusal = "no_slot", "a copy takes only a free slot"
        else:
            return True
        self._refuse(request, *refusal)
        return False

    def offer(self, request: Request, now: float) -> None:
        if not self.admits(request):
            return
        self.open[request] = False
        request.round_trip_s = min(request.round_trip_s, _LONGEST_ROUND_TRIP_S)
        request.energy_j = accounts.energy_j(self.listing, request)
        if self.battery.allows(request.energy_j):
            self.auctioneer.offer(request, now)
            self._changed()
        else:
            self.turn_away(request, "full", "its energy is low")

    def bid(self, request: Request, terms: Terms, now: float) -> None:
        self.auctioneer.bid(request, terms, now)
        self._changed()

    def confirm(self, request: Request, now: float) -> None:
        self.auctioneer.confirm(request, now)
        self._changed()

    def withdraw(self, request: Request, now: float, *, if_waiting: bool = False) -> None:
        """End a request unanswered. With `if_waiting`, refuse it unless it has started."""
        if if_waiting:
            if self.auctioneer.give_way(request, now):
                self._refuse(request, "superseded", "a newer task of its stream replaced it")
                self._changed()
            return
        passed_on = self.open.pop(request, None)
        if passed_on and self.parent is not None:
            self.parent.take_back(request)
        elif passed_on is not None and request in self.auctioneer.running:
            request.session.stop(request)
        request.payload = b""
        self.release(request, now)

    def withdraw_all(self, requests: Iterable[Request], now: float) -> None:
        """Waiting requests go first, so that none of them starts in a slot that another frees."""
        for request in sorted(requests, key=self.auctioneer.running.__contains__):
            self.withdraw(request, now)

    def ran(
        self, request: Request, output: Any, receipt: Receipt, now: float, keep_slot: bool = False
    ) -> None:
        """Bill a result and deliver it. With `keep_slot`, the slot is taken until `release`."""
        service, compute_s = request.service, receipt.compute_s
        # All its other time here is waiting, so that none of it passes for the link's.
        here_s = now - max(request.arrived_at, request.input_at)
        receipt.wait_s = here_s - receipt.switch_s - compute_s
        if receipt.wait_s < _ROUNDING_S:
            receipt.wait_s = 0.0
        receipt.price = request.price
        receipt.charge = accounts.charge(request.price, request.energy_j)
        self.battery.used_j += compute_s * self.listing.power_w
        kept = _FADE if service in self._timed else 0.0
        self.typical_s[service] += (1 - kept) * (compute_s - self.typical_s[service])
        self._timed.add(service)
        del self.open[request]
        if not keep_slot:
            self.release(request, now)
        request.session.deliver(request, output, receipt)
        request.payload = b""

    def failed(self, request: Request, code: str, reason: str, now: float) -> None:
        self._refuse(request, code, reason)
        self.release(request, now)

    def release(self, request: Request, now: float) -> None:
        self.auctioneer.leave(request, now)
        self._changed()

    def returned(self, request: Request, output: Any, outcome: Receipt | FogwalkError) -> None:
        """The device pays the reserve price with the parent's charge on top, up to its bid."""
        if self.open.pop(request, None) is None:
            return
        if isinstance(outcome, FogwalkError):
            # Unless the task itself failed, the device may try elsewhere.
            own = isinstance(outcome, ServiceError | BadInput | NodeLost)
            code = outcome.code if own else "full"
            self._refuse(request, code, str(outcome))
            return
        surcharge = outcome.charge / accounts.MICRO / request.energy_j
        price = min(self.listing.reserve + surcharge, request.bid)
        receipt = Receipt(
            wait_s=outcome.total_s - outcome.compute_s,
            compute_s=outcome.compute_s,
            cpu_s=outcome.cpu_s,
            price=price,
            charge=accounts.charge(price, request.energy_j),
            forwarded=[outcome.node, *outcome.forwarded],
            version=outcome.version,
        )
        request.session.deliver(request, output, receipt)
        request.payload = b""

    # The auctioneer's driver.

    def ask(self, requests: list[Request]) -> None:
        for session, own in _by_session(requests).items():
            session.ask(own)

    def announce(self, invoiced: list[Request], lost: list[Request], price: float) -> None:
        winners, losers = _by_session(invoiced), _by_session(lost)
        for session in {**winners, **losers}:
            session.announce(winners[session], losers[session], price)

    def start(self, request: Request) -> None:
        request.session.start(request)

    def turn_away(self, request: Request, code: str, reason: str) -> None:
        parent = self.parent
        if code == "full" and parent is not None and request.forwardable and not request.copy:
            why_not = self._pass_on(request, parent)
            if not why_not:
                return
            if why_not != self.why_not_passed:
                parent.complain(why_not)
            self.why_not_passed, reason = why_not, f"{reason}, and {why_not}"
        self._refuse(request, code, reason)
        if code == "deadline":
            self._changed()

    def _pass_on(self, request: Request, parent: Parent) -> str:
        """Why not, if not."""
        via = (*request.via, self.listing.name)
        if len(via) > limits.HOPS:
            return f"the task has been passed on {limits.HOPS} times"
        above = parent.open_to(request.service)
        if not above or not above[0].has_version(request.service, request.version):
            return "its parent cannot take the task"
        if above[0].name in via:
            return f"its parents form a loop: {' > '.join([*via, above[0].name])}"
        self.open[request] = True
        try:
            parent.pass_on(request, via, accounts.charge(request.bid, request.energy_j))
        except Overloaded as error:
            return str(error)
        return ""

    def _refuse(self, request: Request, code: str, reason: str) -> None:
        self.open.pop(request, None)
        request.session.refuse(request, code, reason)
        request.payload = b""


def _by_session(requests: list[Request]) -> defaultdict[Session, list[Request]]:
    grouped: defaultdict[Session, list[Request]] = defaultdict(list)
    for request in requests:
        grouped[request.session].append(request)
    return grouped
