"""A member's life: connect to the emulator, play one role at a time, and leave nothing behind."""

import asyncio
import contextlib
import logging
import tempfile
from pathlib import Path
from typing import Any

import uvloop

from fogwalk import __version__
from fogwalk.config.names import host_and_port
from fogwalk.errors import FogwalkError
from fogwalk.fleet.credentials import Credentials
from fogwalk.runtime.logs import start_logging
from fogwalk.store.files import write_whole
from fogwalk_emulator.testbed.members import broker
from fogwalk_emulator.testbed.members.device import DeviceRole
from fogwalk_emulator.testbed.members.line import Line
from fogwalk_emulator.testbed.members.node import NodeRole
from fogwalk_emulator.testbed.members.seat import Seat

log = logging.getLogger("fogwalk")


class Member:
    def __init__(self, own: Credentials, workers: str | None) -> None:
        self._own, self._workers = own, workers
        self._stack = contextlib.AsyncExitStack()
        #: Whether an emulator has accepted this member.
        self.greeted = False

    async def serve(self) -> None:
        """Until the emulator closes the line."""
        host, port = host_and_port(self._own.emulator or "", "emulator")
        connecting = asyncio.get_running_loop().create_connection(
            lambda: Line(self._opened), host, port, ssl=self._own.client_context()
        )
        _, self._line = await asyncio.wait_for(connecting, 5)
        try:
            await self._line.closed.wait()
        finally:
            self._line.abort()
            await self._stop()

    def _opened(self, line: Line) -> None:
        if line.peer.role != "emulator":
            line.abort()
            return
        self._line = line
        line.handlers = {"hello": self._hello, "start": self._start, "stop": self._stop}

    async def _hello(self, watch: bool = False) -> str:
        self.greeted = True
        if watch:
            log.info("joined the emulator at %s", self._own.emulator)
            self._line.watch()
        return __version__

    async def _start(self, state: str | None, **orders: Any) -> Any:
        await self._stop()
        state = state or self._stack.enter_context(tempfile.TemporaryDirectory(prefix="fogwalk-"))
        seat = Seat(self._own, self._line, Path(state), self._stack)
        if self._own.role == "broker":
            return await broker.start(seat, **orders)
        if self._own.role == "device":
            return await DeviceRole(seat, **orders).start()
        if self._workers:
            orders["settings"]["workers"] = self._workers
        return await NodeRole(seat, **orders).start()

    async def _stop(self) -> None:
        await self._stack.aclose()


def run_launched(invitation: str, path: str) -> None:
    """The whole life of a member that the emulator started."""
    start_logging(logging.ERROR)
    write_whole(Path(path), invitation, private=True, durable=False)
    with contextlib.suppress(OSError, FogwalkError):
        uvloop.run(Member(Credentials.read(Path(path)), None).serve())
