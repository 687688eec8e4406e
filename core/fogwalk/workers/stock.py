"""The fresh workers of one version of one service: its template, and those that stand ready.

A worker is taken once and never returns, so it never serves a second device.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

from fogwalk.workers.code import Code
from fogwalk.workers.process import ProcessWorker
from fogwalk.workers.worker import LaunchError, Worker


class Launcher(Protocol):
    def why_not_fork(self, code: Code) -> str: ...

    async def launch(self, code: Code, *, template: bool = False) -> Worker: ...


class Stock:
    def __init__(
        self, code: Code, launcher: Launcher, not_forked: str, changed: Callable[["Stock"], None]
    ) -> None:
        """`changed` is called when a worker has started, failed to start, or died."""
        self.code, self._launcher, self._changed = code, launcher, changed
        self.template: ProcessWorker | None = None
        self.ready: deque[Worker] = deque()
        #: Those that are ready, and those that sessions have taken.
        self.workers: set[Worker] = set()
        #: Why the last start failed, if it did.
        self.error = code.problem
        self.not_forked = launcher.why_not_fork(code) or not_forked
        self.not_confined = ""
        self._template_bytes = self._worker_bytes = 0
        self._waiting: deque[asyncio.Future[Worker]] = deque()
        self._starting: set[asyncio.Task[None]] = set()
        self._first = asyncio.Lock()

    @property
    def members(self) -> list[Worker]:
        return [*self.workers, *filter(None, [self.template])]

    @property
    def unused(self) -> bool:
        return not self.workers and not self._starting

    @property
    def next_bytes(self) -> int:
        """What one more worker is expected to add."""
        return self._worker_bytes + (0 if self.template else self._template_bytes)

    async def take(self) -> Worker:
        began = time.monotonic()
        if self.ready:
            worker = self.ready.popleft()
            worker.warm, worker.used_at = True, began
            worker.parts_s = {"ready": time.monotonic() - began}
            return worker
        taken: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiting.append(taken)
        # One that is already on its way to stand ready is nearer than a new one.
        if len(self._starting) < len(self._waiting):
            self.start()
        try:
            worker = await taken
        except asyncio.CancelledError:
            if taken in self._waiting:
                self._waiting.remove(taken)
            elif not taken.cancelled() and not taken.exception():
                taken.result().kill()
            raise
        left_s = time.monotonic() - began
        for part in reversed(worker.parts_s):
            worker.parts_s[part] = min(worker.parts_s[part], left_s)
            left_s -= worker.parts_s[part]
        return worker

    def start(self) -> asyncio.Task[None]:
        """Start a worker, for whoever then waits for one, or else to stand ready."""
        self._starting.add(task := asyncio.get_running_loop().create_task(self._start()))
        return task

    def retire(self, successor: "Stock | None" = None) -> None:
        """Running tasks end on this version. Objects stay if the code is the same."""
        same = successor is not None and successor.code.version == self.code.version
        for task in self._starting:
            task.cancel()
        for worker in self.members:
            worker.retire(keep_object=same and worker.code.version == self.code.version)
            if successor is not None and worker.alive:
                successor._adopt(worker)
        while self._waiting:
            if successor is None:
                self._waiting.pop().cancel()
            else:
                successor._waiting.append(self._waiting.popleft())
                successor._share_out()

    async def _start(self) -> None:
        try:
            worker = await self._make()
        except Exception as error:  # Whatever went wrong, no task may be left waiting.
            self.error = str(error)
            while self._waiting:
                if not (taken := self._waiting.pop()).done():
                    taken.set_exception(LaunchError(self.error))
        else:
            self.error, self._worker_bytes = "", worker.memory_bytes
            self._adopt(worker)
            self.ready.append(worker)
        finally:
            self._starting.discard(asyncio.current_task())
        self._share_out()
        self._changed(self)

    def _share_out(self) -> None:
        while self._waiting and self.ready:
            if not (taken := self._waiting.popleft()).done():
                self.ready[0].used_at = time.monotonic()
                taken.set_result(self.ready.popleft())
        if len(self._starting) < len(self._waiting):
            self.start()

    async def _make(self) -> Worker:
        if self.code.problem:
            raise LaunchError(self.code.problem)
        if template := self.template:
            try:
                return await template.fork()
            except LaunchError:
                template.kill()  # It may have died a moment ago. A new one settles that.
        if not self.not_forked:
            async with self._first:
                if self.template is None and not self.not_forked:
                    return await self._make_first()
            return await self._make()
        return await self._launch(template=False)

    async def _make_first(self) -> Worker:
        """Only the service's set-up shows whether it can be forked."""
        first = await self._launch(template=True)
        self.not_forked = first.not_forked
        if self.not_forked:
            return first
        assert isinstance(first, ProcessWorker)
        self.template, self._template_bytes = first, first.memory_bytes
        first.on_death = lambda: setattr(self, "template", None)
        worker = await first.fork()
        worker.parts_s = first.parts_s | {"ready": first.parts_s["ready"] + worker.parts_s["start"]}
        return worker

    async def _launch(self, *, template: bool) -> Worker:
        worker = await self._launcher.launch(self.code, template=template)
        self.not_confined = worker.not_confined
        return worker

    def _adopt(self, worker: Worker) -> None:
        def died() -> None:
            self.workers.discard(worker)
            if worker in self.ready:
                self.ready.remove(worker)
            self._changed(self)

        if not worker.alive:
            asyncio.get_running_loop().call_soon(died)
        self.workers.add(worker)
        worker.on_death = died
