"""A node's sessions: who may open or resume one, how many there are, and how they end."""

import asyncio
import contextlib
import logging
import secrets
import socket
import time
from collections.abc import Callable
from typing import Any

from fogwalk.auction.market import Market
from fogwalk.config import limits
from fogwalk.errors import ProtocolError
from fogwalk.fleet.credentials import Peer
from fogwalk.flow.liveness import ACK_DELAY_S, BEAT_S, Standing
from fogwalk.flow.payload import Room
from fogwalk.offload.dialer import OPENING_S
from fogwalk.store.ledger import Ledger, Statement
from fogwalk.wire import messages
from fogwalk.wire.fields import TEXT_LENGTH, Message, encode
from fogwalk.wire.transport import Connection, all_ended
from fogwalk_node.market import Runner
from fogwalk_node.session import Session

log = logging.getLogger("fogwalk")


class Sessions:
    def __init__(
        self,
        market: Market,
        room: Room,
        runner: Callable[[], Runner],
        ledger: Ledger,
        revoked: set[int],
        idle_s: float,
    ) -> None:
        self.market, self.idle_s, self.room = market, idle_s, room
        #: Differs each time that the node starts.
        self.boot = secrets.token_hex(4)
        self.open: dict[bytes, Session] = {}
        #: For the owner to set.
        self.on_open: Callable[[Session], None] = lambda session: None
        self.on_revoked: Callable[[bytes, str], None] = lambda signed, sender: None
        self._runner, self._ledger, self._revoked = runner, ledger, revoked
        self._changed = asyncio.Event()
        self.on_change = self._changed.set

    def connection(self) -> Connection:
        return Connection(self._await_hello)

    def send_all(self, message: Message) -> None:
        """To those that are being heard, so that nothing piles up for a device that is away."""
        for session in self.open.values():
            if session.channel.liveness.standing is Standing.HEARD:
                session.send(message)

    def drop_revoked(self) -> None:
        for session in [s for s in self.open.values() if s.peer.serial in self._revoked]:
            self.end(session, "the device's certificate is revoked")

    async def drained(self) -> None:
        """Wait until the accepted tasks are done, and their results delivered and paid for."""
        while any(map(_is_awaited, self.open.values())):
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(BEAT_S):
                    await self._changed.wait()

    async def close(self) -> None:
        sessions = list(self.open.values())
        for session in sessions:
            self.end(session, "it has shut down")
        await all_ended(session.connection for session in sessions)

    def on_message(self, session: Session, message: Any) -> None:
        match message:
            case messages.Settle(ledger, tasks, amount, serial, seal):
                self._ledger.accept(
                    session.identity, Statement(ledger, tasks, amount, serial, seal)
                )
                session.owed_at = None
                self.on_change()
            case messages.Revoked():
                self.on_revoked(message.signed, session.identity)
            case messages.Bye():
                self.end(session, "the device has left")

    def end(self, session: Session, reason: str, *, fault: bool = False) -> None:
        if self.open.get(session.token) is session:
            if fault or (session.requests and session.channel.liveness.standing is Standing.GONE):
                log.warning("dropped %s: %s", session.identity, reason)
            del self.open[session.token]
            session.close(reason[:TEXT_LENGTH])
            self.on_change()

    def _await_hello(self, connection: Connection) -> None:
        assert connection.transport is not None
        plain = connection.transport.get_extra_info("socket")
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer = Peer.of(connection.transport.get_extra_info("peercert"))
        timer = asyncio.get_running_loop().call_later(OPENING_S, connection.close)

        def on_hello(header: bytes, _: object) -> None:
            timer.cancel()
            if why_not := self._greet(connection, peer, messages.first_to_node(header)):
                connection.write(encode(messages.Unwelcome(self.boot, why_not)))
                connection.close(flush=True)

        def on_lost(error: Exception | None) -> None:
            timer.cancel()
            if isinstance(error, ProtocolError):
                log.warning("refused %s.%s: %s", peer.role, peer.name, error)

        connection.on_frame, connection.on_lost = on_hello, on_lost

    def _greet(self, connection: Connection, peer: Peer, hello: messages.Hello) -> str | None:
        """Why the connection is turned away, if it is."""
        session = self.open.get(hello.session)
        if peer.role not in ("device", "node") or peer.serial in self._revoked:
            log.warning("refused %s.%s: its certificate is revoked or is not a member's", *peer[:2])
            return "the device's certificate is revoked or is not a member's"
        if (session is None and hello.received is not None) or (session and session.peer != peer):
            return "it no longer has the session"
        if session is not None and hello.connection <= session.connections:
            return "the session has a newer connection"
        is_new = session is None
        if session is None:
            if why_not := self._make_room(peer):
                log.warning("refused %s.%s: %s", peer.role, peer.name, why_not)
                return why_not
            session = self.open[hello.session] = Session(self, hello.session, peer, self._runner())
        session.connections = hello.connection
        welcome = messages.Welcome(self.boot, session.channel.received)
        session.attach(connection, welcome, hello.received or 0)
        if is_new:
            session.send(messages.Settle(*self._ledger.last_statement(session.identity)))
            # Later, so that the first task's input is not kept waiting.
            asyncio.get_running_loop().call_later(ACK_DELAY_S, self.on_open, session)
        return None

    def _make_room(self, peer: Peer) -> str | None:
        """A device that opens a session will not come back for one whose connection has closed."""
        for session in [s for s in self.open.values() if s.peer == peer and s.connection is None]:
            self.end(session, "the device has opened another session")
        same = [s for s in self.open.values() if s.peer[:2] == peer[:2]]
        for rivals, most in (
            (same, limits.SESSIONS_PER_DEVICE),
            (self.open.values(), limits.SESSIONS),
        ):
            if len(rivals) >= most:
                idle = [session for session in rivals if not session.busy]
                if not idle:
                    return f"the limit of {most} sessions is reached"
                self.end(min(idle, key=lambda session: session.used_at), "it needed the room")
        return None


def _is_awaited(session: Session) -> bool:
    """A device that has gone silent is waited for only while its tasks run."""
    if session.requests:
        return True
    if session.connection is None or session.channel.liveness.standing >= Standing.SILENT:
        return False
    owed = session.owed_at is not None and time.monotonic() < session.owed_at + 2 * BEAT_S
    return owed or not session.channel.idle
