import contextlib
import math
import statistics

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fogwalk.config.schema import validated
from fogwalk.errors import BadInput
from fogwalk_emulator import simulate
from fogwalk_emulator.results.recording import open_world
from fogwalk_emulator.world import waits
from fogwalk_emulator.world.scenario import Scenario, built_in_names, load_variants
from support import fogwalk

SAMPLE = """description = "Café walk"
policies = ["agfs", "bfs"]
[link]
rate = "20 Mbit/s"
delay = "5 ms"
[[nodes]]
name = "fog"
count = 2
parent = "cloud"
link = { down = "1 MB/s" }
[[nodes]]
name = "cloud"
[[devices]]
per = "fog"
"""


def worlds(path, text, **overrides):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    variants = load_variants(str(path), overrides)
    return [open_world(v.scenario) for v in variants]


@pytest.mark.parametrize("name", built_in_names())
def test_a_built_in_scenario_loads_and_reads_back_as_it_is_recorded(name):
    scenario = load_variants(name)[0].scenario
    assert validated(Scenario, scenario.as_written(), "").as_written() == scenario.as_written()
    assert open_world(scenario).nodes


def test_groups_links_and_who_sees_whom(tmp_path):
    (world,) = worlds(tmp_path / "s.toml", SAMPLE)
    assert list(world.nodes) == ["fog-1", "fog-2", "cloud"]
    assert {name: list(world.scan(name, 0)) for name in world.devices} == {
        "device-fog-1": ["fog-1"],
        "device-fog-2": ["fog-2"],
    }
    assert world.link_at("device-fog-1", "fog-1", 0)[:3] == (20e6, 8e6, 0.005)


def test_a_node_s_link_can_clear_a_shared_delay(tmp_path):
    (world,) = worlds(tmp_path / "s.toml", SAMPLE.replace('down = "1 MB/s"', 'delay = "0 ms"'))
    assert world.link_at("device-fog-1", "fog-1", 0).delay_s == 0
    assert world.link_at("fog-1", "cloud", 0).delay_s == 0.005


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_scenario_reads_the_same_however_windows_saved_it(tmp_path, encoding):
    (plain,) = worlds(tmp_path / "s.toml", SAMPLE)
    (saved,) = worlds(tmp_path / "s.toml", SAMPLE.replace("\n", "\r\n").encode(encoding))
    assert saved.scenario == plain.scenario


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[link]\nrate = "0 Mbit/s"', "link.rate: '0 Mbit/s' is out of range"),
        ('[link]\nrate = "-5 Mbit/s"', "link.rate: .* out of range"),
        ('[link]\nrate = "9000 Tbit/s"', "link.rate: .* out of range"),
        ("[link]\nrate = 20", "link.rate: 20 has no unit"),
        ("[link]\nrate = 20 Mbit/s", "line 2.*plain quotes"),
        ("runs =\xa02", r"in 'runs =\\xa02'; use plain spaces"),
        ("", "sets nothing"),
        ('[link]\nrat = "1 Mbit/s"', "link.rat: unknown key; did you mean 'rate'"),
        ('[link]\njitter = "5 ms"', "jitter is more than delay"),
        ('[[nodes]]\nname = "a"\nlink = { dealy = "1 ms" }', r"nodes\[0\].link.dealy: .*'delay'"),
        ('[[nodes]]\nname = "=cmd()"', "not a valid name"),
        ('[[nodes]]\nname = "a"\n[[nodes]]\nname = "a"', "'a' is taken"),
        ('[[nodes]]\nname = "a"\nparent = "a"', "a loop"),
        ('[[nodes]]\nname = "a"\nslots = true', "slots"),
        ('[services.s]\nfunction = "m:f"\nmemroy = "1 GB"', "did you mean 'memory'"),
        ('[[events]]\nat = "1 s"\ndo = "kill"\ntarget = "nobody"', "events.target"),
        ('policies = ["agfs,d=1"]', "it takes c"),
        (
            'link.rate = "1 Mbit/s"\naccess_points.rate_from_signal = true',
            "link.rate and .*_signal",
        ),
        ('link = { rate = "1 Mbit/s", radio = "wifi" }', "link.rate and link.radio"),
        ('link = { rate = "1 Mbit/s", trace = "r.up" }', "link.rate and link.trace"),
        ('walk.sites = 3\nnodes = [{ name = "a" }]', r"walk.sites and \[\[nodes"),
        ('walk.routes = "r.csv"', "needs walk.sites"),
        ('walk = { tasks_per_period = 5, roam = "1 s" }', "walk.roam has no effect"),
        ('walk = { sites = 3, speed = ["1 m/s", 5] }', "5 is not a speed"),
        ('task = { rate = "1/s", every = "1 s" }', "task.rate and task.every"),
        ('task = { service = "echo", output = "1 kB" }', "task.output has no effect"),
        ('task = { stream = true, state = "1 kB" }', "task.stream skips"),
        ('task.files = "absent/*.jpg"', "no file matches"),
        ('tasks = [{ share = 1 }, { name = "b" }]', "give a share to every kind"),
        ('tasks = [{ rate = "1/s" }, { name = "b" }]', "give every kind a rate"),
        ('tasks = [{ share = 1, rate = "1/s" }, { share = 1, rate = "2/s" }]', "one flow"),
        ("walk = { periods = 9000, visible = 900, new = 900 }", "limit of 200,000 access points"),
        ('walk = { sites = 1, periods = 9000, period = "700 h" }', "limit of 5,000,000 points"),
        (
            'walk.periods = 99_000\nnodes = [{ name = "n", count = 200 }]',
            "fewer and longer periods",
        ),
        ('task.input = "1 kB"\ntasks = [{ input = "2 kB" }]', "every kind has its own"),
        ('nodes = [{ name = "a", drift = 1 }]', "nodes.a.drift has no effect"),
        ('link = { radio = "wifi", up = "2 Mbps", down = "3 Mbps" }', "radio and link.up with"),
        ("walk = { sites = 3, visible = 5 }", "walk.sites and walk.visible"),
        ("format = 2", "format"),
        ("[sweep]\nruns = 3", "sweep.runs: give a list"),
        ('[sweep]\nswitch_cost = ["1 s", 5]', r"switch_cost=5\): switch_cost: 5 has no unit"),
        ("x = " + "[" * 5000, "nested|not valid"),
        ("#" * 2**21, "limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_key_or_value_is_named(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause):
        worlds(tmp_path / "s.toml", text)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.integers(0, len(SAMPLE)), st.integers(0, 12), st.text('[]{}"=.,-019 \nnodes', max_size=6))
def test_a_damaged_scenario_loads_or_is_bad_input(tmp_path, at, cut, noise):
    for text in (SAMPLE[:at], SAMPLE[:at] + noise + SAMPLE[at + cut :]):
        with contextlib.suppress(BadInput):
            assert worlds(tmp_path / "s.toml", text, **{"walk.periods": 1})[0].devices


def test_a_sweep_labels_each_variant_and_a_flag_pins_a_key(tmp_path):
    path = tmp_path / "s.toml"
    path.write_text(SAMPLE + "[sweep]\nagfs.c = [1, 3]\nnodes.fog.slots = [1, 2]\n")
    variants = load_variants(str(path))
    assert variants[-1].label == "agfs.c=3; nodes.fog.slots=2"
    assert variants[-1].scenario.policies == ["agfs,c=3", "bfs"]
    assert [v.scenario.nodes[0].slots for v in variants] == [1, 2, 1, 2]
    assert len(load_variants(str(path), {"nodes.fog.slots": 4})) == 2


def test_scale_shrinks_the_workload_and_not_the_links(tmp_path):
    text = "[walk]\nperiods = 2"
    (full,), (small,) = (worlds(tmp_path / "s.toml", text, scale=scale) for scale in (1, 0.1))
    name, (kind,) = next(iter(full.nodes)), small.kinds
    assert (kind.cycles, kind.input_bits, small.period_s) == pytest.approx((264e6, 1e5, 6))
    assert small.nodes[name].wait_mean_s == pytest.approx(full.nodes[name].wait_mean_s / 10)
    assert small.links_at("device", 0) == full.links_at("device", 0)


def test_signal_can_set_the_rate(tmp_path):
    (tmp_path / "t.csv").write_text("time,bssid,rssi\n0,020000000001,-40\n60,020000000001,-85\n")
    text = '[walk]\ntrace = "t.csv"\n[access_points]\nrate_from_signal = true'
    (world,) = worlds(tmp_path / "s.toml", text)
    rates = [world.link_at("device", "02:00:00:00:00:01", at_s).up_bps for at_s in (0, 60)]
    assert rates == pytest.approx([378.6e6, 81.4e6], rel=0.01)


def test_the_expected_wait_is_the_mean_of_the_clipped_draws(tmp_path):
    text = '[[nodes]]\nname = "a"\nwait_mean = "0.1 s"\nwait_spread = "0.4 s"'
    node = worlds(tmp_path / "s.toml", text)[0].nodes["a"]
    draws = [waits.wait_s(node, n, 1, waits.luck(0, "d", n)) for n in range(20_000)]
    assert min(draws) == 0
    assert sum(draws) / len(draws) == pytest.approx(waits.mean_wait_s(node, 0, 1), rel=0.03)


@pytest.mark.parametrize("shape", ["lognormal", "pareto"])
def test_a_heavy_tail_keeps_the_mean_and_is_each_node_s_own(tmp_path, shape):
    node = (
        f'name = "n", count = 2, wait_mean = "1 s", wait_spread = "0.5 s", wait_shape = "{shape}"'
    )
    one, other = worlds(tmp_path / "s.toml", f"nodes = [{{ {node} }}]")[0].nodes.values()
    lucks = [waits.luck(0, "d", number) for number in range(20_000)]
    ours, theirs = ([waits.wait_s(each, 0, 1, luck) for luck in lucks] for each in (one, other))
    assert statistics.fmean(ours) == pytest.approx(waits.mean_wait_s(one, 0, 1), rel=0.02)
    assert statistics.stdev(ours) == pytest.approx(0.5, rel=0.2)
    assert max(ours) > 1 + 8 * 0.5 and abs(statistics.correlation(ours, theirs)) < 0.05


def test_drift_wanders_slowly_around_the_stated_mean(tmp_path):
    text = 'nodes = [{ name = "a", wait_mean = "1 s", drift = 0.5, drift_tasks = 20 }]'
    node = worlds(tmp_path / "s.toml", text)[0].nodes["a"]
    means = [waits.mean_wait_s(node, number, 1) for number in range(40_000)]
    assert means[:50] == [waits.wait_s(node, number, 1, 0) for number in range(50)]
    logs = list(map(math.log, means))
    assert (statistics.fmean(means), statistics.stdev(logs)) == pytest.approx((1, 0.5), rel=0.05)
    assert statistics.correlation(logs[1:], logs[:-1]) > 0.99
    assert abs(statistics.correlation(logs[40:], logs[:-40])) < 0.1


def test_keys_and_labels_stay_text(tmp_path):
    (tmp_path / "s.toml").write_text('[sweep]\ndescription = ["a\\n\\u001b[2Jb"]')
    assert load_variants(str(tmp_path / "s.toml"))[0].label.isprintable()
    (tmp_path / "s.toml").write_text('"a\\n\\u001b[2J" = 1')
    assert fogwalk("simulate", tmp_path / "s.toml", status=2).stderr.rstrip("\n").isprintable()


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("", "walk.min_rssi", -60),
        ("", "walk.hold", "5 min"),
        ('walk.trace = "t.csv"', "walk.visible", 5),
        ('link = { up = "2 Mbps", down = "3 Mbps" }', "link.rate", "1 Mbps"),
        ('link = { up = "2 Mbps", down = "3 Mbps" }', "access_points.rate_from_signal", True),
        ('nodes = [{ name = "a" }]', "access_points.slots", 2),
    ],
)
def test_a_key_that_0_1_0_ignored_changes_nothing_and_is_named(tmp_path, text, key, value):
    (tmp_path / "t.csv").write_text("time,bssid,rssi\n0,020000000001,-70\n")
    (path := tmp_path / "s.toml").write_text(f"format = 1\n{text}")
    clean, noted = (
        simulate(path, periods=1, tasks_per_period=5, set=keys) for keys in ({}, {key: value})
    )
    assert noted.rows == clean.rows and not clean.summary["warnings"]
    (warning,) = noted.summary["warnings"]
    assert warning.startswith(f"{key} has no effect")
