"""Functions, generators and `map` against workers in memory."""

import itertools
from collections import Counter

import numpy as np
import pytest

import programs
from fogwalk import BadInput, DeadlineExceeded, ServiceError, StateLost
from fogwalk.workers.program import calls
from memory_fleet import Fleet


def test_all_arguments_are_the_functions():
    same = Fleet().service("same", deadline_s=1)
    assert same(1, self=2, deadline_s=3) == ((1,), {"self": 2, "deadline_s": 3})


def test_arguments_are_captured_and_may_be_written_to():
    fleet, frame = Fleet(), np.zeros((99, 99), np.uint8)
    future = fleet.service("brighten").submit(frame, by=2)
    frame[:] = 50
    fleet.wait(future.done)
    assert (future.result() == 2).all()


def test_a_result_that_cannot_travel_is_named():
    with pytest.raises(ServiceError, match=r"result\['lock'\] is of type _thread.lock"):
        Fleet().service("unsendable")()


def test_coroutines_and_generators():
    fleet = Fleet()
    assert fleet.service("later")("ab") == "abab"
    assert list(fleet.service("ticks")(3)) == [0, 1, 2]
    assert list(fleet.service("words")("")) == []
    words = fleet.service("words")("one boom")
    assert next(words) == "one"
    with pytest.raises(ServiceError, match="boom"):
        next(words)
    assert list(words) == []


def test_bytes_in_and_out_covers_coroutines_and_generators():
    assert calls.plain(programs.later(b"ab")) == b"abab"
    assert calls.plain(programs.words(b"a b")) == b"ab"
    with pytest.raises(TypeError, match=r"returned int, not bytes.*service\(\)"):
        calls.plain(programs.square(2))


def test_a_generator_that_loses_its_node_goes_on_or_says_that_it_cannot():
    fleet = Fleet()
    fleet.cut_after = 2
    assert list(fleet.service("ticks")(5)) == [0, 1, 2, 3, 4]
    fleet.cut_after = 2
    dice = fleet.service("dice")()
    assert len(list(itertools.islice(dice, 2))) == 2
    with pytest.raises(StateLost, match="did not repeat its 2 items"):
        next(dice)


@pytest.mark.parametrize(
    ("count", "compute_s", "slots", "deadline_s"),
    [(1500, 0.07, 2, None), (500, 0.07, 1, 0.2), (500, 0.07, 16, 1), (40, 0.9, 1, 1)],
)
def test_map_keeps_the_slots_busy_and_lets_no_task_expire(count, compute_s, slots, deadline_s):
    fleet = Fleet(compute_s=compute_s, slots=slots)
    square = fleet.service("square", deadline_s=deadline_s)
    assert list(square.map(range(count))) == [number**2 for number in range(count)]
    assert fleet.time < 1.25 * count * compute_s / slots


def test_map_fails_where_one_call_would():
    with pytest.raises(DeadlineExceeded):
        list(Fleet(compute_s=2).service("square", deadline_s=1).map(range(9)))
    for bad, error in (("x", ServiceError), ({1}, BadInput)):
        results = Fleet().service("square").map([1, 2, bad, 4])
        assert [next(results), next(results)] == [1, 4]
        with pytest.raises(error):
            next(results)


def test_map_sends_quick_calls_in_batches_and_runs_each_once(monkeypatch):
    runs = []

    def uneven(number):
        runs.append(number)
        if number == 2900:
            raise KeyError(number)
        return iter([1]) if number == 2500 else bytes(2**21) if number == 1500 else number

    monkeypatch.setattr(programs, "square", uneven)
    fleet = Fleet()
    results = fleet.service("square").map(range(3000))
    first = list(itertools.islice(results, 2900))
    assert list(first.pop(2500)) == [1] and first.pop(1500) == bytes(2**21)
    assert first == [number for number in range(2900) if number not in (1500, 2500)]
    with pytest.raises(ServiceError, match=r"(?s)KeyError: 2900.*in uneven"):
        next(results)
    assert {number for number, count in Counter(runs).items() if count > 1} <= {2500}
    assert fleet.counts["tasks"] < 700


def test_map_holds_back_no_input_of_a_slow_source():
    fleet = Fleet()

    def slow():
        for number in range(100):
            assert fleet.counts["tasks"] == number
            fleet.pass_time(0.01)
            yield number

    assert len(list(fleet.service("square").map(slow()))) == 100


def test_map_reads_an_endless_source_only_a_little_ahead():
    source = itertools.count()
    results = Fleet().service("same").map(source, itertools.repeat("b"), key=1)
    assert list(itertools.islice(results, 1000))[-1] == ((999, "b"), {"key": 1})
    assert next(source) < 20_000
