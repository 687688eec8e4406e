"""What `fogwalk rank` found: each policy against the best, in each world."""

from collections.abc import Iterator

import numpy as np
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure

from fogwalk_emulator.report import drawing, findings
from fogwalk_emulator.report.blocks import Block, Chart, Finding, Table, counted
from fogwalk_emulator.report.metrics import Metric, number
from fogwalk_emulator.report.study import Record, Study
from fogwalk_emulator.results.ranking import table

_BEHIND = Metric("behind", "Mean delay above the best", "%", 100)


def finding(study: Study) -> Finding:
    first, *rest = (s for s in study.summary["ranking"] if s["policy"] not in study.oracles)
    headline = f"{first['policy']} ranks first over {counted(len(study.variants), 'world')}."
    support = f"On average its delay is {number(_BEHIND.mean(first), 2)}% above a world's best."
    if rest:
        support += f" Next is {rest[0]['policy']}, at {number(_BEHIND.mean(rest[0]), 2)}%. "
        support += findings.chance(_BEHIND, rest[0], first)
    usual = findings.finding(study)
    return usual._replace(headline=headline, support=support)


def blocks(study: Study) -> Iterator[Block]:
    ranking = study.summary["ranking"]
    head, rows = table(ranking, study.oracles)
    caption = "Behind is how far a policy's mean delay lies above the best one's in that world."
    caption += " The mean over worlds is geometric."
    yield Table("Over all worlds", [title.capitalize() for title in head], rows, caption, words=3)
    caption = "In percent. A missed task counts at its deadline."
    figure = _grid(ranking, "worlds", "Mean delay above the world's best, % (simulated)")
    yield Chart("ranking", "Mean delay above the best", caption, figure)
    if any(any(standing["more_missed"].values()) for standing in ranking):
        figure = _grid(ranking, "more_missed", "Tasks missed above the fewest, points (simulated)")
        yield Chart("ranking-misses", "Tasks missed above the fewest", "In points.", figure)


def _grid(ranking: list[Record], key: str, label: str) -> Figure:
    worlds = [world for world in ranking[0][key] if any(s[key][world] for s in ranking)]
    worlds = worlds or list(ranking[0][key])
    cells = 100 * np.array([[standing[key][world] for world in worlds] for standing in ranking])
    figure, (axes,) = drawing.panels(1, drawing.bars_height(len(ranking)) + 0.5)
    edges = (np.arange(count + 1) - 0.5 for count in cells.T.shape)
    scale = SymLogNorm(5, vmin=0, vmax=200)
    axes.pcolormesh(*edges, cells, norm=scale, cmap="Oranges", edgecolor="white", linewidth=0.8)
    for (row, column), value in np.ndenumerate(cells):
        ink = "white" if value > 40 else drawing.INK
        text = f"{value:.1f}" if 0 < abs(value) < 10 else f"{value:.0f}"
        axes.text(column, row, text, color=ink, ha="center", va="center", size=7, in_layout=False)
    drawing.name_rows(axes, [standing["policy"] for standing in ranking])
    axes.set_xticks(range(len(worlds)), worlds, rotation=30, ha="right", rotation_mode="anchor")
    axes.set_xlabel(label)
    axes.spines[:].set_visible(False)
    return figure
