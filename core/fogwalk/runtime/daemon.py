"""A daemon as a process: its signals, its background loops, and one instance at a time."""

import asyncio
import contextlib
import fcntl
import gc
import logging
import os
import signal
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterator,
)
from pathlib import Path
from typing import Any

from fogwalk.errors import FogwalkError
from fogwalk.runtime.logs import start_logging

#: glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, above a transfer's window and its chunks.
_MALLOC_OPTIONS = {-1: 16 * 2**20, -3: 2 * 2**20}


async def _tend_memory() -> None:
    """Keep the pages of chunks while payloads flow, as fresh ones are slow, and then free them."""
    import ctypes

    library = ctypes.CDLL(None)
    if not hasattr(library, "malloc_trim"):
        return
    for option, value in _MALLOC_OPTIONS.items():
        library.mallopt(option, value)
    while True:
        await asyncio.sleep(5)
        library.malloc_trim(0)


def run(serve: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Run a daemon. SIGTERM sets its event, for an orderly end; Ctrl-C cancels it."""
    import uvloop

    async def main() -> None:
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        async with background(_tend_memory):
            await serve(stop)

    start_logging()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.freeze()  # A full collection would walk every module, and stall the loop meanwhile.
    uvloop.run(main())


@contextlib.asynccontextmanager
async def background(*loops: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
    """Keep loops running for the length of a block. One that raises is logged and restarted."""

    async def keep(loop: Callable[[], Coroutine[Any, Any, None]]) -> None:
        while True:
            try:
                return await loop()
            except Exception:
                logging.getLogger("fogwalk").exception("%s failed", loop.__qualname__)
                await asyncio.sleep(1)

    tasks = [asyncio.create_task(keep(loop), name=loop.__qualname__) for loop in loops]
    try:
        yield
    finally:
        # Python 3.11's `wait_for`, which aiomqtt uses, can swallow a cancellation.
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=0.5)


async def end_child(child: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        child.terminate()
    await child.wait()


@contextlib.contextmanager
def only_one(folder: Path, complaint: str) -> Iterator[None]:
    """Locks the folder itself, which needs no room on the disk."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FogwalkError(complaint) from None
        yield
    finally:
        os.close(descriptor)
