"""All that a scenario's files hold, as plain data. A world is drawn from this and a seed.

Only the process that the user started reads files: a world may be drawn again in a container or
on a cluster.
"""

import functools
import glob
import math
import os
import random
from dataclasses import dataclass, field, replace
from pathlib import Path

from fogwalk.config import limits
from fogwalk.errors import BadInput
from fogwalk_emulator import traces
from fogwalk_emulator.traces.walk import MAX_PERIODS, Rates
from fogwalk_emulator.world.scenario.tables import RANDOM_WAYPOINT, Scenario, WalkTable

MAX_ACCESS_POINTS = 200_000
_GENERATED_PERIODS, _WAYPOINT_PERIODS = 64, 10


@dataclass(frozen=True)
class Sources:
    #: Where the walk came from, for the report.
    origin: str
    generated: bool
    period_count: int
    #: Before any scale.
    length_s: float
    #: By the walk's name, or "" for the only one: each period's access points and their signals.
    scans: dict[str, list[dict[str, float | None]]] = field(default_factory=dict)
    #: By the walk's name: times, and x and y in metres.
    routes: dict[str, list[tuple[float, float, float]]] = field(default_factory=dict)
    #: When each of several walks begins and ends.
    spans_s: dict[str, tuple[float, float]] = field(default_factory=dict)
    sites: dict[str, tuple[float, float]] = field(default_factory=dict)
    #: By the scenario's path or pattern.
    rates: dict[str, Rates] = field(default_factory=dict)
    files: dict[str, list[tuple[str, int]]] = field(default_factory=dict)


def read_sources(scenario: Scenario) -> Sources:
    walk = scenario.walk
    if scenario.nodes:
        last = max((period for node in scenario.nodes for period in node.periods or ()), default=0)
        count = walk.periods or min(last + 1, MAX_PERIODS)
        sources = Sources("the scenario's own nodes", False, count, count * walk.period_s)
    else:
        named = (path for path in (walk.trace, walk.sites, walk.routes) if isinstance(path, str))
        sources = _walked(walk, tuple(map(_stamp, named)))
    links = [scenario.link, *(node.link for node in scenario.nodes if node.link)]
    return replace(
        sources,
        rates={path: _rates(path) for path in {link.trace for link in links if link.trace}},
        files={kind.files: _input_files(kind.files) for kind in scenario.kinds if kind.files},
    )


def _rates(path: str) -> Rates:
    from fogwalk_emulator.traces.rates import read_rates

    return read_rates(Path(path))


def _stamp(path: str) -> object:
    return os.path.exists(path) and (os.stat(path).st_mtime_ns, os.stat(path).st_size)


@functools.lru_cache(maxsize=4)
def _walked(walk: WalkTable, stamps: object) -> Sources:
    """The variants of a sweep share one reading, unless a file has changed since."""
    sources = _past_sites(walk) if walk.sites else _from_scans(walk)
    count = min(sources.period_count, walk.periods or MAX_PERIODS)
    return replace(
        sources,
        period_count=count,
        length_s=min(sources.length_s, count * walk.period_s),
        scans={name: periods[:count] for name, periods in sources.scans.items()},
    )


def _from_scans(walk: WalkTable) -> Sources:
    if walk.trace is None:
        count = walk.periods or _GENERATED_PERIODS
        if count * walk.new > MAX_ACCESS_POINTS:
            raise BadInput(
                f"walk.new: {walk.new:g} in each of {count:,} periods are over the limit of "
                f"{MAX_ACCESS_POINTS:,} access points"
            )
        made = traces.generate_walk(
            periods=count, visible=walk.visible, new=walk.new, seed=walk.seed
        )
        return Sources(made.source, True, count, count * walk.period_s, {"": made.periods})
    walks = traces.load_walks(
        Path(walk.trace),
        period_s=walk.period_s,
        min_rssi_dbm=walk.min_rssi_dbm,
        hold_s=walk.hold_s,
        private_share=walk.private_share,
        seed=walk.seed,
    )
    first = next(iter(walks.values()))
    return Sources(
        first.source,
        first.generated,
        len(first.periods),
        max(each.span_s[1] for each in walks.values()),
        {name: each.periods for name, each in walks.items()},
        spans_s={name: each.span_s for name, each in walks.items()},
    )


def _past_sites(walk: WalkTable) -> Sources:
    from fogwalk_emulator.traces.places import read_map

    file = None if walk.routes in (None, RANDOM_WAYPOINT) else Path(walk.routes or "")
    if isinstance(walk.sites, str):
        sites, routes = read_map(Path(walk.sites), file)
        where = f"the sites of {Path(walk.sites).name}"
    elif file:
        raise BadInput("walk.routes: routes from a file need the sites' own file in walk.sites")
    else:
        rng, side_m = random.Random(f"sites {walk.seed}"), walk.area_m
        names = [f"site-{number + 1}" for number in range(walk.sites or 0)]
        sites, routes = (
            {name: (rng.uniform(0, side_m), rng.uniform(0, side_m)) for name in names},
            {},
        )
        where = f"{len(sites):,} generated sites"
    if file is None:
        count, origin = walk.periods or _WAYPOINT_PERIODS, f"generated routes past {where}"
        return Sources(origin, True, count, count * walk.period_s, sites=sites)
    spans_s = {name: (route[0][0], route[-1][0]) for name, route in routes.items()}
    length_s = max(end_s for _, end_s in spans_s.values())
    count = math.ceil(length_s / walk.period_s)
    if count > MAX_PERIODS and not walk.periods:
        raise BadInput(f"{file}: over the limit of {MAX_PERIODS:,} periods; choose a longer period")
    origin = f"the routes of {file.name} past {where}"
    return Sources(origin, False, count, length_s, routes=routes, spans_s=spans_s, sites=sites)


def _input_files(pattern: str) -> list[tuple[str, int]]:
    found = [pattern] if os.path.isfile(pattern) else []
    found = found or glob.glob(f"{glob.escape(pattern)}/*" if os.path.isdir(pattern) else pattern)
    files = [(path, 8 * os.path.getsize(path)) for path in sorted(found) if os.path.isfile(path)]
    if not files:
        raise BadInput(f"task.files: no file matches {pattern}")
    for path, bits in files:
        if bits > 8 * limits.PAYLOAD_BYTES:
            raise BadInput(f"task.files: {path} is over the limit of 64 MiB")
    return files
