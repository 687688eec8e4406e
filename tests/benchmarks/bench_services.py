"""Ordinary Python as a service: arrays, objects that move or lose their node, and `map`.

It runs in a network namespace with no way out. Where a link is named, the device and each node have
a namespace of their own, and tbf shapes the device's link both ways.
"""

import asyncio
import contextlib
import itertools
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter

import numpy as np

import programs
import targets
from fogwalk import AsyncClient, TaskError
from fogwalk.client.services.targets import driver_of
from fogwalk_emulator.testbed import host, moving
from machines import Site
from support import wait_until
from targets import at_least, at_most

SERVED = ("corner", "last_byte", "square", "Tally")
FLAGS = [f"--service={programs.__file__}:{name}" for name in SERVED]
FLAGS += [f"--service={moving.SERVICE}", "--slots=2"]
STATE_BYTES, PATIENCE_S = 10**6, 1.5
#: The queue holds 20 ms, as a well-run access point's does.
SHAPE = "root tbf rate 100mbit burst 3028 latency 20ms"


class Fleet:
    """A device and the nodes a and b."""

    def __init__(self, site, shaped):
        self.site, self.device = site, site.machine("device", "10.77.0.1" if shaped else None)
        self.machines, self.nodes, self._joins = {}, {}, {name: [] for name in ("device", "a", "b")}
        if shaped:
            names = ("--device=device", "--node=a", "--node=b", "--broker=10.77.0.1")
            invited = self.device.found_fleet(*names)
            self._joins = {name: [f"--invite={path}"] for name, path in invited.items()}
            for machine, link in ((self.device, "eth0"), (site.switch, "to-device")):
                machine.run("tc", "qdisc", "add", "dev", link, *SHAPE.split())
        self.device.start("broker").says("mqtt")
        for number, name in enumerate("ab", 2):
            self.machines[name] = site.machine(name, f"10.77.0.{number}") if shaped else self.device
            self.start(name)
        self.device.start("agent", *self._joins["device"])
        wait_until(lambda: len(self.device.nodes()) == 2)
        time.sleep(2)

    def start(self, name):
        self.nodes[name] = self.machines[name].start(
            "node", *self._joins[name] or [f"--name={name}"], *FLAGS
        )

    def kill(self, name):
        self.nodes[name].kill()
        self.nodes[name].wait()


@contextlib.contextmanager
def fleet(shaped=False):
    with targets.scratch() as folder, Site(folder) as site:
        yield Fleet(site, shaped)
        site.daemons = [
            each for each in reversed(site.daemons) if each.poll() is None and each.stop()
        ]


def timed_s(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def frame(options):
    picture = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), dtype=np.uint8)
    ready = picture.tobytes()
    with fleet() as found, found.device.client() as fog:
        corner = fog.service("corner")
        ways = {
            "array": lambda: corner(picture),
            "bytes": lambda: fog.submit("last_byte", ready).result(),
            "buffer": lambda: fog.submit("last_byte", picture.data).result(),
        }
        turns = [{name: timed_s(way) for name, way in ways.items()} for _ in range(320)][20:]
    ms = {name: 1e3 * statistics.median(turn[name] for turn in turns) for name in ways}
    for name, what in (("bytes", "ready-made bytes"), ("buffer", "the camera's buffer")):
        what = f"a 1080p array's {ms['array']:.2f} ms over submit's {ms[name]:.2f} ms with {what}"
        yield at_most(what, ms["array"] / ms[name], 1.1)


def planned(options):
    async def measure(path):
        async with AsyncClient(path) as fog:
            return await moving.move(fog, "ab", STATE_BYTES, 150, 0.05, lambda: None)

    with fleet(shaped=True) as found:
        moves = asyncio.run(measure(str(found.device.home / "agent.sock")))
    got = moving.figures(STATE_BYTES, moves)
    what = (
        f"the pause of a move of 1 MB at 100 Mbit/s, which takes {got['move_p50_s'] * 1e3:.0f} ms"
    )
    yield at_most(f"{what}: median", got["pause_p50_s"] * 1e3, 5, "ms")
    yield at_most(f"{what}: 99th percentile", got["pause_p99_s"] * 1e3, 30, "ms")


def losses(options):
    with fleet(shaped=True) as found, found.device.client() as fog:
        site, machines, nodes = found.site, found.machines, found.nodes
        faults = {
            "kill": (found.kill, found.start),
            "cut": (
                lambda name: site.unplug(machines[name]),
                lambda name: site.plug(machines[name]),
            ),
            "freeze": tuple(
                lambda name, number=number: nodes[name].send_signal(number)
                for number in (signal.SIGSTOP, signal.SIGCONT)
            ),
        }
        counted = itertools.count(1)
        with fog.service(moving.NAME)(STATE_BYTES) as held:

            def touch():
                assert held.touch() == next(counted)

            for fault, (cause, mend) in faults.items():
                pauses_s = []
                for _ in range(5):
                    until = time.monotonic() + 2.5
                    while time.monotonic() < until:
                        touch()
                        time.sleep(0.01)
                    cause(home := driver_of(held).home.node)
                    pauses_s.append(timed_s(touch))
                    mend(home)
                usual_s = statistics.median(pauses_s)
                what = f"the pause after a {fault}, the worst of 5 (median {usual_s:.3f} s)"
                yield at_most(what, max(pauses_s), 0.3 + PATIENCE_S * (fault != "kill"), "s")


def faults(options):
    """Calls are always waiting, so a fault finds one under way. Each answer is checked."""
    rng, local, done = random.Random(0), programs.Tally(), Counter()
    with fleet() as found, found.device.client() as fog, fog.service("Tally")(STATE_BYTES) as tally:
        (signed := found.site.folder / "pid").touch()
        driver, numbers = driver_of(tally), itertools.count(1)
        waiting = [(number, tally.add.submit(number)) for number in itertools.islice(numbers, 4)]

        def step():
            number, future = waiting.pop(0)
            if len(waiting) < 4:
                waiting.append((later := next(numbers), tally.add.submit(later)))
            try:
                done["wrong"] += future.result() != local.add(number)
            except TaskError:
                done["unanswered"] += 1

        for turn in range(1, 1001):
            while driver.moving or not driver.home or not driver.history.snapshot.id:
                step()
            home = driver.home
            if turn % 100 == 0:
                found.kill(home.node)
                found.start(home.node)
                done["nodes killed"] += 1
                restarted = found.nodes[home.node]
                while "connected" not in restarted.log:
                    step()
            elif turn % 2:
                while driver.home is home:
                    with fog.lock:
                        driver.move("a" if home.node == "b" else "b")
                    step()
                done["moves"] += 1
            else:
                signing = tally.sign.submit(str(signed))
                waiting += [(n, tally.add.submit(n)) for n in itertools.islice(numbers, 8)]
                signing.result()
                time.sleep(rng.uniform(0, 0.002))
                os.kill(int(signed.read_text()), signal.SIGKILL)
                while len(waiting) > 4:
                    step()
                done["workers killed"] += 1
            for _ in range(rng.randint(5, 12)):
                step()
    wrong = done.pop("wrong")
    what = ", ".join(f"{count} {name}" for name, count in done.items())
    yield at_most(f"wrong answers of {local.count:,}, through {what}", wrong, 0)


@contextlib.contextmanager
def ray_ways():
    """Two Ray nodes of two workers each, as we have. It has no TLS."""
    import ray
    from ray.cluster_utils import Cluster

    square = ray.remote(lambda number: number**2)

    @ray.remote(num_cpus=0, resources={"slot": 1})
    class Actor:
        def square(self, number):
            return number**2

    here = {"node_ip_address": "127.0.0.1", "object_store_memory": 2**28}
    cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False, **here})
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=2, resources={"slot": 2}, **here)
        with ray.init(address=cluster.address, _node_ip_address="127.0.0.1"):
            actors = itertools.cycle([Actor.remote() for _ in range(4)])
            yield {
                "tasks": lambda numbers: ray.get([square.remote(n) for n in numbers]),
                "actors": lambda numbers: ray.get([next(actors).square.remote(n) for n in numbers]),
            }
    finally:
        cluster.shutdown()


def many(options):
    numbers, rates = range(10_000), {}
    with fleet() as found, found.device.client() as fog, ray_ways() as theirs:
        ways = {"ours": lambda numbers: list(fog.service("square").map(numbers))} | theirs
        # Stating the cycles makes each call a task of its own.
        ways["single"] = lambda numbers: list(fog.service("square", cycles=1e3).map(numbers))
        for way in ways.values():
            assert way(range(500)) == [number**2 for number in range(500)]
        for _, (name, way) in itertools.product(range(3), ways.items()):
            rates.setdefault(name, []).append(len(numbers) / timed_s(lambda way=way: way(numbers)))
    per_s = {name: statistics.median(each) for name, each in rates.items()}
    print(f"{'':8} with no batches, map makes {per_s['single']:,.0f} calls a second")
    for name in theirs:
        what = (
            f"map's {per_s['ours']:,.0f} calls a second over the {per_s[name]:,.0f} of Ray's {name}"
        )
        yield at_least(what, per_s["ours"] / per_s[name], 2)


if __name__ == "__main__":
    if not os.environ.get("BENCH_ISOLATED"):
        inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *sys.argv]
        own = {"BENCH_ISOLATED": "1", "PATH": host.PATH, "RAY_USAGE_STATS_ENABLED": "0"}
        sys.exit(subprocess.call([*host.namespace_command(), *inside], env=os.environ | own))
    sys.exit(targets.check([frame, planned, losses, faults, many]))
