"""The style of every figure, and the kinds of plot that several share. pyplot is never used."""

import contextlib
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from fogwalk.errors import plain
from fogwalk_emulator.report.metrics import Metric, interval, number
from fogwalk_emulator.report.palette import Look
from fogwalk_emulator.report.study import Record
from fogwalk_emulator.results.tally import Array, Histogram

#: The width of a two-column page's text, in inches, as all sizes here are.
WIDTH = 7.2
DPI = 220
INK, FAINT = "#22272e", "#e2e5e9"
_STYLE: dict[str, Any] = {
    "font.size": 8,
    "text.parse_math": False,
    "text.color": INK,
    "pdf.fonttype": 42,
    "axes.titlesize": 8.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.edgecolor": "#6b7280",
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.5,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.8,
    "legend.frameon": False,
}


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Our style, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # A name in a script that the font lacks is still right in the page's tables.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def short(text: str, most: int = 28) -> str:
    """Names that differ usually do so at the end, so the middle is what goes."""
    text = plain(text)
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"


def _wrapped(label: str) -> str:
    return label.replace(" (", "\n(") if len(label) > 29 else label


def panels(count: int, height: float, columns: int = 3) -> tuple[Figure, list[Axes]]:
    """Rows of this height, filled evenly."""
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    figure = Figure((WIDTH, height * rows), dpi=DPI)
    FigureCanvasAgg(figure)
    grid = figure.add_gridspec(rows, columns)
    made = [figure.add_subplot(grid[divmod(index, columns)]) for index in range(count)]
    for axes in made:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4 if columns > 1 else 8, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(FuncFormatter(lambda value, _: number(value, 4)))
    return figure, made


def bars_height(rows: int) -> float:
    return 0.62 + 0.22 * rows


def legend(figure: Figure, entries: Mapping[str, Artist]) -> None:
    """Above the panels, in room that is added for it."""
    labels = [short(name) for name in entries]
    fit = max(1, int(WIDTH / (0.55 + 0.068 * max(map(len, labels)))))
    rows = math.ceil(len(labels) / fit)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.17 * rows)
    columns = math.ceil(len(labels) / rows)
    figure.legend(
        entries.values(), labels, loc="outside upper center", ncols=columns, columnspacing=1.4
    )


def stroke(look: Look, **changes: Any) -> dict[str, Any]:
    return {"color": look.colour, "marker": look.marker, "linestyle": look.dashes} | changes


def line_legend(figure: Figure, names: Iterable[str], looks: Mapping[str, Look]) -> None:
    legend(figure, {name: Line2D([], [], **stroke(looks[name])) for name in names})


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """One row for each name, from the top. Only the first column of panels spells them out."""
    spec = axes.get_subplotspec()
    shown = names if spec is None or spec.is_first_col() else []
    axes.set_yticks(range(len(shown)), [short(name) for name in shown])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)


def bars(
    axes: Axes, label: str, values: Mapping[str, tuple[float, float]], looks: Mapping[str, Look]
) -> None:
    """A bar for each method's value and error, with the value written beside it."""
    means, errors = np.array([*values.values()]).T
    lengths, rows = np.nan_to_num(means), np.arange(len(values))
    axes.barh(rows, lengths, 0.68, color=[looks[name].colour for name in values])
    ends = (lengths + np.nan_to_num(errors)).clip(0, 100 if "(%)" in label else None)
    axes.hlines(rows, means - errors, ends, INK, linewidth=0.8)
    reach = ends.max() or 1
    for row, (mean, end) in enumerate(zip(means, ends, strict=True)):
        text = "unknown" if np.isnan(mean) else number(mean)
        axes.text(end + reach * 0.03, row, text, va="center", size=7, in_layout=False)
    axes.set_xlim(0, reach * 1.36)
    axes.set_xlabel(_wrapped(label))
    name_rows(axes, list(values))


def metric_bars(
    metrics: Sequence[Metric], results: Mapping[str, Record], looks: Mapping[str, Look]
) -> Figure:
    figure, made = panels(len(metrics), bars_height(len(results)))
    for axes, metric in zip(made, metrics, strict=True):
        values = {name: (metric.mean(r), metric.error(r)) for name, r in results.items()}
        bars(axes, metric.axis, values, looks)
    return figure


def stacks(
    axes: Axes, label: str, values: Mapping[str, Sequence[float]], parts: Mapping[str, str]
) -> dict[str, Artist]:
    """A bar for each method, split into parts, which map to colours. Returns the legend."""
    lengths = np.nan_to_num(np.array([*values.values()], float))
    starts = lengths.cumsum(axis=1) - lengths
    entries: dict[str, Artist] = {}
    for index, (part, colour) in enumerate(parts.items()):
        if lengths[:, index].any():
            edge: dict[str, Any] = {"color": colour, "edgecolor": "white", "linewidth": 0.4}
            axes.barh(range(len(values)), lengths[:, index], 0.68, starts[:, index], **edge)
            entries[part] = Patch(color=colour)
    axes.set_xlim(0, lengths.sum(axis=1).max() * 1.02 or 1)
    axes.set_xlabel(label)
    name_rows(axes, list(values))
    return entries


def band(axes: Axes, x: Array, runs: Array, look: Look) -> None:
    """The mean of some runs, in its confidence band when there are several. NaN is no sample."""
    samples = [column[np.isfinite(column)] for column in runs.T]
    mean = np.array([values.mean() if len(values) else np.nan for values in samples])
    axes.plot(x, mean, markevery=max(1, len(x) // 6), **stroke(look))
    if len(runs) > 1:
        whole = np.isfinite(runs).all()
        error = interval(runs) if whole else np.array([interval(values) for values in samples])
        low = np.maximum(mean - error, 0)
        axes.fill_between(x, low, mean + error, color=look.colour, alpha=0.18, linewidth=0)


def finish(axes: Axes, x_label: str, y_label: str) -> None:
    """Label a panel and start it from zero. A wide interval may not flatten its curves."""
    axes.set(xlabel=x_label, ylabel=_wrapped(y_label))
    peak = max((np.nan_to_num(line.get_ydata()).max(initial=0) for line in axes.lines), default=0)
    top = min(axes.dataLim.y1, 1.5 * peak or math.inf, 100 if "(%)" in y_label else math.inf)
    axes.set_ylim(0, max(top, 0) * 1.06 or 1)
    axes.grid(axis="y")


def distributions(
    axes: Axes, label: str, found: Mapping[str, Histogram], looks: Mapping[str, Look]
) -> None:
    """Cumulative distributions, on a logarithmic axis if they span two decades."""
    lows, highs = [], []
    for name, histogram in found.items():
        if len(histogram.values):
            # A point for each 0.1% of the tasks draws the same curve as one for each value.
            shares = histogram.counts.cumsum() / histogram.counts.sum()
            kept = np.unique(shares.searchsorted(np.linspace(0, shares[-1], 1001)))
            values, shares = histogram.values[kept], shares[kept]
            marks = sorted({1 + int(i) for i in np.searchsorted(shares, [0.25, 0.5, 0.75])})
            x, y = np.r_[values[0], values], np.r_[0, shares * 100]
            axes.plot(x, y, drawstyle="steps-post", markevery=marks, **stroke(looks[name]))
            lows.append(values[np.searchsorted(shares, 0.01)])
            highs.append(values[-1])
    if max(highs) > 100 * min(lows):
        axes.set_xscale("log")
        axes.set_xlim(min(lows) / 1.5, max(highs) * 1.5)
        axes.xaxis.set_major_locator(LogLocator(numticks=6))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.set_xlim(0, max(highs) * 1.05)
    finish(axes, label, "Tasks at or below (%)")


def parity(
    axes: Axes,
    x_source: str,
    y_source: str,
    label: str,
    points: Sequence[tuple[str, float, float]],
    looks: Mapping[str, Look],
    least: float = 0,
) -> None:
    """Methods' points about the diagonal on which two sources agree. Axes reach `least` or more."""
    reach = max(np.nan_to_num([point[1:] for point in points]).max() * 1.1, least) or 1
    axes.plot([0, reach], [0, reach], color="#9aa1aa", linewidth=0.7)
    for name in dict.fromkeys(point[0] for point in points):
        x, y = np.array([point[1:] for point in points if point[0] == name]).T
        axes.plot(x, y, **stroke(looks[name], linestyle="", ms=5, clip_on=False))
    axes.set(xlim=(0, reach), xlabel=f"{x_source} {label}")
    axes.set(ylim=(0, reach), ylabel=f"{y_source} {label}")
    axes.grid()


def lay_out(figure: Figure) -> None:
    ConstrainedLayoutEngine(w_pad=0.06, h_pad=0.05, wspace=0.04).execute(figure)


def save(figure: Figure, stem: Path) -> tuple[Path, Path]:
    """Write the PNG and the PDF. The layout is worked out once, not again for each."""
    lay_out(figure)
    png, pdf = (stem.with_name(f"{stem.name}.{kind}") for kind in ("png", "pdf"))
    figure.savefig(png, dpi=DPI, pil_kwargs={"compress_level": 3})
    figure.savefig(pdf, metadata={"CreationDate": None})
    return png, pdf
