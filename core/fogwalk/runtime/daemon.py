"""A daemon as a process: its signals, its background loops, and one instance at a time."""

import asyncio
import contextlib
import fcntl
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


async def _give_back_memory() -> None:
    """glibc would keep the pages of a burst of payloads for good."""
    import ctypes

    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim:
        await asyncio.sleep(5)
        trim(0)


def run(serve: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Run a daemon. SIGTERM sets its event, for an orderly end; Ctrl-C cancels it."""
    import uvloop

    async def main() -> None:
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        async with background(_give_back_memory):
            await serve(stop)

    start_logging()
    signal.signal(signal.SIGINT, signal.default_int_handler)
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
