"""A node's side of each device's connection. A session's workers end with it."""

import asyncio
import logging
import time

from fogwalk.config import limits
from fogwalk.errors import ProtocolError
from fogwalk.fleet.credentials import Peer
from fogwalk.offload.connection import keep_queue_short
from fogwalk.store.ledger import Ledger
from fogwalk.wire import messages
from fogwalk.wire.messages import BEAT_S, Message
from fogwalk.wire.transport import Framed
from fogwalk.workers import SessionWorkers
from fogwalk.workers.session import TakeWorker
from fogwalk_node.market import Customer, Market

#: A device pings while it waits. After this long without a word, its tasks are dropped.
SILENT_BEATS = round(10 / BEAT_S)
log = logging.getLogger("fogwalk")


class Sessions:
    def __init__(
        self,
        market: Market,
        take_worker: TakeWorker,
        ledger: Ledger,
        revoked: set[int],
        idle_s: float,
    ) -> None:
        self.market, self.take_worker, self.ledger, self.idle_s = (
            market,
            take_worker,
            ledger,
            idle_s,
        )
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
            for start in range(0, len(ids), 1000):
                same[-1].send(messages.Unsettled(ids=ids[start : start + 1000]))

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


class Session(Framed, Customer):
    pays = True

    def __init__(self, sessions: Sessions) -> None:
        Framed.__init__(self)
        Customer.__init__(self, "", SessionWorkers(sessions.take_worker))
        self.serial = 0
        self.used_at = time.monotonic()
        self.unpaid: set[str] = set()
        self._sessions, self._market = sessions, sessions.market
        self._silent = 0
        #: Counted against the node's memory from the moment that a header announces it.
        self._incoming_bytes = 0

    @property
    def busy(self) -> bool:
        unsent = self.transport is not None and self.transport.get_write_buffer_size() > 0
        return bool(self.orders) or self.receiving or unsent

    def send(self, message: Message) -> None:
        self.write(message.encode())

    def deliver(self, result: messages.Result, output: bytes) -> None:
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

    def wants(self, header: bytes, payload_bytes: int) -> bool:
        if self._market.has_room_for(self, payload_bytes):
            self._expect(payload_bytes)
            return True
        if isinstance(offer := messages.decode(messages.TO_NODE, header), messages.Offer):
            self._settle(offer.paid, [])
            self.send(messages.Refusal(id=offer.id, code="full", reason="its memory is full"))
        return False

    def on_frame(self, header: bytes, payload: bytes) -> None:
        message, market, orders = (
            messages.decode(messages.TO_NODE, header),
            self._market,
            self.orders,
        )
        self._expect(0)
        if isinstance(message, messages.Offer):
            if message.id in orders or len(self.unpaid) > limits.PENDING_TASKS:
                raise ProtocolError("it repeats a task's id, or acknowledges no result")
            self.used_at = time.monotonic()
            market.take(self, message, payload)
            self._settle(message.paid, [])
        elif isinstance(message, messages.Settle):
            self._settle(message.paid, message.void)
            self._sessions.ledger.flush()
        elif isinstance(message, messages.Withdraw) and message.id in orders:
            market.withdraw(orders[message.id], if_waiting=message.if_waiting)
        elif isinstance(message, messages.Bids):
            for key, terms in message.terms.items():
                if key in orders:
                    market.tell(market.auctioneer.bid, orders[key].request, terms)
        elif isinstance(message, messages.Confirm):
            for key in message.ids:
                if key in orders:
                    market.tell(market.auctioneer.confirm, orders[key].request)

    def on_close(self, error: Exception | None) -> None:
        if self not in self._sessions.open:
            return
        if self.fault:
            log.warning("dropped %s: %s", self.identity, self.fault)
        self._sessions.open.remove(self)
        self._expect(0)
        self._market.withdraw_all(self)
        self.workers.close()
        if self.unpaid:
            self._sessions.ask_unsettled(self.identity)

    def _settle(self, paid: list[str], void: list[str]) -> None:
        self.unpaid.difference_update(paid, void)
        self._sessions.ledger.settle(self.identity, paid, void)

    def _expect(self, payload_bytes: int) -> None:
        self._market.held_bytes += payload_bytes - self._incoming_bytes
        self._incoming_bytes = payload_bytes
