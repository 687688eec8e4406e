"""A recorded link: a Mahimahi trace, or a table of times and rates."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from fogwalk.config import units
from fogwalk.errors import BadInput
from fogwalk_emulator.traces.cells import bare
from fogwalk_emulator.traces.columns import HEAD_LINES, TIME_NAMES
from fogwalk_emulator.traces.lines import open_lines
from fogwalk_emulator.traces.log import Floats
from fogwalk_emulator.traces.table import Table
from fogwalk_emulator.traces.walk import Rates

#: Each line of a Mahimahi trace lets one packet pass. They are counted in steps of this length.
_PACKET_BITS, _STEP_MS = 8 * 1500, 100
_LONGEST_MS = 24 * 3600 * 1000
_NAMES = {
    "time": TIME_NAMES,
    "date": "date",
    "rate": "rate bitrate datarate throughput bandwidth goodput capacity speed mbps kbps bps",
    "up": "up uplink upload uprate ul ulbitrate",
    "down": "down downlink download downrate dl dlbitrate",
}
_UNIT = re.compile(r"(?i)(?<![a-z])[kmg]?(bps|(bits?|bytes?|b)/s|bits?\b)")


def read_rates(path: Path) -> Rates:
    with open_lines(path) as lines:
        head = list(islice(lines, HEAD_LINES))
        cells = [cell for line in head if (cell := bare(line)) and not cell.startswith("#")]
        is_mahimahi = 2 * sum(map(str.isdecimal, cells)) > len(cells)
        rates = (_mahimahi if is_mahimahi else _table)(chain(head, lines))
        if not (any(rates.up_bps) and any(rates.down_bps)):
            raise BadInput("line 1 on: every rate is 0, so nothing would ever pass")
        return rates


def _mahimahi(lines: Iterator[str]) -> Rates:
    """As in Mahimahi, the trace starts again at its last line's time."""
    times_ms = [0]
    for number, line in enumerate(lines, 1):
        if (cell := line.strip()) and not cell.startswith("#"):
            if not (cell.isdecimal() and times_ms[-1] <= int(cell[:20]) <= _LONGEST_MS):
                raise BadInput(
                    f"line {number}: {cell[:40]!r} does not fit a Mahimahi trace, whose lines "
                    "are whole milliseconds that never go back and last at most a day"
                )
            times_ms.append(int(cell))
    if not (length_ms := times_ms[-1]):
        raise BadInput("line 1 on: a Mahimahi trace must last at least 1 ms")
    edges_ms = np.append(np.arange(0, length_ms, _STEP_MS), length_ms)
    rates_bps = np.histogram(times_ms[1:], edges_ms)[0] * _PACKET_BITS * 1000 / np.diff(edges_ms)
    if len(rates_bps) == 1:
        # A trace of a constant rate, which is often one line, need not change every millisecond.
        edges_ms[-1] = _LONGEST_MS
    return Rates((edges_ms / 1000).tolist(), rates_bps.tolist(), rates_bps.tolist())


def _table(lines: Iterator[str]) -> Rates:
    """A rate holds until the next row, and the last for as long as the one before it."""
    needs = "a recorded link is a Mahimahi trace, or has the columns time and rate"
    table = Table(lines, _NAMES, lambda roles: "time" in roles and len(roles - {"date"}) > 1, needs)
    times_s, rows = np.unique(table.seconds(), return_index=True)
    up, down = (
        _rates_bps(table, next(role for role in roles if role in table.cells))[rows].tolist()
        for roles in (("up", "rate", "down"), ("down", "rate", "up"))
    )
    end_s = 2 * times_s[-1] - times_s[-2] if len(times_s) > 1 else _LONGEST_MS / 1000
    return Rates([*times_s.tolist(), float(end_s)], up, down)


def _rates_bps(table: Table, role: str) -> Floats:
    """The unit is in each cell, or in the column's name."""
    factors = []
    in_header = _UNIT.search(table.headers[role])
    for row, cell in enumerate(table.cells[role]):
        if not (unit := _UNIT.search(cell) or in_header) and cell != "0":
            raise table.refusal(role, row, 'has no unit; name the column like "rate (Mbit/s)"')
        factors.append(units.bit_rate(f"1 {unit[0]}") if unit else 0.0)
    rates_bps: Floats = table.numbers(role, lambda cell: _UNIT.sub("", cell)) * factors
    if (bad := np.flatnonzero((rates_bps < 0) | (rates_bps > 100e9))).size:
        raise table.refusal(role, bad[0], "is out of range; use 0 to 100 Gbit/s")
    return rates_bps
