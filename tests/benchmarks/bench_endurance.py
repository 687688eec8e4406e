"""Long runs and large ones: nothing is lost, and nothing grows faster than the task."""

import asyncio
import contextlib
import os
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict

import docker
import psutil

import targets
from fogwalk.dispatch.adverts import Advert
from fogwalk.dispatch.directory import HEARTBEAT_S
from fogwalk.wire.bus import topic
from live import Lab
from support import FOGWALK, results
from targets import at_most


def watched(*arguments, containers=False):
    """A command's summary, its rows, and what it held each second, by process and in all."""
    samples = defaultdict(list)
    with targets.scratch() as out:
        command = [*FOGWALK, *arguments, "--no-report", "--out", out]
        front = psutil.Popen(command, stdout=subprocess.DEVNULL)
        while front.poll() is None:
            held = Counter()
            with contextlib.suppress(psutil.Error):
                for process in (front, *front.children(recursive=True)):
                    with contextlib.suppress(psutil.Error):
                        own = {"MiB": process.memory_info().rss / 2**20}
                        own["descriptors"] = process.num_fds()
                        held.update(own, processes=1)
                        samples[process.pid].append(own)
            if containers:
                with docker.from_env().api as engine:
                    held["containers"] = len(engine.containers(all=True))
            samples["all"].append(held)
            time.sleep(1)
        assert front.returncode == 0
        return *results(out), samples


def flatness(samples):
    """The second fifth of the run against its last fifth."""

    def ends(series, key):
        fifth = len(series) // 5
        parts = series[fifth : 2 * fifth], series[-fifth:]
        return [statistics.median(sample[key] for sample in part) for part in parts]

    everything = samples.pop("all")
    lasting = [series for series in samples.values() if len(series) > 0.9 * len(everything)]
    for key, most in (("MiB", 4), ("descriptors", 16)):
        early, late = max((ends(series, key) for series in lasting), key=lambda e: e[1] - e[0])
        what = f"{key} of the lasting process that grew most, {early:.0f} to {late:.0f}"
        yield at_most(what, late - early, most)
    for key in everything[len(everything) // 2]:
        early, late = ends(everything, key)
        yield at_most(f"{key} in all, {early:.0f} to {late:.0f}", late / early, 1.25, "times")


def accounted(summary, rows):
    """bench_faults.py checks that no task ends twice, which a table of rows cannot show."""
    numbers = defaultdict(list)
    for row in rows:
        numbers[row["policy"], row["device"]].append(int(row["task"]))
    whole = all(sorted(each) == list(range(len(each))) for each in numbers.values())
    statuses = Counter(row["status"] for row in rows)
    yield whole, "tasks", dict(statuses), "a row for each"
    testbed = summary["results"][0]["runs"][0]["testbed"]
    del statuses["ok"]
    # A fault on a node can end the tasks in its two slots, and no others.
    for status, fault in (("worker_died", "kill-worker"), ("node_lost", "kill")):
        most = 2 * testbed["faults"].get(fault, 0)
        yield at_most(f"{status}, by the faults of the kind {fault}", statuses.pop(status, 0), most)
    yield at_most("other failures and wrong results", statuses.total(), 0)
    yield testbed["ledgers_agree"], "the ledgers agree", testbed["ledgers_agree"], True


def faults(options):
    summary, rows, samples = watched("emulate", "faults")
    print(f"{'':8} faults {summary['results'][0]['runs'][0]['testbed']['faults']}")
    yield from accounted(summary, rows)
    yield from flatness(samples)


def container_faults(options):
    gentler = ["--set=task.rate=10/s", "--set=faults.every=3s", "--set=nodes.node.count=3"]
    flags = ["emulate", "faults", "--backend=docker", "--periods=3", *gentler]
    summary, rows, samples = watched(*flags, containers=True)
    print(f"{'':8} faults {summary['results'][0]['runs'][0]['testbed']['faults']}")
    yield from accounted(summary, rows)
    yield from flatness(samples)


def whole_walk(options):
    _, rows, samples = watched("emulate", "walk", "--scale=0.1", "--policy=scout")
    done = sum(row["status"] == "ok" for row in rows)
    yield done == 3840, f"tasks done in {len(samples['all'])} s", done, "64 periods of 60"
    yield from flatness(samples)


async def _idle_share(home):
    """The adverts are generated, as 100 idle nodes would publish them."""
    async with Lab(home) as lab:
        agent = psutil.Process(lab.spawn("agent", "device").pid)
        speaker = await lab.agent("speaker", sees=0)
        fixed = {"host": "127.0.0.1", "port": 9, "services": {"echo": 0}, "speed_hz": 3e9}
        fixed |= {"slots": 2, "queue": 0, "queue_limit": 32, "reserve": 0, "power_w": 10}
        async with speaker.bus.client() as client:
            for beat in range(14):
                if beat == 2:
                    began, before_s = time.monotonic(), sum(agent.cpu_times()[:2])
                for name in (f"n{number}" for number in range(100)):
                    where = topic(speaker.credentials.fleet, f"node.{name}", "advert")
                    await client.publish(where, Advert(name=name, **fixed).encode())
                    await asyncio.sleep(HEARTBEAT_S / 100)
        assert len(speaker.status()["nodes"]) == 100
        return (sum(agent.cpu_times()[:2]) - before_s) / (time.monotonic() - began)


def idle(options):
    with targets.scratch() as home:
        share = asyncio.run(_idle_share(home))
    yield at_most("an idle agent that hears 100 nodes", 100 * share, 1, "% of a core")


async def _silence_s(home):
    found = []
    async with Lab(home) as lab:
        fast = lab.spawn("node", "fast", "--speed=9GHz")
        lab.spawn("node", "slow", "--speed=1GHz")
        for turn in range(7):
            agent = await lab.agent(f"device{turn}", sees=2, policy="fastest")
            assert (await agent.offload("echo")).receipt["node"] == "fast"
            await asyncio.sleep(turn / 23)
            fast.send_signal(signal.SIGSTOP)
            receipt = (await agent.offload("echo")).receipt
            fast.send_signal(signal.SIGCONT)
            assert receipt["node"] == "slow"
            found.append(receipt["stalled_s"])
        return max(found)


def silence(options):
    with targets.scratch() as home:
        yield at_most("leaving a frozen node, worst of 7", asyncio.run(_silence_s(home)), 2, "s")


def cost(*arguments):
    """Seconds, and its largest process's peak in MiB, which starts from ours at the fork."""
    with targets.scratch() as out:
        began = time.monotonic()
        command = [*FOGWALK, *arguments, "--no-report", "--out", out]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0, command
        return time.monotonic() - began, usage.ru_maxrss / 1024


def tenfold(options):
    walk = ["simulate", "walk", "--policy=scout", "--runs=4", "--processes=1"]
    crowd = ["simulate", "crowd", "--bidder=value", "--processes=1"]
    real = ["emulate", "walk", "--policy=scout", "--scale=0.002", "--periods=3"]
    live = ["emulate", "crowd", "--bidder=value", "--periods=1", "--scale=0.2"]
    live += ["--set=task.cycles=26M"]
    nodes = ["--set=walk.visible=230", "--set=walk.new=90"]
    devices = ["--set=devices.device.count=100", "--set=nodes.fog.slots=40"]
    devices += ["--set=nodes.fog.queue_limit=200"]
    for usual, what, larger in (
        (walk, "nodes", nodes),
        (walk, "periods", ["--periods=640"]),
        (walk, "tasks", ["--tasks-per-period=600"]),
        (crowd, "devices", devices),
        (real, "nodes", nodes),
        (real, "periods", ["--periods=30"]),
        (real, "tasks", ["--tasks-per-period=600"]),
        (live, "devices", devices),
    ):
        (one_s, one_mib), (ten_s, ten_mib) = cost(*usual), cost(*usual, *larger)
        shown = f"{one_s:.1f} to {ten_s:.1f} s, {one_mib:.0f} to {ten_mib:.0f} MiB"
        met = ten_s <= 10 * one_s and ten_mib <= 10 * one_mib
        yield met, f"{usual[0]}, ten times the {what}", shown, "at most ten times either"


if __name__ == "__main__":
    sys.exit(targets.check([idle, silence, tenfold, faults, container_faults, whole_walk]))
