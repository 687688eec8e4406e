"""A call of a service by name. Only its reply says whether that is a function or a class."""

from typing import Any

from fogwalk.client.services.objects import Driver
from fogwalk.client.services.port import Options, Port
from fogwalk.client.services.replies import Receipt, Reply
from fogwalk.errors import FogwalkError, NodeLost
from fogwalk.workers.program import protocol

#: As often as any other task may lose a node.
_MOST_RESUMED = 2


class FunctionCall(Reply):
    _driver: Driver | None = None
    _resumed = 0

    def __init__(self, port: Port, service: str, options: Options, parts: list[bytes]) -> None:
        super().__init__(service, parts)
        self._port, self._options, self._began_at = port, options, port.now()
        self.task = port.start(service, parts, {"call": protocol.CALL, **options}, self)

    def abort(self, error: FogwalkError) -> None:
        if self._driver is not None:
            self._driver.close(at_once=True)
        elif self.task is not None:
            self.task.cancel()
        self.finish(error)

    def end(self, output: Any, receipt: Receipt | None) -> None:
        self.task = None
        self.keep_receipt(receipt)
        if output == protocol.IS_CLASS:
            self._driver = Driver(self._port, self.label, self._options, self)
            return
        if output == protocol.NO_MORE_ITEMS:
            self.yields = True
        else:
            self.value = self.decode(output)
        self.finish()

    def fail(self, error: FogwalkError) -> None:
        """A generator that loses its node runs again, and its worker leaves out what has come."""
        self.task, options = None, dict(self._options)
        if self.yields and isinstance(error, NodeLost) and self._resumed < _MOST_RESUMED:
            self._resumed += 1
            if deadline_s := options.get("deadline_s"):
                options["deadline_s"] = max(1e-3, self._began_at + deadline_s - self._port.now())
            options["call"] = protocol.CALL + self.progress
            self.task = self._port.start(self.label, self.parts, options, self)
        else:
            self.finish(error)
