"""The asyncio client of the local agent."""

import asyncio
import itertools
import json
from typing import Any, Self

from fogwalk.client import calls
from fogwalk.errors import FogwalkError
from fogwalk.wire import frames
from fogwalk.wire.transport import Framed


class AsyncClient:
    """`async with AsyncClient() as client: output = await client.submit("echo", b"hi")`

    If the agent restarts, the next call connects again.
    """

    def __init__(self, path: str | None = None) -> None:
        self._path = path
        self._numbers = itertools.count()
        self._line = _Line()
        self._connecting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def submit(self, service: str, payload: bytes = b"", **options: Any) -> bytes:
        """Run one task and return its output. Cancelling the call cancels the task.

        The options are `cycles`, `urgency`, `deadline_s` and `latest`.
        """
        output: bytes = await self._call("submit", service, payload, options)
        return output

    async def offload(self, service: str, payload: bytes = b"", **options: Any) -> calls.Result:
        """As `submit`, with a receipt that says where the task ran and where its time went."""
        result: calls.Result = await self._call("offload", service, payload, options)
        return result

    async def status(self) -> dict[str, Any]:
        return dict(json.loads(await self._call("status", None, b"", {})))

    def close(self) -> None:
        self._line.abort()

    async def _connect(self) -> None:
        async with self._connecting:
            if self._line.transport is None:
                local = await asyncio.to_thread(calls.connect, self._path)
                loop = asyncio.get_running_loop()
                _, self._line = await loop.create_unix_connection(_Line, sock=local)

    async def _call(
        self, do: str, service: str | None, payload: bytes, options: dict[str, Any]
    ) -> Any:
        number, payload = next(self._numbers), frames.checked_payload(payload)
        header = calls.header(do, number, service, **options)
        if self._line.transport is None:
            await self._connect()
        line = self._line
        if not line.writable.is_set():
            # One waiter at a time, so that they do not all wake for room that fits one.
            async with line.turn:
                await line.writable.wait()
        if line.transport is None:
            raise calls.gone()
        future = line.futures[number] = asyncio.get_running_loop().create_future()
        line.write(header, payload)
        try:
            return await future
        except asyncio.CancelledError:
            line.write(calls.header("cancel", number))
            raise


class _Line(Framed):
    def __init__(self) -> None:
        super().__init__()
        self.futures: dict[int, asyncio.Future[Any]] = {}
        self.turn = asyncio.Lock()
        self.writable = asyncio.Event()
        self.writable.set()

    def on_frame(self, header: bytes, payload: bytes) -> None:
        self._end(*calls.answer(header, payload))

    def on_close(self, error: Exception | None) -> None:
        self.writable.set()
        for number in list(self.futures):
            self._end(number, calls.gone())

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def _end(self, number: int, outcome: object) -> None:
        future = self.futures.pop(number, None)
        if future is None or future.done():
            return
        if isinstance(outcome, FogwalkError):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
