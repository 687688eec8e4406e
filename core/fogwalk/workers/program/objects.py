"""The object that a worker holds, and the requests that make, call and snapshot it.

The client numbers everything. A request names the call that the object must have taken last, so
a call that was withdrawn, repeated or sent to another worker can never be applied unnoticed.
"""

from __future__ import annotations

import time

from . import deltas, results, values
from .protocol import Refusal, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

#: A snapshot travels with a constructor's arguments or a call's, and must leave room for them.
MOST_STATE_BYTES = 60 * 2**20


class Holder:
    """A request is a bundle: orders, the constructor's arguments, a delta, and each call's
    arguments. A reply is a bundle too: a report, the result and a delta. Any may be empty but the
    first. docs/protocol.md lists the keys of the orders and the report.
    """

    def __init__(self, kind: Any) -> None:
        self.object_id: str | None = None
        self._kind, self._object = kind, None
        self._last_call = 0
        #: The last snapshot that was sent or received, which the next delta starts from.
        self._snapshot, self._snapshot_id = b"", 0
        #: A snapshot is restored only when a call needs it, as more deltas may come first.
        self._unrestored = False
        #: `restore` may count on an object that is new, so one that has been used is made again.
        self._creation, self._used = b"", False

    def serve(self, request: Any, emit: Callable[[list[Any]], None], progress: bytes) -> list[Any]:
        head, creation, delta, *arguments = values.unbundle(request)
        orders = values.decode(head)
        report: dict[str, Any] = {}
        if creation:
            self._creation = bytes(creation)
            self._make()
            self.object_id, self._unrestored = orders["id"], False
            self._last_call = self._snapshot_id = 0
            report["methods"] = _methods(self._object)
        if self.object_id != orders["id"]:
            raise Refusal("state_lost", "its worker is gone")
        if delta:
            self._take(delta, *orders["delta"])
        if arguments and self._last_call != orders["after"]:
            raise Refusal("state_lost", "its worker ran a call that was given up")
        result: list[Any] = []
        if fault := self._catch_up(orders, arguments):
            self.object_id = None
            return values.bundle(values.encode({"fault": fault}), [], [])
        if "call" in orders:
            number, method = orders["call"]
            result = self._run(number, method, arguments[-1], report, emit, progress)
        change = self._give(report, *orders["snapshot"]) if "snapshot" in orders else []
        return values.bundle(values.encode(report), result, change)

    def _make(self) -> None:
        self._object = None  # So that two never take memory at once.
        self._object, self._used = results.call(self._kind, bytearray(self._creation)), False

    def _take(self, delta: Any, since: int, snapshot_id: int, last_call: int) -> None:
        if since and since != self._snapshot_id:
            raise Refusal("state_lost", "its worker has another snapshot")
        self._snapshot, self._snapshot_id = deltas.apply(self._snapshot, delta), snapshot_id
        self._last_call, self._unrestored = last_call, True

    def _catch_up(self, orders: dict[str, Any], arguments: list[Any]) -> str | None:
        """Says what went wrong, if the object cannot be brought to where it was."""
        if self._unrestored and (arguments or "snapshot" in orders):
            self._unrestored = False
            try:
                if self._used:
                    self._make()
                self._used = True
                _restore(self._object, values.decode(bytearray(self._snapshot)))
            except Exception as error:
                return f"restoring its state raised {describe(error)}"
        for index, (number, method, expected) in enumerate(orders.get("replay", ())):
            report: dict[str, Any] = {}
            self._run(number, method, arguments[index], report, lambda parts: None, b"")
            if report["checksum"] != expected:
                return f"a call of {method}() gave another result when it was replayed"
        return None

    def _run(
        self,
        number: int,
        method: str,
        arguments: Any,
        report: dict[str, Any],
        emit: Callable[[list[Any]], None],
        progress: bytes,
    ) -> list[Any]:
        if method.startswith("_") and method != "__call__":
            raise Refusal("bad_input", f"the method {method!r} is private")
        self._last_call, self._used, began = number, True, time.monotonic()
        result: list[Any] = []
        try:
            output = results.call(getattr(self._object, method), arguments)
            if results.is_generator(output):
                report["yields"] = True
                report["checksum"] = results.drain(output, emit, progress)
            else:
                result = results.encode(output)
                report["checksum"] = results.checksum(result)
        except (Refusal, MemoryError):
            raise
        except Exception as error:
            # It may have changed the state first, so it is a call like any other. Its message
            # may hold an address or a path, and is not compared.
            report["error"] = describe(error)
            report["checksum"] = results.checksum([type(error).__name__.encode()])
        report["call_s"] = time.monotonic() - began
        return result

    def _give(self, report: dict[str, Any], since: int, snapshot_id: int) -> list[Any]:
        began = time.monotonic()
        change: list[Any] = []
        try:
            snapshot = _snapshot(self._object)
        except values.CannotTravel as error:
            own = _has_own_snapshot(self._object)
            name = "state()" if own else f"self.{error.path[0]}" if error.path else "it"
            report["no_snapshot"] = error.inside(name, skip=0 if own else 1)
        except Exception as error:
            report["no_snapshot"] = f"a snapshot raised {describe(error).splitlines()[0]}"
        else:
            report["since"] = since = since if since == self._snapshot_id else 0
            report["last_call"] = self._last_call
            change = deltas.between(self._snapshot if since else b"", snapshot)
            self._snapshot, self._snapshot_id = snapshot, snapshot_id
        report["snapshot_s"] = time.monotonic() - began
        return change


def _methods(held: Any) -> list[str]:
    """Looked up on the class, so that no property runs."""
    names = [name for name in dir(type(held)) if not name.startswith("_")]
    found = [name for name in names if callable(getattr(type(held), name, None))]
    return [*found, "__call__"] if callable(held) else found


def _has_own_snapshot(held: Any) -> bool:
    return all(callable(getattr(type(held), name, None)) for name in ("state", "restore"))


def _slots(held: Any) -> dict[str, Any]:
    members = (member for kind in type(held).__mro__[:-1] for member in vars(kind).values())
    return {slot.__name__: slot for slot in members if type(slot).__name__ == "member_descriptor"}


def _attributes(held: Any) -> dict[str, Any]:
    slots = {name: getattr(held, name) for name in _slots(held) if hasattr(held, name)}
    return {**getattr(held, "__dict__", {}), **slots}


def _snapshot(held: Any) -> bytes:
    if _has_own_snapshot(held):
        snapshot = values.encode_state(results.settle(held.state()), unaliased=False)
    else:
        for base in type(held).__mro__[:-1]:
            # Only a type written in C makes its instances without a function written in Python.
            if isinstance(vars(base).get("__new__"), type(len)):
                raise values.CannotTravel(f"keeps its state inside {base.__name__}")
        snapshot = values.encode_state(_attributes(held), unaliased=True)
    if len(snapshot) > MOST_STATE_BYTES:
        raise values.CannotTravel(f"passes the limit of {MOST_STATE_BYTES:,} bytes")
    return snapshot


def _restore(held: Any, state: Any) -> None:
    if _has_own_snapshot(held):
        results.settle(held.restore(state))
        return
    for name in _attributes(held):
        object.__delattr__(held, name)
    slots = _slots(held)
    for name, value in state.items():
        if name in slots:
            slots[name].__set__(held, value)
        else:
            vars(held)[name] = value
