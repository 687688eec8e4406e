"""How quickly a researcher can train a policy, rank it and read the report."""

import sys
import time

import gymnasium

import targets
from support import ROOT, fogwalk
from targets import at_least, at_most


def steps_per_s(name, count, act, **options):
    """Through `gymnasium.make`, with its wrappers and every reset."""
    with gymnasium.make(f"fogwalk_emulator.gym:fogwalk/{name}", **options) as env:
        began = time.perf_counter()
        observation, _ = env.reset(seed=0)
        for _ in range(count):
            observation, _, ended, _, _ = env.step(act(observation))
            if ended:
                observation, _ = env.reset()
        return count / (time.perf_counter() - began)


def quickest(table):
    return (table[:, 5] + table[:, 7] - 9 * table[:, 0]).argmin()


def steps(options):
    for scenario, count in (("walk", 40_000), ("walk-dense", 40_000), ("camera", 10_000)):
        rate = steps_per_s("Select-v0", count, quickest, scenario=scenario)
        yield at_least(f"Select-v0 on {scenario}", rate, 10_000, "steps a second")
    rate = steps_per_s("Bid-v0", 1500, lambda _: [0.5])
    print(f"{'':8} Bid-v0 on crowd, with nine other devices: {rate:,.0f} steps a second")


def rank(options):
    with targets.scratch() as out:
        began = time.perf_counter()
        fogwalk("rank", f"{ROOT / 'examples' / 'policy.py'}:Sticky", "--processes=2", "--out", out)
        yield at_most("fogwalk rank, with its report", time.perf_counter() - began, 60, "s")


def report(options):
    with targets.scratch() as out:
        fogwalk("simulate", "walk", "--runs=87", "--no-report", "--out", out)
        began = time.perf_counter()
        fogwalk("report", out)
        yield at_most("a report on a million rows", time.perf_counter() - began, 10, "s")


if __name__ == "__main__":
    sys.exit(targets.check([steps, rank, report]))
