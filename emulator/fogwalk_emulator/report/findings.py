"""What a folder's results come to: one sentence, then the table and the bars behind it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from fogwalk_emulator.report import drawing
from fogwalk_emulator.report import metrics as m
from fogwalk_emulator.report.blocks import Block, Chart, Finding, Table, counted
from fogwalk_emulator.report.metrics import Metric
from fogwalk_emulator.report.study import Record, Study, counted_runs

INTERVALS = "Intervals are 95% confidence intervals over runs, and need two runs or more."


def _judged_by(study: Study) -> Metric:
    return m.WEIGHTED if study.urgent else m.DELAY


def compared(study: Study) -> list[Metric]:
    """The metrics that matter in this kind of study, less those that it has no data for."""
    if study.shared:
        delays = [m.WEIGHTED, m.URGENT] if study.urgent else [m.P95]
        wanted = [m.DELAY, *delays, m.DEVICE_ENERGY, m.LOCAL, m.FORWARDED, m.SWITCHED]
    else:
        wanted = [m.DELAY, m.P95, m.SWITCHED, m.SWITCH_COST, m.REGRET, m.OPTIMAL, m.LOCAL]
    return m.present([*wanted, m.MISSED], study.summary["results"])


def _ranked(results: Mapping[str, Record], metric: Metric) -> list[str]:
    """Best first. The oracle is a bound that no device can reach, so it ranks only when alone."""
    names = [name for name, result in results.items() if result["tasks"] > result["failed"]]
    real = [name for name in names if results[name]["policy"] != "oracle"]
    return sorted(real or names, key=lambda name: metric.mean(results[name]))


def _verdict(study: Study) -> tuple[str, str]:
    results, metric = study.results(), _judged_by(study)
    ranked, what = _ranked(results, metric), metric.label.lower()
    if not ranked:
        tasks = sum(result["tasks"] for result in results.values())
        if tasks:
            return f"No task succeeded, of {tasks:,}.", "The table of failures gives the reasons."
        return "No run ended." if study.tasks else "No task was recorded.", ""
    best = results[ranked[0]]
    least = metric.mean(best)
    if len(ranked) == 1:
        tail = f"95% of its tasks that succeeded took at most {m.P95.show(m.P95.mean(best))}."
        return f"{ranked[0]} had a {what} of {metric.show(least)}.", tail
    second = results[ranked[1]]
    if math.isclose(least, metric.mean(second)):
        return f"{ranked[0]} and {ranked[1]} tied on {what}, at {metric.show(least)}.", ""
    aside = ", the oracle aside" if any(r["policy"] == "oracle" for r in results.values()) else ""
    lead = f"{m.number(100 * (1 - least / metric.mean(second)), 2)}% below {ranked[1]}"
    headline = f"{ranked[0]} had the lowest {what}{aside}: {metric.show(least)}, {lead}."
    ours, theirs = metric.by_run(best), metric.by_run(second)
    gaps = [theirs[run] - ours[run] for run in ours if run in theirs]
    if len(gaps) < 2:
        return headline, "One run cannot tell that gap from chance; --runs repeats it."
    gap, error = sum(gaps) / len(gaps), float(m.interval(gaps))
    chance = "more than chance explains" if gap > error else "which chance could explain"
    size = f"{m.number(gap)} ± {metric.show(float(f'{error:.2g}'))}"
    return headline, f"Over {len(gaps)} runs paired by seed, the gap is {size}, {chance}."


def _across_variants(study: Study) -> str:
    metric = _judged_by(study)
    rankings = [_ranked(study.results(variant), metric) for variant in study.variants]
    wins = Counter(ranked[0] for ranked in rankings if len(ranked) > 1)
    if not wins:
        return ""
    tally = ", ".join(f"{name} in {count}" for name, count in wins.most_common())
    return f"Of {counted(wins.total(), 'variant')}, the lowest was {tally}."


def _cautions(study: Study) -> Iterator[str]:
    if not study.summary["complete"]:
        yield (
            "This experiment did not finish. A run that was cut short is left out of means and "
            "intervals, unless its method has no other."
        )
    results = study.summary["results"]
    if failed := sum(result["failed"] for result in results):
        tasks = counted(sum(result["tasks"] for result in results), "task")
        yield f"{failed:,} of {tasks} failed. Delays are of those that succeeded."
    if results and all(result["local_ratio"] == 1 for result in results):
        yield "Every task that succeeded ran on the device itself."
    yield from (f"Note: {warning}" for warning in study.summary["warnings"])
    yield from study.cautions


def finding(study: Study) -> Finding:
    headline, support = _verdict(study)
    results = study.summary["results"]
    badges = ["Measured in the emulator" if study.measured else "Simulated, not measured"]
    if study.generated:
        badges.append("Generated walk")
    if study.scenario["scale"] != 1:
        badges.append(f"Scale {study.scenario['scale']:g}")
    if study.swept:
        told = [f"That is at {study.focus['variant']}.", support, _across_variants(study)]
        support = " ".join(filter(None, told))
        badges.append(counted(len(study.variants), "variant"))
    badges.append(counted(max((len(counted_runs(r)) for r in results), default=0), "run"))
    badges.append(counted(sum(result["tasks"] for result in results), "task"))
    return Finding(headline, support, badges, list(_cautions(study)))


def blocks(study: Study) -> Iterator[Block]:
    results = study.results()
    if not results:
        return
    if study.swept:
        yield (
            f"Except under Sweep, tables and figures show the variant {study.focus['variant']}. "
            "For another, give its label to fogwalk report --variant."
        )
    metrics = m.present(compared(study), results.values())
    notes = [INTERVALS]
    if m.REGRET in metrics:
        notes.append(
            "The best node is the visible one with the least delay expected by the scenario's "
            "model. Regret is what the chosen nodes are expected to lose to it, plus switches."
        )
    if m.WEIGHTED in metrics:
        notes.append("The weighted delay weights each task by its urgency.")
    if drawn := [metric for metric in metrics if metric is not m.FORWARDED][:6]:
        figure = drawing.metric_bars(drawn, results, study.looks)
        yield Chart("results", "At a glance", " ".join(notes), figure)
    rows = [
        [name, f"{result['tasks']:,}", *(metric.cell(result) for metric in metrics)]
        for name, result in results.items()
    ]
    yield Table("In numbers", ["Method", "Tasks", *(metric.axis for metric in metrics)], rows)
    failures = [
        [name, reason, f"{count:,}"]
        for name, result in results.items()
        for reason, count in result["failures"].items()
    ]
    if failures:
        yield Table("Failures", ["Method", "Reason", "Tasks"], failures, words=2)
