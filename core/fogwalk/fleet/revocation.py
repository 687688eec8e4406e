"""The certificates that a member no longer trusts. The set only grows, and survives restarts."""

import asyncio
import json
import logging
from collections.abc import Callable
from pathlib import Path

from fogwalk.fleet.credentials import Credentials, helper
from fogwalk.store.state import StateFile

log = logging.getLogger("fogwalk")


class Revocations:
    def __init__(self, credentials: Credentials, folder: Path, changed: Callable[[], None]) -> None:
        self.serials: set[int] = set()
        self._credentials, self._changed = credentials, changed
        self._file = StateFile(folder / "revoked.json")
        self._file.load(lambda saved: self.serials.update(int(s, 16) for s in saved["serials"]))
        self._latest = b""
        self._arrived = asyncio.Event()

    def hear(self, signed_list: bytes) -> None:
        if signed_list != self._latest and self._credentials.broker is not None:
            self._latest = signed_list
            self._arrived.set()

    async def run(self) -> None:
        """Check each list's signature, as not every broker keeps others off the topic."""
        while await self._arrived.wait():
            self._arrived.clear()
            signed_list = self._latest
            pipe = asyncio.subprocess.PIPE
            command = helper("verify", str(self._credentials.path))
            child = await asyncio.create_subprocess_exec(
                *command, stdin=pipe, stdout=pipe, stderr=pipe
            )
            serials, problem = await child.communicate(signed_list)
            if child.returncode:
                log.warning("ignored a revocation list: %s", problem.decode().strip()[-100:])
                if not self._arrived.is_set():
                    self._latest = b""  # The check itself may have failed, so hear it again.
            elif new := set(json.loads(serials)) - self.serials:
                self.serials |= new
                log.info("the revocation list grew to %d", len(self.serials))
                self._changed()
                self._file.save({"serials": sorted(f"{serial:x}" for serial in self.serials)})
