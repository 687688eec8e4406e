"""A member's life: connect to the hub, run one daemon at a time, and leave nothing behind."""

import asyncio
import contextlib
import hashlib
import logging
import socket
import tempfile
from pathlib import Path
from typing import Any

import uvloop

from fogwalk import __version__
from fogwalk.config import plugins, units
from fogwalk.config.names import host_and_port
from fogwalk.config.schema import validated
from fogwalk.errors import BadInput, FogwalkError
from fogwalk.fleet.credentials import Credentials
from fogwalk.runtime import daemon
from fogwalk.runtime.logs import start_logging
from fogwalk.store.files import write_whole
from fogwalk.workers.speed import measure_rounds_per_s
from fogwalk_agent import Agent, AgentSettings
from fogwalk_emulator.testbed.members.device import DeviceMember
from fogwalk_emulator.testbed.members.line import Line
from fogwalk_emulator.testbed.members.node import NodeMember
from fogwalk_emulator.world.workload import Kind
from fogwalk_node import NodeSettings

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
        async with asyncio.timeout(5):
            _, self._line = await asyncio.get_running_loop().create_connection(
                lambda: Line(self._opened), host, port, ssl=self._own.client_context()
            )
        try:
            await self._line.closed.wait()
        finally:
            self._line.transport.abort()
            await self._stop()

    def _opened(self, line: Line) -> None:
        if line.peer.role != "emulator":
            line.transport.abort()
            return
        self._line = line
        line.handlers = {"hello": self._hello, "start": self._start, "stop": self._stop}

    async def _hello(self, watch: bool = False) -> str:
        self.greeted = True
        if watch:
            log.info("joined the emulator at %s", self._own.emulator)
            self._line.watch()
        return __version__

    async def _start(self, state: str | None, **given: Any) -> Any:
        await self._stop()
        own, stack = self._own, self._stack
        folder = Path(state or stack.enter_context(tempfile.TemporaryDirectory(prefix="fogwalk-")))
        if own.role == "broker":
            return await _start_broker(stack, folder, **given)
        # Measuring a slow machine takes a while, and the hub must hear from it meanwhile.
        settings = await asyncio.to_thread(_fitted, given.pop("settings"), given.pop("digests"))
        settings["invite"] = str(own.path)
        given["kinds"] = [Kind(**kind) for kind in given["kinds"]]
        if own.role == "device":
            agent = Agent(validated(AgentSettings, settings, own.name), state=folder)
            return await DeviceMember(agent, self._line, **given).start(stack)
        settings["workers"] = self._workers or settings["workers"]
        node = validated(NodeSettings, settings, own.name)
        return await NodeMember(node, folder, self._line, **given).start(stack)

    async def _stop(self) -> None:
        await self._stack.aclose()


def run_launched(invitation: str, path: str) -> None:
    """The whole life of a member that the emulator started."""
    start_logging(logging.ERROR)
    write_whole(Path(path), invitation, private=True, durable=False)
    with contextlib.suppress(OSError, FogwalkError):
        uvloop.run(Member(Credentials.read(Path(path)), None).serve())


def _fitted(settings: dict[str, Any], digests: dict[str, str]) -> dict[str, Any]:
    """The hub's settings, fitted to this machine."""
    for kind, digest in digests.items():
        settings[kind] = _found(settings[kind], digest)
    for service in settings["services"].values():
        if isinstance(service, dict) and not Path(service["folder"]).is_dir():
            service["folder"] = "."
    if settings.pop("external"):
        # A cycle is the same work on every machine, so a slower one cannot keep the clock.
        rate = measure_rounds_per_s()
        core_hz = units.hertz(settings["core"]) * rate / settings["burn_rate"]
        clock_hz = min(core_hz, units.hertz(settings["clock"]))
        settings |= {"burn_rate": rate, "core": f"{core_hz} Hz", "clock": f"{clock_hz} Hz"}
    return settings


def _found(spec: str, digest: str) -> str:
    """No code travels: another machine needs its own copy of a plug-in's file."""
    file = plugins.file_of(spec)
    if file is None:
        return spec
    for path in (Path(file), Path(Path(file).name)):
        with contextlib.suppress(OSError):
            if hashlib.sha256(path.read_bytes()).hexdigest() == digest:
                return spec.replace(file, str(path.absolute()), 1)
    raise BadInput(f"copy the emulator's {Path(file).name} into {Path.cwd()}")


async def _start_broker(
    stack: contextlib.AsyncExitStack, state: Path, port: int, mosquitto: bool
) -> int:
    """The embedded one beside the hub, or Mosquitto in a container."""
    if not mosquitto:
        from fogwalk.fleet.embedded_broker import embedded_broker, free_port

        port = port or free_port()
        await stack.enter_async_context(embedded_broker(port))
        return port
    from fogwalk.fleet.mosquitto import program

    # Only the testbed's own networks reach this container.
    lines = ["listener 1883", "allow_anonymous true", "set_tcp_nodelay true", "user root"]
    (path := state / "mosquitto.conf").write_text("\n".join([*lines, "log_type error\n"]))
    child = await asyncio.create_subprocess_exec(program(), "-c", str(path))
    stack.push_async_callback(daemon.end_child, child)
    while child.returncode is None:
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", 1883)):
                return 1883
        await asyncio.sleep(0.01)
    raise FogwalkError(f"Mosquitto exited with status {child.returncode}")
