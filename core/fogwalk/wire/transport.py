"""One connection that carries frames, on asyncio."""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Callable, Iterable
from typing import cast

from fogwalk.errors import ProtocolError
from fogwalk.flow.payload import Buffer
from fogwalk.wire import frames

#: Up to this, one joined write is cheaper than two pieces.
_JOIN_BYTES = 8192
#: `tcpi_last_data_recv` in Linux's `struct tcp_info`.
_LAST_DATA_MS = slice(52, 56)


def _ignore(*_: object) -> None:
    pass


class Connection(asyncio.BufferedProtocol):
    """Its owner sets the three handlers, and may change them. None is called after `close`."""

    def __init__(self, opened: Callable[["Connection"], None] = _ignore) -> None:
        self.on_frame: Callable[[bytes, Buffer], None] = _ignore
        #: Bytes have come that do not yet make a frame.
        self.on_part: Callable[[], None] = _ignore
        #: The other side closed it, the network broke it, or the peer broke the protocol.
        self.on_lost: Callable[[Exception | None], None] = _ignore
        self.transport: asyncio.Transport | None = None
        self.reader = frames.Reader(lambda header, body: self.on_frame(header, body))
        self.ended = asyncio.Event()
        self._opened = opened

    def write(self, header: bytes, body: Buffer = b"") -> None:
        transport = self.transport
        if transport is None or transport.is_closing():
            return
        if len(body) <= _JOIN_BYTES:
            transport.write(frames.head(header, body) + body)
        else:
            transport.writelines((frames.head(header, body), body))

    def close(self, *, flush: bool = False) -> None:
        transport, self.transport = self.transport, None
        self.on_frame = self.on_part = self.on_lost = _ignore
        if transport is not None and flush:
            transport.close()
        elif transport is not None:
            transport.abort()

    def quiet_s(self) -> float | None:
        """Since the kernel last got any data. On a slow link, a TLS record is long in coming."""
        if sys.platform == "linux" and self.transport is not None:
            with contextlib.suppress(OSError, AttributeError):
                plain = self.transport.get_extra_info("socket")
                info = plain.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_MS.stop)
                return int.from_bytes(info[_LAST_DATA_MS], sys.byteorder) / 1000
        return None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._opened(self)

    def eof_received(self) -> None:
        # TLS tells of the end here some time before the connection is lost, and refuses writes.
        self._lose(None, flush=True)

    def connection_lost(self, exc: Exception | None) -> None:
        self.transport = None
        self.ended.set()
        self._lose(exc)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self.reader.buffer()

    def buffer_updated(self, nbytes: int) -> None:
        try:
            self.reader.filled(nbytes)
        except frames.WrongVersion as error:
            self.write(b"")  # So that the other side, too, can name the cause.
            self._lose(error, flush=True)
        except ProtocolError as error:
            self._lose(error)
        else:
            if self.reader.midway:
                self.on_part()

    def _lose(self, error: Exception | None, *, flush: bool = False) -> None:
        on_lost = self.on_lost
        self.close(flush=flush)
        on_lost(error)


async def all_ended(connections: Iterable[Connection | None]) -> None:
    """Give last words a moment to leave. A peer that has walked away is not waited for."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.2):
            for connection in filter(None, connections):
                await connection.ended.wait()
