"""The asyncio client of the local agent."""

import asyncio
import contextlib
import json
import time
from typing import Any, Self

from fogwalk.client.awaited import Awaited, answer, plain_future
from fogwalk.client.calls import Call, Listener, gone, refused
from fogwalk.client.table import Table, after_waiting, connect
from fogwalk.errors import ProtocolError
from fogwalk.flow.payload import Buffer
from fogwalk.wire.local import Submit
from fogwalk.wire.transport import Connection


class AsyncClient(Awaited):
    """`async with AsyncClient() as client: output = await client.submit("echo", b"hi")`

    If the agent restarts, or the client is used from another event loop or a forked child, the
    next call connects again.
    """

    def __init__(self, path: str | None = None) -> None:
        self._path, self._closed = path, False
        self._link: _Link | None = None

    async def __aenter__(self) -> Self:
        self._closed = False
        await self.ready([])
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def status(self) -> dict[str, Any]:
        future, listener = plain_future()
        table = await self._own_link().connected(self._path)
        return dict(json.loads(await answer(future, table.status(listener))))

    def close(self) -> None:
        self._closed = True
        if self._link is not None:
            self._link.close(None)

    def has_room(self, parts: list[Buffer]) -> bool:
        link = None if self._closed else self._own_link()
        return link is not None and link.table is not None and link.table.has_room(parts)

    async def ready(self, parts: list[Buffer], asked: Submit | None = None) -> None:
        link = self._own_link()
        table = link.table or await link.connected(self._path)
        if table.has_room(parts):
            return
        began_at = time.monotonic()
        with contextlib.suppress(TimeoutError):
            # One waiter at a time, so that they do not all wake for room that fits one.
            async with asyncio.timeout(asked.deadline_s if asked else None), link.turn:
                while not table.has_room(parts):
                    link.changed.clear()
                    await link.changed.wait()
        if asked is not None:
            after_waiting(asked, began_at)

    def _begin(self, asked: Submit, parts: list[Buffer], listener: Listener) -> Call:
        table = self._link and self._link.table
        return table.start(asked, parts, listener) if table else refused(listener, gone())

    def _own_link(self) -> "_Link":
        if self._closed:
            raise RuntimeError("the client is closed")
        if self._link is None or self._link.loop is not asyncio.get_running_loop():
            self._link = _Link()
        return self._link


class _Link:
    """What belongs to one event loop."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.table: Table | None = None
        self.turn, self.changed = asyncio.Lock(), asyncio.Event()
        self._connecting, self._connection = asyncio.Lock(), Connection()

    async def connected(self, path: str | None) -> Table:
        async with self._connecting:
            if self.table is None:
                plain = await asyncio.to_thread(connect, path)
                await self.loop.create_unix_connection(lambda: Connection(self._opened), sock=plain)
        if self.table is None:
            raise gone()
        return self.table

    def close(self, error: Exception | None) -> None:
        table, self.table = self.table, None
        if table is not None and not self.loop.is_closed():
            self._connection.close()
            table.end(error if isinstance(error, ProtocolError) else None)
            self.changed.set()

    def _opened(self, connection: Connection) -> None:
        table = self.table = Table(connection.write)

        def on_frame(header: bytes, body: Buffer) -> None:
            table.channel.receive(header, body)
            self.changed.set()

        self._connection, connection.on_frame, connection.on_lost = connection, on_frame, self.close
