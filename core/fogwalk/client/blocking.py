"""The blocking client of the local agent."""

import contextlib
import itertools
import json
import socket
import threading
from concurrent.futures import Future, InvalidStateError, wait
from typing import Any, Self

from fogwalk.client import calls
from fogwalk.errors import FogwalkError
from fogwalk.wire import frames


class Client:
    """`with Client() as client: output = client.submit("echo", b"hi").result()`

    It may be shared between threads. Leaving the block waits for unfinished tasks, or cancels
    them if the block raised. If the agent restarts, the next call connects again.
    """

    def __init__(self, path: str | None = None) -> None:
        self._path = path
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._closed = False
        self._line = _Line(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None:
                wait(list(self._line.futures.values()))
        finally:
            self.close()

    def submit(self, service: str, payload: bytes = b"", **options: Any) -> Future[bytes]:
        """Start a task. Cancelling the future cancels it.

        The options are `cycles`, `urgency`, `deadline_s` and `latest`.
        """
        return self._call("submit", service, payload, options)

    def offload(self, service: str, payload: bytes = b"", **options: Any) -> Future[calls.Result]:
        """As `submit`, with a receipt that says where the task ran and where its time went."""
        return self._call("offload", service, payload, options)

    def status(self) -> dict[str, Any]:
        return dict(json.loads(self._call("status", None, b"", {}).result()))

    def close(self) -> None:
        self._closed = True
        self._line.close()

    def _call(
        self, do: str, service: str | None, payload: bytes, options: dict[str, Any]
    ) -> Future[Any]:
        number = next(self._numbers)
        header = calls.header(do, number, service, **options)
        with self._lock:
            if self._closed:
                raise RuntimeError("the client is closed")
            if self._line.broken:
                self._line = _Line(self._path)
            line = self._line
        return line.call(number, header, frames.checked_payload(payload))


class _Line:
    """One connection, and the thread that reads it."""

    def __init__(self, path: str | None) -> None:
        self.futures: dict[int, Future[Any]] = {}
        self.broken = False
        self._socket = calls.connect(path)
        self._sending = threading.Lock()
        threading.Thread(target=self._read, name="fogwalk client", daemon=True).start()

    def call(self, number: int, header: bytes, payload: bytes) -> Future[Any]:
        future = self.futures[number] = Future[Any]()

        def on_done(_: object) -> None:
            if future.cancelled():
                future.set_running_or_notify_cancel()
                self._send(calls.header("cancel", number), b"")

        future.add_done_callback(on_done)
        self._send(header, payload)
        if self.broken:
            self._end(number, calls.gone())
        return future

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _send(self, header: bytes, payload: bytes) -> None:
        head = frames.head(header, len(payload))
        with self._sending:
            try:
                sent = self._socket.sendmsg((head, payload))
                if sent < len(head) + len(payload):
                    self._socket.sendall(head[sent:])
                    self._socket.sendall(memoryview(payload)[max(0, sent - len(head)) :])
            except BaseException as error:
                # Half a frame has gone, so nothing more can follow it.
                self.close()
                if not isinstance(error, OSError):
                    raise

    def _read(self) -> None:
        with self._socket.makefile("rb") as file, contextlib.suppress(OSError, FogwalkError):
            while len(prefix := file.read(frames.PREFIX.size)) == frames.PREFIX.size:
                sizes = frames.lengths(prefix)
                header, payload = map(file.read, sizes)
                if (len(header), len(payload)) != sizes:
                    break
                self._end(*calls.answer(header, payload))
        self.broken = True
        self.close()
        for number in list(self.futures):
            self._end(number, calls.gone())
        with self._sending:
            self._socket.close()

    def _end(self, number: int, outcome: object) -> None:
        if future := self.futures.pop(number, None):
            with contextlib.suppress(InvalidStateError):
                if isinstance(outcome, FogwalkError):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
