import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fogwalk.auction.auctioneer import (
    BID_DEADLINE_S,
    INVOICE_DEADLINE_S,
    PATIENCE_S,
    Auctioneer,
)
from fogwalk.auction.base import Terms
from fogwalk.auction.request import Request

prices = st.floats(0, 100)


class Node:
    """An auctioneer whose slots start out taken, and a record of what it says."""

    def __init__(self, slots=1, limit=20, reserve=0.0, busy=True):
        self.auctioneer = Auctioneer(self, slots, limit, reserve)
        self.started, self.asked, self.rounds, self.refused = [], [], [], {}
        for number in range(slots if busy else 0):
            self.offer(f"early-{number}", reserve)
        self.started.clear()

    def offer(self, bidder, bid, now=0.0, expires_at=math.inf, **terms):
        request = Request(bidder, bid, 2.0, expires_at, **terms)
        self.auctioneer.offer(request, now)
        return request

    def free_a_slot(self, now=1.0):
        self.auctioneer.leave(min(self.auctioneer.running, key=lambda r: r.started_at), now)

    def answer(self, request, bid, now=1.0):
        self.auctioneer.bid(request, Terms(bid, False, None, 0, 0.0), now)

    def wake(self):
        now = self.auctioneer.wake_at
        self.auctioneer.tick(now)
        return now

    def ask(self, requests):
        self.asked.append(requests)

    def announce(self, invoiced, lost, price):
        self.rounds.append((invoiced, lost, price))

    def start(self, request):
        self.started.append(request)

    def turn_away(self, request, code, reason):
        self.refused[request] = code


def test_an_uncontended_task_starts_at_once_at_the_reserve_price():
    node = Node(reserve=0.5, busy=False)
    request = node.offer("a", 9, firm=False)
    assert (node.started, request.price) == ([request], 0.5)
    assert node.asked == node.rounds == []


def test_the_highest_bid_wins_and_pays_the_second():
    node = Node()
    _, high, _ = node.offer("a", 3), node.offer("b", 7), node.offer("c", 5)
    node.free_a_slot()
    assert (node.started, high.price) == ([high], 5)


def test_a_bidder_does_not_raise_its_own_price():
    node = Node(reserve=1)
    _, high, _ = node.offer("a", 6), node.offer("a", 7), node.offer("b", 2)
    node.free_a_slot()
    assert high.price == 2


def test_a_lone_bidder_is_not_asked_again_and_pays_the_reserve():
    node = Node(reserve=1)
    _, high = node.offer("a", 6, firm=False), node.offer("a", 7, firm=False)
    node.free_a_slot()
    assert (node.asked, node.started, high.price) == ([], [high], 1)


def test_ties_go_to_less_buffer_then_less_energy_then_the_earlier():
    node = Node()
    roomy = node.offer("a", 1, 0.1, free_buffer=2, energy_left=0.1)
    early = node.offer("b", 1, 0.2, free_buffer=1, energy_left=0.9)
    late = node.offer("c", 1, 0.3, free_buffer=1, energy_left=0.9)
    drained = node.offer("d", 1, 0.4, free_buffer=1, energy_left=0.5)
    for _ in range(4):
        node.free_a_slot()
    assert node.started == [drained, early, late, roomy]


def test_a_round_asks_for_bids_invoices_the_winner_and_waits_for_its_word():
    node = Node()
    a, b = node.offer("a", 9, firm=False), node.offer("b", 1, firm=False)
    node.free_a_slot()
    assert node.asked == [[a, b]]
    node.answer(a, 2)
    assert node.rounds == []
    node.answer(b, 4)
    assert (node.rounds, node.started) == ([([b], [a], 2)], [])
    node.auctioneer.confirm(a, 1.0)
    assert node.started == []
    node.auctioneer.confirm(b, 1.0)
    assert (node.started, b.price) == ([b], 2)


def test_a_slow_bidder_misses_the_round_and_sets_no_price():
    node = Node()
    slow, quick = node.offer("a", 9, firm=False, round_trip_s=0.1), node.offer("b", 1, firm=False)
    node.free_a_slot()
    node.answer(quick, 1)
    assert node.wake() == pytest.approx(1 + BID_DEADLINE_S + 0.1)
    assert node.rounds == [([quick], [], 0)]
    assert node.auctioneer.waiting(slow)


def test_no_round_waits_for_a_silent_bidder_until_it_is_heard_again():
    node = Node()
    slow = node.offer("a", 9, firm=False)
    others = [node.offer(name, 1) for name in "bcd"]
    node.free_a_slot()
    node.wake()
    node.free_a_slot(2.0)
    assert (node.started, len(node.asked)) == (others[:2], 1)
    node.answer(slow, 9, 2.5)
    node.free_a_slot(3.0)
    assert node.asked == [[slow], [slow]]


def invoiced_winner(**terms):
    node = Node()
    winner, runner_up = node.offer("a", 9, firm=False, **terms), node.offer("b", 1)
    node.free_a_slot()
    node.answer(winner, 9)
    return node, winner, runner_up


def test_an_unconfirmed_invoice_loses_the_slot_to_the_next_bidder():
    node, winner, runner_up = invoiced_winner()
    node.auctioneer.tick(1 + INVOICE_DEADLINE_S)
    node.auctioneer.confirm(winner, 2.0)
    assert (node.started, runner_up.price) == ([runner_up], 0)


def test_a_winner_that_vanishes_loses_the_slot_at_once():
    node, winner, runner_up = invoiced_winner()
    node.auctioneer.leave(winner, 1.01)
    assert node.started == [runner_up]


def test_a_winner_that_confirms_after_its_deadline_never_starts():
    node, winner, runner_up = invoiced_winner(expires_at=1.1)
    node.auctioneer.confirm(winner, 1.2)
    assert (node.started, node.refused) == ([runner_up], {winner: "deadline"})


@pytest.mark.parametrize("bid", [-1, math.nan, math.inf, 1e7, 0.4])
def test_a_bad_bid_is_refused_whether_first_or_revised(bid):
    node = Node(reserve=0.5)
    first, revised = node.offer("a", bid), node.offer("b", 1, firm=False)
    honest = node.offer("c", 1)
    node.free_a_slot()
    node.answer(revised, bid)
    assert node.refused == {first: "bad_bid", revised: "bad_bid"}
    assert (node.started, honest.price) == ([honest], 0.5)


def test_a_bid_over_budget_is_refused():
    node = Node()
    node.offer("a", 1, budget=2_000_000)
    over = node.offer("b", 1, budget=1_999_999)
    assert node.refused == {over: "bad_bid"}


def test_a_request_expires_in_the_queue():
    node = Node()
    request = node.offer("a", 1, expires_at=5)
    assert node.wake() == 5
    assert (node.refused, node.auctioneer.queue) == ({request: "deadline"}, 1)
    assert node.auctioneer.wake_at == math.inf


def test_an_expired_request_does_not_start_even_if_the_tick_is_late():
    node = Node()
    expired, alive = node.offer("a", 9, expires_at=0.5), node.offer("b", 1)
    node.free_a_slot()
    assert (node.started, node.refused) == ([alive], {expired: "deadline"})


def test_a_full_queue_refuses_even_the_highest_bid():
    node = Node(limit=3)
    *_, last = node.offer("a", 1), node.offer("b", 1), node.offer("c", 99)
    assert node.refused == {last: "full"}
    assert node.auctioneer.counts.blocked == 1


def test_a_greedy_device_gives_up_its_newest_place_to_a_newcomer():
    node = Node(limit=6)
    greedy = [node.offer("greedy", 9) for _ in range(6)]
    newcomer = node.offer("modest", 1)
    assert node.refused == {greedy[5]: "full", greedy[4]: "full"}
    assert node.auctioneer.waiting(newcomer)
    assert node.auctioneer.queue == 6


def test_money_cannot_shut_a_patient_bidder_out():
    node = Node()
    poor = node.offer("poor", 1)
    rich = [node.offer("rich", 9, PATIENCE_S - 2) for _ in range(3)]
    node.free_a_slot(PATIENCE_S - 1)
    node.free_a_slot(PATIENCE_S + 1)
    assert (node.started, poor.price) == ([rich[0], poor], 1)


def test_patience_gives_no_second_slot():
    node = Node(slots=2)
    poor = [node.offer("poor", 1) for _ in range(2)]
    rich = node.offer("rich", 9, PATIENCE_S)
    node.free_a_slot(PATIENCE_S + 1)
    node.free_a_slot(PATIENCE_S + 2)
    assert node.started == [poor[0], rich]


@pytest.mark.parametrize("slots", [1, 4])
def test_a_lone_bidders_old_task_passes_a_similar_one_but_not_an_urgent_one(slots):
    node = Node(slots)
    old = node.offer("a", 1)
    similar, urgent = node.offer("a", 1.2, PATIENCE_S), node.offer("a", 10, PATIENCE_S)
    for _ in range(3):
        node.free_a_slot(PATIENCE_S + 1)
    assert node.started == [urgent, old, similar]


def one_round(bids, slots, reserve):
    """Every slot comes free while one round is open. The first bidder is asked; others are firm."""
    node = Node(slots, reserve=reserve)
    mine = node.offer("me", reserve, firm=False)
    rivals = [node.offer(f"rival-{number}", bid) for number, bid in enumerate(bids[1:])]
    for request in list(node.auctioneer.running):
        node.auctioneer.leave(request, 1.0)
    node.answer(mine, bids[0])
    node.auctioneer.confirm(mine, 1.0)
    return node.started, mine, rivals


@given(prices, prices, st.lists(prices, max_size=8), st.integers(1, 3), st.floats(0, 20))
def test_no_bid_does_better_than_the_true_value(value, other, rivals, slots, reserve):
    # With enough rivals at the reserve price, there is always a round.
    rivals = [*rivals, *[reserve] * slots]

    def gain(bid):
        started, mine, _ = one_round([bid, *rivals], slots, reserve)
        return value - mine.price if mine in started else 0

    assert gain(value) >= max(0, gain(other))


@given(
    st.lists(st.tuples(st.sampled_from("abcd"), prices, st.booleans()), max_size=12),
    st.lists(st.tuples(st.sampled_from(["free", "bid", "confirm", "wait"]), prices), max_size=40),
    st.integers(1, 3),
    st.floats(0, 20),
)
def test_no_winner_pays_more_than_its_bid_and_nobody_is_forgotten(offers, events, slots, reserve):
    node = Node(slots, limit=8, reserve=reserve)
    auctioneer, now = node.auctioneer, 0.0
    requests = [node.offer(name, bid, firm=firm) for name, bid, firm in offers]
    for event, number in events:
        request = requests[int(number) % len(requests)] if requests else None
        if event == "free" and auctioneer.running:
            node.free_a_slot(now)
        elif event == "bid" and request and not request.firm:
            node.answer(request, number, now)
        elif event == "confirm" and request:
            auctioneer.confirm(request, now)
        else:
            now += number / 10
            auctioneer.tick(now)
        assert len(auctioneer.running) <= slots
        assert auctioneer.queue <= 8
    while auctioneer.queue:
        node.free_a_slot(now) if auctioneer.running else (now := node.wake())
    assert all(reserve <= request.price <= request.bid for request in node.started)
    assert sorted(map(id, [*node.started, *node.refused])) == sorted(map(id, requests))
