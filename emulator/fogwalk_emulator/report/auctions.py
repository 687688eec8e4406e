"""Where tasks ran, the energy and the prices that it took, and how bidders changed over a run."""

import math
from collections.abc import Iterator

import numpy as np

from fogwalk_emulator.report import drawing
from fogwalk_emulator.report import metrics as m
from fogwalk_emulator.report.blocks import Block, Chart
from fogwalk_emulator.report.study import Study
from fogwalk_emulator.report.tasks import Course

_TIERS = {"device": "#eedd88", "fog": "#77aadd", "cloud": "#ee8866"}
#: Each curve's label, and the series that are its numerator and denominator.
_CURVES = [
    ("Mean delay (s)", "delay_s", "ended", 1),
    ("Offloaded (%)", "sold", "done", 100),
    ("Mean bid (per J)", "bid", "sold", 1),
    ("Mean price (per J)", "price", "sold", 1),
]
_POINTS = 24


def blocks(study: Study) -> Iterator[Block]:
    results = study.results()
    if m.present([m.DELAY], results.values()):
        yield _tiers(study)
    # Devices that always offload bid the reserve price, so these could show nothing else.
    if study.scenario["bidders"] == ["offload"]:
        return
    prices = {name: tasks.prices for name, tasks in study.tasks.items() if name in results}
    if m.present([m.PRICE], results.values()):
        figure, (mean, spread) = drawing.panels(2, max(2.1, drawing.bars_height(len(results))))
        values = {name: (m.PRICE.mean(r), m.PRICE.error(r)) for name, r in results.items()}
        drawing.bars(mean, m.PRICE.axis, values, study.looks)
        drawing.distributions(spread, "Price (per J)", prices, study.looks)
        drawing.line_legend(figure, prices, study.looks)
        caption = (
            "What offloaded tasks paid for each joule of the node's estimated energy. A winner "
            "pays the best losing bid, or the reserve price if that is higher. The scenario sets "
            "the reserve price, and a task that met no other pays just that."
        )
        yield Chart("prices", "Prices", caption, figure)
    if courses := study.courses():
        yield _learning(study, courses)


def _tiers(study: Study) -> Chart:
    shares, energy_j = {}, {}
    for name, result in study.results().items():
        local, cloud = m.LOCAL.mean(result), m.FORWARDED.mean(result)
        shares[name] = [local, round(100 - local - cloud, 6), cloud]
        tiers_j = np.array([result["system_energy_j"].get(tier) for tier in _TIERS], float)
        energy_j[name] = list(tiers_j * m.ENERGY.mean(result) / (tiers_j.sum() or 1))
    figure, (tasks, energy) = drawing.panels(2, drawing.bars_height(len(shares)))
    entries = drawing.stacks(tasks, "Delivered tasks (%)", shares, _TIERS)
    entries |= drawing.stacks(energy, m.ENERGY.axis, energy_j, _TIERS)
    drawing.legend(figure, entries)
    caption = "Energy is modelled: the scenario's powers times the time spent computing or sending."
    return Chart("tiers", "Where tasks ran, and where energy went", caption, figure)


def _learning(study: Study, courses: dict[str, list[Course]]) -> Chart:
    figure, made = drawing.panels(len(_CURVES), 1.9, 2)
    for name, runs in courses.items():
        # Devices make different numbers of tasks, and the last bins hold only the busiest.
        ended = np.sum([course["ended"] for course in runs], axis=0)
        bins = np.flatnonzero(ended >= ended.max() / 2)[-1] + 1
        edges = np.r_[np.arange(0, bins, math.ceil(bins / _POINTS)), bins]
        x = (edges[:-1] + edges[1:]) / 2 * runs[0].width
        for axes, (_, amount, count, factor) in zip(made, _CURVES, strict=True):
            amounts, counts = (
                np.array([np.add.reduceat(course[series][:bins], edges[:-1]) for course in runs])
                for series in (amount, count)
            )
            means = factor * amounts / np.where(counts, counts, np.nan)
            drawing.band(axes, x, means, study.looks[name])
    for axes, (label, *_) in zip(made, _CURVES, strict=True):
        drawing.finish(axes, "Tasks that the device has made", label)
        axes.set_xlim(left=0)
    drawing.line_legend(figure, courses, study.looks)
    caption = (
        "Means over devices and runs, in 95% confidence bands when there are several runs. Every "
        "run starts with empty queues and nothing learned."
    )
    return Chart("learning", "Learning curves", caption, figure)
