"""A device's sessions: which are kept open, what their health means, and paying for their work."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any, Protocol

from fogwalk.config import limits
from fogwalk.dispatch.directory import Directory
from fogwalk.errors import FogwalkError
from fogwalk.fleet.credentials import Credentials, Peer
from fogwalk.flow.liveness import BEAT_S, Standing
from fogwalk.flow.payload import Buffer, Payload, Room, drop
from fogwalk.offload import attempts
from fogwalk.offload.dialer import OPENING_S
from fogwalk.offload.session import Session
from fogwalk.store.ledger import Ledger, Statement
from fogwalk.wire import messages
from fogwalk.wire.transport import all_ended

#: A stream asks for its runner-up about once a second.
_READY_S = 3.0
log = logging.getLogger("fogwalk")


class Offloader(attempts.Offloader, Protocol):
    directory: Directory
    ledger: Ledger
    inputs: Room
    outputs: Room


class Sessions:
    def __init__(
        self,
        offloader: Offloader,
        credentials: Credentials,
        revoked: set[int],
        keep: bool,
        idle_s: float,
    ) -> None:
        self.open: dict[str, Session] = {}
        #: For the owner to set. The second hears of each `Advert` and `Revoked`.
        self.on_open: Callable[[Session], None] = lambda session: None
        self.on_news: Callable[[Session, Any], None] = lambda session, message: None
        self._offloader, self._context, self._revoked = (
            offloader,
            credentials.client_context(),
            revoked,
        )
        self._idle_kept, self._idle_s = limits.IDLE_SESSIONS if keep else 0, idle_s
        self._visits: dict[Session, asyncio.Future[Peer]] = {}

    def meet(self, name: str) -> Session:
        """The session with a known node. Opening one also settles the ledgers."""
        session = self.open.get(name)
        if session is None:
            entry = self._offloader.directory.entries[name]
            session = self.open[name] = self._new(name, entry.address)
            entry.node.in_session = True
        return session

    async def visit(self, address: tuple[str, int]) -> Peer:
        """Open a session with whichever node of the fleet is at this address."""
        session = self._new("", address)
        answer: asyncio.Future[Peer] = asyncio.get_running_loop().create_future()
        self._visits[session] = answer
        try:
            async with asyncio.timeout(OPENING_S):
                return await answer
        except TimeoutError:
            raise FogwalkError(session.problem) from None
        finally:
            del self._visits[session]
            if self.open.get(session.name) is not session:
                session.close("the device has a session already")

    def keep_ready(self, name: str) -> Session:
        session = self.meet(name)
        session.keep_ready(max(session.ready_until, time.monotonic() + _READY_S))
        return session

    def follow(self, name: str) -> None:
        """A node is new, or has a new address. A session that is in use reconnects there."""
        entry, session = self._offloader.directory.entries[name], self.open.get(name)
        if session is not None and session.address != entry.address:
            session.address = entry.address
            self.leave(name)
        entry.node.in_session = name in self.open

    def leave(self, name: str) -> None:
        if (session := self.open.get(name)) and not session.in_use:
            self._end(session, "it left range")

    def trim(self) -> None:
        """In the paper's model a session ends when the device moves to another node."""
        if len(self.open) > self._idle_kept + 1:
            has_left, now = self._offloader.dispatcher.has_left, time.monotonic()
            idle = [
                each
                for each in self.open.values()
                if not each.in_use and has_left(each.name) and each.ready_until < now
            ]
            for session in sorted(idle, key=lambda each: -each.used_at)[self._idle_kept :]:
                # This is called while the dispatcher is at work, so a suspect is left to its beat.
                if session.channel.liveness.standing is Standing.HEARD:
                    self._close(session, "the device has moved on")

    def drop_revoked(self) -> None:
        for session in list(self.open.values()):
            if session.peer is not None and session.peer.serial in self._revoked:
                self.on_lost(session, "its certificate is revoked", died=False)

    async def close(self) -> None:
        sessions = list(self.open.values())
        for session in sessions:
            self._close(session, "the device has stopped")
        await all_ended(session.connection for session in sessions)

    # Each session's owner.

    def on_certificate(self, session: Session, peer: Peer) -> str | None:
        if peer.role != "node" or session.name not in ("", peer.name):
            return f"its address answers as the {peer.role} {peer.name}"
        if peer.serial in self._revoked:
            self._offloader.directory.forget(peer.name)
            return "its certificate is revoked"
        if not session.name:
            if peer.name in self.open:
                self._end_visit(session, peer)
                return "there is a session with it already"
            session.name = peer.name
            self.open[peer.name] = session
            if entry := self._offloader.directory.entries.get(peer.name):
                entry.node.in_session = True
        return None

    def on_message(self, session: Session, message: Any, payload: Buffer | Payload) -> None:
        if isinstance(message, messages.Settle):
            drop(payload)
            self._on_statement(session, message)
        elif isinstance(message, messages.Advert | messages.Revoked):
            drop(payload)
            self.on_news(session, message)
        else:
            attempts.on_message(self._offloader, session, message, payload)
            if not self._idle_kept:
                self.trim()

    def on_standing(self, session: Session, standing: Standing) -> None:
        dispatcher = self._offloader.dispatcher
        news = dispatcher.heard, dispatcher.doubt, dispatcher.silent
        if session.name:
            self._offloader.tell(news[standing], session.name)

    def on_beat(self, session: Session, now: float) -> None:
        offloader, liveness = self._offloader, session.channel.liveness
        entry = offloader.directory.entries.get(session.name)
        busy = session.in_use or now < session.ready_until
        session.beat_at = now + BEAT_S if busy else session.used_at + self._idle_s
        self._settle(session)
        if liveness.round_trip_s and liveness.standing is Standing.HEARD:
            offloader.tell(offloader.dispatcher.round_trip, session.name, liveness.round_trip_s)
        if entry is not None and entry.left_out:
            self.leave(session.name)
        elif session.beat_at <= now and not session.in_use:
            self._end(session, "it is idle")

    def on_refused(self, session: Session) -> None:
        """The node has most likely died. But a task with nowhere else to go may as well wait."""
        offloader, name = self._offloader, session.name
        tasks = [offer.attempt.task for offer in session.offers.values()]
        stuck = tasks and not any(offloader.dispatcher.can_move(task, name) for task in tasks)
        if not stuck or name not in offloader.directory.entries:
            self.on_lost(session, session.problem, died=True)

    def on_lost(self, session: Session, reason: str, died: bool) -> None:
        had_work, named = bool(session.offers), self.open.get(session.name) is session
        suspected = session.channel.liveness.standing is not Standing.HEARD
        if had_work:
            log.warning("lost the node %s: %s", session.name, reason)
        for offer in session.offers.values():
            offer.orphan()
        self._close(session, reason)
        if named and (had_work or suspected or session.stated is None):
            lose = self._offloader.dispatcher.lose
            self._offloader.tell(lambda now: lose(session.name, reason, now, died))

    def _new(self, name: str, address: tuple[str, int]) -> Session:
        rooms = self._offloader.outputs, self._offloader.inputs
        return Session(self, name, address, self._context, rooms)

    def _on_statement(self, session: Session, shown: messages.Settle) -> None:
        """It is the node's first message."""
        if session.stated is None:
            kept = Statement(shown.ledger, shown.tasks, shown.amount, shown.serial, shown.seal)
            lost = self._offloader.ledger.recover(session.name, kept)
            self._offloader.dispatcher.device.wallet.spent += lost
            session.stated = shown.tasks
            self._settle(session)
            self.on_open(session)
            assert session.peer is not None
            self._end_visit(session, session.peer)

    def _settle(self, session: Session) -> None:
        ledger = self._offloader.ledger
        if session.stated is not None and session.stated != ledger.total(session.name)[0]:
            statement = ledger.statement(session.name)
            session.stated = statement.tasks
            session.send(messages.Settle(*statement))

    def _end(self, session: Session, reason: str) -> None:
        self.on_lost(session, reason, died=False)

    def _close(self, session: Session, reason: str) -> None:
        if self.open.get(session.name) is session:
            del self.open[session.name]
            if entry := self._offloader.directory.entries.get(session.name):
                entry.node.in_session = False
        self._end_visit(session, FogwalkError(reason))
        self._settle(session)
        session.close(reason)

    def _end_visit(self, session: Session, outcome: Peer | FogwalkError) -> None:
        if (answer := self._visits.get(session)) and not answer.done():
            if isinstance(outcome, Peer):
                answer.set_result(outcome)
            else:
                answer.set_exception(outcome)
