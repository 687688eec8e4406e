"""The control connection between the emulator and a member: calls both ways, over mutual TLS."""

import asyncio
import itertools
import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any, cast

from fogwalk.errors import FogwalkError, from_code
from fogwalk.fleet.credentials import Peer

#: A watched line that hears nothing for this many seconds is closed.
SILENT_S = 8
log = logging.getLogger("fogwalk")


class LineLost(FogwalkError):
    """The other end went away."""


class Line(asyncio.Protocol):
    """Each message is a line of JSON."""

    def __init__(self, opened: Callable[["Line"], None]) -> None:
        #: What the other end may call.
        self.handlers: dict[str, Callable[..., Awaitable[Any]]] = {}
        self.closed = asyncio.Event()
        self._opened = opened
        self._numbers = itertools.count(1)
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._unread, self._heard = bytearray(), False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.peer = Peer.of(transport.get_extra_info("peercert"))
        self.near: str = transport.get_extra_info("sockname")[0]
        self.far: str = transport.get_extra_info("peername")[0]
        self._opened(self)

    async def call(self, do: str, **arguments: Any) -> Any:
        if self.transport.is_closing():
            raise LineLost(f"{self.peer.name} went away")
        number = next(self._numbers)
        answer = self._answers[number] = asyncio.get_running_loop().create_future()
        self._send({"do": do, "n": number}, arguments)
        return await answer

    def tell(self, do: str, **arguments: Any) -> None:
        self._send({"do": do}, arguments)

    def watch(self) -> None:
        self._spawn(self._watch())

    def data_received(self, data: bytes) -> None:
        self._unread += data
        self._heard = True
        if b"\n" in data:
            *messages, self._unread = self._unread.split(b"\n")
            for message in messages:
                self._receive(*json.loads(message))

    def _receive(self, fields: dict[str, Any], body: Any) -> None:
        if handler := self.handlers.get(fields.get("do", "")):
            self._spawn(self._serve(fields.get("n"), handler, body))
        elif "do" not in fields and not (answer := self._answers.pop(fields["n"])).done():
            if "code" in fields:
                answer.set_exception(from_code(fields["code"], f"{self.peer.name}: {body}"))
            else:
                answer.set_result(body)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        for answer in self._answers.values():
            if not answer.done():
                answer.set_exception(LineLost(f"{self.peer.name} went away"))
        for task in self._tasks:
            task.cancel()

    async def _serve(
        self, number: int | None, handler: Callable[..., Awaitable[Any]], arguments: dict[str, Any]
    ) -> None:
        try:
            fields, body = {}, await handler(**arguments)
        except Exception as error:
            if not isinstance(error, FogwalkError) or number is None:
                log.exception("a call failed")
            fields, body = {"code": getattr(error, "code", "failed")}, str(error) or repr(error)
        if number is not None:
            self._send({"n": number, **fields}, body)

    async def _watch(self) -> None:
        silent = 0
        while silent < SILENT_S:
            self.tell("beat")
            await asyncio.sleep(1)
            silent, self._heard = 0 if self._heard else silent + 1, False
        self.transport.abort()

    def _send(self, fields: dict[str, Any], body: Any) -> None:
        if not self.transport.is_closing():
            self.transport.write(json.dumps([fields, body]).encode() + b"\n")

    def _spawn(self, work: Any) -> None:
        task = asyncio.get_running_loop().create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
