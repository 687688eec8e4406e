"""A node's side of each device's connection. A session's workers end with it."""

import asyncio
import logging
import time
from collections.abc import Callable

from fogwalk.auction.market import Market
from fogwalk.auction.receipt import Receipt
from fogwalk.auction.request import Request
from fogwalk.config import limits
from fogwalk.errors import ProtocolError
from fogwalk.fleet.credentials import Peer
from fogwalk.offload.connection import keep_queue_short
from fogwalk.store.ledger import Ledger
from fogwalk.wire import messages
from fogwalk.wire.messages import BEAT_S, Message
from fogwalk.wire.transport import Framed
from fogwalk_node.market import Runner, start

#: A device pings while it waits. After this long without a word, its tasks are dropped.
SILENT_BEATS = round(10 / BEAT_S)
log = logging.getLogger("fogwalk")


class Sessions:
    def __init__(
        self,
        market: Market,
        runner: Callable[[], Runner],
        ledger: Ledger,
        revoked: set[int],
        idle_s: float,
    ) -> None:
        self.market, self.runner, self.ledger, self.idle_s = market, runner, ledger, idle_s
        self.open: list[Session] = []
        self._revoked = revoked
        self._timer: asyncio.TimerHandle | None = None

    def admit(self, session: "Session", peer: Peer) -> str | None:
        """Why not, if not. Room is made by ending a session that is doing nothing."""
        if peer.role not in ("device", "node") or peer.serial in self._revoked:
            return "its certificate is revoked or is not a member's"
        same = [other for other in self.open if other.identity == session.identity]
        for rivals, most in ((same, limits.SESSIONS_PER_DEVICE), (self.open, limits.SESSIONS)):
            if len(rivals) >= most:
                idle = [other for other in rivals if not other.busy]
                if not idle:
                    return f"the limit of {most} sessions is reached"
                min(idle, key=lambda other: other.used_at).end()
        self.open.append(session)
        if self._timer is None:
            self._beat()
        return None

    def ask_unsettled(self, identity: str) -> None:
        """Ask a device about the results that no open session of its is still to acknowledge."""
        same = [session for session in self.open if session.identity == identity]
        if same:
            pending = set(self.ledger.pending(identity)).difference(*(s.unpaid for s in same))
            ids = list(pending)[: limits.PENDING_TASKS]
            for first in range(0, len(ids), 1000):
                same[-1].send(messages.Unsettled(ids=ids[first : first + 1000]))

    def drop_revoked(self) -> None:
        for session in [session for session in self.open if session.serial in self._revoked]:
            session.end()

    def close(self) -> None:
        for session in list(self.open):
            session.end()
        if self._timer is not None:
            self._timer.cancel()

    def _beat(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(BEAT_S, self._beat) if self.open else None
        for session in list(self.open):
            session.beat()
        self.ledger.flush()


class Session(Framed):
    def __init__(self, sessions: Sessions) -> None:
        super().__init__()
        self.identity, self._runner = "", sessions.runner()
        self.requests: dict[str, Request] = {}
        self.serial = 0
        self.used_at = time.monotonic()
        self.unpaid: set[str] = set()
        self._sessions, self._market = sessions, sessions.market
        self._silent = 0

    @property
    def busy(self) -> bool:
        unsent = self.transport is not None and self.transport.get_write_buffer_size() > 0
        return bool(self.requests) or self.receiving or unsent

    def send(self, message: Message) -> None:
        self.write(message.encode())

    def ask(self, requests: list[Request]) -> None:
        self.send(messages.Ask(ids=[request.id for request in requests]))

    def announce(self, invoiced: list[Request], lost: list[Request], price: float) -> None:
        invoices = {request.id: request.price for request in invoiced}
        self.send(messages.Award(invoices=invoices, lost=[r.id for r in lost], price=price))

    def start(self, request: Request) -> None:
        start(self._market, self._runner, request)

    def stop(self, request: Request) -> None:
        request.handle.cancel()

    def refuse(self, request: Request, code: str, reason: str) -> None:
        del self.requests[request.id]
        self.send(messages.Refusal(id=request.id, code=code, reason=reason))

    def deliver(self, request: Request, output: bytes, receipt: Receipt) -> None:
        del self.requests[request.id]
        result = messages.Result(
            id=request.id,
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
        self._sessions.ledger.bill(self.identity, result.id, result.charge)
        self.unpaid.add(result.id)
        self.write(result.encode(), output)
        self.used_at = time.monotonic()
        if self.transport and self.transport.get_write_buffer_size() > 2 * limits.PENDING_BYTES:
            self.abort("it does not read its results")

    def beat(self) -> None:
        self._silent = 0 if self.heard or not self.busy else self._silent + 1
        if self._silent >= SILENT_BEATS:
            self.abort("it went silent")
        elif self.busy or self.heard:
            self.write(messages.PING)
        elif time.monotonic() - self.used_at > self._sessions.idle_s:
            self.end()
        self.heard = False

    def end(self) -> None:
        self.hang_up()
        self.on_close(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        peer = Peer.of(transport.get_extra_info("peercert"))
        self.identity, self.serial = f"{peer.role}.{peer.name}", peer.serial
        keep_queue_short(transport.get_extra_info("socket"))
        if why_not := self._sessions.admit(self, peer):
            log.warning("refused %s: %s", self.identity, why_not)
            self.abort()
        else:
            self._sessions.ask_unsettled(self.identity)

    def on_frame(self, header: bytes, payload: bytes) -> None:
        message = messages.decode(messages.TO_NODE, header)
        market, requests, now = self._market, self.requests, time.monotonic()
        if isinstance(message, messages.Offer):
            if message.id in requests or len(self.unpaid) > limits.PENDING_TASKS:
                raise ProtocolError("it repeats a task's id, or acknowledges no result")
            self.used_at = now
            request = Request(self.identity, 0.0, 0.0, now + message.timeout_s, session=self)
            request.revise(message.terms).round_trip_s = message.round_trip_s
            request.id, request.service, request.via = message.id, message.service, message.via
            request.cycles, request.urgency = message.cycles, message.urgency
            request.payload, request.input_bits = payload, 8 * len(payload)
            request.label, request.copy = message.label, message.copy_
            requests[message.id] = request
            market.offer(request, now)
            self._settle(message.paid, [])
        elif isinstance(message, messages.Settle):
            self._settle(message.paid, message.void)
            self._sessions.ledger.flush()
        elif isinstance(message, messages.Withdraw) and message.id in requests:
            market.withdraw(requests[message.id], now, if_waiting=message.if_waiting)
            if not message.if_waiting:
                del requests[message.id]
        elif isinstance(message, messages.Bids):
            for key, terms in message.terms.items():
                if key in requests:
                    market.bid(requests[key], terms, now)
        elif isinstance(message, messages.Confirm):
            for key in message.ids:
                if key in requests:
                    market.confirm(requests[key], now)

    def on_close(self, error: Exception | None) -> None:
        if self not in self._sessions.open:
            return
        if self.fault:
            log.warning("dropped %s: %s", self.identity, self.fault)
        self._sessions.open.remove(self)
        self._market.withdraw_all(self.requests.values(), time.monotonic())
        self.requests.clear()
        self._runner.close()
        if self.unpaid:
            self._sessions.ask_unsettled(self.identity)

    def _settle(self, paid: list[str], void: list[str]) -> None:
        self.unpaid.difference_update(paid, void)
        self._sessions.ledger.settle(self.identity, paid, void)
