"""`Client.service()`: calls that block, and futures."""

import _thread
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, ParamSpec, Protocol, Self, TypeVar, cast

from fogwalk.client.options import submission
from fogwalk.client.services.objects import Driver
from fogwalk.client.services.port import Options, Port, Starter, Task, Timer
from fogwalk.client.services.replies import Receipt, Reply, capture
from fogwalk.client.services.streams import Stream
from fogwalk.client.services.targets import Generated, Proxy, Target
from fogwalk.errors import AgentUnavailable, DeadlineExceeded
from fogwalk.wire.local import Submit

P = ParamSpec("P")
R = TypeVar("R")


class Client(Starter, Protocol):
    lock: threading.RLock

    def wait(self, done: Callable[[], bool], timeout_s: float | None = None) -> bool: ...

    def wake(self) -> None: ...

    def await_room(self, parts: list[Any], asked: Submit) -> None: ...

    def future(self) -> Any: ...


class BlockingPort(Port):
    """Its events and timers run under the client's lock, and so must all that starts a call."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.client = client

    def later(self, delay_s: float, callback: Callable[[], None]) -> Timer:
        def run() -> None:
            if not timer.finished.is_set():  # It may be cancelled while it waits for the lock.
                callback()

        timer = threading.Timer(delay_s, self._run, [run])
        timer.daemon = True
        timer.start()
        return timer

    def soon(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # The interpreter is ending.
            _thread.start_new_thread(self._run, (callback,))

    def _start(self, task: Task, service: str, parts: list[Any], options: Options) -> None:
        try:
            task.call = self.client.start(service, parts, options, task)
        except (AgentUnavailable, RuntimeError) as error:
            task.fail(AgentUnavailable(str(error)))

    def _run(self, callback: Callable[[], object]) -> None:
        with self.client.lock:
            callback()
            self.client.wake()


class Service(Target, Generic[P, R]):
    """Call it as you would the function or class itself. All arguments are the service's."""

    _port: BlockingPort

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """The function's value, an iterator over a generator's items, or a class's object."""
        port, parts = self._port, capture(self._label, args, kwargs)
        with port.client.lock:
            reply = self._begin(parts, {})
        try:
            port.client.wait(lambda: reply.answered)
        except BaseException:
            with port.client.lock:
                reply.cancel()
            raise
        value: R = _value(port, reply)
        return value

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        """Start a call. Cancelling the future cancels it."""
        return self._submit(capture(self._label, args, kwargs), receipt=False)

    def offload(self, /, *args: P.args, **kwargs: P.kwargs) -> Future[tuple[R, Receipt]]:
        """As `submit`, with a receipt that says where the call ran and where its time went."""
        return self._submit(capture(self._label, args, kwargs), receipt=True)

    def map(self, /, *iterables: Iterable[Any], **kwargs: Any) -> Iterator[R]:
        """As the built-in `map`, with several calls under way. Every call gets the keywords."""
        port, window = self._port, self._window()
        inputs: Iterator[tuple[Any, ...]] | None = zip(*iterables, strict=False)
        failure: Exception | None = None
        try:
            while inputs or window:
                if inputs and window.hungry:
                    try:
                        parts = capture(self._label, next(inputs), kwargs)
                    except Exception as error:  # The results before it come first.
                        inputs, failure = None, None if isinstance(error, StopIteration) else error
                    with port.client.lock:
                        window.add(parts, port.now()) if inputs else window.flush()
                    continue
                port.client.wait(lambda: window.head.answered)
                with port.client.lock:
                    replies = window.take()
                for reply in replies:
                    yield _value(port, reply)
        finally:
            if window:
                port.soon(window.cancel)
        if failure is not None:
            raise failure

    def stream(self, frames: Iterable[Any], /, **kwargs: Any) -> Iterator[R]:
        """The results for the newest frames. A thread reads the frames as fast as they come."""
        port = self._port
        stream = self._stream(port.client.wake)
        feed = partial(self._feed, stream, iter(frames), kwargs)
        threading.Thread(target=feed, name="fogwalk stream", daemon=True).start()
        try:
            while True:
                port.client.wait(stream.ready)
                with port.client.lock:
                    reply = stream.take()
                if reply is None:
                    return
                yield _value(port, reply)
        finally:
            stream.closed = True
            port.soon(stream.cancel)

    def _feed(self, stream: Stream, frames: Iterator[Any], kwargs: dict[str, Any]) -> None:
        port, failure = self._port, None
        try:
            for frame in frames:
                parts = capture(self._label, (frame,), kwargs)
                with port.client.lock:
                    stream.add(parts, port.now())
                port.client.wait(stream.hungry)
                if stream.closed:
                    break
        except BaseException as error:
            failure = error
        with port.client.lock:
            stream.end(failure)

    def _submit(self, parts: list[Any], *, receipt: bool) -> Future[Any]:
        port, options = self._port, dict[str, Any](receipt=receipt)
        future = port.client.future()
        try:
            if self._owner is None and not port.client.has_room(parts):
                port.client.await_room(parts, asked := submission(self._name, **self._options))
                options["deadline_s"] = asked.deadline_s
        except DeadlineExceeded as error:
            future.fail(error)
        else:
            with port.client.lock:
                reply = self._begin(parts, options)
                future.on_cancel = reply.cancel
                reply.settle(future.succeed, future.fail, partial(_value, port), receipt=receipt)
        return cast(Future[Any], future)


class Items(Generated, Iterator[Any]):
    _port: BlockingPort

    def __next__(self) -> Any:
        self._port.client.wait(self._reply.ready)
        with self._port.client.lock:
            return self._reply.take(StopIteration)

    def close(self) -> None:
        with self._port.client.lock:
            self._reply.drop()


class RemoteObject(Proxy):
    """Leaving its `with` block waits for its calls, or cancels them if the block raised."""

    __slots__ = ()
    _target = Service
    _port: BlockingPort

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._port.client.lock:
            self._driver.close(at_once=kind is not None)
        self._port.client.wait(lambda: self._driver.idle)


def _value(port: BlockingPort, reply: Reply) -> Any:
    if reply.yields:
        return Items(port, reply)
    if reply.error is not None:
        raise reply.error
    return RemoteObject(port, reply.value) if type(reply.value) is Driver else reply.value
