"""A run's claim on the host, and the removal of what a dead run left.

A run holds a lock on its own scratch folder. Its processes carry its id in FOGWALK_RUN, and its
Docker objects in a label, and they are found by that alone.
"""

import contextlib
import fcntl
import os
import secrets
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import psutil

from fogwalk.config import paths
from fogwalk.errors import FogwalkError

#: A file in a run's folder, there if the run may have made Docker objects.
USES_DOCKER = "docker"


def _runs() -> Path:
    """Not TMPDIR, which differs between shells and can be too long for a socket's path."""
    scratch = Path(os.environ.get("FOGWALK_SCRATCH") or "/tmp").absolute()
    return paths.private(scratch / f"fogwalk-runs-{os.getuid()}")


@contextlib.contextmanager
def _locked(folder: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def new_run() -> Iterator[Path]:
    """The folder's name is the run's id."""
    # What Docker will not remove now waits for `fogwalk clean`, which says why.
    with contextlib.suppress(FogwalkError):
        sweep()
    folder = _runs() / secrets.token_hex(5)
    with contextlib.ExitStack() as stack:
        with _locked(_runs()):
            folder.mkdir(mode=0o700)
            stack.enter_context(_locked(folder))
        stack.callback(_remove, folder)
        yield folder


def environment(run: Path) -> dict[str, str]:
    """For a run's processes, which must not meet the user's own settings, state or agent."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith("FOGWALK_")}
    return kept | {"FOGWALK_RUN": run.name, "FOGWALK_HOME": f"{run}/home", "TMPDIR": str(run)}


def sweep() -> Counter[str]:
    removed: Counter[str] = Counter()
    with _locked(_runs()):
        # Docker's runs come last, as the engine may refuse.
        for folder in sorted(_runs().iterdir(), key=lambda run: (run / USES_DOCKER).exists()):
            busy_or_gone = (BlockingIOError, FileNotFoundError)
            with contextlib.suppress(*busy_or_gone), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                removed += _remove(folder) + Counter(runs=1)
    return removed


def processes(run_id: str) -> list[psutil.Process]:
    every = psutil.process_iter(["environ"])
    return [each for each in every if (each.info["environ"] or {}).get("FOGWALK_RUN") == run_id]


def _remove(folder: Path) -> Counter[str]:
    killed = set()
    for _ in range(100):
        if not (found := processes(folder.name)):
            break
        for process in found:
            killed.add(process.pid)
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)
    removed = Counter(processes=len(killed))
    if (folder / USES_DOCKER).exists():
        from fogwalk_emulator.testbed.engine import remove_run

        removed += remove_run(folder.name)
    shutil.rmtree(folder, ignore_errors=True)
    return removed
