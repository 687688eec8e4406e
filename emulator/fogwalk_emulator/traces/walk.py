"""What traces are read into, and the bounds on their size."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from unicodedata import normalize

MAX_PERIODS = 100_000
# Visible access points summed over all periods: what a walk's memory grows with.
MAX_VISIBLE = 10_000_000


@dataclass(frozen=True)
class Walk:
    # Per period: visible lower-case BSSID to RSSI in dBm (None if unknown), keys sorted.
    periods: list[dict[str, float | None]]
    skipped: dict[str, int]
    source: str
    period_s: float = 60.0
    hold_s: float = 0.0
    # The empty periods that each stand for a long gap between outings.
    gaps: tuple[int, ...] = ()
    # When it begins and ends, on the clock that all the walks of a file share.
    span_s: tuple[float, float] = (0.0, 0.0)
    generated: bool = False

    @property
    def access_points(self) -> list[str]:
        """Every BSSID that is ever visible, in order of appearance."""
        return list(dict.fromkeys(bssid for period in self.periods for bssid in period))


@dataclass(frozen=True)
class Rates:
    """A recorded link. Each rate holds from its time to the next, and the last time is the end."""

    times_s: list[float]
    up_bps: list[float]
    down_bps: list[float]


def member_names(labels: Iterable[str], stem: str) -> list[str]:
    """A valid name for each of a file's labels, no two alike. A number gets `stem` before it."""
    names: dict[str, None] = dict.fromkeys(["local", "broker"])
    for place, label in enumerate(labels, 1):
        letters = normalize("NFKD", label).encode("ascii", "ignore").decode()
        name = "-".join(re.findall(r"[\w.:]+", letters))[:40].rstrip(".") or str(place)
        name = name if name[0].isalpha() else f"{stem}-{name}"
        while name in names:
            name += f"-{place}"
        names[name] = None
    return list(names)[2:]


def bssid_of(address: int) -> str:
    return address.to_bytes(6).hex(":")


def made_up_address(number: int) -> int:
    """A locally administered address, which no maker's access point has."""
    return 0x02 << 40 | number
