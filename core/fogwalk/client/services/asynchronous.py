"""`AsyncClient.service()` and `Agent.service()`: calls that are awaited."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Generator, Iterable
from functools import partial
from typing import Any, Generic, ParamSpec, Protocol, Self, TypeVar

from fogwalk.client.calls import Plain
from fogwalk.client.options import submission
from fogwalk.client.services.objects import Driver
from fogwalk.client.services.port import Options, Port, Starter, Task, Timer
from fogwalk.client.services.replies import Receipt, Reply, capture
from fogwalk.client.services.streams import Stream
from fogwalk.client.services.targets import Generated, Proxy, Target
from fogwalk.errors import AgentUnavailable, FogwalkError
from fogwalk.wire.local import Submit

P = ParamSpec("P")
R = TypeVar("R")
Source = Iterable[Any] | AsyncIterable[Any]
_END = object()


class Client(Starter, Protocol):
    async def ready(self, parts: list[Any], asked: Submit | None = None) -> None: ...


class AsyncPort(Port):
    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client
        self._loop: asyncio.AbstractEventLoop | None = None
        self._waiting: set[asyncio.Task[None]] = set()

    def later(self, delay_s: float, callback: Callable[[], None]) -> Timer:
        return asyncio.get_running_loop().call_later(delay_s, callback)

    def soon(self, callback: Callable[[], None]) -> None:
        if self._loop is not None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(callback)

    def _start(self, task: Task, service: str, parts: list[Any], options: Options) -> None:
        self._loop = asyncio.get_running_loop()
        if self._client.has_room(parts):
            task.call = self._client.start(service, parts, options, task)
        else:
            waiting = self._loop.create_task(self._start_when_ready(task, service, parts, options))
            self._waiting.add(waiting)
            waiting.add_done_callback(self._waiting.discard)

    async def _start_when_ready(
        self, task: Task, service: str, parts: list[Any], options: Options
    ) -> None:
        try:
            await self._client.ready(parts, asked := submission(service, **options))
        except (FogwalkError, RuntimeError) as error:
            task.fail(error if isinstance(error, FogwalkError) else AgentUnavailable(str(error)))
            return
        if task.listener is not None:
            options = {**options, "deadline_s": asked.deadline_s}
            task.call = self._client.start(service, parts, options, task)


class Call(Coroutine[Any, Any, R]):
    """A call that has started. `await` it for a value, loop over it with `async for` for a
    generator's items, or enter it with `async with` for a class's object."""

    def __init__(self, future: asyncio.Future[R]) -> None:
        self._future, self._steps = future, future.__await__()

    def __await__(self) -> Generator[Any, None, R]:
        return self._future.__await__()

    def send(self, value: Any) -> Any:
        return self._steps.send(value)

    def throw(self, *error: Any) -> Any:
        self._future.cancel()
        return self._steps.throw(*error)

    def close(self) -> None:
        self._future.cancel()

    async def __aiter__(self) -> AsyncIterator[Any]:
        items: Any = await self._future
        try:
            async for item in items:
                yield item
        finally:
            if isinstance(items, AsyncItems):
                await items.aclose()

    async def __aenter__(self) -> Any:
        held: Any = await self._future
        if not isinstance(held, AsyncRemoteObject):
            raise TypeError(f"`async with` needs a class, and this gave {type(held).__name__}")
        return held

    async def __aexit__(self, *how: object) -> None:
        await (await self.__aenter__()).__aexit__(*how)


class AsyncService(Target, Generic[P, R]):
    """Call it as you would the function or class itself. All arguments are the service's."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        return Call(self._submit(capture(self._label, args, kwargs), receipt=False))

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[R]:
        """Start a call. Cancelling the future cancels it."""
        return self._submit(capture(self._label, args, kwargs), receipt=False)

    def offload(self, /, *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[tuple[R, Receipt]]:
        """As `submit`, with a receipt that says where the call ran and where its time went."""
        return self._submit(capture(self._label, args, kwargs), receipt=True)

    async def map(self, /, *sources: Source, **kwargs: Any) -> AsyncIterator[R]:
        """As the built-in `map`, with several calls under way. Every call gets the keywords."""
        window, changed = self._window(), asyncio.Event()
        inputs = [_each(source, blocks=False) for source in sources]
        waits = any(isinstance(source, AsyncIterable) for source in sources)
        reading: asyncio.Task[Exception | None] | None = None
        ending: Exception | None = None if sources else StopAsyncIteration()

        async def read() -> Exception | None:
            try:
                row = tuple([await anext(each) for each in inputs])
                window.add(capture(self._label, row, kwargs), self._port.now())
            except Exception as error:  # The results before it come first.
                window.flush()
                return error
            return None

        try:
            while ending is None or window:
                if reading is not None and reading.done():
                    ending, reading = reading.result(), None
                elif ending is None and reading is None and window.hungry and not waits:
                    ending = await read()
                elif ending is None and reading is None and window.hungry:
                    # Its next input may depend on a result that has yet to be yielded.
                    reading = asyncio.create_task(read())
                    reading.add_done_callback(lambda _: changed.set())
                elif window and window.head.answered:
                    for reply in window.take():
                        yield _value(self._port, reply)
                else:
                    changed.clear()
                    await asyncio.sleep(0)  # A source that has an input ready now gives it.
                    if reading is None or not reading.done():
                        window.flush()
                        if window:
                            window.head.watcher = changed.set
                        if not (window and window.head.answered):
                            await changed.wait()
        finally:
            if reading is not None:
                reading.cancel()
            window.cancel()
        if ending is not None and not isinstance(ending, StopAsyncIteration):
            raise ending

    async def stream(self, frames: Source, /, **kwargs: Any) -> AsyncIterator[R]:
        """The results for the newest frames, which are read as fast as they come."""
        changed = asyncio.Event()
        stream = self._stream(changed.set)
        feeding = asyncio.create_task(self._feed(stream, frames, kwargs, changed))
        try:
            while True:
                await _until(changed, stream.ready)
                if (reply := stream.take()) is None:
                    return
                yield _value(self._port, reply)
        finally:
            feeding.cancel()
            stream.cancel()

    async def _feed(
        self, stream: Stream, frames: Source, kwargs: dict[str, Any], changed: asyncio.Event
    ) -> None:
        try:
            async for frame in _each(frames, blocks=True):
                stream.add(capture(self._label, (frame,), kwargs), self._port.now())
                await asyncio.sleep(0)  # A source that never waits must not stop the loop.
                await _until(changed, stream.hungry)
                if stream.closed:
                    break
        except Exception as error:
            stream.end(error)
        else:
            stream.end()

    def _submit(self, parts: list[bytes], *, receipt: bool) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        reply = self._begin(parts, {"receipt": receipt})
        future.add_done_callback(lambda _: reply.cancel() if future.cancelled() else None)
        plain = Plain.of(future)
        reply.settle(plain.succeed, plain.fail, partial(_value, self._port), receipt=receipt)
        return future


class AsyncItems(Generated, AsyncIterator[Any]):
    async def __anext__(self) -> Any:
        changed = asyncio.Event()
        self._reply.watcher = changed.set
        await _until(changed, self._reply.ready)
        return self._reply.take(StopAsyncIteration)

    async def aclose(self) -> None:
        self._reply.drop()


class AsyncRemoteObject(Proxy):
    """Leaving its `async with` block waits for its calls, or cancels them if the block raised."""

    __slots__ = ()
    _target = AsyncService

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        changed = asyncio.Event()
        self._driver.on_closed = changed.set
        self._driver.close(at_once=kind is not None)
        await _until(changed, lambda: self._driver.idle)


async def _until(changed: asyncio.Event, done: Callable[[], bool]) -> None:
    while not done():
        changed.clear()
        await changed.wait()


async def _each(source: Source, *, blocks: bool) -> AsyncIterator[Any]:
    """A source that `blocks`, as a camera does, is read in a thread."""
    if isinstance(source, AsyncIterable):
        async for item in source:
            yield item
        return
    items = iter(source)
    while True:
        item = await asyncio.to_thread(next, items, _END) if blocks else next(items, _END)
        if item is _END:
            return
        yield item


def _value(port: Port, reply: Reply) -> Any:
    if reply.yields:
        return AsyncItems(port, reply)
    if reply.error is not None:
        raise reply.error
    return AsyncRemoteObject(port, reply.value) if type(reply.value) is Driver else reply.value
