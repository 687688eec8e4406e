"""The figures that results are compared by, and their 95% confidence intervals over runs."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fogwalk_emulator.report.study import Record, counted_runs
from fogwalk_emulator.results.tally import Array

NOTHING = "–"


def interval(samples: Array | Sequence[float]) -> Array:
    """Half the width of the mean's interval (Student's t) along the first axis. NaN for one run."""
    values = np.asarray(samples, float)
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    error = values.std(axis=0, ddof=1) / math.sqrt(len(values))
    return np.asarray(stdtrit(len(values) - 1, 0.975) * error)


def number(value: float, digits: int = 3) -> str:
    if not math.isfinite(value):
        return NOTHING
    rounded = float(f"{value:.{digits}g}")
    return f"{value:,.0f}" if 10**digits <= abs(rounded) < 1e9 else f"{rounded:.{digits}g}"


class Metric(NamedTuple):
    key: str
    label: str
    unit: str
    #: From the summary's unit to this one.
    factor: float = 1.0
    #: Whether its figure is a mean over runs, and so has an interval.
    averaged: bool = True

    @property
    def axis(self) -> str:
        return f"{self.label} ({self.unit})"

    def by_run(self, result: Record) -> dict[int, float]:
        runs = [run for run in counted_runs(result) if run.get(self.key) is not None]
        return {run["run"]: run[self.key] * self.factor for run in runs}

    def mean(self, result: Record | None) -> float:
        """NaN if it has none."""
        value = (result or {}).get(self.key)
        return math.nan if value is None else float(value * self.factor)

    def error(self, result: Record | None) -> float:
        if not (result and self.averaged and math.isfinite(self.mean(result))):
            return math.nan
        return float(interval([*self.by_run(result).values()]))

    def show(self, value: float) -> str:
        gap = "" if self.unit == "%" else " "
        return f"{number(value)}{gap}{self.unit}" if math.isfinite(value) else NOTHING

    def unknown(self, result: Record) -> bool:
        """Only the failed rows of format 1 do not say whether a task switched."""
        return result.get(self.key, 0) is None and result["switch_ratio"] is None

    def cell(self, result: Record | None) -> str:
        mean, error = self.mean(result), self.error(result)
        if result and self.unknown(result):
            return "unknown"
        return number(mean) + (f" ± {number(error, 2)}" if error > abs(mean) * 1e-9 else "")


def present(metrics: Iterable[Metric], results: Iterable[Record]) -> list[Metric]:
    """Those that some result has, and not as zero."""
    results = list(results)
    return [metric for metric in metrics if any(abs(metric.mean(r)) > 0 for r in results)]


DELAY = Metric("mean_delay_s", "Mean delay", "s")
P95 = Metric("p95_delay_s", "p95 delay", "s")
WEIGHTED = Metric("weighted_delay_s", "Weighted delay", "s")
URGENT = Metric("urgent_delay_s", "Urgent delay", "s")
MISSED = Metric("missed_ratio", "Missed", "%", 100)
SERVABLE_MISSED = Metric("servable_missed_ratio", "Servable but missed", "%", 100)
STALL = Metric("longest_gap_s", "Longest stall", "s", averaged=False)
COPIES = Metric("copies_per_task", "Copies", "a task")
LATE_COPIES = Metric("late_copies_per_task", "Extra copies when late", "a task")
TRIAL_COPIES = Metric("trial_copies_per_task", "Extra copies to try a node", "a task")
SWITCHED = Metric("switch_ratio", "Switch ratio", "%", 100)
SWITCH_COST = Metric("switch_cost_s", "Switching cost", "s a run")
REGRET = Metric("regret_s", "Modelled regret", "s a run")
OPTIMAL = Metric("optimal_ratio", "On the model's best node", "%", 100)
LOCAL = Metric("local_ratio", "On the device", "%", 100)
FORWARDED = Metric("forwarded_ratio", "In the cloud", "%", 100)
DEVICE_ENERGY = Metric("device_energy_j", "Modelled device energy", "J a result")
ENERGY = Metric("energy_per_result_j", "Modelled system energy", "J a result")
NETWORK = Metric("bits_per_result", "Network use", "Mbit a result", 1e-6)
PRICE = Metric("mean_price", "Mean price", "per J")
