"""Finding nodes without the broker: it tries given and remembered addresses, and keeps the file."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from fogwalk.config.names import address_text
from fogwalk.dispatch.directory import Directory
from fogwalk.dispatch.known import HEAD_START_S, Address, Place
from fogwalk.errors import FogwalkError
from fogwalk.fleet.credentials import Peer
from fogwalk.store.state import StateFile

_TRIES_AT_ONCE = 16
_SAVE_EVERY_S = 2.0
log = logging.getLogger("fogwalk")


class Finder:
    def __init__(
        self, directory: Directory, folder: Path, visit: Callable[[Address], Awaitable[Peer]]
    ) -> None:
        """`visit` opens a session to an address, over which the node then sends its advert."""
        self._directory, self._known, self._visit = directory, directory.known, visit
        self._file = StateFile(folder / "nodes.json")
        self._file.load(lambda saved: self._known.restore(saved["nodes"], time.monotonic()))

    async def run(self) -> None:
        tries: set[asyncio.Task[None]] = set()
        async with asyncio.TaskGroup() as group:
            while True:
                room = _TRIES_AT_ONCE - len(tries)
                for place, address in self._directory.to_try(room, time.monotonic()):
                    tries.add(task := group.create_task(self._try(place, address)))
                    task.add_done_callback(tries.discard)
                await asyncio.sleep(HEAD_START_S)

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_EVERY_S)
            if self._known.changed:
                await asyncio.to_thread(self._file.save, {"nodes": self._known.state()})

    def save(self) -> None:
        if self._known.changed:
            self._file.save({"nodes": self._known.state()})

    async def _try(self, place: Place, address: Address) -> None:
        try:
            peer = await self._visit(address)
        except (FogwalkError, OSError) as error:
            problem = str(error) or "it does not answer"
            if place.given and problem != place.problem:
                log.warning("no node at %s (%s); trying again", address_text(*address), problem)
            self._directory.missed(place, problem, time.monotonic())
        else:
            self._directory.found(place, peer.name, time.monotonic())
