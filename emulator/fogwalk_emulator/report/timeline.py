"""The walk: who was visible, who was chosen, and where the device switched."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fogwalk.config.names import LOCAL
from fogwalk_emulator.report import drawing
from fogwalk_emulator.report.blocks import Block, Chart, counted
from fogwalk_emulator.report.density import density
from fogwalk_emulator.report.palette import MISSED_COLOUR
from fogwalk_emulator.report.study import Study
from fogwalk_emulator.report.tasks import TRACK_TASKS
from fogwalk_emulator.results.tally import Array, Columns, picked

Periods = Sequence[Sequence[str]]

#: In this many periods of the paper's 60 tasks, one task is still two pixels wide.
CLOSE_PERIODS = 12
#: Up to this many nodes each have their own named lane.
NAMED_NODES = 12
#: More lines than this between chosen nodes would hide the nodes.
_MOST_JOINS = 500
_VISIBLE = "#dde1e6"


class Stay(NamedTuple):
    """A node's unbroken time in view."""

    node: str
    lane: int
    first: int
    end: int


def stays(periods: Periods) -> list[Stay]:
    """Of many nodes, each takes the lowest free lane, so the busiest period sets the height."""
    names = list(dict.fromkeys(name for period in periods for name in period))
    found: list[Stay] = []
    current: dict[str, tuple[int, int]] = {}
    free: list[int] = []
    for index, period in enumerate([*periods, []]):
        for name in sorted(current.keys() - set(period)):
            found.append(Stay(name, *current.pop(name), index))
            heapq.heappush(free, found[-1].lane)
        for name in (name for name in period if name not in current):
            if len(names) <= NAMED_NODES:
                current[name] = names.index(name), index
            else:
                current[name] = heapq.heappop(free) if free else len(current), index
    return found


def blocks(study: Study) -> Iterator[Block]:
    periods: Periods = study.walk("periods") or []
    tracks = study.tracks()
    if periods and tracks:
        if any("per" in device for device in study.scenario["devices"]):
            # Such a device sees only its own node, and walk.json lists everyone's.
            used = {node for track in tracks.values() for node in track["node"]}
            periods = [[name for name in period if name in used] for period in periods]
        periods = periods[: max(track["period"].max() for track in tracks.values()) + 1]
        caption = study.tracked
        if any(len(track["task"]) == TRACK_TASKS for track in tracks.values()):
            caption += f" Only its first {TRACK_TASKS:,} tasks are drawn."
        caption += (
            " A grey bar is a node while it is visible, and colour marks the tasks that it ran."
            " Tasks are spaced evenly within their period."
        )
        title = "Who was visible, and who was chosen"
        if len(periods) > 1.5 * CLOSE_PERIODS:
            close = _timeline(study, periods[:CLOSE_PERIODS], tracks)
            part = f"{title}: the first {CLOSE_PERIODS} of {len(periods):,} periods"
            yield Chart("timeline", part, caption, close)
            whole = _timeline(study, periods, tracks)
            yield Chart("timeline-whole", "The whole walk", "The same run, to its end.", whole)
        else:
            yield Chart("timeline", title, caption, _timeline(study, periods, tracks))
    if study.walk("periods") and not study.scenario["nodes"]:
        yield density(study)


def _timeline(study: Study, periods: Periods, tracks: Mapping[str, Columns]) -> Figure:
    found = stays(periods)
    lanes = max((stay.lane + 1 for stay in found), default=0)
    named = {stay.lane: stay.node for stay in found}
    if len({stay.node for stay in found}) > NAMED_NODES:
        named = {}
    tracks = {name: picked(track, track["period"] < len(periods)) for name, track in tracks.items()}
    marks = [_strips(track) for track in tracks.values()]
    strips = [strip for strip in marks[0] if any(marked[strip].any() for marked in marks)]
    lanes_height = 0.13 * lanes if named else min(0.04 * lanes + 0.3, 1.3)
    height = lanes_height + 0.13 * len(strips)
    columns = 1 if len(tracks) <= 6 else 2
    figure, made = drawing.panels(len(tracks), height + 0.45, columns)
    figure.set_figheight(figure.get_figheight() + 0.25)
    # A strip is as high as a named lane, however thin the lanes are.
    step = 0.13 * lanes / lanes_height if lanes else 1.0
    rows = {strip: -0.5 - step * (index + 0.5) for index, strip in enumerate(strips)}
    thickness = min(0.72 * 72 * 0.13 / step, 5.5)
    for index, (axes, (name, track)) in enumerate(zip(made, tracks.items(), strict=True)):
        gap = len(periods) * 0.002 * columns
        spans = np.array([(s.lane, s.first + gap, s.end - gap) for s in found]).reshape(-1, 3)
        _segments(axes, spans[:, [1, 2]], spans[:, [0, 0]], _VISIBLE, thickness)
        _choices(axes, track, found, rows, step, study.looks[name].colour, thickness)
        ticks = {place: strip for strip, place in rows.items()}
        ticks |= {lane: drawing.short(node, 18) for lane, node in named.items()}
        if lanes and not named:
            ticks[lanes / 2] = "nodes"
        ticks = {} if index % columns else ticks
        axes.set_yticks(list(ticks), ticks.values())
        axes.set(xlim=(0, len(periods)), ylim=(-0.6 - step * len(rows), lanes - 0.3))
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(12 // columns, integer=True, steps=[1, 2, 5, 10]))
        axes.set_title(_title(name, track, 40 // columns))
        if index + columns >= len(made):
            axes.set_xlabel(
                f"Period ({study.summary['mode']}{', generated walk' * study.generated})"
            )
    entries: dict[str, Artist] = {"a visible node": Patch(color=_VISIBLE)}
    entries["in colour: the chosen one"] = Patch(color=study.looks[next(iter(tracks))].colour)
    if "switch" in rows:
        entries["a switch"] = Line2D([], [], color=drawing.INK, marker="|", ms=7, linestyle="")
    drawing.legend(figure, entries)
    return figure


def _title(name: str, track: Columns, room: int) -> str:
    delays_s, switches = track["delay_s"], int(_strips(track)["switch"].sum())
    delay = f"{delays_s.mean():.3g} s a task, " if len(delays_s) else ""
    return f"{drawing.short(name, room)}: {delay}{counted(switches, 'switch')}"


def _strips(track: Columns) -> dict[str, Array]:
    """Which tasks are marked in each strip below the lanes."""
    return {
        "switch": track["switched"] > 0,
        "local": track["node"] == LOCAL,
        "missed": ~track["done"],
    }


def _segments(axes: Axes, x: Array, y: Array, colour: str, width: float, **more: float) -> None:
    """Many strokes as one path, which draws and saves far faster than a collection of them."""
    breaks = np.full((len(x), 1), np.nan)
    x, y = np.hstack([x, breaks]).ravel(), np.hstack([y, breaks]).ravel()
    line = Line2D(x, y, color=colour, linewidth=width, solid_capstyle="butt", snap=False)
    axes.add_line(line).set(**more)


def _choices(
    axes: Axes,
    track: Columns,
    found: Sequence[Stay],
    rows: Mapping[str, float],
    step: float,
    colour: str,
    thickness: float,
) -> None:
    if not len(track["task"]):
        return
    track = picked(track, np.lexsort((track["task"], track["period"])))
    period = track["period"]
    width = 1 / np.bincount(period)[period]
    start = period + (np.arange(len(track["task"])) - np.searchsorted(period, period)) * width
    lane_of = {(s.node, p): s.lane for s in found for p in range(s.first, s.end)}
    # A task that waited may have run on a node that came into view after its own period.
    anywhere = {stay.node: stay.lane for stay in found}
    keys = zip(track["node"], period.tolist(), strict=True)
    lane = np.array([lane_of.get(key, anywhere.get(key[0], np.nan)) for key in keys], float)
    marked = _strips(track)
    for strip in ("local", "missed"):
        lane[marked[strip]] = rows.get(strip, np.nan)
    firsts = np.flatnonzero(np.r_[True, (lane[1:] != lane[:-1]) | (np.diff(period) > 1)])
    lasts = np.r_[firsts[1:], len(track["task"])] - 1
    x = np.c_[start[firsts], (start + width)[lasts]]
    y, missed = np.c_[lane[firsts], lane[firsts]], marked["missed"][firsts]
    _segments(axes, x[~missed], y[~missed], colour, thickness * 1.25, zorder=3)
    _segments(axes, x[missed], y[missed], MISSED_COLOUR, 5.5, zorder=3)
    if (switches := np.flatnonzero(marked["switch"])).size:
        at = np.c_[start[switches], start[switches]]
        before = lane[np.maximum(switches - 1, 0)]
        if len(switches) <= _MOST_JOINS:
            _segments(axes, at, np.c_[before, lane[switches]], colour, 0.3, alpha=0.3)
        ticks = np.tile(rows["switch"] + step * np.array([-0.3, 0.3]), (len(at), 1))
        _segments(
            axes, at, ticks, drawing.INK, float(np.clip(100 / len(track["task"]), 0.1, 0.8)) * 2
        )
