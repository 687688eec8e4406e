"""Finding a table's delimiter and columns, by their names or else by what they hold.

WiGLE's and airodump-ng's files need no reader of their own: they are tables whose column names
are listed here.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fogwalk.errors import BadInput
from fogwalk_emulator.traces.cells import address, bare, signal
from fogwalk_emulator.traces.lines import SPACES, split
from fogwalk_emulator.traces.times import DAY_S, Times

HEAD_LINES = 100
_HEADER_CHARACTERS = 4096
_AP_NAMES = "accesspoint ap apid accesspointid apname accesspointname"
DEVICE_NAMES = "device deviceid devicename user userid walker robot vehicle vehicleid"
TIME_NAMES = (
    "timestamp datetime localtime time ts t epoch unixtime epochtime scantime timeutc utc elapsed "
    "elapsedtime seconds millis date"
)
# The names of each role, best first, in lower case and without units, spaces or punctuation.
_NAMES = {
    "bssid": f"bssid apbssid bssidmac apmac apmacaddress mac macaddress macaddr netid {_AP_NAMES}",
    "time": f"firstseen firsttimeseen firsttime {TIME_NAMES}",
    "date": "date",
    "last": "lastseen lasttimeseen lasttime",
    "ssid": "ssid essid networkname network name",
    # Kismet's older CSV has the signal in dBm under BestQuality, and 0 under BestSignal.
    "rssi": "rssi rss signal signalstrength signallevel level power pwr strength dbm quality "
    "bestquality bestsignal",
    "type": "type nettype",
    "device": DEVICE_NAMES,
    "origin": "origin",
}
_UNITS_S = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "millis": 1e-3, "us": 1e-6}
_UNITS_S |= {"milliseconds": 1e-3, "ns": 1e-9, "min": 60.0, "minutes": 60.0, "days": DAY_S}
_OTHER_UNITS = {"dbm", "db", "percent", "pct"}
_KINDS = {
    "authmode": "WiGLE log",
    "firsttimeseen": "airodump-ng summary",
    "gpstime": "airodump-ng log",
    "bestquality": "Kismet summary",
}


@dataclass(frozen=True)
class Columns:
    delimiter: str
    width: int
    bssid: int
    time: int
    date: int | None = None
    last: int | None = None
    ssid: int | None = None
    rssi: int | None = None
    type: int | None = None
    origin: int | None = None
    device: int | None = None
    kind: str = "table"
    time_unit_s: float | None = None
    # Whether signals above zero are percentages, and not dBm without the sign.
    percent: bool = False
    sparse: bool = False
    # Whether the column of access points may hold names instead of addresses.
    named: bool = False
    # airodump-ng's second table, whose BSSID column says where a client is connected.
    clients: bool = False
    # Android's own names for a scan result, whose time counts from the phone's boot.
    android: bool = False
    # A table with a column for each access point: where each is, and its name.
    wide: tuple[tuple[int, str], ...] = ()


def find_columns(head: Sequence[str]) -> tuple[Columns, int]:
    """The columns of a file that begins with these lines, and the index of its first row."""
    # Spaces come last, since a title in plain words may well mention a time and a BSSID.
    for delimiters in ",;\t|", SPACES:
        splits = [
            (index, delimiter, split(line[:_HEADER_CHARACTERS], delimiter) or [])
            for index, line in enumerate(head)
            for delimiter in delimiters
        ]
        for index, delimiter, cells in splits:
            if columns := by_names(cells, delimiter, index + 1):
                return columns, index + 1
        for index, delimiter, cells in splits:
            if any(map(address, cells)) and any(map(Times().read, cells)):
                header = split(head[index - 1], delimiter) if index else None
                return _by_content(cells, header or [], delimiter, index + 1), index
    if any(_access_points(re.split(r"[,;\t|]", line)) for line in head):
        raise BadInput("line 1: a column for each access point, but none for the time; add one")
    first = next((line.strip() for line in head if line.strip()), None)
    problem = f"no header in the first lines ({first[:50]!r})" if first else "the file is empty"
    raise BadInput(f"line 1: {problem}; a trace needs the columns time and bssid")


def by_names(cells: Sequence[str], delimiter: str, line: int) -> Columns | None:
    """The columns that a header names, or None if these cells are not a header."""
    names = [plain_name(cell) for cell in cells]
    if "stationmac" in names and "probedessids" in names:
        return Columns(delimiter, len(cells), bssid=0, time=1, clients=True)
    found = _roles(names, line)
    if "time" not in found and "last" in found:
        found["time"] = found.pop("last")
    wide = () if "bssid" in found else _access_points(cells)
    if "time" not in found or not ("bssid" in found or wide):
        return None
    if wide:
        # A row is read once for each access point, with its name and signal put at the end.
        found |= {"bssid": len(cells), "rssi": len(cells) + 1}
        cells = [*cells, "", ""]
        names += ["ap", ""]
    if names[found["time"]] != "time":
        found.pop("date", None)
    rssi = cells[found["rssi"]].lower() if "rssi" in found else ""
    return Columns(
        delimiter,
        len(cells),
        **found,
        kind=next((kind for name, kind in _KINDS.items() if name in names), "table"),
        time_unit_s=time_unit_s(cells[found["time"]]),
        percent=bool(re.search("%|percent|pct|quality", rssi)) or rssi.strip() == "signal",
        sparse=names[found["time"]].startswith("first") and "last" not in found,
        named=names[found["bssid"]] in _AP_NAMES.split(),
        clients=False,
        android={"timestamp", "level"} <= {*names},
        wide=wide,
    )


def time_unit_s(header: str) -> float | None:
    return next(filter(None, map(_UNITS_S.get, _words(header))), None)


def _access_points(header: Sequence[str]) -> tuple[tuple[int, str], ...]:
    found = tuple(
        (index, bare(cell))
        for index, cell in enumerate(header)
        if address(cell) or re.fullmatch(r"(?i)w?ap[ _-]?\d+", bare(cell))
    )
    return found if len(found) > 1 else ()


def _words(cell: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell[:80]).lower())


def plain_name(cell: str) -> str:
    """A column's name in lower case, without units, spaces or punctuation."""
    words = _words(re.sub(r"[(\[].*", "", bare(cell[:80]), flags=re.S))
    while len(words) > 1 and (words[-1] in _UNITS_S or words[-1] in _OTHER_UNITS):
        words.pop()
    return "".join(words)


def _roles(names: list[str], line: int) -> dict[str, int]:
    found = {}
    for role, known in _NAMES.items():
        if name := next((name for name in known.split() if name in names), None):
            found[role] = names.index(name)
    if "time" in found and "bssid" in found:
        for name in names[found["time"]], names[found["bssid"]]:
            if names.count(name) > 1:
                raise BadInput(f"line {line}: two columns are named {name!r}; rename one")
    return found


def _by_content(cells: list[str], header: list[str], delimiter: str, line: int) -> Columns:
    """The columns of a table whose first row is this, and whose header is missing or unknown."""
    named = (
        _roles([plain_name(cell) for cell in header], line - 1) if len(header) == len(cells) else {}
    )
    addresses = [index for index, cell in enumerate(cells) if address(cell)]
    signals = [index for index, cell in enumerate(cells) if signal(cell) < 0]
    rest = [index for index in range(len(cells)) if index not in addresses + signals]
    times = [i for i in rest if Times().read(cells[i]) and i not in named.values()]
    times = [named["time"]] if "time" in named else times
    for role, candidates in ("bssid", addresses), ("time", times):
        if len(candidates) != 1:
            raise BadInput(
                f"line {line}: cannot tell which column is the {role}; "
                "put a header above it, like time,bssid,ssid,rssi"
            )
    texts = [index for index in rest if index not in times]
    return Columns(
        delimiter,
        len(cells),
        addresses[0],
        times[0],
        ssid=named.get("ssid", texts[0] if len(texts) == 1 else None),
        rssi=named.get("rssi", signals[0] if len(signals) == 1 else None),
    )
