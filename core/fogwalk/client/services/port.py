"""What calls need from a client: tasks whose events come one at a time, and timers.

A client may tell a listener of an ending from inside `start` or `cancel`. Here such an event waits
its turn, so the code that starts and cancels tasks is never entered twice.
"""

import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from fogwalk.client.calls import Call, Listener
from fogwalk.errors import FogwalkError
from fogwalk.flow.payload import Buffer

Options = Mapping[str, Any]


class Timer(Protocol):
    def cancel(self) -> object: ...


class Starter(Protocol):
    """What the blocking and the asyncio clients have in common."""

    def has_room(self, parts: list[Any]) -> bool: ...

    def start(
        self, service: str, parts: list[Any], options: Options, listener: Listener
    ) -> Call: ...


class Port:
    now = staticmethod(time.monotonic)

    def __init__(self) -> None:
        self._inside = 0
        self._events: deque[tuple[Task, str, tuple[Any, ...]]] = deque()

    def start(self, service: str, parts: list[Any], options: Options, listener: Listener) -> "Task":
        task = Task(self, listener)
        self.guarded(self._start, task, service, parts, options)
        return task

    def later(self, delay_s: float, callback: Callable[[], None]) -> Timer:
        raise NotImplementedError

    def soon(self, callback: Callable[[], None]) -> None:
        """Safe in any thread at any moment, as a finalizer needs."""
        raise NotImplementedError

    def guarded(self, action: Callable[..., object], *arguments: Any) -> None:
        self._inside += 1
        try:
            action(*arguments)
        finally:
            self._inside -= 1

    def tell(self, task: "Task", event: str, *details: Any) -> None:
        self._events.append((task, event, details))
        if not self._inside:
            self._drain()
        elif len(self._events) == 1:
            self.soon(self._drain)

    def _start(self, task: "Task", service: str, parts: list[Any], options: Options) -> None:
        raise NotImplementedError

    def _drain(self) -> None:
        while self._events:
            task, event, details = self._events.popleft()
            if (listener := task.listener) is not None:
                task.listener = listener if event == "item" else None
                getattr(listener, event)(*details)


class Task:
    """A listener to the client, and a handle to whoever started it."""

    __slots__ = ("_port", "call", "listener")

    def __init__(self, port: Port, listener: Listener) -> None:
        self._port = port
        self.listener: Listener | None = listener
        self.call: Call | None = None

    def cancel(self) -> None:
        self.listener = None
        if self.call is not None:
            self._port.guarded(self.call.cancel)

    def consumed(self, item: Buffer) -> None:
        if self.call is not None:
            self._port.guarded(self.call.consumed, item)

    def item(self, item: Buffer) -> None:
        self._port.tell(self, "item", item)

    def end(self, output: Buffer, receipt: dict[str, Any] | None) -> None:
        self._port.tell(self, "end", output, receipt)

    def fail(self, error: FogwalkError) -> None:
        self._port.tell(self, "fail", error)
