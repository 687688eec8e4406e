"""Doing without the broker: given and remembered addresses, and the news that sessions carry."""

import asyncio
import logging
import time
from collections.abc import Callable
from pathlib import Path

from fogwalk.config.names import address_text
from fogwalk.dispatch.known import HEAD_START_S, Address, Place
from fogwalk.errors import FogwalkError
from fogwalk.fleet.revocation import Revocations
from fogwalk.offload.offloader import Offloader
from fogwalk.offload.session import Session
from fogwalk.store.state import StateFile
from fogwalk.wire import messages

_TRIES_AT_ONCE = 32
#: A first try is short, so that addresses that lead nowhere soon make way for the others.
_FIRST_TRY_S = 2.0
_SAVE_EVERY_S = 2.0
log = logging.getLogger("fogwalk")


class Finder:
    def __init__(
        self,
        offloader: Offloader,
        revocations: Revocations,
        folder: Path,
        hear: Callable[[str, bytes], None],
    ) -> None:
        """`hear` gets each advert that comes over a session, as it does those from the broker."""
        self._directory, self._sessions = offloader.directory, offloader.sessions
        self._known, self._revocations, self._hear = offloader.directory.known, revocations, hear
        self._file = StateFile(folder / "nodes.json")
        self._file.load(lambda saved: self._known.restore(saved["nodes"], time.monotonic()))
        self._sessions.on_open, self._sessions.on_news = self._on_open, self._on_news
        self._forget_revoked()

    async def run(self) -> None:
        tries: set[asyncio.Task[None]] = set()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_saved())
            while True:
                room = _TRIES_AT_ONCE - len(tries)
                for place, address in self._directory.to_try(room, time.monotonic()):
                    tries.add(task := group.create_task(self._try(place, address)))
                    task.add_done_callback(tries.discard)
                await asyncio.sleep(HEAD_START_S / 2)

    def save(self) -> None:
        if self._known.changed:
            self._file.save({"nodes": self._known.state()})

    def on_revocation(self) -> None:
        """End what the list has ended, and pass it on to the other nodes."""
        self._sessions.drop_revoked()
        self._forget_revoked()
        for session in self._sessions.open.values():
            session.send(messages.Revoked(self._revocations.signed))

    def _forget_revoked(self) -> None:
        for place in list(self._known.remembered.values()):
            if place.serial in self._revocations.serials:
                self._directory.forget(place.name)

    def _on_open(self, session: Session) -> None:
        assert session.peer is not None
        self._directory.answered(session.address, session.name)
        if self._revocations.signed:
            session.send(messages.Revoked(self._revocations.signed))

    def _on_news(self, session: Session, news: messages.Advert | messages.Revoked) -> None:
        assert session.peer is not None
        sender = f"node.{session.name}"
        if isinstance(news, messages.Revoked):
            self._revocations.hear(news.signed, sender)
        else:
            self._hear(sender, news.text)
            self._known.met(session.name, session.peer.serial)

    async def _keep_saved(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_EVERY_S)
            if self._known.changed:
                await asyncio.to_thread(self._file.save, {"nodes": self._known.state()})

    async def _try(self, place: Place, address: Address) -> None:
        try:
            async with asyncio.timeout(None if place.given else _FIRST_TRY_S + 2 * place.pause_s):
                peer = await self._sessions.visit(address)
        except (FogwalkError, TimeoutError) as error:
            problem = str(error) or "it does not answer"
            if place.given and problem != place.problem:
                log.warning("no node at %s: %s; trying again", address_text(*address), problem)
            self._directory.missed(place, problem, time.monotonic())
        else:
            self._directory.found(place, peer.name, time.monotonic())
