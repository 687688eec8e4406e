"""The frame of a session and of the agent's socket: a version, two lengths, a header, a body."""

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Callable

from fogwalk.config import limits
from fogwalk.errors import ProtocolError
from fogwalk.flow.payload import CHUNK_BYTES, Buffer
from fogwalk.flow.sequence import MARK

VERSION = 2
PREFIX = struct.Struct("!BII")
#: A body is read together with this much more, which is the head of the chunk that may follow it.
_CHUNK_HEAD_BYTES = PREFIX.size + MARK.size


class WrongVersion(ProtocolError):
    """The peer runs another release."""


def head(header: bytes, body: Buffer) -> bytes:
    return PREFIX.pack(VERSION, len(header), len(body)) + header


def widen(local: socket.socket) -> None:
    """Give a local socket room for a chunk, so that it crosses in one write."""
    with contextlib.suppress(OSError):
        local.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)


class _Scratch(threading.local):
    """One read buffer for all of a thread's connections: each read is consumed at once."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(CHUNK_BYTES))


_scratch = _Scratch()


class Reader:
    """Read into `buffer()`, and say how much with `filled`. A long body is read in place."""

    def __init__(self, on_frame: Callable[[bytes, Buffer], None]) -> None:
        #: When the header of the last frame arrived; None if the frame came in one read.
        self.began_at: float | None = None
        self._on_frame = on_frame
        self._start = bytearray()
        self._header = b""
        self._body: memoryview | None = None
        self._filled = 0

    @property
    def midway(self) -> bool:
        return self._body is not None

    def buffer(self) -> memoryview:
        return _scratch.view if self._body is None else self._body[self._filled :]

    def filled(self, count: int) -> None:
        body = self._body
        if body is None:
            self._split(_scratch.view[:count])
            return
        self._filled += count
        if self._filled >= (size := len(body) - _CHUNK_HEAD_BYTES):
            self._body = None
            self._on_frame(self._header, body[:size])
            self._split(body[size : self._filled])

    def _split(self, data: memoryview) -> None:
        if self._start:
            self._start += data
            if self._lengths(self._start, 0) is None:
                return
            data, self._start = memoryview(self._start), bytearray()
        at, end = 0, len(data)
        while at < end:
            if (lengths := self._lengths(data, at)) is None:
                self._start += data[at:]
                return
            body_at = at + PREFIX.size + lengths[0]
            header, at = bytes(data[at + PREFIX.size : body_at]), body_at + lengths[1]
            if at <= end:
                self.began_at = None
                self._on_frame(header, bytes(data[body_at:at]))
            else:
                self.began_at, self._header, self._filled = time.monotonic(), header, end - body_at
                self._body = memoryview(bytearray(lengths[1] + _CHUNK_HEAD_BYTES))
                self._body[: self._filled] = data[body_at:]

    def _lengths(self, data: bytearray | memoryview, at: int) -> tuple[int, int] | None:
        """Of the header and the body, once the whole header is there."""
        if len(data) - at < PREFIX.size:
            return None
        version, header_bytes, body_bytes = PREFIX.unpack_from(data, at)
        if version != VERSION:
            raise WrongVersion(f"it speaks protocol {version}, not {VERSION}; upgrade the older")
        if header_bytes > limits.HEADER_BYTES or body_bytes > CHUNK_BYTES:
            raise ProtocolError(f"a frame of {header_bytes:,} + {body_bytes:,} bytes is too large")
        return (header_bytes, body_bytes) if len(data) - at >= PREFIX.size + header_bytes else None
