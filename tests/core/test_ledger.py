import asyncio
import contextlib
import shutil
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fogwalk.errors import FogwalkError
from fogwalk.store import ledger
from fogwalk.store.accounts_file import AccountsFile
from fogwalk.store.ledger import Ledger
from support import ROOT


def meet(device, node, name="node"):
    lost = device.recover(name, node.last_statement("pi"))
    node.accept("pi", device.statement(name))
    return lost


def spent(book):
    return sum(amount for _, amount, _ in book.totals().values())


@given(st.lists(st.sampled_from(["charge", "charge", "state", "flush", "device", "node"])))
def test_the_two_sides_agree_once_they_meet_whatever_each_has_lost(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("ledgers")
    books = {side: Ledger(folder / side) for side in ("device", "node")}
    charged = safe = 0
    for step in steps:
        if step == "charge":
            books["device"].charge("node", 7, 0)
            charged += 1
        elif step == "state":
            meet(*books.values())
        elif step == "flush":
            books["device"].flush()
            safe = books["device"].total("node")[0]
        else:
            books[step] = Ledger(folder / step)
            meet(*books.values())
    meet(*books.values())
    tasks, amount, _ = books["device"].total("node")
    assert books["node"].total("pi") == (tasks, amount, 0)
    assert safe <= tasks <= charged
    assert amount == 7 * tasks


def test_a_device_takes_back_only_its_own_word(home):
    device, node = Ledger(home / "device"), Ledger(home / "node")
    device.charge("node", 7, 0)
    meet(device, node)
    kept, device = node.last_statement("pi"), Ledger(home / "device")
    assert device.recover("node", kept._replace(amount=700)) == 0
    assert device.recover("another", kept) == 0
    assert (device.recover("node", kept), device.recover("node", kept)) == (7, 0)


def test_a_node_s_earnings_never_shrink(home):
    device, node = Ledger(home / "device"), Ledger(home / "node")
    early = device.statement("node")
    device.charge("node", 7, 0)
    meet(device, node)
    node.accept("pi", early)
    replaced = Ledger(home / "new disk")
    replaced.charge("node", 2, 0)
    meet(replaced, node)
    assert node.total("pi") == (2, 9, 0)


def test_a_killed_agent_gets_none_of_its_budget_back(home):
    Ledger(home / "ledger", budgeted=True).charge("node", 7, -1)
    assert Ledger(home / "ledger").totals() == {"node": (1, 7, -1)}


async def test_charges_are_synced_to_the_disk_within_seconds(home, monkeypatch):
    assert ledger.SYNC_EVERY_S <= 2
    monkeypatch.setattr(ledger, "SYNC_EVERY_S", 0.01)
    book, synced, loop = Ledger(home / "ledger"), asyncio.Queue(), asyncio.get_running_loop()

    def sync(file):
        loop.call_soon_threadsafe(synced.put_nowait, AccountsFile(file.path).read()[1])

    monkeypatch.setattr(AccountsFile, "sync", sync)
    book.charge("node", 7, 0)
    running = asyncio.create_task(book.run())
    assert (await synced.get())["node"].amount == 7
    running.cancel()


def test_its_size_does_not_grow_with_the_nodes_ever_met(home, monkeypatch):
    monkeypatch.setattr(ledger, "KEPT_ACCOUNTS", 8)
    device, first = Ledger(home / "device"), Ledger(home / "node")
    device.charge("first", 5, 1)
    meet(device, first, "first")
    for number in range(1000):
        device.charge(f"node-{number}", 3, 0)
    device.close()
    device = Ledger(home / "device")
    assert len(device.totals()) <= 9
    assert device.total("first") == (0, 0, 0)
    assert meet(device, first, "first") == 0
    assert (device.total("first")[:2], first.total("pi")[:2]) == ((1, 5), (1, 5))
    assert spent(device) == 3005


def test_a_disk_that_refuses_for_a_time_loses_no_charge(home):
    book = Ledger(home / "ledger", budgeted=True)
    other = sqlite3.connect(home / "ledger", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    for _ in range(200):
        book.charge("node", 2, 1)
    other.close()
    book.close()
    assert Ledger(home / "ledger").totals() == {"node": (200, 400, 200)}


def test_no_budget_is_invented_from_a_ledger_that_cannot_be_read(home):
    (home / "torn").write_bytes(b"torn" * 500)
    with pytest.raises(FogwalkError, match="budget left is unknown"):
        Ledger(home / "torn", budgeted=True)
    assert (home / "torn").read_bytes() == b"torn" * 500
    (home / "folder").mkdir()
    with pytest.raises(FogwalkError, match="cannot read the ledger"):
        Ledger(home / "folder")


def test_a_ledger_of_format_1_keeps_its_totals_and_its_rows(home):
    def tables(path):
        with contextlib.closing(sqlite3.connect(path)) as database:
            names = ("totals", "entries", "folded", "pending")
            return [sorted(database.execute(f"SELECT * FROM {name}")) for name in names]

    stored = list((ROOT / "tests" / "stored" / "0.1.0").rglob("ledger.sqlite"))
    assert stored
    for path in stored:
        copy = home / path.parent.name
        shutil.copyfile(path, copy)
        before = tables(copy)
        Ledger(copy).close()
        assert tables(copy) == before
        assert sorted((peer, *total) for peer, total in Ledger(copy).totals().items()) == before[0]


def test_a_later_format_is_refused(home):
    sqlite3.connect(home / "ledger").execute("PRAGMA user_version = 3").connection.close()
    with pytest.raises(FogwalkError, match="upgrade"):
        Ledger(home / "ledger")
