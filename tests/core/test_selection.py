"""The contract that every policy keeps, and the published policies' own rules."""

import itertools
import json
import math
import random
from collections import Counter

import pytest

from fogwalk.errors import BadInput
from fogwalk.selection import POLICIES, Candidate, Feedback, Task
from fogwalk.selection.bfs import blocks_of_size
from support import ROOT

EXAMPLE = f"{ROOT / 'examples' / 'policy.py'}:Sticky"
EVERY = [*POLICIES.built_in, pytest.param(EXAMPLE, id="example")]
LEARNERS = ["bfs", "agfs", "auer", "vucb", "limexp", "greedy", "scout", "scout-blind", EVERY[-1]]
TASK = Task("burn", 1000, 1e9)


def make(spec, seed=0):
    policy = POLICIES.make(spec, random.Random(seed))
    if spec == "oracle":
        policy.expected_s = lambda nodes, task: [1 / node.speed_hz for node in nodes]
    return policy


def nodes_named(names):
    return tuple(Candidate(name, 1e10, services={"burn": 0.1}) for name in names)


def play(policy, nodes, delays_s, count):
    chosen = []
    for turn in range(count):
        node = policy.choose(nodes, TASK, turn)
        policy.learn(Feedback(node, TASK, turn, delays_s[node.name]))
        chosen.append(node.name)
    return chosen


def rough_ride(policy, seed):
    """Nodes come and go while tasks overlap, and end late, out of order, in failure or never."""
    rng = random.Random(seed)
    pool = [
        Candidate(
            f"node-{number}",
            rng.choice([1e9, 3e9]),
            slots=rng.choice([1, 4]),
            services={"burn": rng.choice([0.0, 1.0]), "echo": 0.0},
            rssi_dbm=rng.choice([None, -40.0, -70.0]),
        )
        for number in range(12)
    ]
    nodes, under_way, chosen, now = tuple(pool[:3]), [], [], 0.0
    for _ in range(600):
        now += rng.choice([0.0, 0.001, 1.0, 100.0])
        if rng.random() < 0.1:
            nodes = tuple(rng.sample(pool, rng.choice([1, 2, 8])))
        rng.choice(pool).queue = rng.choice([0, 0, 9])
        task = Task(rng.choice(["burn", "echo"]), rng.choice([0, 10**8]), rng.choice([None, 1e9]))
        before = [repr(node) for node in nodes]
        node = policy.choose(nodes, task, now)
        assert node in nodes
        assert [repr(node) for node in nodes] == before
        chosen.append(node.name)
        under_way.append((node, task, 0.0 if node.in_session else 0.1))
        node.in_flight, node.in_session = node.in_flight + 1, True
        while under_way and rng.random() < 0.55:
            node, task, switch_s = under_way.pop(rng.randrange(len(under_way)))
            node.in_flight, node.in_session = node.in_flight - 1, rng.random() < 0.8
            fate, parts_s = rng.random(), [rng.choice([0.0, 1e-6, 0.5, 60.0]) for _ in range(3)]
            if fate < 0.2:
                policy.learn(Feedback(node, task, now, parts_s[0], failed=True))
            elif fate < 0.9:
                policy.learn(Feedback(node, task, now, sum(parts_s), switch_s, *parts_s[1:]))
    return chosen, pool


@pytest.mark.parametrize("spec", EVERY)
class TestEveryPolicy:
    @pytest.mark.parametrize("seed", range(3))
    def test_it_picks_an_offered_node_and_its_estimates_stay_sound(self, spec, seed):
        policy = make(spec)
        _, pool = rough_ride(policy, seed)
        for estimate_s in map(policy.estimate_s, pool):
            assert estimate_s is None or 0 <= estimate_s < math.inf

    def test_a_seed_repeats_its_choices(self, spec):
        assert rough_ride(make(spec, 5), 0)[0] == rough_ride(make(spec, 5), 0)[0]

    def test_it_keeps_choosing_with_no_feedback_at_all(self, spec):
        policy, nodes = make(spec), nodes_named("abc")
        assert all(policy.choose(nodes, TASK, turn) in nodes for turn in range(200))

    def test_it_keeps_choosing_when_everything_fails(self, spec):
        policy, nodes = make(spec), nodes_named("abc")
        for turn in range(2000):
            node = policy.choose(nodes, TASK, turn)
            assert node in nodes
            policy.learn(Feedback(node, TASK, turn, turn % 2, failed=True))

    def test_it_knows_nothing_of_a_stranger(self, spec):
        assert make(spec).estimate_s(*nodes_named("z")) is None

    def test_its_state_is_json_that_it_takes_back(self, spec):
        policy, heir = make(spec), make(spec)
        rough_ride(policy, 0)
        state = json.loads(json.dumps(policy.state(), allow_nan=False))
        heir.restore(state)
        assert heir.state() == state
        rough_ride(heir, 1)


@pytest.mark.parametrize("spec", LEARNERS)
def test_a_learner_comes_to_prefer_the_fastest_node(spec):
    chosen = play(make(spec), nodes_named("abc"), {"a": 2.0, "b": 0.5, "c": 3.0}, 1000)
    assert chosen[500:].count("b") > 400


@pytest.mark.parametrize("spec", ["bfs", "agfs", "auer", "vucb"])
def test_a_published_policy_tries_each_newcomer_first(spec):
    policy, delays_s = make(spec), {"a": 1.0, "b": 2.0, "c": 3.0, "d": 4.0, "e": 5.0}
    nodes = nodes_named("abcde")
    assert sorted(play(policy, nodes[:3], delays_s, 3)) == ["a", "b", "c"]
    assert sorted(play(policy, nodes, delays_s, 2)) == ["d", "e"]


def test_equation_11():
    assert [blocks_of_size(size, 10) for size in (1, 2, 3)] == [10, 70, 1660]


def test_bfs_holds_each_choice_for_a_growing_block():
    policy, nodes, sizes, chosen = make("bfs"), nodes_named("ab"), [], []
    for _ in range(92):
        chosen += play(policy, nodes, {"a": 1.0, "b": 1.0}, 1)
        sizes.append(policy.block_size)
    # Algorithm 1 resets its count after the block that passes Eq. 11's, which gives one more.
    assert Counter(sizes) == {1: 2, 2: 2 * (blocks_of_size(2, 2) + 1), 3: 60}
    assert [len(list(block)) for _, block in itertools.groupby(chosen[38:])][1:-1] == [3] * 16


def test_bfs_ends_a_block_when_its_node_vanishes():
    policy, nodes, delays_s = make("bfs"), nodes_named("ab"), {"a": 1.0, "b": 2.0}
    held = play(policy, nodes, delays_s, 3)[-1]
    assert policy.block_size == 2
    others = tuple(node for node in nodes if node.name != held)
    assert play(policy, others, delays_s, 1) != [held]


@pytest.mark.parametrize(("c", "greedy"), [(1, 0.25), (2, 0.5), (4, 1.0)])
def test_agfs_is_greedy_as_often_as_its_best_node_is_good(c, greedy):
    policy, nodes = make(f"agfs,c={c}"), nodes_named("abc")
    delays_s = {"a": 1.0, "b": 4.0, "c": 5.0}
    play(policy, nodes, delays_s, 3)
    # With a gone, the best scaled delay is 0.75. Half of the random picks land on b as well.
    share = play(policy, nodes[1:], delays_s, 4000).count("b") / 4000
    assert share == pytest.approx(greedy + (1 - greedy) / 2, abs=0.025)


def test_limexp_keeps_to_its_subset_until_the_nodes_change():
    policy, nodes, delays_s = make("limexp"), nodes_named("abcdefghij"), Counter(a=1)
    first = set(play(policy, nodes, delays_s, 200))
    assert len(first) == 4
    assert set(play(policy, nodes[::-1], delays_s, 200)) != first


@pytest.mark.parametrize(
    ("spec", "name"), [("fastest", "a"), ("strongest", "b"), ("least-loaded", "c")]
)
def test_a_rule_picks_by_its_one_measure(spec, name):
    nodes = (
        Candidate("a", 3e9, queue=1),
        Candidate("b", 1e9, in_flight=1, rssi_dbm=-40),
        Candidate("c", 1e9, slots=4, queue=2, rssi_dbm=-60),
    )
    assert make(spec).choose(nodes, TASK, 0).name == name


@pytest.mark.parametrize("spec", ["agfs,c=0", "limexp,subset=0", f"{EXAMPLE},margin=2"])
def test_a_parameter_out_of_range_is_refused(spec):
    with pytest.raises(BadInput, match="must be"):
        make(spec)


@pytest.mark.parametrize(("margin", "last"), [(0.0, "b"), (0.5, "a")])
def test_the_example_moves_only_for_more_than_its_margin(margin, last):
    policy, nodes = make(f"{EXAMPLE},margin={margin}"), nodes_named("ab")
    delays_s = {"a": 1.0, "b": 0.8}
    play(policy, nodes[1:], delays_s, 1)
    play(policy, nodes[:1], delays_s, 1)
    assert play(policy, nodes, delays_s, 1) == [last]
