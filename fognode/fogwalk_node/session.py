"""A node's side of one device's session: its requests, from the offer to the result.

The session outlives its connections. Its workers end with it.
"""

import math
import time
from collections.abc import Callable
from typing import Any, Protocol

from fogwalk.auction.market import Market
from fogwalk.auction.receipt import Receipt
from fogwalk.auction.request import Request
from fogwalk.errors import ProtocolError
from fogwalk.fleet.credentials import Peer
from fogwalk.flow.channel import Channel
from fogwalk.flow.liveness import Standing
from fogwalk.flow.payload import Buffer, Payload, Room, drop
from fogwalk.flow.window import PROMPT_BPS
from fogwalk.runtime.alarm import Alarm
from fogwalk.wire import messages
from fogwalk.wire.fields import Message, encode, sendable
from fogwalk.wire.transport import Connection
from fogwalk_node.market import Runner, start

#: The device is told of a task that has run this long. Most end sooner, and cost no message.
_STARTED_S = 0.05


class Owner(Protocol):
    market: Market
    room: Room
    idle_s: float

    def on_message(self, session: "Session", message: Any) -> None:
        """One that is about no request."""

    def on_change(self) -> None:
        """A session may have become idle."""

    def end(self, session: "Session", reason: str, *, fault: bool = False) -> None: ...


class Session:
    now = staticmethod(time.monotonic)

    def __init__(self, owner: Owner, token: bytes, peer: Peer, runner: Runner) -> None:
        self.token, self.peer, self.identity = token, peer, f"{peer.role}.{peer.name}"
        self.requests: dict[int, Request] = {}
        self.channel = Channel(self._on_message, owner.room, owner.room, self)
        self.connection: Connection | None = None
        self.connections = -1
        self.used_at = time.monotonic()
        #: When a result last went out that no statement has yet covered.
        self.owed_at: float | None = None
        self._owner, self._market, self._runner = owner, owner.market, runner
        self._credits: dict[int, Callable[[int], None]] = {}
        self._chores: set[int] = set()
        self._inputs: dict[int, Payload] = {}
        self._begun: list[int] = []
        self._holding = False
        self._begun_due_at, self._over = math.inf, False
        self._alarm = Alarm(self)
        self.rearm = self._alarm.check

    @property
    def busy(self) -> bool:
        return bool(self.requests) or self._holding or self.channel.in_transfer

    @property
    def wake_at(self) -> float:
        idle_at = self.used_at + self._owner.idle_s
        return math.inf if self._over else min(self.channel.wake_at, self._begun_due_at, idle_at)

    def tick(self, now: float) -> None:
        if now >= self._begun_due_at:
            if ids := [key for key in self._begun if key in self.requests]:
                self.send(messages.Started(ids))
            self._begun, self._begun_due_at = [], math.inf
        if self._holding and not self.requests and not self._runner.holds_objects:
            self._holding = False
            self.send(messages.Released())
            self.channel.watch(0.0)
        self.channel.tick(now)
        if now >= self.used_at + self._owner.idle_s:
            if self.busy:
                self.used_at = now
            else:
                self._owner.end(self, "it is idle")
        self._owner.on_change()

    def on_standing(self, standing: Standing) -> None:
        if standing is Standing.GONE:
            self._owner.end(self, "its lease ran out")

    def send(self, message: Message) -> None:
        self.channel.send(encode(message))

    def attach(self, connection: Connection, welcome: messages.Welcome, received: int) -> None:
        if self.connection is not None:
            self.connection.close()
        self.connection, connection.on_lost = connection, self._on_connection_lost
        connection.on_frame = self.channel.receive
        connection.on_part = lambda: self.channel.hear(midway=True)
        connection.write(encode(welcome))
        self.channel.attach(connection.write, received)
        self.rearm()

    def close(self, reason: str) -> None:
        self.send(messages.Bye(reason))
        self._over = True
        self._alarm.stop()
        if self.connection is not None:
            self.connection.close(flush=self.channel.liveness.standing < Standing.SILENT)
        requests = list(self.requests.values())
        self._market.withdraw_all(requests, time.monotonic())
        for request in requests:
            self._forget(request)
        self.channel.close()
        self._runner.close()

    # The market's way to the device.

    def ask(self, requests: list[Request]) -> None:
        self.send(messages.Ask([request.id for request in requests]))

    def announce(self, invoiced: list[Request], lost: list[Request], price: float) -> None:
        invoices = {request.id: request.price for request in invoiced}
        self.send(messages.Award(invoices, [request.id for request in lost], price))

    def start(self, request: Request) -> None:
        start(self._market, self._runner, request)
        if not self._begun:
            self._begun_due_at = request.started_at + _STARTED_S
            self.rearm()
        self._begun.append(request.id)

    def stop(self, request: Request) -> None:
        request.handle.cancel()

    def refuse(self, request: Request, code: str, reason: str) -> None:
        self.send(messages.Refusal(request.id, code, sendable(reason)))
        self._forget(request)

    def item(self, request: Request, item: Buffer | Payload, credit: Callable[[int], None]) -> None:
        self._credits[request.id] = credit
        self.channel.send(encode(messages.Item(request.id)), item, request.urgency)

    def deliver(self, request: Request, output: Buffer | Payload, receipt: Receipt) -> None:
        result = messages.Result(
            request.id,
            receipt.switch_s,
            receipt.switch_parts_s,
            receipt.warm,
            receipt.wait_s,
            receipt.compute_s,
            receipt.cpu_s,
            receipt.price,
            receipt.charge,
            tuple(receipt.forwarded),
            receipt.version,
        )
        self.channel.send(encode(result), output, request.urgency, None, request.id in self._chores)
        self._forget(request)
        self.owed_at = self.used_at
        if isinstance(output, Payload) and self.channel.window.rate_bps < PROMPT_BPS:
            output.gather()  # So that the worker and its slot do not wait for the link.

    def _on_message(self, data: bytes, payload: Buffer | Payload) -> None:
        message, market, now = messages.to_node(data), self._market, time.monotonic()
        if isinstance(message, messages.Offer) and not self._over:
            self._on_offer(message, payload, now)
            return
        drop(payload)
        match message:
            case messages.Withdraw() if request := self.requests.get(message.id):
                market.withdraw(request, now, if_waiting=message.if_waiting)
                if not message.if_waiting:
                    self._forget(request)
            case messages.Bids():
                for key, terms in message.terms.items():
                    if request := self.requests.get(key):
                        market.bid(request, terms, now)
            case messages.Confirm():
                for key in message.ids:
                    if request := self.requests.get(key):
                        market.confirm(request, now)
            case messages.More() if credit := self._credits.get(message.id):
                credit(message.amount)
            case messages.Prepare() if message.service in market.typical_s and not market.draining:
                self.used_at = now
                self._runner.prepare(message.service)
            case _:
                self._owner.on_message(self, message)

    def _on_offer(self, offer: messages.Offer, payload: Buffer | Payload, now: float) -> None:
        if offer.id in self.requests:
            raise ProtocolError("it repeats a task's id")
        request = Request(self.identity, 0.0, 0.0, now + offer.timeout_s, session=self)
        request.revise(offer.terms).round_trip_s = offer.round_trip_s
        request.id, request.service, request.via = offer.id, offer.service, offer.via
        request.cycles, request.urgency, request.call = offer.cycles, offer.urgency, offer.call
        request.payload, request.input_bits = payload, 8 * len(payload)
        request.label, request.version, request.object_id = (
            offer.label,
            offer.version,
            offer.object_id,
        )
        request.copy, request.frame = offer.copy, offer.frame
        request.forwardable = offer.forwardable
        self.requests[offer.id], self.used_at = request, now
        if offer.chore:
            self._chores.add(offer.id)
        self.channel.watch(math.inf)
        if not isinstance(payload, Payload):
            self._owner.room.free -= len(payload)
            self._market.offer(request, now)
            return
        self._inputs[offer.id] = payload
        if not self._market.admits(request):
            return
        # A slot is not held during an upload, unless that is quick or there is no room to hold it.
        gathering = not offer.prompt and payload.gather()

        def arrived() -> None:
            request.input_at = time.monotonic()
            if gathering and payload.whole:
                self._market.offer(request, request.input_at)

        payload.then(arrived)
        if not gathering:
            self._market.offer(request, now)

    def _forget(self, request: Request) -> None:
        if self.requests.pop(request.id, None) is None:
            return
        self._credits.pop(request.id, None)
        self._chores.discard(request.id)
        self.used_at = time.monotonic()
        if (payload := self._inputs.pop(request.id, None)) is None:
            self._owner.room.free += request.input_bits // 8
        else:
            payload.drop()
        self._holding |= bool(request.object_id)
        if not self.requests and not self._holding:
            self.channel.watch(0.0)

    def _on_connection_lost(self, error: Exception | None) -> None:
        self.connection = None
        self.channel.detach()
        if isinstance(error, ProtocolError):
            self._owner.end(self, str(error), fault=True)
