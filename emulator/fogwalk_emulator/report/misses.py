"""The tasks that missed their deadline, the copies sent to prevent that, and the longest stall."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from fogwalk_emulator.report import drawing
from fogwalk_emulator.report import metrics as m
from fogwalk_emulator.report.blocks import Block, Chart, Table
from fogwalk_emulator.report.palette import MISSED_COLOUR
from fogwalk_emulator.report.study import Study
from fogwalk_emulator.results.tally import Columns

_STALL_COLOUR = "#fbe3b5"
#: More dots than this are no clearer, and make a PDF slow.
_MOST_DOTS = 3000


def blocks(study: Study) -> Iterator[Block]:
    results = study.results()
    if not m.present([m.MISSED], results.values()):
        return
    copies = [m.COPIES] if m.present([m.LATE_COPIES, m.TRIAL_COPIES], results.values()) else []
    metrics = m.present([m.MISSED, m.SERVABLE_MISSED, m.STALL, *copies], results.values())
    caption = "A stall is the time between two results of one device, idle time included."
    if m.SERVABLE_MISSED in metrics:
        caption += " A task is servable if, by the model, an idle node would have answered in time."
    yield Chart(
        "misses", "Missed tasks", caption, drawing.metric_bars(metrics, results, study.looks)
    )
    if tracks := study.tracks():
        figure, made = drawing.panels(len(tracks), 1.35, 1 if len(tracks) <= 6 else 2)
        for axes, (name, track) in zip(made, tracks.items(), strict=True):
            _along_the_walk(axes, name, track, study.looks[name].colour)
            axes.sharey(made[0])
        made[0].set_ylim(0, max(track["delay_s"].max() for track in tracks.values()) * 1.1)
        made[-1].set_xlabel(f"Time (s, {study.summary['mode']})")
        miss = Line2D([], [], color=MISSED_COLOUR, marker="|", linestyle="", ms=6)
        stall = Patch(color=_STALL_COLOUR)
        drawing.legend(figure, {"missed, at its deadline": miss, "the longest stall": stall})
        caption = f"{study.tracked} Each dot is a result, at the time when it came."
        yield Chart("stalls", "When tasks were missed", caption, figure)
    rows = [
        [name, reason, f"{count:,}"]
        for name, result in results.items()
        for reason, count in result["failures"].items()
    ]
    yield Table("Why tasks failed", ["Method", "Reason", "Tasks"], rows, words=2)


def _along_the_walk(axes: Axes, name: str, track: Columns, colour: str) -> None:
    start_s, delay_s, done = track["start_s"], track["delay_s"], track["done"]
    ends_s = start_s + track["total_s"]
    for shown, fill, marker in ((done, colour, "."), (~done, MISSED_COLOUR, "|")):
        dots = np.flatnonzero(shown)[:: shown.sum() // _MOST_DOTS + 1]
        size = 2 if marker == "." and len(dots) > 300 else 5
        axes.plot(ends_s[dots], delay_s[dots], color=fill, marker=marker, ms=size, linestyle="")
    answers_s = np.sort(np.r_[start_s[0], ends_s[done], ends_s.max()])
    first = np.diff(answers_s).argmax()
    stall_s = answers_s[first : first + 2]
    axes.axvspan(*stall_s, color=_STALL_COLOUR, zorder=0)
    told = f"{m.MISSED.show(100 * (~done).mean())} missed, stall {m.STALL.show(np.ptp(stall_s))}"
    axes.set_title(f"{drawing.short(name)}: {told}")
    axes.set(ylabel="Delay (s)", xlim=(0, answers_s[-1] * 1.005 or 1))
