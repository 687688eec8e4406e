"""Scout beside its strongest rivals, in simulated worlds and on seeds that it was not tuned on.

    make bench BENCH=rivals ARGS="[walks stress table copies camera drift fleets queues city]"

Each seed has its own walk, which every policy meets. A failed task counts at its deadline. The
rivals are the built-in policies, and those of ../shared/rivals.py if it is there. Only the leading
rivals go on after the first seeds, unless --all is given. A ± is the standard error over the seeds.
"""

import argparse
import bisect
import random
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, median, stdev

import targets
from fogwalk.selection import POLICIES, Policy
from fogwalk.selection.scout.policy import Scout
from fogwalk_emulator.results import Case
from fogwalk_emulator.simulator import run_case
from fogwalk_emulator.world import workload
from fogwalk_emulator.world.scenario import load_variants
from fogwalk_emulator.world.scenario.ranking import ranking_variants
from fogwalk_emulator.world.sources import read_sources
from fogwalk_emulator.world.world import World

SHARED = Path(__file__).parents[3] / "shared"
MALL = SHARED / "traces" / "mall-walk.csv"
SPECS = {name: name for name in POLICIES.built_in}
if (SHARED / "rivals.py").exists():
    SPECS |= {f"rival {name}": f"{SHARED / 'rivals.py'}:{name}" for name in ("Greedy", "Signal")}
RIVALS = [name for name in SPECS if name not in ("scout", "oracle")]
DENSE = {"walk.visible": 45, "walk.new": 24}
#: The rivals that go on after each of the first seeds: so many by delay, and so many by misses.
KEPT = 5, 4, 3


def ranked(name, keys=None):
    """A world of `fogwalk rank`, as a function of the keys that give its seed."""
    return lambda seeded: ranking_variants([name], True, (keys or {}) | seeded)[0].scenario


class Fixed(Policy):
    """The node whose true mean delay is least over the whole run."""

    def __init__(self, world):
        super().__init__(random.Random(0))
        count = world.tasks_per_period * world.period_count
        tasks = [workload.typical(world.kinds, number=number) for number in range(0, count, 10)]
        self.name = min(
            world.scan("device", 0.0),
            key=lambda node: sum(world.delay_s("device", node, task, 0.0) for task in tasks),
        )

    def choose(self, nodes, task, now):
        return next((node for node in nodes if node.name == self.name), nodes[0])


class Twice(Scout):
    """It sends every frame to two nodes, if the link has room."""

    def __init__(self, world):
        super().__init__(random.Random(0))

    def choose_try(self, nodes, task, now):
        return super().choose_try(nodes, task, now) or self.choose_copy(nodes, task, now)


#: They are no rivals, but show what can be had.
YARDSTICKS = {"fixed": Fixed, "twice": Twice}


def is_unseen(world, row):
    """Whether none of the nodes that scans showed, until the deadline, had a link at any time."""
    scans_s, ends_s = list(world.scans(row.device)), row.start_s + row.deadline_s
    first, last = (bisect.bisect_right(scans_s, at_s) for at_s in (row.start_s, ends_s))
    shown = {node for at_s in scans_s[first - 1 : last] for node in world.scan(row.device, at_s)}
    return all(shown.isdisjoint(world.links_at(row.device, at_s)) for at_s in (row.start_s, ends_s))


def figures(scenario, name):
    world, rows = World(scenario, read_sources(scenario), 0), []
    own = {"device": (YARDSTICKS[name](world), None)} if name in YARDSTICKS else None
    run_case(world, Case(SPECS.get(name, "fastest"), scenario.bidders[0]), rows.append, own=own)
    missed = [row for row in rows if row.status != "ok" or row.total_s > row.deadline_s]
    servable = [row for row in missed if row.servable]
    unseen = [row for row in servable if world.kinds[0].stream and is_unseen(world, row)]
    return {
        "delay_s": fmean(row.counted_s for row in rows),
        "missed": len(missed) / len(rows),
        "servable_missed": len(servable) / len(rows),
        "unseen": len(unseen) / len(rows),
        "copies": 1 + fmean(row.late_copies + row.trial_copies for row in rows),
        "regret_s": sum(row.regret_s or 0.0 for row in rows),
    }


def contest(options, scenario_of, also=()):
    """The mean figures of Scout, of `also` and of the rivals that ran on every seed."""
    runs, rivals = defaultdict(list), options.rival or RIVALS

    def means(name):
        found = {key: fmean(run[key] for run in runs[name]) for key in runs[name][0]}
        return found | {"delays_s": [run["delay_s"] for run in runs[name]]}

    with ProcessPoolExecutor() as pool:
        for done, seed in enumerate(range(options.seed, options.seed + options.runs), 1):
            scenario = scenario_of({"seed": seed, "walk.seed": seed})
            names = list(dict.fromkeys(["scout", *also, *rivals]))
            found = pool.map(figures, [scenario] * len(names), names)
            for name, run in zip(names, found, strict=True):
                runs[name].append(run)
            if not options.all:
                kept = KEPT[min(done, len(KEPT)) - 1]
                quickest = sorted(rivals, key=lambda name: means(name)["delay_s"])
                surest = sorted(quickest, key=lambda name: means(name)["missed"])
                rivals = list(dict.fromkeys(quickest[:kept] + surest[:kept]))
    return {name: means(name) for name in ("scout", *also, *rivals)}


def best_of(results, key):
    name = min((name for name in results if name in RIVALS), key=lambda name: results[name][key])
    return name, results[name][key]


def never_behind(what, results):
    scout, (name, best_s) = results["scout"], best_of(results, "delay_s")
    measured = f"scout {scout['delay_s']:.4g} s, {name} {best_s:.4g} s"
    gaps_s = list(map(float.__sub__, scout["delays_s"], results[name]["delays_s"]))
    error_s = stdev(gaps_s) / len(gaps_s) ** 0.5 if len(gaps_s) > 1 else float("nan")
    measured += f" ({fmean(gaps_s) / best_s:+.1%} ± {error_s / best_s:.1%})"
    yield scout["delay_s"] <= 1.02 * best_s, f"{what}, mean delay", measured, "at most 2% behind"
    name, fewest = best_of(results, "missed")
    if fewest or scout["missed"]:
        measured = f"scout {scout['missed']:.2%}, {name} {fewest:.2%}"
        yield scout["missed"] <= fewest + 0.01, f"{what}, missed", measured, "at most 1 point more"


def show(results, key, form):
    print(f"{'':8} {key}:", ", ".join(f"{n} {found[key]:{form}}" for n, found in results.items()))


def walks(options):
    for name in ("walk", "dense"):
        results = contest(options, ranked(name), ["greedy", "agfs"])
        show(results, "regret_s", ".0f")
        yield from never_behind(name, results)


def stress(options):
    for name in ("switch-cost", "small-delays", "slowdown", "false-adverts"):
        for place, variant in enumerate(load_variants(f"stress-{name}", {})):

            def scenario_of(seeded, name=name, place=place):
                return load_variants(f"stress-{name}", seeded)[place].scenario

            yield from never_behind(f"{name} {variant.label}", contest(options, scenario_of))


def table(options):
    for name in ("deadline-1s", "deadline-0.8s", "signal", "overload"):
        results = contest(options, ranked(name), ["greedy"])
        show(results, "delay_s", ".4g")
        yield from never_behind(name, results)
    if MALL.exists():
        results = contest(options, ranked("signal", {"walk.trace": str(MALL)}))
        yield from never_behind("signal on the mall walk", results)


def copies(options):
    for name, keys in (("walk", {}), ("dense", DENSE)):
        results = contest(options, ranked("repeatable", keys), ["oracle"])
        oracle_s, (rival, best_s) = results["oracle"]["delay_s"], best_of(results, "delay_s")
        ours_s, theirs_s = results["scout"]["delay_s"] - oracle_s, best_s - oracle_s
        measured = f"scout {1e3 * ours_s:.1f} ms, {rival} {1e3 * theirs_s:.1f} ms"
        yield 2 * ours_s <= theirs_s, f"repeatable {name}, above the oracle", measured, "half"
        yield targets.at_most(f"repeatable {name}, copies a task", results["scout"]["copies"], 1.2)


def camera(options):
    mall = [("camera on the mall walk", {"walk.trace": str(MALL)})] if MALL.exists() else []
    for what, keys in [("camera", {}), *mall]:
        results = contest(options, ranked("camera", keys), ["oracle", "twice"])
        show(results, "servable_missed", ".2%")
        show(results, "copies", ".2f")
        yield from never_behind(what, results)
        ours, oracle = (results[name]["servable_missed"] for name in ("scout", "oracle"))
        rival, theirs = best_of(results, "servable_missed")
        measured = f"scout {ours:.2%}, {rival} {theirs:.2%}, the oracle {oracle:.2%}"
        measured += f", out of any policy's sight {results['scout']['unseen']:.2%}"
        yield 2 * ours <= theirs, f"{what}, frames servable but missed", measured, "half"


def drift(options):
    results = contest(options, ranked("drift"), ["agfs", "greedy", "fixed"])
    show(results, "delay_s", ".4g")
    yield from never_behind("drift", results)
    fixed_s = results["fixed"]["delay_s"]
    ours_s, agfs_s = (results[name]["delay_s"] - fixed_s for name in ("scout", "agfs"))
    measured = f"scout {1e3 * ours_s:+.1f} ms, agfs {1e3 * agfs_s:+.1f} ms"
    yield 2 * ours_s <= agfs_s, "drift, from the best fixed node", measured, "half of AGFS's"


def fleet(seeded):
    """Two to eight nodes that stay, from a slow one next door to a fast one far off."""
    pick = random.Random(seeded["seed"]).choice
    nodes = [
        {
            "name": f"node-{number}",
            "clock": f"{pick([1.5, 2, 3, 4, 8])} GHz",
            "wait_mean": f"{(wait := pick([0, 0, 0, 5, 30, 200]))} ms",
            "wait_spread": f"{wait * pick([0.1, 0.5])} ms",
            "link": {
                "delay": f"{pick([0.5, 1, 5, 30, 80])} ms",
                "rate": f"{pick([5, 20, 100, 1000])} Mbit/s",
            },
        }
        for number in range(pick([2, 3, 4, 8]))
    ]
    keys = {
        "nodes": nodes,
        "walk": {"periods": 1, "tasks_per_period": 400},
        "keep_sessions": True,
        "switch_cost": f"{pick([10, 30, 300])} ms",
        "task.input": f"{pick([1, 40, 500])} kB",
        "task.cycles": f"{pick([10, 100, 1000])} M",
        "task.repeatable": pick([True, False]),
    }
    return load_variants("walk", keys | {"seed": seeded["seed"]})[0].scenario


def fleets(options):
    """Their delays differ a hundredfold, so each counts by its ratio to the oracle's."""
    many = argparse.Namespace(**vars(options) | {"runs": 10 * options.runs})
    many.rival, many.all = options.rival or [n for n in RIVALS if "greedy" in n.lower()], True
    results = contest(many, fleet, ["oracle"])
    oracle_s = results.pop("oracle")["delays_s"]
    for found in results.values():
        ratios = list(map(float.__truediv__, found["delays_s"], oracle_s))
        found |= {"ratio": fmean(ratios), "median": median(ratios), "worst": max(ratios)}
    show(results, "median", ".3f")
    show(results, "worst", ".1f")
    rival, theirs = best_of(results, "ratio")
    what = f"fixed fleets, delay over the oracle's ({rival}: {theirs:.3f})"
    yield targets.at_most(what, results["scout"]["ratio"], 1.02 * theirs)


def queues(options):
    yield from never_behind("shared-queues", contest(options, ranked("shared-queues")))


def city(options):
    yield from never_behind("city", contest(options, ranked("city")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rival", action="append", choices=RIVALS, help="only this; repeatable")
    parser.add_argument("--all", action="store_true", help="run every rival on every seed")
    parts = [walks, stress, table, copies, camera, drift, fleets, queues, city]
    sys.exit(targets.check(parts, parser))
