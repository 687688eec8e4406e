"""Frames over an asyncio transport. Memory follows the bytes that arrive, not a length claimed."""

import asyncio
import threading
import time
from typing import cast

from fogwalk.errors import ProtocolError
from fogwalk.wire import frames

#: A larger payload leaves its header a TLS record of its own, which a slow link delivers early.
_JOIN_BYTES = 2048


class _Scratch(threading.local):
    """One read buffer for all of a thread's connections: each read is consumed at once."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(256 * 1024))


_scratch = _Scratch()


class Framed(asyncio.BufferedProtocol):
    def __init__(self) -> None:
        self.transport: asyncio.Transport | None = None
        #: Set on every read, for the owner to clear.
        self.heard = False
        #: When the header of the payload under way arrived; None if it all came in one read.
        self.began_at: float | None = None
        self.fault: str | None = None
        self._start = bytearray()
        self._header: bytes | None = None
        self._parts: list[bytes] | None = []
        self._missing = 0

    def on_frame(self, header: bytes, payload: bytes) -> None:
        raise NotImplementedError

    def wants(self, header: bytes, payload_bytes: int) -> bool:
        """Whether to keep a payload that is still arriving. If not, the frame is skipped."""
        return True

    def on_close(self, error: Exception | None) -> None:
        raise NotImplementedError

    @property
    def receiving(self) -> bool:
        return self._header is not None

    def write(self, header: bytes, payload: bytes = b"") -> None:
        transport = self.transport
        if transport is None or transport.is_closing():
            return
        head = frames.head(header, len(payload))
        if len(payload) <= _JOIN_BYTES:
            transport.write(head + payload)
        else:
            transport.writelines((head, payload))

    def abort(self, fault: str | None = None) -> None:
        self.fault = self.fault or fault
        transport, self.transport = self.transport, None
        if transport is not None:
            transport.abort()

    def hang_up(self) -> None:
        """Close once what was written has gone."""
        transport, self.transport = self.transport, None
        if transport is not None:
            transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.transport, self._parts = None, None
        self.on_close(exc)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _scratch.view

    def buffer_updated(self, nbytes: int) -> None:
        self.heard = True
        try:
            self.feed(_scratch.view[:nbytes])
        except ProtocolError as error:
            self.abort(str(error))

    def feed(self, data: memoryview) -> None:
        if self._start:
            self._start += data
            if len(self._start) < frames.PREFIX.size:
                return
            if len(self._start) < frames.PREFIX.size + frames.lengths(self._start)[0]:
                return
            data, self._start = memoryview(self._start), bytearray()
        at, end = 0, len(data)
        while at < end and self.transport is not None:
            if self._header is not None:
                at += self._continue(self._header, data[at : at + self._missing])
                continue
            body = at + frames.PREFIX.size
            header_bytes, payload_bytes = frames.lengths(data, at) if body <= end else (0, 0)
            if body + header_bytes > end:
                self._start += data[at:]
                return
            at = body + header_bytes
            header = bytes(data[body:at])
            if at + payload_bytes <= end:
                self.began_at = None
                self.on_frame(header, bytes(data[at : at + payload_bytes]))
                at += payload_bytes
            else:
                self.began_at = time.monotonic()
                self._header, self._missing = header, payload_bytes
                self._parts = [] if self.wants(header, payload_bytes) else None

    def _continue(self, header: bytes, part: memoryview) -> int:
        parts = self._parts
        if parts is not None:
            parts.append(bytes(part))
        self._missing -= len(part)
        if not self._missing:
            self._header = self._parts = None
            if parts is not None:
                self.on_frame(header, b"".join(parts))
        return len(part)
