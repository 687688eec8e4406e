"""The workers of one session. A worker joins when a task needs it, and ends with the session.

An object lives in one worker, which takes nothing but that object's calls, in order. If the worker
has gone, the next call gets another, whose code rebuilds the object or says that it is lost.
"""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from fogwalk.auction.receipt import Receipt
from fogwalk.config import limits
from fogwalk.errors import plain
from fogwalk.flow.payload import Buffer, Payload, Room, drop
from fogwalk.workers.channel import Reply
from fogwalk.workers.pool import Pool
from fogwalk.workers.worker import Failure, LaunchError, Listener, Worker

Done = Callable[[bytes | Payload, Receipt | Failure], None]
OnItem = Callable[[bytes | Payload, Callable[[], None]], None]
log = logging.getLogger("fogwalk")


@dataclass(slots=True, eq=False)
class Run(Listener):
    """One task on its way through a worker, whose listener it is."""

    workers: "SessionWorkers"
    service: str
    payload: Buffer | Payload
    cycles: float
    #: None once it has ended or been cancelled.
    done: Done | None
    call: bytes
    on_item: OnItem | None
    version: str
    home: "_Home | None"
    receipt: Receipt
    asked_at: float = 0.0
    worker: Worker | None = None
    retried: bool = False

    def cancel(self) -> None:
        if self.done is not None:
            self.done = None
            if self.worker is not None:
                self.worker.abandon()
            self._let_go()

    def yielded(self, item: bytes | Payload, resume: Callable[[], None]) -> None:
        if self.on_item is not None:
            self.on_item(item, lambda: resume() if self.done else None)
        else:
            Listener.yielded(self, item, resume)

    def freed(self) -> None:
        worker, self.worker = self.worker, None
        assert worker is not None
        self.workers._free(worker, self.home)

    def ended(self, output: bytes | Payload, outcome: Reply | Failure) -> None:
        done, receipt, payload = self.done, self.receipt, self.payload
        if done is None:
            drop(output)
            return
        if isinstance(outcome, Failure) and outcome.code == "not_begun":
            is_untouched = not isinstance(payload, Payload) or not (
                payload.taken or payload.dropped
            )
            if self.retried:
                outcome = Failure("worker_died", outcome.reason)
            elif is_untouched and self.home is None:  # An object's calls must keep their order.
                self.retried = True
                self.workers._enter(self)
                return
        self.done = None
        self._let_go()
        if isinstance(outcome, Reply):
            receipt.compute_s, receipt.cpu_s = outcome.compute_s, outcome.cpu_s
            done(output, receipt)
            return
        if outcome.code in ("service_error", "worker_died"):
            summary = plain(outcome.reason.partition("\n")[0])
            log.warning("a task of %s failed: %s", self.service, summary)
        done(b"", outcome)

    def _let_go(self) -> None:
        payload, self.payload = self.payload, b""
        drop(payload)


@dataclass(slots=True, eq=False)
class _Home:
    """Where one object lives, and its calls that wait for the one under way."""

    key: tuple[str, str]
    worker: Worker | None = None
    busy: bool = False
    waiting: deque[Run] = field(default_factory=deque)


class SessionWorkers:
    def __init__(self, pool: Pool, room: Room) -> None:
        self._pool, self._room = pool, room
        self._workers: set[Worker] = set()
        self._idle: defaultdict[str, list[Worker]] = defaultdict(list)
        self._waiting: defaultdict[str, deque[Run]] = defaultdict(deque)
        self._taking: defaultdict[str, set[asyncio.Task[None]]] = defaultdict(set)
        self._homes: dict[tuple[str, str], _Home] = {}

    def run(
        self,
        service: str,
        payload: Buffer | Payload,
        cycles: float | None,
        done: Done,
        *,
        call: bytes = b"",
        on_item: OnItem | None = None,
        object_id: str = "",
        version: str = "",
    ) -> Run:
        """`done` is called later, never from here. `version` is a prefix of the code's hash."""
        home = self._home((service, object_id)) if object_id else None
        run = Run(
            self, service, payload, cycles or 0.0, done, call, on_item, version, home, Receipt()
        )
        self._enter(run)
        return run

    def prepare(self, service: str) -> None:
        """Have a worker at hand, for a task that may come."""
        held = any(each.alive and each.code.name == service for each in self._workers)
        if service in self._pool.services and not held and not self._taking[service]:
            self._take(service)

    @property
    def holds_objects(self) -> bool:
        return any(home.worker and home.worker.alive for home in self._homes.values())

    def close(self) -> None:
        """The caller has cancelled its runs."""
        self._waiting.clear()
        for tasks in self._taking.values():
            for task in tasks:
                task.cancel()
        for worker in list(self._workers):
            worker.kill()

    def _home(self, key: tuple[str, str]) -> _Home:
        """Past the limit, the object that was called longest ago goes."""
        home = self._homes[key] = self._homes.pop(key) if key in self._homes else _Home(key)
        if len(self._homes) > limits.OBJECTS_PER_SESSION:
            idle = (each for each in self._homes.values() if not each.busy and each is not home)
            if oldest := next(idle, None):
                del self._homes[oldest.key]
                if oldest.worker is not None:
                    oldest.worker.kill()
        return home

    def _enter(self, run: Run) -> None:
        home = run.home
        if home is None:
            self._place(run)
        elif home.busy:
            home.waiting.append(run)
        else:
            home.busy = True
            if home.worker is not None and home.worker.alive:
                self._assign(run, home.worker)
            else:
                self._place(run)

    def _place(self, run: Run) -> None:
        idle = self._idle[run.service]
        while idle:
            if (worker := idle.pop()).alive:
                self._assign(run, worker)
                return
        run.asked_at = time.monotonic()
        self._waiting[run.service].append(run)
        self._take_enough(run.service)

    def _take_enough(self, service: str) -> None:
        """A worker whose task was cancelled while it started goes to the next task."""
        if sum(run.done is not None for run in self._waiting[service]) > len(self._taking[service]):
            self._take(service)

    def _take(self, service: str) -> None:
        async def take() -> None:
            try:
                worker = await self._pool.take(service)
            except LaunchError as error:
                self._taking[service].remove(task)
                if run := self._next_waiting(service):
                    self._refuse(run, str(error))
            else:
                self._taking[service].remove(task)
                self._workers = {each for each in self._workers if each.alive} | {worker}
                worker.channel.room = self._room
                self._free(worker, None)
            self._take_enough(service)

        self._taking[service].add(task := asyncio.get_running_loop().create_task(take()))

    def _next_waiting(self, service: str) -> Run | None:
        waiting = self._waiting[service]
        while waiting:
            if (run := waiting.popleft()).done:
                return run
            self._next_call(run.home)
        return None

    def _free(self, worker: Worker, home: _Home | None) -> None:
        if home is not None:
            home.worker = worker if worker.holds else None
        if worker.holds and home is None:
            worker.kill()  # No later call could name the object.
        elif worker.alive and not worker.holds:
            if run := self._next_waiting(worker.code.name):
                run.receipt.switch_s = time.monotonic() - run.asked_at
                run.receipt.switch_parts_s, run.receipt.warm = worker.parts_s, worker.warm
                self._assign(run, worker)
            else:
                self._idle[worker.code.name].append(worker)
        self._next_call(home)

    def _next_call(self, home: _Home | None) -> None:
        if home is None:
            return
        home.busy = False
        while home.waiting:
            if (run := home.waiting.popleft()).done:
                self._enter(run)
                return
        if home.worker is None and self._homes.get(home.key) is home:
            del self._homes[home.key]

    def _assign(self, run: Run, worker: Worker) -> None:
        version = worker.code.version
        if not version.startswith(run.version):
            if not worker.holds:
                self._idle[run.service].append(worker)
            reason = f"it has version {version or 'none'}, not {run.version:.64}"
            asyncio.get_running_loop().call_soon(self._refuse, run, reason)
            return
        run.worker, run.receipt.version = worker, version
        worker.parts_s, worker.warm = {}, False
        worker.run(run, run.call, run.payload, run.cycles)

    def _refuse(self, run: Run, reason: str) -> None:
        self._next_call(run.home)
        run.ended(b"", Failure("no_service", reason))
