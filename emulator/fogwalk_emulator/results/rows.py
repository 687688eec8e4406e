"""A task's row in tasks.csv. docs/results.md describes each column."""

import csv
import io
import math
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from fogwalk.config import plugins
from fogwalk.errors import plain

FORMAT = 2


def as_cell(text: str) -> str:
    """Text that neither a terminal nor a spreadsheet takes for a command."""
    text = plain(text)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text


class Case(NamedTuple):
    """What is compared: a policy and a bidder, in one variant of a sweep."""

    policy: str
    bidder: str
    variant: str = ""

    @property
    def labelled(self) -> "Case":
        """As results name it."""
        labels = plugins.label(self.policy), plugins.label(self.bidder), self.variant
        return Case(*map(as_cell, labels))


class Row(NamedTuple):
    """What happened to one task. Read from format 1, any value that was not kept is None."""

    device: str
    task: int
    period: int
    node: str
    status: str
    switched: int
    input_bits: int
    rate_bps: float
    switch_s: float
    upload_s: float
    wait_s: float
    compute_s: float
    download_s: float
    #: Until it ended, well or badly. See `counted_s`.
    total_s: float
    start_s: float
    cycles: float
    regret_s: float | None = None
    optimal: int | None = None
    tier: str = "fog"
    #: Energy and traffic are those of every attempt and copy.
    device_j: float = 0.0
    fog_j: float = 0.0
    cloud_j: float = 0.0
    network_bits: int = 0
    urgency: float = 1.0
    bid: float = 0.0
    price: float = 0.0
    charge: float = 0.0
    stalled_s: float = 0.0
    attempts: int = 1
    deadline_s: float = math.inf
    other_s: float = 0.0
    late_copies: int = 0
    trial_copies: int = 0
    kind: str = ""
    servable: int | None = None
    x_m: float | None = None
    y_m: float | None = None
    output_bits: int = 0

    @property
    def counted_s(self) -> float:
        """Its delay as it counts: a missed task's is its deadline."""
        return min(self.total_s, self.deadline_s) if self.status == "ok" else self.deadline_s


#: They add up to `total_s`.
PARTS = ("stalled_s", "switch_s", "upload_s", "wait_s", "compute_s", "download_s", "other_s")
COLUMNS = ("policy", "bidder", "run", *Row._fields, "variant")
HEADER = ",".join(COLUMNS) + "\n"
TEXTS = {name for name, kind in Row.__annotations__.items() if kind is str}
WHOLE = {name for name, kind in Row.__annotations__.items() if kind in (int, int | None)}
OPTIONAL = {name for name, default in Row._field_defaults.items() if default is None}
_SHOW: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(Row._fields, "%.6g".__mod__),
    **dict.fromkeys(TEXTS, as_cell),
    **dict.fromkeys([*WHOLE, "rate_bps", "cycles"], "%d".__mod__),
    **dict.fromkeys(["device_j", "fog_j", "cloud_j"], "%.4g".__mod__),
    **dict.fromkeys(["x_m", "y_m"], "%.1f".__mod__),
    "start_s": "%.3f".__mod__,
    "regret_s": "%.5g".__mod__,
}


def regret(
    expected_s: float, best_s: float, lost_s: float, failed_at_s: float
) -> tuple[float, int]:
    """A task's `regret_s` and `optimal`, from the true mean delays of its place and of the best.

    `lost_s` went on a switch and on failed attempts. `failed_at_s` is the deadline of a task that
    missed it, and otherwise 0. Such a task never has less regret than it would have had in time.
    """
    regret_s = max(expected_s - best_s + lost_s, failed_at_s - best_s, 0.0)
    return regret_s, int(expected_s <= best_s and not failed_at_s)


def _cells(name: str, values: Sequence[Any]) -> Iterable[str]:
    """Formatting is most of a row's cost and most columns repeat, so each value is done once."""
    show = _SHOW[name]
    distinct = {values[0]} if values.count(values[0]) == len(values) else set(values)
    if 2 * len(distinct) > len(values) and None not in distinct:
        return map(show, values)
    nothing = "" if name in OPTIONAL else "nan"
    shown = {value: nothing if value is None else show(value) for value in distinct}
    return map(shown.__getitem__, values)


def lines(case: Case, run: int, rows: Sequence[Row]) -> str:
    if not rows:
        return ""
    policy, bidder, variant = map(repeat, case.labelled)
    columns = map(_cells, Row._fields, zip(*rows, strict=True))
    text = io.StringIO()
    cells = zip(policy, bidder, repeat(str(run)), *columns, variant, strict=False)
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue()
