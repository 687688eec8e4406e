"""The workers of one session. A worker joins when a task needs it, and ends with the session."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from fogwalk.dispatch import Receipt
from fogwalk.workers.worker import UNREAD, Failure, Reply, Worker

TakeWorker = Callable[[str], Coroutine[Any, Any, Worker]]


@dataclass(slots=True, eq=False)
class Run:
    service: str
    payload: bytes
    cycles: float | None
    done: Callable[[bytes, Receipt | Failure], None] | None
    hold_s: float
    asked_at: float
    receipt: Receipt
    worker: Worker | None = None
    timer: asyncio.TimerHandle | None = None
    retried: bool = False

    def cancel(self) -> None:
        """A task that is computing can only be stopped with its worker."""
        self.done = None
        if self.timer is not None:
            self.timer.cancel()
        if self.worker is not None:
            self.worker.kill()


class SessionWorkers:
    def __init__(self, take_worker: TakeWorker) -> None:
        self._take_worker = take_worker
        self._idle: defaultdict[str, list[Worker]] = defaultdict(list)
        self._waiting: defaultdict[str, list[Run]] = defaultdict(list)
        self._starting: dict[asyncio.Task[None], str] = {}

    def run(
        self,
        service: str,
        payload: bytes,
        cycles: float | None,
        done: Callable[[bytes, Receipt | Failure], None],
        hold_s: float = 0.0,
    ) -> Run:
        """`done` is called later, never from here. `hold_s` passes before the task computes."""
        run = Run(service, payload, cycles, done, hold_s, time.monotonic(), Receipt())
        self._place(run)
        return run

    def close(self) -> None:
        """The caller has cancelled its runs."""
        for task in self._starting:
            task.cancel()
        for workers in self._idle.values():
            for worker in workers:
                worker.kill()
        self._idle.clear()

    def _place(self, run: Run) -> None:
        service = run.service
        idle = self._idle[service]
        while idle:
            if (worker := idle.pop()).alive:
                self._assign(run, worker)
                return
        waiting = self._waiting[service]
        waiting[:] = [*(other for other in waiting if other.done), run]
        # A worker whose task was cancelled while it started goes to the next task.
        if len(waiting) > list(self._starting.values()).count(service):
            self._starting[asyncio.get_running_loop().create_task(self._start_worker(service))] = (
                service
            )

    async def _start_worker(self, service: str) -> None:
        try:
            worker = await self._take_worker(service)
        except Exception as error:  # Whatever went wrong, a task must not be left waiting.
            if (run := self._next_waiting(service)) and run.done:
                run.done(b"", Failure("no_service", str(error)))
        else:
            self._free(service, worker)
        finally:
            del self._starting[asyncio.current_task()]  # type: ignore[arg-type]

    def _next_waiting(self, service: str) -> Run | None:
        waiting = self._waiting[service]
        while waiting:
            if (run := waiting.pop(0)).done:
                return run
        return None

    def _free(self, service: str, worker: Worker) -> None:
        run = self._next_waiting(service)
        if run is None:
            self._idle[service].append(worker)
            return
        run.receipt.switch_s = time.monotonic() - run.asked_at
        run.receipt.switch_parts_s, run.receipt.warm = worker.parts_s, worker.warm
        self._assign(run, worker)

    def _assign(self, run: Run, worker: Worker) -> None:
        run.worker, worker.parts_s, worker.warm = worker, {}, False
        if run.hold_s:
            loop = asyncio.get_running_loop()
            run.timer = loop.call_later(run.hold_s, self._compute, run, worker)
        else:
            self._compute(run, worker)

    def _compute(self, run: Run, worker: Worker) -> None:
        run.hold_s = 0.0
        if worker.alive:
            worker.run(run.payload, run.cycles, lambda *reply: self._ended(run, worker, *reply))
        else:
            self._ended(run, worker, Failure(UNREAD, "the worker died while it waited"), b"")

    def _ended(self, run: Run, worker: Worker, reply: Reply | Failure, output: bytes) -> None:
        run.worker, outcome = None, run.receipt
        assert run.done is not None
        if isinstance(reply, Reply):
            outcome.compute_s, outcome.cpu_s = reply.compute_s, reply.cpu_s
            self._free(run.service, worker)
            run.done(output, Failure("service_error", reply.error) if reply.error else outcome)
        elif reply.code != UNREAD:
            run.done(b"", reply)
        elif run.retried:
            run.done(b"", Failure("worker_died", reply.reason))
        else:
            run.retried, run.asked_at = True, time.monotonic()
            self._place(run)
