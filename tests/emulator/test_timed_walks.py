"""Emulated walks whose clock never waits, and the kinds of task that they carry."""

from statistics import mode
from types import SimpleNamespace

import pytest

from fogwalk.errors import FogwalkError
from fogwalk.workers.program.burn import burn
from fogwalk_emulator.results.recording import open_world
from fogwalk_emulator.testbed import host, walk
from fogwalk_emulator.testbed.members.tasks import Tasks
from fogwalk_emulator.testbed.plan import core_hz
from fogwalk_emulator.world.scenario import load_variants
from support import experiment, need

NEAR, FAR = "02:00:00:00:00:01", "02:00:00:00:00:02"
NO_WAIT = 'access_points = { clock = ["3 GHz"], wait_mean = ["0 s", "0 s"], wait_spread = ["0 s"] }'
STRONGEST = """
from fogwalk.selection import Policy
class Strongest(Policy):
    def choose(self, nodes, task, now):
        return max(nodes, key=lambda node: node.rssi_dbm)
"""


def emulate(folder, scenario, *flags, **files):
    """A file's name has an underscore for its dot."""
    for name, text in {"scenario_toml": scenario, "mine_py": STRONGEST, **files}.items():
        (folder / name.replace("_", ".")).write_text(text)
    summary, rows = experiment("emulate", folder / "out", folder / "scenario.toml", *flags)
    return summary["results"][0]["runs"][0]["testbed"], rows


def started(rows, from_s, until_s):
    return [row for row in rows if from_s < float(row["start_s"]) < until_s]


def world_of(source, **overrides):
    return open_world(load_variants(str(source), overrides)[0].scenario)


@pytest.mark.parametrize("links", ["tc", "relay"])
def test_a_link_dies_on_time_the_device_hears_later_and_a_copy_answers(tmp_path, links):
    need(links == "relay" or host.shaping().tc is None, "tc")
    scenario = f"""
        policies = ["./mine.py:Strongest"]
        keep_sessions = true
        warm = true
        walk = {{ trace = "walk.csv", period = "1 s", hold = "0 s", scan_every = "7 s" }}
        task = {{ input = "20 kB", cycles = "15 M", every = "0.1 s", deadline = "0.6 s" }}
        link.radio = "wifi"
        devices = [{{ local = false }}]
        {NO_WAIT}
        sweep.task.repeatable = [true, false]
    """
    lines = [f"{at_s},{NEAR},-50" for at_s in (0, 1)]
    lines += [f"{at_s},{FAR},-75" for at_s in (0, 1, 2, 3, 4, 4.9)]
    trace = "\n".join(["time,bssid,rssi", *lines])
    facts, rows = emulate(tmp_path, scenario, f"--links={links}", walk_csv=trace)
    copied, alone = (
        [r for r in rows if word in r["variant"].lower()] for word in ("true", "false")
    )
    assert len(copied) == len(alone) > 45
    assert facts["clock_s"] == pytest.approx(5, abs=0.3)
    # A busy host can put the near node in doubt for a moment, and a task then goes to the far one.
    assert mode(row["node"] for row in started(alone, 0, 1.8)) == NEAR
    assert ("ok", NEAR) in {(row["status"], row["node"]) for row in started(alone, 1.5, 1.8)}
    # The link is gone from 2 s, and the scan at 3.5 s is the first to show it.
    assert ("deadline", NEAR) in {(row["status"], row["node"]) for row in started(alone, 1.9, 3)}
    assert {(row["status"], row["node"]) for row in started(copied, 2.05, 5)} == {("ok", FAR)}
    assert any(row["late_copies"] == "1" for row in started(copied, 1.9, 3))
    assert {(row["status"], row["node"]) for row in started(alone, 3.7, 5)} == {("ok", FAR)}


def test_each_device_walks_alone_and_a_slow_one_drags_down_another_s_air(tmp_path):
    scenario = f"""
        keep_sessions = true
        walk = {{ trace = "walk.csv", period = "2 s" }}
        task = {{ input = "200 kB", cycles = "1 M" }}
        link.radio = "wifi"
        devices = [{{ local = false }}]
        {NO_WAIT}
    """
    walks = {"slow": (NEAR, -82), "dragged": (NEAR, -50), "free": (FAR, -50)}
    lines = [f"{n},{at_s},{ap},{rssi}" for n, (ap, rssi) in walks.items() for at_s in (0, 1.9)]
    _, rows = emulate(tmp_path, scenario, walk_csv="\n".join(["device,time,bssid,rssi", *lines]))
    assert {(row["device"], row["node"]) for row in rows} == {(n, w[0]) for n, w in walks.items()}
    done = {name: sum(row["device"] == name for row in rows) for name in walks}
    assert done["free"] > 2 * done["dragged"]
    assert done["dragged"] < 2 * done["slow"]


@pytest.mark.alone
def test_nodes_too_many_to_start_at_once_start_ahead_of_need(tmp_path):
    scenario = f"""
        policies = ["./mine.py:Strongest"]
        walk = {{ trace = "walk.csv", period = "1 s", hold = "0 s" }}
        task = {{ service = "echo", input = "1 kB", every = "0.25 s" }}
        devices = [{{ local = false }}]
        {NO_WAIT}
    """
    each = walk.NODES_AT_ONCE // 12 + 1
    heard = [(at_s, n) for at_s in range(12) for n in range(each)]
    lines = [f"{at_s},02:00:00:00:{at_s:02x}:{n:02x},{-50 - n}" for at_s, n in heard]
    facts, rows = emulate(tmp_path, scenario, walk_csv="\n".join(["time,bssid,rssi", *lines]))
    assert {row["status"] for row in rows} == {"ok"}
    assert len({row["node"] for row in rows}) >= 11
    assert facts["late_nodes"] == 0


def test_a_roam_and_a_recorded_gap_hold_tasks_until_they_end(tmp_path):
    scenario = f"""
        policies = ["./mine.py:Strongest"]
        keep_sessions = true
        walk = {{ trace = "walk.csv", period = "1 s", hold = "0 s", roam = "0.6 s" }}
        task = {{ service = "echo", input = "1 kB", every = "0.1 s" }}
        link.trace = "rates.csv"
        devices = [{{ local = false }}]
        {NO_WAIT}
    """
    lines = [f"0,{NEAR},-50", *(f"{at_s},{FAR},-50" for at_s in (1, 2, 3, 3.9))]
    rates = "time,rate\n0,5 Mbit/s\n3,0 Mbit/s\n3.5,5 Mbit/s\n9,5 Mbit/s"
    trace = "\n".join(["time,bssid,rssi", *lines])
    _, rows = emulate(tmp_path, scenario, walk_csv=trace, rates_csv=rates)
    assert {row["status"] for row in rows} == {"ok"}
    for from_s, until_s in ((1, 1.6), (3, 3.5)):
        held = started(rows, from_s + 0.1, until_s - 0.1)
        assert min(float(row["start_s"]) + float(row["total_s"]) for row in held) > until_s - 0.02


def test_kinds_of_task_bring_real_files_outputs_and_state(tmp_path):
    scenario = """
        keep_sessions = true
        warm = true
        walk = { period = "2 s", periods = 2 }
        link.rate = "20 Mbit/s"
        devices = [{ local = false }]
        nodes = [{ name = "a", periods = [0] }, { name = "b", periods = [1] }]
        services.words.function = "words.py:double"
        tasks = [
            { name = "own", service = "words", files = "*.txt", every = "0.3 s" },
            { name = "big", input = "1 kB", cycles = "3 M", output = "100 kB", every = "0.3 s" },
            { name = "kept", input = "1 kB", cycles = "3 M", state = "50 kB", every = "0.3 s" },
        ]
    """
    service = "def double(text):\n    assert text.startswith(b'real')\n    return 2 * text"
    _, rows = emulate(tmp_path, scenario, words_py=service, one_txt="real", two_txt="really")
    assert {row["status"] for row in rows} == {"ok"}
    own, big, kept = ([row for row in rows if row["kind"] == k] for k in ("own", "big", "kept"))
    assert {row["input_bits"] for row in own} == {"32", "48"}
    assert {row["output_bits"] for row in big} == {"800000"}
    assert min(float(row["total_s"]) for row in big) > 0.04
    assert {row["node"] for row in kept} == {"a", "b"}


def test_a_wrong_burn_is_caught_at_once_if_small_and_by_sample_if_large():
    world = world_of("walk", **{"task.input": "100 B", "task.cycles": "1 M"})
    (_, arrival), *_ = world.schedule("device").period(1, 0, float)
    for rounds in (500, 5000):
        tasks = Tasks(world.kinds, 0, rounds / 1e6)
        payload = tasks.input(arrival)
        assert tasks.seems_right(arrival, payload, burn(payload, rounds), "good")
        assert not tasks.seems_right(arrival, payload, burn(payload, rounds // 2), "lazy")
        assert tasks.seems_right(arrival, payload, burn(b"", rounds), "bad") == (rounds == 5000)
    with pytest.raises(FogwalkError, match="bad gave a wrong result for task 0"):
        tasks.check_sample(60)


def test_a_node_s_speed_for_one_s_own_service_does_not_depend_on_the_others(tmp_path):
    path, cores_hz = tmp_path / "own.toml", set()
    for more in ("", ', { name = "idle", clock = "8 GHz" }'):
        own = 'task.service = "own"\nservices.own.function = "zlib:compress"\n'
        path.write_text(own + f'nodes = [{{ name = "a" }}{more}]')
        cores_hz.add(core_hz(world_of(path)))
    assert len(cores_hz) == 1


def test_a_world_too_large_for_the_host_or_for_tc_is_known_before_it_starts(tmp_path, monkeypatch):
    (path := tmp_path / "big.toml").write_text(
        'devices = [{ count = 100 }]\nnodes = [{ name = "node", count = 30 }]'
    )
    worlds = [world_of(path)]
    assert host.pick_links(worlds, "process", "auto") == (
        "relay",
        "3,000 links are over tc's limit of 2,000",
    )
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**30))
    with pytest.raises(FogwalkError, match="130 devices and nodes need about"):
        host.check(worlds, "process", None)
