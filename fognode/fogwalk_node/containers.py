"""Workers as containers: no network, no capabilities, a read-only root, and a CPU quota.

A container lives only while its standard input is attached. When the node dies, the engine closes
that input, the worker's supervisor exits, and the engine removes the container.
"""

import asyncio
import contextlib
import functools
import logging
import os
import socket
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import docker
from docker.errors import DockerException, ImageNotFound, NotFound
from docker.types import DeviceRequest, LogConfig, Mount

from fogwalk.config.services import ServiceTable
from fogwalk.workers import program
from fogwalk.workers.channel import Channel, Reply
from fogwalk.workers.code import Code
from fogwalk.workers.speed import MEASURE_S, SAMPLE_ROUNDS, Speed, usual_rate
from fogwalk.workers.worker import Failure, LaunchError, Listener, Worker, environment, plan
from fogwalk_node.owners import OWNER_LABEL, RUN_LABEL, owner, sweep

DEFAULT_MEMORY_BYTES = 2**30
PROCESS_LIMIT = 256
#: The engine's header on each piece of a container's output: its stream and its length.
_PIECE = struct.Struct("!BxxxI")
#: The kernel's least quota. The period is as short as that allows, down to 5 ms, as the default
#: of 100 ms would let a short task run unthrottled.
_LEAST_QUOTA_US = 1000
_FOLDER = Path("/service")
#: The image need not have fogwalk, so the worker's program comes as names and texts of files.
_UNPACK = """
import os, sys
os.mkdir("/tmp/.fogwalk")
while sys.argv[1:]:
    with open("/tmp/.fogwalk/" + sys.argv.pop(1), "wb") as file:
        file.write(os.fsencode(sys.argv.pop(1)))
__file__ = "/tmp/.fogwalk/start.py"
with open(__file__) as file:
    start = file.read()
exec(start)
"""
log = logging.getLogger("fogwalk")


def confinement(service: ServiceTable, share: float | None) -> dict[str, Any]:
    memory_bytes = int(service.memory_bits / 8) if service.memory_bits else DEFAULT_MEMORY_BYTES
    options: dict[str, Any] = {
        "network_mode": "none",
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
        "read_only": True,
        "tmpfs": {"/tmp": "size=64m"},
        "mem_limit": memory_bytes,
        "memswap_limit": memory_bytes,
        "pids_limit": PROCESS_LIMIT + service.threads,
        "auto_remove": True,
        "log_config": LogConfig(type="none"),
    }
    if share is not None:
        cores = share * service.threads
        period_us = min(1_000_000, max(5000, round(_LEAST_QUOTA_US / cores) + 1))
        options |= {"cpu_period": period_us, "cpu_quota": round(cores * period_us)}
    if service.gpu:
        options["device_requests"] = [DeviceRequest(count=-1, capabilities=[["gpu"]])]
    return options


def _mounts(code: Code) -> list[Mount]:
    """The service's own mounts and, if it is a package, that package's folder for its data."""
    pairs = [mount.split(":") for mount in code.service.mounts]
    top = code.sources.get(code.module.partition(".")[0])
    if top is not None and top[0].name == "__init__.py":
        pairs.append([str(top[0].parent), str(_inside(code, top[0].parent))])
    return [Mount(to, str(code.folder / at), "bind", read_only=True) for at, to in pairs]


def _inside(code: Code, path: Path) -> Path:
    return _FOLDER / path.relative_to(code.roots[-1])


class _Attached(Channel):
    """The engine sends a container's two outputs as pieces of one stream."""

    def __init__(self, connected: socket.socket, printed: Callable[[bytes], None]) -> None:
        super().__init__(connected)
        #: Whether the container ended it.
        self.ended = False
        self._printed, self._header = printed, b""
        self._stream = self._left = 0

    def receive(self, most: int) -> bytes:
        while True:
            data = b""
            with contextlib.suppress(ConnectionError):
                data = self.socket.recv(min(most, self._left) or _PIECE.size - len(self._header))
            self.ended = not data
            if self._left or self.ended:
                break
            self._header += data
            if len(self._header) == _PIECE.size:
                (self._stream, self._left), self._header = _PIECE.unpack(self._header), b""
        self._left -= len(data)
        if self._stream == 1 or self.ended:
            return data
        self._printed(data)
        raise BlockingIOError


class ContainerWorker(Worker):
    def __init__(
        self, code: Code, engine: docker.APIClient, container: str, connected: socket.socket
    ) -> None:
        self._attached = _Attached(connected, self.printed)
        super().__init__(code, self._attached)
        self.container, self._engine = container, engine

    async def send_signal(self, name: str) -> None:
        engine = self._engine
        action = {"SIGSTOP": engine.pause, "SIGCONT": engine.unpause}.get(name)
        with contextlib.suppress(DockerException, OSError):
            await asyncio.to_thread(action or (lambda it: engine.kill(it, name)), self.container)

    async def remove(self) -> str:
        return await asyncio.to_thread(self._remove)

    def _remove(self) -> str:
        cause = "was stopped"
        try:
            if self._attached.ended:
                cause = self._autopsy()
            self._engine.remove_container(self.container, force=True)
        except DockerException:
            pass  # The engine is already removing it.
        except OSError:
            cause = "was lost with the Docker engine"
        return cause

    def _autopsy(self) -> str:
        """The container removes itself, so its end is read from the engine's events."""
        with contextlib.suppress(NotFound, OSError):
            self._engine.wait(self.container, timeout=2)
        until: Any = f"{time.time() + 0.1:.9f}"
        events: Any = self._engine.events(1, until, {"container": self.container}, decode=True)
        ends = {event["Action"]: event["Actor"]["Attributes"] for event in events}
        if "oom" in ends:
            return "ran out of memory; raise the service's `memory`"
        status = ends.get("die", {}).get("exitCode", "unknown")
        end = "was killed" if status == "137" else f"exited with status {status}"
        return f"{end} ({self.last_words:.300})" if self.last_words else end


class ContainerLauncher:
    def __init__(self, speed: Speed, image: str, *, measure: bool) -> None:
        """`measure`: time `burn` in the image, whose hash library may differ from the host's."""
        self._speed, self._image = speed, image
        self._unmeasured = measure and speed.share is not None
        self._measuring = asyncio.Lock()
        self._labels = {OWNER_LABEL: owner(), RUN_LABEL: os.environ.get("FOGWALK_RUN", "")}
        files = sorted(Path(program.__file__).parent.glob("*.py"))
        self._program = [text for file in files for text in (file.name, file.read_text("utf-8"))]
        self._warned: set[str] = set()

    @functools.cached_property
    def engine(self) -> docker.APIClient:
        engine = docker.from_env(max_pool_size=32, timeout=30).api
        if not engine.base_url.startswith(("http+docker://localhost", "http://")):
            raise LaunchError("Docker's context is on another machine; choose a local one")
        facts = engine.info()
        if self._speed.share and not facts.get("CpuCfsQuota"):
            way = "give rootless Docker the cpu controller, unset `clock`, or use processes"
            raise LaunchError(f"this engine enforces no CPU quota; {way}")
        for limit, what in (("MemoryLimit", "memory"), ("PidsLimit", "process")):
            if not facts.get(limit):
                log.warning("this engine does not enforce a worker's %s limit", what)
        sweep(engine)
        return engine

    def why_not_fork(self, code: Code) -> str:
        return "each worker has a container of its own"

    async def launch(self, code: Code, *, template: bool = False) -> Worker:
        if code.service.function == "fogwalk:burn":
            async with self._measuring:
                if self._unmeasured:
                    worker = await self._launch(code, Speed(1.0, 1.0, None))
                    self._speed = self._speed.at_rate(await _rounds_per_s(worker))
                    self._unmeasured = False
        return await self._launch(code, self._speed)

    async def _launch(self, code: Code, speed: Speed) -> Worker:
        image = code.service.image or self._image
        started = asyncio.get_running_loop().run_in_executor(None, self._start, code, image, speed)
        try:
            container, connected, parts_s = await asyncio.shield(started)
        except asyncio.CancelledError:
            # The thread runs on. Closing the input ends the container that it starts.
            started.add_done_callback(_discard)
            raise
        except ImageNotFound:
            hint = "build or pull it" if code.service.image else "build it with `make image`"
            raise LaunchError(f"the engine has no image {image}; {hint}") from None
        except (DockerException, OSError) as error:
            if said := getattr(error, "explanation", None):
                raise LaunchError(f"Docker refused the worker: {said}") from None
            self.__dict__.pop("engine", None)
            if "Permission denied" in str(error):
                problem = "may not use the Docker engine; add its user to the group `docker`"
                raise LaunchError(f"the node {problem}, or use rootless Docker") from None
            raise LaunchError(f"the Docker engine does not answer; start it ({error})") from None
        worker = ContainerWorker(code, self.engine, container, connected)
        worker.parts_s = parts_s
        sources = {
            name: (str(_inside(code, at)), text) for name, (at, text) in code.sources.items()
        }
        await worker.set_up(plan(code, speed, sources=sources, roots=[str(_FOLDER)]))
        return worker

    def _start(
        self, code: Code, image: str, speed: Speed
    ) -> tuple[str, socket.socket, dict[str, float]]:
        engine, began = self.engine, time.monotonic()
        made = engine.create_container(
            image,
            [*(["-IS"] if code.built_in else []), "-c", _UNPACK, *self._program],
            entrypoint=[code.service.interpreter or "python3"],
            user="65534:65534",
            stdin_open=True,
            working_dir=str(_FOLDER),
            environment=environment(code) | {"HOME": "/tmp"},
            labels=self._labels,
            host_config=engine.create_host_config(
                mounts=_mounts(code), **confinement(code.service, speed.share)
            ),
            use_config_proxy=False,
        )
        for warning in set(made.get("Warnings") or ()) - self._warned:
            log.warning("Docker: %s", warning)
            self._warned.add(warning)
        container, created_at = made["Id"], time.monotonic()
        try:
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            attached: Any = engine.attach_socket(container, streams)
            with contextlib.closing(attached._response):
                connected = socket.socket(fileno=os.dup(attached.fileno()))
            engine.start(container)
        except BaseException:
            with contextlib.suppress(DockerException, OSError):
                engine.remove_container(container, force=True)
            raise
        parts_s = {"create": created_at - began, "start": time.monotonic() - created_at}
        return container, connected, parts_s


def _discard(started: asyncio.Future[tuple[str, socket.socket, dict[str, float]]]) -> None:
    if not started.exception():
        started.result()[1].close()


async def _rounds_per_s(worker: Worker) -> float:
    """For a `burn` worker that does one round a cycle, which ends here."""
    samples_s: list[float] = []
    try:
        while sum(samples_s) < 3 * MEASURE_S:  # It has to outlast the start of the pool.
            sample = _Sample()
            worker.run(sample, b"", b"", SAMPLE_ROUNDS)
            if isinstance(outcome := await sample, Failure):
                raise LaunchError(f"its speed could not be measured: {outcome.reason}")
            samples_s.append(max(outcome.cpu_s, 1e-4))
    finally:
        worker.kill()
    return usual_rate(samples_s)


class _Sample(asyncio.Future[Reply | Failure], Listener):
    def ended(self, output: object, outcome: Reply | Failure) -> None:
        if not self.done():
            self.set_result(outcome)
