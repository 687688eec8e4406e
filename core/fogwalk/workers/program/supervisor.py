"""A small parent for each worker, which runs none of the service's code.

So it acts even while the service hangs or holds the GIL: it ends the worker when the daemon hangs
up or dies, ends whatever a dead worker had started, and tells the daemon how the worker ended.
"""

from __future__ import annotations

import _thread
import os
import select
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_SIGKILL = 9


def supervise(orders: int, tally: int | None) -> None:
    """Fork, and return in the child alone, which leads a process group of its own."""
    worker = os.fork()
    if not worker:
        os.setpgid(0, 0)
        return
    status = 1
    try:
        # The default size would count against the memory limit that a template hands down.
        _thread.stack_size(2**18)
        _thread.start_new_thread(_kill_when_closed, (orders, worker))
        status = _wait(worker)
        _kill(os.killpg, worker)
        if tally is not None:
            os.pwrite(tally, b"%d" % status, 0)
        os.write(2, b"\n")  # It ends the log's last line, and makes the daemon look.
    except BaseException:
        _kill(os.killpg, worker)
    os._exit(status if status >= 0 else 128 - status)


def _wait(worker: int) -> int:
    """As the first process of a container, it also has to collect orphans."""
    while True:
        child, status = os.wait()
        if child == worker:
            return os.WEXITSTATUS(status) if os.WIFEXITED(status) else -os.WTERMSIG(status)


def _kill_when_closed(orders: int, worker: int) -> None:
    watch = select.poll()
    watch.register(orders, select.POLLHUP)
    while not watch.poll():  # On macOS it can return with nothing to report.
        time.sleep(0.1)
    _kill(os.kill, worker)


def _kill(send: Callable[[int, int], None], target: int) -> None:
    try:  # noqa: SIM105
        send(target, _SIGKILL)
    except OSError:
        pass
