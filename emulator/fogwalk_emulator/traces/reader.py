"""Reading a trace file of any kind into a log.

Rows stream into flat arrays, so memory follows the number of sightings and not the size of the
file. A row that cannot be used is counted by reason; only a doubt about the whole file stops it.
"""

import math
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

import numpy as np

from fogwalk.errors import BadInput
from fogwalk_emulator.traces.cells import address, address_of_name, bare, device_key, signal
from fogwalk_emulator.traces.columns import HEAD_LINES, Columns, by_names, find_columns
from fogwalk_emulator.traces.lines import MAX_LINES, open_lines, refuse_markup, rows, split
from fogwalk_emulator.traces.log import GENERATED, SPARSE, SSID_BYTES, Floats, Ints, Log, Mask
from fogwalk_emulator.traces.times import CLOCK_SET_S, Times
from fogwalk_emulator.traces.walk import member_names

_OTHER_RADIOS = dict.fromkeys(["bt", "ble", "bluetooth"], "Bluetooth")
_OTHER_RADIOS |= dict.fromkeys(["gsm", "cdma", "wcdma", "umts", "lte", "nr", "cell"], "cell tower")
_OTHER_RADIOS |= dict.fromkeys(["client", "station", "probe"], "client")
_NO_TIME = "unreadable time"
# Data sets often publish a hash in place of each address.
_IS_HASH = re.compile(r"[0-9a-fA-F]{8,}|(?=.*\d)[\w+/=-]{16,}").fullmatch
# What tables with a column for each access point write where it was not heard.
_UNHEARD_DBM = -100
_HAS_DIGITS = re.compile(r"\d\d").search


def read_log(path: Path) -> Log:
    with open_lines(path) as lines:
        return _Table(lines).log(path)


class _Table:
    def __init__(self, lines: Iterator[str]) -> None:
        self._times = Times()
        self._skipped: Counter[str] = Counter()
        self._first_skip = ""
        self._first_line = 0
        self._origin = ""
        self._addresses = array("q")
        self._signals = array("d")
        self._ssids = bytearray()
        # The number of each spelling of a device, and of each row's.
        self._labels: dict[str, int] = {}
        self._devices = array("q")
        # Two entries a row: when the sighting began and ended.
        self._forms = array("i")
        self._values = array("d")
        self._time_cell = ""
        self._time: tuple[int, float] | None = None

        head = list(islice(lines, HEAD_LINES))
        refuse_markup(head)
        columns, start = find_columns(head)
        self._columns = columns
        samples = [split(line, columns.delimiter) or [] for line in head[start:]]
        names = [bare(cells[columns.bssid]) for cells in samples if len(cells) > columns.bssid]
        named = columns.named or 2 * sum(map(bool, map(_IS_HASH, names))) > len(names)
        if any(any(map(address, cells)) for cells in samples if columns.named) or any(
            map(address, names + [name for _, name in columns.wide])
        ):
            named = False
        self._address = lru_cache(maxsize=2**14)(address_of_name if named else address)
        numbered = enumerate(chain(head[start:], lines), start + 1)
        table = rows(numbered, columns.delimiter, columns.width - 2 * bool(columns.wide))
        for line, cells in _one_a_row(table, columns) if columns.wide else table:
            if len(cells) != columns.width:
                cells = _refit(cells, columns)
            if problem := self._add(cells, columns, line):
                columns = self._skip(problem, cells, columns, line)

    def _add(self, cells: list[str], columns: Columns, line: int) -> str | None:
        """Store a row, or say why not. This runs a million times, so it is written flat."""
        if columns.clients:
            return "client"
        if len(cells) < columns.width:
            return "incomplete row"
        if columns.type is not None and (
            radio := _OTHER_RADIOS.get(cells[columns.type].strip().lower())
        ):
            return radio
        if (found := self._address(cells[columns.bssid])) is None:
            return "unreadable BSSID"
        cell = cells[columns.time]
        if columns.date is not None and ":" in cell[:4]:
            cell = f"{cells[columns.date].strip()} {cell.strip()}"
        if cell != self._time_cell:
            self._time_cell, self._time = cell, self._times.read(cell, line)
        if (first := self._time) is None:
            return _NO_TIME
        last = first
        if columns.last is not None and cells[columns.last] != cell:
            last = self._times.read(cells[columns.last], line) or first
        if not self._first_line:
            self._first_line = line
            self._origin = "" if columns.origin is None else bare(cells[columns.origin]).lower()
        self._addresses.append(found)
        if self._columns.device is not None:
            label = "" if columns.device is None else cells[columns.device]
            self._devices.append(self._labels.setdefault(label, len(self._labels)))
        self._forms.extend((first[0], last[0]))
        self._values.extend((first[1], last[1]))
        self._signals.append(math.nan if columns.rssi is None else signal(cells[columns.rssi]))
        ssid = "" if columns.ssid is None else cells[columns.ssid].strip()
        self._ssids += ssid.encode()[:SSID_BYTES].ljust(SSID_BYTES, b"\0")
        return None

    def _skip(self, problem: str, cells: list[str], columns: Columns, line: int) -> Columns:
        """Count a row that was not stored. If it is a header, its columns apply from here on."""
        text = "".join(cells).strip()
        if not bare(text) or text.startswith(("#", "```", "WigleWifi-")):
            return columns
        if not _HAS_DIGITS(text) and (header := by_names(cells, columns.delimiter, line)):
            return header
        if not self._first_skip:
            shown = columns.delimiter.join(cells).strip()[:80]
            self._first_skip = f"line {line}: {shown!r} is skipped ({problem})"
        self._skipped[problem] += 1
        return columns

    def log(self, path: Path) -> Log:
        valid, first_ms, last_ms = self._intervals()
        found = np.frombuffer(self._addresses, np.int64)[valid]
        addresses, access_point = _numbered(found, first_ms)
        # An access point keeps the last SSID that it did not hide.
        ssids = np.frombuffer(self._ssids, f"S{SSID_BYTES}")
        rows = np.flatnonzero(valid)
        shown = np.full(len(addresses), -1)
        shown[access_point] = rows
        has_ssid = (ssids != b"")[valid]
        shown[access_point[has_ssid]] = rows[has_ssid]
        device, devices = self._walkers(valid)
        return Log(
            path=path,
            kind=GENERATED if GENERATED in self._origin else self._columns.kind,
            sparse=self._columns.sparse or SPARSE in self._origin,
            skipped=dict(sorted((+self._skipped).items())),
            access_point=access_point,
            first_ms=first_ms,
            last_ms=last_ms,
            rssi_dbm=self._rssi_dbm()[valid],
            device=device,
            devices=devices,
            addresses=addresses,
            ssids=ssids[shown],
        )

    def _walkers(self, valid: Mask) -> tuple[Ints | None, list[str]]:
        """Each sighting's device, and their names, if the log is of more than one."""
        labels = [bare(label) for label in self._labels]
        spelt = np.frombuffer(self._devices, np.int64)[valid] if labels else np.zeros(0, np.int64)
        met = {device_key(labels[at]): labels[at] for at in np.unique(spelt)}
        if len(met.keys() - {""}) < 2:
            return None, [""]
        if "" in met:
            raise BadInput(f"line {self._first_line} on: some rows name no device; fill them in")
        place = {label: at for at, label in enumerate(met)}
        places = np.array([place.get(device_key(label), 0) for label in labels])
        return places[spelt], member_names(met.values(), "device")

    def _intervals(self) -> tuple[Mask, Ints, Ints]:
        """Which rows have a valid time, and when each of those began and ended."""
        if not self._addresses:
            cause = self._first_skip or "line 2: nothing follows the header"
            raise BadInput(f"{cause}, and no row has both a time and an access point")
        forms, values = np.frombuffer(self._forms, np.intc), np.frombuffer(self._values)
        unit_s, android = self._columns.time_unit_s, self._columns.android
        first, last = self._times.settle(forms, values, unit_s, android=android).reshape(-1, 2).T
        del forms, values, self._forms, self._values
        valid = ~np.isnan(first)
        if not valid.any():
            raise BadInput(f"line {self._first_line}: no time is in range; write times in seconds")
        self._skipped[_NO_TIME] += int((~valid).sum())
        # One damaged time in a log of elapsed seconds must not make all the others look unset.
        if (first > CLOCK_SET_S).sum() > valid.sum() / 10:
            self._skipped["clock not set"] = int((first <= CLOCK_SET_S).sum())
            valid = first > CLOCK_SET_S
        began = first[valid].min()

        def in_ms(seconds: Floats) -> Ints:
            return np.asarray(np.rint((seconds[valid] - began) * 1000), np.int64)

        first_ms = in_ms(first)
        return valid, first_ms, in_ms(np.fmax(first, last)) if (last > first).any() else first_ms

    def _rssi_dbm(self) -> Floats:
        signals = np.frombuffer(self._signals)
        if (signals > 0).sum() > (signals < 0).sum():
            if not self._columns.percent:
                raise BadInput(
                    f"line {self._first_line}: signals are above zero, so they are not dBm; add "
                    "the minus signs, or name the column 'signal %' if they are percentages"
                )
            # Importing the agent takes 16 MiB, which a log in dBm need not pay.
            from fogwalk_agent.radio import percent_to_dbm

            levels = np.array([*map(percent_to_dbm, range(101)), np.nan])
            signals = levels[np.where((signals >= 0) & (signals <= 100), signals, -1).astype(int)]
        # Tools write 0, -1 or -127 for "unknown", and a torn line may end in half a number.
        return np.where((signals <= -10) & (signals > -127), signals, np.nan)


def _one_a_row(
    table: Iterator[tuple[int, list[str]]], columns: Columns
) -> Iterator[tuple[int, list[str]]]:
    """A table with a column for each access point, as one with a row for each sighting."""
    width, sightings = columns.width - 2, 0
    for line, cells in table:
        cells = (cells + [""] * width)[:width]
        for at, name in columns.wide:
            if _UNHEARD_DBM < signal(cells[at]) < 0:
                if (sightings := sightings + 1) > MAX_LINES:
                    raise BadInput(f"line {line}: over the limit of {MAX_LINES:,} sightings")
                cells[width:] = name, cells[at]
                yield line, cells


def _refit(cells: list[str], columns: Columns) -> list[str]:
    """Make a row as wide as its header, where that can be done without guessing."""
    extra = len(cells) - columns.width
    if extra < 0:
        needed = max(columns.bssid, columns.time, columns.date or 0, columns.type or 0)
        return cells + [""] * -extra if len(cells) > needed else cells
    if columns.ssid is None:
        return cells
    # Loggers that do not quote leave an SSID's commas in the row. But a cell may also have been
    # added at the end, and then the columns after the SSID are still where they belong.
    at = columns.ssid
    if columns.bssid > at:
        shifted = address(cells[columns.bssid]) is None
    elif columns.time > at:
        shifted = Times().read(cells[columns.time]) is None
    elif columns.rssi is not None and columns.rssi > at:
        shifted = not signal(cells[columns.rssi]) < 0 and signal(cells[columns.rssi + extra]) < 0
    else:
        shifted = bool(cells[-1].strip()) or at < columns.width - 1
    if not shifted:
        return cells
    ssid = columns.delimiter.join(cells[at : at + extra + 1])
    return [*cells[:at], ssid, *cells[at + extra + 1 :]]


def _numbered(found: Ints, first_ms: Ints) -> tuple[Ints, Ints]:
    """The distinct addresses by first sighting and then by value, and each row's index in them."""
    addresses, index = np.unique(found, return_inverse=True)
    earliest = np.full(len(addresses), first_ms.max())
    np.minimum.at(earliest, index, first_ms)
    order = np.argsort(earliest, kind="stable")
    return addresses[order], np.argsort(order)[index]
