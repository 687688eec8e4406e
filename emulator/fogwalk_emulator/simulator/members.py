"""The simulator's drivers: they join dispatchers and auctioneers by modelled links."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from fogwalk.auction import accounts, upward
from fogwalk.auction.auctioneer import Auctioneer, Request
from fogwalk.auction.base import Terms
from fogwalk.config import limits
from fogwalk.dispatch import Device, Dispatcher, Hardware, Receipt, Task
from fogwalk.errors import FogwalkError
from fogwalk.selection import Candidate
from fogwalk_emulator.results import Case
from fogwalk_emulator.simulator.clock import Alarm, Clock, Wire, round_trip_s
from fogwalk_emulator.world import roles, workload
from fogwalk_emulator.world.world import World


@dataclass
class Stage:
    """What the members of one run share."""

    world: World
    case: Case
    switch_cost: Callable[[], float]
    rng: random.Random
    #: In the paper only a change of node costs. A measured run also paid for its first session.
    first_session_costs: bool
    clock: Clock = field(default_factory=Clock)
    nodes: "dict[str, Seller]" = field(default_factory=dict)
    period: int = 0


@dataclass(eq=False)
class Errand:
    """A task's owner: the task as the workload drew it, and who waits for its end."""

    device: str
    draw: workload.Draw
    done: Callable[[Receipt | FogwalkError], None]


@dataclass(eq=False)
class Attempt:
    buyer: "Buyer"
    task: Task
    errand: Errand
    seller: "Seller"
    request: Request
    switch_s: float
    passed_on: Task | None = None


class Buyer:
    """A device, or a node towards its parent."""

    def __init__(self, stage: Stage, name: str, device: Device) -> None:
        world, case = stage.world, stage.case
        self.stage, self.name = stage, name
        if name in world.nodes:
            case = case._replace(policy=upward.PARENT_POLICY)
        policy, bidder = roles.policy(world, case, name), roles.bidder(world, case, name)
        self.dispatcher = Dispatcher(self, policy, bidder, device)
        self.known: dict[str, Candidate] = {}
        self._alarm = Alarm(stage.clock, self.dispatcher)
        self._attempts: dict[Task, Attempt] = {}
        self._keeps_sessions = world.scenario.keep_sessions or name in world.nodes
        self._ready_at: dict[str, float] = {}
        self._wires: defaultdict[str, list[Wire]] = defaultdict(
            lambda: [Wire(stage.clock, stage.rng, up=up) for up in (False, True)]
        )

    def tell(self, method: Callable[..., Any], *arguments: Any) -> Any:
        answer = method(*arguments, self.stage.clock.now)
        self._alarm.check()
        return answer

    def see(self, names: list[str]) -> None:
        world, before = self.stage.world, self.known
        self.known = {n: before.get(n) or roles.candidate(world, world.nodes[n]) for n in names}
        for name, node in self.known.items():
            node.rssi_dbm = world.rssi_dbm(name, self.stage.period)
            self.stage.nodes[name].listeners[self] = node
        if list(before) != names:
            self.tell(self.dispatcher.set_nodes, self.known.values())
        for name in sorted(before.keys() - self.known.keys()):
            del self.stage.nodes[name].listeners[self]
            self.tell(self.dispatcher.lose, name, "it left range")

    def send(self, attempt: Attempt, bits: float, *call: Any, up: bool) -> None:
        name = attempt.seller.table.name
        self._wires[name][up].send(self.stage.world.link(name, self.stage.period), bits, *call)

    def reply(self, attempt: Attempt, bits: float, method: Callable[..., None], *rest: Any) -> None:
        """Carry a node's message here, and act on it unless the attempt was abandoned."""

        def arrive() -> None:
            if self._attempts.get(attempt.task) is attempt:
                method(attempt, *rest)

        self.send(attempt, bits, arrive, up=False)

    def on_result(self, attempt: Attempt, receipt: Receipt) -> None:
        world = self.stage.world
        link = world.link(attempt.seller.table.name, self.stage.period)
        receipt.switch_s, receipt.download_s = attempt.switch_s, world.transfer_s(link)[1]
        del self._attempts[attempt.task]
        self.tell(self.dispatcher.finished, attempt.task, b"", receipt)

    def on_refusal(self, attempt: Attempt, code: str, reason: str) -> None:
        del self._attempts[attempt.task]
        self.tell(self.dispatcher.failed, attempt.task, code, reason)

    def on_ask(self, attempts: list[Attempt]) -> None:
        bids = [
            (attempt.request, terms)
            for attempt in self._standing(attempts)
            if (terms := self.tell(self.dispatcher.rebid, attempt.task))
        ]
        self.send(attempts[0], 0, attempts[0].seller.take_bids, bids, up=True)

    def on_award(self, attempts: list[Attempt], winners: list[Request], price: float) -> None:
        for attempt in self._standing(attempts):
            seller, request = attempt.seller, attempt.request
            if request in winners:
                self.send(attempt, 0, seller.tell, seller.auctioneer.confirm, request, up=True)
            else:
                self.tell(self.dispatcher.outbid, attempt.task, price)

    def _standing(self, attempts: list[Attempt]) -> Iterator[Attempt]:
        return (attempt for attempt in attempts if self._attempts.get(attempt.task) is attempt)

    def offer(self, task: Task) -> None:
        node, stage = task.node, self.stage
        assert node is not None
        now = stage.clock.now
        if not node.in_session:
            cost_s = stage.switch_cost() if self._ready_at or stage.first_session_costs else 0.0
            node.in_session, self._ready_at[node.name] = True, now + cost_s
        for other in () if self._keeps_sessions else self.known.values():
            other.in_session &= other.in_flight > 0
        request = Request(self.name, 0, accounts.energy_j(node, task), task.deadline_at)
        request.revise(self.dispatcher.terms(task))
        request.round_trip_s = round_trip_s(stage.world.link(node.name, stage.period))
        switch_s = max(0.0, self._ready_at[node.name] - now)
        attempt = Attempt(self, task, task.owner, stage.nodes[node.name], request, switch_s)
        self._attempts[task] = request.task = attempt

        def upload() -> None:
            if self._attempts.get(task) is attempt:
                self.send(attempt, task.input_bits, attempt.seller.receive, attempt, up=True)

        stage.clock.after(switch_s, upload)

    def withdraw(self, task: Task) -> None:
        if attempt := self._attempts.pop(task, None):
            self.send(attempt, 0, attempt.seller.drop, attempt, up=True)

    def recall(self, task: Task) -> bool:
        raise AssertionError("a scenario's tasks belong to no stream")

    def run_locally(self, task: Task) -> None:
        device = self.dispatcher.device
        run_s = self.stage.world.work(task.cycles or 0) / device.hardware.speed_hz

        def done() -> None:
            if task in device.running:
                self.tell(self.dispatcher.finished, task, b"", Receipt(compute_s=run_s))

        self.stage.clock.after(run_s, done)

    def post(self, task: Task, receipt: Receipt, own: int) -> None:
        if receipt.node in self.stage.nodes:
            self.stage.nodes[receipt.node].earned += receipt.charge

    def end(self, task: Task, output: bytes, outcome: Receipt | FogwalkError) -> None:
        self.stage.clock.after(0, task.owner.done, outcome)

    def complain(self, error: FogwalkError) -> None:
        raise error


class Seller:
    """A node."""

    def __init__(self, stage: Stage, name: str) -> None:
        self.stage = stage
        self.table = table = stage.world.nodes[name]
        self.auctioneer = Auctioneer(self, table.slots, table.queue_limit, table.reserve)
        self.battery = accounts.Battery(table.energy_j)
        sender = Device(Hardware(send_power_w=table.send_power_w), battery=self.battery)
        self.parent = Buyer(stage, name, sender) if table.parent else None
        self.listeners: dict[Buyer, Candidate] = {}
        self.earned = 0
        self._alarm = Alarm(stage.clock, self.auctioneer)
        self._advert_at = -math.inf

    def tell(self, method: Callable[..., None], *arguments: Any) -> None:
        clock = self.stage.clock
        method(*arguments, clock.now)
        self._alarm.check()
        if self._advert_at < clock.now:
            self._advert_at = max(clock.now, self._advert_at + limits.ADVERT_GAP_S)
            clock.after(self._advert_at - clock.now, self._advertise)

    def receive(self, attempt: Attempt) -> None:
        if self.battery.allows(attempt.request.energy_j):
            self.tell(self.auctioneer.offer, attempt.request)
        else:
            self.turn_away(attempt.request, "full", "its energy is low")

    def drop(self, attempt: Attempt) -> None:
        self.tell(self.auctioneer.leave, attempt.request)
        if attempt.passed_on and self.parent:
            self.parent.tell(self.parent.dispatcher.abort, attempt.passed_on, FogwalkError())

    def take_bids(self, bids: list[tuple[Request, Terms]]) -> None:
        for request, terms in bids:
            self.tell(self.auctioneer.bid, request, terms)

    def ask(self, requests: list[Request]) -> None:
        for buyer, attempts in _by_buyer(requests).items():
            buyer.send(attempts[0], 0, buyer.on_ask, attempts, up=False)

    def announce(self, invoiced: list[Request], lost: list[Request], price: float) -> None:
        for buyer, attempts in _by_buyer([*invoiced, *lost]).items():
            buyer.send(attempts[0], 0, buyer.on_award, attempts, invoiced, price, up=False)

    def start(self, request: Request) -> None:
        world, table, attempt = self.stage.world, self.table, request.task
        if isinstance(attempt, workload.Draw):
            run_s = attempt.cycles / table.clock_hz
            self.stage.clock.after(run_s, self.tell, self.auctioneer.leave, request)
            return
        number, _, cycles, _ = attempt.errand.draw
        luck = workload.luck(world.seed, attempt.errand.device, number)
        held_s = workload.wait_s(table, number, cycles, luck)
        receipt = Receipt(
            wait_s=request.started_at - request.arrived_at + held_s,
            compute_s=world.work(cycles) / table.clock_hz,
            price=request.price,
            charge=accounts.charge(request.price, request.energy_j),
        )

        def done() -> None:
            if request in self.auctioneer.running:
                self.battery.used_j += receipt.compute_s * table.power_w
                self.tell(self.auctioneer.leave, request)
                attempt.buyer.reply(attempt, world.output_bits, attempt.buyer.on_result, receipt)

        self.stage.clock.after(held_s + receipt.compute_s, done)

    def turn_away(self, request: Request, code: str, reason: str) -> None:
        attempt, parent = request.task, self.parent
        if isinstance(attempt, workload.Draw):
            return
        buyer = attempt.buyer

        def done(outcome: Receipt | FogwalkError) -> None:
            if isinstance(outcome, FogwalkError):
                buyer.reply(attempt, 0, buyer.on_refusal, upward.code(outcome), str(outcome))
            else:
                receipt = upward.receipt(request, outcome, self.table.reserve)
                buyer.reply(attempt, self.stage.world.output_bits, buyer.on_result, receipt)

        if code == "full" and parent is not None:
            below = attempt.task
            task = Task(below.service, below.input_bits, below.cycles, below.urgency)
            task.via = (*below.via, self.table.name)
            task.owner = Errand(attempt.errand.device, attempt.errand.draw, done)
            if upward.refusal(parent.dispatcher, task, request) is None:
                attempt.passed_on = task
                parent.tell(parent.dispatcher.submit, task)
                return
        buyer.reply(attempt, 0, buyer.on_refusal, code, reason)

    def _advertise(self) -> None:
        for node in self.listeners.values():
            node.queue = max(0, self.auctioneer.queue - node.in_flight)


def _by_buyer(requests: list[Request]) -> dict[Buyer, list[Attempt]]:
    """As on a real connection, one frame covers all of a buyer's requests."""
    groups: defaultdict[Buyer, list[Attempt]] = defaultdict(list)
    for request in requests:
        groups[request.task.buyer].append(request.task)
    return groups
