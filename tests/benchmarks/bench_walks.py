"""How true an emulated walk is to its clock, to ns-3's Wi-Fi and to a recorded link.

`air` needs g++ and Debian's libns3-dev. `recorded` and `camera` read ../shared/traces.
"""

import argparse
import bisect
import json
import os
import statistics
import subprocess
import sys
from collections import Counter

import targets
from fogwalk_emulator.results.recording import open_world
from fogwalk_emulator.testbed import host
from fogwalk_emulator.world import workload
from fogwalk_emulator.world.scenario import load_variants
from support import ROOT, experiment
from targets import at_most, near

TRACES = ROOT.parent / "shared" / "traces"
MALL = ["--trace", TRACES / "mall-walk.csv", "--period=2s"]
#: The least signal of each of 802.11n's rates.
SIGNALS_DBM = (-82, -79, -77, -74, -70, -66, -65, -64)
CROWDS = {
    "5 at 65 Mbit/s": [7] * 5,
    "20 at 65 Mbit/s": [7] * 20,
    "10 at 19.5 Mbit/s": [2] * 10,
    "4 at 65 Mbit/s and 1 at 6.5": [7, 7, 7, 7, 0],
    "20 at four rates": [0, 2, 4, 7] * 5,
}
UPLOADS = """
policies = ["fastest"]
keep_sessions = true
walk = { trace = "walk.csv", period = "6 s" }
task = { input = "250 kB", cycles = "1 M" }
link.radio = "wifi"
access_points = { slots = 20, wait_mean = ["0 s", "0 s"], wait_spread = ["0 s"] }
devices = [{ local = false }]
"""
OWN_SERVICE = """
policies = ["fastest"]
keep_sessions = true
warm = true
walk = { period = "10 s", periods = 3 }
link.rate = "20 Mbit/s"
devices = [{ local = false }]
nodes = [{ name = "near", clock = "4.5 GHz", periods = [0, 2] }, { name = "far", clock = "3 GHz" }]
services.squeeze.function = "squeeze.py:squeeze"

[task]
service = "squeeze"
files = "inputs"
rate = "8/s"
deadline = "200 ms"
"""


def facts(result):
    return result["runs"][0]["testbed"]


def clock(options):
    """A minute of a generated walk past too many nodes to start them all before it."""
    scenario = """
        policies = ["fastest", "scout"]
        keep_sessions = true
        walk = { period = "0.25 s", periods = 160, visible = 12, new = 0.7 }
        task = { input = "20 kB", cycles = "30 M", rate = "20/s", deadline = "1 s" }
        link.rate = "50 Mbit/s"
        access_points = { wait_mean = ["0 s", "0 s"], wait_spread = ["0 s"] }
    """
    summary, rows = targets.run("emulate", scenario)
    _, due = targets.run("simulate", scenario, "--policy=fastest")
    due_s = {row["task"]: float(row["start_s"]) for row in due}
    for result in summary["results"]:
        name, found = result["policy"], facts(result)
        starts_s = {row["task"]: float(row["start_s"]) for row in rows if row["policy"] == name}
        yield near(f"{name}: the walk's length", found["clock_s"], 40, 0.001, unit="s")
        same = starts_s.keys() == due_s.keys()
        yield same, f"{name}: arrivals", len(starts_s), f"the scheduled {len(due_s)}"
        late_s = statistics.quantiles([at_s - due_s[n] for n, at_s in starts_s.items()], n=100)
        yield at_most(f"{name}: an arrival's lateness, p99", late_s[98] * 1e3, 20, "ms")
        what = f"{name}: the lag of {found['link_changes']} changes of links, p99"
        yield at_most(what, found["link_lag_p99_s"] * 1e3, 20, "ms")
        yield at_most(f"{name}: nodes that started too late", found["late_nodes"], 0)


def starts(options):
    """One steady node serves every task, while others start five times a second, or none does."""
    p99_s = []
    for passing in (0, 100):
        lines = [f"{n / 5},02:00:00:00:00:00,-40" for n in range(125)]
        lines += [f"{5 + n / 5},02:00:00:00:01:{n:02x},-80" for n in range(passing)]
        with targets.scratch() as folder:
            (folder / "walk.csv").write_text("\n".join(["time,bssid,rssi", *lines]))
            (folder / "steady.py").write_text(
                "from fogwalk.selection import Policy\n"
                "class Steady(Policy):\n"
                "    def choose(self, nodes, task, now):\n"
                "        return max(nodes, key=lambda node: node.rssi_dbm)\n"
            )
            flags = ["--trace", folder / "walk.csv", "--period=0.2s", "--hold=0s"]
            flags += [f"--policy={folder}/steady.py:Steady", "--set=walk.scan_every=0.2s"]
            flags += ["--set=task.stream=false", f"--set=walk.nodes={passing + 1}"]
            _, rows = targets.run("emulate", "camera", *flags)
        delays_s = [float(row["total_s"]) for row in rows if 1 < float(row["start_s"]) < 20]
        p99_s.append(statistics.quantiles(delays_s, n=100)[98])
    yield near("a task's delay beside starting nodes, p99", p99_s[1], p99_s[0], 0.05)


def air(options):
    """Every device uploads one task after another, and every ns-3 station one endless stream."""
    with targets.scratch() as folder:
        modules = ("core", "network", "internet", "applications", "mobility", "wifi")
        build = ["g++", "-std=c++17", ROOT / "tests/benchmarks/air.cc", "-o", folder / "air"]
        subprocess.run([*build, *(f"-lns3-{name}" for name in modules)], check=True)
        (folder / "air.toml").write_text(UPLOADS)
        for number, (what, rates) in enumerate(CROWDS.items()):
            lines = [
                f"d{device},{at_s},02:00:00:00:00:01,{SIGNALS_DBM[rate]}"
                for device, rate in enumerate(rates)
                for at_s in (0, 5.9)
            ]
            (folder / "walk.csv").write_text("\n".join(["device,time,bssid,rssi", *lines]))
            _, rows = experiment("emulate", folder / str(number), folder / "air.toml")
            done = [row for row in rows if row["status"] == "ok"]
            span_s = max(float(row["start_s"]) + float(row["total_s"]) for row in done)
            ours = sum(int(row["input_bits"]) for row in done) / span_s
            theirs = subprocess.check_output([folder / "air", "4", *map(str, rates)]).split()
            yield near(what, ours / 1e6, sum(map(float, theirs)) / 1e6, 0.1, unit="Mbit/s")


def recorded(options):
    """Against the file itself, in which each line lets one packet pass."""
    trace = TRACES / "city" / "lte-driving.up"
    allowed = Counter(int(line) // 5000 for line in trace.read_text().split())
    check = [sys.executable, ROOT / "tests" / "linkcheck.py", "tc", "recorded"]
    environment = os.environ | {"PATH": host.PATH, "RECORDING": str(trace)}
    passed = json.loads(subprocess.check_output(host.namespace_command() + check, env=environment))
    errors = [
        (got / 1500 - allowed[index], allowed[index])
        for index, got in enumerate(passed["recorded"])
    ]
    off, due = max(errors, key=lambda error: abs(error[0]) / max(0.05 * error[1], 5))
    yield near(f"the worst of {len(errors)} spans of 5 s", due + off, due, 0.05, 5, "packets")


def _unscanned(rows):
    """The frames that only a node which no scan had shown yet could have served."""
    overrides = {"walk.trace": str(TRACES / "mall-walk.csv"), "walk.period": "2 s"}
    world = open_world(load_variants("camera", overrides)[0].scenario)
    scans_s, frame = list(world.scans("device")), workload.typical(world.kinds)
    for row in rows:
        at_s = float(row["start_s"])
        known = world.scan("device", scans_s[bisect.bisect_right(scans_s, at_s) - 1])
        if all(world.delay_s("device", node, frame, at_s) > 0.2 for node in known):
            yield row


def camera(options):
    """On the mall walk in its own time, so 16 minutes without --periods."""
    flags = [*MALL, "--set=sweep.task.repeatable=[true,false]"]
    flags += [f"--periods={options.periods}"] if options.periods else []
    summary, rows = targets.run("emulate", "camera", *flags)
    missed = []
    for result in summary["results"]:
        servable = [r for r in rows if r["variant"] == result["variant"] and r["servable"] == "1"]
        lost = [r for r in servable if r["status"] != "ok" or float(r["total_s"]) > 0.2]
        missed.append(100 * len(lost) / len(servable))
        what = f"{result['variant']}: of {len(servable)} servable frames {len(lost)} were missed"
        print(f"{'':8} {what}, {len(list(_unscanned(lost)))} of them before a scan showed a node")
    yield at_most("servable frames missed", missed[0], 1.5, "%")
    yield at_most(f"the same, against {missed[1]:.3g}% without copies", missed[0] / missed[1], 0.25)
    yield at_most("copies a frame", summary["results"][0]["copies_per_task"], 1.1)


def calibrated(options):
    """A service that compresses fogwalk's own source. Another seed's run gives the calibration."""
    with targets.scratch() as folder:
        (scenario := folder / "own.toml").write_text(OWN_SERVICE)
        (folder / "squeeze.py").write_text("import lzma\nsqueeze = lzma.compress\n")
        (folder / "inputs").mkdir()
        source = b"".join(path.read_bytes() for path in sorted((ROOT / "core").rglob("*.py")))
        for kilobytes in range(20, 100, 10):
            (folder / "inputs" / str(kilobytes)).write_bytes(source[: 1000 * kilobytes])
        experiment("emulate", folder / "other", scenario, "--seed=100")
        real, _ = experiment("emulate", folder / "real", scenario, "--runs=2")
        taken = f"--calibrate={folder / 'other'}"
        model, _ = experiment("simulate", folder / "model", scenario, "--runs=2", taken)
    (real,), (model,) = real["results"], model["results"]
    yield near("predicted mean delay", model["mean_delay_s"], real["mean_delay_s"], 0.05)
    what = f"predicted misses of {model['missed_ratio']:.1%}, against {real['missed_ratio']:.1%}"
    yield at_most(what, 100 * abs(model["missed_ratio"] - real["missed_ratio"]), 1, "points")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--periods", type=int, help="of 2 s each, for camera")
    sys.exit(targets.check([clock, starts, air, recorded, camera, calibrated], parser))
