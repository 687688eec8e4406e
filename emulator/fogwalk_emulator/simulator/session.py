"""A simulated session: it carries a device's attempts to a node's market, and the answers back.

An attempt's `handle` is its `Passage` while it is under way, and so is its request's for good. The
device suspects the node by the daemon's own rule, from when something that it sends cannot pass.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from fogwalk.auction.request import Request
from fogwalk.dispatch import Attempt, Dispatcher, Receipt
from fogwalk.flow.liveness import BEAT_S, Liveness, Standing
from fogwalk.flow.payload import CHUNK_BYTES
from fogwalk.selection import Candidate
from fogwalk_emulator.simulator import wires
from fogwalk_emulator.simulator.measured import arrival_of
from fogwalk_emulator.simulator.node import SimulatedNode
from fogwalk_emulator.simulator.run import Run
from fogwalk_emulator.simulator.wires import Medium, Message, Wire
from fogwalk_emulator.world.links import Link

#: A message with no payload goes ahead of all that have one.
_FIRST = (-math.inf,)


class Sender(Protocol):
    """The device at a session's near end."""

    run: Run
    name: str
    dispatcher: Dispatcher

    def tell(self, method: Callable[..., Any], *arguments: Any) -> Any: ...

    def end_session(self, name: str, reason: str) -> None: ...


@dataclass(slots=True, eq=False)
class Passage:
    attempt: Attempt
    request: Request
    switch_s: float
    #: None until the session is ready.
    upload: Message | None = None
    upload_s: float = 0.0
    download: Message | None = None


def round_trip_s(link: Link) -> float:
    """What a short frame and its answer take on an idle link."""
    return 2 * link.delay_s + wires.HEADER_BITS * (1 / link.up_bps + 1 / link.down_bps)


class SimulatedSession:
    def __init__(self, device: Sender, node: SimulatedNode, candidate: Candidate) -> None:
        run = self._run = device.run
        self.candidate, self.node = candidate, node
        self.ready_at = 0.0
        self._device, self._clock, self._world = device, run.clock, run.world
        shared = self.node.medium if device.name in run.world.devices else None
        self.up = Wire(shared or Medium(run.clock, None), self._renew)
        self._down = Wire(shared or Medium(run.clock, None), self._renew)
        model = run.world.links[candidate.name]
        self._latency_s, self._jitter_s = model.delay_s, model.jitter_s
        self._liveness = Liveness()
        self._link: Link | None = None
        self._link_until = -math.inf
        self._round_trip_s = 2 * self._latency_s
        self._beating = self._closed = False

    # The device's side.

    def offer(self, attempt: Attempt) -> None:
        task, device = attempt.task, self._device
        request = Request(device.name, 0, 0, task.deadline_at, session=self, service=task.service)
        request.revise(device.dispatcher.terms(attempt))
        request.cycles, request.urgency = task.cycles, task.urgency
        request.input_bits = task.input_bits
        request.call, request.via = task.call, task.via
        request.copy, request.forwardable = attempt.copy, task.home is None
        request.frame = task.latest is not None
        attempt.ready_at = self.ready_at
        switch_s = max(0.0, self.ready_at - self._clock.now)
        attempt.handle = request.handle = passage = Passage(attempt, request, switch_s)
        self.node.coming[request] = None
        if switch_s:
            self._clock.after(switch_s, self._upload, passage)
        else:
            self._upload(passage)

    def withdraw(self, passage: Passage) -> None:
        passage.attempt.handle = None
        passage.attempt.sent = self._has_begun(passage.upload)
        self.node.coming.pop(passage.request, None)
        if passage.download is not None:
            self._down.take_back(passage.download)
        elif passage.upload is not None and not self.up.take_back(passage.upload):
            self._say(self.up, self.node.tell, self.node.market.withdraw, passage.request)

    def recall(self, passage: Passage) -> bool:
        if passage.attempt.uploaded_at is not None:
            self._say(self.up, self._give_way, passage.request)
        return not self._has_begun(passage.upload)

    def relink(self) -> None:
        """The walk has stepped to its next period."""
        self._link_until = self.up.until = self._down.until = -math.inf

    def close(self) -> None:
        self._closed, self.candidate.in_session = True, False
        for wire in (self.up, self._down):
            wire.take_back(*wire.messages)

    @property
    def suspected(self) -> bool:
        return self._liveness.standing is not Standing.HEARD

    def _has_begun(self, upload: Message | None) -> bool:
        return upload is not None and self.up.unsent_bits(upload) < upload.bits

    def _upload(self, passage: Passage) -> None:
        if passage.attempt.handle is passage:
            request = passage.request
            passage.upload = self._send(
                self.up, request, request.input_bits, self._arrived, passage
            )
            request.round_trip_s = self._round_trip_s
            if not self._beating:
                self._await_beat()

    def _asked(self, requests: list[Request]) -> None:
        device = self._device
        bids = [
            (passage.request, terms)
            for passage in _standing(requests)
            if (terms := device.tell(device.dispatcher.rebid, passage.attempt))
        ]
        self._say(self.up, self.node.take_bids, bids)

    def _awarded(self, invoiced: list[Request], lost: list[Request], price: float) -> None:
        device, node = self._device, self.node
        for passage in _standing(invoiced):
            self._say(self.up, node.tell, node.market.confirm, passage.request)
        for passage in _standing(lost):
            device.tell(device.dispatcher.outbid, passage.attempt, price)

    def _delivered(self, passage: Passage, receipt: Receipt, sent_at: float) -> None:
        attempt, device = passage.attempt, self._device
        if attempt.handle is not passage:
            return
        attempt.handle = None
        receipt.switch_s = passage.switch_s
        receipt.received_bits = arrival_of(attempt.task).output_bits
        if receipt.received_bits and passage.download:
            receipt.download_s = max(0.0, self._clock.now - sent_at - passage.download.delay_s)
        # The paper counts all the link's other time as the upload's, and the dispatcher cuts an
        # upload down to that.
        receipt.upload_s = passage.upload_s if self._world.timed else math.inf
        # Without these cycles it is freed at once, and not left to the collector.
        passage.request.handle = passage.upload = passage.download = None
        device.dispatcher.round_trip(self.node.name, self._round_trip_s, self._clock.now)
        device.tell(device.dispatcher.finished, attempt, b"", receipt)

    def _refused(self, request: Request, code: str, reason: str) -> None:
        for passage in _standing([request]):
            passage.attempt.handle = None
            self._device.tell(self._device.dispatcher.failed, passage.attempt, code, reason)

    # The node's side, which is the market's session.

    def ask(self, requests: list[Request]) -> None:
        self._say(self._down, self._asked, requests)

    def announce(self, invoiced: list[Request], lost: list[Request], price: float) -> None:
        self._say(self._down, self._awarded, invoiced, lost, price)

    def start(self, request: Request) -> None:
        attempt, node = request.handle.attempt, self.node
        if attempt.handle is request.handle and self._passable():
            self._device.dispatcher.started(attempt, self._clock.now)
        times_s = (0.0, 0.0) if attempt.task.chore else self._run.times_s(node.table, *request.call)
        node.compute(request, *times_s)

    def stop(self, request: Request) -> None:
        """The node finds that the request has gone when its time is up."""

    def deliver(self, request: Request, output: Any, receipt: Receipt) -> None:
        passage, bits = request.handle, arrival_of(request).output_bits
        rest = self._delivered, passage, receipt, self._clock.now
        passage.download = self._send(self._down, request, bits, *rest)

    def refuse(self, request: Request, code: str, reason: str) -> None:
        self._say(self._down, self._refused, request, code, reason)

    def _arrived(self, passage: Passage) -> None:
        attempt, now = passage.attempt, self._clock.now
        self.node.coming.pop(passage.request, None)
        travelled_s = passage.upload.delay_s if passage.upload else 0.0
        passage.upload_s = max(0.0, now - attempt.started_at - passage.switch_s - travelled_s)
        if attempt.handle is passage:
            self._device.dispatcher.uploaded(attempt, now)
        self.node.market.offer(passage.request, now)

    def _give_way(self, request: Request) -> None:
        self.node.market.withdraw(request, self._clock.now, if_waiting=True)

    # The link.

    def _say(self, wire: Wire, action: Callable[..., None], *arguments: Any) -> None:
        self._send(wire, None, 0, action, *arguments)

    def _send(
        self, wire: Wire, of: Request | None, bits: int, action: Callable[..., None], *rest: Any
    ) -> Message:
        """Messages are ranked as the daemon ranks them. The paper's link keeps them in order."""
        rank: tuple[float, ...] = _FIRST
        if of is not None and bits and self._world.timed:
            rank = -of.urgency, bits > 8 * CHUNK_BYTES
        delay_s = self._latency_s
        if self._jitter_s:
            delay_s += self._run.jitter.uniform(-self._jitter_s, self._jitter_s)
        if of is not None and wire is self.up:
            delay_s += self._run.measured.overhead_s(self._world, *of.call)
        message = Message(rank, bits or wires.HEADER_BITS, delay_s, action, rest)
        if not self._closed:
            wire.send(message)
        return message

    def _passable(self) -> Link | None:
        if self._clock.now >= self._link_until:
            sender, name, at_s = self._device.name, self.node.name, self._run.walk_s
            link = self._world.link_at(sender, name, at_s)
            self._link_until = self._world.next_change_s(sender, name, at_s)
            if link != self._link:
                self._link = link if link and link.up_bps and link.down_bps else None
                if self._link:
                    self._round_trip_s = round_trip_s(self._link)
        return self._link

    def _renew(self, wire: Wire) -> None:
        link = self._passable()
        wire.until = self._link_until
        wire.alone_bps = 0.0 if link is None else link.up_bps if wire is self.up else link.down_bps
        if link is None and wire is self.up:
            self._await_answer()

    def _await_beat(self) -> None:
        """Only a beat that may find the link changed is worth an event."""
        self._beating = self._link_until < math.inf
        if self._beating:
            beats = max(1, math.ceil((self._link_until - self._clock.now) / BEAT_S))
            self._clock.after(beats * BEAT_S, self._beat)

    def _beat(self) -> None:
        self._beating = False
        if self.candidate.in_flight and not self._closed:
            if not self._passable():
                self._await_answer()
            self._await_beat()

    def _await_answer(self) -> None:
        liveness = self._liveness
        if liveness.waiting_since == math.inf:
            liveness.sample(self._round_trip_s)
            liveness.waiting_since = self._clock.now
            self._clock.at(min(liveness.due_at, self._link_until), self._listen)

    def _listen(self) -> None:
        device, liveness, name = self._device, self._liveness, self.node.name
        if self._closed:
            return
        if self._passable():
            if liveness.hear(self._clock.now, still_waiting=False):
                device.tell(device.dispatcher.heard, name)
            return
        if liveness.worsen(self._clock.now):
            if liveness.standing is Standing.GONE:
                device.end_session(name, "it stayed silent")
                return
            doubted = liveness.standing is Standing.DOUBTED
            device.tell(device.dispatcher.doubt if doubted else device.dispatcher.silent, name)
        self._clock.at(min(liveness.due_at, self._link_until), self._listen)


def _standing(requests: list[Request]) -> Iterator[Passage]:
    """The passages of those requests that their device has not abandoned."""
    return (each.handle for each in requests if each.handle.attempt.handle is each.handle)
