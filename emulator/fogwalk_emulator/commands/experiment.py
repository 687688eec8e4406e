"""What `emulate` and `simulate` share: their options, their progress bar and their ending."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from fogwalk.commands import json_option, print_json
from fogwalk.config.schema import read_value
from fogwalk.errors import BadInput
from fogwalk_emulator.commands import extras
from fogwalk_emulator.commands.trace import trace_options
from fogwalk_emulator.results import ResultsFolder
from fogwalk_emulator.results.table import print_results
from fogwalk_emulator.world.scenario import Variant, load_variants

F = TypeVar("F", bound=Callable[..., Any])
_KEYS = {
    "policy": "policies",
    "bidder": "bidders",
    "runs": "runs",
    "seed": "seed",
    "scale": "scale",
    "periods": "walk.periods",
    "tasks_per_period": "walk.tasks_per_period",
    "trace": "walk.trace",
    "period": "walk.period",
    "min_rssi": "walk.min_rssi",
    "hold": "walk.hold",
    "private_share": "walk.private_share",
}
_CLASS = "A name, module:Class or ./file.py:Class, then any ,key=value. Repeatable."
_OPTIONS = [
    click.option("--policy", multiple=True, metavar="NAME", help=_CLASS),
    click.option("--bidder", multiple=True, metavar="NAME", help=_CLASS),
    click.option("--runs", type=int, help="Repeat on this many seeds."),
    click.option("--seed", type=int, help="The first run's seed."),
    click.option("--scale", type=float, help="Shrink cycles, bytes, waits and period seconds."),
    click.option("--periods", type=int, help="Only the first N periods."),
    click.option("--tasks-per-period", type=int, help="0 ends periods by the clock."),
    click.option("--trace", metavar="FILE", help="The walk to replay."),
    trace_options,
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        help="Any scenario key, like switch_cost=50ms or sweep.agfs.c=[1,2,4]. Repeatable.",
    ),
    click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Results folder."),
    click.option("--report/--no-report", default=True, help="Write the report, given `lab`."),
    json_option,
]


def experiment_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def variants_of(source: str, options: dict[str, Any]) -> list[Variant]:
    overrides = {
        key: list(value) if isinstance(value, tuple) else value
        for name, key in _KEYS.items()
        if (value := options.get(name)) not in (None, ())
    }
    if isinstance(options["settings"], dict):
        return load_variants(source, overrides | options["settings"])
    for setting in options["settings"]:
        key, equals, value = setting.partition("=")
        if not equals:
            raise BadInput(f"--set {setting}: write KEY=VALUE, like switch_cost=50ms")
        overrides[key.strip()] = read_value(value.strip())
    return load_variants(source, overrides)


def folder_path(source: str, out: Path | None, parent: Path = Path("results")) -> Path:
    stem = f"{Path(source).stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    taken = len(list(parent.glob(f"{stem}*")))
    return out or parent / (f"{stem}-{taken + 1}" if taken else stem)


def progress_bar() -> Progress:
    console = Console(stderr=True, markup=False, highlight=False)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=2,
    )


def conclude(folder: ResultsFolder, options: dict[str, Any]) -> None:
    if options["as_json"]:
        print_json(folder.summary)
    else:
        print_results(folder.summary)
    click.echo(f"Results: {folder.path}", err=True)
    if options["report"]:
        write_report(folder)


def write_report(folder: ResultsFolder) -> None:
    if install := extras.missing("lab"):
        click.echo(f"For a report with figures: {install}", err=True)
        return
    from fogwalk_emulator import report

    click.echo(f"Report:  {report.write_report([folder.path], folder.path).path}", err=True)
