"""The simulator with 1,000 devices: its speed and its memory. About two minutes.

CPU time is that of the whole command, with its start and the writing of its rows.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

import targets
from support import ROOT
from targets import at_least, at_most

SITES = ROOT.parent / "shared" / "traces" / "city" / "melbourne-sites.csv"
SHARED = """
policies = ["scout"]
keep_sessions = true
switch_cost = "30 ms"
task = { rate = "1/s", input = "100 kB", cycles = "300 M" }
devices = [{ count = 1000, local = false }]
"""
MELBOURNE = f"""{SHARED}
link = {{ radio = "wifi" }}
access_points = {{ slots = 2, wait_mean = ["0 s", "0 s"], wait_spread = ["0 s"] }}
walk = {{ sites = "{SITES}", speed = ["1 m/s", "12 m/s"], period = "10 s" }}
"""
# The nearest that 0.1.0 can run. It has no routes, so every device sees every node.
STANDING = f"""{SHARED}
link = {{ rate = "20 Mbit/s" }}
nodes = [{{ name = "node", count = 100, slots = 2 }}]
walk = {{ period = "10 s" }}
"""


def cost(scenario, *flags, checkout=ROOT):
    """Tasks, CPU seconds and peak MiB."""
    roots = [str(Path(checkout, root)) for root in ("core", "agent", "fognode", "emulator")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(roots)}
    with targets.scratch() as out:
        if "=" in scenario:
            (out / "scenario.toml").write_text(scenario)
            scenario = out / "scenario.toml"
        command = [sys.executable, "-m", "fogwalk", "simulate", scenario, *flags, "--processes=1"]
        command += ["--no-report", "--out", out]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        child = subprocess.Popen(command, env=environment, **quiet)
        cpu_s, peak_mib = watch(child)
        assert child.returncode == 0, command
        (result,) = json.loads((out / "summary.json").read_text())["results"]
    return result["tasks"], cpu_s, peak_mib


def watch(child):
    """0.1.0 works in a grandchild that no one waits for, so the whole tree is sampled."""
    root, cpu_s, peak = psutil.Process(child.pid), {}, 0
    while child.poll() is None:
        try:
            tree = [root, *root.children(recursive=True)]
            cpu_s |= {each.pid: sum(each.cpu_times()[:2]) for each in tree}
            peak = max(peak, *(each.memory_info().rss for each in tree))
        except psutil.Error:
            pass
        time.sleep(0.05)
    return sum(cpu_s.values()), peak / 2**20


def tasks_per_s(scenario, *flags, checkout=ROOT):
    tasks, cpu_s, _ = cost(scenario, *flags, checkout=checkout)
    return tasks / cpu_s


def speed(options):
    release, source = 900, "as recorded"
    if options.release:
        release, source = tasks_per_s(STANDING, "--periods=2", checkout=options.release), "measured"
    for policy in ("scout", "strongest"):
        ours = tasks_per_s(MELBOURNE, "--periods=6", f"--policy={policy}")
        what = (
            f"{policy}: {ours:,.0f} tasks a CPU second, against 0.1.0's {release:,.0f} ({source})"
        )
        yield at_least(what, ours / release, 5, "times")


def memory(options):
    """In both runs, each device's policy has met all the nodes."""
    town = ["--set=devices.device.count=40", "--set=walk.sites=8", "--set=walk.area=300m"]
    (few, _, small_mib), (many, _, large_mib) = (
        cost("city", "--policy=scout", *town, f"--periods={periods}") for periods in (40, 400)
    )
    what = f"peak memory for {many:,} tasks, against {small_mib:.0f} MiB for {few:,}"
    yield at_most(what, large_mib, 1.05 * small_mib, "MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--release", help="a checkout of 0.1.0, to measure beside this one")
    sys.exit(targets.check([speed, memory], parser))
