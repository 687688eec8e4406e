"""The auction's targets beside what this machine measures: make bench BENCH=auction

The `crowd` figures are simulated, on seeds 0 to 19. `value` was tuned on seeds from 1000.
"""

import argparse
import math
import random
import statistics
import sys
import time

import targets
from fogwalk.auction import BIDDERS, Sale
from fogwalk.auction.auctioneer import Auctioneer
from fogwalk.auction.base import Terms
from fogwalk.auction.request import Request
from fogwalk.dispatch import Device, Hardware, Task
from fogwalk.selection import Candidate
from targets import at_most


class Quiet:
    """A driver that sends nothing, so that only the auctioneer is timed."""

    def ask(self, *_):
        pass

    announce = start = turn_away = ask


def round_s(rng, firm):
    """One whole round among 100 bidders: the slot comes free, all bid, and the winner starts."""
    auctioneer = Auctioneer(Quiet(), 1, 101, 0.0)
    first, *pending = (Request(f"d{n}", rng.random(), 1.0, math.inf, firm) for n in range(101))
    for request in (first, *pending):
        auctioneer.offer(request, 0.0)
    answers = [] if firm else [(r, Terms(rng.random(), False, 10**9, 0, 1.0)) for r in pending]
    winner = max(answers, key=lambda answer: answer[1].bid, default=[first])[0]
    began = time.thread_time()
    auctioneer.leave(first, 1.0)
    for request, terms in answers:
        auctioneer.bid(request, terms, 1.0)
    auctioneer.confirm(winner, 1.0)
    took_s = time.thread_time() - began
    assert len(auctioneer.running) == 1
    return took_s


def bid_and_learn_s(spec, count=50_000):
    bidder = BIDDERS.make(spec, random.Random(0))
    node = Candidate("fog", 6e9, 4, 5, 20, {"burn": 0.5}, 0.001, 10.0)
    situation = Device(Hardware(frozenset(["burn"]))).situation(Task("burn", 10**6, 3e9), node, 0.0)
    sale = Sale(0.001, 0.1, 0.5, 0.7, False)
    began = time.thread_time()
    for _ in range(count):
        situation.memo = None
        if bidder.bid(situation) is not None:
            bidder.learn(situation, sale)
    return (time.thread_time() - began) / count


def decisions(options):
    rng = random.Random(0)
    for kind, firm in (("firm", True), ("asked-for", False)):
        took_s = statistics.median(round_s(rng, firm) for _ in range(500))
        yield at_most(f"clearing among 100 {kind} bids, median CPU", took_s * 1e3, 1, "ms")
    yield at_most("value's bid and learn, mean CPU", bid_and_learn_s("value") * 1e6, 5, "µs")


def simulated(options, bidders, *flags):
    flags = [f"--runs={options.runs}", *flags, *(f"--bidder={bidder}" for bidder in bidders)]
    flags += [f"--processes={options.processes}"] if options.processes else []
    return {r["bidder"]: r for r in targets.run("simulate", "crowd", *flags)[0]["results"]}


def ratio(results, baseline, key="weighted_delay_s"):
    return results["value"][key] / results[baseline][key]


def crowd(options):
    results = simulated(options, BIDDERS.built_in)
    for name, found in results.items():
        print(
            f"{'':8} {name}: mean {found['mean_delay_s']:.3f} s, weighted "
            f"{found['weighted_delay_s']:.3f} s, {found['device_energy_j']:.2f} J a result "
            f"(modelled), {found['missed_ratio']:.2%} missed"
        )
    yield at_most("value / fcfs, weighted delay", ratio(results, "fcfs"), 1 / 4)
    energy = ratio(results, "fcfs", "device_energy_j")
    yield at_most("value / fcfs, modelled device energy", energy, 1 / 2)
    yield at_most("value / least-delay, weighted delay", ratio(results, "least-delay"), 2 / 3)


def loads(options):
    for load, rate in (("a third of", "1000/h"), ("twice", "100/min")):
        pair = simulated(options, ["least-delay", "value"], f"--set=task.rate={rate}")
        what = f"value / least-delay at {load} the load, weighted delay"
        yield at_most(what, ratio(pair, "least-delay"), 1 if load != "twice" else 2 / 3)
    tails_s = [pair[name]["p95_delay_s"] for name in ("value", "least-delay")]
    yield at_most("value's 95th percentile at twice the load, against least-delay's", *tails_s, "s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--processes", type=int)
    sys.exit(targets.check([decisions, crowd, loads], parser))
