"""What a sweep over the number of nodes adds: means, variances and tests over the node counts."""

import math
from collections.abc import Iterator

import numpy as np

from fogwalk_emulator.report import drawing, significance
from fogwalk_emulator.report import metrics as m
from fogwalk_emulator.report.blocks import Block, Chart, Table
from fogwalk_emulator.report.metrics import Metric, number
from fogwalk_emulator.report.significance import Groups
from fogwalk_emulator.report.study import Study

METRICS = [m.DELAY, m.ENERGY, m.NETWORK]


def _groups(study: Study, key: str, metric: Metric) -> Groups:
    """Each method's mean at each node count, if it has two or more.

    One whose mean is unknown at some count is left out: it failed there, at a cost not recorded.
    """
    groups: dict[str, list[float]] = {}
    for variant in study.along(key):
        for name, result in study.results(variant).items():
            groups.setdefault(name, []).append(metric.mean(result))
    return {n: means for n, means in groups.items() if len(means) > 1 and np.isfinite(means).all()}


def blocks(study: Study, key: str) -> Iterator[Block]:
    found = {metric: groups for metric in METRICS if (groups := _groups(study, key, metric))}
    if not found:
        return
    names = list(dict.fromkeys(name for groups in found.values() for name in groups))
    figure, made = drawing.panels(2 * len(found), drawing.bars_height(len(names)) + 0.1, len(found))
    for index, (metric, groups) in enumerate(found.items()):
        samples = {name: groups.get(name, [math.nan] * 2) for name in names}
        means = {name: (float(np.mean(v)), float(m.interval(v))) for name, v in samples.items()}
        spread = {name: (float(np.var(v, ddof=1)), math.nan) for name, v in samples.items()}
        drawing.bars(made[index], metric.axis, means, study.looks)
        label = f"Its variance ({metric.unit.split()[0]}²)"
        drawing.bars(made[index + len(found)], label, spread, study.looks)
    yield Chart(
        f"over-{key.split('.')[1]}-counts",
        "Mean and variance over the node counts",
        "Each method gives one mean for each node count. The intervals (95%) are over those.",
        figure,
    )
    for metric, groups in found.items():
        if len(groups) > 1:
            yield from _tests(metric, groups)


def _p(value: float) -> str:
    return m.NOTHING if math.isnan(value) else "< 0.001" if value < 0.001 else f"{value:.3f}"


def _tests(metric: Metric, groups: Groups) -> Iterator[Table]:
    folded = metric is not m.DELAY
    table = significance.anova(groups)

    def source(name: str, squares: float, df: int) -> list[str]:
        return [name, number(squares, 4), str(df), number(squares / df, 4)]

    yield Table(
        f"{metric.axis}: ANOVA",
        ["Source", "Sum of squares", "df", "Mean square", "F", "p"],
        [
            [*source("Between methods", *table[:2]), number(table.f, 4), _p(table.p)],
            [*source("Within methods", *table[2:4]), "", ""],
        ],
        "A group is one method's mean at each node count, so growth with the count is taken for "
        "noise. A large p is therefore weak evidence that methods are alike.",
        folded=folded,
    )
    yield Table(
        f"{metric.axis}: pairs, by least significant difference",
        ["First", "Second", "Difference", "Standard error", "95% from", "to", "p"],
        [
            [*d[:2], *map(number, (d.difference, d.error, d.low, d.high)), _p(d.p)]
            for d in significance.least_significant_differences(groups)
        ],
        "The first's mean less the second's. No p is corrected for the number of pairs.",
        words=2,
        folded=folded,
    )
    yield Table(
        f"{metric.axis}: pairs, by Mann–Whitney U",
        ["First", "Second", "First's rank sum", "Second's rank sum", "U", "p"],
        [
            [*r[:2], *(f"{value:g}" for value in (r.first_sum, r.second_sum, r.u)), _p(r.p)]
            for r in significance.mann_whitney(groups)
        ],
        "U is the larger of the two. p is two-sided and asymptotic, with no continuity correction.",
        words=2,
        folded=folded,
    )
