"""The simulator's drivers: they join dispatchers and markets by modelled links.

A task's `call` is its device's name and its draw, and its `owner` is called with its outcome. An
attempt's `handle` is its request while it is under way, and a request's `handle` is its attempt.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fogwalk.auction import accounts
from fogwalk.auction.base import Terms
from fogwalk.auction.market import PARENT_POLICY, Market
from fogwalk.auction.request import Request
from fogwalk.config import limits
from fogwalk.dispatch import Attempt, Device, Dispatcher, Hardware, Receipt, Task
from fogwalk.errors import Cancelled, FogwalkError
from fogwalk.selection import Candidate
from fogwalk_emulator.results import Case
from fogwalk_emulator.simulator.clock import Alarm, Clock, Wire, round_trip_s
from fogwalk_emulator.world import roles, workload
from fogwalk_emulator.world.world import World


@dataclass
class Run:
    """What the members of one run share."""

    world: World
    case: Case
    switch_cost: Callable[[], float]
    rng: random.Random
    #: In the paper only a change of node costs. A measured run also paid for its first session.
    first_session_costs: bool
    clock: Clock = field(default_factory=Clock)
    nodes: "dict[str, SimulatedNode]" = field(default_factory=dict)
    period: int = 0


class SimulatedSession:
    """The link between a device and a node. It is the market's session too."""

    def __init__(self, device: "SimulatedDevice", node: "SimulatedNode") -> None:
        self._run, self._device, self._node = device.run, device, node
        self._wires = [Wire(self._run.clock, self._run.rng, up=up) for up in (False, True)]
        self.ready_at = 0.0

    def send(self, bits: float, *call: Any, up: bool) -> None:
        self._wires[up].send(self._run.world.link(self._node.name, self._run.period), bits, *call)

    def ask(self, requests: list[Request]) -> None:
        self.send(0, self._asked, requests, up=False)

    def announce(self, invoiced: list[Request], lost: list[Request], price: float) -> None:
        self.send(0, self._awarded, invoiced, lost, price, up=False)

    def start(self, request: Request) -> None:
        world, table = self._run.world, self._node.table
        device, (number, _, cycles, _) = request.call
        held_s = workload.wait_s(table, number, cycles, workload.luck(world.seed, device, number))
        self._node.compute(request, held_s, world.work(cycles) / table.clock_hz)

    def stop(self, request: Request) -> None:
        """`compute` finds that the request has gone."""

    def deliver(self, request: Request, output: Any, receipt: Receipt) -> None:
        self.send(self._run.world.output_bits, self._delivered, request, receipt, up=False)

    def refuse(self, request: Request, code: str, reason: str) -> None:
        self.send(0, self._refused, request, code, reason, up=False)

    def _asked(self, requests: list[Request]) -> None:
        device = self._device
        bids = [
            (attempt.handle, terms)
            for attempt in _standing(requests)
            if (terms := device.tell(device.dispatcher.rebid, attempt))
        ]
        self.send(0, self._node.take_bids, bids, up=True)

    def _awarded(self, invoiced: list[Request], lost: list[Request], price: float) -> None:
        device, node = self._device, self._node
        for attempt in _standing(invoiced):
            self.send(0, node.tell, node.market.confirm, attempt.handle, up=True)
        for attempt in _standing(lost):
            device.tell(device.dispatcher.outbid, attempt, price)

    def _delivered(self, request: Request, receipt: Receipt) -> None:
        world, device = self._run.world, self._device
        for attempt in _standing([request]):
            receipt.switch_s = request.id
            receipt.download_s = world.transfer_s(world.link(attempt.place, self._run.period))[1]
            # The dispatcher cuts the upload down to what is left of the delay.
            receipt.upload_s, receipt.received_bits = math.inf, world.output_bits
            attempt.handle = None
            device.tell(device.dispatcher.finished, attempt, b"", receipt)

    def _refused(self, request: Request, code: str, reason: str) -> None:
        for attempt in _standing([request]):
            attempt.handle = None
            self._device.tell(self._device.dispatcher.failed, attempt, code, reason)


class SimulatedDevice:
    """A device, or a node towards its parent."""

    def __init__(self, run: Run, name: str, device: Device) -> None:
        world, case = run.world, run.case
        self.run, self.name = run, name
        if name in world.nodes:
            case = case._replace(policy=PARENT_POLICY)
        policy, bidder = roles.policy(world, case, name), roles.bidder(world, case, name)
        self.dispatcher = Dispatcher(self, policy, bidder, device)
        self.known: dict[str, Candidate] = {}
        self._alarm = Alarm(run.clock, self.dispatcher)
        self._keeps_sessions = world.scenario.keep_sessions or name in world.nodes
        self._sessions: dict[str, SimulatedSession] = {}

    def tell(self, method: Callable[..., Any], *arguments: Any) -> Any:
        answer = method(*arguments, self.run.clock.now)
        self._alarm.check()
        return answer

    def see(self, names: list[str]) -> None:
        world, before = self.run.world, self.known
        self.known = {n: before.get(n) or roles.candidate(world, world.nodes[n]) for n in names}
        for name, node in self.known.items():
            node.rssi_dbm = world.rssi_dbm(name, self.run.period)
            self.run.nodes[name].listeners[self] = node
        if list(before) != names:
            self.tell(self.dispatcher.set_nodes, self.known.values())
        for name in sorted(before.keys() - self.known.keys()):
            del self.run.nodes[name].listeners[self]
            self.tell(self.dispatcher.lose, name, "it left range")

    def offer(self, attempt: Attempt) -> None:
        task, node, run = attempt.task, attempt.node, self.run
        assert node is not None
        self.prepare(node, task.service)
        for other in () if self._keeps_sessions else self.known.values():
            other.in_session &= other.in_flight > 0
        session, there = self._sessions[node.name], run.nodes[node.name]
        request = Request(self.name, 0, 0, task.deadline_at, session=session, handle=attempt)
        request.revise(self.dispatcher.terms(attempt))
        request.round_trip_s = round_trip_s(run.world.link(node.name, run.period))
        request.service, request.cycles, request.urgency = task.service, task.cycles, task.urgency
        request.input_bits, request.call, request.via = task.input_bits, task.call, task.via
        request.copy, request.forwardable = attempt.copy, task.home is None
        # Nothing here needs an id, so it carries the switching cost to the receipt.
        request.id = switch_s = max(0.0, session.ready_at - run.clock.now)
        attempt.handle = request

        def upload() -> None:
            if attempt.handle is request:
                session.send(task.input_bits, there.tell, there.market.offer, request, up=True)

        run.clock.after(switch_s, upload)

    def prepare(self, node: Candidate, service: str) -> None:
        if not node.in_session:
            run, sessions = self.run, self._sessions
            cost_s = run.switch_cost() if sessions or run.first_session_costs else 0.0
            if node.name not in sessions:
                sessions[node.name] = SimulatedSession(self, run.nodes[node.name])
            node.in_session, sessions[node.name].ready_at = True, run.clock.now + cost_s

    def withdraw(self, attempt: Attempt) -> None:
        request, attempt.handle = attempt.handle, None
        if request is not None:
            node = self.run.nodes[attempt.place]
            request.session.send(0, node.tell, node.market.withdraw, request, up=True)

    def recall(self, attempt: Attempt) -> bool:
        raise AssertionError("a scenario's tasks belong to no stream")

    def run_locally(self, attempt: Attempt) -> None:
        device = self.dispatcher.device
        run_s = self.run.world.work(attempt.task.cycles or 0) / device.hardware.speed_hz

        def done() -> None:
            if attempt in device.running:
                self.tell(self.dispatcher.finished, attempt, b"", Receipt(compute_s=run_s))

        self.run.clock.after(run_s, done)

    def post(self, attempt: Attempt, receipt: Receipt, own: int) -> None:
        if receipt.node in self.run.nodes:
            self.run.nodes[receipt.node].earned += receipt.charge

    def end(self, task: Task, output: Any, outcome: Receipt | FogwalkError) -> None:
        self.run.clock.after(0, task.owner, outcome)

    def complain(self, error: FogwalkError) -> None:
        raise error


class SimulatedNode:
    """A node. With a parent, it is its market's way there too."""

    def __init__(self, run: Run, name: str) -> None:
        self.run, self.name = run, name
        self.table = table = run.world.nodes[name]
        battery = accounts.Battery(table.energy_j)
        self.market = Market(roles.candidate(run.world, table), battery, self._changed)
        self.background = roles.Background(
            lambda request: self.compute(request, 0.0, (request.cycles or 0) / table.clock_hz)
        )
        self.upward: SimulatedDevice | None = None
        if table.parent:
            sender = Device(Hardware(send_power_w=table.send_power_w), battery=battery)
            self.upward, self.market.parent = SimulatedDevice(run, name, sender), self
        self.listeners: dict[SimulatedDevice, Candidate] = {}
        self.earned = 0
        self._alarm = Alarm(run.clock, self.market.auctioneer)
        self._advert_at = -math.inf
        self._passed_on: dict[Request, Task] = {}

    def tell(self, method: Callable[..., None], *arguments: Any) -> None:
        method(*arguments, self.run.clock.now)

    def take_bids(self, bids: list[tuple[Request, Terms]]) -> None:
        for request, terms in bids:
            self.tell(self.market.bid, request, terms)

    def compute(self, request: Request, held_s: float, compute_s: float) -> None:
        def done() -> None:
            if request in self.market.open:
                self.tell(self.market.ran, request, b"", Receipt(compute_s=compute_s))

        self.run.clock.after(held_s + compute_s, done)

    def open_to(self, service: str) -> Sequence[Candidate]:
        assert self.upward is not None
        return self.upward.dispatcher.reach.open_to(service)

    def pass_on(self, request: Request, via: tuple[str, ...], cap: int) -> None:
        def done(outcome: Receipt | FogwalkError) -> None:
            del self._passed_on[request]
            self.market.returned(request, b"", outcome)

        assert self.upward is not None
        task = Task.from_request(request, via, cap)
        task.owner = done
        self.upward.tell(self.upward.dispatcher.submit, task)
        self._passed_on[request] = task

    def take_back(self, request: Request) -> None:
        assert self.upward is not None
        self.upward.tell(self.upward.dispatcher.abort, self._passed_on[request], Cancelled())

    def complain(self, why_not: str) -> None:
        """The rows show it, as refusals."""

    def _changed(self) -> None:
        clock = self.run.clock
        self._alarm.check()
        if self._advert_at < clock.now:
            self._advert_at = max(clock.now, self._advert_at + limits.ADVERT_GAP_S)
            clock.after(self._advert_at - clock.now, self._advertise)

    def _advertise(self) -> None:
        for node in self.listeners.values():
            node.queue = max(0, self.market.auctioneer.queue - node.in_flight)


def _standing(requests: list[Request]) -> Iterator[Attempt]:
    """The attempts of those requests that their device has not abandoned."""
    return (request.handle for request in requests if request.handle.handle is request)
