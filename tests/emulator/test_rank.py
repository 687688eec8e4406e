"""`fogwalk rank`: its worlds, its arithmetic and its report."""

import json

import pytest

from fogwalk.selection import POLICIES
from fogwalk_emulator.results.ranking import standings
from fogwalk_emulator.results.recording import open_world
from fogwalk_emulator.world.scenario.ranking import ranking_variants
from support import ROOT, fogwalk


@pytest.mark.parametrize("full", [False, True])
def test_every_world_can_be_drawn(full):
    for variant in ranking_variants([], full, {"policies": ["scout"]}):
        assert open_world(variant.scenario).nodes, variant.label


def test_each_world_weighs_the_same_and_the_oracle_sets_no_mark():
    delays_s = {"slow": {"a": 100, "b": 110, "o": 50}, "quick": {"a": 0.03, "b": 0.02, "o": 0.02}}
    results = [
        {"policy": policy, "variant": world, "mean_delay_s": delay_s}
        | {"missed_ratio": 0.1 * (policy == "a"), "runs": [{"mean_delay_s": delay_s}]}
        for world, own in delays_s.items()
        for policy, delay_s in own.items()
    ]
    found = standings(results, {"o"})
    assert [each["policy"] for each in found] == ["o", "b", "a"]
    assert [each["behind"] for each in found] == pytest.approx(
        [0.5**0.5 - 1, 1.1**0.5 - 1, 1.5**0.5 - 1]
    )
    assert found[2]["more_missed"] == {"slow": 0.1, "quick": 0.1}


def test_a_policy_of_one_s_own_is_ranked_among_all_the_built_in_ones(tmp_path):
    pytest.importorskip("matplotlib")
    mine = f"{ROOT / 'examples' / 'policy.py'}:Sticky,label=Mine"
    flags = ["--world=walk", "--world=deadline-1s", "--runs=2", "--processes=1"]
    done = fogwalk("rank", mine, *flags, "--out", tmp_path)
    order = [s["policy"] for s in json.loads((tmp_path / "summary.json").read_text())["ranking"]]
    assert set(order) == {"Mine", *POLICIES.built_in} - {"oracle"}
    assert order.index("Mine") < order.index("random")
    printed = [line.split() for line in done.stdout.splitlines()]
    assert [words[1] for words in printed if words and words[0].isdigit()] == order
    assert f"{order[0]} ranks first over 2 worlds." in (tmp_path / "report.html").read_text()
    assert (tmp_path / "figures" / "ranking-misses.pdf").exists()


def test_an_unknown_world_starts_nothing(tmp_path):
    assert (
        "did you mean 'camera'" in fogwalk("rank", "--world=camra", status=2, cwd=tmp_path).stderr
    )
    assert not list(tmp_path.iterdir())
