"""A daemon's end of its connection to a worker.

It uses the socket directly, so that each byte is copied once, and a large output is read only as
far as its reader has asked.
"""

import asyncio
import contextlib
import socket
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from fogwalk.config import limits
from fogwalk.flow.payload import CHUNK_BYTES, Buffer, Payload, Room
from fogwalk.workers.program import protocol
from fogwalk.workers.program.protocol import REPLY

#: One read takes most replies whole. A larger buffer would be mapped anew for each.
_FIRST_BYTES = 64 * 2**10


class Reply(NamedTuple):
    type: int
    kind: int
    state: int
    size: int
    compute_s: float
    cpu_s: float
    memory_bytes: int


class Owner(Protocol):
    def on_sent(self) -> None:
        """The last byte of an order has been written."""

    def on_reply(self, reply: Reply, body: bytes | Payload) -> None: ...

    def on_whole(self) -> None:
        """The last byte of a reply's `Payload` has been read, and is about to be put in."""

    def on_close(self, fault: str | None) -> None: ...


class Channel:
    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        self.socket, self.open = connected, False
        self.room = Room(0)
        self._loop, self._descriptor = asyncio.get_running_loop(), connected.fileno()
        self._reading = self._writing = self._advancing = self._pushing = self._paused = False
        self._unsent: deque[Buffer] = deque()
        self._input: Payload | None = None
        self._unread = b""
        #: The reply whose body is still arriving, and where that goes.
        self._reply: Reply | None = None
        self._body: list[bytes] | Payload = []
        self._missing = 0

    def start(self, owner: Owner) -> None:
        self._owner, self.open = owner, True
        self._listen(True)

    def send(self, head: bytes, payload: Buffer | Payload) -> None:
        if isinstance(payload, Payload):
            self._unsent.append(head)
            self._input, payload.reader = payload, self._push
        else:
            self._unsent += head, payload
        self._push()

    def pause(self) -> None:
        """Hand over no further reply until `resume`."""
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._advance()

    def close(self, fault: str | None = None) -> None:
        if not self.open:
            return
        self.open = False
        self._listen(False)
        self._await_room(False)
        # A process that was forked from this one may hold the socket too.
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
        self._unsent.clear()
        self._owner.on_close(fault)
        if self._input is not None:
            self._input.reader = lambda: None
        if isinstance(self._body, Payload):
            self._body.drop()
        self._input, self._body = None, []

    def receive(self, most: int) -> bytes:
        return self.socket.recv(most)

    def _push(self) -> None:
        """Taking from a payload may bring more of it, and with that a call to here."""
        if self._pushing or not self.open:
            return
        unsent, self._pushing = self._unsent, True
        try:
            while unsent or self._take_input():
                sent = self.socket.sendmsg(unsent)
                while unsent and sent >= len(unsent[0]):
                    sent -= len(unsent.popleft())
                if unsent:
                    unsent[0] = memoryview(unsent[0])[sent:]
                    break
        except BlockingIOError:
            pass
        except OSError:  # The worker has gone. What it said first is still to be read.
            unsent.clear()
            self._await_room(False)
            return
        finally:
            self._pushing = False
        if self.open:
            self._await_room(bool(unsent))
            if not unsent and self._input is None:
                self._owner.on_sent()

    def _take_input(self) -> bool:
        payload = self._input
        if payload is None:
            return False
        # The first request may be answered before it returns.
        if part := payload.take() or payload.take():
            self._unsent.append(part)
        if payload.taken == payload.size:
            self._input = None
            self._unsent.append(b"\1")
        elif payload.dropped:
            self._input = None
            self._unsent += _padding(payload.size - payload.taken + 1)
        return bool(self._unsent) and self.open

    def _on_readable(self) -> None:
        try:
            data = self.receive(min(self._wanted(), CHUNK_BYTES))
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._unread += data
            self._advance()
        else:
            self.close()

    def _wanted(self) -> int:
        if self._reply is None:
            return 0 if self._paused else _FIRST_BYTES
        body = self._body
        if isinstance(body, Payload) and not body.dropped:
            return body.limit - body.arrived
        return self._missing

    def _advance(self) -> None:
        if self._advancing:
            return
        self._advancing = True
        try:
            while self.open and self._unread and (wanted := self._wanted()):
                if self._reply is not None:
                    part, self._unread = self._unread[:wanted], self._unread[wanted:]
                    self._continue(self._reply, part)
                elif len(self._unread) >= REPLY.size:
                    self._begin(Reply._make(REPLY.unpack_from(self._unread)))
                else:
                    break
        finally:
            self._advancing = False
        self._listen(self.open and self._wanted() > 0)

    def _begin(self, reply: Reply) -> None:
        is_output = reply.type in (protocol.ITEM, protocol.RESULT)
        most = limits.PAYLOAD_BYTES if is_output else CHUNK_BYTES
        if reply.size > most or not (0 <= reply.compute_s <= 1e9 and 0 <= reply.cpu_s <= 1e9):
            self.close("the worker sent a malformed reply")
            return
        unread, end = self._unread, REPLY.size + reply.size
        if len(unread) >= end:
            self._unread = unread[end:]
            self._owner.on_reply(reply, unread[REPLY.size : end])
            return
        self._unread, self._reply, self._missing = unread[REPLY.size :], reply, reply.size
        if reply.size > CHUNK_BYTES:
            self._body = output = Payload(reply.size, self.room)
            output.supplier = self._advance
            self._owner.on_reply(reply, output)

    def _continue(self, reply: Reply, part: bytes) -> None:
        body = self._body
        self._missing -= len(part)
        if not self._missing:
            self._reply, self._body = None, []
        if isinstance(body, Payload):
            if not self._missing:
                self._owner.on_whole()
            body.put(part)
        elif self._missing:
            body.append(part)
        else:
            self._owner.on_reply(reply, b"".join([*body, part]))

    def _listen(self, wanted: bool) -> None:
        if wanted != self._reading:
            self._reading = wanted
            if wanted:
                self._loop.add_reader(self._descriptor, self._on_readable)
            else:
                self._loop.remove_reader(self._descriptor)

    def _await_room(self, wanted: bool) -> None:
        if wanted != self._writing:
            self._writing = wanted
            if wanted:
                self._loop.add_writer(self._descriptor, self._push)
            else:
                self._loop.remove_writer(self._descriptor)


def _padding(size: int) -> Iterator[bytes]:
    """What stands for the rest of an input that was given up, so that its worker can be kept."""
    zeros = bytes(CHUNK_BYTES)
    return (zeros[: size - at] for at in range(0, size, CHUNK_BYTES))
