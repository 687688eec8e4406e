"""The blocking client of the local agent."""

import concurrent.futures
import contextlib
import json
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from fogwalk.client.calls import Call, Listener, Plain, Result, refused
from fogwalk.client.options import Options, captured, submission
from fogwalk.client.socket_reader import Connection
from fogwalk.client.table import Table, after_waiting
from fogwalk.errors import AgentUnavailable, BadInput, DeadlineExceeded
from fogwalk.flow.payload import Buffer
from fogwalk.wire.local import Submit

if TYPE_CHECKING:
    from fogwalk.client.services.blocking import Service

T = TypeVar("T")


class Client:
    """`with Client() as client: output = client.submit("echo", b"hi").result()`

    It may be shared between threads, and a forked child gets a connection of its own. Leaving the
    block waits for unfinished tasks, or cancels them if the block raised. If the agent restarts,
    the next call connects again.
    """

    _connection: Connection | None
    _callbacks: concurrent.futures.ThreadPoolExecutor | None
    _callbacks_due: int

    def __init__(self, path: str | None = None) -> None:
        self._path, self._closed = path, False
        self._begin_process()
        self._table()
        _clients.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None:
                self.wait(self._idle)
        finally:
            self.close()

    def service(self, name: str, **options: Unpack[Options]) -> "Service[..., Any]":
        """A function or class on the nodes, to call as if it were here."""
        from fogwalk.client.services.blocking import BlockingPort, Service

        submission(name, **options)
        return Service(BlockingPort(self), name, options)

    def __del__(self) -> None:
        """Whatever is under way refers to the client, so this cuts nothing short."""
        if self._connection is not None:
            self._connection.hang_up()

    def submit(
        self, service: str, payload: Buffer = b"", **options: Unpack[Options]
    ) -> "Future[bytes]":
        """Start a task. Cancelling the future cancels it."""
        return self._plain(service, payload, options)

    def offload(
        self, service: str, payload: Buffer = b"", **options: Unpack[Options]
    ) -> "Future[Result]":
        """As `submit`, with a receipt that says where the task ran and where its time went."""
        return self._plain(service, payload, {**options, "receipt": True})

    def status(self) -> dict[str, Any]:
        future: Future[bytes] = Future(self)
        with self.lock:
            self._table().status(Plain(future.succeed, future.fail))
        return dict(json.loads(future.result()))

    def close(self) -> None:
        self._closed = True
        if (connection := self._connection) is not None:
            connection.hang_up()
            with self.lock:
                connection.close()

    # What `service` is built on.

    def start(
        self,
        service: str,
        parts: Sequence[Buffer],
        options: Mapping[str, Any],
        listener: Listener,
        *,
        patient: bool = False,
    ) -> Call:
        """The listener is called under `lock`, and the call's own methods need it too.

        A `patient` call first waits while this client has too much under way.
        """
        held = captured(parts)
        try:
            asked = submission(service, **options)
            with self.lock:
                table = self._table()
                if not patient or table.has_room(held):
                    return table.start(asked, held, listener)
            self.await_room(held, asked)
        except (BadInput, DeadlineExceeded) as error:
            with self.lock:
                return refused(listener, error)
        with self.lock:
            return self._table().start(asked, held, listener)

    def has_room(self, parts: list[Buffer]) -> bool:
        return self._connection is None or self._connection.table.has_room(parts)

    def await_room(self, parts: list[Buffer], asked: Submit) -> None:
        began_at = time.monotonic()
        self.wait(lambda: self.has_room(parts), asked.deadline_s)
        after_waiting(asked, began_at)

    def future(self) -> "Future[Any]":
        return Future(self)

    def wait(self, done: Callable[[], bool], timeout_s: float | None = None) -> bool:
        """Read from the agent until `done`, which is asked under `lock`. Do not hold the lock."""
        until = None if timeout_s is None else time.monotonic() + timeout_s
        lock, taken = self.lock, None
        try:
            while True:
                with lock:
                    if taken is not None:
                        taken.read()
                    if done():
                        return True
                    left_s = until and until - time.monotonic()
                    if left_s is not None and left_s <= 0:
                        return False
                    if taken is not None and taken.table.over:
                        taken.give_back()
                        taken = None
                    if taken is None:
                        connection = self._connection
                        if connection is None or connection.taken or connection.table.over:
                            self._changed.wait(left_s and min(left_s, threading.TIMEOUT_MAX))
                            continue
                        (taken := connection).take()
                taken.await_data(left_s and min(left_s, 3600))
        finally:
            if taken is not None:
                with lock:
                    taken.give_back()

    def wake(self) -> None:
        """Make each `wait` ask again, after a change that the agent had no part in."""
        with self.lock:
            self._changed.notify_all()
            if self._connection is not None:
                self._connection.ring()

    def call_back(self, callback: Callable[[Any], object], future: "Future[Any]") -> None:
        """Callbacks have a thread of their own, so one may submit, wait or be slow."""

        def run() -> None:
            try:
                callback(future)
            except Exception:
                logging.getLogger("concurrent.futures").exception("a callback raised")
            finally:
                with self.lock:
                    self._callbacks_due -= 1
                    if not self._callbacks_due:
                        self.wake()

        with self.lock:
            self._callbacks = self._callbacks or concurrent.futures.ThreadPoolExecutor(1, "fogwalk")
            with contextlib.suppress(RuntimeError):  # The interpreter is ending.
                self._callbacks.submit(run)
                self._callbacks_due += 1

    def _plain(self, service: str, payload: Buffer, options: Mapping[str, Any]) -> "Future[Any]":
        future: Future[Any] = Future(self)
        listener = Plain(future.succeed, future.fail)
        call = self.start(service, (payload,), options, listener, patient=True)
        future.on_cancel = call.cancel
        return future

    def _table(self) -> Table:
        if self._closed:
            raise RuntimeError("the client is closed")
        if self._connection is None or self._connection.table.over:
            self._connection = Connection(self._path, self._changed)
        return self._connection.table

    def _idle(self) -> bool:
        return not self._callbacks_due and (not self._connection or self._connection.table.idle)

    def _begin_process(self) -> None:
        self.lock = threading.RLock()
        self._changed = threading.Condition(self.lock)
        self._connection, self._callbacks, self._callbacks_due = None, None, 0

    @staticmethod
    def _after_fork() -> None:
        for client in _clients:
            if client._connection is not None:
                client._connection.release()
            client._begin_process()


class Future(concurrent.futures.Future[T]):
    """A standard future, whose `result` reads the agent's answer in the thread that waits."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        #: Called under the client's lock, if the future is cancelled.
        self.on_cancel: Callable[[], None] | None = None
        self._client, self._lock, self._ended = client, client.lock, False

    def succeed(self, value: T) -> None:
        if not self._ended:
            self._ended = True
            self.set_result(value)

    def fail(self, error: BaseException) -> None:
        if not self._ended:
            self._ended = True
            self.set_exception(error)

    def result(self, timeout: float | None = None) -> T:
        self._wait(timeout)
        try:
            return super().result(0)
        finally:
            del self  # The error's traceback must not keep the future, and so itself, alive.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception(0)

    def cancel(self) -> bool:
        if self._lock is not self._client.lock:
            return False
        with self._lock:
            if not self._ended and super().cancel():
                self._ended = True
                self.set_running_or_notify_cancel()
                if self.on_cancel is not None:
                    self.on_cancel()
                self._client.wake()
        return self.cancelled()

    def add_done_callback(self, fn: Callable[[concurrent.futures.Future[T]], object]) -> None:
        later = not self.done()
        super().add_done_callback((lambda _: self._client.call_back(fn, self)) if later else fn)

    def _wait(self, timeout_s: float | None) -> None:
        if self._lock is self._client.lock:
            self._client.wait(lambda: self._ended, timeout_s)
        elif not self._ended:
            raise AgentUnavailable("it was submitted before the fork, so only the parent has it")


_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()
os.register_at_fork(after_in_child=Client._after_fork)
