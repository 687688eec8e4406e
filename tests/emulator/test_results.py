"""The rules by which rows become figures, and the files that hold them."""

import csv
import io
import json
import math
import pickle
import random
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fogwalk.errors import BadInput
from fogwalk_emulator.results import Case, ResultsFolder, Row, Tally, read_rows, read_summary, rows
from fogwalk_emulator.results.table import print_results
from fogwalk_emulator.world.scenario import load_variants
from support import ROOT, experiment, results

STORED = ROOT / "tests" / "stored" / "0.1.0" / "results"
PLAIN = Row("d", 0, 0, "n", "ok", 0, 8, 1e6, 0, 0, 0, 0, 0, 0, 0, 1e6, deadline_s=1.0)


def row(total_s, status="ok", **more):
    return PLAIN._replace(status=status, total_s=total_s, compute_s=total_s, **more)


def figures(made):
    return Tally().add(made).figures()


def test_a_missed_task_counts_at_its_deadline_and_its_cost_goes_to_the_results():
    cost = {"device_j": 2.0, "fog_j": 1.0, "network_bits": 100}
    found = figures(
        [
            row(0.2, servable=1, late_copies=1, **cost),
            row(0.01, "superseded", servable=1, urgency=7.0, **cost),
            row(0.03, "no_node", servable=0, **cost),
            row(1.5, servable=1, trial_copies=2, **cost),
        ]
    )
    assert (found["tasks"], found["failed"], found["missed_ratio"]) == (4, 2, 0.75)
    assert found["servable_missed_ratio"] == pytest.approx(2 / 3)
    assert found["mean_delay_s"] == pytest.approx(3.2 / 4)
    assert found["weighted_delay_s"] == pytest.approx(9.2 / 10)
    assert found["p95_delay_s"] == found["urgent_delay_s"] == 1
    assert sum(found["delay_parts_s"].values()) == pytest.approx(found["mean_delay_s"])
    assert (found["device_energy_j"], found["energy_per_result_j"]) == (8, 12)
    assert (found["bits_per_result"], found["copies_per_task"]) == (400, 1.75)
    assert (found["late_copies_per_task"], found["trial_copies_per_task"]) == (0.25, 0.5)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.floats(0.01, 2), st.floats(0.5, 2), st.floats(1, 9)), min_size=2),
    st.floats(0, 1),
)
def test_no_figure_improves_because_a_task_failed(tasks, when):
    def judged(number, failed):
        total_s, expected_s, urgency = tasks[number]
        regret_s, optimal = rows.regret(expected_s, 0.5, 0.0, float(failed or total_s > 1))
        facts = {"regret_s": regret_s, "optimal": optimal, "urgency": urgency, "device_j": 1.0}
        facts |= {"start_s": 2.0 * number, "network_bits": 8}
        return row(total_s * when, "deadline", **facts) if failed else row(total_s, **facts)

    before = figures([judged(n, False) for n in range(len(tasks))])
    after = figures([judged(n, n == 0) for n in range(len(tasks))])
    worse = ["mean_delay_s", "p95_delay_s", "weighted_delay_s", "regret_s", "missed_ratio"]
    for key in [*worse, "device_energy_j", "energy_per_result_j", "bits_per_result"]:
        assert after[key] is None or after[key] >= before[key] - 1e-9, key
    assert after["optimal_ratio"] <= before["optimal_ratio"]


def test_the_longest_gap_is_one_device_s_and_need_not_end_in_a_result():
    steady = [row(0.1, device="a", start_s=n) for n in range(9)]
    cut = [row(0.1, "ok" if n in (0, 1, 4) else "no_node", start_s=n) for n in range(9)]
    mixed = [each for pair in zip(steady, cut, strict=True) for each in pair]
    assert figures(mixed[:12])["longest_gap_s"] == pytest.approx(3)
    assert figures(mixed)["longest_gap_s"] == pytest.approx(4)


def test_a_tally_does_not_grow_with_the_tasks_and_keeps_each_kind_apart():
    rng, tally, delays_s, sizes = random.Random(0), Tally(), [], []
    for _ in range(12):
        batch = [row(rng.uniform(0.1, 0.3), kind="ab"[n % 2]) for n in range(5000)]
        delays_s += [each.total_s for each in batch]
        sizes.append(len(pickle.dumps(tally.add(batch))))
    assert sizes[-1] < 1.01 * sizes[5]
    found = tally.figures()
    assert found["p95_delay_s"] == pytest.approx(np.percentile(delays_s, 95), rel=5e-4)
    assert found["kinds"]["b"]["mean_delay_s"] == pytest.approx(np.mean(delays_s[1::2]))


def test_users_text_stays_text_in_a_row():
    case = Case("=1+1", "a,b", 'x="1"\n\x1b[2J')
    text = rows.lines(case, 0, [row(0.1, kind="@cmd\r"), row(0.2, kind="é")])
    assert text.count("\n") == 2 and "\x1b" not in text and "\r" not in text
    cells = next(csv.DictReader(io.StringIO(rows.HEADER + text)))
    assert (cells["policy"], cells["bidder"], cells["kind"]) == ("'=1+1", "a,b", "'@cmd\\r")
    assert cells["variant"] == 'x="1"\\n\\x1b[2J'


def test_rows_are_read_as_they_were_written(tmp_path):
    made = [row(0.25, x_m=1.5, y_m=-2.0, servable=1, regret_s=0.5, optimal=0), row(1.0, "deadline")]
    case = Case("p", "b", 'a,"b"')
    (tmp_path / "tasks.csv").write_text(rows.HEADER + rows.lines(case, 3, made) + "p,b,3,cut")
    assert list(read_rows(tmp_path)) == [(case, 3, each) for each in made]


@pytest.mark.parametrize("name", ["emulated", "sweep"])
def test_old_results_are_summed_again_and_what_they_lack_is_unknown(name):
    stored, written = results(STORED / name)
    deadlines = {v["variant"]: v["scenario"]["task"]["deadline"] for v in stored["variants"]}
    found = read_summary(STORED / name)["results"]
    assert any(result["failed"] for result in found)
    for old, new in zip(stored["results"], found, strict=True):
        own = [r for r in written if all(r[key] == old[key] for key in Case._fields)]
        deadline_s = float(deadlines[old["variant"]].split()[0])
        counted = [float(r["total_s"]) if r["status"] == "ok" else math.inf for r in own]
        assert new["mean_delay_s"] == pytest.approx(np.minimum(counted, deadline_s).mean())
        for key in ("switch_cost_s", "device_energy_j", "network_bits", "regret_s"):
            if old["failed"]:
                assert new.get(key) is None
            else:
                assert new.get(key) == pytest.approx(old.get(key), rel=1e-3)


def test_an_old_summary_without_its_rows_keeps_only_what_still_holds(tmp_path):
    shutil.copy(STORED / "sweep" / "summary.json", tmp_path)
    stored = results(STORED / "sweep")[0]["results"]
    for old, new in zip(stored, read_summary(tmp_path)["results"], strict=True):
        assert new["mean_delay_s"] == (None if old["failed"] else old["mean_delay_s"])
        assert new["missed_ratio"] == old["failed"] / old["tasks"]


def test_an_old_emulation_is_resumed_in_the_new_format(tmp_path):
    path = shutil.copytree(STORED / "emulated", tmp_path / "old")
    stored, before = results(path)[0], read_summary(path)["results"]
    stored["results"][-1]["runs"][-1]["finished"] = False
    (path / "summary.json").write_text(json.dumps(stored))
    variants = load_variants(str(STORED.parent / "scenarios" / "outage.toml"))
    facts = {key: stored[key] for key in ("mode", "backend", "links", "modelled")}
    folder = ResultsFolder(path, variants, facts)
    folder.resume()
    with folder:
        assert len(folder.finished) == sum(len(result["runs"]) for result in before) - 1
    summary, kept = results(path)
    assert summary["format"] == 2 and "an earlier fogwalk" in summary["warnings"][-1]
    for key in ("tasks", "mean_delay_s", "device_energy_j", "missed_ratio"):
        assert summary["results"][0][key] == pytest.approx(before[0][key])
    aside = (path / "interrupted.csv").read_text().count("\n") - 1
    assert aside + len(kept) == len(results(STORED / "emulated")[1])
    with pytest.raises(BadInput, match="the variants changed"):
        ResultsFolder(path, load_variants("walk"), facts).resume()


def test_a_label_can_be_set_and_a_piped_table_keeps_each_row_whole(tmp_path, capsys):
    flags = ["--policy=agfs,label=Mine (tuned),c=3", "--policy=bfs", "--processes=1"]
    flags += ["--periods=1", "--tasks-per-period=5", "--runs=1"]
    summary, written = experiment("simulate", tmp_path, "selection-paper", *flags)
    assert {each["policy"] for each in written} == {"Mine (tuned)", "bfs"}
    print_results(summary)
    lines = capsys.readouterr().out.splitlines()
    for result in summary["results"]:
        assert any(result["variant"] in line and result["policy"] in line for line in lines)
    assert not any("…" in line for line in lines)
