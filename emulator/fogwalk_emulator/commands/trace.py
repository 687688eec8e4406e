"""`fogwalk trace`, and the trace options that other commands share."""

import math
import shutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, TextIO, TypeVar

import click

from fogwalk.commands import json_option, print_json
from fogwalk.config import units
from fogwalk.errors import BadInput
from fogwalk_emulator.traces import generate_walk

_Command = TypeVar("_Command", bound=Callable[..., Any])
_FILE = click.Path(dir_okay=False, path_type=Path)
_MOST_DRAWN = 5
_TRACE_OPTIONS = [
    click.option("--period", metavar="TIME", help="Trace time in one period.  [default: 60s]"),
    click.option("--min-rssi", type=float, metavar="DBM", help="Leave out weaker sightings."),
    click.option(
        "--hold",
        metavar="TIME",
        help="Keep an access point visible this long after a sighting.  "
        "[default: 0s; 60s for logs that leave out repeat sightings]",
    ),
    click.option(
        "--private-share",
        metavar="SHARE",
        help="Keep all public access points and this share of the private ones.  [default: 100%]",
    ),
]


def trace_options(command: _Command) -> _Command:
    """Add `period`, `min_rssi`, `hold` and `private_share`, each as typed or None."""
    for option in reversed(_TRACE_OPTIONS):
        command = option(command)
    return command


@click.group()
def trace() -> None:
    """Inspect, record and make traces."""


@trace.command()
@click.argument("file", type=_FILE)
@trace_options
@click.option("--seed", default=0, show_default=True, help="Picks the private access points.")
@json_option
def show(
    file: Path,
    period: str | None,
    min_rssi: float | None,
    hold: str | None,
    private_share: str | None,
    seed: int,
    as_json: bool,
) -> None:
    """Summarise and draw the walk in a log of Wi-Fi scans."""
    from fogwalk_emulator.traces.draw import describe
    from fogwalk_emulator.traces.periods import Rules, cut
    from fogwalk_emulator.traces.reader import read_log

    rules = Rules(
        _quantity("--period", "60s" if period is None else period),
        min_rssi,
        None if hold is None else _quantity("--hold", hold),
        _quantity("--private-share", private_share or "1", units.fraction),
        seed,
    )
    log = read_log(file)
    walks = cut(log, rules)
    if as_json:
        found = {
            name: {
                "access_points": len(walk.access_points),
                "periods": [list(visible) for visible in walk.periods],
                "skipped": walk.skipped,
            }
            for name, walk in walks.items()
        }
        print_json(found.get("") or {"devices": found})
    else:
        columns = shutil.get_terminal_size((100, 24)).columns
        drawn = list(walks.items())[:_MOST_DRAWN]
        text = "\n\n".join(describe(log, name, walk, columns) for name, walk in drawn)
        if len(walks) > len(drawn):
            text += f"\n\n{len(walks) - len(drawn):,} more devices; --json gives them all."
        click.echo(text.encode(sys.stdout.encoding, errors="replace"))


@trace.command()
@click.option("--out", type=_FILE, help="The new file.  [default: standard output]")
@click.option("--periods", default=64, show_default=True, help="Periods of 60 s.")
@click.option("--visible", default=23.0, show_default=True, help="Access points in a period.")
@click.option("--new", default=9.0, show_default=True, help="How many of those are new.")
@click.option("--seed", default=0, show_default=True)
def generate(out: Path | None, periods: int, visible: float, new: float, seed: int) -> None:
    """Make up a walk. The defaults are those of a city street."""
    from fogwalk_emulator.traces.write import write_generated

    walk = generate_walk(periods=periods, visible=visible, new=new, seed=seed)
    with _output(out) as file:
        write_generated(walk, file)


@trace.command()
@click.argument("file", type=_FILE)
@click.option("--out", type=_FILE, help="The new file.  [default: standard output]")
def anonymise(file: Path, out: Path | None) -> None:
    """Copy a trace without its addresses, names, dates and places."""
    from fogwalk_emulator.traces.reader import read_log
    from fogwalk_emulator.traces.write import write_anonymised

    log = read_log(file)
    with _output(out) as copy:
        write_anonymised(log, copy)


@trace.command()
@click.argument("file", type=_FILE)
@click.option(
    "--scan",
    "source",
    metavar="SOURCE",
    help="nmcli, iw or iw:INTERFACE.  [default: nmcli if it is installed, else iw]",
)
@click.option("--interval", default="5s", show_default=True, metavar="TIME", help="Between scans.")
@click.option("--scans", type=click.IntRange(min=1), help="Stop after this many scans.")
@click.option("--duration", metavar="TIME", help="Stop after this long.")
def record(
    file: Path, source: str | None, interval: str, scans: int | None, duration: str | None
) -> None:
    """Log the access points in range to a new FILE, until Ctrl-C."""
    import asyncio

    from fogwalk_emulator.traces.write import Recorder

    interval_s = _quantity("--interval", interval)
    duration_s = math.inf if duration is None else _quantity("--duration", duration)
    source = source or ("nmcli" if shutil.which("nmcli") else "iw")
    recorder = Recorder(source, file, _say)
    try:
        asyncio.run(recorder.run(interval_s, scans or math.inf, duration_s))
    finally:
        if recorder.scans:
            _say(f"Wrote {file}. Scans: {recorder.scans}. Access points: {len(recorder.bssids)}.")


def _say(message: str) -> None:
    # A recording goes on when its terminal is gone.
    with suppress(OSError):
        click.echo(message, err=True)


def _output(path: Path | None) -> AbstractContextManager[TextIO]:
    from fogwalk_emulator.traces.write import create

    return nullcontext(sys.stdout) if path is None else create(path)


def _quantity(option: str, text: str, parse: Callable[[str], float] = units.seconds) -> float:
    try:
        value = parse(text)
    except BadInput as error:
        raise BadInput(f"{option}: {error}") from None
    if value < 0:
        raise BadInput(f"{option}: {text!r} is negative; drop the minus sign")
    return value
