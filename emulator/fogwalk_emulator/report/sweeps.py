"""Each metric against each swept setting, with the other settings held at the focus."""

import contextlib
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fogwalk.config import units
from fogwalk.errors import BadInput
from fogwalk_emulator.report import drawing, findings, scaling
from fogwalk_emulator.report import metrics as m
from fogwalk_emulator.report.blocks import Block, Chart, Table
from fogwalk_emulator.report.metrics import Metric
from fogwalk_emulator.report.study import Study, setting_text

#: Up to this many values get groups of bars, unless they are numbers. Others get lines.
_GROUPS = 3
_MOST_LABELS = 12
_QUANTITIES = [units.seconds, units.bits, units.bit_rate, units.hertz, units.cycles]
_QUANTITIES += [units.per_second, units.metres, units.watts, units.joules, units.fraction]


def blocks(study: Study) -> Iterator[Block]:
    if not study.swept or not study.summary["results"]:
        return
    metrics = sorted(findings.compared(study), key=lambda x: x not in (m.DELAY, m.MISSED))
    for key, values in study.swept.items():
        of_nodes = key.startswith("nodes.") and key.endswith(".count")
        results = [r for variant in study.along(key) for r in study.results(variant).values()]
        drawn = m.present(
            [*scaling.METRICS, m.DEVICE_ENERGY, m.MISSED] if of_nodes else metrics, results
        )
        if len(values) < 2 or not drawn or "ranking" in study.summary:
            continue
        settings = study.focus["settings"].items()
        held = [f"{other} is held at {setting_text(at)}." for other, at in settings if other != key]
        label = f"Number of {key.split('.')[1]} nodes" if of_nodes else key
        yield Chart(
            f"sweep-{key}",
            f"Against {f'the {label.lower()}' if of_nodes else key}",
            " ".join([*held, findings.INTERVALS]),
            _against(study, key, label, drawn[:6]),
        )
        if of_nodes:
            yield from scaling.blocks(study, key)
    rows = [
        [variant["variant"], name, *(metric.cell(result) for metric in metrics)]
        for variant in study.variants
        for name, result in study.results(variant).items()
    ]
    head = ["Variant", "Method", *(metric.axis for metric in metrics)]
    yield Table("Every variant", head, rows, words=2)


def _numbers(values: Sequence[Any]) -> tuple[list[float], str] | None:
    """The values as numbers in the first one's unit, if they are all quantities of one kind."""
    if all(type(value) in (int, float) for value in values):
        return [float(value) for value in values], ""
    unit = str(values[0]).lstrip("0123456789.,+- ")
    for read in _QUANTITIES:
        with contextlib.suppress(BadInput):
            return [read(value) / read(f"1 {unit}") for value in values], unit
    return None


def _against(study: Study, key: str, label: str, metrics: Sequence[Metric]) -> Figure:
    by_value = [study.results(variant) for variant in study.along(key)]
    values = study.swept[key]
    names = list(dict.fromkeys(name for results in by_value for name in results))
    numbers = _numbers(values)
    grouped = not numbers and len(values) <= _GROUPS
    x = np.array(numbers[0] if numbers else range(len(values)), float)
    order = x.argsort()
    label = drawing.short(label, 32) + (f" ({numbers[1]})" if numbers and numbers[1] else "")
    figure, made = drawing.panels(len(metrics), 2.1)
    for axes, metric in zip(made, metrics, strict=True):
        for index, name in enumerate(names):
            look = study.looks[name]
            means = np.array([metric.mean(results.get(name)) for results in by_value])
            errors = np.array([metric.error(results.get(name)) for results in by_value])
            at = x + ((index + 0.5) / len(names) - 0.5) * 0.84 * grouped
            if grouped:
                axes.bar(at, np.nan_to_num(means), 0.76 / len(names), color=look.colour)
            else:
                axes.plot(x[order], means[order], **drawing.stroke(look))
            colour = drawing.INK if grouped else look.colour
            axes.vlines(at, means - errors, means + errors, colour, linewidth=0.7)
        drawing.finish(axes, label, metric.axis)
        if not numbers:
            _name_values(axes, [setting_text(value) for value in values])
        elif all(number.is_integer() for number in numbers[0]):
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    if grouped:
        drawing.legend(figure, {name: Patch(color=study.looks[name].colour) for name in names})
    else:
        drawing.line_legend(figure, names, study.looks)
    return figure


def _name_values(axes: Axes, texts: Sequence[str]) -> None:
    if len(texts) <= _GROUPS:
        room = 24 // len(texts)
        labels = [textwrap.fill(drawing.short(text, 3 * room), room) for text in texts]
        axes.set_xticks(range(len(texts)), labels)
    else:
        places = range(0, len(texts), -(-len(texts) // _MOST_LABELS))
        axes.set_xticks(places, [drawing.short(texts[place], 12) for place in places], rotation=90)
