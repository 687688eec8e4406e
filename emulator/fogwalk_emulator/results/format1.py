"""Results of format 1, brought up to date. Its failed tasks kept nothing but their time."""

from typing import Any

import numpy as np

from fogwalk.config import units
from fogwalk_emulator.results import rows
from fogwalk_emulator.results.rows import Case, Row, as_cell
from fogwalk_emulator.results.tally import Columns, Results, Tally

COLUMNS = (*rows.COLUMNS[: rows.COLUMNS.index("deadline_s")], "variant")
#: The columns that bringing the others up to date needs.
READ = ("status", "stalled_s")
_LOST = {"switched", "rate_bps", "device_j", "fog_j", "cloud_j", "network_bits", "attempts"}
_LOST |= {*rows.PARTS, "bid", "price", "charge"}
_NOTE = (
    "these results are of format 1 and were summed again by today's rules; their failed tasks "
    "kept no regret, switch, energy or traffic, so those figures are unknown where a task failed"
)


def _scenario(stored: dict[str, Any], case: Case) -> dict[str, Any]:
    scenarios = {as_cell(each["variant"]): each["scenario"] for each in stored["variants"]}
    return dict(scenarios[case.variant])


def columns(old: Columns, stored: dict[str, Any], case: Case) -> Columns:
    task, failed = _scenario(stored, case)["task"], old["status"] != "ok"
    defaults = Row._field_defaults | {"deadline_s": units.seconds(task["deadline"])}
    defaults["output_bits"] = np.nan
    new = dict(old) | {
        name: np.array([default], object if name in rows.TEXTS else float).repeat(len(failed))
        for name, default in defaults.items()
        if name not in COLUMNS
    }
    if "regret_s" in new:
        new["regret_s"] = new["regret_s"] + new["stalled_s"]
    if "network_bits" in new and task["service"] not in ("burn", "echo"):
        # The size of a user's service's result was left out.
        new["network_bits"] = np.full(len(failed), np.nan)
    return new | {name: np.where(failed, np.nan, new[name]) for name in _LOST if name in new}


def summary(stored: dict[str, Any], results: Results) -> dict[str, Any]:
    """`results` holds a tally of each run that has rows."""
    records, notes = [], []
    for result in stored["results"]:
        case, own = Case(*(as_cell(result[key]) for key in Case._fields)), Results()
        for run in result["runs"]:
            tally = results.tally(case, run["run"])
            tally.queues, tally.facts = run["queues"], run["testbed"]
            own.keep(case, run["run"], tally, finished=run["finished"])
        (record,) = own.records()
        if record["tasks"] < result["tasks"]:
            record = _without_rows(result) | {"runs": [*map(_without_rows, result["runs"])]}
            notes = ["tasks.csv lacks some rows, so figures that need them are unknown"]
        records.append(record | case._asdict())
    scenarios = [each["scenario"] for each in stored["variants"]]
    burnt = stored.get("backend") == "process" and scenarios[0]["task"]["service"] == "burn"
    injected = "waiting time (injected)" in stored["modelled"]
    failed = any(result["failed"] for result in records)
    return stored | {
        "results": records,
        "variants": [
            each | {"generated": each["walk"].startswith("generated")}
            for each in stored["variants"]
        ],
        "modelled": stored["modelled"] + ["computing time (paced to the node's clock)"] * burnt,
        "modelled_columns": ["wait_s"] * injected + ["compute_s"] * burnt,
        "warnings": stored["warnings"] + notes + [_NOTE] * failed,
    }


def _without_rows(record: dict[str, Any]) -> dict[str, Any]:
    """The old figures mean what they do today only if no task failed."""
    unknown = dict.fromkeys(Tally().figures(), None)
    unknown |= {"delay_parts_s": {}, "system_energy_j": {}}
    if record["failed"]:
        counts = ("tasks", "failed", "failures")
        record = record | {key: value for key, value in unknown.items() if key not in counts}
        record |= {key: None for key in ("regret_s", "optimal_ratio") if key in record}
    return unknown | record | {"missed_ratio": record["failed"] / max(record["tasks"], 1)}
