"""Bytes on their way through a process, and the memory that they may take there.

A payload that fits one chunk is plain `bytes`. A larger one is a `Payload`: a supplier puts bytes
in, up to `limit`, and one reader takes them out. The limit rises only as the reader asks, so a slow
reader slows the supplier and a daemon never needs to hold a whole payload.

Always `taken <= arrived <= limit <= size`, and `limit - taken` is what it holds of its room.
"""

import io
from collections import deque
from collections.abc import Callable, Sequence

Buffer = bytes | bytearray | memoryview
#: The most that travels in one piece. Larger pieces would fall out of the processor's cache.
CHUNK_BYTES = 256 * 2**10
#: How far a supplier may run ahead of the reader. This keeps a link of 400 Mbit/s and 40 ms busy.
_AHEAD_BYTES = 4 * 2**20
#: The same when the room is used up, so that a payload with a reader always moves.
_LEAST_AHEAD_BYTES = CHUNK_BYTES


def _nothing() -> None:
    pass


class Room:
    """The memory that all of a daemon's payloads share. `free` may fall a little below zero."""

    __slots__ = ("free",)

    def __init__(self, size: int) -> None:
        self.free = size


class Payload:
    def __init__(self, size: int, room: Room) -> None:
        self.size, self.room = size, room
        self.taken = self.arrived = self.limit = 0
        #: Set for good by either side. Before `whole`, it means that the rest will never come.
        self.dropped = False
        #: Called when the limit has risen, and when the payload is dropped.
        self.supplier: Callable[[], None] = _nothing
        #: Called when bytes have arrived, and when the payload is dropped.
        self.reader: Callable[[], None] = _nothing
        self._parts: deque[Buffer] = deque()
        self._watchers: list[Callable[[], None]] = []

    @classmethod
    def of(cls, parts: Sequence[Buffer], room: Room) -> "Payload":
        """One that has all arrived. It refers to `parts`, and copies nothing."""
        payload = cls(sum(map(len, parts)), room)
        for part in filter(None, parts):
            payload.put(part)
        return payload

    def __len__(self) -> int:
        return self.size

    @property
    def whole(self) -> bool:
        return self.arrived == self.size

    def then(self, watcher: Callable[[], None]) -> None:
        """Call `watcher` once, when the last byte has arrived or the payload is dropped."""
        if self.whole or self.dropped:
            watcher()
        else:
            self._watchers.append(watcher)

    def put(self, part: Buffer) -> None:
        """The payload keeps `part` itself, so the supplier must not change it."""
        if self.dropped:
            return
        self._parts.append(part)
        self.arrived += len(part)
        self._allow(self.arrived)
        self.reader()
        if self.arrived == self.size:
            self.supplier = _nothing
            self._tell_watchers()

    def take(self, most: int = CHUNK_BYTES) -> Buffer:
        """The next bytes, or none if the supplier is behind. Either way it is asked for more."""
        part: Buffer = self._parts.popleft() if self._parts else b""
        if len(part) > most:
            view = memoryview(part)
            part = view[:most]
            self._parts.appendleft(view[most:])
        self.taken += len(part)
        self.room.free += len(part)
        if self.taken == self.size:
            self.reader = _nothing
        ahead = _AHEAD_BYTES if self.room.free > 0 else _LEAST_AHEAD_BYTES
        if 2 * (self.limit - self.taken) <= ahead:
            self.ask(self.taken + ahead)
        return part

    def ask(self, limit: int) -> None:
        """Let the supplier go this far, whether or not there is room."""
        if not self.dropped and self._allow(min(limit, self.size)):
            self.supplier()

    def gather(self) -> bool:
        """Ask for all of it ahead of any reader, if there is room for that."""
        fits = self.size - self.limit <= self.room.free
        if fits:
            self.ask(self.size)
        return fits

    def drop(self) -> None:
        """Free what it holds. A reader that stops early must call this, and so must a supplier."""
        if self.dropped or self.taken == self.size:
            return
        self.dropped = True
        self.room.free += self.limit - self.taken
        self._parts.clear()
        supplier, reader = self.supplier, self.reader
        self.supplier = self.reader = _nothing
        supplier()
        reader()
        self._tell_watchers()

    def _allow(self, limit: int) -> bool:
        if limit <= self.limit:
            return False
        self.room.free -= limit - self.limit
        self.limit = limit
        return True

    def _tell_watchers(self) -> None:
        watchers, self._watchers = self._watchers, []
        for watcher in watchers:
            watcher()


def drop(payload: Buffer | Payload) -> None:
    if isinstance(payload, Payload):
        payload.drop()


def collect(
    payload: Payload, done: Callable[[Buffer | None], None], *, writable: bool = False
) -> None:
    """Read a payload into one buffer as it comes. `done` gets None if it is dropped."""
    sink = io.BytesIO()

    def read() -> None:
        while part := payload.take():
            sink.write(part)

    def end() -> None:
        read()
        # Neither of these copies the bytes.
        done(None if payload.dropped else sink.getbuffer() if writable else sink.getvalue())

    payload.reader = read
    read()
    payload.then(end)
