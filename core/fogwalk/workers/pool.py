"""All of a daemon's workers: fresh ones for its sessions, one version of each service at a time,
and a bound on the memory that they hold together.

A service that has no worker and cannot start one is withdrawn, and tried at growing intervals.
"""

import asyncio
import contextlib
import logging
import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from fogwalk.config.services import ServiceTable
from fogwalk.errors import plain
from fogwalk.workers.code import Code
from fogwalk.workers.process import ProcessWorker
from fogwalk.workers.stock import Launcher, Stock
from fogwalk.workers.worker import Worker, all_gone

#: A refill waits this long, so that it does not compete with the switch that caused it.
_REFILL_AFTER_S = 0.05
_FIRST_RETRY_S, _LONGEST_RETRY_S = 1.0, 60.0
#: How often memory is measured and, if that is asked for, files are compared with the code in use.
_LOOK_EVERY_S = 0.5
log = logging.getLogger("fogwalk")


class Pool:
    def __init__(
        self,
        services: Mapping[str, ServiceTable],
        launcher: Launcher,
        *,
        size: int = 0,
        memory_bytes: float = math.inf,
        reload: bool = False,
        not_forked: str = "",
        changed: Callable[[], None] = lambda: None,
    ) -> None:
        """It keeps `size` workers ready for each service. `reload` follows their files."""
        self.services, self._launcher, self._changed = services, launcher, changed
        self._size, self._memory_bytes, self._not_forked = size, memory_bytes, not_forked
        self._follows_files = reload
        self.stocks = {name: self._stock(Code.read(name, services[name])) for name in services}
        self.versions = {name: stock.code.version for name, stock in self.stocks.items()}
        #: Each withdrawn service, with the reason.
        self.withdrawn: dict[str, str] = {}
        self._reload_errors: dict[str, str] = {}
        self._reloads = {name: asyncio.Event() for name in services}
        self._wanted = {name: asyncio.Event() for name in services}
        self._filled = {name: asyncio.Event() for name in services}
        self._said: deque[str] = deque(maxlen=4 * len(services))
        self._stopped = False

    @property
    def held_bytes(self) -> int:
        return sum(each.memory_bytes for stock in self.stocks.values() for each in stock.members)

    async def take(self, name: str) -> Worker:
        self._wanted[name].set()
        return await self.stocks[name].take()

    def reload(self) -> None:
        """Read every service again and set it up anew, so that new weights are loaded too."""
        for name, asked in self._reloads.items():
            if not self.stocks[name].code.built_in:
                asked.set()

    async def filled(self) -> None:
        """Wait until each service has had its ready workers, or has failed to start."""
        for filled in self._filled.values():
            await filled.wait()

    async def signal_workers(self, name: str) -> None:
        members = [each for stock in self.stocks.values() for each in stock.members]
        await asyncio.gather(*(each.send_signal(name) for each in members))

    def describe(self) -> dict[str, dict[str, Any]]:
        return {
            name: {
                "version": stock.code.version,
                "withdrawn": self.withdrawn.get(name),
                "ready": len(stock.ready),
                "workers": len(stock.workers),
                "memory_bytes": sum(each.memory_bytes for each in stock.members),
                "not_forked": stock.not_forked or None,
                "not_confined": stock.not_confined or None,
                "reload_error": self._reload_errors.get(name),
            }
            for name, stock in self.stocks.items()
        }

    async def run(self) -> None:
        """When it is cancelled, it ends every worker."""
        try:
            async with asyncio.TaskGroup() as group:
                for name in self.services:
                    group.create_task(self._keep(name))
                    group.create_task(self._renew(name))
                if self._memory_bytes < math.inf:
                    group.create_task(self._measure())
        except asyncio.CancelledError:
            self._stopped = True
            for stock in self.stocks.values():
                stock.retire()
                for worker in stock.members:
                    worker.kill()
            await asyncio.sleep(0)  # A start that was cancelled kills its worker.
            await all_gone()
            raise

    def _stock(self, code: Code) -> Stock:
        not_forked = self._not_forked if code.service.fork else "its settings say `fork = false`"
        return Stock(code, self._launcher, not_forked, self._on_change)

    async def _keep(self, name: str) -> None:
        retry_s, wanted = _FIRST_RETRY_S, self._wanted[name]
        self._on_change(self.stocks[name])
        while True:
            if self.stocks[name].error:
                self._filled[name].set()
                await asyncio.sleep(retry_s)
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
            elif not self._has_room(self.stocks[name]):
                retry_s = _FIRST_RETRY_S
                self._filled[name].set()
                wanted.clear()
                await wanted.wait()
                await asyncio.sleep(_REFILL_AFTER_S)
                continue
            await asyncio.wait([self.stocks[name].start()])

    def _has_room(self, stock: Stock) -> bool:
        if len(stock.ready) >= self._size:
            return False
        return self.held_bytes + stock.next_bytes <= self._memory_bytes

    def _on_change(self, stock: Stock) -> None:
        name = stock.code.name
        if self._stopped or stock is not self.stocks[name]:
            return
        while len(stock.ready) > self._size:
            stock.ready.pop().kill()
        self._trim()
        self._wanted[name].set()
        if stock.not_confined:
            self._say_once(f"the service {name} is not fully confined: {stock.not_confined}")
        if stock.error and stock.workers:
            summary = plain(stock.error.partition("\n")[0])
            self._say_once(f"the service {name} serves on, but gets no new worker: {summary}")
        reason = stock.error if not stock.workers else ""
        if reason == self.withdrawn.get(name, ""):
            return
        if reason:
            _log_lines(f"withdrew the service {name}: {reason}")
            self.withdrawn[name] = reason
        else:
            log.info("the service %s is back", name)
            del self.withdrawn[name]
        self._changed()

    # Versions.

    async def _renew(self, name: str) -> None:
        asked, tried = self._reloads[name], self.stocks[name].code
        while True:
            # A service that does not work has no version to keep, so a mended file is taken.
            while not asked.is_set():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None if tried.built_in else _LOOK_EVERY_S):
                        await asked.wait()
                if (self._follows_files or name in self.withdrawn) and tried.stale:
                    break
            forced = asked.is_set()
            asked.clear()
            code = await asyncio.to_thread(Code.read, name, self.services[name])
            if forced or (code.version, code.problem) != (tried.version, tried.problem):
                await self._change_to(code)
            tried = code

    async def _change_to(self, code: Code) -> None:
        """The old version serves until a worker of the new one is set up."""
        name, new = code.name, self._stock(code)
        try:
            await new.start()
        except asyncio.CancelledError:
            new.retire()
            raise
        old = self.stocks[name]
        if new.error and name not in self.withdrawn:
            new.retire()
            self._reload_errors[name] = new.error
            _log_lines(f"the service {name} stays at version {old.code.version}: {new.error}")
            return
        self.stocks[name], self.versions[name] = new, code.version
        self._reload_errors.pop(name, None)
        old.retire(new)
        if not new.error:
            log.info("the service %s is now at version %s", name, code.version)
        self._on_change(new)
        self._changed()

    # Memory.

    async def _measure(self) -> None:
        measured: dict[ProcessWorker, float] = {}
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            workers = [each for stock in self.stocks.values() for each in stock.workers]
            used = {each: each.used_at for each in workers if isinstance(each, ProcessWorker)}
            for worker, used_at in used.items():
                if worker.busy or used_at != measured.get(worker, 0.0):
                    await asyncio.to_thread(worker.measure)
            measured = used
            self._trim()

    def _trim(self) -> None:
        """End what is cheapest to do without. Busy workers stay, and so does the last used."""
        while self.held_bytes > self._memory_bytes:
            stocks = self.stocks.values()
            taken = [each for stock in stocks for each in stock.workers if each not in stock.ready]
            taken.sort(key=lambda worker: worker.used_at)
            idle = [worker for worker in taken[:-1] if not worker.busy]
            spare = [
                *(worker for stock in stocks for worker in stock.ready),
                *(worker for worker in idle if not worker.holds),
                *(stock.template for stock in stocks if stock.template and stock.unused),
                *(worker for worker in idle if worker.holds),
            ]
            if not spare:
                self._say_once("the workers in use need more than `pool_memory`; raise it")
                return
            spare[0].kill()

    def _say_once(self, warning: str) -> None:
        if warning not in self._said:
            self._said.append(warning)
            log.warning("%s", warning)


def _log_lines(text: str) -> None:
    first, *rest = text.split("\n")
    log.error("%s", plain(first))
    for line in rest:
        log.error("  %s", plain(line))
