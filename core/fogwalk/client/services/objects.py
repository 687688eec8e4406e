"""Keeps one object alive and in order, while its workers and nodes come and go.

The object is its `History`: the calls that were answered. An instance is only a worker's copy of
that, so one that is in any doubt is given up, and another is built. A call that ends unanswered is
never logged, and so has changed nothing.

Calls go to the `home` instance, one at a time. A `spare` is built beside it, for a move, or in its
place, after a loss. The spare becomes the home when the rest of what it needs can go with a call.
"""

import itertools
import logging
from collections import deque
from collections.abc import Callable

from fogwalk import errors
from fogwalk.client.services.history import NOTHING, SMALL_BYTES, SMALL_S, History
from fogwalk.client.services.instances import Answer, Instance, Request
from fogwalk.client.services.port import Options, Port, Timer
from fogwalk.client.services.replies import Reply
from fogwalk.config.text import plain
from fogwalk.errors import FogwalkError
from fogwalk.workers.program import values

_LOSSES = (errors.NodeLost, errors.StateLost, errors.WorkerDied)
#: One loss may have come before the call. After two more, the call itself is the likely cause.
_MOST_LOSSES = 3
#: A state that still changes as fast as it is sent will not settle, so calls then wait for it.
_MOST_ROUNDS = 3
#: The time that a rebuild gets, beyond a call's deadline. Calls that wait for it keep their own.
_CHORE_S = 60.0
_STAY_S = 1.0
#: The options that mean something else for an object than for each of its tasks.
_OWN_OPTIONS = ("deadline_s", "repeatable", "cycles", "latest")
log = logging.getLogger("fogwalk")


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


class Driver:
    def __init__(self, port: Port, service: str, options: Options, creation: Reply) -> None:
        self.service, self.methods = service, list[str]()
        self.home: Instance | None = None
        self.history = History()
        self.closed = False
        self.on_closed: Callable[[], None] = lambda: None
        self._port, self._creation = port, creation.parts
        self._deadline_s: float | None = options.get("deadline_s")
        self._repeatable = bool(options.get("repeatable"))
        self._options = {key: value for key, value in options.items() if key not in _OWN_OPTIONS}
        self._cycles = options.get("cycles")
        self._numbers = itertools.count(1)
        self._queue: deque[MethodCall] = deque()
        self._spare: Instance | None = None
        #: The last home, until the new one has answered a call.
        self._fallback: Instance | None = None
        #: The requests under way: for the first call in the queue, the spare, and a snapshot.
        self._calling: Request | None = None
        self._building: Request | None = None
        self._fetching: Request | None = None
        #: A snapshot that holds the effect of the call under way, and so waits for its answer.
        self._early: Answer | None = None
        self._rounds = self._losses = 0
        self._stay_until, self._stay_s = 0.0, _STAY_S
        #: Why it is lost for good, and why the last rebuild failed.
        self._lost = self._unbuilt = ""
        self._making: Reply | None = creation
        self._timer: Timer | None = None
        self._advance()

    @property
    def idle(self) -> bool:
        return not self._queue

    @property
    def moving(self) -> bool:
        return self._spare is not None

    @property
    def _replays(self) -> bool:
        """Whether a planned move runs calls again, which beats a delta that is large."""
        history = self.history
        costly = bool(history.no_snapshot) or not history.cheap
        return self._repeatable and history.whole and costly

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

    def move(self, node: str) -> None:
        """Begin a planned move, if the object can make one."""
        history, home = self.history, self.home
        able = self._replays or (history.snapshot.id and not history.no_snapshot)
        if able and home and node != home.node and not self._spare and not self._fallback:
            self._spare, self._rounds = Instance(self._port, self.service, node), 0
            self._advance()

    def close(self, *, at_once: bool) -> None:
        self.closed = True
        for call in self._queue:
            call.unpace()  # A generator that no one reads would never end.
        for call in reversed(list(self._queue) if at_once else []):
            self.give_up(call, errors.Cancelled("its object was closed"))
        self._advance()

    def _advance(self) -> None:
        if self._fetching and self._early and not self._calling:
            self._take_snapshot(self._fetching, self._early, self._early.receipt["total_s"])
            self._stop_fetching()
        queue = self._queue
        while queue and (queue[0].ended or self._lost):
            self._finish(errors.StateLost(self._lost))
        if self._lost or (self.closed and not queue):
            self._release()
            return
        if queue and self._deadline_s and queue[0].due_at is None:
            queue[0].due_at = self._port.now() + self._deadline_s
        if not self.home and not self._spare and (queue or self._making):
            self._spare, self._rounds = Instance(self._port, self.service, ""), 0
        waits = self._spare is not None and self._building is None and self._build(self._spare)
        if self._calling is not None:
            return
        if self.home is not None:
            self._serve(self.home, waits)
        if queue and not self._calling and (due_at := queue[0].due_at) and not self._timer:
            self._timer = self._port.later(due_at - self._port.now(), self._expire)

    def _expire(self) -> None:
        call = self._queue[0]
        late = f"{call.label}: the deadline of {self._deadline_s:.3g} s passed"
        error = errors.DeadlineExceeded(f"{late} while its object was on the way to a node")
        self.give_up(call, errors.StateLost(self._unbuilt) if self._unbuilt else error)

    def _build(self, spare: Instance) -> bool:
        """Take the spare a step on. True if it needs a newer snapshot for that."""
        history, home = self.history, self.home
        replay = home is None or self._replays
        if home and not replay and history.no_snapshot:
            self._stay()
            return False
        owed = history.owed(spare.snapshot_id, spare.last_call, replay=replay)
        last = self._rounds >= _MOST_ROUNDS and home is not None
        if spare.last_call is not None and owed.whole and (owed.small or (last and replay)):
            if self._calling is None:
                self._stop_fetching()
                self._fallback, self.home, self._spare = home, spare, None
        elif spare.last_call is None or owed.delta or owed.calls:
            self._rounds += 1
            creation = self._creation if spare.last_call is None else None
            options = self._chore(self._deadline_s if self._making else None)
            self._building = spare.send(self._built, options, owed, creation=creation)
        else:
            return True
        return False

    def _serve(self, home: Instance, spare_waits: bool) -> None:
        history, queue, now = self.history, self._queue, self._port.now()
        # A new snapshot would leave a spare that is being built two behind, and without a delta.
        due = history.is_due(now) and (self._spare is None or history.crowded)
        wanted = (due or spare_waits) and self._fetching is None
        owed = history.owed(home.snapshot_id, home.last_call, replay=True)
        can_wait = history.cheap and (queue or not (spare_waits or history.tiny))
        if wanted and owed is NOTHING and not can_wait:
            ids = history.snapshot.id, next(self._numbers)
            self._fetching = home.send(self._fetched, self._chore(), owed, snapshot=ids)
        last = self._spare is not None and self._rounds >= _MOST_ROUNDS
        full = history.crowded and not history.no_snapshot
        if not queue or (last and self._building) or ((last or full) and self._fetching):
            return
        call, number = queue[0], next(self._numbers)
        self._stop_timer()
        options = {**self._options, "cycles": self._cycles, "state_bits": 8 * history.size}
        if call.due_at is not None:
            options["deadline_s"] = max(1e-3, call.due_at - now)
        along = (history.tiny or (wanted and history.cheap)) and self._fetching is None
        self._calling = home.send(
            self._called,
            options,
            owed,
            call=(number, call.method, call),
            snapshot=(history.snapshot.id, number) if along else None,
        )
        call.task = self._calling.task

    def _called(self, request: Request, answer: Answer | FogwalkError) -> None:
        call, self._calling = self._queue[0], None
        if isinstance(answer, FogwalkError):
            call.losses += 1
            if isinstance(answer, _LOSSES):
                self._lose_home(str(answer), fault=False)
            if not self._lost and (not isinstance(answer, _LOSSES) or call.losses >= _MOST_LOSSES):
                self._finish(answer)
        elif "fault" in answer.report:
            self._lose_home(answer.report["fault"], fault=True)
        else:
            self._answer(call, request, answer)
        self._advance()

    def _answer(self, call: MethodCall, request: Request, answer: Answer) -> None:
        report, receipt = answer.report, answer.receipt
        checksum, call_s = report.get("checksum", 0), report.get("call_s", 0.0)
        self.history.add(request.last_call, call.method, checksum, call.parts, call_s)
        if "snapshot" in request.orders:
            self._take_snapshot(request, answer, report.get("snapshot_s", 0.0))
        if self._fallback is not None:
            self._fallback.close()
            self._fallback, self._stay_s = None, _STAY_S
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

    def _fetched(self, request: Request, answer: Answer | FogwalkError) -> None:
        under_way = self._calling.last_call if self._calling else -1
        if isinstance(answer, Answer) and answer.report.get("last_call") == under_way:
            self._early = answer
            return
        self._fetching = None
        if isinstance(answer, FogwalkError):
            self.history.rest(self._port.now(), 0.0, failed=True)
            if self._calling is None and isinstance(answer, _LOSSES):
                self._lose_home(str(answer), fault=False)
            elif self._spare is not None:
                self._stay()
        else:
            self._take_snapshot(request, answer, answer.receipt["total_s"])
        self._advance()

    def _take_snapshot(self, request: Request, answer: Answer, took_s: float) -> None:
        history, report = self.history, answer.report
        history.cheap = len(answer.delta) <= SMALL_BYTES and report.get("snapshot_s", 0) <= SMALL_S
        snapshot_id, now = request.orders["snapshot"][1], self._port.now()
        if (why := report.get("no_snapshot")) and not history.no_snapshot:
            advice = "give its class state() and restore(state)"
            log.warning("%s has no snapshot, as %s; %s", self.service, plain(why), advice)
        history.no_snapshot = why or ""
        if not why and history.take(snapshot_id, report, answer.delta):
            request.instance.snapshot_id = snapshot_id
            history.rest(now, took_s, failed=False)
            return
        history.rest(now, took_s, failed=True)
        if self._spare is not None and not self._replays:
            self._stay()

    def _built(self, request: Request, answer: Answer | FogwalkError) -> None:
        self._building = None
        if isinstance(answer, Answer) and "fault" not in answer.report:
            self._losses, self._unbuilt = 0, ""
            if making := self._making:
                self._options["version"] = answer.receipt["version"]
                self.methods = [
                    each for each in answer.report.get("methods", ()) if type(each) is str
                ]
                self.home, self._spare, self._making = self._spare, None, None
                making.value, making.receipt = self, answer.receipt
                making.finish()
        elif self.home is not None:
            why = answer.report["fault"] if isinstance(answer, Answer) else answer
            log.info("%s stays on %s: %s", self.service, self.home.node, why)
            self._stay()
        elif isinstance(answer, Answer):
            self._lose(answer.report["fault"])
        else:
            self._drop_spare()
            self._losses += 1
            if not isinstance(answer, _LOSSES) or self._losses >= _MOST_LOSSES:
                self._cannot_build(answer)
        self._advance()

    def _cannot_build(self, error: FogwalkError) -> None:
        """The history is still whole, so the next call tries again."""
        self._losses = 0
        if self._making is not None:
            self.closed = True
            self._making.finish(error)
            return
        if isinstance(error, errors.ServiceError | errors.NodeLost | errors.NoNode):
            self._unbuilt = f"{self.service} cannot be rebuilt now: {error}"
            error = errors.StateLost(self._unbuilt)
        if self._queue:
            self._finish(error)

    def _lose_home(self, reason: str, *, fault: bool) -> None:
        assert self.home is not None
        self._stop_fetching()
        self.home.close()
        self.home, self._fallback = self._fallback, None
        if self.home is not None:
            self._stay()
        elif fault:
            self._lose(reason)
        elif not self.history.whole:
            why = self.history.no_snapshot or "none arrived"
            self._lose(f"{reason}; it has too many calls to replay, and no snapshot, as {why}")

    def _lose(self, reason: str) -> None:
        self._lost = f"{self.service} cannot be rebuilt: {reason}"
        if self._making is not None:
            self._making.finish(errors.StateLost(self._lost))

    def _stay(self) -> None:
        """A move has failed. Each further failure doubles the time until the next."""
        self._drop_spare()
        self._stay_until, self._stay_s = self._port.now() + self._stay_s, 2 * self._stay_s

    def _finish(self, error: FogwalkError | None) -> None:
        self._stop_timer()
        self._queue.popleft().finish(error)

    def _chore(self, deadline_s: float | None = None) -> Options:
        longer_s = self._deadline_s and self._deadline_s + _CHORE_S
        return {**self._options, "chore": True, "deadline_s": deadline_s or longer_s}

    def _drop_spare(self) -> None:
        if self._building is not None:
            self._building.cancel()
        if self._spare is not None:
            self._spare.close()
        self._spare = self._building = None

    def _stop_fetching(self) -> None:
        if self._fetching is not None:
            self._fetching.ignore()
        self._fetching = self._early = None

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _release(self) -> None:
        self._stop_fetching()
        self._drop_spare()
        for instance in filter(None, (self.home, self._fallback)):
            instance.close()
        self.home = self._fallback = None
        self.history, self._creation = History(), []
        self.on_closed()
