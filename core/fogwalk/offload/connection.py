"""A device's session with one node: one TLS connection that carries all its tasks and bids."""

import asyncio
import contextlib
import socket
import ssl
import sys
import time
from typing import Protocol

from fogwalk.dispatch import Attempt, Receipt
from fogwalk.fleet.credentials import Peer
from fogwalk.wire import messages
from fogwalk.wire.messages import BEAT_S, Message
from fogwalk.wire.transport import Framed

#: Beats are counted, not timed, so that a stall of our own never looks like the node's.
SILENT_BEATS = 5
#: `tcpi_last_data_recv` in Linux's `struct tcp_info`.
_LAST_DATA_MS = slice(52, 56)


class Owner(Protocol):
    def offer_for(self, connection: "Connection", task: Attempt) -> Message: ...
    def on_message(self, connection: "Connection", message: Message, payload: bytes) -> None: ...
    def on_lost(self, connection: "Connection", reason: str) -> None: ...
    def distrusts(self, peer: Peer) -> bool: ...


class Connection(Framed):
    def __init__(self, owner: Owner, name: str, address: tuple[str, int], idle_s: float) -> None:
        super().__init__()
        self.name, self.address = name, address
        self.peer: Peer | None = None
        self.tasks: dict[str, Attempt] = {}
        self.paid: list[str] = []
        self.tls_s = self.ready_at = 0.0
        self.used_at = time.monotonic()
        self._owner, self._idle_s = owner, idle_s
        #: Offers not yet written. Bids and pings overtake them.
        self._unsent: dict[str, Attempt] = {}
        self._paused = False
        self._silent = 0
        self._over = False
        self._loop = asyncio.get_running_loop()
        self._opening: asyncio.Task[None] | None = None
        self._timer = self._loop.call_later(BEAT_S, self._beat)

    def open(self, context: ssl.SSLContext) -> None:
        self._opening = self._loop.create_task(self._open(context))

    def add(self, task: Attempt) -> None:
        if not self.tasks:
            self._silent = 0
        self.tasks[task.handle] = self._unsent[task.handle] = task
        self._drain()

    def unsent(self, task: Attempt) -> bool:
        return task.handle in self._unsent

    def remove(self, task: Attempt) -> None:
        del self.tasks[task.handle]
        self._unsent.pop(task.handle, None)
        self.used_at = time.monotonic()

    def send(self, message: Message) -> None:
        if self.peer is not None:
            self.write(message.encode())

    def receipt(self, task: Attempt, result: messages.Result, now: float) -> Receipt:
        """A task pays for the part of the opening that it waited for."""
        opening_s = max(0.0, self.ready_at - task.started_at)
        parts = result.setup_parts_s
        if opening_s:
            tls_s = min(self.tls_s, opening_s)
            parts = {"connect": opening_s - tls_s, "tls": tls_s, **parts}
        return Receipt(
            switch_s=opening_s + result.setup_s,
            switch_parts_s=parts,
            upload_s=now - task.started_at,
            warm=result.warm,
            wait_s=result.wait_s,
            compute_s=result.compute_s,
            download_s=now - self.began_at if self.began_at else 0.0,
            cpu_s=result.cpu_s,
            price=result.price,
            charge=result.charge,
            forwarded=result.forwarded,
        )

    def close(self) -> None:
        """End the session. The owner hears nothing more of it."""
        self._over = True
        self._timer.cancel()
        if self._opening is not None:
            self._opening.cancel()
        self._settle()
        if self.tasks:
            self.abort()
        else:
            self.hang_up()

    def fail(self, reason: str) -> None:
        if not self._over:
            self.close()
            self._owner.on_lost(self, reason)

    def on_frame(self, header: bytes, payload: bytes) -> None:
        self._owner.on_message(self, messages.decode(messages.TO_DEVICE, header), payload)

    def on_close(self, error: Exception | None) -> None:
        self.fail(self.fault or f"the connection closed{f' ({error})' if error else ''}")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        peer = Peer.of(transport.get_extra_info("peercert"))
        if self._over:
            self.abort()
        elif (peer.role, peer.name) != ("node", self.name):
            self.fail(f"its address answers as the {peer.role} {peer.name}")
        elif self._owner.distrusts(peer):
            self.fail("its certificate is revoked")
        else:
            self.peer, self._opening, self._silent = peer, None, 0
            self.tls_s, self.ready_at = time.monotonic() - self.ready_at, time.monotonic()
            self._drain()

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self._loop.call_soon(self._drain)

    async def _open(self, context: ssl.SSLContext) -> None:
        loop, plain = self._loop, None
        try:
            family, address = await _resolve(*self.address)
            plain = socket.socket(family)
            plain.setblocking(False)
            keep_queue_short(plain)
            await loop.sock_connect(plain, address)
            self.ready_at, self._silent = time.monotonic(), 0
            taken, plain = plain, None
            await loop.create_connection(
                lambda: self, sock=taken, ssl=context, server_hostname="", ssl_shutdown_timeout=1
            )
        except (OSError, UnicodeError) as error:
            self._opening = None
            self.fail(f"cannot connect to {self.address[0]}:{self.address[1]} ({error})")
        finally:
            if plain is not None:
                plain.close()

    def _drain(self) -> None:
        while self._unsent and self.peer is not None and not self._paused:
            task = self._unsent.pop(next(iter(self._unsent)))
            self.write(self._owner.offer_for(self, task).encode(), task.task.payload)

    def _settle(self) -> None:
        if self.paid:
            self.send(messages.Settle(paid=self.paid, void=[]))
            self.paid = []

    def _trickling(self) -> bool:
        """On a slow link, bytes arrive for longer than a beat before a TLS record is whole."""
        if sys.platform != "linux" or not self.receiving or self.transport is None:
            return False
        with contextlib.suppress(OSError):
            plain = self.transport.get_extra_info("socket")
            info = plain.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_MS.stop)
            return int.from_bytes(info[_LAST_DATA_MS], sys.byteorder) < BEAT_S * 1000
        return False

    def _beat(self) -> None:
        self._timer = self._loop.call_later(BEAT_S, self._beat)
        alive = self.heard or not self.tasks or self._trickling()
        self._silent = 0 if alive else self._silent + 1
        self.heard = False
        self._settle()
        if self._silent >= SILENT_BEATS + self.tls_s // BEAT_S:
            self.fail("it went silent" if self.peer else "it does not answer")
        elif self.tasks and self.peer is not None:
            self.write(messages.PING)
        elif not self.tasks and time.monotonic() - self.used_at > self._idle_s:
            self.fail("idle")


def keep_queue_short(plain: socket.socket) -> None:
    """Leave unsent data with us, where a bid can overtake it and a cancellation remove it."""
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with contextlib.suppress(OSError, AttributeError):
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 256 * 1024)


async def _resolve(host: str, port: int) -> tuple[int, tuple[object, ...]]:
    kind = socket.SOCK_STREAM
    try:
        found = socket.getaddrinfo(host, port, type=kind, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=kind)
    return found[0][0], found[0][4]
