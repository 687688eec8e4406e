"""Where the devices went and the sites stood, coloured by delay and by chosen node."""

from collections.abc import Iterator, Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fogwalk_emulator.report import drawing
from fogwalk_emulator.report.blocks import Block, Chart
from fogwalk_emulator.report.study import Study
from fogwalk_emulator.results.tally import Columns

_ROUTE, _SITE = "#c9ced4", "#57606a"
_NODE_COLOURS = [matplotlib.color_sequences["tab20"][index] for index in np.r_[0:14:2, 16:20:2]]
#: The cells across the longer side of a map of delays.
_CELLS = 36
#: More dots than this are no clearer, and make a PDF slow.
_MOST_DOTS = 4000


def blocks(study: Study) -> Iterator[Block]:
    placed = {name: t.placed for name, t in study.tasks.items() if len(t.placed["x_m"])}
    if not placed:
        return
    sites = study.walk("sites") or {}
    used = sorted(sites.keys() & {node for rows in placed.values() for node in rows["node"]})
    colours, nearest_m = {}, np.full((len(used), len(_NODE_COLOURS)), np.inf)
    places = np.array([sites[node] for node in used])
    for index, node in enumerate(used):
        # Each site takes the colour that is furthest from it so far.
        pick = nearest_m[index].argmax()
        colours[node] = _NODE_COLOURS[pick]
        nearest_m[:, pick] = np.minimum(nearest_m[:, pick], np.hypot(*(places - places[index]).T))

    figure, made = _ground(study, placed, dict.fromkeys(used, "white"))
    scale, means_s = Normalize(), []
    for axes, rows in zip(made, placed.values(), strict=True):
        view = axes.viewLim
        side_m = max(view.size) / _CELLS
        cells = axes.hexbin(
            *(rows[name] for name in ("x_m", "y_m", "delay_s")),
            gridsize=(int(view.width / side_m) + 1, int(view.height / side_m / np.sqrt(3)) + 1),
            extent=(view.x0, view.x1, view.y0, view.y1),
            norm=scale,
            cmap="viridis_r",
            linewidths=0.1,
            zorder=2,
        )
        means_s.append(np.asarray(cells.get_array()))
    scale.vmin, scale.vmax = np.percentile(np.hstack(means_s), [1, 99])
    bar = figure.colorbar(
        cells, ax=made, extend="both", label="Mean delay (s)", shrink=0.7, aspect=30
    )
    assert bar.solids is not None
    bar.solids.set_rasterized(False)
    caption = (
        "The first run. A cell gives the tasks that began in it, missed ones at their deadline."
    )
    yield Chart("map-delay", "Delay along the routes", caption, figure)

    figure, made = _ground(study, placed, colours)
    for axes, rows in zip(made, placed.values(), strict=True):
        step = len(rows["x_m"]) // _MOST_DOTS + 1
        x, y, node, done = (rows[name][::step] for name in ("x_m", "y_m", "node", "done"))
        fill = [colours.get(name, _SITE) for name in node[done]]
        axes.scatter(x[done], y[done], 4, color=fill, linewidths=0, zorder=2)
        axes.scatter(x[~done], y[~done], 5, "black", marker="x", linewidths=0.4, zorder=2)
    caption = (
        "A dot is a task, in the colour of the site that ran it; colours repeat among many sites. "
        "A task that ran on its device is grey, and a missed one is a black cross."
    )
    yield Chart("map-nodes", "The chosen node along the routes", caption, figure)


def _ground(
    study: Study, placed: Mapping[str, Columns], fills: Mapping[str, Any]
) -> tuple[Figure, list[Axes]]:
    """A panel of routes and sites for each method. `fills` has the sites that ran a task."""
    sites, routes = study.walk("sites") or {}, [*(study.walk("routes") or {}).values()]
    tasks = [np.c_[rows["x_m"], rows["y_m"]] for rows in placed.values()]
    points = np.vstack([*sites.values(), *routes, *tasks])
    # A straight route still gets a map with some height.
    size_m = np.ptp(points, axis=0).clip(np.ptp(points, axis=0).max() / 6 + 1) * 1.08
    low_m = (points.min(axis=0) + points.max(axis=0) - size_m) / 2
    columns = min(len(placed), 1 if size_m[0] > 3 * size_m[1] else 2 if len(placed) < 7 else 3)
    height = min(6.6 / columns * size_m[1] / size_m[0], 4.5) + 0.65
    figure, made = drawing.panels(len(placed), height, columns)
    idle = {site: _SITE for site in sites if site not in fills}
    for axes, name in zip(made, placed, strict=True):
        axes.add_collection(LineCollection(routes, colors=_ROUTE, linewidths=0.4, zorder=1))
        for size, marked in ((7, idle), (64 / columns, fills)):
            x, y = np.array([sites[site] for site in marked]).reshape(-1, 2).T
            axes.scatter(x, y, size, color=[*marked.values()], marker="^", ec="k", lw=0.6, zorder=3)
        axes.set(xlim=(low_m[0], low_m[0] + size_m[0]), ylim=(low_m[1], low_m[1] + size_m[1]))
        axes.set(aspect=1, xlabel="East (m)", ylabel="North (m)")
        axes.set_title(drawing.short(name))
        axes.label_outer()
    marks = {"a route": Line2D([], [], color=_ROUTE)}
    for label, size, fill in (("a site that ran tasks", 6, "white"), ("another site", 3, _SITE)):
        marks[label] = Line2D([], [], marker="^", ms=size, mfc=fill, mec="black", mew=0.5, ls="")
    drawing.legend(figure, marks)
    return figure, made
