"""Several folders side by side, and above all what was measured against what was simulated."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fogwalk_emulator.report import drawing, findings
from fogwalk_emulator.report import metrics as m
from fogwalk_emulator.report.blocks import Block, Chart, Finding, Table, counted
from fogwalk_emulator.report.metrics import Metric
from fogwalk_emulator.report.study import Record, Study

_METRICS = [m.DELAY, m.MISSED, m.SWITCH_COST, m.SWITCHED]
#: Scenario keys that may differ between a measurement and its simulation.
_FREE = ("name", "description", "runs", "policies", "bidders", "switch_cost", "core", "services")


class Pair(NamedTuple):
    """One method in one variant, as it was measured and as it was simulated."""

    where: str
    method: str
    measured: Record
    simulated: Record
    #: The scenario keys on which the two differ.
    unlike: list[str]

    def miss_percent(self, metric: Metric) -> float:
        real = metric.mean(self.measured)
        return 100 * (metric.mean(self.simulated) / real - 1) if real else math.nan


def _unlike(ours: Record, theirs: Record) -> list[str]:
    # A trace's path differs between machines. What it held is in the walks themselves.
    tables = [each | {"walk": each["walk"] | {"trace": ""}} for each in (ours, theirs)]
    keys = (ours | theirs).keys() - set(_FREE)
    return [key for key in keys if tables[0].get(key) != tables[1].get(key)]


def pairs(studies: Sequence[Study]) -> list[Pair]:
    found = []
    for real, model in itertools.permutations(studies, 2):
        if not real.measured or model.measured:
            continue
        simulated = {variant["variant"]: variant for variant in model.variants}
        for variant in real.variants:
            if (twin := simulated.get(label := variant["variant"])) is None:
                continue
            unlike = _unlike(variant["scenario"], twin["scenario"])
            unlike += (
                ["walk"] if real.walk("periods", variant) != model.walk("periods", twin) else []
            )
            folders = f"{real.label} and {model.label}" if len(studies) > 2 else ""
            where, theirs = "; ".join(filter(None, (folders, label))), model.results(twin)
            for name, ours in real.results(variant).items():
                found += [Pair(where, name, ours, theirs[name], unlike)] if name in theirs else []
    return [pair for pair in found if math.isfinite(pair.miss_percent(m.DELAY))]


def finding(studies: Sequence[Study]) -> Finding:
    badges = [counted(len(studies), "folder")]
    found = pairs(studies)
    if not found:
        told = [f"{study.label}: {findings.finding(study).headline}" for study in studies]
        mixed = len({study.measured for study in studies}) > 1
        caution = "The emulated and the simulated results have no method and variant in common."
        return Finding(f"{badges[0]} of results.", " ".join(told), badges, [caution] * mixed)

    def worst(metric: Metric) -> str:
        misses = [abs(pair.miss_percent(metric)) for pair in found]
        return m.number(max(filter(math.isfinite, misses), default=math.nan), 2)

    headline = f"The simulated mean delay is within {worst(m.DELAY)}% of the measured one."
    support = f"That is the largest gap in {counted(len(found), 'comparison')}."
    if worst(m.SWITCH_COST) != m.NOTHING:
        support += f" For the switching cost it is {worst(m.SWITCH_COST)}%."
    if gap := max(abs(m.MISSED.mean(p.simulated) - m.MISSED.mean(p.measured)) for p in found):
        support += f" The shares of tasks missed differ by at most {m.number(gap, 2)} points."
    cautions = []
    if unlike := sorted({key for pair in found for key in pair.unlike}):
        cautions.append(f"The scenarios differ in {', '.join(unlike)}, which may explain a gap.")
    for study in studies:
        if study.measured and (share := findings.modelled_share(study)):
            part = f"{share:.0%} of the delay in {study.label} is set by the scenario"
            cautions.append(f"{part}, so that much agrees by construction.")
        if study.summary.get("replay"):
            support += f" {study.label} replays recorded choices, so it does not predict switches."
        source = (study.summary.get("calibration") or {}).get("from")
        if any(other.measured and other.path.resolve().name == source for other in studies):
            cautions.append(f"{study.label} was calibrated on {source}, which it is compared with.")
    if not all(study.summary["complete"] for study in studies):
        cautions.append("Not every experiment finished.")
    return Finding(headline, support, ["Measured against simulated", *badges], cautions)


def blocks(studies: Sequence[Study]) -> Iterator[Block]:
    if found := pairs(studies):
        yield from _measured_against_simulated(found, studies[0])
    rows = [
        [study.label, study.summary["mode"], name, *(metric.cell(result) for metric in _METRICS)]
        for study in studies
        for name, result in study.results().items()
    ]
    head = ["Folder", "Mode", "Method", *(metric.axis for metric in _METRICS)]
    yield Table("Every folder", head, rows, findings.INTERVALS, words=3, folded=bool(found))


def _measured_against_simulated(found: Sequence[Pair], study: Study) -> Iterator[Block]:
    metrics = m.present(_METRICS, [r for pair in found for r in (pair.measured, pair.simulated)])
    figure, made = drawing.panels(len(metrics), 2.4)
    for axes, metric in zip(made, metrics, strict=True):
        points = [(p.method, metric.mean(p.simulated), metric.mean(p.measured)) for p in found]
        drawing.parity(axes, "Simulated", "Measured", f"({metric.unit})", points, study.looks)
        axes.set_title(metric.label)
    drawing.line_legend(figure, dict.fromkeys(pair.method for pair in found), study.looks)
    caption = "On the diagonal the two agree. Above it, the simulator predicts too little."
    yield Chart("measured-simulated", "Measured against simulated", caption, figure)
    rows = [
        [
            f"{pair.method} ({pair.where})" if pair.where else pair.method,
            metric.axis,
            metric.cell(pair.measured),
            metric.cell(pair.simulated),
            f"{miss:+.1f}%" if math.isfinite(miss := pair.miss_percent(metric)) else m.NOTHING,
        ]
        for metric in metrics
        for pair in found
    ]
    head = ["Method", "Metric", "Measured", "Simulated", "Simulator's error"]
    yield Table("In numbers", head, rows, words=2)
