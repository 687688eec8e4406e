"""Scout in the situations that a daemon meets, on a small model of nodes with real queues."""

import heapq
import json
import math
import random
from collections import Counter
from dataclasses import dataclass
from statistics import fmean

import pytest

from fogwalk.selection import Candidate, Feedback, Task
from fogwalk.selection.scout.blind import BlindScout
from fogwalk.selection.scout.policy import Scout
from fogwalk.selection.scout.records import REMEMBERED
from support import ROOT

both = pytest.mark.parametrize("kind", [Scout, BlindScout])


@dataclass
class Node:
    clock_hz: float = 2e9
    advertised_hz: float | None = None
    slots: int = 1
    wait_s: float = 0.0
    latency_s: float = 0.002
    rate_bps: float = 1e9
    failing: float = 0.0
    #: What a failure loses, and the advert's typical seconds for every service.
    lost_s: float = 0.001
    typical_s: float = 0.5
    #: A service that it runs ten times faster than its clock suggests.
    suits: str = ""


def burn(rng):
    return Task("burn", 1000, 1e9), 1e9


class Bench:
    """`tasks` draws a task and its true cycles. Every time is multiplied by `scale`."""

    def __init__(
        self, kind=Scout, *, switch_s=0.1, keep=True, noise=0.05, scale=1, seed=0, **nodes
    ):
        self.policy, self.rng = kind(random.Random(seed)), random.Random(seed)
        self.nodes, self.switch_s, self.keep = nodes, switch_s, keep
        self.noise, self.scale, self.now = noise, scale, 0.0
        self.delays_s, self.ready_at = [], {}
        self.seen = {
            name: Candidate(
                name,
                (node.advertised_hz or node.clock_hz) / scale,
                node.slots,
                services=dict.fromkeys(["burn", "echo", "detect"], node.typical_s * scale),
            )
            for name, node in nodes.items()
        }

    def run(self, count, *, tasks=burn, at_once=1, only=None):
        """Returns the chosen nodes' names."""
        visible = tuple(self.seen[name] for name in only or self.seen)
        free_at = {name: [self.now] * node.slots for name, node in self.nodes.items()}
        under_way, chosen = [], []
        while under_way or len(chosen) < count:
            if len(chosen) < count and len(under_way) < at_once:
                task, cycles = tasks(self.rng)
                seen = self.policy.choose(visible, task, self.now)
                feedback = self._serve(seen, task, cycles, free_at[seen.name])
                heapq.heappush(under_way, (feedback.now, len(chosen), feedback))
                chosen.append(seen.name)
            else:
                self.now, _, feedback = heapq.heappop(under_way)
                feedback.node.in_flight -= 1
                self.delays_s.append(feedback.delay_s + feedback.switch_s)
                self.policy.learn(feedback)
        return chosen

    def _serve(self, seen, task, cycles, free_at):
        node, rng, scale = self.nodes[seen.name], self.rng, self.scale
        if not seen.in_session:
            self.ready_at[seen.name] = self.now + self.switch_s * scale
        switch_s = max(0.0, self.ready_at[seen.name] - self.now)
        for other in () if self.keep else self.seen.values():
            other.in_session = False
        seen.in_session, seen.in_flight = True, seen.in_flight + 1
        if rng.random() < node.failing:
            return Feedback(seen, task, self.now + node.lost_s, node.lost_s, failed=True)
        link_s, wait_s, compute_s = (
            part_s * scale * rng.lognormvariate(0, self.noise)
            for part_s in (
                node.latency_s + task.input_bits / node.rate_bps,
                node.wait_s,
                cycles / node.clock_hz / (10 if node.suits == task.service else 1),
            )
        )
        arrives_at = self.now + switch_s + link_s
        wait_s += max(0.0, free_at[0] - arrives_at)
        ends_at = arrives_at + wait_s + compute_s
        heapq.heapreplace(free_at, ends_at)
        delay_s = link_s + wait_s + compute_s
        return Feedback(seen, task, ends_at, delay_s, switch_s, wait_s, compute_s)


def share(chosen, name):
    return chosen.count(name) / len(chosen)


def test_it_starts_with_the_best_advert():
    assert Bench(a=Node(1e9), b=Node(4e9), c=Node(2e9)).run(1) == ["b"]


def test_devices_that_see_equal_nodes_do_not_all_pick_the_same():
    picks = Counter(Bench(seed=seed, a=Node(), b=Node(), c=Node()).run(1)[0] for seed in range(60))
    assert max(picks.values()) < 30


@both
def test_its_choices_do_not_depend_on_the_scale_of_delays(kind):
    nodes = {name: Node(wait_s=0.05 * number) for number, name in enumerate("abcdef")}
    small, large = (Bench(kind, scale=scale, noise=0.4, **nodes).run(250) for scale in (0.03, 1))
    assert small == large


@both
def test_it_leaves_a_node_that_slows_down_and_returns_when_it_recovers(kind):
    bench = Bench(kind, a=Node(4e9), b=Node(2e9))
    assert share(bench.run(300)[100:], "a") > 0.95
    bench.nodes["a"].clock_hz /= 5
    chosen = bench.run(100)
    assert chosen[2] == "b"
    assert share(chosen, "a") < 0.08
    bench.nodes["a"].clock_hz *= 5
    assert share(bench.run(250)[150:], "a") > 0.95


@both
def test_one_hiccup_does_not_drive_it_away(kind):
    bench = Bench(kind, a=Node(4e9), b=Node(2e9))
    bench.run(320)
    bench.nodes["a"].wait_s = 5.0
    assert bench.run(1) == ["a"]
    bench.nodes["a"].wait_s = 0.0
    assert share(bench.run(50), "a") > 0.9


@both
def test_one_long_stall_does_not_blind_it(kind):
    bench = Bench(kind, scale=0.04, a=Node(4e9), b=Node(2e9))
    bench.run(320)
    bench.nodes["a"].wait_s = 500.0
    assert bench.run(1) == ["a"]
    bench.nodes["a"].wait_s = 0.0
    assert share(bench.run(200)[100:], "a") > 0.9
    bench.nodes["a"].clock_hz /= 10
    assert share(bench.run(50), "b") > 0.85


def test_a_node_cannot_report_more_time_than_passed():
    policy, node, task = Scout(random.Random(0)), Candidate("a", 1e9), Task("burn", 1000, 1e9)
    policy.choose((node,), task, 0.0)
    policy.learn(Feedback(node, task, 1.0, 1.0, wait_s=1e6, compute_s=1e6))
    assert policy.estimate_s(node) == pytest.approx(1.0)


@both
def test_it_finds_a_node_that_was_always_bad_and_turns_good_at_little_cost(kind):
    bench = Bench(kind, a=Node(wait_s=0.5), b=Node(wait_s=3), c=Node(1e9, wait_s=3))
    bench.run(3000)
    assert fmean(bench.delays_s) < 1.04
    bench.nodes["b"].wait_s = 0.0
    assert share(bench.run(700)[500:], "b") > 0.95


def test_it_finds_a_node_that_is_far_better_than_its_advert_and_spares_one_that_is_not():
    bench = Bench(plain=Node(3e9), modest=Node(9e9, advertised_hz=2e9), slow=Node(2e7))
    chosen = bench.run(700)
    assert share(chosen[500:], "modest") > 0.95 and "slow" not in chosen


def test_it_stops_trusting_a_false_advert():
    chosen = Bench(liar=Node(1e9, advertised_hz=9e9), honest=Node(3e9)).run(200)
    assert chosen[0] == "liar"
    assert chosen.count("liar") <= 2


def test_a_run_of_liars_does_not_hide_an_honest_node():
    liars = {f"liar-{number}": Node(2e9, advertised_hz=2e10) for number in range(20)}
    assert share(Bench(honest=Node(3e9), **liars).run(100)[30:], "honest") > 0.95


def test_it_does_not_try_every_node_when_the_stated_cycles_are_too_few():
    nodes = {f"node-{number}": Node(2e9) for number in range(20)}
    bench = Bench(fast=Node(4e9), **nodes)
    chosen = bench.run(100, tasks=lambda rng: (Task("burn", 1000, 1e9), 5e9))
    assert len(set(chosen)) < 8


@both
@pytest.mark.parametrize("lost_s", [0.0, 60.0])
def test_it_leaves_a_node_that_only_fails_and_returns_when_it_is_mended(kind, lost_s):
    bench = Bench(kind, a=Node(4e9, lost_s=lost_s), b=Node(2e9))
    bench.run(300)
    bench.nodes["a"].failing = 1.0
    assert share(bench.run(200), "a") < 0.06
    bench.nodes["a"].failing = 0.0
    assert share(bench.run(1500)[1300:], "a") > 0.95


@both
def test_it_moves_on_when_its_first_task_fails_at_once(kind):
    chosen = Bench(kind, a=Node(9e9, failing=1.0, lost_s=0.0), b=Node(1e9)).run(100)
    assert share(chosen, "a") < 0.1


@pytest.mark.parametrize(("failing", "lost_s", "best"), [(0.2, 5.0, "sure"), (0.02, 0.1, "flaky")])
def test_it_weighs_failures_by_what_they_cost(failing, lost_s, best):
    bench = Bench(flaky=Node(4e9, failing=failing, lost_s=lost_s), sure=Node(2e9))
    assert share(bench.run(1000), best) > 0.85


def test_it_fills_the_best_slots_first_and_spreads_the_rest():
    bench = Bench(a=Node(4e9, slots=4), b=Node(3e9, slots=4), c=Node(2e8, slots=4))
    assert share(bench.run(400, at_once=4), "a") > 0.9
    chosen = bench.run(800, at_once=8)
    assert 0.35 < share(chosen, "b") < 0.5
    assert fmean(bench.delays_s[-800:]) < 0.33


def test_a_first_burst_is_spread_before_any_answer():
    chosen = Bench(a=Node(slots=2), b=Node(slots=2), c=Node(slots=2)).run(12, at_once=12)
    assert Counter(chosen) == {"a": 4, "b": 4, "c": 4}


def test_a_lasting_queue_is_worth_a_dear_session_elsewhere():
    bench = Bench(switch_s=20.0, a=Node(), b=Node(1.9e9))
    bench.run(50)
    assert 0.4 < share(bench.run(600, at_once=4)[300:], "b") < 0.6


def test_it_steps_round_an_advertised_queue_and_comes_back():
    bench = Bench(a=Node(4e9), b=Node(2e9))
    bench.run(30)
    bench.seen["a"].queue = 5
    assert bench.run(1) == ["b"]
    bench.seen["a"].queue = 0
    assert bench.run(1) == ["a"]


@pytest.mark.parametrize(("in_session", "name"), [(True, "b"), (False, "a")])
def test_an_open_session_makes_a_small_gain_worth_the_move(in_session, name):
    bench = Bench(switch_s=100.0, noise=0, a=Node(2e9), b=Node(2.2e9))
    bench.run(20, only="b")
    bench.run(20, only="a")
    bench.seen["b"].in_session = in_session
    assert bench.run(1) == [name]


@pytest.mark.parametrize("guess_s", [0.0, 0.001, 100.0])
def test_it_learns_run_times_that_neither_task_nor_advert_gives(guess_s):
    clocks_hz = {"a": 1e9, "b": 2e9, "c": 4e9}
    bench = Bench(**{name: Node(hz, typical_s=guess_s) for name, hz in clocks_hz.items()})
    chosen = bench.run(400, tasks=lambda rng: (Task("detect", 1000), 1e9 * rng.expovariate(1)))
    assert share(chosen, "c") > 0.85
    assert bench.policy.estimate_s(bench.seen["c"]) == pytest.approx(0.25, rel=0.3)


def test_each_service_goes_where_it_runs_best():
    bench, services = Bench(cpu=Node(4e9), gpu=Node(2e9, suits="detect", typical_s=0.05)), []

    def mixed(rng):
        services.append(rng.choice(["burn", "detect"]))
        return Task(services[-1], 1000), 1e9

    pairs = Counter(list(zip(bench.run(600, tasks=mixed), services, strict=True))[300:])
    assert pairs["cpu", "burn"] + pairs["gpu", "detect"] > 290


@pytest.mark.parametrize(
    ("small", "large"), [((1000, 1e7), (1000, 1e10)), ((1000, 1e8), (10**8, 1e8))]
)
def test_small_tasks_go_near_and_large_ones_far(small, large):
    far = Node(8e9, latency_s=0.2, rate_bps=1e9)
    bench, sizes = Bench(near=Node(2e9, rate_bps=2e7), far=far), []

    def mixed(rng):
        sizes.append(rng.choice([small, large]))
        return Task("burn", *sizes[-1]), sizes[-1][1]

    pairs = Counter(list(zip(bench.run(400, tasks=mixed), sizes, strict=True))[100:])
    assert pairs["near", small] + pairs["far", large] > 285


@both
def test_a_node_that_rests_for_a_moment_keeps_its_record(kind):
    bench = Bench(kind, a=Node(), b=Node(wait_s=0.3), c=Node(wait_s=3))
    for name in "abc":
        bench.run(5, only=name)
    chosen = [bench.run(1, only=only)[0] for _ in range(30) for only in ("bc", "abc", "ab")]
    assert chosen == ["b", "a", "a"] * 30


def test_it_finds_an_erratic_node_that_is_quicker_on_average_than_the_steady_one_it_knows():
    waits_s = []
    for seed in range(10):
        policy, rng, task = Scout(random.Random(0)), random.Random(seed), Task("burn", 1000, 1e8)
        nodes = Candidate("steady", 1e9), Candidate("erratic", 1e9)
        for turn in range(900):
            node = policy.choose(nodes[: 1 + (turn >= 300)], task, turn)
            wait_s = 0.4 if node is nodes[0] else rng.expovariate(1 / 0.2)
            policy.learn(Feedback(node, task, turn, 0.1 + wait_s, 0.0, wait_s, 0.1))
            waits_s += [wait_s] * (turn >= 300)
    assert fmean(waits_s) < 0.26


def test_a_lone_node_is_still_measured():
    bench = Bench(scale=0.001, a=Node())
    bench.run(2000)
    assert bench.policy.estimate_s(bench.seen["a"]) == pytest.approx(0.0005, rel=0.05)


def test_blind_scout_reads_nothing_but_names_and_delays():
    class Sealed:
        def __init__(self, name=None):
            self.name = name

    policy, nodes = BlindScout(random.Random(0)), tuple(map(Sealed, "ab"))
    for turn in range(50):
        node = policy.choose(nodes, None, turn)
        delay_s = {"a": 3.0, "b": 1.0}[node.name]
        policy.learn(Feedback(node, None, turn, delay_s, 0.1, math.nan, math.nan))
    assert node.name == "b"


@both
def test_what_it_learned_survives_a_restart_with_a_new_clock(kind):
    nodes = {"liar": Node(1e9, advertised_hz=9e9), "busy": Node(4e9, wait_s=2), "good": Node()}
    before, after = Bench(kind, **nodes), Bench(kind, seed=1, **nodes)
    before.now = 1e9
    for name in nodes:
        before.run(10, only=[name])
    after.policy.restore(json.loads(json.dumps(before.policy.state())))
    assert after.policy.estimate_s(after.seen["busy"]) == pytest.approx(2.25, rel=0.1)
    assert set(after.run(60)) == {"good"}


def test_state_in_format_1_is_still_of_use():
    (path,) = (ROOT / "tests" / "stored" / "0.1.0" / "home").glob("*/device.pi/policy-scout.json")
    state, policy = json.loads(path.read_text())["state"], Scout(random.Random(0))
    nodes = Candidate("kiosk", 9e9), Candidate("desktop", 2.5e9)
    policy.restore(state)
    assert list(map(policy.estimate_s, nodes)) == pytest.approx([0.011849, 0.010840], rel=1e-3)
    # The kiosk's advert is the better one, so only the record can speak for the desktop.
    assert policy.choose(nodes, Task("burn", 800, 2e7), 0.0).name == "desktop"
    policy.restore(json.loads(json.dumps(policy.state())))
    assert policy.estimate_s(nodes[1]) == pytest.approx(0.010840, rel=1e-3)


def served(policy, node, task, link_s=0.0, wait_s=0.0, now=0.0):
    assert policy.choose((node,), task, now) is node
    policy.learn(Feedback(node, task, now, 0.1 + link_s + wait_s, 0.0, wait_s, 0.1))


def test_it_judges_a_stranger_and_a_known_node_by_their_signals():
    policy, task = Scout(random.Random(0)), Task("burn", 10**7, 1e8)
    near, far = Candidate("near", 1e9, rssi_dbm=-50), Candidate("far", 1e9, rssi_dbm=-80)
    for _ in range(10):
        served(policy, near, task, link_s=0.4)
        served(policy, far, task, link_s=2.0)
    weak, strong = Candidate("weak", 9e9, rssi_dbm=-82), Candidate("strong", 1e9, rssi_dbm=-55)
    assert policy.choose((weak, strong), task, 0.0) is strong
    near.rssi_dbm, far.rssi_dbm = -78, -58
    assert policy.choose((near, far), task, 0.0) is far


@pytest.mark.parametrize(("steady", "name"), [(True, "ahead"), (False, "behind")])
def test_it_follows_a_trend_only_if_signals_have_had_trends(steady, name):
    policy, task = Scout(random.Random(0)), Task("burn", 10**7, 1e8)
    passed, behind, ahead = (Candidate(name, 1e9) for name in ("passed", "behind", "ahead"))
    scans = [(passed, -50 - 3 * (step if steady else step % 2)) for step in range(8)]
    for node, rssi_dbm in [*scans, (behind, -66), (ahead, -75)]:
        node.rssi_dbm = rssi_dbm
        served(policy, node, task, link_s=30 / (97 + rssi_dbm))
    behind.rssi_dbm, ahead.rssi_dbm = -70, -71
    assert policy.choose_copy((behind, ahead), task, 0.0).name == name


def test_an_upload_is_put_down_to_the_signal_that_it_was_sent_on():
    policy, task, rng = Scout(random.Random(0)), Task("burn", 10**7, 1e8), random.Random(0)
    nodes = [Candidate(str(number), 1e9, rssi_dbm=rng.randrange(-80, -40)) for number in range(10)]
    for node in sorted(nodes * 10, key=nodes.index):
        policy.choose((node,), task, 0.0)
        link_s, node.rssi_dbm = 30 / (97 + node.rssi_dbm), rng.randrange(-80, -40)
        policy.learn(Feedback(node, task, 0.0, 0.1 + link_s, 0.0, 0.0, 0.1))
    # The weak one computes 0.09 s sooner, and sends 0.49 s more slowly.
    weak, strong = Candidate("weak", 1e10, rssi_dbm=-70), Candidate("strong", 1e9, rssi_dbm=-49)
    assert policy.choose((weak, strong), task, 0.0) is strong


def test_round_trips_alone_move_it_away_and_back():
    bench = Bench(a=Node(4e9), b=Node(3e9))
    for name in "ba":
        bench.run(20, only=name)
    for round_trip_s, name in ((0.002, "a"), (0.5, "b"), (0.002, "a")):
        for _ in range(4):
            bench.policy.hear_round_trip(bench.seen["a"], round_trip_s, bench.now)
        assert bench.run(1) == [name]


@pytest.mark.parametrize(("deadline_s", "best"), [(math.inf, "erratic"), (0.55, "steady")])
def test_with_a_deadline_it_prefers_a_steady_node_to_one_that_is_faster_on_average(
    deadline_s, best
):
    policy, rng, chosen = Scout(random.Random(0)), random.Random(0), []
    nodes = Candidate("erratic", 1e9), Candidate("steady", 1e9)
    for now in range(400):
        task = Task("burn", 1000, 1e8, deadline_at=now + deadline_s)
        node = policy.choose(nodes, task, now)
        wait_s = 0.4 if node.name == "steady" else rng.choice([0.1, 0.1, 0.5])
        delay_s, late = min(0.1 + wait_s, deadline_s), 0.1 + wait_s > deadline_s
        parts_s = (0.0, 0.0) if late else (wait_s, 0.1)
        policy.learn(Feedback(node, task, now + delay_s, delay_s, 0.0, *parts_s, failed=late))
        chosen.append(node.name)
    assert share(chosen[200:], best) > 0.85


def race(policy, nodes, waits_s, count, run_s=0.1):
    """Repeatable tasks, one at a time. Returns each one's node and that of its copy, if any."""
    made = []
    for turn in range(count):
        task, now = Task("burn", 1000, 1e9 * run_s, repeatable=True), 10.0 * run_s * turn
        node = policy.choose(nodes, task, now)
        copy = policy.choose_try([other for other in nodes if other is not node], task, now)
        made.append((node.name, copy and copy.name))
        first, *losers = sorted(filter(None, (node, copy)), key=lambda each: waits_s[each.name])
        wait_s = waits_s[first.name]
        for loser in losers:
            lost = Feedback(loser, task, now, run_s + wait_s, failed=True, cut_short=True)
            lost.copy = loser is copy
            policy.learn(lost)
        policy.learn(Feedback(first, task, now, run_s + wait_s, 0.0, wait_s, run_s))
    return made


def test_copies_find_the_best_node_within_their_budget():
    waits_s = {"a": 0.3, "b": 0.9, "c": 0.02, "d": 0.6}
    policy, nodes = Scout(random.Random(0)), tuple(Candidate(name, 1e9) for name in waits_s)
    race(policy, nodes[:1], waits_s, 10)
    made = race(policy, nodes, waits_s, 200)
    assert all(min(waits_s[name] for name in pair if name) <= 0.3 for pair in made)
    assert {node for node, _ in made[20:]} == {"c"}
    assert 0 < sum(copy is not None for _, copy in made) < 15


def test_a_node_that_only_loses_to_the_opening_of_its_session_is_not_raced_for_ever():
    policy, task = Scout(random.Random(0)), Task("burn", 1000, 1e8)
    home, other = Candidate("home", 1e9), Candidate("other", 1e9)
    policy.choose((home,), task, 0.0)
    policy.learn(Feedback(home, task, 0.0, 0.6, 4.0, 0.5, 0.1))
    home.in_session = True
    made = race(policy, (home, other), {"home": 0.5, "other": 4.5}, 3000)
    assert {node for node, _ in made} == {"home"}
    assert 0 < sum(copy is not None for _, copy in made) < 60


def test_a_stream_of_strangers_gets_at_most_one_copy_for_five_tasks():
    policy, copies = Scout(random.Random(0)), 0
    for turn in range(300):
        nodes = Candidate("home", 1e9), *(Candidate(f"{turn}-{n}", 2e9) for n in range(5))
        waits_s = {node.name: 0.5 for node in nodes} | {"home": 0.2}
        copies += sum(copy is not None for _, copy in race(policy, nodes, waits_s, 2))
    assert 0 < copies <= 600 / 5


@pytest.mark.parametrize("seed", range(3))
def test_short_noisy_tasks_do_not_flap_between_equal_nodes(seed):
    bench = Bench(scale=0.0005, noise=0.6, seed=seed, a=Node(wait_s=0.2), b=Node(wait_s=0.2))
    chosen = bench.run(10_000)
    assert sum(map(str.__ne__, chosen, chosen[1:])) < 50


def test_a_choice_that_stands_for_short_tasks_ends_with_a_failure_or_a_queue():
    bench = Bench(scale=0.0005, a=Node(4e9), b=Node(2e9))
    assert share(bench.run(500), "a") > 0.95
    assert 0.2 < share(bench.run(500, at_once=6), "b") < 0.5
    bench.nodes["a"].failing = 1.0
    assert share(bench.run(500), "a") < 0.05


def test_its_memory_and_its_state_are_bounded():
    policy, tasks = Scout(random.Random(0)), []
    for turn in range(12_000):
        nodes = (Candidate(f"a-{turn}", 1e9), Candidate(f"b-{turn}", 1e9))
        tasks.append(Task(f"service-{turn}" if turn % 100 == 0 else "burn", 1000, 1e9))
        node = policy.choose(nodes, tasks[-1], turn)
        if turn % 10 == 0:
            policy.learn(Feedback(node, tasks[-1], turn, 1.0 + turn % 7))
    assert len(json.dumps(policy.state())) < 300_000
    assert len(policy._surveys) <= 32
    assert len(policy._sent) <= 10_000
    assert max(len(survey.beliefs) for survey in policy._surveys.values()) <= 2 * REMEMBERED + 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state.clear(),
        lambda state: state.update(format=3),
        lambda state: state.update(surveys=[7]),
        lambda state: state["surveys"][0].pop("stays"),
        lambda state: state["surveys"][0]["population"].insert(0, []),
        lambda state: state["surveys"][0].update(stays=[math.nan] * 3),
        lambda state: state["surveys"][0].update(stays=[-1] * 3),
        lambda state: state["surveys"][0].update(stays=["1"] * 3),
        lambda state: state["surveys"][0].update(nodes=[]),
    ],
)
def test_damaged_state_is_refused_and_changes_nothing(damage):
    bench = Bench(a=Node(), b=Node())
    bench.run(10)
    sound, damaged = bench.policy.state(), bench.policy.state()
    damage(damaged)
    with pytest.raises(ValueError, match="not Scout's saved state"):
        bench.policy.restore(damaged)
    assert bench.policy.state() == sound
