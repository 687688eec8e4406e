"""A node's market, with a session and a parent that only take notes."""

import math

import pytest

from fogwalk import errors
from fogwalk.auction import accounts
from fogwalk.auction.market import Market
from fogwalk.auction.receipt import Receipt
from fogwalk.auction.request import Request
from fogwalk.selection import Candidate


class Node:
    def __init__(self, slots=1, limit=4, parent=False):
        listing = Candidate("fog", 1e9, slots, 0, limit, {"work": 1.0}, 0.5, 2.0)
        listing.versions = {"work": "abc123"}
        self.market = Market(listing, accounts.Battery(), lambda: None)
        self.market.parent = self if parent else None
        self.started, self.stopped, self.passed, self.ends = [], [], [], {}

    def offer(self, bidder="a", bid=1.0, now=0.0, **fields):
        fields = {"session": self, "service": "work", "payload": object()} | fields
        request = Request(bidder, bid, 0.0, math.inf, **fields)
        self.market.offer(request, now)
        return request

    def finish(self, request, now=1.0, **options):
        self.market.ran(request, b"", Receipt(compute_s=0.25), now, **options)

    def start(self, request):
        self.started.append(request)

    def stop(self, request):
        self.stopped.append(request)

    def deliver(self, request, output, receipt):
        assert request not in self.ends
        self.ends[request] = receipt

    def refuse(self, request, code, reason):
        self.deliver(request, reason, code)

    def open_to(self, service):
        return [Candidate("cloud", 1e10)]

    def pass_on(self, request, via, cap):
        self.passed.append(request)

    take_back = stop


def test_a_result_is_billed_at_its_price_and_the_rest_of_its_time_is_waiting():
    node = Node()
    request = node.offer(now=2.0, input_at=2.5)
    node.finish(request, now=3.0)
    receipt = node.ends[request]
    assert (receipt.price, receipt.charge, receipt.wait_s) == (0.5, 1_000_000, 0.25)
    assert (node.market.battery.used_j, node.market.typical_s["work"]) == (0.5, 0.25)
    assert request.payload == b"" and not node.market.open


def test_a_slot_can_be_kept_until_the_output_has_left():
    node = Node()
    first, second = node.offer(), node.offer()
    node.finish(first, keep_slot=True)
    assert first in node.ends and node.started == [first]
    node.market.release(first, 2.0)
    assert node.started == [first, second]


def test_a_copy_takes_only_a_free_slot_and_sets_no_price():
    node = Node(limit=2, parent=True)
    copy = node.offer("a", 9, copy=True)
    waiting, refused = node.offer("b", 3), node.offer("c", 2, copy=True)
    node.finish(copy)
    assert (node.ends[copy].price, waiting.price, node.ends[refused]) == (0.5, 0.5, "no_slot")
    assert not node.passed


@pytest.mark.parametrize(
    ("fields", "code"),
    [({"version": "abd"}, "no_service"), ({"service": "other"}, "no_service"), ({}, "draining")],
)
def test_what_cannot_be_served_is_refused_before_its_input_comes(fields, code):
    node = Node()
    node.market.draining = not fields
    request = Request("a", 1, 0, math.inf, session=node, **{"service": "work"} | fields)
    assert not node.market.admits(request) and node.ends == {request: code}
    node.market.withdraw(request, 0.0)
    assert not node.stopped


def test_overflow_goes_to_the_parent_unless_it_must_stay():
    node = Node(limit=1, parent=True)
    _, passed, failing, dropped = (node.offer() for _ in range(4))
    staying = node.offer(forwardable=False)
    node.market.returned(passed, b"", Receipt("cloud", charge=400_000))
    node.market.returned(failing, b"", errors.NoNode("the parent has gone"))
    node.market.withdraw(dropped, 1.0)
    node.market.returned(dropped, b"", errors.Cancelled())
    receipt = node.ends.pop(passed)
    assert (receipt.price, receipt.forwarded) == (pytest.approx(0.7), ["cloud"])
    assert node.ends == {staying: "full", failing: "full"} and node.stopped == [dropped]


@pytest.mark.parametrize("kind", [errors.WorkerDied, errors.BadInput, errors.NodeLost])
def test_a_task_that_fails_at_the_parent_by_its_own_fault_is_not_sent_round_again(kind):
    node = Node(limit=1, parent=True)
    _, passed = node.offer(), node.offer()
    node.market.returned(passed, b"", kind("it is the task's fault"))
    assert node.ends[passed] == kind.code


def test_a_session_that_ends_starts_none_of_its_own_requests():
    node = Node()
    running, waiting, other = node.offer(), node.offer(), node.offer("b", 0.5)
    node.market.withdraw_all([running, waiting], 1.0)
    assert (node.started, node.stopped, node.ends) == ([running, other], [running], {})


def test_a_newer_frame_takes_the_place_in_line_of_the_one_that_it_replaces():
    node = Node()
    running, stale, _ = node.offer("x"), node.offer("camera", now=0.1), node.offer("y", now=0.2)
    for request in (running, stale):
        node.market.withdraw(request, 0.3, if_waiting=True)
    node.offer("camera", now=0.35)
    fresh = node.offer("camera", now=0.4, frame=True)
    node.finish(running)
    assert (node.ends[stale], node.started) == ("superseded", [running, fresh])
