"""Workers as processes. They need no privilege, and pace themselves to their share."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from fogwalk.workers import program
from fogwalk.workers.channel import Channel
from fogwalk.workers.code import Code
from fogwalk.workers.hidden import hidden_from
from fogwalk.workers.program import protocol
from fogwalk.workers.speed import Speed
from fogwalk.workers.worker import LaunchError, Worker, environment, plan

_START = str(Path(program.__file__).with_name("start.py"))
#: Room for a typical payload, so that it crosses in one write.
_SOCKET_BYTES = 2**20
_PIPE_BYTES = 2**16
#: How long a supervisor has to end its worker, before the daemon does.
_SUPERVISOR_S = 2.0
#: About what a forked worker and its supervisor own before their first task.
_FORKED_BYTES = 4 * 2**20


class ProcessWorker(Worker):
    def __init__(self, code: Code, connection: socket.socket, log: int, tally: int) -> None:
        super().__init__(code, Channel(connection))
        self.pid = 0
        #: None for a forked worker, whose supervisor is its template's child.
        self.supervisor: subprocess.Popen[bytes] | None = None
        self._log, self._tally, self._counted = log, tally, 0
        self._status: int | None = None
        self._gone = asyncio.Event()
        asyncio.get_running_loop().add_reader(log, self._read_log)

    async def fork(self) -> "ProcessWorker":
        """For a template."""
        with _connected(self.code) as (worker, theirs):
            order = protocol.ORDER.pack(protocol.FORK, 0, 0, 0.0)
            socket.send_fds(self.channel.socket, [order], theirs)
        worker.greeted(await worker.greeting("start", "its worker did not start"))
        worker.memory_bytes = _FORKED_BYTES
        return worker

    def greeted(self, process_id: str) -> None:
        self.pid = int(process_id)

    def note_memory(self, resident_bytes: int) -> None:
        if self.supervisor is not None:
            self.memory_bytes = resident_bytes

    def measure(self) -> None:
        """A forked worker counts only what it does not share. This takes milliseconds."""
        if self.supervisor is None:
            with contextlib.suppress(OSError), open(f"/proc/{self.pid}/smaps_rollup") as file:
                own_kib = sum(int(line.split()[1]) for line in file if line.startswith("Private_"))
                self.memory_bytes = max(_FORKED_BYTES, 1024 * own_kib)

    def begun(self) -> int:
        return self._counted

    async def send_signal(self, name: str) -> None:
        self._signal(signal.Signals[name])

    async def remove(self) -> str:
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SUPERVISOR_S):
                    await self._gone.wait()
            if not self._gone.is_set():
                self._signal(signal.SIGKILL)
                if self.supervisor is not None:
                    self.supervisor.kill()
            self._counted = os.lseek(self._tally, 0, os.SEEK_CUR)
        finally:
            asyncio.get_running_loop().remove_reader(self._log)
            os.close(self._log)
            os.close(self._tally)
        status = self._status
        if self.supervisor is not None:
            own = await asyncio.to_thread(self.supervisor.wait)
            status = own if status is None else status
        if status is None:
            return "was killed"
        if status >= 0:
            said = f" ({self.last_words:.300})" if self.last_words and not self.pid else ""
            return f"exited with status {status}{said}"
        hint = " (out of memory, or by hand)" if status == -signal.SIGKILL else ""
        return f"was killed by signal {-status}, {signal.strsignal(-status)}{hint}"

    def _signal(self, number: int) -> None:
        if self.pid and not self._gone.is_set():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def _read_log(self) -> None:
        self.printed(data := os.read(self._log, _PIPE_BYTES))
        status = os.pread(self._tally, 8, 0)
        if data and not status:
            return
        asyncio.get_running_loop().remove_reader(self._log)
        self._gone.set()
        if status:
            self._status = int(status) if status.lstrip(b"-").isdigit() else None
            # A process that left the worker's group may still hold the connection.
            with contextlib.suppress(OSError):
                self.channel.socket.shutdown(socket.SHUT_RD)


@contextlib.contextmanager
def _connected(code: Code) -> Iterator[tuple[ProcessWorker, tuple[int, int, int]]]:
    """A worker that has no process yet, and the connection, log and tally to give to that."""
    try:
        with contextlib.ExitStack() as always, contextlib.ExitStack() as on_error:
            ours, theirs = socket.socketpair()
            on_error.enter_context(ours)
            always.enter_context(theirs)
            log, their_log = os.pipe()
            on_error.callback(os.close, log)
            always.callback(os.close, their_log)
            tally = _empty_file()
            for end in (ours, theirs):
                with contextlib.suppress(OSError):
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
            on_error.pop_all()
            worker = ProcessWorker(code, ours, log, tally)
            on_error.callback(worker.kill)
            yield worker, (theirs.fileno(), their_log, tally)
            on_error.pop_all()
    except OSError as error:
        about = f" {error.filename}" if error.filename else " its worker"
        raise LaunchError(f"cannot start{about}: {error.strerror}") from None


def _empty_file() -> int:
    if sys.platform == "linux":
        return os.memfd_create("tally")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class ProcessLauncher:
    def __init__(self, speed: Speed, *secrets: Path) -> None:
        """`secrets` are files and folders of fogwalk's that are not in its usual places."""
        self._speed, self._secrets = speed, secrets

    def why_not_fork(self, code: Code) -> str:
        if sys.platform != "linux":
            return "only Linux can fork it safely"
        return "it uses a GPU" if code.service.gpu else ""

    async def launch(self, code: Code, *, template: bool = False) -> Worker:
        service, began = code.service, time.monotonic()
        if service.memory_bits and sys.platform != "linux":
            raise LaunchError("this system cannot limit a process's memory; use container workers")
        if not code.built_in and not code.folder.is_dir():
            raise LaunchError(f"its folder {code.folder} does not exist")
        confined = service.confine and not code.built_in
        hidden = hidden_from(code, self._secrets) if confined and sys.platform == "linux" else {}
        # Built-in services need no installed package, and start faster without looking for any.
        flags = ["-IS"] if code.built_in else []
        with _connected(code) as (worker, (connection, log, tally)):
            worker.supervisor = subprocess.Popen(
                [_interpreter(code), *flags, _START, str(tally)],
                stdin=connection,
                stdout=connection,
                stderr=log,
                pass_fds=[tally],
                cwd="/" if code.built_in else code.folder,
                env=os.environ | _python_path() | environment(code),
                start_new_session=True,
            )
        worker.parts_s["start"] = time.monotonic() - began
        orders = plan(
            code,
            self._speed,
            share=(self._speed.share or 0.0) * service.threads,
            memory_bytes=int((service.memory_bits or 0) / 8),
            template=template,
            hidden=hidden,
        )
        await worker.set_up(orders)
        if confined and not hidden:
            worker.not_confined = "only Linux can confine a process"
        return worker


def _interpreter(code: Code) -> str:
    named = code.service.interpreter or sys.executable
    return os.path.abspath(named) if "/" in named else named


def _python_path() -> dict[str, str]:
    """As the daemon understood it, since a worker starts in another folder."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, entries))} if any(entries) else {}
