"""Bringing members up: the hub starts some itself, and waits for the others to join."""

import asyncio
import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from fogwalk import __version__
from fogwalk.config.names import host_and_port
from fogwalk.errors import FogwalkError
from fogwalk.fleet.authority import Authority, Fleet
from fogwalk.fleet.credentials import Credentials
from fogwalk.store.files import write_whole
from fogwalk_emulator.testbed.members.line import Line, LineLost
from fogwalk_emulator.testbed.members.member import run_launched
from fogwalk_emulator.testbed.plan import Plan

PORT = 7400
#: In a compose testbed, the volume on which members find their invitations.
INVITES = Path("/invites")
_START_S, _GOODBYE_S = 120, 2
Emit = Callable[..., None]


class Handle(Protocol):
    async def signal(self, name: str) -> None:
        """SIGKILL, SIGSTOP or SIGCONT."""


class _Process:
    """Forked from a parent that has already imported everything."""

    _context = multiprocessing.get_context("forkserver")
    _context.set_forkserver_preload(["fogwalk_emulator.testbed.members.preload"])

    def __init__(self, invitation: str, path: Path) -> None:
        self._process = self._context.Process(target=run_launched, args=(invitation, str(path)))
        self._process.start()

    async def signal(self, name: str) -> None:
        process = self._process
        if process.pid is not None and process.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, signal.Signals[name])
        while name == "SIGKILL" and process.is_alive():
            await asyncio.sleep(0.002)


class Launcher:
    def __init__(self, plan: Plan, emit: Emit) -> None:
        enrolled = Path(plan.enrolment) if plan.enrolment else None
        self._plan, self._emit, self._enrolled = plan, emit, enrolled
        self.authority = Authority()
        if enrolled is not None:
            with Fleet.opened(enrolled, create=True) as fleet:
                fleet.save()
            self.authority = fleet.authority
        self.handles: dict[str, Handle] = {}
        self._lines: dict[str, Line] = {}
        self._joined = asyncio.Event()
        self._invited: set[str] = set()
        self._dropped: set[str] = set()
        self._starting = asyncio.Semaphore(2 * (os.cpu_count() or 1))
        self._containers: Any = None

    def credentials(self, role: str, name: str) -> Credentials:
        path = Path(self._plan.folder) / f"{role}.{name}.invite"
        write_whole(path, self._invitation(role, name, None), private=True, durable=False)
        return Credentials.read(path)

    async def listen(self) -> None:
        plan = self._plan
        where = plan.listen or ("0" if plan.backend == "process" else f"0.0.0.0:{PORT}")
        host, port = host_and_port(where, "--listen", PORT)
        tls = self.credentials("emulator", "hub").server_context()
        try:
            loop = asyncio.get_running_loop()
            server = await loop.create_server(lambda: Line(self._opened), host, port, ssl=tls)
        except OSError as error:
            raise FogwalkError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        self.host = host
        reached_as = host if plan.backend == "process" else "emulator"
        self._address = f"{reached_as}:{server.sockets[0].getsockname()[1]}"
        if plan.backend == "docker":
            from fogwalk_emulator.testbed.engine import Containers

            self._containers = Containers(plan)

    def invite(self, role: str, name: str) -> None:
        """For a member that runs `fogwalk join` by itself."""
        if name in self._invited:
            return
        self._invited.add(name)
        path = (self._enrolled or INVITES) / f"{name}.invite"
        try:
            old = Credentials.read(path)
            good = (old.fleet, old.role, old.emulator) == (
                self.authority.fleet,
                role,
                self._address,
            )
        except FogwalkError:
            good = False
        if not good:
            write_whole(path, self._invitation(role, name, self._address), private=True)
        if self._enrolled:
            how = f"copy {path} to it, and run there: fogwalk join {path.name}"
            self._emit("say", text=f"Waiting for the {role} {name}. Unless it is enrolled, {how}")

    async def connect(self, role: str, name: str) -> Line | None:
        """None for an invited member that has dropped out and not come back."""
        if name in self._invited:
            return await self._await_invited(name)
        async with self._starting:
            self._lines.pop(name, None)
            invitation = self._invitation(role, name, self._address)
            if self._containers is None or role == "broker":
                path = Path(self._plan.folder) / f"{role}.{name}.invite"
                self.handles[name] = _Process(invitation, path)
            else:
                self.handles[name] = await self._containers.launch(role, invitation)
            if line := await self._line(name, _START_S):
                return line
        raise FogwalkError(f"the {role} {name} did not start within {_START_S} s")

    async def release(self, name: str) -> None:
        if handle := self.handles.pop(name, None):
            await handle.signal("SIGKILL")
            if line := self._lines.pop(name, None):
                line.transport.abort()
        elif line := self._lines.get(name):
            with contextlib.suppress(LineLost):
                await line.call("stop")

    def drop(self, name: str) -> None:
        self._dropped.add(name)

    async def close(self) -> None:
        await asyncio.gather(*map(self.release, list(self.handles)))
        for line in self._lines.values():
            line.transport.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GOODBYE_S):
                for line in list(self._lines.values()):
                    await line.closed.wait()

    async def _await_invited(self, name: str) -> Line | None:
        line = await self._line(name, 0 if name in self._dropped else self._plan.wait_s)
        if line is None and name not in self._dropped:
            raise FogwalkError(f"{name} did not join within {self._plan.wait_s:g} s; see --wait")
        if line is not None:
            if (version := await line.call("hello")) != __version__:
                raise FogwalkError(f"{name} runs fogwalk {version}; install {__version__} there")
            trips_s = []
            for _ in range(9):
                began = time.monotonic()
                await line.call("hello")
                trips_s.append(time.monotonic() - began)
            if self._enrolled:
                self._emit("external", name=name, round_trip_s=sorted(trips_s)[4])
        return line

    async def _line(self, name: str, timeout_s: float) -> Line | None:
        until = time.monotonic() + timeout_s
        while (line := self._lines.get(name)) is None or line.closed.is_set():
            self._joined.clear()
            try:
                async with asyncio.timeout(until - time.monotonic()):
                    await self._joined.wait()
            except TimeoutError:
                return None
        return line

    def _opened(self, line: Line) -> None:
        name = line.peer.name
        if old := self._lines.get(name):
            old.transport.abort()
        self._lines[name] = line
        if name not in self.handles and (self._enrolled or self._plan.backend == "compose"):
            line.watch()
            line.tell("hello", watch=True)
        self._joined.set()

    def _invitation(self, role: str, name: str, emulator: str | None) -> str:
        return self.authority.invite(role, name, broker="the emulator's", emulator=emulator)[0]
