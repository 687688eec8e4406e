"""The long fault run: tasks, a stream and large payloads, while everything fails by turns.

It runs real daemons on `tc` links in network namespaces, so it needs root. Every result is checked
against its input, and the callers' count of endings against the agent's and the ledgers'.
"""

import argparse
import contextlib
import hashlib
import heapq
import random
import re
import sys
import threading
import time
from collections import Counter

import psutil

import targets
from fogwalk.store.ledger import Ledger
from roaming import Camera, fleet_of
from support import wait_until
from targets import at_least, at_most

NODES = ("a", "b", "c")
FAULT_EVERY_S, MOST_UNDER_WAY = 0.6, 200


class Faults(threading.Thread):
    """Faults last up to 2.5 s and overlap, but no machine has two at once."""

    def __init__(self, fleet, count, seed, due):
        super().__init__(daemon=True)
        #: (when, which kind, on which machine)
        self.struck = []
        self._fleet, self._count, self._rng = fleet, count, random.Random(seed)
        self._due = due

    def run(self):
        fleet, rng, undoing = self._fleet, self._rng, []
        on_nodes = ("cut", "freeze", "kill", "kill_workers", "slow")
        while len(self.struck) < self._count or undoing:
            time.sleep(FAULT_EVERY_S)
            while undoing and undoing[0][0] < time.monotonic():
                heapq.heappop(undoing)[2]()
            choices = [(kind, name) for kind in on_nodes for name in NODES]
            choices += [("cut", "pi"), *[("readdress", "pi")] * 3, ("kill", "hub")]
            busy = {name for _, name, _ in undoing}
            choices = [choice for choice in choices if choice[1] not in busy]
            if choices and len(self.struck) < min(self._count, self._due() + 3):
                kind, name = rng.choice(choices)
                undo = getattr(fleet, kind)(name)
                self.struck.append((time.monotonic(), kind, name))
                heapq.heappush(undoing, (time.monotonic() + rng.uniform(0, 2), name, undo))

    def explain(self, error, began_at, ended_at):
        """Whether a fault that struck while the task was under way accounts for its error."""
        during = Counter(f[1:] for f in self.struck if began_at - 0.2 <= f[0] <= ended_at + 0.2)
        if error.code == "worker_died":
            return during["kill_workers", error.receipt["node"]] > 0
        return error.code == "node_lost" and sum(during["kill", name] for name in NODES) >= 2


class Load:
    """One task in 500 has 1 to 8 MB, each way. Half of all are repeatable."""

    def __init__(self, client, seed):
        self.sent = self.wrong = self.large = 0
        self.endings, self.errors = Counter(), []
        self._client, self._rng = client, random.Random(seed)
        self._bytes, self._room = (
            self._rng.randbytes(8_000_000),
            threading.Semaphore(MOST_UNDER_WAY),
        )

    def send(self):
        def note(future):
            error = future.exception()
            if error is None:
                self.wrong += future.result() != hashlib.sha256(payload).digest() + payload
            else:
                self.errors.append((error, began_at, time.monotonic()))
            self.endings[getattr(error, "code", "ok")] += 1
            self._room.release()

        self._room.acquire()
        rng, large, began_at = self._rng, self.sent % 500 == 499, time.monotonic()
        size = rng.randrange(1_000_000, 8_000_000) if large else rng.randrange(20_000)
        payload = b"%d " % self.sent + self._bytes[:size]
        self.sent, self.large = self.sent + 1, self.large + large
        future = self._client.submit("signed", payload, repeatable=rng.random() < 0.5)
        future.add_done_callback(note)


def accounts(machine):
    with contextlib.closing(Ledger(next(machine.home.rglob("ledger.sqlite")))) as ledger:
        return {peer: total[:2] for peer, total in ledger.totals().items()}


def long_run(options):
    with fleet_of("--budget=1000", mbit=400, **dict.fromkeys(NODES, "quick")) as fleet:
        client, agent, held = fleet.client, psutil.Process(fleet.agent.pid), []
        load, share = Load(client, options.seed), options.tasks / options.faults
        # Each keeps pace with the other, so the faults are spread over all the tasks.
        faults = Faults(fleet, options.faults, options.seed, lambda: load.sent / share)
        with Camera(client) as camera:
            faults.start()
            while load.sent < options.tasks:
                if load.sent > share * (len(faults.struck) + 1) and faults.is_alive():
                    time.sleep(0.01)
                    continue
                load.send()
                if load.sent % (options.tasks // 50) == 0:
                    held.append((agent.memory_info().rss / 2**20, agent.num_fds()))
            faults.join()
        wait_until(lambda: load.endings.total() >= load.sent, 90)
        endings = load.endings + camera.endings
        counted = Counter(client.status()["counters"])
        del counted["retried"]
        # The two ledgers need agree only once they have met, so each node gets one more task.
        for name in NODES:
            wait_until(lambda name=name: not client.submit("echo", home=name).exception(), 60)
        for daemon in (fleet.agent, *map(fleet.daemons.get, NODES)):
            daemon.stop()
        paid = accounts(fleet.pi)
        earned = {name: accounts(fleet.machines[name])["device.pi"] for name in NODES}
        logs = "".join(daemon.log for daemon in fleet.site.daemons)
        tracebacks = re.findall(r".*\n.*Traceback.*\n(?: .*\n)*.*", logs)

    kinds = dict(
        Counter(kind if name in NODES else f"{kind} {name}" for _, kind, name in faults.struck)
    )
    shown = f"{load.sent:,}, {load.large} of them large, beside {camera.made:,} frames"
    yield load.sent >= options.tasks, "tasks", shown, f"at least {options.tasks:,}"
    yield at_least(f"faults {kinds}", len(faults.struck), options.faults)
    once = endings == counted and endings.total() == load.sent + camera.made
    yield once, "the endings that callers saw", dict(endings), f"the agent's, {dict(counted)}"
    yield at_most("wrong results", load.wrong, 0)
    errors = load.errors + camera.failures
    unexplained = [each for each in errors if not faults.explain(*each)]
    for error, began_at, _ in unexplained[:3]:
        near = [(round(at - began_at, 1), *f) for at, *f in faults.struck if abs(at - began_at) < 5]
        print(error, error.receipt, f"faults near its start: {near}", sep="\n")
    yield at_most(f"of {len(errors)} errors, those with no cause", len(unexplained), 0)
    numbers = [number for number, *_ in camera.answers]
    yield numbers == sorted(numbers), "the stream", f"{len(numbers)} answers", "never backwards"
    charged = sum(tasks for tasks, _ in paid.values()) - len(NODES)
    yield charged == endings["ok"], "tasks charged", charged, f"the {endings['ok']} results"
    yield paid == earned, "the device's ledger", paid, f"the nodes', {earned}"
    print(*tracebacks[:3], sep="\n", end="\n" * bool(tracebacks))
    yield at_most("tracebacks in the daemons' logs", len(tracebacks), 0)
    fifth = len(held) // 5
    for index, (what, most) in enumerate((("MiB", 8), ("descriptors", 16))):
        early, late = (
            min(s[index] for s in part) for part in (held[fifth:][:fifth], held[-fifth:])
        )
        yield at_most(f"growth of the agent's {what}, from {early:.0f}", late - early, most)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    sys.exit(targets.check([long_run], parser))
