"""Spreading runs over cores or a Dask cluster. The results are the same on either."""

import contextlib
import gc
import io
import multiprocessing
import os
import signal
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from fogwalk.auction import BIDDERS
from fogwalk.config import plugins
from fogwalk.errors import FogwalkError
from fogwalk.selection import POLICIES
from fogwalk_emulator.results import Case, ResultsFolder, Row, Tally, rows
from fogwalk_emulator.results.folder import cases
from fogwalk_emulator.simulator import run_case
from fogwalk_emulator.simulator.measured import Measured
from fogwalk_emulator.world.scenario import Scenario
from fogwalk_emulator.world.sources import Sources
from fogwalk_emulator.world.world import World

#: Rows are written and summed so many at a time, and then dropped.
_ROWS_AT_ONCE = 2048


class Batch(NamedTuple):
    """Cases that meet one world."""

    scenario: Scenario
    sources: Sources
    run: int
    cases: dict[Case, Measured]
    #: The source of each plug-in file, for a worker on another machine.
    files: dict[str, bytes]
    #: A file to hold the rows. Without one they are returned.
    spool: Path | None = None


def simulate(batch: Batch) -> tuple[str, list[Tally]]:
    world = World(batch.scenario, batch.sources, batch.run)
    text = io.StringIO()
    with (
        batch.spool.open("w", encoding="utf-8")
        if batch.spool
        else contextlib.nullcontext(text) as out,
        tempfile.TemporaryDirectory() if batch.files else contextlib.nullcontext("") as folder,
        _seldom_collecting(),
    ):
        tallies = []
        for case, measured in batch.cases.items():
            here = Case(*(_placed(spec, batch.files, Path(folder)) for spec in case[:2]))
            tallies.append(_recorded(world, case, here, measured, out))
    return text.getvalue(), tallies


def _recorded(world: World, case: Case, here: Case, measured: Measured, out: TextIO) -> Tally:
    tally, made = Tally(), list[Row]()

    def flush() -> None:
        out.write(rows.lines(case, world.run, made))
        tally.add(made)
        made.clear()

    def keep(row: Row) -> None:
        made.append(row)
        if len(made) >= _ROWS_AT_ONCE:
            flush()

    tally.queues = run_case(world, here, keep, measured)
    flush()
    return tally


@contextlib.contextmanager
def _seldom_collecting() -> Iterator[None]:
    """A run makes objects by the million and few cycles, so looking for those is mostly waste."""
    before = gc.get_threshold()
    gc.set_threshold(20_000, 5, 5)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _placed(spec: str, files: dict[str, bytes], folder: Path) -> str:
    file = plugins.file_of(spec) or ""
    if file not in files or (os.path.exists(file) and Path(file).read_bytes() == files[file]):
        return spec
    copy = folder / Path(file).name
    copy.write_bytes(files[file])
    return spec.replace(file, str(copy), 1)


class _InProcess(Executor):
    def submit(self, work: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(work(*arguments, **named))
        return future


def _follow(parent: Connection) -> None:
    """A worker ends as soon as its parent lets go of the pipe, however that comes about."""

    def wait() -> None:
        parent.poll(None)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


@contextlib.contextmanager
def executor(processes: int, cluster: str | None) -> Iterator[tuple[Executor, int]]:
    """An executor, and how many runs it does at once."""
    if cluster is not None:
        from distributed import Client

        with Client(cluster) as client:
            yield client.get_executor(pure=False), max(1, sum(client.nthreads().values()))
    elif processes == 1:
        yield _InProcess(), 1
    else:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        theirs, ours = context.Pipe(duplex=False)
        pool = ProcessPoolExecutor(processes, context, _follow, (theirs,))
        try:
            with theirs, ours:
                yield pool, processes
        except BrokenProcessPool:
            problem = "a simulating process was killed, most likely for lack of memory"
            raise FogwalkError(f"{problem}; try fewer --processes") from None
        finally:
            pool.shutdown(cancel_futures=True)


def run_all(
    folder: ResultsFolder,
    pool: Executor,
    width: int,
    measured: Callable[[Case, int], Measured],
    progress: Callable[[int], None],
) -> None:
    """Rows are written in one order. A local run's wait on disk for their turn, not in memory."""
    running: deque[tuple[Batch, Future[tuple[str, list[Tally]]]]] = deque()

    def collect() -> None:
        batch, future = running.popleft()
        lines, tallies = future.result()
        folder.write(lines)
        if batch.spool:
            with batch.spool.open(encoding="utf-8") as spool:
                while lines := "".join(spool.readlines(2**20)):
                    folder.write(lines)
            batch.spool.unlink()
        for case, tally in zip(batch.cases, tallies, strict=True):
            folder.finish(case, batch.run, tally)
        progress(len(batch.cases))

    is_local = isinstance(pool, ProcessPoolExecutor | _InProcess)
    with tempfile.TemporaryDirectory(
        prefix=".rows-", dir=folder.path, ignore_cleanup_errors=True
    ) as spools:
        for number, batch in enumerate(_batches(folder, width, measured)):
            batch = batch._replace(spool=Path(spools, str(number)).absolute() if is_local else None)
            running.append((batch, pool.submit(simulate, batch)))
            while running and (len(running) > 2 * width or running[0][1].done()):
                collect()
        while running:
            collect()


def _batches(
    folder: ResultsFolder, width: int, measured: Callable[[Case, int], Measured]
) -> Iterator[Batch]:
    for variant, world in zip(folder.variants, folder.worlds, strict=True):
        scenario, every = variant.scenario, cases(variant)
        files = {
            str(path): path.read_bytes()
            for registry, specs in ((POLICIES, scenario.policies), (BIDDERS, scenario.bidders))
            for path in (registry.source(spec) for spec in specs if plugins.file_of(spec))
        }
        # Cases share a batch, and so the cost of drawing a world, unless cores would sit idle.
        groups = [every] if scenario.runs >= 2 * width else [[case] for case in every]
        for run in range(scenario.runs):
            for group in groups:
                inputs = {case: measured(case, run) for case in group}
                yield Batch(scenario, world.sources, run, inputs, files)
