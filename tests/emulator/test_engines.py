"""The simulator's two engines, against each other and against sums done by hand."""

import gc
import tracemalloc
from itertools import pairwise
from statistics import fmean

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from fogwalk.auction import BIDDERS
from fogwalk.selection import POLICIES
from fogwalk_emulator.results import Case, Tally
from fogwalk_emulator.results.recording import open_world
from fogwalk_emulator.results.rows import PARTS
from fogwalk_emulator.simulator import run_case, sequential, wires
from fogwalk_emulator.simulator.events import Simulation
from fogwalk_emulator.simulator.measured import Measured, Size
from fogwalk_emulator.simulator.run import Run
from fogwalk_emulator.world import wifi, workload
from fogwalk_emulator.world.scenario import load_variants

TWO_NODES = """
keep_sessions = true
switch_cost = "10 ms"
devices = [{ local = false }]
nodes = [{ name = "fast", clock = "4 GHz", periods = [0] }, { name = "slow", clock = "2 GHz" }]
[walk]
period = "4 s"
periods = 2
scan_every = "4 s"
[link]
rate = "40 Mbit/s"
[task]
input = "40 kB"
cycles = "80 M"
every = "50 ms"
"""


@pytest.fixture
def play(tmp_path):
    def play(scenario, policy="fastest", measured=None, **keys):
        if "\n" in scenario:
            (tmp_path / "s.toml").write_text(scenario)
            scenario = str(tmp_path / "s.toml")
        (variant,) = load_variants(scenario, {k.replace("__", "."): v for k, v in keys.items()})
        rows = []
        run_case(open_world(variant.scenario), Case(policy, "offload"), rows.append, measured)
        for row in rows:
            assert sum(getattr(row, part) for part in PARTS) == pytest.approx(row.total_s, abs=1e-9)
        return rows

    return play


KEYS = {
    "seed": st.integers(0, 999),
    "keep_sessions": st.booleans(),
    "switch_cost": st.sampled_from(["0 s", "70 ms", "2 s"]),
    "scale": st.sampled_from([0.01, 1]),
    "walk.seed": st.integers(0, 99),
    "walk.nodes": st.sampled_from([1, 3, 30]),
    "task.service": st.sampled_from(["burn", "echo"]),
    "task.input": st.sampled_from(["0 B", "3 kB", "2 MB"]),
    "task.spread": st.sampled_from(["fixed", "exponential"]),
    "task.urgent_share": st.just("30%"),
    "task.deadline": st.sampled_from(["1 s", "1 h"]),
    "link.radio": st.sampled_from(["paper", "wifi"]),
    "link.up": st.just("3 Mbit/s"),
    "link.delay": st.just("17 ms"),
    "access_points.slowdown": st.just(3),
    "access_points.overstating_share": st.just(0.4),
    "access_points.slots": st.just(2),
}


@settings(
    derandomize=True,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.fixed_dictionaries({}, optional=KEYS),
    st.sampled_from(sorted(POLICIES.built_in)),
    st.booleans(),
)
def test_the_plain_loop_gives_the_event_engine_s_rows(monkeypatch, keys, policy, calibrated):
    # The plain loop has no frames, and needs no least time to end a period.
    monkeypatch.setattr(wires, "HEADER_BITS", 0)
    monkeypatch.setattr(workload, "LEAST_TASK_S", 0)
    short = {"walk.periods": 5, "walk.tasks_per_period": 8, "walk.visible": 4, "walk.new": 2}
    world = open_world(load_variants("walk", short | keys)[0].scenario)
    measured = Measured([0.03, 0.2], [0.001, 0.004]) if calibrated else Measured()
    first, second = (Run(world, Case(policy, "offload"), measured, {}) for _ in range(2))
    assume(sequential.fits(first))
    plain, events = [], []
    sequential.play(first, plain.append)
    Simulation(second, events.append).play()
    assert len(plain) == len(events) == 40
    for one, other in zip(plain, events, strict=True):
        for name, ours, theirs in zip(one._fields, one, other, strict=True):
            # The event engine cuts a charge to whole millionths, as a ledger does.
            slack = 1.01e-6 if name == "charge" else 1e-9
            assert ours == theirs or ours == pytest.approx(theirs, rel=1e-9, abs=slack), name


MOVING = {
    "seed": st.integers(0, 999),
    "keep_sessions": st.booleans(),
    "walk.roam": st.sampled_from(["80 ms", "3 s"]),
    "link.delay": st.just("20 ms"),
    "link.shared": st.booleans(),
    "link.up": st.just("1 Mbit/s"),
    "access_points.queue_limit": st.just(2),
    "devices.device.local": st.just(True),
    "devices.device.budget": st.just(0.02),
    "tasks.map.deadline": st.just("50 s"),
    "tasks.map.state": st.sampled_from(["1 kB", "3 MB"]),
    "tasks.map.urgent_share": st.just("50%"),
    "tasks.detect.stream": st.just(True),
}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.fixed_dictionaries({}, optional=MOVING),
    st.sampled_from(["scout", "oracle", "random", "agfs"]),
    st.sampled_from(sorted(BIDDERS.built_in)),
)
def test_in_a_moving_world_every_task_ends_once_and_by_its_deadline(keys, policy, bidder):
    fast = {"walk.sites": 5, "walk.area": "700 m", "walk.speed": ["20 m/s", "60 m/s"]}
    fast |= {"walk.periods": 2, "devices.device.count": 3, "task.rate": "3/s"}
    world, rows = open_world(load_variants("city", fast | keys)[0].scenario), []
    run_case(world, Case(policy, bidder), rows.append)
    made = [
        (device, arrival.number)
        for device in world.devices
        for _, arrival in world.schedule(device).period(0, world.length_s, float)
        if arrival
    ]
    assert sorted((row.device, row.task) for row in rows) == made
    for row in rows:
        parts_s = [getattr(row, part) for part in PARTS]
        assert min(parts_s) > -1e-9 and sum(parts_s) == pytest.approx(row.total_s, abs=1e-6)
        assert row.total_s <= row.deadline_s + 1e-9


def test_an_upload_that_outlasts_the_deadline_fails_and_keeps_its_facts(play):
    keys = {"task__input": "10 MB", "link__rate": "1 Mbit/s", "walk__tasks_per_period": 2}
    for row in play("walk", walk__periods=1, **keys):
        assert (row.status, row.total_s, row.attempts) == ("deadline", pytest.approx(60), 1)
        assert row.node and row.rate_bps == 1e6 and row.regret_s is not None
        assert row.network_bits > 0 and row.device_j > 0


def test_under_load_the_oracle_knows_the_queues(play):
    load = {"walk__periods": 3, "walk__tasks_per_period": 0, "task__rate": "12/s"}
    delays_s = {
        policy: fmean(r.total_s for r in play("walk", policy, devices__device__local=False, **load))
        for policy in ("oracle", "scout", "least-loaded")
    }
    assert min(delays_s, key=delays_s.get) == "oracle"


def test_the_clock_never_waits_and_every_policy_meets_the_same_tasks(play, shared_traces):
    keys = {"walk__trace": str(shared_traces / "mall-walk.csv"), "task__every": "1 s"}
    slow, quick = (play("camera", policy, **keys) for policy in ("random", "oracle"))
    starts_s = sorted(row.start_s for row in slow)
    assert starts_s == sorted(row.start_s for row in quick)
    assert len(starts_s) in (483, 484) and 482.7 < starts_s[-1] < 483.75


def test_a_task_that_is_not_repeatable_moves_after_the_patience(play):
    rows = play(TWO_NODES)
    assert {row.status for row in rows} == {"ok"}
    assert not any(row.late_copies for row in rows)
    # The link dies at 4 s, and the scan at 6 s comes too late to matter.
    moved = [row for row in rows if row.attempts == 2]
    assert moved and {row.node for row in moved} == {"slow"}
    assert all(5.5 < row.start_s + row.stalled_s < 5.81 for row in moved)
    assert all(row.node == "slow" for row in rows if row.start_s > 4)


def test_a_stream_that_loses_its_node_is_answered_by_another(play):
    keys = {"task__stream": True, "task__deadline": "200 ms", "task__every": "66 ms"}
    rows = play(TWO_NODES, **keys)
    assert Tally().add(rows).figures()["longest_gap_s"] < 0.2
    assert 1 <= sum(row.late_copies for row in rows) <= 2
    assert {row.servable for row in rows} == {1}
    delivered = [row.task for row in rows if row.status == "ok"]
    assert delivered == sorted(delivered)
    without = play(TWO_NODES, task__repeatable=False, **keys)
    assert len([row for row in without if row.status == "ok"]) < len(delivered)


def test_a_slow_device_drags_down_the_others_at_its_access_point(play, tmp_path):
    rows = [f"0,{name},020000000001,{dbm}" for name, dbm in (("near", -50), ("far", -81))]
    (tmp_path / "t.csv").write_text("\n".join(["time,device,bssid,rssi", *rows]))
    text = """
    walk = { trace = "t.csv", period = "30 s" }
    link = { radio = "wifi" }
    task = { input = "1 MB", cycles = 1 }
    access_points = { slots = 2, wait_mean = ["0 s", "0 s"], wait_spread = ["0 s"] }
    """

    def rates_bps(**keys):
        rows = play(text, **keys)
        return [8e6 / fmean(r.upload_s for r in rows if r.device == d) for d in ("near", "far")]

    alone_bps = [wifi.goodput_bps(-50), wifi.goodput_bps(-81)]
    assert rates_bps(link__shared=False) == pytest.approx(alone_bps)
    assert rates_bps() == pytest.approx([wifi.shared_bps(alone_bps)] * 2, rel=0.02)


def test_an_upload_follows_a_recorded_rate_through_an_outage(play, tmp_path):
    (tmp_path / "r.csv").write_text("time,rate (Mbit/s)\n0,1\n1,0\n2,4\n")
    text = """
    switch_cost = "0 s"
    nodes = [{ name = "only" }]
    devices = [{ local = false }]
    walk = { period = "1 s" }
    link = { trace = "r.csv" }
    task = { input = "5.5 Mbit", cycles = 1 }
    """
    (row,) = play(text)
    # 1 Mbit, a second of nothing, 4 Mbit, and the rest as the recording starts again.
    assert (row.status, row.attempts, row.upload_s) == ("ok", 1, pytest.approx(3.5, abs=1e-3))


def test_an_urgent_task_overtakes_a_large_upload(play):
    text = """
    nodes = [{ name = "only", slots = 4 }]
    link = { rate = "4 Mbit/s" }
    walk = { period = "20 s" }
    [[tasks]]
    name = "large"
    input = "5 MB"
    every = "10 s"
    [[tasks]]
    name = "urgent"
    input = "1 kB"
    cycles = "3 M"
    urgent_share = 1
    every = "1 s"
    """
    rows = play(text)
    assert min(row.upload_s for row in rows if row.kind == "large") >= 10
    assert max(row.total_s for row in rows if row.kind == "urgent") < 0.11


def test_an_object_s_calls_run_in_order_and_its_state_is_carried_when_it_changes_node(play):
    small, large = (
        play(TWO_NODES, task__state=size, task__every="200 ms") for size in ("1 kB", "5 MB")
    )
    for rows in small, large:
        assert [(row.task, row.status) for row in rows] == [(n, "ok") for n in range(40)]
        assert [a.node for a, b in pairwise(rows) if a.node != b.node] == ["fast"]
    extra_bits = sum(b.network_bits - a.network_bits for a, b in zip(small, large, strict=True))
    assert extra_bits == 8 * (5_000_000 - 1000)
    assert max(r.total_s for r in large) - max(r.total_s for r in small) == pytest.approx(1, 0.01)


def test_an_object_moves_to_a_better_node_only_if_that_pays_for_its_state(play):
    keys = {"nodes__fast__periods": [1, 2, 3], "walk__periods": 4, "nodes__fast__clock": "8 GHz"}
    small, large = (play(TWO_NODES, task__state=size, **keys) for size in ("10 kB", "60 MB"))
    assert (small[0].node, small[-1].node) == ("slow", "fast")
    assert {row.node for row in large} == {"slow"}
    assert max(row.total_s for row in small) < 0.1


def test_your_own_service_takes_its_measured_sizes_and_traffic_counts_both_ways(play):
    text = TWO_NODES + 'service = "mine"\n[services.mine]\nfunction = "m:f"\n'
    measured = Measured([0.01], [0.002], {"mine": [Size(40e6, 800), Size(120e6, 8000)]})
    rows = play(text, measured=measured, walk__periods=1, task__cycles="")
    assert {(row.compute_s, row.output_bits) for row in rows} == {(0.01, 800), (0.03, 8000)}
    assert all(row.network_bits == row.input_bits + row.output_bits for row in rows)
    assert [row.other_s for row in rows] == pytest.approx([0.002] * len(rows))


def test_memory_does_not_grow_with_the_tasks_run():
    keys = {"devices.device.count": 4, "walk.sites": 4, "walk.area": "300 m", "walk.periods": 90}
    world, held = open_world(load_variants("city", keys)[0].scenario), []

    def sink(row):
        if row.task in (300, 800) and row.device == "device-1":
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        run_case(world, Case("strongest", "offload"), sink)
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 2000 * 50


@pytest.mark.parametrize(("first", "copy"), [("slow", "fast"), ("fast", "slow")])
def test_a_copy_s_session_outlasts_its_race_only_if_it_wins(play, first, copy):
    keys = {"keep_sessions": False, "task__repeatable": True}
    _, raced, after, *_ = play(
        TWO_NODES, f"racer:Racer,first={first},copy={copy}", walk__periods=1, **keys
    )
    assert (raced.node, raced.trial_copies, after.node) == ("fast", 1, copy)
    assert after.switch_s == pytest.approx(0.01 if copy == "slow" else 0)


@pytest.mark.parametrize("far", ['delay = "30 ms"', 'rate = "5 Mbit/s"'])
def test_scout_leaves_the_best_advert_for_a_node_with_a_better_link(play, far):
    scenario = f"""
        nodes = [{{ name = "far", clock = "4 GHz", link = {{ {far} }} }}, {{ name = "near" }}]
        walk = {{ periods = 1, tasks_per_period = 100 }}
        task = {{ input = "40 kB", cycles = "60 M" }}
        switch_cost = "30 ms"
    """
    first, *rest = (row.node for row in play(scenario, "scout"))
    assert first == "far" and rest.count("near") >= 97
