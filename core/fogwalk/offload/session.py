"""A device's session with one node: one channel, over as many connections as it takes.

When the node is in doubt, a second connection is opened beside the first. If the first speaks in
the meantime, the second is dropped. Otherwise the session moves to it and carries on. That one rule
covers a changed address, a broken connection, and TCP's own long pause after an outage. A link that
is only slow must not be mistaken for these, so the second connection waits longer after each vain
move.
"""

import math
import secrets
import ssl
import time
from typing import Any, Protocol

from fogwalk.config.names import address_text
from fogwalk.errors import ProtocolError
from fogwalk.fleet.credentials import Peer
from fogwalk.flow.channel import Channel
from fogwalk.flow.liveness import BEAT_S, Standing
from fogwalk.flow.payload import Buffer, Payload, Room, drop
from fogwalk.offload.dialer import Dialer
from fogwalk.runtime.alarm import Alarm
from fogwalk.wire import messages
from fogwalk.wire.fields import TEXT_LENGTH, Message, encode
from fogwalk.wire.transport import Connection

_RECORD_BYTES = 16 * 2**10
#: What a link is taken to carry until it has been timed.
_SLOW_BPS = 1e6
_FIRST_GRACE_S = 0.25


class Owner(Protocol):
    def on_certificate(self, session: "Session", peer: Peer) -> str | None:
        """Why the session must not go on with this peer, if it must not."""

    def on_message(self, session: "Session", message: Any, payload: Buffer | Payload) -> None: ...

    def on_standing(self, session: "Session", standing: Standing) -> None: ...

    def on_beat(self, session: "Session", now: float) -> None:
        """Called a few times a second while the session is in use. It sets the next `beat_at`."""

    def on_refused(self, session: "Session") -> None:
        """Its connection was closed, and nothing listens at its address."""

    def on_lost(self, session: "Session", reason: str, died: bool) -> None: ...


class Session:
    now = staticmethod(time.monotonic)

    def __init__(
        self,
        owner: Owner,
        name: str,
        address: tuple[str, int],
        context: ssl.SSLContext,
        rooms: tuple[Room, Room],
    ) -> None:
        """An empty `name` is filled in by the owner. `rooms` are for what comes and what goes."""
        self.name, self.address = name, address
        self.peer: Peer | None = None
        #: The owner's record of each attempt that is here, by its id.
        self.offers: dict[int, Any] = {}
        self.used_at = self.beat_at = time.monotonic()
        #: When it first opened, and how long that handshake took.
        self.ready_at, self.tls_s = math.inf, 0.0
        self.ready_until = 0.0
        #: Whether an object of ours lives in one of its workers.
        self.holding = False
        #: How many tasks the node's last statement, or ours, was for; None before either.
        self.stated: int | None = None
        self.connection: Connection | None = None
        self.channel = Channel(self._on_message, *rooms, timing=self)
        self.problem = "it does not answer"
        self._owner, self._over = owner, False
        self._token, self._connections = secrets.token_bytes(16), 0
        self._boot: str | None = None
        self._closed_on_us = False
        self._vain_moves = self._answered_at_move = 0
        self._alarm, self._dialer = Alarm(self), Dialer(self, context)
        self.rearm = self._alarm.check
        self.channel.detach()
        self._dialer.start()

    @property
    def wake_at(self) -> float:
        return math.inf if self._over else min(self.channel.wake_at, self.beat_at)

    @property
    def in_use(self) -> bool:
        return bool(self.offers) or self.holding

    def send(self, message: Message) -> None:
        self.channel.send(encode(message))

    def add(self, key: int, offer: Any, now: float) -> None:
        self.offers[key] = offer
        self.channel.watch(math.inf)
        self.use(now)

    def remove(self, key: int) -> None:
        del self.offers[key]
        now = time.monotonic()
        if not self.in_use:
            self.channel.watch(self.ready_until)
        self.channel.probe(now)
        self.use(now)

    def release(self) -> None:
        self.holding = False
        self.keep_ready(self.ready_until)

    def keep_ready(self, until: float) -> None:
        """Go on asking whether the node is there, although no task is."""
        self.ready_until = until
        self.channel.watch(math.inf if self.in_use else until)
        self.use(time.monotonic())

    def use(self, now: float) -> None:
        self.used_at = now
        if self.beat_at > now + BEAT_S:
            self.beat_at = now + BEAT_S
            self.rearm()

    def tick(self, now: float) -> None:
        channel = self.channel
        if now >= channel.liveness.due_at and self.connection is not None and channel.attached:
            quiet_s = self.connection.quiet_s()
            if quiet_s is not None and quiet_s < now - channel.liveness.waiting_since - 0.01:
                channel.hear()
        channel.tick(now)
        if now >= self.beat_at and not self._over:
            self._owner.on_beat(self, now)

    def close(self, reason: str) -> None:
        """End the session. The owner hears nothing more of it."""
        self.send(messages.Bye(reason[:TEXT_LENGTH]))
        self._over = True
        self._dialer.stop()
        if self.connection is not None:
            self.connection.close(flush=self.channel.liveness.standing < Standing.SILENT)
        self.channel.close()
        self._alarm.stop()

    def on_standing(self, standing: Standing) -> None:
        if standing is Standing.GONE:
            self._lose(self.problem)
            return
        if standing is not Standing.HEARD:
            self._dialer.start(after_s=self._grace_s())
        elif self.channel.attached:
            self._dialer.stop()
        self._owner.on_standing(self, standing)

    # The dialer's owner.

    def on_connected(self, connection: Connection, connect_s: float, tls_s: float) -> None:
        assert connection.transport is not None
        peer = Peer.of(connection.transport.get_extra_info("peercert"))
        if problem := self._owner.on_certificate(self, peer):
            connection.close()
            self._lose(problem)
            return
        self._detach()
        self.connection, self._connections = connection, self._connections + 1
        connection.on_frame, connection.on_lost = self._on_greeting, self._on_connection_lost
        received = None if self._boot is None else self.channel.received
        connection.write(encode(messages.Hello(self._token, self._connections, received)))
        if self.peer is None:
            self.peer, self.ready_at, self.tls_s = peer, time.monotonic(), tls_s
            self.channel.liveness.sample(tls_s)
            self.channel.window.latency_s = connect_s
            # A new session has nothing to catch up on, so its first task waits for no welcome.
            self.channel.attach(connection.write)
        else:
            self._dialer.start(after_s=1.0 + 4 * tls_s)  # In case no welcome comes.

    def on_dial_failed(self, error: Exception) -> None:
        self.problem = f"cannot connect to {address_text(*self.address)} ({error or 'no answer'})"
        if self.peer is None and isinstance(error, ConnectionError | ssl.SSLError | UnicodeError):
            self._lose(self.problem)
        elif self._closed_on_us and isinstance(error, ConnectionError):
            self._owner.on_refused(self)

    def _grace_s(self) -> float:
        """How long a doubted connection is left alone, as a move sends its window again.

        A node can acknowledge nothing until a whole TLS record has crossed the link. A link that
        has only just slowed down shows itself by moves after which still nothing arrives.
        """
        channel = self.channel
        if not channel.attached:
            return 0.0
        if channel.answered > self._answered_at_move:
            self._vain_moves = 0
        bits = 8 * min(channel.flight_bytes, _RECORD_BYTES)
        record_s = min(1.0, 1.5 * bits / (channel.window.rate_bps or _SLOW_BPS))
        return max(record_s, _FIRST_GRACE_S * (2 ** min(self._vain_moves, 5) - 1))

    def _on_greeting(self, header: bytes, body: Buffer) -> None:
        greeting, connection, channel = (
            messages.first_to_device(header),
            self.connection,
            self.channel,
        )
        assert connection is not None
        if isinstance(greeting, messages.Unwelcome):
            self._lose(greeting.reason, died=self._boot not in (None, greeting.boot))
            return
        self._boot, self._closed_on_us, self.problem = greeting.boot, False, "it went silent"
        self._dialer.stop()
        connection.on_frame = channel.receive
        connection.on_part = lambda: channel.hear(midway=True)
        if channel.attached:
            channel.hear()
        else:
            self._vain_moves, self._answered_at_move = self._vain_moves + 1, greeting.received
            channel.attach(connection.write, greeting.received)

    def _on_message(self, data: bytes, payload: Buffer | Payload) -> None:
        message = messages.to_device(data)
        if isinstance(message, messages.Bye):
            self._lose(message.reason)
        elif self._over:
            drop(payload)
        else:
            self._owner.on_message(self, message, payload)

    def _on_connection_lost(self, error: Exception | None) -> None:
        self.problem = f"the connection closed{f' ({error})' if error else ''}"
        if isinstance(error, ProtocolError):
            self._lose(str(error))
        elif self._boot is None and self.channel.liveness.standing is Standing.HEARD:
            # It would not have us: it may distrust our certificate, or speak an older protocol.
            self._lose(f"{self.problem} before the session opened; see the node's log")
        else:
            self._detach()
            self._closed_on_us = True
            self._dialer.stop()
            self._dialer.start()

    def _detach(self) -> None:
        if self.connection is not None:
            self.connection.close()
        self.connection = None
        self.channel.detach()

    def _lose(self, reason: str, *, died: bool = False) -> None:
        if not self._over:
            self._owner.on_lost(self, reason, died)
