"""Who hears whom and when, on what link, and the tasks that they make."""

import math
from collections import Counter
from itertools import islice, pairwise

import pytest

from fogwalk.dispatch import Receipt
from fogwalk.errors import BadInput
from fogwalk_emulator.results.recording import open_world, row_of, walk_record
from fogwalk_emulator.world import wifi, workload
from fogwalk_emulator.world.scenario import load_variants
from fogwalk_emulator.world.world import World

A, B = "02:00:00:00:00:0a", "02:00:00:00:00:0b"
WIFI = 'link = { radio = "wifi" }\n'
STREET = {"s.csv": "name,x,y\nwest,0,0\neast,1000,0\n", "r.csv": "time,x,y\n0,0,0\n100,1000,0\n"}


@pytest.fixture
def world_of(tmp_path):
    def world_of(text, files=None):
        for name, content in {"s.toml": text, **(files or {})}.items():
            (tmp_path / name).write_text(content)
        return open_world(load_variants(str(tmp_path / "s.toml"))[0].scenario)

    return world_of


def test_a_link_dies_at_its_true_time_and_the_device_hears_at_its_next_scan(world_of):
    log = f"time,bssid,rssi\n0,{A},-60\n0,{B},-83\n2,{A},-80\n4,{B},-70\n5.5,{B},-70\n"
    walk = 'walk = { trace = "t.csv", period = "2 s", scan_every = "2 s" }'
    world = world_of(WIFI + walk, {"t.csv": log})
    assert world.length_s == 5.5
    assert [(at_s, list(links)) for at_s, links in world.changes("device")] == [
        (0, [A]),
        (2, [A]),
        (4, [B]),
    ]
    assert world.link_at("device", A, 3.99).up_bps == wifi.goodput_bps(-80)
    assert world.link_at("device", A, 4) is None
    assert list(world.scans("device")) == [0, 1, 3, 5]
    assert walk_record(world)["source"] == "t.csv (table)" and not walk_record(world)["generated"]


def test_wifi_s_goodput_is_that_of_an_independent_simulator():
    """ns-3 3.37, with TCP uploads on 802.11n at 20 MHz and no aggregation."""
    for rssi_dbm, mbps in ((-82, 4.98), (-77, 12.4), (-70, 19.4), (-64, 25.1)):
        assert wifi.goodput_bps(rssi_dbm) == pytest.approx(mbps * 1e6, rel=0.05)
    assert 10 * wifi.shared_bps([wifi.goodput_bps(-50)] * 10) == pytest.approx(24.4e6, rel=0.05)


def test_each_device_of_a_log_has_its_own_walk_and_makes_tasks_only_on_it(world_of):
    log = f"time,device,bssid\n0,Cart 1,{A}\n25,Cart 1,{A}\n10,7,{B}\n19,7,{B}\n"
    text = 'walk = { trace = "t.csv", period = "10 s" }\ntask = { every = "1 s" }\n'
    world = world_of(text, {"t.csv": log})
    assert {name: list(world.scan(name, 10)) for name in world.devices} == {
        "Cart-1": [],
        "device-7": [B],
    }
    due_s = [at_s for at_s, task in world.schedule("device-7").period(0, 25, float) if task]
    assert len(due_s) == 10 and due_s[0] >= 10 and due_s[-1] < 20
    named = world_of(text + 'devices = [{ name = "device-7" }]')
    assert list(named.scan("device-7", 10)) == [B]
    with pytest.raises(BadInput, match="3 devices, but 2 walks"):
        world_of(text + "devices = [{ count = 3 }]")


def test_on_a_route_the_rate_falls_with_distance_until_there_is_no_link(world_of):
    world = world_of(WIFI + 'walk = { sites = "s.csv", routes = "r.csv" }', STREET)
    (device,) = world.devices
    assert (world.length_s, world.position(device, 25)) == (100, (250, 0))
    west = [(at_s, links.get("west")) for at_s, links in world.changes(device)]
    rates_bps = [link.up_bps for _, link in west if link]
    assert len(rates_bps) == 8 and rates_bps == sorted(rates_bps, reverse=True)
    # -82 dBm is 400 m away.
    assert next(at_s for at_s, link in west if not link) == pytest.approx(40.2, abs=0.2)


@pytest.mark.parametrize("radio", ["wifi", "paper"])
def test_a_link_never_changes_before_the_time_that_the_world_gives(world_of, radio):
    walk = 'walk = { sites = 6, speed = ["5 m/s", "30 m/s"], periods = 1, roam = "0.25 s" }'
    world = world_of(f'link = {{ radio = "{radio}" }}\n{walk}')
    for node in world.nodes:
        link, until_s = None, 0.0
        for at_s in (step / 20 for step in range(1200)):
            if at_s >= until_s - 1e-9:
                link = world.link_at("device", node, at_s)
                until_s = world.next_change_s("device", node, at_s)
            assert world.link_at("device", node, at_s) == link and until_s > at_s


def test_a_roam_blacks_out_every_link_for_its_time(world_of):
    walk = 'walk = { sites = "s.csv", routes = "r.csv", min_rssi = -95, roam = "300 ms" }'
    world = world_of(walk, STREET)
    (device,) = world.devices
    changes = list(world.changes(device))
    out = [(at_s, after_s) for (at_s, links), (after_s, _) in pairwise(changes) if not links]
    # The eastern site is 6 dB stronger from 598 m on, and the next scan is at 61 s.
    assert out == [(61, pytest.approx(61.3))]


def test_the_seed_picks_the_nodes_and_the_random_routes(world_of):
    world = world_of("walk = { sites = 40, nodes = 5 }\ndevices = [{ count = 2 }]")
    same, other = (World(world.scenario, world.sources, run) for run in (0, 1))
    assert len(world.nodes) == 5 and world.nodes == same.nodes
    assert world.nodes.keys() != other.nodes.keys()
    places = [each.position(name, 99) for each in (world, other) for name in world.devices]
    assert len(set(places)) == 4 and places[0] == same.position("device-1", 99)
    steps_m = [math.dist(*(world.position("device-1", t + n) for n in (0, 1))) for t in range(500)]
    assert max(steps_m) <= 2 and sorted(steps_m)[10] >= 1


def test_kinds_divide_a_flow_by_share_or_have_their_own(world_of, tmp_path):
    (tmp_path / "frames").mkdir()
    text = """
    task = { rate = "10/s", deadline = "2 s" }
    [[tasks]]
    share = "75%"
    output = "1 kB"
    [[tasks]]
    share = "25%"
    deadline = "9 s"
    [[tasks]]
    every = "200 ms"
    stream = true
    files = "frames"
    """
    kinds = world_of(text, {"frames/a": "x" * 10, "frames/b": "x" * 30}).kinds
    assert [(k.deadline_s, k.repeatable) for k in kinds] == [(2, False), (9, False), (2, True)]
    tasks = list(islice(workload.arrivals(kinds, 0, "d"), 15_000))
    assert [task.number for task in tasks] == list(range(15_000))
    length_s, counts = sum(task.gap_s for task in tasks), Counter(task.kind for task in tasks)
    assert [counts[n] / length_s for n in range(3)] == pytest.approx([7.5, 2.5, 5], rel=0.05)
    assert [task.input_bits for task in tasks if task.kind == 2][:3] == [80, 240, 80]
    assert {task.output_bits for task in tasks if task.kind == 0} == {8000}


def test_a_frame_is_servable_if_an_idle_node_would_answer_in_time(world_of):
    log = f"time,bssid,rssi\n0,{A},-60\n60,{A},-81\n120,{A},-90\n"
    task = 'task = { input = "100 kB", cycles = "90 M", deadline = "100 ms" }\n'
    nodes = 'access_points = { wait_mean = ["0 s", "0 s"], wait_spread = ["0 s"] }\n'
    world = world_of(WIFI + task + nodes + 'walk.trace = "t.csv"', {"t.csv": log})
    frame = workload.typical(world.kinds)
    assert [world.servable("device", frame, at_s) for at_s in (0, 60, 120)] == [True, False, False]


def test_a_service_of_unknown_size_gets_no_regret_and_is_not_judged_servable(world_of):
    world = world_of('task = { service = "s", deadline = "1 s" }\nservices.s.function = "m:f"')
    task = next(workload.arrivals(world.kinds, 0, "device"))
    row = row_of(world, "device", task, 0, 0.0, "deadline", Receipt("", total_s=1))
    assert (row.cycles, row.regret_s, row.servable) == (0, None, None)
