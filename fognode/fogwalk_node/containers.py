"""Workers as containers: no network, no capabilities, a read-only root, and a CPU quota.

A container lives only while its standard input is attached. When the node dies, the engine closes
that input, the worker exits, and the engine removes the container.
"""

import asyncio
import contextlib
import functools
import logging
import os
import socket
import struct
import sys
import time
from pathlib import Path
from typing import Any

import docker
import psutil
from docker.errors import DockerException, ImageNotFound, NotFound
from docker.types import DeviceRequest, LogConfig, Mount

from fogwalk.config.services import BUILT_IN, ServiceTable
from fogwalk.workers import LaunchError, Speed, Worker, program
from fogwalk.workers.worker import environment, orders

OWNER_LABEL, RUN_LABEL = "fogwalk.owner", "fogwalk.run"
DEFAULT_MEMORY_BYTES = 2**30
PROCESS_LIMIT = 256
#: The engine's header on each piece of a container's output: its stream and its length.
_PIECE = struct.Struct("!BxxxI")
#: The kernel's least quota. The period is as short as that allows, down to 5 ms, as the default
#: of 100 ms would let a short task run unthrottled.
_LEAST_QUOTA_US = 1000
log = logging.getLogger("fogwalk")


def owner() -> str:
    """Names this process for good: an id alone may be reused."""
    return f"{socket.gethostname()}/{os.getpid()}/{psutil.Process().create_time():.0f}"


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


def _mounts(service: ServiceTable) -> tuple[list[Mount], ServiceTable]:
    """The service's own mounts, and its module alone if that is here and not in the image."""
    folder = Path(service.folder).absolute()
    pairs = [mount.split(":") for mount in service.mounts]
    source, _, name = service.function.rpartition(":")
    top = source.partition(".")[0]
    places = [source] if source.endswith(".py") else [f"{top}.py", top]
    code = next((folder / place for place in places if (folder / place).exists()), None)
    if code is not None and service not in BUILT_IN.values():
        pairs.append([str(code), f"/service/{code.name}"])
        if source.endswith(".py"):
            service = service.model_copy(update={"function": f"{code.name}:{name}"})
    return [Mount(to, str(folder / at), "bind", read_only=True) for at, to in pairs], service


class ContainerWorker(Worker):
    def __init__(self, service: ServiceTable, engine: docker.APIClient, container: str) -> None:
        super().__init__(service)
        self.container = container
        self._engine, self._born_at = engine, int(time.time()) - 1
        self._piece_header = bytearray()
        self._stream = self._left = 0
        self._last_words = b""
        self._destroyed = False

    def feed(self, data: memoryview) -> None:
        while data:
            if not self._left:
                missing = _PIECE.size - len(self._piece_header)
                self._piece_header += data[:missing]
                data = data[missing:]
                if len(self._piece_header) == _PIECE.size:
                    self._stream, self._left = _PIECE.unpack(self._piece_header)
                    self._piece_header.clear()
                continue
            piece, data = data[: self._left], data[self._left :]
            self._left -= len(piece)
            if self._stream == 1:
                super().feed(piece)
            else:
                self._last_words = bytes(piece[-300:])
                sys.stderr.write(str(piece, errors="replace"))

    def destroy(self) -> None:
        self._destroyed = True

    async def cause_of_death(self) -> str:
        return await asyncio.to_thread(self._remove)

    def _remove(self) -> str:
        cause = "was stopped"
        try:
            if not self._destroyed:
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
        events: Any = self._engine.events(
            self._born_at, until, {"container": self.container}, decode=True
        )
        ends = {event["Action"]: event["Actor"]["Attributes"] for event in events}
        if "oom" in ends:
            return "ran out of memory; raise the service's `memory`"
        status = ends.get("die", {}).get("exitCode", "unknown")
        said = self._last_words.decode(errors="replace").strip()
        self.killed = status == "137"
        end = "was killed" if self.killed else f"exited with status {status}"
        return f"{end} ({said})" if said else end


class ContainerLauncher:
    def __init__(self, speed: Speed, image: str, *, measure: bool) -> None:
        """`measure`: time `burn` in the image, whose hash library may differ from the host's."""
        self.speed, self._image = speed, image
        self._unmeasured = measure and speed.share is not None
        self._labels = {OWNER_LABEL: owner(), RUN_LABEL: os.environ.get("FOGWALK_RUN", "")}
        self._source = Path(program.__file__).read_text()
        self._warned: set[str] = set()

    @functools.cached_property
    def engine(self) -> docker.APIClient:
        engine = docker.from_env(max_pool_size=32, timeout=30).api
        facts = engine.info()
        if self.speed.share and not facts.get("CpuCfsQuota"):
            raise LaunchError("this engine enforces no CPU quota; unset `clock`, or use processes")
        for limit, what in (("MemoryLimit", "memory"), ("PidsLimit", "process")):
            if not facts.get(limit):
                log.warning("this engine does not enforce a worker's %s limit", what)
        sweep(engine)
        return engine

    async def launch(self, service: ServiceTable) -> Worker:
        if self._unmeasured and service == BUILT_IN["burn"]:
            worker = await self._launch(service, Speed(1.0, 1.0, None))
            try:
                self.speed = self.speed.at_rate(await worker.rounds_per_s())
            finally:
                worker.kill()
            self._unmeasured = False
        return await self._launch(service, self.speed)

    async def _launch(self, service: ServiceTable, speed: Speed) -> Worker:
        loop, image = asyncio.get_running_loop(), service.image or self._image
        started = loop.run_in_executor(None, self._start, service, image, speed)
        try:
            worker, plain = await asyncio.shield(started)
        except asyncio.CancelledError:
            # The thread runs on. Closing the input ends the container that it starts.
            started.add_done_callback(_discard)
            raise
        except ImageNotFound:
            hint = "build or pull it" if service.image else "build it with `make image`"
            raise LaunchError(f"the engine has no image {image}; {hint}") from None
        except (DockerException, OSError) as error:
            if said := getattr(error, "explanation", None):
                raise LaunchError(f"Docker refused the worker: {said}") from None
            self.__dict__.pop("engine", None)
            raise LaunchError(f"the Docker engine does not answer; start it ({error})") from None
        await loop.connect_accepted_socket(lambda: worker, plain)
        await worker.set_up()
        return worker

    def signal_all(self, name: str) -> None:
        mine = {"label": f"{OWNER_LABEL}={self._labels[OWNER_LABEL]}"}
        for container in self.engine.containers(filters=mine):
            with contextlib.suppress(DockerException):
                self.engine.kill(container["Id"], name)

    def _start(
        self, service: ServiceTable, image: str, speed: Speed
    ) -> tuple[ContainerWorker, socket.socket]:
        engine, began = self.engine, time.monotonic()
        mounts, inside = _mounts(service)
        flags = ["-IS"] if service in BUILT_IN.values() else []
        made = engine.create_container(
            image,
            [*flags, "-c", self._source, *orders(inside, speed, "/service", paced=False)],
            entrypoint=[service.interpreter or "python3"],
            user="65534:65534",
            stdin_open=True,
            environment=environment(service) | {"HOME": "/tmp"},
            labels=self._labels,
            host_config=engine.create_host_config(
                mounts=mounts, **confinement(service, speed.share)
            ),
            use_config_proxy=False,
        )
        for warning in set(made.get("Warnings") or ()) - self._warned:
            log.warning("Docker: %s", warning)
            self._warned.add(warning)
        worker = ContainerWorker(service, engine, made["Id"])
        worker.parts_s["create"], began = time.monotonic() - began, time.monotonic()
        try:
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            attached: Any = engine.attach_socket(worker.container, streams)
            with contextlib.closing(attached._response):
                plain = socket.socket(fileno=os.dup(attached.fileno()))
            engine.start(worker.container)
        except BaseException:
            with contextlib.suppress(DockerException, OSError):
                engine.remove_container(worker.container, force=True)
            raise
        worker.parts_s["start"] = time.monotonic() - began
        return worker, plain


def _discard(started: asyncio.Future[tuple[ContainerWorker, socket.socket]]) -> None:
    if not started.exception():
        started.result()[1].close()


def sweep(engine: docker.APIClient) -> int:
    """Remove the containers of this host's dead owners: one killed between create and start."""
    removed = 0
    for container in engine.containers(all=True, filters={"label": OWNER_LABEL}):
        if is_dead(container["Labels"][OWNER_LABEL]):
            with contextlib.suppress(DockerException):
                engine.remove_container(container["Id"], force=True)
                removed += 1
    return removed


def is_dead(named: str) -> bool:
    try:
        host, pid, born = named.rsplit("/", 2)
        if host != socket.gethostname():
            return False
        process = psutil.Process(int(pid))
        return (
            process.status() == psutil.STATUS_ZOMBIE or abs(process.create_time() - int(born)) > 2
        )
    except (ValueError, psutil.AccessDenied):
        return False
    except psutil.NoSuchProcess:
        return True
