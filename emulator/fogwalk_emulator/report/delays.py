"""Where a task's time went, how delays are spread, and how they add up over a run."""

from collections.abc import Iterator

import numpy as np

from fogwalk_emulator.report import drawing
from fogwalk_emulator.report.blocks import Block, Chart
from fogwalk_emulator.report.metrics import SWITCHED, present
from fogwalk_emulator.report.palette import MISSED_COLOUR
from fogwalk_emulator.report.study import Study
from fogwalk_emulator.report.tasks import Course

#: Tol's light colours, which no method has.
_PARTS = {
    "stalled": "#555555",
    "switch": "#ee8866",
    "upload": "#44bb99",
    "wait": "#eedd88",
    "compute": "#77aadd",
    "download": "#ffaabb",
    "other": "#bbbbbb",
    "missed": MISSED_COLOUR,
}
_CUMULATIVE = {
    "delay_s": "Cumulative delay (s)",
    "switch_s": "Cumulative switching cost (s)",
    "regret_s": "Modelled regret so far (s)",
}


def blocks(study: Study) -> Iterator[Block]:
    courses = study.courses()
    if not courses:
        return
    tasks = study.tasks
    figure, (axes,) = drawing.panels(1, drawing.bars_height(len(tasks)))
    means_s = {n: [r["delay_parts_s"].get(p) for p in _PARTS] for n, r in study.results().items()}
    modelled = study.summary["modelled_columns"]
    parts = {part + " (modelled)" * (f"{part}_s" in modelled): c for part, c in _PARTS.items()}
    if means_s and (entries := drawing.stacks(axes, "Mean delay (s)", means_s, parts)):
        drawing.legend(figure, entries)
        caption = "Switch is the opening of a session, spread over all tasks."
        if "stalled" in entries:
            caption += " Stalled is time without a node, and attempts that failed."
        if "other" in entries:
            caption += " Other is what is left: round trips, and the daemons' own work."
        if "missed" in entries:
            caption += " Missed is the deadlines of the tasks that were not delivered."
        yield Chart("delay-parts", "Where the time went", caption, figure)

    figure, (axes,) = drawing.panels(1, 2.3)
    delays_s = {name: found.delays_s for name, found in tasks.items()}
    drawing.distributions(axes, "Delay (s)", delays_s, study.looks)
    drawing.line_legend(figure, tasks, study.looks)
    caption = "Every task of every run, a missed one at its deadline. Markers are at the quartiles."
    yield Chart("delay-distribution", "How delays are spread", caption, figure)
    yield _cumulative(study, courses)


def _cumulative(study: Study, courses: dict[str, list[Course]]) -> Chart:
    every = [course for runs in courses.values() for course in runs]
    shown = [key for key in _CUMULATIVE if key == "delay_s" or any(c[key].sum() > 0 for c in every)]
    if study.shared and not present([SWITCHED], study.results().values()):
        shown = [key for key in shown if key != "switch_s"]
    figure, made = drawing.panels(len(shown) + 1, 2.1)
    for name, runs in courses.items():
        # Runs may differ in length, and a mean must be over the same ones throughout.
        bins = min(np.flatnonzero(course["ended"])[-1] for course in runs) + 1
        sums = {
            key: np.array([np.r_[0, course[key][:bins].cumsum()] for course in runs])
            for key in ("ended", *shown)
        }
        so_far_s = sums["delay_s"] / np.where(sums["ended"], sums["ended"], np.nan)
        curves = [sums["delay_s"], so_far_s, *(sums[key] for key in shown[1:])]
        for axes, curve in zip(made, curves, strict=True):
            # A mean over only the runs whose sum is known would leave out those with failures.
            if not np.isnan(curve[:, -1]).any():
                drawing.band(axes, sums["ended"].mean(axis=0), curve, study.looks[name])
    labels = [_CUMULATIVE[key] for key in shown]
    for axes, label in zip(made, [labels[0], "Mean delay so far (s)", *labels[1:]], strict=True):
        drawing.finish(axes, "Tasks", label)
        axes.set_xlim(left=0)
    drawing.line_legend(figure, courses, study.looks)
    caption = "One run, so there are no confidence bands."
    if len(every) > len(courses):
        caption = "Means over runs, in 95% confidence bands, which may be thinner than the line."
    return Chart("cumulative", "As the tasks go by", caption, figure)
