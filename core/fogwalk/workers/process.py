"""Workers as child processes. They need no privilege, and pace themselves to their share."""

import asyncio
import contextlib
import os
import resource
import signal
import socket
import subprocess
import sys
import time

from fogwalk.config.services import BUILT_IN, ServiceTable
from fogwalk.wire import frames
from fogwalk.workers import program
from fogwalk.workers.speed import Speed
from fogwalk.workers.worker import LaunchError, Worker, environment, orders


class ProcessWorker(Worker):
    def __init__(self, service: ServiceTable, process: subprocess.Popen[bytes]) -> None:
        super().__init__(service)
        self.process = process

    def destroy(self) -> None:
        # Until it is waited for, the process keeps its group's id from being reused.
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)

    async def cause_of_death(self) -> str:
        await asyncio.sleep(0.002)
        self.destroy()
        while (status := self.process.poll()) is None:
            await asyncio.sleep(0.005)
        if status >= 0:
            return f"exited with status {status}"
        self.killed = status == -signal.SIGKILL
        hint = " (out of memory, or by hand)" if self.killed else ""
        return f"was killed by signal {-status}, {signal.strsignal(-status)}{hint}"


class ProcessLauncher:
    def __init__(self, speed: Speed) -> None:
        self._speed = speed

    async def launch(self, service: ServiceTable) -> Worker:
        began = time.monotonic()
        # Built-in services need no installed package, and start faster without looking for any.
        flags = ["-IS"] if service in BUILT_IN.values() else []
        folder = os.path.abspath(service.folder)
        arguments = orders(service, self._speed, folder, paced=True)
        command = [service.interpreter or sys.executable, *flags, program.__file__, *arguments]
        ours, theirs = socket.socketpair()
        with theirs:
            frames.widen(ours)
            frames.widen(theirs)
            try:
                process = subprocess.Popen(
                    command,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    env=os.environ | environment(service),
                    start_new_session=True,
                )
            except OSError as error:
                ours.close()
                raise LaunchError(f"cannot run {command[0]}: {error.strerror}") from None
        worker = ProcessWorker(service, process)
        worker.parts_s["start"] = time.monotonic() - began
        try:
            _limit_memory(process.pid, service)
            await asyncio.get_running_loop().create_unix_connection(lambda: worker, sock=ours)
        except BaseException:
            worker.kill()
            raise
        await worker.set_up()
        return worker


def _limit_memory(pid: int, service: ServiceTable) -> None:
    if service.memory_bits is None:
        return
    if sys.platform != "linux":
        raise LaunchError("this system cannot limit a process's memory; use container workers")
    resource.prlimit(pid, resource.RLIMIT_DATA, (int(service.memory_bits / 8),) * 2)
