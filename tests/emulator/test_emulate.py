"""The emulator end to end, on the process backend."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

import netem
from fogwalk_emulator.testbed import host, leftovers
from support import FOGWALK, experiment, fogwalk, need, results, wait_until

TRACE = """time,bssid,ssid,rssi
0,02:00:00:00:00:01,one,-50
1,02:00:00:00:00:02,two,-50
10,02:00:00:00:00:02,two,-50
11,02:00:00:00:00:03,three,-50
20,02:00:00:00:00:04,faint,-90
"""
SMALL = ["--periods=2", "--tasks-per-period=8", "--scale=0.02"]
SMALL += ["--set=walk.visible=3", "--set=walk.new=1"]
LONG = "x" * 39


def scenario(tmp_path, text):
    (tmp_path / "scenario.toml").write_text(text)
    return tmp_path / "scenario.toml"


def kind(links):
    need(links == "relay" or host.shaping().tc is None, "tc")
    return f"--links={links}"


@pytest.mark.parametrize("links", ["tc", "relay"])
def test_a_walk_runs_on_visible_nodes_in_the_simulator_s_world(tmp_path, home, links):
    (tmp_path / "walk.csv").write_text(TRACE)
    trace = [tmp_path / "walk.csv", "--period=10s", "--min-rssi=-60"]
    flags = ["--trace", *trace, "--policy=bfs", "--policy=agfs", "--tasks-per-period=4"]
    flags += ["--scale=0.02", "--runs=2"]
    summary, rows = experiment("emulate", tmp_path / "real", *flags, kind(links))
    periods = json.loads(fogwalk("trace", "show", *trace, "--json").stdout)["periods"]
    assert (summary["backend"], summary["links"], summary["complete"]) == ("process", links, True)
    assert [(r["tasks"], r["failed"]) for r in summary["results"]] == [(24, 0), (24, 0)]
    assert all(row["node"] in (periods[int(row["period"])] or ["local"]) for row in rows)
    assert all(float(row["switch_s"]) > 0 for row in rows if row["switched"] == "1")
    assert not list(home.iterdir())
    replay = [f"--replay={tmp_path / 'real'}", f"--calibrate={tmp_path / 'real'}"]
    _, simulated = experiment("simulate", tmp_path / "model", *flags, *replay)
    measured_costs = {row["switch_s"] for row in rows}
    for real, model in zip(rows, simulated, strict=True):
        assert [real[key] for key in ("node", "switched", "rate_bps")] == [
            model[key] for key in ("node", "switched", "rate_bps")
        ]
        assert float(real["wait_s"]) >= float(model["wait_s"]) - 0.002
        assert model["switched"] == "0" or model["switch_s"] in measured_costs


def test_an_account_without_root_gets_tc_links(tmp_path, home, monkeypatch):
    need(host.shaping().tc is None, "tc")
    monkeypatch.setenv("FOGWALK_SCRATCH", str(home))
    # An unprivileged id that still owns the files, as it maps to ours.
    account = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
    command = [*account, *FOGWALK, "emulate", *SMALL, "--policy=agfs", "--no-report", "--json"]
    summary = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert (summary["links"], summary["results"][0]["failed"]) == ("tc", 0)


@pytest.mark.alone
@pytest.mark.parametrize("links", ["tc", "relay"])
def test_timed_periods_cut_a_link_under_a_task_and_long_names_both_start(tmp_path, links):
    text = f"""
        policies = ["fastest"]
        walk.period = "1 s"
        task = {{ service = "echo", input = "100 kB", rate = "4/s" }}
        link = {{ up = "2 Mbit/s", down = "8 Mbit/s" }}
        devices = [{{ local = false }}]
        nodes = [
            {{ name = "{LONG}a", periods = [0], wait_mean = "20 s" }},
            {{ name = "{LONG}b", periods = [1] }},
        ]
    """
    summary, rows = experiment("emulate", tmp_path / "out", scenario(tmp_path, text), kind(links))
    assert {(row["status"], row["node"]) for row in rows} == {("ok", f"{LONG}b")}
    assert {row["period"] for row in rows} == {"0", "1"}
    assert all(int(row["attempts"]) > 1 for row in rows if row["period"] == "0")
    assert min(float(row["upload_s"]) for row in rows) > 0.39
    assert min(float(row["download_s"]) for row in rows) > 0.09
    assert summary["results"][0]["runs"][0]["testbed"]["ledgers_agree"]


def test_a_crowd_bids_overflows_to_the_cloud_and_meets_background_load(tmp_path):
    flags = ["--bidder=offload", "--bidder=q-learning", "--periods=1", "--scale=0.05"]
    flags += ["--set=nodes.fog.background=4/s", "--set=nodes.cloud.link.delay=20ms"]
    summary, rows = experiment("emulate", tmp_path, "crowd", *flags)
    assert {row["status"] for row in rows} == {"ok"}
    assert {row["tier"] for row in rows} == {"device", "fog", "cloud"}
    assert len({row["device"] for row in rows}) == 10
    assert all(float(row["price"]) <= float(row["bid"]) for row in rows)
    for result in summary["results"]:
        assert result["runs"][0]["testbed"]["ledgers_agree"]
    offload = summary["results"][0]
    assert offload["runs"][0]["queues"]["fog"]["offered"] > offload["tasks"] + 100


@pytest.mark.alone
def test_under_faults_every_task_ends_once_with_the_right_result(tmp_path):
    summary, rows = experiment(
        "emulate", tmp_path, "faults", "--periods=1", "--set=walk.period=15s"
    )
    for device in {row["device"] for row in rows}:
        numbers = sorted(int(row["task"]) for row in rows if row["device"] == device)
        assert numbers == list(range(len(numbers)))
    assert {row["status"] for row in rows} <= {"ok", "worker_died", "node_lost"}
    assert all(int(row["attempts"]) > 1 for row in rows if row["status"] == "node_lost")
    assert any(int(row["attempts"]) > 1 for row in rows)
    testbed = summary["results"][0]["runs"][0]["testbed"]
    assert testbed["ledgers_agree"]
    assert sum(testbed["faults"].values()) >= 10


def test_a_scenario_s_own_events_happen(tmp_path):
    text = """
        policies = ["fastest"]
        walk.period = "3 s"
        task = { cycles = "100 M", rate = "10/s" }
        devices = [{ local = false }]
        nodes = [{ name = "fast", clock = "4 GHz" }, { name = "slow" }]
        events = [
            { at = "0.5 s", do = "kill", target = "broker", for = "0.5 s" },
            { at = "1.5 s", do = "kill", target = "fast" },
        ]
    """
    _, rows = experiment("emulate", tmp_path / "out", scenario(tmp_path, text))
    assert {row["status"] for row in rows} == {"ok"}
    assert {row["node"] for row in rows if float(row["start_s"]) < 1} == {"fast"}
    assert {row["node"] for row in rows if float(row["start_s"]) > 2} == {"slow"}


def started(out, *flags):
    """An emulation that is under way in its second run, and its processes."""
    flags = [*SMALL, "--policy=bfs", "--runs=3", "--no-report", *flags]
    front = subprocess.Popen([*FOGWALK, "emulate", *flags, "--out", out], start_new_session=True)
    tasks = out / "tasks.csv"

    def under_way():
        assert front.poll() is None
        return tasks.exists() and "bfs,offload,1," in tasks.read_text()

    wait_until(under_way, 120)
    hub = psutil.Process(front.pid).children()[0]
    return front, hub.environ()["FOGWALK_RUN"], flags


def test_ctrl_c_keeps_the_rows_leaves_nothing_and_can_be_resumed(tmp_path):
    front, run_id, flags = started(tmp_path, "--set=sweep.agfs.c=[1,2]", "--policy=agfs")
    os.killpg(front.pid, signal.SIGINT)
    assert front.wait() == 130
    assert not leftovers.processes(run_id)
    summary, before = results(tmp_path)
    assert not summary["complete"]
    assert len(before) > 32
    refused = fogwalk("emulate", *flags, "--seed=5", "--out", tmp_path, "--resume", status=2)
    assert "cannot resume" in refused.stderr
    summary, after = experiment("emulate", tmp_path, *flags, "--resume")
    assert after[:32] == before[:32]
    assert [(r["variant"], r["tasks"]) for r in summary["results"]] == [
        (f"agfs.c={c}", 48) for c in (1, 1, 2, 2)
    ]
    assert (
        len({(r["variant"], r["policy"], r["run"], r["task"]) for r in after}) == len(after) == 192
    )


@pytest.mark.parametrize("then", [["clean"], ["emulate", *SMALL, "--policy=bfs", "--no-report"]])
def test_after_sigkill_nothing_of_the_run_remains_and_another_is_untouched(tmp_path, then):
    bystander, _, _ = started(tmp_path / "other", "--runs=6")
    front, run_id, _ = started(tmp_path / "out")
    # Frozen processes cannot notice that the front has gone, so they have to be found.
    for process in leftovers.processes(run_id):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.suspend()
    front.kill()
    front.wait()
    assert leftovers.processes(run_id)
    fogwalk(*then, cwd=tmp_path)
    assert not leftovers.processes(run_id)
    assert len(results(tmp_path / "out")[1]) > 16
    assert bystander.wait() == 0


def test_what_cannot_be_enforced_stops_the_run(tmp_path):
    lossy = fogwalk("emulate", "--links=relay", "--set=link.loss=1%", status=1, cwd=tmp_path)
    assert "link.loss needs tc links with netem" in lossy.stderr
    assert (
        "fogwalk simulate" in fogwalk("emulate", "--policy=oracle", status=2, cwd=tmp_path).stderr
    )
    assert "core" in fogwalk("emulate", "--set=core=1GHz", status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_a_run_that_is_short_of_cpu_says_so(tmp_path):
    text = """
        core = "3 GHz"
        walk.tasks_per_period = 2
        task.cycles = "600 M"
        nodes = [{ name = "node", slots = 64, queue_limit = 64 }]
    """
    text += f"devices = [{{ count = {3 * os.cpu_count()} }}]"
    summary, _ = experiment("emulate", tmp_path / "out", scenario(tmp_path, text))
    assert any("short of CPU" in warning for warning in summary["warnings"])


def test_a_scenario_with_delay_and_loss_runs_on_netem(tmp_path):
    need(netem.available(), "netem, or Debian's user-mode-linux")
    flags = ["--policy=agfs", "--periods=1", "--tasks-per-period=4", "--set=task.cycles=1M"]
    flags += ["--set=link.delay=20ms", "--set=link.loss=1%", "--no-report", "--out", tmp_path]
    netem.run(sys.executable, "-m", "fogwalk", "emulate", "testbed", *flags)
    summary, rows = results(tmp_path)
    assert summary["links"] == "tc"
    assert {row["status"] for row in rows} == {"ok"}
    # The latency counts in other_s, and in upload_s only where TCP had to wait for it.
    assert min(float(row["upload_s"]) + float(row["other_s"]) for row in rows) > 0.04


def test_check_and_switch_cost():
    assert json.loads(fogwalk("check", "--json").stdout)["relay links"]["ok"]
    costs = json.loads(fogwalk("switch-cost", "--switches=3", "--json").stdout)
    assert (costs["cold"]["switches"], costs["cold"]["from_pool"]) == (3, 0)
    assert costs["warm"]["from_pool"] == 3
    assert costs["cold"]["parts"]["start_s"] > costs["warm"]["parts"]["start_s"] == 0
    assert costs["cold"]["p95_s"] >= costs["cold"]["p50_s"] > 0
