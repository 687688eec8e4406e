import json
import math
import random
from pathlib import Path

import pytest

from fogwalk.auction import BIDDERS, Sale
from fogwalk.auction.accounts import Battery, Wallet
from fogwalk.auction.q_learning import (
    LOCAL_PENDING,
    LOCAL_REQUEST,
    OFFLOAD_PENDING,
    OFFLOAD_REQUEST,
    STATES,
)
from fogwalk.dispatch import Device, Hardware, Task
from fogwalk.errors import BadInput
from fogwalk.queueing import mmck
from fogwalk.selection import Candidate

EXAMPLE = f"{Path(__file__).parents[2] / 'examples' / 'bidder.py'}:Thrifty"
EVERY = [*BIDDERS.built_in, "value,firm=false", pytest.param(EXAMPLE, id="example")]
RESERVE = 0.001


def make(spec):
    return BIDDERS.make(spec, random.Random(0))


def situation(*, urgency=1.0, cycles=3e9, scale=1, queue=0, local=True, budget=None, **changes):
    """By default a task of 2 s on the device and 0.5 s, or 5 J, on an idle node."""
    node = Candidate("fog", 6e9, 4, queue, 20, {"burn": 0.5 * scale}, RESERVE, 10.0)
    device = Device(Hardware(frozenset(["burn"] if local else [])), Wallet(budget), Battery())
    task = Task("burn", int(5e6 * scale) - 8000, cycles and cycles * scale, urgency)
    made = device.situation(task, node, 0.0)
    for name, value in changes.items():
        setattr(made, name, value)
    return made


def sell(bidder, made, wait_s=0.0, price=RESERVE):
    made.can_run_locally = False
    made.bid = bidder.bid(made)
    bidder.learn(made, Sale(price, wait_s, made.remote_s, wait_s + made.remote_s, False))


def exercise(bidder, seed):
    """Play varied tasks through a bidder, and return what it answered."""
    rng, answers = random.Random(seed), []
    for _ in range(200):
        made = situation(
            urgency=rng.choice([1e-3, 1, 10, 1e6]),
            cycles=rng.choice([None, 1.0, 3e9, 1e15]),
            scale=rng.choice([0.01, 1]),
            queue=rng.choice([0, 5, 20]),
            local=rng.random() < 0.7,
            budget=rng.choice([None, 0.1, 1e9]),
            arrival_per_s=rng.choice([0, 1, 1e6]),
        )
        answers.append(bid := bidder.bid(made))
        if bid is not None:
            made.bid = bid
            answers.append(bidder.rebid(made))
            made.rounds_lost += 1
            answers.append(bid := bidder.bid(made))
        if bid is not None:
            bidder.learn(made, Sale(rng.random() * bid, rng.random(), 0.5, 2, rng.random() < 0.1))
    return answers


@pytest.mark.parametrize("spec", EVERY)
def test_every_bidder_gives_finite_prices_and_repeats_from_a_seed(spec):
    answers = exercise(make(spec), 1)
    assert all(answer is None or 0 <= answer < math.inf for answer in answers)
    assert answers == exercise(make(spec), 1)


@pytest.mark.parametrize("spec", EVERY)
def test_every_bidder_copes_with_a_service_that_takes_no_time(spec):
    bidder, made = make(spec), situation(cycles=None, local_s=0.0, local_j=0.0, remote_s=0.0)
    made.node.services, made.node_j = {"burn": 0.0}, 1e-6
    sell(bidder, made)
    assert made.bid is None or 0 <= made.bid < math.inf


@pytest.mark.parametrize("spec", ["value", "q-learning", pytest.param(EXAMPLE, id="example")])
def test_what_was_learned_survives_a_restart(spec):
    before, after = make(spec), make(spec)
    exercise(before, 1)
    assert before.state() != after.state()
    after.restore(json.loads(json.dumps(before.state())))
    assert after.state() == before.state()


@pytest.mark.parametrize("spec", ["value", "q-learning"])
@pytest.mark.parametrize(
    "state",
    [
        7,
        "text",
        {"offload_pending": 1},
        [["fog", "free", 0, math.nan, 1, 0, 1]],
        [["fog", "free", 0, 1, 0, 0, 1]],
        {state: {OFFLOAD_REQUEST: math.inf, LOCAL_REQUEST: 0} for state in STATES},
    ],
)
def test_damaged_state_is_refused_and_changes_nothing(spec, state):
    bidder = make(spec)
    sell(bidder, situation())
    before = bidder.state()
    with pytest.raises((TypeError, ValueError, LookupError)):
        bidder.restore(state)
    assert bidder.state() == before


@pytest.mark.parametrize(
    "spec", ["value,energy_weight=-1", "value,firm=3", "q-learning,alpha=2", "q-learning,gamma=x"]
)
def test_a_bad_setting_is_named(spec):
    with pytest.raises(BadInput, match=spec.split(",")[1].split("=")[0] + " is"):
        make(spec)


def test_the_rules():
    idle, crowded, full = situation(), situation(queue=19), situation(can_run_locally=False)
    answers = {
        name: [make(name).bid(each) for each in (idle, crowded, full)]
        for name in ("offload", "fcfs", "least-delay")
    }
    assert answers == {
        "offload": [RESERVE, RESERVE, RESERVE],
        "fcfs": [None, None, RESERVE],
        "least-delay": [RESERVE, None, RESERVE],
    }


def test_spsb_offloads_only_with_a_full_buffer_and_then_stays_in():
    bidder = make("spsb")
    assert bidder.bid(situation()) is None
    assert bidder.bid(situation(can_run_locally=False, free_buffer=0)) > RESERVE
    assert bidder.bid(situation(free_buffer=1, rounds_lost=1)) > RESERVE


def test_spsb_bids_more_as_its_buffer_fills_and_its_energy_falls():
    bids = [
        make("spsb").rebid(situation(free_buffer=free, energy_left=left))
        for free, left in [(3, 1), (0, 1), (0, 0.3)]
    ]
    assert bids[0] < bids[1] < bids[2]


@pytest.mark.parametrize(("wins", "price"), [(0.6, 0.004), (0.3, 0.2)])
def test_q_learning_reaches_the_values_of_value_iteration(wins, price):
    """A round is won by chance at a fixed price. In the second case the device is better."""
    gamma, rng, made = 0.8, random.Random(1), situation()
    local = -made.energy_price * made.local_j
    win = -local - made.energy_price * made.send_j - price * made.node_j
    outcomes = {
        LOCAL_REQUEST: [(1, local, LOCAL_PENDING)],
        OFFLOAD_REQUEST: [(wins, win, "running"), (1 - wins, 0, OFFLOAD_PENDING)],
    }
    values = dict.fromkeys([*STATES, "running"], 0.0)
    for _ in range(200):
        q = {
            action: sum(chance * (reward + gamma * values[to]) for chance, reward, to in each)
            for action, each in outcomes.items()
        }
        values |= dict.fromkeys(STATES, max(q.values()))

    bidder = make(f"q-learning,gamma={gamma},epsilon=1")
    for task in range(30_000):
        bidder.alpha, made.memo = 20 / (task + 100), None
        while bidder.bid(made) is not None:
            if rng.random() < wins:
                bidder.learn(made, Sale(price, 0, 0.5, 0.5, False))
                break
    assert bidder.q == {state: pytest.approx(q, abs=0.04 * abs(win)) for state in STATES}


def test_q_learning_charges_the_device_for_its_queue():
    bidder, made = make("q-learning,alpha=1,epsilon=0"), situation(arrival_per_s=0.4)
    bidder.q[OFFLOAD_PENDING][OFFLOAD_REQUEST] = -1
    assert bidder.bid(made) is None
    local_j = 4 * mmck(0.4, 0.5, 1, 5).response_s
    assert bidder.q[OFFLOAD_PENDING][LOCAL_REQUEST] == pytest.approx(-made.energy_price * local_j)


def test_q_learning_bids_the_price_that_makes_winning_as_good_as_waiting():
    bidder, made = make("q-learning,epsilon=0"), situation()
    bidder.q[OFFLOAD_PENDING][OFFLOAD_REQUEST] = 0.05
    bid = bidder.bid(made)
    assert 0.01 * (8 - 0.1) - bid * made.node_j == pytest.approx(0.9 * 0.05)
    made.most = bid / 2
    assert bidder.rebid(made) == made.most


def test_q_learning_never_explores_an_action_that_is_not_allowed():
    bidder = make("q-learning,epsilon=1")
    assert None not in [bidder.bid(situation(can_run_locally=False)) for _ in range(30)]


def test_value_bids_the_seconds_and_joules_that_it_saves():
    bid = make("value,energy_weight=0.1").bid(situation(urgency=3))
    worth = 3 * (2 - 0.5 + 0.5 / 4) + 0.1 * (8 - 0.1)
    assert worth / 2**0.5 <= (bid - RESERVE) * 5 <= worth * 2**0.5


def test_value_lets_tasks_of_much_the_same_worth_go_in_order():
    bidder = make("value")
    plain, urgent = (
        {bidder.bid(situation(cycles=n * 1e9, urgency=u)) for n in range(2, 20)} for u in (1, 4)
    )
    assert len(plain) <= 2
    assert max(plain) < min(urgent)


def test_value_keeps_a_small_task_unless_energy_is_dear():
    assert make("value").bid(situation(cycles=1e8)) is None
    assert make("value,energy_weight=5").bid(situation(cycles=1e8)) is not None


def test_value_decides_the_same_at_any_time_scale():
    def play(scale):
        bidder, rng, answers = make("value"), random.Random(2), []
        for _ in range(100):
            made = situation(scale=scale, cycles=rng.uniform(1e8, 9e9), queue=rng.randrange(20))
            answers.append(bid := bidder.bid(made))
            if bid is not None:
                sell(bidder, made, rng.random() * scale, rng.random() * bid)
        return answers

    assert 10 < play(1).count(None) < 90
    assert play(0.01) == pytest.approx(play(1))


@pytest.mark.parametrize("budget", [None, 0.5])
@pytest.mark.parametrize("cycles", [None, 3e9])
def test_value_with_no_local_service_offloads_and_ranks_by_urgency(cycles, budget):
    bids = [
        make("value").bid(situation(local=False, queue=19, urgency=u, cycles=cycles, budget=budget))
        for u in (0.001, 1, 2, 10)
    ]
    assert RESERVE < bids[0] < bids[1] < bids[2] < bids[3] < 2


def test_value_with_no_local_service_lets_equal_tasks_go_in_order():
    bids = {make("value").bid(situation(local=False, cycles=c)) for c in (None, 1e6, 7e9)}
    assert len(bids) == 1


def test_value_makes_a_small_budget_last():
    made = situation(budget=1)
    assert (make("value").bid(made) - RESERVE) * made.node_j <= 0.001


@pytest.mark.parametrize("lesson", [{"wait_s": 5}, {"price": 0.4}])
def test_value_learns_to_avoid_long_waits_and_high_prices(lesson):
    bidder = make("value")
    assert bidder.bid(situation(queue=5)) is not None
    for _ in range(20):
        sell(bidder, situation(queue=5), **lesson)
    assert bidder.bid(situation(queue=5)) is None
    assert bidder.bid(situation(queue=5, urgency=10)) is not None
    assert bidder.bid(situation(queue=0)) is not None


def test_value_returns_to_a_node_that_has_got_better():
    bidder = make("value")
    sell(bidder, situation(), wait_s=30)
    offloaded = []
    for _ in range(2000):
        offloaded.append(bidder.bid(situation()) is not None)
        if offloaded[-1]:
            sell(bidder, situation())
    assert not any(offloaded[:100])
    assert all(offloaded[-100:])


def test_value_that_is_not_firm_gives_up_on_a_wait_that_drags_on():
    bidder, made = make("value,firm=false"), situation(queue=5)
    assert bidder.bid(made) is not None
    made.rounds_lost, made.now = 1, 0.2
    assert bidder.bid(made) is not None
    made.rounds_lost, made.now = 9, 3.0
    assert bidder.bid(made) is None


def test_the_state_of_value_is_bounded():
    bidder, made = make("value"), situation()
    for number in range(1500):
        made.node.name = f"node-{number}"
        sell(bidder, made)
    assert len(bidder.state()) == 1024
