"""Objects against workers in memory, under seeded kills, cuts and moves."""

import copy
import random

import pytest

import programs
from fogwalk import DeadlineExceeded, ServiceError, StateLost, TaskError
from fogwalk.client.services import history, keeper
from fogwalk.client.services.targets import driver_of
from memory_fleet import Fleet


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """Workers time themselves by the real clock, which a busy host stretches."""
    for module in (history, keeper):
        monkeypatch.setattr(module, "SMALL_S", 1)


def node_of(held):
    return driver_of(held).home.node


def start_move(held):
    node = "a" if node_of(held) != "a" else "b"
    driver_of(held).move(node)
    return node


def add(held, number):
    try:
        return held.add(number)
    except (ValueError, ServiceError) as error:
        assert f"{number} is counted" in str(error)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("kind", "args", "options"),
    [
        ("Tally", (), {}),
        ("Tally", (50_000,), {}),
        ("Tally", (50_000, 40_000), {}),
        ("Tally", (50_000, 40_000), {"repeatable": True}),
        ("Tally", (50_000,), {"deadline_s": 0.004}),
        ("Saved", (50_000,), {"repeatable": True}),
        ("Guarded", (), {"repeatable": True}),
    ],
)
def test_each_answered_call_counts_exactly_once(kind, args, options, seed, monkeypatch):
    monkeypatch.setattr(history, "_CALL_S", 0.002)
    fleet, rng = Fleet(seed, wander=0.1), random.Random(seed)
    local, nodes, answered = getattr(programs, kind)(*args), set(), 0
    with fleet.service(kind, **options)(*args) as remote:
        fleet.risk = 0.02
        for number in range(200):
            if rng.random() < 0.1:
                fleet.pass_time(rng.choice([0.001, 2]))
            if rng.random() < 0.05:  # It may have run, and must not count.
                future = remote.add.submit(7)
                fleet.pass_time(rng.uniform(0, 0.0007))
                assert future.cancel()
            number *= rng.choice([1, 1, 1, -1])
            try:
                result = remote.add(number)
            except ServiceError:
                result = None
            except TaskError:
                continue
            assert result == add(local, number)
            answered += 1
            nodes.add(driver_of(remote).home and node_of(remote))
    assert answered > 150 and fleet.counts["kills"] > 2 and len(nodes) > 1


def test_calls_made_at_once_run_in_order_and_the_worker_is_let_go():
    fleet = Fleet(wander=0.2)
    with fleet.service("Tally")(30_000) as tally:
        futures = [tally.add.submit(number) for number in range(200)]
    local = programs.Tally()
    assert [future.result(0) for future in futures] == [local.add(n) for n in range(200)]
    fleet.pass_time()
    assert fleet.held() == 0
    with pytest.raises(RuntimeError, match="closed"):
        tally.add(1)


def test_an_object_that_is_dropped_lets_its_worker_go():
    fleet = Fleet()
    assert fleet.service("Tally")().add(5) == (1, 5)
    fleet.pass_time()
    assert fleet.held() == 0


@pytest.mark.parametrize("kind", ["Tally", "Saved"])
def test_a_planned_move_sends_the_state_ahead_and_runs_no_call_twice(kind, monkeypatch):
    runs, plain = [], programs.Tally.add
    monkeypatch.setattr(programs.Tally, "add", lambda self, n: runs.append(n) or plain(self, n))
    fleet = Fleet()
    with fleet.service(kind)(10**6) as tally:
        fleet.pass_time()
        node, longest_s = start_move(tally), 0
        for number in range(300):
            began = fleet.time
            assert tally.add(number)[0] == number + 1
            longest_s = max(longest_s, fleet.time - began)
        assert node_of(tally) == node and runs == list(range(300))
    assert longest_s < 0.005 and 10**6 < fleet.counts["up"] < 1.1 * 10**6


def test_a_state_that_never_settles_still_moves():
    fleet = Fleet()
    with fleet.service("Tally")(100_000, 100_000) as tally:
        fleet.pass_time()
        node = start_move(tally)
        for number in range(150):
            tally.add(number)
            fleet.pass_time(0.001)
        assert node_of(tally) == node and fleet.counts["up"] < 600_000


def test_the_log_stays_short_when_snapshots_come(monkeypatch):
    monkeypatch.setattr(history, "LOG_CALLS", 40)
    fleet = Fleet()
    with fleet.service("Tally")(10**6, 50_000) as tally:
        for number in range(100):
            tally.add(number)
            assert driver_of(tally).history.whole
        fleet.kill(node_of(tally))
        assert tally.add(1)[0] == 101


@pytest.mark.parametrize(
    ("kind", "why"),
    [("Aliased", "self.other is also held under another name"), ("Listed", "inside list")],
)
def test_attributes_that_would_change_in_a_copy_are_replayed_instead(kind, why, caplog):
    fleet, local = Fleet(), getattr(programs, kind)()
    with fleet.service(kind)() as remote:
        for number in range(3):
            assert remote.add(number) == local.add(number)
            fleet.pass_time()
            start_move(remote)
            assert not driver_of(remote).moving
            fleet.kill(node_of(remote))
    assert caplog.text.count(why) == 1


def test_slots_private_names_and_deleted_attributes_move():
    fleet = Fleet()
    with fleet.service("Slotted")() as seen:
        assert [seen(1), seen(2)] == ["first", [1, 2]]
        fleet.pass_time()
        node = start_move(seen)
        fleet.pass_time()
        assert seen(3) == [2, 3] and node_of(seen) == node


def test_a_replay_that_differs_loses_the_object_for_good():
    fleet = Fleet()
    with fleet.service("Guarded")() as guarded:
        guarded.roll()
        fleet.kill(node_of(guarded))
        for _ in range(2):
            with pytest.raises(StateLost, match=r"roll\(\) gave another result"):
                guarded.add(1)


def test_a_small_state_needs_no_replay():
    fleet = Fleet()
    with fleet.service("Saved")() as saved:
        fleet.pass_time()
        for count in range(1, 9):
            saved.roll()
            assert saved.add(0)[0] == count
            fleet.kill(node_of(saved))


def test_a_move_that_fails_leaves_the_object_where_it_was(monkeypatch):
    monkeypatch.setattr(programs.Saved, "restore", lambda self, state: 1 / 0)
    fleet = Fleet()
    with fleet.service("Saved")() as saved:
        fleet.pass_time()
        home = node_of(saved)
        start_move(saved)
        fleet.pass_time()
        assert saved.add(4) == (1, 4) and node_of(saved) == home


def test_too_many_calls_without_a_snapshot_are_a_loss_only_when_the_node_goes(monkeypatch):
    monkeypatch.setattr(history, "LOG_CALLS", 10)
    fleet = Fleet()
    with fleet.service("Guarded")() as guarded:
        assert list(guarded.add.map(range(20)))[-1][0] == 20
        fleet.kill(node_of(guarded))
        with pytest.raises(StateLost, match=r"self.lock is of type _thread.lock"):
            guarded.add(1)


@pytest.mark.parametrize(("deadline_s", "error"), [(None, StateLost), (1, DeadlineExceeded)])
def test_an_object_outlives_a_time_with_no_node(deadline_s, error):
    fleet = Fleet()
    with fleet.service("Tally", deadline_s=deadline_s)() as tally:
        tally.add(1)
        fleet.down = True
        with pytest.raises(error):
            tally.add(2)
        assert fleet.time == pytest.approx(deadline_s or 60, abs=0.1)
        fleet.down = False
        fleet.pass_time(100)
        assert tally.add(3) == (2, 34)


def test_a_method_that_yields_is_resumed_and_counts_once():
    fleet, local = Fleet(), programs.Tally()
    with fleet.service("Tally")() as tally:
        fleet.cut_after = 2
        assert list(tally.each([1, 2, 3, 4])) == list(local.each([1, 2, 3, 4]))
        assert list(tally.each([])) == []
        assert tally.add(5) == local.add(5) and fleet.counts["kills"] == 1


def test_an_object_reads_well_in_a_notebook():
    fleet = Fleet()
    with pytest.raises(ServiceError, match="a size below zero"):
        fleet.service("Tally")(-1)
    with fleet.service("Tally")() as tally:
        fleet.pass_time()
        tasks = fleet.counts["tasks"]
        assert repr(tally) == f"<fogwalk object 'Tally', on {node_of(tally)}>"
        assert repr(tally.add) == "<fogwalk method 'Tally.add'>" and "each" in dir(tally)
        assert not any(hasattr(tally, name) for name in ("_repr_html_", "__array__", "shape"))
        with pytest.raises(AttributeError, match="did you mean 'add'"):
            tally.ad(1)
        with pytest.raises(AttributeError):
            tally.count = 3
        with pytest.raises(TypeError, match="cannot be copied"):
            copy.copy(tally)
        assert fleet.counts["tasks"] == tasks
