"""The auction's targets beside what this machine measures: make bench BENCH=auction

The `crowd` figures are simulated, on seeds 0 to 19. `value` was tuned on seeds from 1000.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time

from fogwalk.auction import BIDDERS, Sale
from fogwalk.auction.auctioneer import Auctioneer
from fogwalk.auction.base import Terms
from fogwalk.auction.request import Request
from fogwalk.dispatch import Device, Hardware, Task
from fogwalk.selection import Candidate


class Quiet:
    """A driver that sends nothing, so that only the auctioneer is timed."""

    def ask(self, *_):
        pass

    announce = start = turn_away = ask


def crowd(runs, bidders, *options):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fogwalk", "simulate", "crowd", "--json", "--no-report"]
        command += ["--runs", str(runs), "--out", f"{folder}/out", *options]
        command += [f"--bidder={bidder}" for bidder in bidders]
        summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return {result["bidder"]: result for result in summary["results"]}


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    options = ["--processes", str(arguments.processes)] if arguments.processes else []
    missed = []

    def show(what, measured, most):
        missed.append(measured > most)
        print(f"{what:<60} {measured:7.3f}  at most {most:<6.3g} {'MISSED' * missed[-1] or 'met'}")

    def ratio(results, baseline, key="weighted_delay_s"):
        return results["value"][key] / results[baseline][key]

    rng = random.Random(0)
    for kind, firm in (("firm", True), ("asked-for", False)):
        took_s = statistics.median(round_s(rng, firm) for _ in range(500))
        show(f"clearing among 100 {kind} bids, median ms of CPU", took_s * 1e3, 1)
    show("value's bid and learn, mean µs of CPU", bid_and_learn_s("value") * 1e6, 5)

    results = crowd(arguments.runs, BIDDERS.built_in, *options)
    show("crowd: value / fcfs, weighted delay", ratio(results, "fcfs"), 1 / 4)
    show("crowd: value / fcfs, device energy", ratio(results, "fcfs", "device_energy_j"), 1 / 2)
    show("crowd: value / least-delay, weighted delay", ratio(results, "least-delay"), 2 / 3)
    for load, rate in (("a third of", "1000/h"), ("twice", "100/min")):
        pair = crowd(arguments.runs, ["least-delay", "value"], f"--set=task.rate={rate}", *options)
        show(f"  the same at {load} the load", ratio(pair, "least-delay"), 1)
    print(f"\n{'crowd':<12} {'mean s':>8} {'weighted s':>11} {'device J':>9} {'failed':>7}")
    for name, result in results.items():
        print(
            f"{name:<12} {result['mean_delay_s']:8.3f} {result['weighted_delay_s']:11.3f} "
            f"{result['device_energy_j']:9.2f} {result['failed']:7}"
        )
    return any(missed)


if __name__ == "__main__":
    sys.exit(main())
