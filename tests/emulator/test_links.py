"""Links measured against what was asked. Finer accuracy is the benchmark's business."""

import json
import os
import socket
import statistics
import subprocess
import sys

import pytest

import netem
from fogwalk_emulator.testbed import host
from fogwalk_emulator.world import channel
from support import ROOT, need

CHECK = [sys.executable, str(ROOT / "tests" / "linkcheck.py")]


def measured(kind, *checks):
    need(kind == "relay" or host.shaping().tc is None, "tc")
    command = [*(host.namespace_command() if kind == "tc" else []), *CHECK, kind, *checks]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PATH": host.PATH}))


@pytest.mark.parametrize(
    ("distance_m", "loss_db", "rate_mbps"),
    [(10, 60.05, 424.7), (30, 69.59, 361.3), (40, 73.97, 332.3)],
)
def test_the_paper_s_channel(distance_m, loss_db, rate_mbps):
    assert channel.path_loss_db(distance_m) == pytest.approx(loss_db, abs=0.01)
    assert channel.rate_bps(channel.signal_dbm(distance_m)) / 1e6 == pytest.approx(
        rate_mbps, abs=0.1
    )


@pytest.mark.parametrize("kind", ["tc", "relay"])
def test_each_direction_keeps_its_rate_through_changes_and_a_cut_is_real(kind):
    found = measured(kind, "asymmetric", "changing", "cut")
    up_s, down_s = found["asymmetric"]
    assert 3.9 < up_s < 5
    assert 0.97 < down_s < 1.5
    assert 0.75 < found["changing"] < 1.05
    assert found["cut"] == [False, True, False]


@pytest.mark.alone
@pytest.mark.parametrize("kind", ["tc", "relay"])
def test_in_shared_air_a_slow_sender_drags_a_fast_one_down_until_it_stops(kind):
    fast, slow, alone = measured(kind, "shared")["shared"]
    assert 3.5e6 < fast < 4.2e6
    assert 3.5e6 < slow < 4.2e6
    assert 15e6 < alone < 20.1e6


def test_thousands_of_changes_hold_little_memory_and_the_last_one_counts():
    found = measured("tc", "churn")["churn"]
    assert found["mib"] < 8
    assert found["upload_s"] > 0.45


def test_a_refusal_by_ip_or_tc_is_named(tmp_path):
    need(host.shaping().tc is None, "tc")
    for program in ("tc", "ip"):
        (refuses := tmp_path / program).write_text("#!/bin/sh\necho not permitted >&2; exit 2")
        refuses.chmod(0o755)
        path = {"PATH": f"{tmp_path}:{host.PATH}"}
        command = [*host.namespace_command(), *CHECK, "tc"]
        done = subprocess.run(command, env=os.environ | path, capture_output=True, text=True)
        assert f"{program} failed: not permitted" in done.stderr
    assert host.try_shaping(["false"]).tc == "false exited with status 1"


def test_a_new_link_needs_no_probe_and_leaves_the_host_s_same_address_alone():
    with socket.create_server(("127.64.0.1", 0)) as ours:
        assert measured("tc", "first")["first"] == {"resent": 0, "neighbours": []}
        socket.create_connection(ours.getsockname(), 5).close()


@pytest.mark.alone
@pytest.mark.parametrize("kind", ["netem", "relay"])
def test_delay_jitter_and_loss(kind):
    checks = ["delay", "jitter", "long_and_fat"]
    if kind == "netem":
        need(netem.available(), "netem, or Debian's user-mode-linux")
        found = json.loads(netem.run(*CHECK, "tc", *checks, "loss"))
        assert found["loss"] == pytest.approx(0.1, abs=0.025)
        assert found["jitter"]["out_of_order"] == 0
    else:
        found = measured("relay", *checks)
    for asked, measured_s in found["delay"].items():
        assert measured_s == pytest.approx(float(asked), abs=0.02 * float(asked) + 0.001)
    trips = found["jitter"]["trips"]
    assert min(trips) > 0.08
    assert statistics.median(trips) < 0.115
    assert statistics.stdev(trips) > 0.003
    assert 0.9 <= found["long_and_fat"] < 1.03
