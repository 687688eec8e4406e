"""Hardware in the loop: members on other machines, each in its own network namespace."""

import shutil

import pytest

from support import results, wait_until

SCENARIO = """
policies = ["fastest"]
walk = { period = "3 s" }
task = { service = "echo", input = "25 kB", rate = "3/s" }
link.rate = "4 Mbit/s"
devices = [{ name = "pi", count = 6, local = false, external = true }]
nodes = [
    { name = "near", periods = [0], external = true },
    { name = "far", periods = [1], external = true },
]
"""
DEVICES = [f"pi-{number}" for number in range(1, 7)]
#: No capability at all, so a member can change no route and shape no link.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


@pytest.mark.alone
def test_eight_members_join_rejoin_unattended_and_one_drops_out(site):
    lab = site.machine("lab", "10.78.0.1")
    (lab.home / "shelf.toml").write_text(SCENARIO)
    command = ["emulate", "shelf.toml", "--listen=10.78.0.1", "--no-report"]
    assert "--listen" in lab.fogwalk("emulate", "shelf.toml", status=2).stderr
    first = lab.start(*command, "--out=first").says("fogwalk join", times=8)
    shelf = {}
    for number, name in enumerate([*DEVICES, "near", "far"], 2):
        shelf[name] = machine = site.machine(name, f"10.78.0.{number}")
        assert f"fogwalk join {name}.invite" in first.log
        shutil.copy(next(lab.home.rglob(f"{name}.invite")), machine.home)
        machine.prefix += UNPRIVILEGED
        machine.start("join", f"{name}.invite")
    assert first.wait(120) == 0, first.log
    summary, rows = results(lab.home / "first")
    assert summary["links"] == "relay"
    assert summary["external"].keys() == shelf.keys()
    assert all(0 < member["round_trip_s"] < 1 for member in summary["external"].values())
    assert {row["device"] for row in rows} == set(DEVICES)
    assert {row["status"] for row in rows} == {"ok"}
    assert {row["node"] for row in rows if float(row["start_s"]) < 1} == {"near"}
    assert {row["node"] for row in rows if row["period"] == "1"} == {"far"}
    assert min(float(row["upload_s"]) + float(row["download_s"]) for row in rows) > 0.09

    second = lab.start(*command, "--out=second", "--runs=2")
    tasks = lab.home / "second" / "tasks.csv"
    wait_until(lambda: tasks.exists() and ",pi-1," in tasks.read_text(), 60)
    site.unplug(shelf["pi-1"])
    assert second.wait(120) == 0, second.log
    summary, rows = results(lab.home / "second")
    assert summary["complete"]
    assert [name for name, member in summary["external"].items() if member["dropped"]] == ["pi-1"]
    assert any("pi-1 dropped out" in warning for warning in summary["warnings"])
    assert {row["device"] for row in rows if row["run"] == "0"} == set(DEVICES)
    assert {row["device"] for row in rows if row["run"] == "1"} == set(DEVICES[1:])
