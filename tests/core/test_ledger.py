import sqlite3

import pytest

from fogwalk.errors import FogwalkError
from fogwalk.store import ledger
from fogwalk.store.ledger import Ledger


def test_only_what_is_paid_is_counted_and_only_once(home):
    node = Ledger(home / "ledger")
    for task in "abc":
        node.bill("pi", task, 10)
    node.settle("pi", paid=["a", "a", "unknown"], void=["b"])
    node.settle("other", paid=["c"])
    node.close()
    node = Ledger(home / "ledger")
    assert (node.totals(), node.pending("pi")) == ({"pi": (1, 10, 0)}, ["c"])


def test_old_entries_fold_into_totals_and_recent_ones_stay(home, monkeypatch):
    monkeypatch.setattr(ledger, "KEPT_ENTRIES", 10)
    device = Ledger(home / "ledger")
    device.charge("away", "old", 7, 0)
    for number in range(100):
        device.charge("busy", str(number), 3, -1)
    assert device.totals() == {"away": (1, 7, 0), "busy": (100, 300, -100)}
    assert device.charged("away") == {"old"}
    assert set(map(str, range(90, 100))) <= device.charged("busy")
    assert len(device.charged("busy")) < 20


def test_a_disk_that_stays_unwritable_costs_bounded_memory_and_no_money(home, monkeypatch):
    monkeypatch.setattr(ledger, "_BACKLOG", 20)
    both = Ledger(home / "ledger")
    other = sqlite3.connect(home / "ledger", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    for number in range(200):
        both.charge("node", str(number), 2, 1)
        both.bill("device", str(number), 5)
        both.settle("device", *(([str(number)], []) if number % 2 else ([], [str(number)])))
    assert len(both._backlog) < 40
    assert "199" in both.charged("node")
    other.close()
    both.close()
    assert Ledger(home / "ledger").totals() == {"node": (200, 400, 200), "device": (100, 500, 0)}


def test_a_later_format_is_refused(home):
    sqlite3.connect(home / "ledger").execute("PRAGMA user_version = 2").connection.close()
    with pytest.raises(FogwalkError, match="upgrade"):
        Ledger(home / "ledger")
