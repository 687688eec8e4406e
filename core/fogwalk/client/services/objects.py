"""An object's calls, one at a time and in order, while its workers and nodes come and go.

The object is its history: the calls that were answered. A call that ends unanswered is never
logged, and so has changed nothing.
"""

from collections import deque
from collections.abc import Callable

from fogwalk import errors
from fogwalk.client.services.instances import Answer, Request
from fogwalk.client.services.keeper import LOSSES, MOST_LOSSES, Keeper
from fogwalk.client.services.port import Options, Port, Timer
from fogwalk.client.services.replies import Reply
from fogwalk.errors import FogwalkError
from fogwalk.workers.program import values


class MethodCall(Reply):
    losses = 0
    due_at: float | None = None

    def __init__(self, driver: "Driver", method: str, options: Options, parts: list[bytes]) -> None:
        super().__init__(f"{driver.service}.{method}", parts)
        self._driver, self.method, self.latest = driver, method, options.get("latest")
        driver.add(self)

    def abort(self, error: FogwalkError) -> None:
        self._driver.give_up(self, error)

    def cancel(self) -> None:
        """Once it has yielded, the caller has seen its effect, so it runs to its end unheard."""
        if self.yields:
            self.unpace()
        else:
            super().cancel()


class Driver(Keeper):
    def __init__(self, port: Port, service: str, options: Options, creation: Reply) -> None:
        super().__init__(port, service, options, creation.parts)
        self.methods: list[str] = []
        self.closed = False
        self.on_closed: Callable[[], None] = lambda: None
        self._cycles = options.get("cycles")
        self._queue: deque[MethodCall] = deque()
        self._making: Reply | None = creation
        self._timer: Timer | None = None
        self._advance()

    @property
    def idle(self) -> bool:
        return not self._queue

    def add(self, call: MethodCall) -> None:
        if self.closed:
            raise RuntimeError(f"this {self.service} is closed")
        queue = self._queue
        if call.latest and len(queue) > 1 and queue[-1].latest == call.latest:
            queue.pop().finish(errors.Superseded("a newer frame replaced it"))
        queue.append(call)
        if len(queue) > 1 and queue[0].paced:
            queue[0].unpace()  # Its consumer may be the one who now waits for this call.
        self._advance()

    def give_up(self, call: MethodCall, error: FogwalkError) -> None:
        if self._queue and self._queue[0] is call:
            if self._calling is not None:
                self._calling.cancel()
                self._calling = None
            self._finish(error)
        else:
            call.finish(error)
        self._advance()

    def close(self, *, at_once: bool) -> None:
        self.closed = True
        for call in self._queue:
            call.unpace()  # A generator that no one reads would never end.
        for call in reversed(list(self._queue) if at_once else []):
            self.give_up(call, errors.Cancelled("its object was closed"))
        self._advance()

    def _advance(self) -> None:
        queue, now, home = self._queue, self._port.now(), self.home
        if home and not self._calling and (home.last_call or 0) > self.history.last_call:
            self._lose_home("Ctrl-C came before an answer was logged", fault=False)
        while queue and (queue[0].ended or self._lost):
            self._finish(errors.StateLost(self._lost))
        if self._lost and self._making is not None:
            self._making.finish(errors.StateLost(self._lost))
        if self._lost or (self.closed and not queue):
            self._release()
            self.on_closed()
            return
        ready = self._prepare(needed=bool(queue or self._making), waiting=bool(queue))
        if not queue or self._calling is not None:
            return
        call, options = queue[0], {**self._options, "cycles": self._cycles}
        if self._deadline_s:
            call.due_at = call.due_at or now + self._deadline_s
            options["deadline_s"] = max(1e-3, call.due_at - now)
        if ready is None:
            if call.due_at and not self._timer:
                self._timer = self._port.later(call.due_at - now, self._expire)
            return
        self._stop_timer()
        (home, owed, with_snapshot), number = ready, next(self._numbers)
        self._calling = home.send(
            self._called,
            {**options, "state_bits": 8 * self.history.size},
            owed,
            call=(number, call.method, call),
            snapshot=(self.history.snapshot.id, number) if with_snapshot else None,
        )
        call.task = self._calling.task

    def _on_made(self, answer: Answer) -> None:
        making, self._making = self._making, None
        assert making is not None
        self.methods = [name for name in answer.report.get("methods", ()) if type(name) is str]
        making.value, making.receipt = self, answer.receipt
        making.finish()

    def _expire(self) -> None:
        call = self._queue[0]
        late = f"{call.label}: the deadline of {self._deadline_s:.3g} s passed"
        error = errors.DeadlineExceeded(f"{late} while its object was on the way to a node")
        self.give_up(call, errors.StateLost(self._unbuilt) if self._unbuilt else error)

    def _called(self, request: Request, answer: Answer | FogwalkError) -> None:
        if request is not self._calling:  # Ctrl-C came while it was being sent.
            return
        call, self._calling = self._queue[0], None
        if isinstance(answer, FogwalkError):
            call.losses += 1
            if isinstance(answer, LOSSES):
                self._lose_home(str(answer), fault=False)
            if not self._lost and (not isinstance(answer, LOSSES) or call.losses >= MOST_LOSSES):
                self._finish(answer)
        elif "fault" in answer.report:
            self._lose_home(answer.report["fault"], fault=True)
        else:
            self._answer(call, request, answer)
        self._advance()

    def _answer(self, call: MethodCall, request: Request, answer: Answer) -> None:
        report, receipt = answer.report, answer.receipt
        self._answered(request, answer, call.method, call.parts)
        error: FogwalkError | None = None
        call.keep_receipt(receipt)
        call.yields |= "yields" in report and "error" not in report
        try:
            if "error" in report:
                error = errors.ServiceError(f"{call.label} on {receipt['node']}: {report['error']}")
            elif not call.yields:
                call.value = values.decode(answer.result)
        except values.Malformed as problem:
            error = errors.ServiceError(f"{call.label}: its result cannot be read: {problem}")
        if error is not None:
            error.receipt = receipt
        self._finish(error)
        if receipt.get("move_to") and self._port.now() >= self._stay_until:
            self.move(receipt["move_to"])

    def _cannot_build(self, error: FogwalkError) -> None:
        if self._making is not None:
            self.closed = True
            self._making.finish(error)
            return
        if isinstance(error, errors.ServiceError | errors.NodeLost | errors.NoNode):
            self._unbuilt = f"{self.service} cannot be rebuilt now: {error}"
            error = errors.StateLost(self._unbuilt)
        if self._queue:
            self._finish(error)

    def _finish(self, error: FogwalkError | None) -> None:
        self._stop_timer()
        self._queue.popleft().finish(error)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
