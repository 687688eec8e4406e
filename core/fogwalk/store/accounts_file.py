"""A ledger's SQLite file: its tables, and the step up from format 1."""

import contextlib
import os
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, fields
from operator import attrgetter
from pathlib import Path

from fogwalk.store.state import newer_format

FORMAT = 2
_SCHEMA = f"""
BEGIN IMMEDIATE;
DROP VIEW IF EXISTS totals;
CREATE TABLE accounts (
    peer TEXT PRIMARY KEY, tasks INTEGER, amount INTEGER, system INTEGER, serial INTEGER,
    ledger TEXT, seal BLOB, earlier_tasks INTEGER, earlier_amount INTEGER) WITHOUT ROWID;
CREATE TABLE own (secret BLOB);
CREATE VIEW totals AS SELECT
    peer, tasks + earlier_tasks AS tasks, amount + earlier_amount AS amount, system FROM accounts;
PRAGMA user_version = {FORMAT};
"""


@dataclass(slots=True)
class Account:
    tasks: int = 0
    amount: int = 0
    system: int = 0
    #: The payer numbers all its charges, to whichever node. This is the last one here.
    serial: int = 0
    #: A node keeps the rest: which ledger the payer's last statement came from, its seal, and what
    #: the payer's earlier ledgers came to.
    ledger: str = ""
    seal: bytes = b""
    earlier_tasks: int = 0
    earlier_amount: int = 0


_VALUES = attrgetter(*(field.name for field in fields(Account)))


class AccountsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._database: sqlite3.Connection | None = None
        #: Whether the file has this format's tables. The next write makes them.
        self.current = False

    def read(self) -> tuple[bytes | None, dict[str, Account]]:
        """The ledger's secret, if it has one yet, and its accounts."""
        if not self.path.exists():
            return None, {}
        try:
            return self._read(sqlite3.connect(self.path, timeout=2))
        except sqlite3.OperationalError:
            if self._log.exists() and self._log.stat().st_size:
                raise
            # A full disk has no room for SQLite's index of its log, but there is no log to read.
            return self._read(sqlite3.connect(f"{self.path.as_uri()}?immutable=1", uri=True))

    def write(self, secret: bytes, rows: Iterable[tuple[str, Account | None]]) -> None:
        """One commit. It outlasts SIGKILL at once, and a power cut after `sync`."""
        database = self._database = self._database or self._connect()
        with database:
            if self.current:
                database.execute("BEGIN IMMEDIATE")
            else:
                # Format 1's rows for single tasks stay in their tables, and are read no more.
                database.executescript(_SCHEMA)
                database.execute("INSERT INTO own VALUES (?)", (secret,))
            for peer, account in rows:
                if account is None:
                    database.execute("DELETE FROM accounts WHERE peer = ?", (peer,))
                else:
                    values = peer, *_VALUES(account)
                    database.execute("REPLACE INTO accounts VALUES (?,?,?,?,?,?,?,?,?)", values)
        self.current = True

    def sync(self) -> None:
        """Wait for the disk. It does not touch the connection, so any thread may call it."""
        for path in (self._log, self.path.parent):
            with contextlib.suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def close(self) -> None:
        if self._database is not None:
            self._database.close()

    @property
    def _log(self) -> Path:
        return self.path.with_name(f"{self.path.name}-wal")

    def _read(self, database: sqlite3.Connection) -> tuple[bytes | None, dict[str, Account]]:
        with contextlib.closing(database):
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise newer_format(self.path, version)
            if not version:
                return None, {}
            self.current = version == FORMAT
            rows = database.execute(f"SELECT * FROM {'accounts' if self.current else 'totals'}")
            accounts = {peer: Account(*values) for peer, *values in rows}
            own = database.execute("SELECT secret FROM own").fetchone() if self.current else None
            return own and own[0], accounts

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        database = sqlite3.connect(self.path, isolation_level=None, timeout=0.05)
        try:
            # Small pages make a one-row commit cheap.
            database.executescript(
                "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "PRAGMA cache_size = -256; PRAGMA wal_autocheckpoint = 4000;"
            )
        except BaseException:
            database.close()
            raise
        return database
