"""The certificates that a member no longer trusts. The set only grows, and survives restarts.

A list may come from the broker or from any peer, so each one's signature is checked.
"""

import asyncio
import hashlib
import json
import logging
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fogwalk.config import limits
from fogwalk.fleet.credentials import Credentials, helper, helper_problem
from fogwalk.store.state import StateFile

log = logging.getLogger("fogwalk")


class Revocations:
    def __init__(self, credentials: Credentials, folder: Path, changed: Callable[[], None]) -> None:
        """`changed` is called when there are more serials, or a new list to pass on."""
        self.serials: set[int] = set()
        #: The latest list as the authority signed it; empty while no one is revoked.
        self.signed = b""
        self._credentials, self._changed = credentials, changed
        self._file = StateFile(folder / "revoked.json")
        self._file.load(self._restore)
        #: One list for each sender, so that none can push out another's.
        self._waiting: dict[str, bytes] = {}
        #: Digests. A check starts a process, and every peer repeats its list at every meeting.
        self._checked: deque[bytes] = deque(maxlen=limits.SESSIONS)
        self._arrived = asyncio.Event()

    def hear(self, signed_list: bytes, sender: str = "the broker") -> None:
        news = signed_list != self.signed and 0 < len(signed_list) <= limits.SCAN_BYTES
        if news and self._credentials.broker is not None:
            self._waiting[sender] = signed_list
            self._arrived.set()

    async def run(self) -> None:
        while await self._arrived.wait():
            self._arrived.clear()
            while self._waiting:
                sender = next(iter(self._waiting))
                await self._check(self._waiting.pop(sender), sender)

    async def _check(self, signed_list: bytes, sender: str) -> None:
        if (digest := hashlib.sha256(signed_list).digest()) in self._checked:
            return
        pipe, command = asyncio.subprocess.PIPE, helper("verify", str(self._credentials.path))
        child = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=pipe)
        answer, complaint = await child.communicate(signed_list)
        if child.returncode:
            problem = helper_problem(child.returncode, complaint)
            log.warning("could not check a revocation list from %s: %s", sender, problem)
            return
        self._checked.append(digest)
        if (found := json.loads(answer)) is None:
            log.warning("ignored a revocation list from %s: not signed by this fleet", sender)
            return
        listed = set(found["serials"])
        if listed - self.serials or (listed and listed == self.serials and not self.signed):
            self.serials |= listed
            self.signed = found["signed"].encode()
            log.info("the revocation list grew to %d", len(self.serials))
            self._changed()
            serials = sorted(f"{serial:x}" for serial in self.serials)
            self._file.save({"serials": serials, "signed": found["signed"]})

    def _restore(self, saved: dict[str, Any]) -> None:
        self.serials.update(int(serial, 16) for serial in saved["serials"])
        self.signed = saved.get("signed", "").encode()
