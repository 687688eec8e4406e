"""The selection scenarios, cut short. tests/benchmarks/bench_selection.py runs them in full."""

import functools
import json

import pytest

from fogwalk.selection import POLICIES
from fogwalk_emulator.results import Case, Tally
from fogwalk_emulator.simulator.batch import Batch, simulate
from fogwalk_emulator.simulator.measured import Measured
from fogwalk_emulator.world.scenario import load_variants
from fogwalk_emulator.world.sources import read_sources
from support import ROOT, fogwalk

STRESS = ["stress-switch-cost", "stress-small-delays", "stress-slowdown", "stress-false-adverts"]


def results_of(scenario, policies, runs):
    sources = read_sources(scenario)
    cases = {Case(policy, "offload"): Measured() for policy in policies}
    batches = [simulate(Batch(scenario, sources, run, cases, {}))[1] for run in range(runs)]
    return {
        policy: Tally.merged(outcomes).figures()
        for policy, outcomes in zip(policies, zip(*batches, strict=True), strict=True)
    }


def ranked(results, measure):
    return sorted(results, key=lambda policy: results[policy][measure])


@functools.cache
def paper(visible):
    variants = load_variants("selection-paper", {"switch_cost": "100 ms"})
    (scenario,) = [each.scenario for each in variants if each.scenario.walk.visible == visible]
    return results_of(scenario, scenario.policies, 4)


def test_one_scenario_covers_every_figure():
    scenarios = [variant.scenario for variant in load_variants("selection-paper")]
    assert {(each.switch_cost_s, each.walk.visible, each.walk.new) for each in scenarios} == {
        (cost_s, *density) for cost_s in (0.05, 0.1, 0.2) for density in ((23, 9), (45, 24))
    }
    assert {each.runs for each in scenarios} == {50}


@pytest.mark.parametrize("visible", [23, 45])
def test_agfs_is_the_best_published_policy_and_scout_is_better(visible):
    results, best = paper(visible), ["oracle", "scout", "scout-blind", "agfs"]
    assert {result["tasks"] for result in results.values()} == {4 * 3840}
    assert ranked(results, "mean_delay_s")[:4] == best
    assert ranked(results, "regret_s")[:4] == best


@pytest.mark.parametrize("visible", [23, 45])
def test_bfs_and_agfs_switch_far_less_than_the_ucb_baselines(visible):
    ratios = {policy: result["switch_ratio"] for policy, result in paper(visible).items()}
    assert max(ratios["bfs"], ratios["agfs"]) < 0.6 * min(
        map(ratios.get, ["auer", "vucb", "limexp"])
    )
    assert 0 < ratios["oracle"] < 0.02


@pytest.mark.parametrize(
    ("visible", "policy", "gain"),
    [(23, "scout", 3), (45, "scout", 4), (23, "scout-blind", 1.3), (45, "scout-blind", 2)],
)
def test_scout_has_a_fraction_of_the_regret_of_agfs(visible, policy, gain):
    results = paper(visible)
    assert gain * results[policy]["regret_s"] <= results["agfs"]["regret_s"]


def test_tries_by_copy_halve_what_greedy_loses_to_the_oracle():
    ((_, _, scenario),) = load_variants("walk", {"task.repeatable": True})
    results = results_of(scenario, ["oracle", "scout", "greedy"], 2)
    oracle_s, scout_s, greedy_s = (result["mean_delay_s"] for result in results.values())
    assert 2 * (scout_s - oracle_s) <= greedy_s - oracle_s
    assert results["scout"]["copies_per_task"] <= 1.2


@pytest.mark.parametrize("name", [*STRESS, "shared-queues"])
def test_scout_is_next_to_the_oracle_under_stress(name):
    for _, _, scenario in load_variants(name, {"walk.periods": 32 if name in STRESS else 3}):
        assert set(scenario.policies) == set(POLICIES.built_in)
        results = results_of(scenario, scenario.policies, 1)
        greedy_s = results.pop("greedy")["mean_delay_s"]
        assert ranked(results, "mean_delay_s")[:2] == ["oracle", "scout"]
        assert results["scout"]["mean_delay_s"] < 1.02 * greedy_s
        assert not results["scout"]["failed"]


def test_the_example_policy_runs_and_its_parameter_can_be_swept(tmp_path):
    done = fogwalk(
        *("simulate", "--policy", "./examples/policy.py:Sticky", "--periods", 8, "--processes", 1),
        *("--set", "sweep.Sticky.margin=[0,0.5]", "--json", "--no-report", "--out", tmp_path),
        cwd=ROOT,
    )
    eager, patient = json.loads(done.stdout)["results"]
    assert eager["switch_ratio"] > patient["switch_ratio"]
