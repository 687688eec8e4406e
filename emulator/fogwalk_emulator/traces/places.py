"""Sites, and the routes that pass them, brought to one plane in metres."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

import numpy as np

from fogwalk.errors import BadInput
from fogwalk_emulator.traces.cells import device_key
from fogwalk_emulator.traces.columns import DEVICE_NAMES, HEAD_LINES, TIME_NAMES
from fogwalk_emulator.traces.lines import markup, open_lines
from fogwalk_emulator.traces.log import Floats
from fogwalk_emulator.traces.table import Table
from fogwalk_emulator.traces.walk import member_names

MAX_SITES = 10_000
#: gpxpy holds the whole document, at about 20 times its size.
MAX_GPX_BYTES = 32 * 2**20
_EARTH_M = 6_371_000.0
#: Routes that never come this near the sites are in another place, or on other axes.
_APART_M = 20_000.0
_AXES = {
    "x": "x posx positionx xcoord vehiclex easting east",
    "y": "y posy positiony ycoord vehicley northing north",
    "lat": "latitude lat",
    "lon": "longitude lon lng long",
}
_SITES = _AXES | {"name": "site siteid id node nodeid bssid ap name sitename"}
_ROUTES = _AXES | {
    "time": f"{TIME_NAMES} timesteptime",
    "date": "date",
    "name": f"{DEVICE_NAMES} route routeid track trackid id name",
}
_PLACE = "x and y in metres, or latitude and longitude"


class _Routes(NamedTuple):
    #: By its label in the file, each route's rows of time, x and y.
    points: dict[str, Floats]
    #: Whether x and y are longitude and latitude.
    in_degrees: bool


def read_map(
    sites_path: Path, routes_path: Path | None
) -> tuple[dict[str, tuple[float, float]], dict[str, list[tuple[float, float, float]]]]:
    """The sites by name, and the routes by their device's name, with times that increase."""
    with open_lines(sites_path) as lines:
        table = Table(lines, _SITES, _has_place, f"sites need the columns {_PLACE}")
        points, in_degrees = _places(table)
        if len(points) > MAX_SITES:
            raise BadInput(f"line {table.lines[MAX_SITES]}: over the limit of {MAX_SITES:,} sites")
    centre = points[0].copy() if in_degrees else None
    points = _in_metres(points, centre)
    names = member_names(table.cells.get("name", [""] * len(points)), "site")
    sites = dict(zip(names, map(tuple, points.tolist()), strict=True))
    if routes_path is None:
        return sites, {}
    routes = _read_routes(routes_path, in_degrees)
    if routes.in_degrees != in_degrees:
        kinds = ["metres", "latitude and longitude"]
        raise BadInput(
            f"{routes_path} is in {kinds[routes.in_degrees]}, but {sites_path.name} is in "
            f"{kinds[in_degrees]}; give both in one of them"
        )
    for route in routes.points.values():
        route[:, 1:] = _in_metres(route[:, 1:], centre)
    passed = np.concatenate(list(routes.points.values()))[:, 1:]
    apart_m = np.hypot(*(passed - np.clip(passed, points.min(0), points.max(0))).T).min()
    if apart_m > _APART_M:
        raise BadInput(
            f"{routes_path}: no route comes within {apart_m / 1000:,.0f} km of the sites; "
            "check that both are of one place, and that no two columns are swapped"
        )
    # Of several points at one time, the first counts.
    ordered = [
        route[np.unique(route[:, 0], return_index=True)[1]] for route in routes.points.values()
    ]
    if max(map(len, ordered)) < 2:
        raise BadInput(f"{routes_path}: no route has points at two different times")
    names = member_names(routes.points, "device")
    return sites, {n: list(map(tuple, r.tolist())) for n, r in zip(names, ordered, strict=True)}


def _has_place(roles: set[str]) -> bool:
    return {"x", "y"} <= roles or {"lat", "lon"} <= roles


def _places(table: Table, *, prefer_degrees: bool = True) -> tuple[Floats, bool]:
    roles = table.cells.keys()
    if {"x", "y"} <= roles and not (prefer_degrees and {"lat", "lon"} <= roles):
        axes = [
            table.numbers(axis, lambda cell: re.sub(r"\s*m$", "", cell))
            * (1000 if re.search(r"(?i)(?<![a-z])km\b", table.headers[axis]) else 1)
            for axis in "xy"
        ]
        return np.column_stack(axes), False
    axes = [table.numbers(axis, _signed) for axis in ("lon", "lat")]
    for axis, values, most in zip(("lon", "lat"), axes, (180, 90), strict=True):
        if (beyond := np.flatnonzero(np.abs(values) > most)).size:
            raise table.refusal(axis, beyond[0], f"is not within {most} degrees of 0")
    return np.column_stack(axes), True


def _signed(cell: str) -> str:
    """37.8° S is -37.8."""
    return "-" * cell.upper().endswith(("S", "W")) + cell.rstrip("NSEWnsew° ")


def _in_metres(points: Floats, centre: Floats | None) -> Floats:
    """East and north of a longitude and latitude. Across a city this is true within 0.5%."""
    if centre is None:
        return points
    east, north = ((points - centre + 180) % 360 - 180).T
    degrees = np.column_stack([east * math.cos(math.radians(centre[1])), north])
    return np.asarray(np.radians(degrees) * _EARTH_M)


def _read_routes(path: Path, sites_in_degrees: bool) -> _Routes:
    with open_lines(path) as lines:
        head = list(islice(lines, HEAD_LINES))
        root = markup(head)
        if root == "gpx":
            routes = _gpx(chain(head, lines))
        elif root == "fcd-export":
            routes = _fcd(path, "".join(head), sites_in_degrees)
        else:
            routes = _table(chain(head, lines), sites_in_degrees)
        if not routes.points:
            raise BadInput("line 1: it holds no point with a time; give a recorded track")
        if not all(np.isfinite(route).all() for route in routes.points.values()):
            raise BadInput("line 1 on: a time or a position is not a number")
        return routes


def _table(lines: Iterator[str], prefer_degrees: bool) -> _Routes:
    needs = f"routes need the columns time and {_PLACE}"
    table = Table(lines, _ROUTES, lambda roles: "time" in roles and _has_place(roles), needs)
    places, in_degrees = _places(table, prefer_degrees=prefer_degrees)
    points = np.column_stack([table.seconds(), places])
    labels = table.cells.get("name", [""] * len(points))
    # A column that only numbers the rows names no device.
    labels = [""] * len(labels) if len(set(labels)) == len(labels) else labels
    if any(labels) and "" in labels:
        raise table.refusal("name", labels.index(""), "is empty; name each row's device")
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for row, label in enumerate(labels):
        groups[device_key(label)].append(row)
    for rows in groups.values():
        if len(np.unique(points[rows], axis=0)) > 1.5 * len(np.unique(points[rows, 0])) > 3:
            raise BadInput(
                f"line {table.lines[rows[0]]} on: one route is in several places at once; "
                "add a column named device, or give finer times"
            )
    return _Routes({labels[rows[0]]: points[rows] for rows in groups.values()}, in_degrees)


def _gpx(lines: Iterator[str]) -> _Routes:
    """Each track is a recording of its own, so each starts with the run."""
    import gpxpy.gpx

    if len(text := "".join(lines)) > MAX_GPX_BYTES:
        raise BadInput(f"line 1: over the limit of {MAX_GPX_BYTES >> 20} MiB for GPX; split it")
    try:
        gpx = gpxpy.parse(text.lstrip())
    except (gpxpy.gpx.GPXException, ValueError) as error:
        raise BadInput(f"as GPX: {error}") from None
    tracks = [(t.name, [p for part in t.segments for p in part.points]) for t in gpx.tracks]
    routes = {}
    for number, (name, points) in enumerate(tracks + [(r.name, r.points) for r in gpx.routes], 1):
        if timed := [(p.time.timestamp(), p.longitude, p.latitude) for p in points if p.time]:
            label = name if name and name not in routes else f"{name or ''} {number}"
            routes[label] = np.array(timed) - (min(timed)[0], 0, 0)
    return _Routes(routes, True)


def _fcd(path: Path, head: str, sites_in_degrees: bool) -> _Routes:
    import sumolib.xml

    found: defaultdict[str, list[tuple[float, float, float]]] = defaultdict(list)
    try:
        for step in sumolib.xml.parse(str(path), "timestep"):
            at_s = sumolib.miscutils.parseTime(step.time)
            for mover in step.getChildList():
                found[mover.id].append((at_s, float(mover.x), float(mover.y)))
    except (ParseError, ValueError, TypeError, AttributeError) as error:
        raise BadInput(f"as SUMO's FCD output: {error}; each entry needs id, x and y") from None
    start_s = min((route[0][0] for route in found.values()), default=0.0)
    routes = {label: np.array(route) - (start_s, 0, 0) for label, route in found.items()}
    # SUMO lists its options in a comment. Without that, the sites say which it must be.
    stated = "<configuration" in head or "<sumoConfiguration" in head
    return _Routes(routes, '.geo value="true"' in head if stated else sites_in_degrees)
