"""Reading what was recorded: scan logs, sites, routes and link rates.

A scan log is read into a `Log` of sightings, and a log is cut into a `Walk` for each device.
Importing this package loads neither numpy nor rich.
"""

from pathlib import Path
from typing import Any

from fogwalk.errors import BadInput
from fogwalk_emulator.traces.generate import generate_walk
from fogwalk_emulator.traces.walk import Walk

__all__ = ["Walk", "generate_walk", "load_walk", "load_walks"]


def load_walks(path: Path, **rules: Any) -> dict[str, Walk]:
    """Each device's walk in a scan log of any known kind. `rules` are those of `periods.Rules`."""
    from fogwalk_emulator.traces.periods import Rules, cut
    from fogwalk_emulator.traces.reader import read_log

    checked = Rules(**rules)
    return cut(read_log(path), checked)


def load_walk(path: Path, **rules: Any) -> Walk:
    """The walk in a scan log of one device."""
    walk, *others = load_walks(path, **rules).values()
    if others:
        raise BadInput(f"{path}: it holds {len(others) + 1} devices' walks; use load_walks")
    return walk
