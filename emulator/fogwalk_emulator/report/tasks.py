"""tasks.csv, reduced as it is read to sums and samples whose size does not grow with the rows."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from fogwalk_emulator.results.reading import read_columns
from fogwalk_emulator.results.tally import Array, Columns, Histogram, counted_s, delivered, picked

#: The most points on a curve over tasks. It is even, as bins merge in pairs.
BINS = 256
#: The most tasks of one method on the timeline.
TRACK_TASKS = 50_000
#: The most tasks of one method behind a map.
_PLACED_TASKS = 40_000
_READ = {"device", "task", "period", "node", "status", "switched", "tier", "bid", "price"}
_READ |= {"total_s", "deadline_s", "switch_s", "regret_s", "start_s", "x_m", "y_m"}


class Course:
    """One run's sums by task number, in bins that double in width as the run outgrows them."""

    def __init__(self) -> None:
        self.width = 1
        self._sums: dict[str, Array] = defaultdict(lambda: np.zeros(BINS))

    def __getitem__(self, series: str) -> Array:
        return self._sums[series]

    def widen(self, width: float) -> None:
        while self.width < width:
            self.width *= 2
            for series, sums in self._sums.items():
                self._sums[series] = np.r_[sums[::2] + sums[1::2], np.zeros(BINS // 2)]

    def add(self, numbers: Array, **series: Array) -> None:
        self.widen((numbers.max() + 1) / BINS)
        for name, values in series.items():
            self._sums[name] += np.bincount(numbers // self.width, values, minlength=BINS)


def _joined(first: Columns, second: Columns) -> Columns:
    return {name: np.concatenate([first.get(name, new[:0]), new]) for name, new in second.items()}


class Tasks:
    """The rows of one method. `delay_s` is a task's delay as it counts."""

    def __init__(self) -> None:
        self.runs: dict[int, Course] = {}
        self.delays_s, self.prices = Histogram(), Histogram()
        #: The rows of one device in the first run.
        self.track: Columns = {}
        #: An even sample of the first run's rows that have a position.
        self.placed: Columns = {}
        self._rng, self._chance = np.random.default_rng(0), 1.0

    def add(self, run: int, read: Columns, device: str) -> None:
        rows = {**read, "done": delivered(read), "delay_s": counted_s(read)}
        sold = rows["done"] & (rows["tier"] != "device")
        self.runs.setdefault(run, Course()).add(
            rows["task"],
            ended=np.ones(len(sold)),
            sold=sold,
            # A row that does not say whether its task switched does not give its regret either.
            regret_s=np.nan_to_num(rows["regret_s"]) + 0 * rows["switched"],
            **{name: rows[name] for name in ("done", "delay_s", "switch_s")},
            **{name: np.where(sold, rows[name], 0) for name in ("bid", "price")},
        )
        self.delays_s.add(rows["delay_s"])
        self.prices.add(rows["price"][sold])
        if run == next(iter(self.runs)):
            own = _joined(self.track, picked(rows, rows["device"] == device))
            self.track = picked(own, slice(TRACK_TASKS))
            self._sample(rows)

    def _sample(self, rows: Columns) -> None:
        kept = {name: rows[name] for name in ("x_m", "y_m", "node", "done", "delay_s")}
        drawn = self._rng.random(len(rows["x_m"])) < self._chance
        self.placed = _joined(self.placed, picked(kept, drawn & ~np.isnan(rows["x_m"])))
        if (count := len(self.placed["x_m"])) > _PLACED_TASKS:
            self.placed = picked(self.placed, self._rng.random(count) < 0.5)
            self._chance /= 2


def read_tasks(folder: Path, variant: str, device: str) -> dict[tuple[str, str], Tasks]:
    """One variant's rows, by policy and bidder. `device` is the one to track, if it matters."""
    found: dict[tuple[str, str], Tasks] = defaultdict(Tasks)
    for case, run, rows in read_columns(folder, _READ, variant):
        device = device or min(rows["device"])
        found[case.policy, case.bidder].add(run, rows, device)
    return found
