"""What a folder's results come to: one sentence, then the table and the bars behind it."""

import math
from collections import Counter
from collections.abc import Iterator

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
    results = study.summary["results"]
    shown = [x for x in wanted if m.present([x], results) or any(map(x.unknown, results))]
    extras = [m.MISSED, m.SERVABLE_MISSED, m.LATE_COPIES, m.TRIAL_COPIES]
    return shown + m.present(extras, results)


def ranked(study: Study, metric: Metric, variant: Record | None = None) -> list[str]:
    """Best first. The oracle ranks only when alone."""
    results = study.results(variant)
    names = [name for name, result in results.items() if math.isfinite(metric.mean(result))]
    real = [name for name in names if results[name]["policy"] not in study.oracles]
    return sorted(real or names, key=lambda name: metric.mean(results[name]))


def modelled_share(study: Study) -> float:
    """How much of an emulation's delay was set by its scenario, and not timed."""
    results, modelled = study.results().values(), study.summary["modelled_columns"]
    parts = [item for result in results for item in result["delay_parts_s"].items()]
    whole_s = sum(time_s for _, time_s in parts)
    return sum(time_s for part, time_s in parts if f"{part}_s" in modelled) / (whole_s or 1)


def _verdict(study: Study) -> tuple[str, str]:
    results, metric = study.results(), _judged_by(study)
    order, what = ranked(study, metric), metric.label.lower()
    if not (tasks := sum(result["tasks"] for result in results.values())):
        return "No run ended." if study.tasks else "No task was recorded.", ""
    if all(result["missed_ratio"] == 1 for result in results.values()):
        return f"No task was delivered in time, of {tasks:,}.", ""
    if not order or any(math.isnan(metric.mean(r)) and r["tasks"] for r in results.values()):
        return "Tasks failed, and without tasks.csv their delays are unknown.", ""
    best, least = results[order[0]], metric.mean(results[order[0]])
    if len(order) == 1:
        tail = f"Its 95th percentile was {m.P95.show(m.P95.mean(best))}."
        return f"{order[0]} had a {what} of {metric.show(least)}.", tail
    second = results[order[1]]
    if math.isclose(least, metric.mean(second)):
        return f"{order[0]} and {order[1]} tied on {what}, at {metric.show(least)}.", ""
    aside = ", the oracle aside" if len(order) < len(results) and study.oracles else ""
    lead = f"{m.number(100 * (1 - least / metric.mean(second)), 2)}% below {order[1]}"
    headline = f"{order[0]} had the lowest {what}{aside}: {metric.show(least)}, {lead}."
    return headline, chance(metric, second, best)


def chance(metric: Metric, behind: Record, ahead: Record) -> str:
    """Whether the gap between two results is more than chance explains."""
    ours, theirs = metric.by_run(ahead), metric.by_run(behind)
    gaps = [theirs[run] - ours[run] for run in ours if run in theirs]
    if len(gaps) < 2:
        return "One run cannot tell that gap from chance; --runs repeats it."
    gap, error = sum(gaps) / len(gaps), float(m.interval(gaps))
    verdict = "more than chance explains" if gap > error else "which chance could explain"
    size = f"{m.number(gap)} ± {metric.show(float(f'{error:.2g}'))}"
    return f"Over {len(gaps)} runs paired by seed, the gap is {size}, {verdict}."


def _misses(study: Study) -> str:
    """Those of the first two by delay, and of whichever missed least."""
    results = study.results()
    if not m.present([m.MISSED], results.values()):
        return ""
    names = dict.fromkeys([*ranked(study, _judged_by(study))[:2], *ranked(study, m.MISSED)[:1]])
    told = ", ".join(f"{name} {m.MISSED.show(m.MISSED.mean(results[name]))}" for name in names)
    return f"Tasks missed, each counted at its deadline: {told}."


def _across_variants(study: Study) -> str:
    rankings = [ranked(study, _judged_by(study), variant) for variant in study.variants]
    wins = Counter(order[0] for order in rankings if len(order) > 1)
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
    if study.measured and (share := modelled_share(study)) >= 0.005:
        yield f"{share:.0%} of the delay is modelled: the scenario set it, and it was not timed."
    if results and all(result["local_ratio"] == 1 for result in results):
        yield "Every task that was delivered ran on the device itself."
    yield from (f"Note: {warning}" for warning in study.summary["warnings"])
    yield from study.cautions


def finding(study: Study) -> Finding:
    headline, support = _verdict(study)
    support = f"{support} {_misses(study)}".strip()
    results = study.summary["results"]
    badges = ["Measured in the emulator" if study.measured else "Simulated, not measured"]
    badges.append("Generated walk" if study.generated else f"Walk: {study.focus['walk']}")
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
            f"Where a table or figure shows one variant, it is {study.focus['variant']}. "
            "For another, give its label to fogwalk report --variant."
        )
    metrics = compared(study)
    notes = [INTERVALS]
    if m.MISSED in metrics:
        notes.append("A missed task counts at its deadline, and energy is by delivered result.")
    if m.REGRET in metrics:
        notes.append(
            "The best node is the visible one with the least delay expected by the scenario's "
            "model. Regret is what the chosen nodes are expected to lose to it, plus switches."
            + " The oracle reads that same model."
            * bool(study.oracles)
        )
    if m.WEIGHTED in metrics:
        notes.append("The weighted delay weights each task by its urgency.")
    apart = m.FORWARDED, m.MISSED, m.SERVABLE_MISSED, m.LATE_COPIES, m.TRIAL_COPIES
    if drawn := m.present((x for x in metrics if x not in apart), results.values())[:6]:
        figure = drawing.metric_bars(drawn, results, study.looks)
        yield Chart("results", "At a glance", " ".join(notes), figure)
    rows = [
        [name, f"{result['tasks']:,}", *(metric.cell(result) for metric in metrics)]
        for name, result in results.items()
    ]
    yield Table("In numbers", ["Method", "Tasks", *(metric.axis for metric in metrics)], rows)
    kinds = [m.DELAY, m.P95, m.MISSED, m.COPIES]
    rows = [
        [name, kind, f"{own['tasks']:,}", *(m.number(metric.mean(own)) for metric in kinds)]
        for name, result in results.items()
        for kind, own in result.get("kinds", {}).items()
    ]
    if len(rows) > len(results):
        head = ["Method", "Kind", "Tasks", *(metric.axis for metric in kinds)]
        yield Table("Each kind of task", head, rows, words=2)
