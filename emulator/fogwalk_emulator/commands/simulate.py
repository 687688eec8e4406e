"""`fogwalk simulate`, and the same as a function."""

import os
import signal
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click

from fogwalk.errors import BadInput, FogwalkError, suggest
from fogwalk_emulator.commands import experiment, extras
from fogwalk_emulator.results import Case, ResultsFolder, read_rows
from fogwalk_emulator.results.folder import cases
from fogwalk_emulator.simulator import batch
from fogwalk_emulator.simulator.checks import check
from fogwalk_emulator.simulator.measured import Measured, read_calibration, read_choices
from fogwalk_emulator.world.scenario import Variant

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_HOW = ("processes", "cluster", "calibrate", "replay")


@click.command()
@click.argument("scenario", default="walk")
@experiment.experiment_options
@click.option(
    "--calibrate", type=_FOLDER, help="Take costs and your service's times from this emulated run."
)
@click.option("--replay", type=_FOLDER, help="Repeat this run's choices in place of the policy's.")
@click.option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler.")
@click.option("--processes", type=click.IntRange(1, 1024), help="Default: one for each core.")
def simulate(scenario: str, **options: Any) -> None:
    """Run SCENARIO, a TOML file or a built-in name, on a virtual clock."""
    # Leaving by an exception ends the workers and records that the results are incomplete.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    variants = experiment.variants_of(scenario, options)
    path = experiment.folder_path(scenario, options["out"])
    experiment.conclude(run_variants(path, variants, *map(options.get, _HOW)), options)


class Simulated(NamedTuple):
    #: What summary.json holds.
    summary: dict[str, Any]
    #: Each row of tasks.csv, by column.
    rows: list[dict[str, Any]]


def keyword_variants(scenario: str | os.PathLike[str], options: Mapping[str, Any]) -> list[Variant]:
    """The scenario's variants, given the command's options as keywords."""
    known = {parameter.opts[0][2:].replace("-", "_") for parameter in simulate.params[1:]}
    for name in options.keys() - known:
        raise BadInput(f"there is no option {name!r}; {suggest(name, known)}")
    given = _plain(dict(options))
    for name in given.keys() & {"policy", "bidder", "set"}:
        given[name] = [given[name]] if isinstance(given[name], str) else given[name]
    return experiment.variants_of(str(scenario), given | {"settings": given.get("set") or ()})


def simulated(scenario: str | os.PathLike[str], options: Mapping[str, Any]) -> Simulated:
    variants, given = keyword_variants(scenario, options), dict(options)
    given.setdefault("processes", 1)
    given |= {name: Path(given[name]) for name in ("calibrate", "replay") if given.get(name)}
    shown = [repr(str(scenario)), *(f"{name}={_plain(value)!r}" for name, value in options.items())]
    call = f"fogwalk_emulator.simulate({', '.join(shown)})"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(given.get("out") or scratch)
        folder = run_variants(path, variants, *(given.get(name) for name in _HOW), command=call)
        if given.get("report") and given.get("out"):
            experiment.write_report(folder)
        rows = [
            {"policy": case.policy, "bidder": case.bidder, "run": run}
            | row._asdict()
            | {"variant": case.variant}
            for case, run, row in read_rows(path)
        ]
    return Simulated(folder.summary, rows)


def _plain(value: Any) -> Any:
    """An option as the command line would give it. A class goes by its name."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__},label={value.__name__}"
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def run_variants(
    path: Path,
    variants: Sequence[Variant],
    processes: int | None = None,
    cluster: str | None = None,
    calibrate: Path | None = None,
    replay: Path | None = None,
    **recorded: Any,
) -> ResultsFolder:
    """Simulate every case and run of the variants, into a new results folder.

    `recorded` goes into its summary.
    """
    if cluster and (install := extras.missing("cluster")):
        raise FogwalkError(f"--cluster needs Dask: {install}")
    costs = read_calibration(calibrate) if calibrate else Measured()
    choices = read_choices(replay) if replay else {}
    drawn = ["switching costs"] * bool(calibrate) + ["the service's times"] * bool(costs.sizes)
    modelled = "every delay and all energy"
    facts = {
        "mode": "simulated",
        "backend": "simulator",
        "links": "modelled",
        "modelled": [
            f"{modelled}, with {' and '.join(drawn)} drawn from a run" if drawn else modelled
        ],
        "calibration": calibrate
        and {"from": calibrate.name, "switches": len(costs.switch_costs_s)},
        "replay": replay and replay.name,
    }
    folder = ResultsFolder(path, variants, facts | recorded)
    for world in folder.worlds:
        if replay and world.contended:
            raise BadInput("--replay needs one device that makes one task at a time")
        check(world, costs)
    runs = [(c, run) for v in variants for c in cases(v) for run in range(v.scenario.runs)]
    for case, run in runs if replay else ():
        if (case.labelled, run) not in choices:
            raise BadInput(f"--replay: {replay} has no run {run} of {case.labelled.policy}")

    def measured(case: Case, run: int) -> Measured:
        return replace(costs, choices=choices.get((case.labelled, run), {}))

    folder.check_unused()
    width = min(processes or os.cpu_count() or 1, len(runs))
    with batch.executor(width, cluster) as (pool, width), folder, experiment.progress_bar() as bar:
        line = bar.add_task("simulating", total=len(runs))
        batch.run_all(folder, pool, width, measured, lambda done: bar.advance(line, done))
    return folder
