"""The figures that rows come to, summed as they go by.

A task is delivered if its result came by its deadline, and otherwise missed. A missed task counts
at its deadline in every delay, and what it used is charged to the delivered ones. So no figure
improves because a task failed. A sum that met a NaN, which is an unrecorded value, gives None.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fogwalk_emulator.results.rows import PARTS, TEXTS, Case, Row

Array = NDArray[Any]
#: Some rows, by column. In a column of numbers, None is NaN.
Columns = Mapping[str, Array]

TIERS = ("device", "fog", "cloud")
_SUMMED = ["switched", "switch_s", "network_bits", "late_copies", "trial_copies", "urgency"]
_SUMMED += [f"{tier}_j" for tier in TIERS]
#: The columns that a tally reads.
TALLIED = {*_SUMMED, *PARTS, "device", "status", "tier", "kind", "start_s", "total_s"}
TALLIED |= {"deadline_s", "regret_s", "optimal", "servable", "price"}
#: With fewer rows than this, numpy's calls cost more than its sums.
_LEAST_BATCH = 256


def delivered(rows: Columns) -> Array:
    found: Array = (rows["status"] == "ok") & (rows["total_s"] <= rows["deadline_s"])
    return found


def counted_s(rows: Columns) -> Array:
    return np.where(delivered(rows), rows["total_s"], rows["deadline_s"])


def picked(rows: Columns, which: Array | slice) -> Columns:
    return {name: column[which] for name, column in rows.items()}


class Histogram:
    """How often each value came, to four digits, so that its size is bounded."""

    def __init__(self) -> None:
        self.values: Array = np.empty(0)
        self.counts: Array = np.empty(0)

    def add(self, values: Array, counts: Array | None = None) -> None:
        values = values.clip(1e-9, 1e12)
        scale = 10.0 ** (3 - np.floor(np.log10(values)))
        every = np.r_[self.values, np.rint(values * scale) / scale]
        weights = np.r_[self.counts, np.ones(len(values)) if counts is None else counts]
        self.values, places = np.unique(every, return_inverse=True)
        self.counts = np.bincount(places, weights)

    def quantile(self, share: float) -> float | None:
        if not len(self.values):
            return None
        ends = self.counts.cumsum()
        rank = share * (ends[-1] - 1)
        low, high = self.values[ends.searchsorted([math.floor(rank), math.ceil(rank)], "right")]
        return float(low + (high - low) * (rank % 1))


class Tally:
    """The sums of one run, or of several that were merged."""

    def __init__(self) -> None:
        #: Each node's queue as it counted it: offered, blocked, served, response_s, service_s.
        self.queues: dict[str, Mapping[str, float]] = {}
        #: What else the emulator saw of the run.
        self.facts: dict[str, Any] = {}
        self._runs = 1
        self._waiting: list[Row] = []
        self._sums: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._delays_s = Histogram()
        self._kinds: dict[str, Tally] = {}
        self._longest_gap_s = 0.0
        #: When each device last had a result, or before that, when its first task began.
        self._answered_s: dict[str, float] = {}

    def add(self, rows: Iterable[Row]) -> Self:
        """Each device's rows must come in the order in which its tasks ended."""
        self._waiting += rows
        if len(self._waiting) >= _LEAST_BATCH:
            self._sum_waiting()
        return self

    def _sum_waiting(self) -> None:
        if self._waiting:
            columns = zip(Row._fields, zip(*self._waiting, strict=True), strict=True)
            self._waiting = []
            self.add_columns({n: _array(n, values) for n, values in columns if n in TALLIED})

    def add_columns(self, rows: Columns) -> None:
        self._sum(rows)
        self._find_gaps(rows)
        for kind in sorted(set(rows["kind"]) - {""}):
            self._kinds.setdefault(kind, Tally())._sum(picked(rows, rows["kind"] == kind))

    def _sum(self, rows: Columns) -> None:
        done, delays_s = delivered(rows), counted_s(rows)
        local = rows["tier"] == "device"
        urgent, sold, servable = rows["urgency"] != 1, done & ~local, rows["servable"] == 1
        judged = ~np.isnan(rows["regret_s"])
        terms = {name: rows[name] for name in _SUMMED} | {
            "delivered": done,
            "delay_s": delays_s,
            "weighted_s": rows["urgency"] * delays_s,
            "urgent": urgent,
            "urgent_s": delays_s[urgent],
            "local": done & local,
            "forwarded": done & (rows["tier"] == "cloud"),
            "sold": sold,
            "price": rows["price"][sold],
            "change_s": rows["switch_s"] * rows["switched"],
            "judged": judged,
            "regret_s": rows["regret_s"][judged],
            "optimal": done & (rows["optimal"] == 1),
            "servable": servable,
            "servable_missed": servable & ~done,
            "part missed_s": delays_s[~done],
            **{f"part {name}": rows[name][done] for name in PARTS},
        }
        self._sums.update({name: values.sum().item() for name, values in terms.items()})
        self._sums["tasks"] += len(done)
        self._failures.update(status for status in rows["status"][~done] if status != "ok")
        self._delays_s.add(delays_s)

    def _find_gaps(self, rows: Columns) -> None:
        """A miss lengthens the gap that it falls in, even if no result ever closes it."""
        answered_s, longest_s = self._answered_s, self._longest_gap_s
        columns = (
            rows["device"],
            rows["start_s"],
            rows["start_s"] + rows["total_s"],
            delivered(rows),
        )
        for device, start_s, end_s, done in zip(*(c.tolist() for c in columns), strict=True):
            gap_s = end_s - answered_s.setdefault(device, start_s)
            if gap_s > longest_s:
                longest_s = gap_s
            if done and gap_s > 0:
                answered_s[device] = end_s
        self._longest_gap_s = longest_s

    @classmethod
    def merged(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        total._runs = 0
        for tally in tallies:
            tally._sum_waiting()
            total._runs += tally._runs
            total._sums.update(tally._sums)
            total._failures.update(tally._failures)
            total._delays_s.add(tally._delays_s.values, tally._delays_s.counts)
            total._longest_gap_s = max(total._longest_gap_s, tally._longest_gap_s)
            for kind, own in tally._kinds.items():
                total._kinds[kind] = cls.merged([total._kinds.get(kind, cls()), own])
        return total

    def figures(self) -> dict[str, Any]:
        """What summary.json says of these rows. A total is the mean total of a run."""
        self._sum_waiting()
        sums = dict(self._sums)

        def ratio(over: str, *names: str) -> float | None:
            count = self._runs if over == "runs" else sums.get(over, 0)
            value = sum(sums.get(name, 0) for name in names) / count if count else math.nan
            return value if math.isfinite(value) else None

        sums["missed"] = self._sums["tasks"] - self._sums["delivered"]
        found = {
            "tasks": self._sums["tasks"],
            "failed": self._failures.total(),
            "failures": dict(self._failures),
            "missed_ratio": ratio("tasks", "missed"),
            "servable_missed_ratio": ratio("servable", "servable_missed"),
            "longest_gap_s": self._longest_gap_s if self._sums["tasks"] else None,
            "mean_delay_s": ratio("tasks", "delay_s"),
            "p95_delay_s": self._delays_s.quantile(0.95),
            "weighted_delay_s": ratio("urgency", "weighted_s"),
            "urgent_delay_s": ratio("urgent", "urgent_s"),
            "delay_parts_s": {
                name.removesuffix("_s"): ratio("tasks", f"part {name}")
                for name in (*PARTS, "missed_s")
            },
            "copies_per_task": ratio("tasks", "tasks", "late_copies", "trial_copies"),
            "late_copies_per_task": ratio("tasks", "late_copies"),
            "trial_copies_per_task": ratio("tasks", "trial_copies"),
            "switch_ratio": ratio("tasks", "switched"),
            "switch_cost_s": ratio("runs", "switch_s"),
            "mean_switch_s": ratio("switched", "change_s"),
            "switch_share": ratio("delay_s", "switch_s"),
            "local_ratio": ratio("delivered", "local"),
            "forwarded_ratio": ratio("delivered", "forwarded"),
            "mean_price": ratio("sold", "price"),
            "device_energy_j": ratio("delivered", "device_j"),
            "energy_per_result_j": ratio("delivered", *(f"{tier}_j" for tier in TIERS)),
            "bits_per_result": ratio("delivered", "network_bits"),
            "system_energy_j": {tier: ratio("runs", f"{tier}_j") for tier in TIERS},
            "network_bits": ratio("runs", "network_bits"),
        }
        if sums.get("judged"):
            # A row that does not say whether its task switched does not give its regret either.
            known = found["switch_ratio"] is not None
            found["regret_s"] = ratio("runs", "regret_s") if known else None
            found["optimal_ratio"] = ratio("judged", "optimal") if known else None
        if self._kinds:
            keys = "tasks", "missed_ratio", "mean_delay_s", "p95_delay_s", "copies_per_task"
            kinds = {kind: tally.figures() for kind, tally in self._kinds.items()}
            found["kinds"] = {
                kind: {key: kinds[kind][key] for key in keys} for kind in sorted(kinds)
            }
        return found


def _array(name: str, values: Sequence[Any]) -> Array:
    kind = object if name in TEXTS else float
    if values.count(values[0]) == len(values):
        return np.array(values[:1], kind).repeat(len(values))
    return np.array(values, kind)


class Results:
    """The tallies of every case. Of a run that has finished, only its figures are kept."""

    def __init__(self, cases: Iterable[Case] = ()) -> None:
        self._open: dict[Case, dict[int, Tally]] = {case: {} for case in cases}
        self._finished: dict[Case, dict[int, dict[str, Any]]] = {}
        self._totals: dict[Case, Tally] = {}

    def tally(self, case: Case, run: int) -> Tally:
        runs = self._open.setdefault(case, {})
        return runs.get(run) or runs.setdefault(run, Tally())

    def keep(self, case: Case, run: int, tally: Tally, *, finished: bool) -> None:
        self._open.setdefault(case, {})[run] = tally
        if not finished:
            return
        del self._open[case][run]
        self._finished.setdefault(case, {})[run] = _record(run, tally, finished=True)
        self._totals[case] = Tally.merged(filter(None, (self._totals.get(case), tally)))

    def records(self) -> list[dict[str, Any]]:
        found = []
        for case, tallies in self._open.items():
            runs = {run: _record(run, tally, finished=False) for run, tally in tallies.items()}
            if runs := runs | self._finished.get(case, {}):
                # A run that was cut short would pull the totals down, so it counts only if alone.
                total = self._totals.get(case) or Tally.merged(tallies.values())
                found.append(
                    case._asdict() | total.figures() | {"runs": [runs[n] for n in sorted(runs)]}
                )
        return found


def _record(run: int, tally: Tally, *, finished: bool) -> dict[str, Any]:
    seen = {"queues": tally.queues, "testbed": tally.facts}
    return {"run": run, "finished": finished} | tally.figures() | seen
