"""An object as one worker holds it, and the requests that are sent there."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from fogwalk.client.services.history import Owed
from fogwalk.client.services.port import Options, Port, Task
from fogwalk.client.services.replies import Receipt, Reply
from fogwalk.errors import FogwalkError, ServiceError
from fogwalk.workers.program import protocol, values

#: A node that takes longer has most likely gone, and its worker ends with the session.
_CLOSE_S = 5.0
_KINDS = {
    "methods": list,
    "fault": str,
    "error": str,
    "no_snapshot": str,
    "checksum": int,
    "since": int,
    "last_call": int,
    "yields": bool,
    "call_s": float,
    "snapshot_s": float,
}


class Answer(NamedTuple):
    report: dict[str, Any]
    result: memoryview
    delta: memoryview
    receipt: Receipt


class Instance:
    def __init__(self, port: Port, service: str, node: str) -> None:
        self._port, self._service = port, service
        self.id = os.urandom(9).hex()
        #: Empty until the agent has picked one.
        self.node = node
        self.snapshot_id = 0
        #: None until it has been made.
        self.last_call: int | None = None

    def send(
        self,
        done: "Callable[[Request, Answer | FogwalkError], None]",
        options: Options,
        owed: Owed,
        *,
        creation: list[bytes] | None = None,
        call: tuple[int, str, Reply] | None = None,
        snapshot: tuple[int, int] | None = None,
    ) -> "Request":
        """`call` is its number, method and reply; `snapshot` is the last one's id, and the next."""
        orders: dict[str, Any] = {"id": self.id, "after": self.last_call or 0}
        arguments = [logged.parts for logged in owed.calls]
        if owed.snapshot is not None:
            orders["delta"] = owed.since, owed.snapshot.id, owed.snapshot.last_call
            orders["after"] = owed.snapshot.last_call
        last_call = orders["after"]
        if owed.calls:
            orders["replay"], last_call = [each[:3] for each in owed.calls], owed.calls[-1].number
        if call is not None:
            orders["call"], last_call = call[:2], call[0]
            arguments.append(call[2].parts)
        if snapshot is not None:
            orders["snapshot"] = snapshot
        parts = values.bundle(values.encode(orders), creation or [], owed.delta, *arguments)
        request = Request(self, done, orders, last_call, call and call[2])
        verb = protocol.REQUEST + (call[2].progress if call else b"")
        request.task = self._start(parts, {**options, "call": verb, "receipt": True}, request)
        return request

    def close(self) -> None:
        """Let its worker serve others."""
        if self.node:
            options = {"call": protocol.CLOSE, "chore": True, "deadline_s": _CLOSE_S}
            self._start([], options, Request(self, None, {}, 0, None))

    def _start(self, parts: list[Any], options: Options, request: "Request") -> Task:
        placed = {**options, "home": self.node, "object_id": self.id}
        return self._port.start(self._service, parts, placed, request)


class Request:
    task: Task

    def __init__(
        self,
        instance: Instance,
        done: "Callable[[Request, Answer | FogwalkError], None] | None",
        orders: dict[str, Any],
        last_call: int,
        reply: Reply | None,
    ) -> None:
        self.instance, self.orders, self._done, self._reply = instance, orders, done, reply
        #: The last call that the instance has taken when this is answered.
        self.last_call = last_call

    def ignore(self) -> None:
        """Unlike `cancel`, this leaves a worker that is running it alive."""
        self._done = self._reply = None

    def cancel(self) -> None:
        self.ignore()
        self.task.cancel()

    def item(self, output: Any) -> None:
        if self._reply is not None:
            self._reply.item(output)

    def end(self, output: Any, receipt: Any) -> None:
        if self._done is None:
            return
        try:
            head, result, delta = values.unbundle(output)
            report = values.decode(head)
            if type(report) is not dict or any(
                type(value) is not _KINDS.get(key) for key, value in report.items()
            ):
                raise values.Malformed("its report is malformed")
        except ValueError as error:
            self.fail(ServiceError(f"the reply from {receipt['node']} cannot be read: {error}"))
            return
        instance = self.instance
        instance.node = receipt["node"]
        # A snapshot may take longer to come than the answer to a later call.
        instance.last_call = max(self.last_call, instance.last_call or 0)
        if "delta" in self.orders:
            instance.snapshot_id = self.orders["delta"][1]
        self._done(self, Answer(report, result, delta, receipt))

    def fail(self, error: FogwalkError) -> None:
        if self._done is not None:
            self._done(self, error)
