"""A device that moves, on real sockets and `tc` links in network namespaces. It needs root.

The stream is 40 kB frames, 15 a second, over 50 Mbit/s, to a node that takes 20 ms a frame and one
that takes 45 ms. The policy is the default.
"""

import argparse
import random
import statistics
import sys
import time

import targets
from roaming import Camera, fleet_of
from targets import at_least, at_most

#: Long enough for the node to be found silent as well as doubted.
FAULT_S = 1.8


def gaps(fault, tries):
    """The fault strikes the serving node. Only strikes on the faster one count as tries."""
    rng, gaps_s, all_s = random.Random(0), [], []
    with fleet_of() as fleet, Camera(fleet.client) as camera:
        while len(gaps_s) < tries:
            node = camera.settle()
            time.sleep(rng.random() / 15)
            began_at, undo = time.monotonic(), getattr(fleet, fault)(node)
            time.sleep(FAULT_S if fault in ("cut", "freeze") else 0.6)
            undo()
            if fault == "kill":
                all_s.append(camera.longest_gap_s(began_at))
                fleet.daemons[node].says("connected")
            time.sleep(1.2)
            if fault != "kill":
                all_s.append(camera.longest_gap_s(began_at))
            if node == "fast" or fault == "readdress":
                gaps_s.append(all_s[-1])
    what = f"{fault}: longest gap in {len(all_s)} strikes, {tries} of them tries"
    yield at_most(f"{what} (median {statistics.median(gaps_s):.3f} s)", max(all_s), 0.2, "s")
    errors = [str(error) for error, *_ in camera.failures]
    yield at_most(f"{fault}: frames that failed {errors[:2]}", len(errors), 0)


def cut(options):
    return gaps("cut", options.tries)


def frozen(options):
    return gaps("freeze", options.tries)


def killed(options):
    return gaps("kill", options.tries)


def new_address(options):
    return gaps("readdress", options.tries)


def cut_first(options):
    with fleet_of() as fleet:
        fleet.cut("fast")
        with Camera(fleet.client) as camera:
            camera.settle(1)
            began_at = time.monotonic()
            time.sleep(20)
            gap_s = camera.longest_gap_s(began_at)
    what = f"cut before a session: longest gap ({len(camera.answers)} of {camera.made} answered)"
    yield at_most(what, gap_s, 0.2, "s")


def healthy(options):
    """The jitter is the machine's own, and a service whose time varies by a third."""
    with fleet_of(fast="jittery", slow="slower") as fleet, Camera(fleet.client) as camera:
        time.sleep(60)
    receipts = [receipt for *_, receipt in camera.answers]
    late, tries = (sum(r[key] for r in receipts) for key in ("late_copies", "trial_copies"))
    what = f"copies for lateness in {len(receipts)} of {camera.made} frames, beside {tries} tries"
    yield at_most(what, 100 * late / len(receipts), 2, "%")


def slow_link(options):
    with fleet_of() as fleet, Camera(fleet.client, deadline_s=1) as camera:
        camera.settle(30)
        began_at = time.monotonic()
        fleet.shape("pi", 1)
        time.sleep(12)
        ages_s = [answered_at - made_at for _, made_at, answered_at, _ in camera.since(began_at)]
    yield at_least("frames a second at 1 Mbit/s", len(ages_s) / 12, 2.5)
    what = f"the oldest, from the moment of slowing (median {statistics.median(ages_s):.2f} s)"
    yield at_most(what, max(ages_s), 0.8, "s")


def slow_node(options):
    with fleet_of("--policy=random") as fleet, Camera(fleet.client) as camera:
        fleet.shape("fast", 1)
        time.sleep(12)
    numbers = [number for number, *_ in camera.answers]
    yield (
        numbers == sorted(numbers),
        "one node's link is slow",
        f"{len(numbers)} answers",
        "in order",
    )


def outages(options):
    for work in ({"fast": "quick"}, {"fast": "quick", "slow": "slower"}):
        with fleet_of(**work) as fleet:
            starts = fleet.site.folder / "starts"
            future = fleet.client.offload("nap", b"20 %s" % bytes(starts))
            for pause_s in (3, 8):
                time.sleep(pause_s)
                undo = fleet.cut("pi")
                time.sleep(2)
                undo()
            took_s, runs = future.result().receipt["total_s"], len(starts.read_text().split())
        what = f"runs of a 20 s task through two outages, {len(work)} nodes ({took_s:.1f} s)"
        yield at_most(what, runs, 1)


def not_repeatable(options):
    """Silences just under the patience, under a load of tasks that each note their start."""
    rng, futures = random.Random(0), []
    with fleet_of() as fleet:
        starts = fleet.site.folder / "starts"
        starts.mkdir()
        for _ in range(options.tries):
            for _ in range(4):
                marker = bytes(starts / str(len(futures)))
                futures.append(fleet.client.submit("nap", b"%f %s" % (rng.random() / 2, marker)))
            time.sleep(rng.random() / 4)
            fault = rng.choice([fleet.cut, fleet.freeze, fleet.readdress])
            undo = fault(rng.choice(["fast", "slow"]))
            time.sleep(rng.uniform(0.1, 1.1))
            undo()
            for future in futures:
                future.result()
        twice = sum(len(path.read_text().split()) > 1 for path in starts.iterdir())
    what = f"of {len(futures)} tasks through {options.tries} faults of up to 1.1 s, those run twice"
    yield at_most(what, twice, 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=20)
    parts = [cut, frozen, killed, new_address, cut_first, healthy, slow_link, slow_node]
    sys.exit(targets.check([*parts, outages, not_repeatable], parser))
