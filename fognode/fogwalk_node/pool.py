"""Fresh workers, set up ahead of need, so that a switch does not wait for one.

A worker leaves the pool once and never returns, so it never serves a second device. A service
whose worker does not start is withdrawn, and tried again at growing intervals.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from fogwalk.config.services import ServiceTable
from fogwalk.workers import Worker

#: A refill waits this long, so that it does not compete with the switch that caused it.
_REFILL_AFTER_S = 0.05
_FIRST_RETRY_S, _LONGEST_RETRY_S = 1.0, 60.0
log = logging.getLogger("fogwalk")


class Pool:
    def __init__(
        self,
        services: Mapping[str, ServiceTable],
        launch: Callable[[ServiceTable], Coroutine[Any, Any, Worker]],
        size: int,
        memory_bytes: float,
        changed: Callable[[], None],
    ) -> None:
        self.services = services
        self.ready: dict[str, list[Worker]] = {name: [] for name in services}
        #: Each withdrawn service, with the reason.
        self.withdrawn: dict[str, str] = {}
        self._launch, self._size, self._memory_bytes = launch, size, memory_bytes
        self._changed = changed
        self._bytes: dict[str, int] = {}
        self._starting: dict[str, asyncio.Task[Worker]] = {}
        self._wanted = {name: asyncio.Event() for name in services}

    @property
    def filling(self) -> bool:
        return any(name not in self.withdrawn and self._has_room(name) for name in self.services)

    async def take(self, name: str) -> Worker:
        began = time.monotonic()
        self._wanted[name].set()
        while self.ready[name]:
            worker = self.ready[name].pop(0)
            worker.on_death = None
            try:
                worker.warm = worker.alive and await worker.answers()
            finally:
                if not worker.warm:
                    worker.kill()
            if worker.warm:
                worker.parts_s = {"ready": time.monotonic() - began}
                return worker
        # One that is already on its way to the pool is nearer than a new one.
        starting = self._starting.pop(name) if name in self._starting else None
        try:
            worker = await (self._start(name) if starting is None else starting)
        except asyncio.CancelledError:
            if starting and starting.done() and not (starting.cancelled() or starting.exception()):
                starting.result().kill()
            raise
        left_s = time.monotonic() - began
        for part in reversed(worker.parts_s):
            worker.parts_s[part] = min(worker.parts_s[part], left_s)
            left_s -= worker.parts_s[part]
        return worker

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for name in self.services:
                    group.create_task(self._keep(name))
        finally:
            for task in self._starting.values():
                task.cancel()
            for workers in self.ready.values():
                while workers:
                    workers.pop().kill()

    async def _keep(self, name: str) -> None:
        retry_s, wanted = _FIRST_RETRY_S, self._wanted[name]
        while True:
            if name in self.withdrawn:
                await asyncio.sleep(retry_s)
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
            elif not self._has_room(name):
                retry_s = _FIRST_RETRY_S
                wanted.clear()
                await wanted.wait()
                await asyncio.sleep(_REFILL_AFTER_S)
                continue
            starting = self._starting[name] = asyncio.create_task(self._start(name))
            await asyncio.wait([starting])
            if self._starting.get(name) is starting:
                del self._starting[name]
                with contextlib.suppress(Exception):
                    self._shelve(name, starting.result())

    def _has_room(self, name: str) -> bool:
        held = sum(worker.memory_bytes for workers in self.ready.values() for worker in workers)
        fits = held + self._bytes.get(name, 0) <= self._memory_bytes
        return fits and len(self.ready[name]) < self._size

    def _shelve(self, name: str, worker: Worker) -> None:
        def died() -> None:
            self.ready[name].remove(worker)
            self._wanted[name].set()

        if worker.alive and self._has_room(name):
            worker.on_death = died
            self.ready[name].append(worker)
        else:
            worker.kill()

    async def _start(self, name: str) -> Worker:
        try:
            worker = await self._launch(self.services[name])
        except Exception as error:  # Whatever went wrong, the node serves on.
            if self.withdrawn.get(name) != str(error):
                log.error("withdrew the service %s: %s", name, error)
            self.withdrawn[name] = str(error)
            self._wanted[name].set()
            self._changed()
            raise
        self._bytes[name] = worker.memory_bytes
        if self.withdrawn.pop(name, None):
            log.info("the service %s is back", name)
            self._changed()
        return worker
