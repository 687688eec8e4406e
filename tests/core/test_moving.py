"""What a device does when its nodes are slow, silent, broken or gone. The cores meet in memory."""

import itertools

import pytest

from fogwalk import errors
from fogwalk.dispatch import Receipt
from fogwalk.selection.rules import Fastest
from memory import Fleet

PARTS = ("stalled_s", "switch_s", "upload_s", "wait_s", "compute_s", "download_s", "other_s")


def longest_gap_s(fleet, frames):
    times = sorted(fleet.ended_at[frame] for frame in fleet.answered(frames))
    return max(later - earlier for earlier, later in itertools.pairwise([*times, fleet.now]))


def ages_s(fleet, frames):
    return [fleet.ends[frame].total_s for frame in fleet.answered(frames)]


def outages(fleet, *names):
    """Two seconds in every ten."""
    for number, name in itertools.product(range(6), names):
        fleet.after(10 * number + 3, fleet[name].cut)
        fleet.after(10 * number + 5, fleet[name].restore)


@pytest.mark.parametrize("nodes", [{"a": 20}, {"a": 20, "b": 25}], ids=["one node", "two"])
def test_a_long_task_runs_on_through_outages_of_the_whole_link(nodes):
    fleet = Fleet(**nodes)
    outages(fleet, *nodes)
    task = fleet.submit()
    assert fleet.outcome(task).total_s == pytest.approx(20, abs=0.1)
    assert fleet["a"].runs == [task]


def test_a_task_stays_at_a_node_that_left_the_scan_but_still_answers():
    fleet = Fleet(a=5, b=6)
    task = fleet.submit()
    fleet.after(1, lambda: fleet.see("b"))
    assert (fleet.outcome(task).node, fleet.runs(task)) == ("a", 1)


@pytest.mark.parametrize(("silence_s", "node", "runs"), [(1.1, "a", 1), (4, "b", 2)])
def test_a_task_moves_only_after_the_patience_and_its_first_run_is_withdrawn(silence_s, node, runs):
    fleet = Fleet(a=10, b=11)
    task = fleet.submit()
    fleet.after(1, fleet["a"].cut)
    fleet.after(1 + silence_s, fleet["a"].restore)
    fleet.run(6)
    assert [name for name, each in fleet.nodes.items() if each.market.open] == [node]
    assert (fleet.outcome(task).node, fleet.runs(task), fleet.paid[task]) == (node, runs, 1)


def test_a_task_at_a_silent_node_moves_when_another_comes_into_reach():
    fleet = Fleet(a=10, b=1, budget=0.021)
    fleet.see("a")
    task = fleet.submit()
    fleet.after(1, fleet["a"].cut)
    fleet.after(8, lambda: fleet.see("a", "b"))
    assert fleet.outcome(task).total_s == pytest.approx(9, abs=0.1)


def test_a_task_that_brings_down_each_node_is_stopped_and_those_behind_it_go_on():
    fleet = Fleet(a=1, b=1.1, c=1.2, d=1.3)
    for node in fleet.nodes.values():

        def start(request, node=node, start=node.start):
            start(request)
            if request.label == "poison":
                fleet.after(0, node.kill)

        node.start = start
    poison, other = fleet.submit(label="poison"), fleet.submit()
    assert isinstance(fleet.outcome(poison), errors.NodeLost)
    assert fleet.runs(poison) == 2
    assert isinstance(fleet.outcome(other), Receipt)


@pytest.mark.parametrize("policy", ["fastest", "scout"])
@pytest.mark.parametrize("broken", ["a", "ab"])
def test_a_service_that_fails_on_the_faster_nodes_is_kept_from_them(policy, broken):
    fleet = Fleet(policy, a=0.01, b=0.02, c=0.05)
    for name in broken:
        fleet[name].raises = lambda request: True
    failures = [end for _ in range(200) if not isinstance(end := fleet.call(), Receipt)]
    assert len(failures) <= 5 * len(broken)
    assert all(isinstance(failure, errors.ServiceError) for failure in failures)


@pytest.mark.parametrize("count", [1, 3, 6, 20, 23, 100])
def test_bad_input_that_fails_everywhere_condemns_no_node(count):
    fleet = Fleet(a=0.01, b=0.05)
    for node in fleet.nodes.values():
        node.raises = lambda request: request.label == "bad"
    assert all(isinstance(fleet.call(label="bad"), errors.ServiceError) for _ in range(count))
    assert [fleet.call().node for _ in range(20)][4:] == ["a"] * 16


def test_a_node_that_was_mended_gets_its_tasks_back():
    fleet = Fleet(a=0.01, b=0.05)
    fleet["a"].raises = lambda request: fleet.now < 1
    assert [getattr(fleet.call(), "node", None) for _ in range(80)][-10:] == ["a"] * 10


def test_a_service_that_cannot_start_fails_at_once_unless_another_node_has_it():
    fleet = Fleet(a=0.01, b=0.05)
    fleet["a"].market.listing.withdrawn = {"work": "setup() raised OSError: no weights"}
    assert fleet.call().node == "b"
    fleet.see("a")
    refused = fleet.call()
    fleet["a"].candidate.services, fleet["a"].candidate.withdrawn = {}, {"work": "no weights"}
    fleet.see("a")
    for error in (refused, fleet.call()):
        assert isinstance(error, errors.ServiceError) and "no weights" in str(error)
        assert error.receipt.total_s < 0.01


def test_a_task_that_misses_its_deadline_keeps_its_facts():
    fleet = Fleet(a=5)
    running, waiting = (fleet.submit(within_s=1, bits=5_000_000) for _ in range(2))
    error, behind = fleet.outcome(running), fleet.outcome(waiting)
    assert "while it ran on a" in str(error) and "while it waited on a" in str(behind)
    receipt = error.receipt
    assert (receipt.node, receipt.attempts, receipt.sent_bits) == ("a", 1, 5_000_000)
    assert (receipt.upload_s, receipt.compute_s) == pytest.approx((0.1, 0.9), abs=0.01)
    assert fleet.device.battery.used_j == pytest.approx(2 * receipt.energy_j) and receipt.energy_j


def test_a_failure_counts_the_wait_for_its_session_as_a_switch():
    fleet = Fleet(a=5)
    task = fleet.submit(within_s=1, bits=15_000_000)
    task.live[0].ready_at = 0.1
    receipt = fleet.outcome(task).receipt
    assert (receipt.switch_s, receipt.upload_s) == pytest.approx((0.1, 0.2), abs=0.01)


def test_a_version_is_pinned_and_nodes_that_disagree_are_named_once():
    fleet = Fleet(a=0.01, b=0.05)
    for name, version in (("a", "aaa111"), ("b", "bbb222")):
        fleet[name].candidate.versions = fleet[name].market.listing.versions = {"work": version}
    for _ in range(3):
        fleet.see("a", "b")
    assert len(fleet.complaints) == 1 and "aaa111 on a, bbb222 on b" in fleet.complaints[0]
    unknown = fleet.submit(version="ccc", within_s=1)
    assert [fleet.call(version=version).node for version in ("bbb", "")] == ["b", "a"]
    assert "they have aaa111, bbb222" in str(fleet.outcome(unknown))


# Copies


@pytest.mark.parametrize("spread", ["link", "service"])
def test_few_tasks_are_copied_on_a_healthy_link(spread):
    fleet = Fleet(a=0.02, b=0.045)
    fleet.jitter_s = lambda: fleet.rng.expovariate(1 / 0.003)
    if spread == "service":
        fleet["a"].compute_s = lambda: fleet.rng.expovariate(1 / 0.2)
    receipts = [fleet.call(repeatable=True) for _ in range(1000)]
    assert sum(receipt.late_copies for receipt in receipts) <= 20


@pytest.mark.parametrize(("repeatable", "node"), [(True, "b"), (False, "a")])
def test_only_a_repeatable_task_is_copied_when_late_and_it_is_charged_once(repeatable, node):
    fleet = Fleet(a=0.02, b=0.045, budget=1)
    for _ in range(10):
        fleet.call(repeatable=repeatable)
    spent, fleet["a"].compute_s = fleet.device.wallet.spent, lambda: 3
    receipt = fleet.call(repeatable=repeatable)
    fleet.run(0.01)
    assert (receipt.node, receipt.attempts, receipt.late_copies) == (node, 1, repeatable)
    assert (receipt.total_s < 0.15, receipt.sent_bits) == (repeatable, 8000 * (1 + repeatable))
    assert (fleet.device.wallet.spent, fleet.device.wallet.held) == (spent + receipt.charge, 0)
    assert not fleet["a"].market.open


def test_one_stall_of_many_tasks_does_not_end_copying():
    fleet = Fleet(slots=16, a=0.02, b=0.045)
    fleet.see("a")
    fleet.call(repeatable=True)
    fleet["a"].cut()
    fleet.after(1, fleet["a"].restore)
    fleet.outcome([fleet.submit(repeatable=True) for _ in range(16)][-1])
    fleet.see("a", "b")
    for _ in range(50):
        fleet.call(repeatable=True)
    fleet["a"].compute_s = lambda: 3
    assert fleet.call(repeatable=True).total_s < 0.2


def test_a_copy_that_the_budget_does_not_cover_is_not_made():
    fleet = Fleet(a=0.02, b=0.045, budget=0.01)
    fleet["b"].candidate.reserve = 1
    fleet.call(repeatable=True)
    fleet["a"].compute_s = lambda: 3
    assert fleet.call(repeatable=True).late_copies == 0


def test_a_policy_can_try_a_node_without_making_the_caller_wait():
    heard = []

    class Curious(Fastest):
        learn = heard.append

        def choose_try(self, nodes, task, now):
            return nodes[0]

    fleet = Fleet(Curious, a=0.02, b=1)
    receipt = fleet.call(repeatable=True)
    assert (receipt.node, receipt.trial_copies, receipt.late_copies) == ("a", 1, 0)
    assert [(f.node.name, f.copy, f.cut_short) for f in heard] == [
        ("b", True, True),
        ("a", False, False),
    ]
    assert fleet.call().trial_copies == 0


def test_a_generator_that_has_yielded_is_never_started_again():
    fleet = Fleet(a=5, b=6)
    task = fleet.submit(repeatable=True)
    fleet.after(1, lambda: fleet.dispatcher.yielded(task.live[0], fleet.now))
    fleet.after(2, fleet["a"].cut)
    assert isinstance(fleet.outcome(task), errors.NodeLost)
    assert (fleet.runs(task), fleet.paid[task]) == (1, 0)


# Streams


@pytest.mark.parametrize("policy", ["fastest", "scout", "agfs"])
@pytest.mark.parametrize("fault", ["cut", "kill", "hang"])
def test_a_stream_goes_on_when_its_node_fails(policy, fault):
    for seed in range(8):
        fleet = Fleet(policy, seed=seed, a=0.02, b=0.045)
        node, frames = fleet["a"], fleet.film(2)
        node.hang = lambda node=node: setattr(node, "compute_s", lambda: 1000)
        fleet.after(seed / 120, getattr(node, fault))
        assert longest_gap_s(fleet, frames + fleet.film(4)) <= 0.2


def test_a_stream_does_not_wait_for_a_new_node_s_worker():
    fleet = Fleet(a=0.02, b=0.045)
    fleet.see("b")
    frames = fleet.film(1)
    fleet["a"].candidate.services, fleet["a"].compute_s = {"work": 0.9}, lambda: 2
    fleet.see("a", "b")
    assert longest_gap_s(fleet, frames + fleet.film(3)) <= 0.2


def test_a_stream_falls_back_on_a_node_that_was_set_aside():
    fleet = Fleet(a=0.02, b=0.045)
    fleet.film(1)
    fleet["a"].compute_s = lambda: 1000
    fleet.film(5)
    fleet["a"].compute_s = lambda: 0.02
    fleet.after(0.5, fleet["b"].cut)
    assert longest_gap_s(fleet, fleet.film(3)) <= 0.2


def test_a_stream_begins_although_its_first_node_is_cut_off():
    fleet = Fleet(a=0.02, b=0.045)
    fleet["a"].cut()
    frames = fleet.film(40)
    assert len(fleet.answered(frames)) >= 595 and longest_gap_s(fleet, frames) <= 0.2


@pytest.mark.parametrize("policy", ["fastest", "scout"])
@pytest.mark.parametrize("healthy_s", [0, 2])
def test_a_stream_stays_fresh_on_a_slow_link(policy, healthy_s):
    fleet = Fleet(policy, a=0.02, b=0.045)
    fleet.film(healthy_s)
    fleet.rate_bps = 1e6
    ages = ages_s(fleet, fleet.film(12, within_s=1))
    assert len(ages) >= 2.8 * 12 and max(ages) <= 0.8


def test_a_stream_spends_none_of_a_full_link_on_trying_nodes():
    class Curious(Fastest):
        def choose_try(self, nodes, task, now):
            return nodes[0]

    fleet = Fleet(Curious, a=0.02, b=0.045)
    assert all(frame.trial_copies for frame in fleet.film(1))
    fleet.rate_bps = 1e6
    fleet.film(2)
    assert not any(frame.trial_copies for frame in fleet.film(5))


def test_a_stream_fills_a_link_with_a_long_round_trip():
    fleet = Fleet(a=0.02)
    fleet.delay_s = 0.15
    fleet["a"].liveness.sample(0.3)
    fleet.film(1)
    assert len(fleet.answered(fleet.film(10))) >= 140


def test_a_stream_keeps_a_slow_service_busy_with_the_newest_frame():
    fleet = Fleet(a=0.3)
    ages = ages_s(fleet, fleet.film(12))
    assert len(ages) >= 38 and max(ages) < 0.4


@pytest.mark.parametrize("repeatable", [True, False])
def test_a_stream_never_goes_backwards(repeatable):
    fleet = Fleet("random", a=0.02, b=0.045)
    fleet["a"].rate_bps = 1e6
    frames = fleet.film(20, repeatable=repeatable)
    order = [frames.index(task) for task in fleet.answered(fleet.ends)]
    assert order == sorted(order) and len(order) > 60
    assert {type(end) for end in fleet.ends.values()} == {Receipt, errors.Superseded}
    assert repeatable or max(map(fleet.runs, frames)) == 1


def test_a_stream_that_shares_a_busy_node_keeps_its_place_in_line():
    fleet = Fleet(a=0.25)

    def keep_busy():
        while sum(task.latest is None for task in fleet.dispatcher.tasks) < 3:
            fleet.submit()
        fleet.after(0.01, keep_busy)

    keep_busy()
    ages = ages_s(fleet, fleet.film(20))
    assert len(ages) >= 15 and max(ages) < 0.6


def test_a_long_batch_does_not_shut_out_a_stream():
    fleet = Fleet(a=0.005)
    for _ in range(5000):
        fleet.submit()
    assert len(fleet.answered(fleet.film(10))) >= 50


def test_a_stream_belongs_to_one_application_and_service():
    fleet = Fleet(a=0.02)
    fleet.see()
    owners = [(1, "work"), (2, "work"), (1, "other"), (1, "work")]
    tasks = [fleet.submit(latest="camera", application=a, service=s) for a, s in owners]
    assert list(fleet.ends) == tasks[:1]


# Objects


def test_a_call_waits_for_its_object_unless_another_node_can_take_over():
    fleet = Fleet(a=0.02, b=0.045)
    assert fleet.call(home="b", repeatable=True).node == "b"
    fleet.see("b")
    fleet["b"].cut()
    fleet.after(5, fleet["b"].restore)
    assert fleet.call(home="b").node == "b"
    fleet.see("a", "b")
    fleet["b"].cut()
    lost = fleet.call(home="b")
    assert isinstance(lost, errors.NodeLost) and lost.receipt.total_s == pytest.approx(1.5)
    assert fleet["a"].runs == []


@pytest.mark.parametrize(
    ("there_s", "state_bits", "least", "most"),
    [(0.02, 8e3, 3, 15), (0.02, 8e7, 100, 250), (0.046, 8e3, 400, 400)],
    ids=["a small state", "a large state", "a node that is hardly better"],
)
def test_an_object_moves_when_that_pays_for_its_state(there_s, state_bits, least, most):
    fleet, calls = Fleet(a=there_s, b=0.05), 0
    options = {"object_id": "tracker", "state_bits": state_bits, "bits": 400_000}
    while calls < 400 and not fleet.call(home="b", **options).move_to:
        calls += 1
    assert least <= calls <= most
    assert not any(fleet.call(home="a", **options).move_to for _ in range(100))


@pytest.mark.parametrize("seed", range(12))
def test_under_random_faults_each_task_ends_once_and_runs_twice_only_with_cause(seed):
    fleet = Fleet("scout", budget=100, seed=seed, slots=2, a=0.02, b=0.05, c=0.3)
    rng, tasks = fleet.rng, []
    fleet.jitter_s = lambda: rng.expovariate(1 / 0.003)
    for _ in range(400):
        latest = rng.choice([None, None, "camera"])
        tasks.append(fleet.submit(5, latest=latest, repeatable=rng.random() < 0.5))
        node, out_s = rng.choice(list(fleet.nodes.values())), rng.choice([0.1, 1, 3, None])
        if rng.random() < 0.05 and not node.is_cut:
            fleet.after(out_s or 0, node.restore)
            node.cut()
            if out_s is None:
                node.kill()
        fleet.run(rng.expovariate(20))
    fleet.run(10)
    assert set(fleet.ends) == set(tasks) and not fleet.complaints
    assert set(fleet.paid.elements()) == set(fleet.answered(tasks))
    assert max(fleet.paid.values()) == 1 and fleet.device.wallet.held == 0
    assert all(fleet.runs(task) <= 1 or task.repeatable or task in fleet.excused for task in tasks)
    assert len(fleet.answered(tasks)) > 300
    assert not any(node.market.open or node.candidate.in_flight for node in fleet.nodes.values())
    for end in fleet.ends.values():
        receipt = end if isinstance(end, Receipt) else end.receipt
        assert sum(getattr(receipt, part) for part in PARTS) == pytest.approx(receipt.total_s)
