"""A walk as plain text for a terminal: a summary, a chart and a timeline."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import median

from fogwalk.config.units import show_seconds
from fogwalk.errors import plain
from fogwalk_emulator.traces.cells import address
from fogwalk_emulator.traces.log import Log
from fogwalk_emulator.traces.walk import Walk

_BARS = " ▁▂▃▄▅▆▇█"
_CHART_ROWS = 6
_TIMELINE_ROWS = 12
_MARGIN = len("02:00:00:00:00:01 ")
_SSID_COLUMNS = 16


def describe(log: Log, device: str, walk: Walk, columns: int) -> str:
    lifetimes = Counter(bssid for period in walk.periods for bssid in period)
    lines = _summary(log, device, walk, lifetimes)
    if lifetimes:
        room = max(10, columns - _MARGIN - _SSID_COLUMNS)
        step = math.ceil(len(walk.periods) / room)
        groups = [walk.periods[at : at + step] for at in range(0, len(walk.periods), step)]
        stretch = min(3, room // len(groups))
        groups = [group for group in groups for _ in range(stretch)]
        lines += ["", "Visible access points" + (f", {step} periods a column" * (step > 1))]
        lines += _chart([max(map(len, group)) for group in groups])
        last = str(len(walk.periods) - 1)
        lines += [f"{'period':>{_MARGIN - 1}} 0 {last:>{max(0, len(groups) - 2)}}"]
        lines += ["", "Longest in view", *_timeline(log, groups, lifetimes)]
    return "\n".join(line.rstrip() for line in lines)


def _summary(log: Log, device: str, walk: Walk, lifetimes: Counter[str]) -> list[str]:
    before = [{}, *walk.periods]
    new = [len(now.keys() - then.keys()) for then, now in zip(before, walk.periods, strict=False)]
    facts = {
        "Trace": plain(walk.source),
        "Device": device and f"{device}, one of {len(log.devices):,} in the file",
        "Sightings": f"{len(log.access_point):,} of {len(log.addresses):,} access points "
        f"({log.public().sum():,} public)",
        "Skipped rows": ", ".join(f"{rows:,} {why}" for why, rows in walk.skipped.items()),
        "Periods": f"{len(walk.periods):,} of {show_seconds(walk.period_s)}"
        + (f", with a hold of {show_seconds(walk.hold_s)}" if walk.hold_s else ""),
        "Outings": f"{len(walk.gaps) + 1:,}, one empty period apart" if walk.gaps else "",
        "Access points": f"{len(lifetimes):,} ever visible",
        "Visible a period": _spread([len(period) for period in walk.periods]),
        "New a period": _spread(new[1:]),
        "Periods in view": _spread(list(lifetimes.values())),
    }
    return [f"{name:<{_MARGIN}}{fact}" for name, fact in facts.items() if fact]


def _spread(counts: Sequence[int]) -> str:
    return f"median {median(counts):g}, from {min(counts)} to {max(counts)}" if counts else ""


def _chart(counts: list[int]) -> list[str]:
    eighths = [math.ceil(count / max(counts) * _CHART_ROWS * 8) for count in counts]
    labels = {0: "0", _CHART_ROWS - 1: str(max(counts))}
    return [
        f"{labels.get(row, ''):>{_MARGIN - 1}} "
        + "".join(_BARS[min(max(height - 8 * row, 0), 8)] for height in eighths)
        for row in reversed(range(_CHART_ROWS))
    ]


def _timeline(
    log: Log, groups: Sequence[Sequence[dict[str, float | None]]], lifetimes: Counter[str]
) -> list[str]:
    longest = {bssid for bssid, _ in lifetimes.most_common(_TIMELINE_ROWS)}
    lines = []
    for bssid in filter(longest.__contains__, lifetimes):
        marks = "".join("━" if any(bssid in each for each in group) else "·" for group in groups)
        ssid = log.ssid(int((log.addresses == address(bssid)).argmax()))
        lines.append(f"{bssid} {marks} {plain(ssid)[: _SSID_COLUMNS - 1]}")
    return lines
