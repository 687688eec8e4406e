import hashlib
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

import fogwalk_emulator
from fogwalk.errors import BadInput
from fogwalk.selection import Policy
from fogwalk_emulator.results import read_summary
from support import ROOT, experiment, fogwalk

SHORT = ["--periods=3", "--tasks-per-period=20", "--runs=5"]
LAST = """
from fogwalk.selection import Policy
class Nth(Policy):
    def __init__(self, rng, n=0):
        super().__init__(rng)
        self.n = n
    def choose(self, nodes, task, now):
        return nodes[self.n]
"""


@pytest.mark.parametrize("scenario", [["walk", *SHORT], ["crowd", "--periods=1", "--runs=2"]])
def test_results_depend_on_the_seed_and_not_on_the_processes(tmp_path, scenario):
    one, two, other = (
        experiment("simulate", tmp_path / str(number), *scenario, flag)[1]
        for number, flag in enumerate(["--processes=1", "--processes=3", "--seed=9"])
    )
    assert one == two != other


def test_a_cluster_gives_the_same_results_with_a_researcher_s_own_class(tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "mine.py").write_text(LAST)
    flags = [*SHORT, "--policy=./mine.py:Nth,n=1", "--policy=agfs"]
    summary, rows = experiment("simulate", tmp_path / "here", *flags, cwd=tmp_path)
    assert summary["sources"]["mine.py:Nth,n=1"] == hashlib.sha256(LAST.encode()).hexdigest()
    where = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **where) as cluster:
        flags.append(f"--cluster={cluster.scheduler_address}")
        assert experiment("simulate", tmp_path / "there", *flags, cwd=tmp_path)[1] == rows


def test_a_row_is_the_paper_s_sum_and_the_summary_its_mean(tmp_path):
    summary, rows = experiment("simulate", tmp_path / "out", *SHORT, "--policy=bfs")
    for row in rows:
        parts = [float(row[f"{part}_s"]) for part in ("switch", "upload", "wait", "compute")]
        assert sum(parts) == pytest.approx(float(row["total_s"]), rel=1e-4)
        assert parts[0] == 0.1 * int(row["switched"])
        assert parts[1] == pytest.approx(1e6 / float(row["rate_bps"]), rel=1e-4)
    assert {row["switched"] for row in rows if row["task"] == "0"} == {"0"}
    (result,) = summary["results"]
    assert result["tasks"] == len(rows) == 300
    assert result["mean_delay_s"] == pytest.approx(sum(float(r["total_s"]) for r in rows) / 300)
    assert result["regret_s"] == pytest.approx(
        sum(float(r["regret_s"]) for r in rows) / 5, rel=1e-4
    )


def test_results_are_never_overwritten(tmp_path):
    rows = experiment("simulate", tmp_path, *SHORT)[1]
    assert "already holds results" in fogwalk("simulate", "--out", tmp_path, status=2).stderr
    assert len((tmp_path / "tasks.csv").read_text().splitlines()) == len(rows) + 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["wlak"], "did you mean 'walk'"),
        (["--runs=0"], "runs"),
        (["--set=link.loss=1%"], "no packets to lose"),
        (["--set=faults.every=1s"], "fogwalk emulate"),
        (
            ["--set=services.mine.function=m:f", "--set=task.service=mine"],
            "task.cycles and task.out",
        ),
        (["crowd", "--set=nodes.fog.count=999", "--set=devices.device.count=9000"], "such pairs"),
        (
            ["crowd", "--set=devices.device.count=5000", "--set=task.rate=50/s"],
            "unfinished at once",
        ),
        (["--trace=absent.csv"], "absent.csv"),
        (["--policy=./absent.py:Mine"], "does not load"),
    ],
)
def test_bad_input_starts_nothing(tmp_path, flags, cause):
    assert cause in fogwalk("simulate", *flags, status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_the_worked_examples_run(tmp_path):
    for name in ("policy", "bidder"):
        shutil.copy(ROOT / "examples" / f"{name}.py", tmp_path)
    classes = {
        name: (tmp_path / f"{name}.py").read_text().split("\nclass ")[1].split("(")[0]
        for name in ("policy", "bidder")
    }
    flags = [f"--{name}=./{name}.py:{found}" for name, found in classes.items()]
    summary, _ = experiment(
        "simulate", tmp_path / "out", "crowd", "--periods=1", *flags, cwd=tmp_path
    )
    assert summary["results"][0]["tasks"] > 400


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process(tmp_path, how):
    flags = ["city", "--periods=1000", "--processes=2", "--out", tmp_path]
    command = psutil.Popen(
        [sys.executable, "-m", "fogwalk", "simulate", *flags], stderr=subprocess.DEVNULL
    )
    try:
        while len(list(tmp_path.glob(".rows-*/*"))) < 2:
            assert command.poll() is None
            time.sleep(0.05)
        children = command.children(recursive=True)
    finally:
        command.send_signal(how)
    assert len(children) >= 3 and command.wait(20) != 0
    alive = psutil.wait_procs(children, 5)[1]
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    assert not read_summary(tmp_path)["complete"]
    assert how == signal.SIGKILL or not list(tmp_path.glob(".rows-*"))


class Last(Policy):
    calls = 0

    def choose(self, nodes, task, now):
        Last.calls += 1
        return nodes[-1]


class Broken(Policy):
    def choose(self, nodes, task, now):
        return {}["missing"]


def test_the_function_runs_in_this_process_and_gives_what_the_command_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    short = {"periods": 3, "tasks_per_period": 20, "runs": 5, "set": {"switch_cost": "50 ms"}}
    summary, rows = fogwalk_emulator.simulate("walk", policy=["bfs", Last], **short)
    assert Last.calls == 300 and not list(tmp_path.iterdir())
    flags = [*SHORT, "--policy=bfs", "--set=switch_cost=50ms"]
    written, lines = experiment("simulate", tmp_path / "out", *flags)
    assert summary["results"][0] == written["results"][0]
    ours = [(row["node"], row["total_s"]) for row in rows if row["policy"] == "bfs"]
    assert ours == [(line["node"], float(line["total_s"])) for line in lines]
    assert list(rows[0]) == list(lines[0])
    with pytest.raises(BadInput, match="did you mean 'runs'"):
        fogwalk_emulator.simulate("walk", run=2)


@pytest.mark.parametrize("scenario", ["walk", "camera"])
def test_a_policy_s_fault_stops_either_engine_with_its_own_error(scenario):
    with pytest.raises(KeyError, match="missing"):
        fogwalk_emulator.simulate(scenario, policy=Broken, periods=1)
