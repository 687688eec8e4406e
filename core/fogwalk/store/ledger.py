"""One side's account with each peer: how many tasks, and what they cost in whole millionths.

The payer adds a charge when a result is delivered, and from time to time gives the node a sealed
statement of the account's running totals. The node keeps the latest, and shows it when they next
meet. Totals only grow, so whichever side has lost more to a crash takes the other's, and the two
agree. The seal means that a payer takes back nothing but its own word.

Accounts live in memory, and reach the disk within `SYNC_EVERY_S`. A ledger that guards a budget
also commits each charge before its result goes out. A disk that refuses is tried again.
"""

import asyncio
import hmac
import logging
import secrets
import sqlite3
from pathlib import Path
from typing import NamedTuple

from fogwalk.errors import FogwalkError
from fogwalk.store.accounts_file import Account, AccountsFile
from fogwalk.store.state import report_damage

SYNC_EVERY_S = 1.0
#: A payer keeps an account with this many nodes, and sums those that it met longest ago in OTHERS.
KEPT_ACCOUNTS = 4096
OTHERS = "*"
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
log = logging.getLogger("fogwalk")


class Statement(NamedTuple):
    ledger: str
    tasks: int
    amount: int
    serial: int
    seal: bytes


class Ledger:
    def __init__(self, path: Path, *, budgeted: bool = False) -> None:
        self._file, self._budgeted = AccountsFile(path), budgeted
        secret, self._accounts = self._read()
        self._secret = secret or secrets.token_bytes(32)
        self._name = self._seal("name").hex()
        self._serial = max((account.serial for account in self._accounts.values()), default=0)
        self._changed: set[str] = set() if self._file.current else set(self._accounts)
        self._unsynced = self._refused = False
        if not self._file.current:
            self.flush()
            self._file.sync()

    def total(self, peer: str) -> tuple[int, int, int]:
        """The tasks, their amount, and the system account's postings."""
        found = self._accounts.get(peer) or Account()
        return found.tasks + found.earlier_tasks, found.amount + found.earlier_amount, found.system

    def totals(self) -> dict[str, tuple[int, int, int]]:
        return {peer: self.total(peer) for peer in self._accounts}

    # The payer's side.

    def charge(self, peer: str, amount: int, system: int) -> None:
        account = self._accounts.get(peer) or self._open(peer)
        account.serial = self._serial = self._serial + 1
        account.tasks += 1
        account.amount += amount
        account.system += system
        self._changed.add(peer)
        if self._budgeted and not self._refused:
            self.flush()

    def statement(self, peer: str) -> Statement:
        account = self._accounts.get(peer) or Account()
        totals = account.tasks, account.amount, account.serial
        return Statement(self._name, *totals, self._seal(peer, *totals))

    def recover(self, peer: str, shown: Statement) -> int:
        """Take back a statement that the node has kept. Returns the spending that had been lost."""
        tasks, amount, _ = self.total(peer)
        if shown.tasks <= tasks or not hmac.compare_digest(
            shown.seal, self._seal(peer, *shown[1:4])
        ):
            return 0
        account = self._accounts.get(peer) or self._open(peer)
        account.tasks, account.amount = shown.tasks, shown.amount
        account.serial = self._serial = max(self._serial, shown.serial)
        self._changed.add(peer)
        others = self._accounts.get(OTHERS)
        if others is None or shown.serial > others.serial:
            return shown.amount - amount
        others.tasks -= shown.tasks - tasks
        others.amount -= shown.amount - amount
        self._changed.add(OTHERS)
        return 0

    # The node's side.

    def accept(self, peer: str, stated: Statement) -> None:
        account = self._accounts.setdefault(peer, Account())
        behind = stated.tasks < account.tasks or stated.amount < account.amount
        # An account from format 1 names no ledger, and goes on unless the payer's is behind it.
        if stated.ledger != account.ledger and (account.ledger or behind):
            account.earlier_tasks += account.tasks
            account.earlier_amount += account.amount
        elif behind:
            return
        account.ledger, account.tasks, account.amount, account.serial, account.seal = stated
        self._changed.add(peer)

    def last_statement(self, peer: str) -> Statement:
        kept = self._accounts.get(peer) or Account()
        return Statement(kept.ledger, kept.tasks, kept.amount, kept.serial, kept.seal)

    # The disk.

    async def run(self) -> None:
        while True:
            await asyncio.sleep(SYNC_EVERY_S)
            self.flush()
            if self._unsynced:
                self._unsynced = False
                await asyncio.to_thread(self._file.sync)

    def flush(self) -> None:
        if self._file.current and not self._changed:
            return
        try:
            self._file.write(self._secret, [(p, self._accounts.get(p)) for p in self._changed])
        except (sqlite3.Error, OSError) as error:
            if not self._refused:
                log.warning("cannot write %s (%s); keeping it in memory", self._file.path, error)
            self._refused = True
        else:
            self._changed.clear()
            self._unsynced, self._refused = True, False

    def close(self) -> None:
        self.flush()
        self._file.close()

    def _read(self) -> tuple[bytes | None, dict[str, Account]]:
        path = self._file.path
        try:
            return self._file.read()
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) not in _DAMAGED:
                raise FogwalkError(f"cannot read the ledger {path} ({error})") from None
            if self._budgeted:
                raise FogwalkError(
                    f"the ledger {path} is damaged ({error}), so the budget left is unknown; "
                    "restore it, or move it away to start the budget afresh"
                ) from None
            report_damage(path, error)
            self._file = AccountsFile(path)
            return None, {}

    def _open(self, peer: str) -> Account:
        accounts = self._accounts
        if len(accounts) >= KEPT_ACCOUNTS:
            oldest = sorted(accounts.keys() - {OTHERS}, key=lambda name: accounts[name].serial)
            others = accounts.setdefault(OTHERS, Account())
            for name in oldest[: len(oldest) - KEPT_ACCOUNTS * 3 // 4]:
                old = accounts.pop(name)
                others.tasks += old.tasks
                others.amount += old.amount
                others.system += old.system
                others.serial = max(others.serial, old.serial)
                self._changed |= {name, OTHERS}
        return accounts.setdefault(peer, Account())

    def _seal(self, *facts: object) -> bytes:
        return hmac.digest(self._secret, repr(facts).encode(), "sha256")[:16]
