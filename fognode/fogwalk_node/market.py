"""The asyncio driver of a node's auctioneer: it runs the winners, and passes overflow upward."""

import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fogwalk import selection
from fogwalk.auction import accounts, upward
from fogwalk.auction.auctioneer import Auctioneer, Request
from fogwalk.config import limits
from fogwalk.dispatch import Receipt, Task
from fogwalk.errors import Cancelled, FogwalkError, Overloaded
from fogwalk.offload.offloader import Offloader
from fogwalk.runtime.alarm import Alarm
from fogwalk.selection import Candidate
from fogwalk.wire import messages
from fogwalk.wire.messages import Message, Offer
from fogwalk.workers import Failure, Run, SessionWorkers

#: A bidder's claimed round trip stretches a round's deadline only this far.
_LONGEST_ROUND_TRIP_S = 1.0
#: A service's typical time follows about its last ten tasks.
_FADE = 0.9
log = logging.getLogger("fogwalk")


class Customer:
    """Whoever the node works for: a device's session, or load that is made on the node itself."""

    #: Only work that is paid for is worth a bid at the parent.
    pays = False

    def __init__(self, identity: str, workers: SessionWorkers) -> None:
        self.identity, self.workers = identity, workers
        self.orders: dict[str, Order] = {}

    def send(self, message: Message) -> None:
        pass

    def deliver(self, result: messages.Result, output: bytes) -> None:
        pass


@dataclass(slots=True, eq=False)
class Order:
    customer: Customer
    offer: Offer
    payload: bytes
    request: Request
    run: Run | None = None
    passed_on: Task | None = None


class Market:
    def __init__(
        self,
        listing: Candidate,
        withdrawn: dict[str, str],
        battery: accounts.Battery,
        hold_s: Callable[[Offer], float] | None,
        changed: Callable[[], None],
    ) -> None:
        """`listing` is the node as its advert shows it, and is kept up to date."""
        self.auctioneer = Auctioneer(self, listing.slots, listing.queue_limit, listing.reserve)
        self.listing, self.battery = listing, battery
        self.typical_s = listing.services = dict(listing.services)
        self.parent: Offloader | None = None
        self.draining = False
        self.held_bytes = 0
        self.open_orders = 0
        self._withdrawn, self._hold_s, self._changed = withdrawn, hold_s, changed
        self._timed: set[str] = set()
        self._numbers = itertools.count()
        self._last_refusal: str | None = None
        self._alarm = Alarm(self.auctioneer)

    def take(self, customer: Customer, offer: Offer, payload: bytes) -> None:
        request = Request(customer.identity, 0.0, 0.0, time.monotonic() + offer.timeout_s)
        request.revise(offer.terms).round_trip_s = min(offer.round_trip_s, _LONGEST_ROUND_TRIP_S)
        request.task = customer.orders[offer.id] = Order(customer, offer, payload, request)
        self.held_bytes += len(payload)
        self.open_orders += 1
        service = offer.service
        if self.draining:
            self.turn_away(request, "draining", "it is shutting down")
        elif service not in self.typical_s or service in self._withdrawn:
            self.turn_away(request, "no_service", self._withdrawn.get(service, "not installed"))
        else:
            request.energy_j = accounts.energy_j(
                self.listing, selection.Task(service, 0, offer.cycles)
            )
            if self.battery.allows(request.energy_j):
                self.tell(self.auctioneer.offer, request)
            else:
                self.turn_away(request, "full", "its energy is low")

    def withdraw(self, order: Order, *, if_waiting: bool = False) -> None:
        if if_waiting and not self.auctioneer.waiting(order.request):
            return
        self._close(order)
        if order.run is not None:
            order.run.cancel()
        if order.passed_on is not None and self.parent is not None:
            self.parent.abort(order.passed_on, Cancelled())
        if if_waiting:
            self._refuse(order, "superseded", "a newer task of its stream replaced it")
        self.tell(self.auctioneer.leave, order.request)

    def withdraw_all(self, customer: Customer) -> None:
        """Waiting orders go first, so that none of them starts in a slot that another frees."""
        for order in sorted(customer.orders.values(), key=lambda order: order.run is not None):
            if order.offer.id in customer.orders:
                self.withdraw(order)

    def tell(self, method: Callable[..., None], *arguments: Any) -> None:
        method(*arguments, time.monotonic())
        self._alarm.check()
        self._changed()

    def close(self) -> None:
        self._alarm.stop()

    # The auctioneer's driver.

    def ask(self, requests: list[Request]) -> None:
        for customer, orders in _by_customer(requests).items():
            customer.send(messages.Ask(ids=list(orders)))

    def announce(self, invoiced: list[Request], lost: list[Request], price: float) -> None:
        winners, losers = _by_customer(invoiced), _by_customer(lost)
        for customer in {**winners, **losers}:
            invoices = {key: request.price for key, request in winners[customer].items()}
            customer.send(messages.Award(invoices=invoices, lost=[*losers[customer]], price=price))

    def start(self, request: Request) -> None:
        order: Order = request.task
        offer = order.offer
        order.run = order.customer.workers.run(
            offer.service,
            order.payload,
            offer.cycles,
            lambda output, outcome: self._ran(order, output, outcome),
            self._hold_s(offer) if self._hold_s else 0.0,
        )

    def turn_away(self, request: Request, code: str, reason: str) -> None:
        order: Order = request.task
        self._changed()
        if code == "full" and self.parent is not None and order.customer.pays:
            why_not = self._pass_on(order, self.parent)
            if why_not is None:
                return
            if why_not != self._last_refusal:
                log.warning("cannot pass tasks upward: %s", why_not)
            self._last_refusal, reason = why_not, f"{reason}, and {why_not}"
        self._close(order)
        self._refuse(order, code, reason)

    def _pass_on(self, order: Order, parent: Offloader) -> str | None:
        offer, request = order.offer, order.request
        task = Task(offer.service, 8 * len(order.payload), offer.cycles, offer.urgency)
        task.id, task.payload = f"{offer.id:.180}~{next(self._numbers)}", order.payload
        task.via = (*offer.via, self.listing.name)
        if why_not := upward.refusal(parent.dispatcher, task, request):
            return why_not

        def done(task: Task, output: bytes, outcome: Receipt | FogwalkError) -> None:
            if order.customer.orders.get(offer.id) is not order:
                return
            self._close(order)
            if isinstance(outcome, Receipt):
                self._deliver(order, output, upward.receipt(request, outcome, self.listing.reserve))
            else:
                self._refuse(order, upward.code(outcome), str(outcome))

        try:
            parent.submit(task, done)
        except Overloaded as error:
            return str(error)
        order.passed_on = task
        return None

    def _ran(self, order: Order, output: bytes, outcome: Receipt | Failure) -> None:
        request, service = order.request, order.offer.service
        self._close(order)
        if isinstance(outcome, Receipt):
            # All its other time here is waiting, so that none of it passes for the link's.
            here_s = time.monotonic() - request.arrived_at
            outcome.wait_s = max(0.0, here_s - outcome.switch_s - outcome.compute_s)
            outcome.price = request.price
            outcome.charge = accounts.charge(request.price, request.energy_j)
            self._deliver(order, output, outcome)
            self.battery.used_j += outcome.compute_s * self.listing.power_w
            kept = _FADE if service in self._timed else 0.0
            self.typical_s[service] += (1 - kept) * (outcome.compute_s - self.typical_s[service])
            self._timed.add(service)
        else:
            self._refuse(order, *outcome)
        self.tell(self.auctioneer.leave, request)

    def _deliver(self, order: Order, output: bytes, receipt: Receipt) -> None:
        result = messages.Result(
            id=order.offer.id,
            setup_s=receipt.switch_s,
            setup_parts_s=receipt.switch_parts_s,
            warm=receipt.warm,
            wait_s=receipt.wait_s,
            compute_s=receipt.compute_s,
            cpu_s=receipt.cpu_s,
            price=receipt.price,
            charge=receipt.charge,
            forwarded=receipt.forwarded,
        )
        order.customer.deliver(result, output)

    def _refuse(self, order: Order, code: str, reason: str) -> None:
        order.customer.send(messages.Refusal(id=order.offer.id, code=code, reason=reason))

    def _close(self, order: Order) -> None:
        del order.customer.orders[order.offer.id]
        self.held_bytes -= len(order.payload)
        self.open_orders -= 1
        # The order and its request point at each other, and must not keep the payload meanwhile.
        order.payload = b""
        if order.run is not None:
            order.run.payload = b""

    def has_room_for(self, customer: Customer, payload_bytes: int) -> bool:
        """No one customer may fill the node's memory."""
        total = self.held_bytes + payload_bytes
        if total <= limits.PENDING_BYTES:
            return True
        own = sum(len(order.payload) for order in customer.orders.values()) + payload_bytes
        return total <= limits.NODE_BYTES and own <= limits.PENDING_BYTES


def _by_customer(requests: list[Request]) -> defaultdict[Customer, dict[str, Request]]:
    grouped: defaultdict[Customer, dict[str, Request]] = defaultdict(dict)
    for request in requests:
        grouped[request.task.customer][request.task.offer.id] = request
    return grouped
