import math
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fogwalk import errors
from fogwalk.auction import BIDDERS, Bidder, accounts
from fogwalk.dispatch import Device, Dispatcher, Hardware, Receipt, Task
from fogwalk.dispatch.task import State
from fogwalk.selection import POLICIES, Candidate


def node(name="a", queue_limit=3, reserve=0.001, services=("burn", "remote")):
    return Candidate(name, 3e9, 1, 0, queue_limit, dict.fromkeys(services, 1.0), reserve, 10.0)


class Bench:
    """A dispatcher's driver, which checks each call against the attempts that it has under way."""

    def __init__(self, bidder="offload", nodes=(), local=(), budget=None, energy_j=None):
        rng = random.Random(0)
        hardware = Hardware(frozenset(local), buffer=2)
        self.device = Device(hardware, accounts.Wallet(budget), accounts.Battery(energy_j))
        bidder = BIDDERS.make(bidder, rng) if isinstance(bidder, str) else bidder(rng)
        self.dispatcher = Dispatcher(self, POLICIES.make("random", rng), bidder, self.device)
        self.now, self.paid, self.unsent = 0.0, 0, set()
        self.accepted, self.recalled, self.attempts, self.ended = [], [], {}, {}
        self.dispatcher.set_nodes(nodes, self.now)

    def submit(self, service="burn", urgency=1.0, cycles=3e9, within_s=60, **options):
        task = Task(service, 8000, cycles, urgency, self.now + within_s, **options)
        self.dispatcher.submit(task, self.now)
        self.accepted.append(task)
        return task

    def places(self, task):
        return [attempt.place for attempt in self.attempts if attempt.task is task]

    def tasks(self):
        return [attempt.task for attempt in self.attempts]

    def finish(self, task, share_of_bid=0.0, which=0, **parts):
        attempt, receipt = task.live[which], Receipt(**{"compute_s": 0.5} | parts)
        if where := self.attempts.pop(attempt):
            receipt.price = max(where.reserve, share_of_bid * attempt.situation.bid)
            receipt.charge = accounts.charge(receipt.price, attempt.situation.node_j)
        self.dispatcher.finished(attempt, b"out", receipt, self.now)

    def fail(self, task, code, which=0):
        del self.attempts[task.live[which]]
        self.dispatcher.failed(task.live[which], code, "as the test says", self.now)

    def wait(self, seconds):
        until = self.now + seconds
        while self.dispatcher.wake_at <= until:
            self.now = max(self.now, self.dispatcher.wake_at)
            self.dispatcher.tick(self.now)
            assert self.dispatcher.wake_at > self.now
        self.now = until

    def offer(self, attempt):
        task = attempt.task
        assert task.deadline_at > self.now and not task.yielded
        assert attempt.node.reserve <= attempt.situation.bid <= accounts.MOST_PRICE
        assert attempt.place not in self.places(task) and len(self.places(task)) < 2
        assert task.repeatable or set(self.places(task)) <= self.dispatcher.reach.silent
        assert attempt.place == (task.home or attempt.place)
        self.attempts[attempt] = attempt.node

    def run_locally(self, attempt):
        task = attempt.task
        assert not self.places(task) and task.deadline_at > self.now and not task.yielded
        assert task.service in self.device.hardware.services
        self.attempts[attempt] = None

    def withdraw(self, attempt):
        del self.attempts[attempt]

    def recall(self, attempt):
        self.recalled.append(attempt.task)
        return attempt in self.unsent

    def prepare(self, node, service):
        node.in_session = True

    def post(self, attempt, receipt, own):
        self.paid += receipt.charge - own

    def end(self, task, output, outcome):
        assert task not in self.ended and not self.places(task)
        self.ended[task] = outcome

    def complain(self, error):
        raise error


REFUSALS = ["full", "draining", "bad_bid", "no_service", "no_slot", "deadline", "superseded"]
EVENTS = ["submit"] * 4 + ["finish", "fail", "round", "abort", "lose", "scan", "wait"]
NEWS = ["uploaded", "started", "yielded"]
STANDINGS = ["doubt", "silent", "heard", "heard"]


def happen(bench, event, rng, nodes):
    dispatcher, now = bench.dispatcher, bench.now
    attempt = rng.choice(list(bench.attempts)) if bench.attempts else None
    task = attempt and attempt.task
    which = attempt and task.live.index(attempt)
    if event == "submit":
        bench.unsent = {each for each in bench.attempts if rng.random() < 0.3}
        bench.submit(
            rng.choice(["burn", "burn", "remote", "nowhere"]),
            rng.choice([1, 10]),
            rng.choice([None, 1e7, 3e9]),
            rng.choice([0, 0.5, 5, 60]),
            latest=rng.choice([None, None, "camera"]),
            repeatable=rng.random() < 0.5,
            home=rng.choice([None] * 8 + ["", "a", "local"]),
        )
    elif event == "finish" and task:
        bench.finish(task, rng.random(), which)
    elif event == "fail" and task:
        codes = ["service_error", "worker_died", "no_service", *REFUSALS * bool(attempt.node)]
        bench.fail(task, rng.choice(codes), which)
    elif event in NEWS and task:
        getattr(dispatcher, event)(attempt, now)
    elif event in STANDINGS:
        getattr(dispatcher, event)(rng.choice(nodes).name, now)
    elif event == "round" and task and attempt.node and not dispatcher.terms(attempt).firm:
        terms = dispatcher.rebid(attempt, now)
        cost = accounts.charge(terms.bid, attempt.situation.node_j)
        assert terms.budget is None or cost <= terms.budget
        dispatcher.outbid(attempt, rng.random(), now)
    elif event == "abort" and bench.accepted:
        dispatcher.abort(rng.choice(bench.accepted), errors.Cancelled(), now)
    elif event == "lose":
        dispatcher.lose(rng.choice(nodes).name, "it died", now, died=rng.random() < 0.5)
    elif event == "scan":
        seen = rng.sample(nodes, rng.randint(0, len(nodes)))
        left = [each.name for each in nodes if each not in seen and rng.random() < 0.7]
        dispatcher.set_nodes(seen, now, left)
    elif event == "wait":
        bench.wait(rng.choice([0.01, 0.3, 3]))


@pytest.mark.parametrize("bidder", [*BIDDERS.built_in, "value,firm=false"])
@given(seed=st.integers(0, 2**32), budget=st.sampled_from([None, 0, 0.03, 2]))
def test_every_accepted_task_ends_exactly_once(bidder, seed, budget):
    rng = random.Random(seed)
    nodes = [node("a"), node("b", 1, 0.0), node("c", 6, 0.01, ["burn"])]
    bench = Bench(bidder, nodes, ["burn"] * rng.randint(0, 1), budget, rng.choice([None, 10]))
    dispatcher, wallet = bench.dispatcher, bench.device.wallet
    for event in rng.choices(EVENTS * 2 + NEWS + STANDINGS, k=120):
        happen(bench, event, rng, nodes)
        under_way = Counter(bench.attempts.values())
        assert all(each.in_flight == under_way[each] <= each.queue_limit for each in nodes)
        assert under_way[None] <= 1 and len(bench.device.queued) + under_way[None] <= 2
        assert wallet.held == sum(task.held for task in dispatcher.tasks)
        assert budget is None or bench.paid + wallet.held <= wallet.budget
    bench.wait(61)
    assert set(bench.ended) == set(bench.accepted)
    assert all(isinstance(end, Receipt | errors.TaskError) for end in bench.ended.values())
    assert not (dispatcher.tasks or bench.attempts or bench.device.queued or bench.device.running)
    for end in bench.ended.values():
        receipt = end if isinstance(end, Receipt) else end.receipt
        assert receipt.total_s >= 0 and receipt.energy_j >= 0
    assert wallet.held == 0 and [each.in_flight for each in nodes] == [0, 0, 0]
    assert wallet.spent - wallet.earned == bench.paid
    assert dispatcher.wake_at == math.inf


def test_waiting_jobs_go_most_urgent_first_and_then_in_order():
    bench = Bench("value", [node(queue_limit=1)])
    tasks = [bench.submit(urgency=urgency) for urgency in (1, 1, 1, 10)]
    while bench.attempts:
        bench.finish(bench.tasks()[0])
    assert list(bench.ended) == [tasks[0], tasks[3], tasks[1], tasks[2]]


def test_urgency_holds_across_services_and_equals_take_turns():
    bench = Bench(nodes=[node(queue_limit=1)])
    batch = [bench.submit() for _ in range(4)]
    others = [bench.submit("remote", urgency) for urgency in (1, 10)]
    while bench.attempts:
        bench.finish(bench.tasks()[0])
    assert list(bench.ended) == [batch[0], others[1], batch[1], others[0], *batch[2:]]


def test_a_task_whose_node_is_lost_goes_to_another_and_then_to_the_device():
    bench = Bench(nodes=[node("a"), node("b")], local=["burn"])
    task, places = bench.submit(), set()
    for _ in range(2):
        places.add(task.live[0].place)
        bench.dispatcher.lose(task.live[0].place, "it died", 0.0)
    bench.finish(task)
    assert (places, bench.ended[task].node, bench.ended[task].attempts) == ({"a", "b"}, "local", 3)


def test_a_full_node_is_tried_again_after_a_rest():
    bench = Bench(nodes=[node()])
    task = bench.submit()
    bench.fail(task, "full")
    assert task.state is State.WAITING
    bench.wait(1)
    bench.finish(task)
    assert bench.ended[task].wasted_uploads == 1


def test_refused_jobs_keep_their_turn_and_only_what_fitted_is_sent_again():
    bench = Bench(nodes=[node(queue_limit=4)])
    tasks = [bench.submit() for _ in range(30)]
    for task in tasks[2:4]:
        bench.fail(task, "full")
    bench.wait(1)
    assert bench.tasks() == tasks[:2]
    bench.finish(tasks[0])
    assert bench.tasks() == tasks[1:3]
    for task in tasks[1:12]:
        bench.finish(task)
    assert bench.tasks() == tasks[12:16]


def test_a_newer_frame_replaces_one_that_has_not_started():
    bench = Bench(nodes=[node(queue_limit=1)])
    sent, waiting, newest = (bench.submit(latest="camera") for _ in range(3))
    assert set(bench.recalled) == {sent}
    assert isinstance(bench.ended[waiting], errors.Superseded)
    bench.finish(sent)
    assert bench.tasks() == [newest]


def test_a_deadline_says_whether_any_node_took_the_task():
    bench = Bench(nodes=[node()])
    sent, unknown = bench.submit(within_s=1), bench.submit("brun", within_s=1)
    bench.wait(1)
    assert isinstance(bench.ended[sent], errors.DeadlineExceeded)
    assert isinstance(bench.ended[unknown], errors.NoNode)
    assert "did you mean 'burn'" in str(bench.ended[unknown])


def test_a_task_waits_for_held_money_and_fails_only_when_none_is_left():
    bench = Bench(nodes=[node()], budget=0.015)
    first, second = bench.submit(), bench.submit()
    assert (bench.tasks(), bench.ended) == ([first], {})
    bench.finish(first)
    assert isinstance(bench.ended[second], errors.OverBudget)


def test_a_loser_may_turn_to_the_device():
    bench = Bench("value,firm=false", [node()], ["burn"])
    task = bench.submit()
    assert task.state is State.PLACED
    bench.wait(5)
    bench.dispatcher.outbid(task.live[0], 1.0, bench.now)
    assert bench.places(task) == ["local"]


def test_a_loser_that_was_replaced_does_not_start_on_the_device():
    bench = Bench("value,firm=false", [node()], ["burn"])
    stale, _ = bench.submit(latest="camera"), bench.submit(latest="camera")
    bench.wait(5)
    bench.dispatcher.outbid(stale.live[0], 1.0, bench.now)
    assert isinstance(bench.ended.get(stale), errors.Superseded)


@pytest.mark.parametrize("answer", [lambda: math.nan, lambda: 1 / 0, lambda: "much"])
def test_a_faulty_bidder_fails_the_task_and_holds_nothing(answer):
    class Faulty(Bidder):
        def bid(self, situation):
            return answer()

    bench = Bench(Faulty, [only := node()], budget=1)
    task = bench.submit()
    assert "bidder raised" in str(bench.ended[task])
    assert (only.in_flight, bench.device.wallet.held) == (0, 0)
