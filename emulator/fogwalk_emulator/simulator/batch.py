"""Spreading runs over cores or a Dask cluster. The results are the same on either."""

import contextlib
import gc
import multiprocessing
import os
import signal
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fogwalk.auction import BIDDERS
from fogwalk.config import plugins
from fogwalk.errors import BadInput, FogwalkError
from fogwalk.selection import POLICIES
from fogwalk_emulator.commands import extras
from fogwalk_emulator.results import Case, ResultsFolder, Tally, rows
from fogwalk_emulator.results.folder import cases
from fogwalk_emulator.simulator import sequential
from fogwalk_emulator.simulator.events import Simulation
from fogwalk_emulator.simulator.inputs import Measured
from fogwalk_emulator.world.scenario import Scenario
from fogwalk_emulator.world.world import Periods, World


class Batch(NamedTuple):
    """Cases that meet one world."""

    scenario: Scenario
    periods: Periods
    run: int
    cases: dict[Case, Measured]
    #: The source of each plug-in file, for a worker on another machine.
    files: dict[str, bytes]


def check(world: World) -> None:
    scenario = world.scenario
    if scenario.events or scenario.faults:
        raise BadInput("events and faults need real processes; run them with `fogwalk emulate`")
    if scenario.link.loss or any(node.link and node.link.loss for node in scenario.nodes):
        raise BadInput("link.loss: the simulator has no packets to lose; use `fogwalk emulate`")


def simulate(batch: Batch) -> list[tuple[str, Tally]]:
    world = World(batch.scenario, batch.periods, batch.run)
    walker = None
    results = []
    with tempfile.TemporaryDirectory() as folder, _without_collection():
        for case, measured in batch.cases.items():
            here = Case(*(_placed(spec, batch.files, Path(folder)) for spec in case[:2]))
            tally = Tally()
            if sequential.fits(world, case):
                walker = walker or sequential.Sequential(world)
                made = walker.run(here, measured)
            elif measured.choices:
                raise BadInput("--replay needs one device that makes one task at a time")
            else:
                simulation = Simulation(world, here, measured)
                made, tally.queues = simulation.run(), simulation.queues()
            results.append((rows.lines(case, batch.run, made), tally.add(made)))
    return results


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Rows pile up by the thousand, and looking through them for cycles finds none."""
    before = gc.get_threshold()
    gc.set_threshold(100_000)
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


@contextlib.contextmanager
def executor(processes: int, cluster: str | None) -> Iterator[tuple[Executor, int]]:
    if cluster is None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        pool = ProcessPoolExecutor(
            processes, context, signal.signal, (signal.SIGINT, signal.SIG_DFL)
        )
        try:
            yield pool, processes
        finally:
            pool.shutdown(cancel_futures=True)
        return
    if install := extras.missing("cluster"):
        raise FogwalkError(f"--cluster needs Dask: {install}")
    from distributed import Client

    with Client(cluster) as client:
        yield client.get_executor(pure=False), max(1, sum(client.nthreads().values()))


def run_all(
    folder: ResultsFolder,
    pool: Executor,
    width: int,
    measured: Callable[[Case, int], Measured],
    progress: Callable[[int], None],
) -> None:
    """Rows are written in one order, with only a few batches held in memory."""
    running: deque[tuple[Batch, Future[list[tuple[str, Tally]]]]] = deque()

    def collect() -> None:
        batch, future = running.popleft()
        for case, (lines, tally) in zip(batch.cases, future.result(), strict=True):
            folder.write(lines)
            folder.finish(case, batch.run, tally)
        progress(len(batch.cases))

    for variant in folder.variants:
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
                batch = Batch(scenario, folder.periods[variant.label], run, inputs, files)
                running.append((batch, pool.submit(simulate, batch)))
                if len(running) > 2 * width:
                    collect()
    while running:
        collect()
