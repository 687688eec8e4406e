"""fogwalk beside gRPC and Ray, in turns, in a network namespace with no way out.

fogwalk runs with its defaults, and has two nodes to choose from. Every system has two workers where
the task runs, and gets distinct payloads. gRPC has mutual TLS as we do; Ray has no TLS.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

import targets
from contestants import WORKERS
from fogwalk_emulator.testbed import host
from machines import Site
from targets import at_most

HERE = Path(__file__).parent
PEERS = ("grpc_alone", "grpc_pool", "ray")
OURS = ("agent", "async_client", "client")
SIZES = {"125 kB": 125_000, "6 MB": 6_220_800, "16 MB": 16_000_000}
#: What is sent, and what comes back.
CASES = {"64 B": (64, 64)}
CASES |= {label: (size, 64) for label, size in SIZES.items()}
CASES |= {f"{label} back": (64, size) for label, size in SIZES.items()}
#: Each turn lasts about this long.
TURN_S = 0.25
QUIET = {"RAY_USAGE_STATS_ENABLED": "0"}


class Contestant(subprocess.Popen):
    def __init__(self, name, machine):
        self.log = machine.home / f"{name}.log"
        with self.log.open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            command = [sys.executable, HERE / "contestants.py", name]
            super().__init__(command, env=machine.env | QUIET, text=True, bufsize=1, **pipes)
        self.race(64, 64, 16, 32)

    def race(self, *case):
        print(json.dumps(case), file=self.stdin)
        answer = self.stdout.readline()
        assert answer, self.log.read_text()
        return json.loads(answer)


@contextlib.contextmanager
def field(names, workers="process", settings=None):
    """The contestants, and our daemons."""
    with targets.scratch() as folder, Site(folder) as site, contextlib.ExitStack() as stack:
        machine = site.machine("all")
        if settings:
            (machine.home / "fogwalk.toml").write_text(settings)
            machine.env["DBUS_SYSTEM_BUS_ADDRESS"] = f"unix:path={folder}/no-bus"
        machine.start("broker").says("mqtt://")
        flags = [f"--service={HERE}/reply.py:reply", f"--slots={WORKERS}", f"--workers={workers}"]
        daemons = {name: machine.start("node", f"--name={name}", *flags) for name in ("a", "b")}
        daemons["agent"] = machine.start("agent")
        for daemon in daemons.values():
            daemon.says("connected")
        found = {name: stack.enter_context(Contestant(name, machine)) for name in names}
        time.sleep(2)
        yield found, {name: psutil.Process(daemon.pid) for name, daemon in daemons.items()}
        stack.close()
        site.daemons = [daemon for daemon in reversed(site.daemons) if daemon.stop()]


def measure(found, case, width, turns):
    first = {name: each.race(*case, width, 4 * width) for name, each in found.items()}
    counts = {name: max(4 * width, int(got["per_s"] * TURN_S)) for name, got in first.items()}
    rounds = [
        {name: each.race(*case, width, counts[name]) for name, each in found.items()}
        for _ in range(turns)
    ]
    key = "median_s" if width == 1 else "per_s"
    return {name: statistics.median(got[name][key] for got in rounds) for name in found}


def show(title, table, factor):
    print(f"{title:20}" + "".join(f"{label:>12}" for label in table))
    for name in next(iter(table.values())):
        cells = [got[name] * factor for got in table.values()]
        print(f"{name:20}" + "".join(f"{cell:12.{0 if cell > 99 else 2}f}" for cell in cells))


def speed(options):
    with field(options.only or (*OURS, *PEERS), options.workers) as (found, _):
        times = {label: measure(found, case, 1, options.turns) for label, case in CASES.items()}
        rates = {label: measure(found, CASES[label], 16, 3) for label in ("64 B", "125 kB")}
    show("round trip, ms", times, 1e3)
    show("a second, 16 at once", rates, 1)
    for peer in sorted({"grpc_pool", "ray"} & found.keys()) if "client" in found else ():
        for label, got in times.items():
            most = 1 if peer == "ray" and label.startswith("16 MB") else 0.5
            yield at_most(f"Client over {peer}, {label}", got["client"] / got[peer], most)


def command(options):
    with field(["submit"]) as (found, _):
        took_s = measure(found, CASES["64 B"], 1, options.turns)["submit"]
    yield at_most("fogwalk submit, 64 B", took_s * 1e3, 150, "ms")


def resident_mib(process):
    """It counts shared memory that the process has touched, too."""
    return process.memory_info().rss / 2**20


@contextlib.contextmanager
def peaks(processes):
    found, over = dict.fromkeys(processes, 0.0), threading.Event()

    def watch():
        while not over.wait(0.005):
            for name, process in processes.items():
                found[name] = max(found[name], resident_mib(process))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield found
    finally:
        over.set()
        watcher.join()


def memory(options):
    """Steady is after 10,000 tasks of 125 kB: half one at a time, and half 16 at a time."""
    with field(("agent", "client")) as (found, daemons):
        for each in found.values():
            for width in (1, 16):
                each.race(125_000, 64, width, 5000)
        time.sleep(6)
        embedded = psutil.Process(found["agent"].pid)
        for name, process in (("daemon", daemons["agent"]), ("embedded", embedded)):
            yield at_most(f"the agent's memory, {name}", resident_mib(process), 48, "MiB")
        with peaks(daemons) as most:
            found["client"].race(2**26, 2**26, 6, 12)
    for name, mib in most.items():
        yield at_most(f"with six 64 MiB tasks at once, each way: {name}", mib, 128, "MiB")


def memory_on_a_pi(options):
    """The same, with a settings file and scans. They fail here, but their code is loaded."""
    with field(["client"], settings='[agent]\nscan = "nmcli"\n') as (found, daemons):
        for width in (1, 16):
            found["client"].race(125_000, 64, width, 5000)
        time.sleep(6)
        mib = resident_mib(daemons["agent"])
    yield at_most("the agent's memory, set up as a Pi", mib, 48, "MiB")


if __name__ == "__main__":
    if not os.environ.get("BENCH_ISOLATED"):
        inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *sys.argv]
        environment = os.environ | {"BENCH_ISOLATED": "1", "PATH": host.PATH}
        sys.exit(subprocess.call([*host.namespace_command(), *inside], env=environment))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--only", action="append", choices=(*OURS, *PEERS))
    parser.add_argument("--workers", choices=("process", "container"), default="process")
    sys.exit(targets.check([speed, command, memory, memory_on_a_pi], parser))
