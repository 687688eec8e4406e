"""A node's pool of workers, which are processes or containers as its settings say."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import psutil

from fogwalk.config.services import BUILT_IN
from fogwalk.workers.code import Code
from fogwalk.workers.pool import Pool
from fogwalk.workers.process import ProcessLauncher
from fogwalk.workers.speed import Speed
from fogwalk.workers.stock import Launcher
from fogwalk.workers.worker import Worker
from fogwalk_node.settings import NodeSettings

#: Where a node in a container finds its memory limit, under cgroup v2 and v1.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class NodePool(Pool):
    def __init__(
        self, settings: NodeSettings, speed: Speed, invitation: Path, changed: Callable[[], None]
    ) -> None:
        bits = settings.pool_memory_bits
        super().__init__(
            BUILT_IN | settings.services,
            _EitherLauncher(settings, speed, ProcessLauncher(speed, invitation)),
            size=settings.pool,
            memory_bytes=bits / 8 if bits else _host_bytes() / 4,
            reload=settings.reload,
            not_forked="" if settings.pool else "the node's `pool` is 0",
            changed=changed,
        )


class _EitherLauncher:
    def __init__(self, settings: NodeSettings, speed: Speed, processes: Launcher) -> None:
        self._settings, self._speed, self._processes = settings, speed, processes
        self._containers: Launcher | None = None

    def why_not_fork(self, code: Code) -> str:
        return self._for(code).why_not_fork(code)

    async def launch(self, code: Code, *, template: bool = False) -> Worker:
        return await self._for(code).launch(code, template=template)

    def _for(self, code: Code) -> Launcher:
        settings = self._settings
        if settings.workers == "process" and not code.service.needs_container:
            return self._processes
        if self._containers is None:
            from fogwalk_node.containers import ContainerLauncher

            measure = settings.burn_rate is None
            self._containers = ContainerLauncher(self._speed, settings.image, measure=measure)
        return self._containers


def _host_bytes() -> int:
    sizes = [psutil.virtual_memory().total]
    for file in _LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(file).read_text()))
    return min(sizes)
