"""One side's record of what each task cost, in SQLite.

A node writes an entry as pending before it sends the result. The device writes its own before it
hands the result over, and then acknowledges it. Whatever is still pending when the two next meet
is settled or voided by the device's ledger, so the two agree. Amounts are whole millionths.

Writes that the disk refuses wait in memory, in order, and are tried again.
"""

import contextlib
import logging
import sqlite3
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fogwalk.store.state import FORMAT, newer_format, report_damage

#: Entries kept one by one for each peer; older ones are folded into its totals. It is above what
#: a node can have pending for one device.
KEPT_ENTRIES = 20_000
_BACKLOG = 20_000
_BATCH = 64
_RETRY_S = 2.0
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS entries (
    peer TEXT NOT NULL, task TEXT NOT NULL, amount INTEGER NOT NULL, system INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS folded (
    peer TEXT PRIMARY KEY, tasks INTEGER, amount INTEGER, system INTEGER);
CREATE TABLE IF NOT EXISTS pending (
    peer TEXT, task TEXT, amount INTEGER NOT NULL, PRIMARY KEY (peer, task)) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS settle AFTER DELETE ON pending WHEN old.amount >= 0
    BEGIN INSERT INTO entries VALUES (old.peer, old.task, old.amount, 0); END;
CREATE VIEW IF NOT EXISTS totals AS
    SELECT peer, SUM(tasks) AS tasks, SUM(amount) AS amount, SUM(system) AS system
    FROM (SELECT * FROM folded UNION ALL SELECT peer, 1, amount, system FROM entries) GROUP BY peer;
PRAGMA user_version = {FORMAT};
"""
_CHARGE = "INSERT INTO entries VALUES (?, ?, ?, ?)"
_BILL = "INSERT OR IGNORE INTO pending VALUES (?, ?, ?)"
_CLOSE = "DELETE FROM pending WHERE peer = ? AND task = ?"
_VOID = "UPDATE pending SET amount = -1 WHERE peer = ? AND task = ?"
_ONTO = """ON CONFLICT (peer) DO UPDATE SET tasks = tasks + excluded.tasks,
    amount = amount + excluded.amount, system = system + excluded.system"""
_ADD = f"INSERT INTO folded VALUES (?, ?, ?, ?) {_ONTO}"
_FOLD = (
    f"""INSERT INTO folded SELECT peer, COUNT(*), SUM(amount), SUM(system) FROM entries
    WHERE peer = :peer AND rowid <= :last GROUP BY peer {_ONTO}""",
    "DELETE FROM entries WHERE peer = :peer AND rowid <= :last",
)
log = logging.getLogger("fogwalk")


def _connect(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, isolation_level=None, timeout=0.25)
    try:
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise newer_format(Path(path), version)
        # Small pages make a one-row commit cheap.
        database.executescript(
            "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "PRAGMA cache_size = -256; PRAGMA wal_autocheckpoint = 4000;"
        )
        if not version:
            database.executescript(f"BEGIN IMMEDIATE; {_SCHEMA} COMMIT;")
        for table in ("totals", "pending"):  # Reading it all finds a torn page now.
            database.execute(f"SELECT * FROM {table}").fetchall()
    except BaseException:
        database.close()
        raise
    return database


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._database: sqlite3.Connection | None = None
        self._backlog: deque[tuple[str, Any]] = deque()
        #: Acknowledgements wait for company, so that a result waits for one statement only.
        self._settled: list[tuple[str, Any]] = []
        self._retry_at = 0.0
        self._since_fold: dict[str, int] = {}
        self.flush()

    def charge(self, peer: str, task: str, amount: int, system: int) -> None:
        """The device's entry."""
        self._backlog.append((_CHARGE, (peer, task, amount, system)))
        self._count(peer)
        self.flush()

    def bill(self, peer: str, task: str, amount: int) -> None:
        """The node's entry."""
        self._backlog.append((_BILL, (peer, task, amount)))
        self._count(peer)
        if len(self._settled) < _BATCH:
            self._write()
        else:
            self.flush()

    def settle(self, peer: str, paid: Iterable[str], void: Iterable[str] = ()) -> None:
        """Written by a later entry or `flush`. If it is lost, the device is asked again."""
        for task in void:
            self._settled += [(_VOID, (peer, task)), (_CLOSE, (peer, task))]
        self._settled += [(_CLOSE, (peer, task)) for task in paid]

    def pending(self, peer: str) -> list[str]:
        tasks = [task for (task,) in self._read("SELECT task FROM pending WHERE peer = ?", peer)]
        return tasks + self._unwritten(_BILL, peer)

    def charged(self, peer: str) -> set[str] | None:
        """The tasks lately paid to a peer; None while the ledger cannot be read."""
        tasks = {task for (task,) in self._read("SELECT task FROM entries WHERE peer = ?", peer)}
        return None if self._database is None else tasks.union(self._unwritten(_CHARGE, peer))

    def totals(self) -> dict[str, tuple[int, int, int]]:
        """For each peer: the settled tasks, their amount, and the system account's postings."""
        return {row[0]: row[1:] for row in self._read("SELECT * FROM totals")}

    def flush(self) -> None:
        self._backlog += self._settled
        self._settled.clear()
        self._write()

    def _write(self) -> None:
        backlog = self._backlog
        if self._retry_at and time.monotonic() < self._retry_at:
            if len(backlog) > _BACKLOG:
                self._condense()
            return
        try:
            database = self._database = self._database or self._open()
            if len(backlog) == 1:
                database.execute(*backlog[0])
            elif backlog:
                with database:
                    database.execute("BEGIN IMMEDIATE")
                    for statement in backlog:
                        database.execute(*statement)
        except (sqlite3.Error, OSError) as error:
            if not self._retry_at:
                log.warning("cannot write %s (%s); keeping entries in memory", self.path, error)
            self._retry_at = time.monotonic() + _RETRY_S
        else:
            backlog.clear()
            self._retry_at = 0.0

    def close(self) -> None:
        self._retry_at = 0.0
        self.flush()
        if self._database is not None:
            self._database.close()
        self._database, self._retry_at = None, float("inf")

    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            return _connect(self.path)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            report_damage(self.path, error)
            return _connect(self.path)

    def _read(self, query: str, *values: str) -> list[Any]:
        self.flush()
        with contextlib.suppress(sqlite3.Error):
            return self._database.execute(query, values).fetchall() if self._database else []
        return []

    def _unwritten(self, statement: str, peer: str) -> list[str]:
        return [row[1] for kind, row in self._backlog if kind is statement and row[0] == peer]

    def _count(self, peer: str) -> None:
        # An early entry for a peer folds too, so that short-lived processes do their part.
        count = self._since_fold[peer] = (self._since_fold.get(peer, -1) + 1) % (KEPT_ENTRIES // 2)
        if count == 1:
            newest = "SELECT rowid FROM entries WHERE peer = ? ORDER BY rowid DESC"
            for (last,) in self._read(f"{newest} LIMIT 1 OFFSET {KEPT_ENTRIES}", peer):
                self._backlog += [(step, {"peer": peer, "last": last}) for step in _FOLD]

    def _condense(self) -> None:
        """Keep memory bounded on a disk that stays full: old entries become one sum a peer."""
        backlog = self._backlog
        old = [backlog.popleft() for _ in range(len(backlog) - _BACKLOG // 2)]
        sums: dict[str, tuple[int, int, int]] = {}
        billed: dict[tuple[str, str], int] = {}
        rest = []
        for kind, row in old:
            added = None
            if kind is _CHARGE:
                added = 1, row[2], row[3]
            elif kind is _ADD:
                added = row[1:]
            elif kind is _BILL:
                billed[row[:2]] = row[2]
            elif kind is _VOID and row in billed:
                billed[row] = -1
            elif kind is _CLOSE and row in billed:
                amount = billed.pop(row)
                added = (1, amount, 0) if amount >= 0 else None
            else:
                rest.append((kind, row))
            if added:
                tasks, amount, system = sums.get(row[0], (0, 0, 0))
                sums[row[0]] = tasks + added[0], amount + added[1], system + added[2]
        rest += [(_BILL, (*key, amount)) for key, amount in billed.items()]
        backlog.extendleft(reversed(rest + [(_ADD, (peer, *sum_)) for peer, sum_ in sums.items()]))
