"""One worker, as the process that started it sees it."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from fogwalk.config import limits
from fogwalk.config.services import ServiceTable
from fogwalk.errors import FogwalkError
from fogwalk.runtime.alarm import Alarm
from fogwalk.wire import messages
from fogwalk.wire.transport import Framed
from fogwalk.workers.speed import MEASURE_S, SAMPLE_ROUNDS, Speed, usual_rate


class Failure(NamedTuple):
    code: str
    reason: str


class LaunchError(FogwalkError):
    """A worker did not start, or its service's `setup()` failed."""


class Reply(messages.Message):
    error: str | None = None
    compute_s: messages.Span = 0.0
    cpu_s: messages.Span = 0.0
    memory_bytes: int = 0


_REPLY = TypeAdapter(Reply)
#: The code for a worker that died before it began its task, which may then have another.
UNREAD = "unread"
#: A worker that is found killed this soon after it got a task was most likely killed while idle.
_NOTICE_S = 0.25


def orders(service: ServiceTable, speed: Speed, folder: str, *, paced: bool) -> list[str]:
    """The arguments that tell the worker's program what to be."""
    share = speed.share * service.threads if paced and speed.share else 0
    numbers = speed.rounds_per_cycle, share, speed.clock_hz, limits.PAYLOAD_BYTES
    return [service.function, folder, *map(str, numbers)]


def environment(service: ServiceTable) -> dict[str, str]:
    libraries = ("OMP", "OPENBLAS", "MKL")
    threads = {f"{library}_NUM_THREADS": str(service.threads) for library in libraries}
    return threads | {"PYTHONUNBUFFERED": "1"}


class Worker(Framed):
    def __init__(self, service: ServiceTable) -> None:
        super().__init__()
        self.service = service
        #: How long each step of its start took. Empty once that has been charged to a task.
        self.parts_s: dict[str, float] = {}
        self.warm = False
        self.memory_bytes = 0
        self.on_death: Callable[[], None] | None = None
        #: Whether SIGKILL from outside ended it, as `cause_of_death` finds.
        self.killed = False
        self._given_at = 0.0
        self._early: list[Reply] = []
        self._expecting: Callable[[Reply | Failure, bytes], None] | None = None
        self.wake_at, self._timeout_s = math.inf, 0.0
        self._alarm = Alarm(self)
        self._ending: asyncio.Task[None] | None = None
        self._death: Failure | None = None

    @property
    def alive(self) -> bool:
        return self.transport is not None

    def destroy(self) -> None:
        """End the process or container, without waiting."""
        raise NotImplementedError

    async def cause_of_death(self) -> str:
        """Wait until it is gone."""
        raise NotImplementedError

    async def set_up(self) -> None:
        try:
            for part in ("ready", "setup"):
                began = time.monotonic()
                reply = await self._next(self.service.setup_timeout_s)
                if problem := reply.reason if isinstance(reply, Failure) else reply.error:
                    step = "its worker did not start" if part == "ready" else "its set-up failed"
                    raise LaunchError(f"{step}: {problem}")
                assert isinstance(reply, Reply)
                self.parts_s[part], self.memory_bytes = time.monotonic() - began, reply.memory_bytes
        except BaseException:
            self.kill()
            raise

    async def answers(self) -> bool:
        self.write(b"")
        return isinstance(await self._next(1.0), Reply)

    async def rounds_per_s(self) -> float:
        """For a `burn` worker that does one round a cycle."""
        samples_s: list[float] = []
        while sum(samples_s) < 3 * MEASURE_S:  # It has to outlast the start of the pool.
            self.write(b"%d" % SAMPLE_ROUNDS)
            if isinstance(reply := await self._next(10.0), Failure):
                raise LaunchError(f"its speed could not be measured: {reply.reason}")
            samples_s.append(max(reply.cpu_s, 1e-4))
        return usual_rate(samples_s)

    def run(
        self, payload: bytes, cycles: float | None, done: Callable[[Reply | Failure, bytes], None]
    ) -> None:
        self._expect(done, self.service.timeout_s)
        self._given_at = time.monotonic()
        self.write(b"%r" % (cycles or 0), payload)

    def kill(self) -> None:
        self._take()
        self._alarm.stop()
        self.on_death = None
        self.abort()
        self.destroy()

    def tick(self, now: float) -> None:
        if now >= self.wake_at and (done := self._take()):
            self.kill()
            reason = f"it hung, and was killed after {self._timeout_s:g} s"
            done(Failure("service_error", reason), b"")

    def on_frame(self, header: bytes, payload: bytes) -> None:
        reply = messages.decode(_REPLY, header)
        if done := self._take():
            done(reply, payload)
        elif len(self._early) < 2:
            self._early.append(reply)

    def on_close(self, error: Exception | None) -> None:
        if self.on_death is not None:
            self.on_death()
        self._ending = asyncio.get_running_loop().create_task(self._end(error))
        ENDING.add(self._ending)
        self._ending.add_done_callback(ENDING.discard)

    async def _end(self, error: Exception | None) -> None:
        soon = time.monotonic() - self._given_at < _NOTICE_S
        if self.fault:
            self.destroy()
        cause = await self.cause_of_death()
        # A socket that closes with data unread resets its peer.
        code = (
            UNREAD
            if isinstance(error, ConnectionError) or (soon and self.killed)
            else "worker_died"
        )
        self._death = Failure(code, self.fault or f"the worker {cause}")
        self._alarm.stop()
        if done := self._take():
            done(self._death, b"")

    async def _next(self, timeout_s: float) -> Reply | Failure:
        if self._early:
            return self._early.pop(0)
        future: asyncio.Future[Reply | Failure] = asyncio.get_running_loop().create_future()
        self._expect(
            lambda reply, _: None if future.done() else future.set_result(reply), timeout_s
        )
        return self._death or await future

    def _expect(self, done: Callable[[Reply | Failure, bytes], None], timeout_s: float) -> None:
        self._expecting, self._timeout_s = done, timeout_s
        self.wake_at = time.monotonic() + timeout_s
        self._alarm.check()

    def _take(self) -> Callable[[Reply | Failure, bytes], Any] | None:
        done, self._expecting, self.wake_at = self._expecting, None, math.inf
        return done


#: Workers on their way out, which a daemon waits for when it stops.
ENDING: set[asyncio.Task[None]] = set()


async def all_gone() -> None:
    await asyncio.sleep(0.01)
    loop = asyncio.get_running_loop()
    if ours := [task for task in list(ENDING) if task.get_loop() is loop]:
        await asyncio.wait(ours, timeout=10)
