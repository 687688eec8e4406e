"""How many nodes were visible and new in each period, for each walk of a sweep."""

import itertools
import json

from matplotlib.ticker import MaxNLocator

from fogwalk_emulator.report import drawing, palette
from fogwalk_emulator.report.blocks import Chart
from fogwalk_emulator.report.study import Study, setting_text


def density(study: Study) -> Chart:
    distinct = {json.dumps(study.walk("periods", v)): v for v in reversed(study.variants)}
    variants = sorted(distinct.values(), key=study.variants.index)[:12]
    keys = [
        k
        for k in study.swept
        if any(v["settings"][k] != variants[0]["settings"][k] for v in variants)
    ]
    labels = [", ".join(setting_text(v["settings"][key]) for key in keys) for v in variants]
    # Colours stand for methods, so walks are told apart by grey, marker and dashes.
    looks = {
        label: look._replace(colour=(drawing.INK, "#8b939d")[index % 2])
        for index, (label, look) in enumerate(palette.looks(labels).items())
    }
    figure, (visible, new) = drawing.panels(2, 1.8)
    for label, variant in zip(labels, variants, strict=True):
        periods = [set(period) for period in study.walk("periods", variant)]
        arrivals = [len(now - before) for before, now in itertools.pairwise(periods)]
        line = drawing.stroke(looks[label], markevery=max(1, len(periods) // 8))
        visible.plot([len(period) for period in periods], **line)
        new.plot(range(1, len(periods)), arrivals, **line)
    for axes, label in ((visible, "Visible nodes"), (new, "New nodes")):
        drawing.finish(axes, "Period", label)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    if len(variants) > 1:
        drawing.line_legend(figure, labels, looks)
    sources = "; ".join(dict.fromkeys(variant["walk"] for variant in variants))
    caption = f"A new node is one that was not visible the period before. Walk: {sources}."
    return Chart("density", "Nodes in each period", caption, figure)
