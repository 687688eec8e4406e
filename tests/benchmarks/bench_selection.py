"""Scout's targets, each beside what is measured here. Delays are simulated; timings are real.

    make bench BENCH=selection ARGS="[regret decision experiment] [--runs N]"

Exits with 1 if a target is missed. None of these seeds or walks was used to tune Scout.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import targets
from fogwalk.selection import POLICIES, Candidate, Feedback, Task

TRACES = Path(__file__).parents[3] / "shared" / "traces"
#: The least ratio of AGFS's regret to each policy's.
GAINS = {"walk": {"scout": 3, "scout-blind": 1.3}, "walk-dense": {"scout": 4, "scout-blind": 2}}
PAPER = ["oracle", "auer", "vucb", "limexp", "bfs", "agfs"]
MEASURES = ("mean_delay_s", "switch_ratio", "regret_s")
#: Each density's reference trace, and its first column in the reference table.
REFERENCE = {"walk": ("street.csv", 0), "walk-dense": ("dense.csv", len(MEASURES))}


def reference_table(column):
    """Each baseline's measures, from an independent simulation that is good to about 10%."""
    lines = (TRACES.parent / "algorithms.md").read_text().splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return {
        policy: tuple(map(float, cells[column : column + len(MEASURES)]))
        for policy, *cells in filter(None, rows)
        if policy in (*PAPER, "fastest")
    }


def simulate(options, scenario, policies=(), *more):
    """Each variant's results, by policy."""
    flags = [f"--policy={policy}" for policy in policies] + [*more, f"--seed={options.seed}"]
    flags += [f"--runs={options.runs}"] if options.runs else []
    flags += [f"--processes={options.processes}"] if options.processes else []
    with tempfile.TemporaryDirectory() as out:
        command = ["fogwalk", "simulate", scenario, "--json", "--no-report", "--out", out, *flags]
        done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    variants = defaultdict(dict)
    for result in json.loads(done.stdout)["results"]:
        variants[result["variant"]][result["policy"]] = result
    return variants


def regret(options):
    for scenario, (trace, column) in REFERENCE.items():
        policies = ["agfs", *GAINS[scenario]]
        for seed in range(options.walks):
            results = simulate(options, scenario, policies, "--runs=50", f"--set=walk.seed={seed}")
            yield from gains(f"{scenario} {seed}", GAINS[scenario], results[""])
        if not (TRACES / trace).exists():
            print(f"skipped  {trace}: no such file in {TRACES}")
            continue
        reference = reference_table(column)
        policies = [*reference, *GAINS[scenario]]
        results = simulate(options, scenario, policies, "--runs=50", f"--trace={TRACES / trace}")
        yield from gains(trace, GAINS[scenario], results[""])
        for policy, expected in reference.items():
            found = [results[""][policy][measure] for measure in MEASURES]
            # The reference is rounded to these steps.
            pairs = zip(found, expected, (0.001, 0.001, 1), strict=True)
            agrees = all(
                abs(ours - theirs) <= 0.1 * theirs + step / 2 for ours, theirs, step in pairs
            )
            measured = "{:.3f} s, switch ratio {:.4f}, regret {:.1f} s".format(*found)
            yield agrees, f"{trace}: {policy}", measured, f"within 10% of {expected}"


def gains(walk, goals, results):
    agfs_s = results["agfs"]["regret_s"]
    for policy, least in goals.items():
        regret_s = results[policy]["regret_s"]
        measured = f"regret {regret_s:.0f} s, AGFS's {agfs_s:.0f} s / {agfs_s / regret_s:.2f}"
        yield agfs_s >= least * regret_s, f"{walk}: {policy}", measured, f"AGFS's / {least}"


def time_decisions(spec, visible, answered, changing):
    """Microseconds for each choice, after so many of the nodes have answered once."""
    rng = random.Random(0)
    policy, task = POLICIES.make(spec, rng), Task("burn", 10**6, 2.64e9)
    nodes = tuple(
        Candidate(str(number), rng.uniform(2e9, 4.5e9), rssi_dbm=rng.uniform(-80, -50))
        for number in range(visible + 1)
    )
    means_s, offered, choices_us = {node: rng.random() for node in nodes}, nodes[:-1], []
    for turn in range(answered + 1000):
        if changing:
            offered = tuple(rng.sample(nodes, visible))
        among = (nodes[turn],) if turn < answered else offered
        began = time.perf_counter()
        node = policy.choose(among, task, turn)
        choices_us.append(1e6 * (time.perf_counter() - began))
        wait_s, compute_s = max(0.0, rng.gauss(means_s[node], 0.25)), task.cycles / node.speed_hz
        switch_s, node.in_session = 0.1 * (not node.in_session), True
        delay_s = wait_s + compute_s + 0.003
        policy.learn(Feedback(node, task, turn, delay_s, switch_s, wait_s, compute_s))
    return choices_us[answered:]


def time_short_tasks(in_flight, count=50_000):
    """Scout's microseconds for each task of 0.3 ms, chosen and learned from, with two nodes."""
    rng = random.Random(0)
    policy = POLICIES.make("scout", rng)
    nodes = tuple(Candidate(name, 3e9, 2, in_flight=in_flight, in_session=True) for name in "ab")
    feedbacks = [
        Feedback(
            nodes[0], Task("echo", 512), turn * 3e-4, rng.lognormvariate(-8.1, 0.3), 0, 0, 1e-5
        )
        for turn in range(count)
    ]
    began = time.thread_time()
    for feedback in feedbacks:
        feedback.node = policy.choose(nodes, feedback.task, feedback.now)
        policy.learn(feedback)
    return 1e6 * (time.thread_time() - began) / count


def decision(options):
    cases = [(spec, "", 100, False) for spec in POLICIES.built_in if spec != "oracle"]
    cases += [("scout", " that change at each task", 100, True)]
    cases += [("scout", " that change at each task, most untried", 1, True)]
    for spec, which, answered, changing in cases:
        choices_us = time_decisions(spec, 100, answered, changing)
        choice_us, slow_us = statistics.median(choices_us), statistics.quantiles(choices_us, n=100)
        measured = f"median {choice_us:.1f} µs, p99 {slow_us[-1]:.1f} µs"
        yield choice_us <= 100, f"{spec} among 100 nodes{which}", measured, "100 µs"
    for state, in_flight in (("idle", 0), ("queued", 8)):
        what = f"scout's choice and lesson with two {state} nodes, a task each 0.3 ms"
        yield targets.at_most(what, time_short_tasks(in_flight), 5, "µs")


def experiment(options):
    whole = argparse.Namespace(seed=options.seed, runs=50, processes=options.processes or 2)
    began = time.perf_counter()
    simulate(whole, "walk", PAPER)
    took_s = time.perf_counter() - began
    what = f"the paper's main experiment, --processes {whole.processes}"
    yield took_s <= 20, what, f"{took_s:.1f} s", "20 s on two cores"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, help="fewer than the targets ask for, for a quick look")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--walks", type=int, default=3, help="generated walks of each density")
    parser.add_argument("--processes", type=int)
    return targets.check([regret, decision, experiment], parser)


if __name__ == "__main__":
    sys.exit(main())
