"""One worker, as the daemon that started it sees it."""

import asyncio
import logging
import marshal
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from fogwalk.config import limits
from fogwalk.errors import FogwalkError, plain
from fogwalk.flow.payload import Buffer, Payload, drop
from fogwalk.runtime.alarm import Alarm
from fogwalk.workers.channel import Channel, Reply
from fogwalk.workers.code import Code
from fogwalk.workers.program import protocol
from fogwalk.workers.speed import Speed

#: A cancelled task has this long to end, as a new worker usually costs more than that.
GRACE_S = 0.25
_LINE_BYTES = 4096
log = logging.getLogger("fogwalk")


class Failure(NamedTuple):
    code: str
    reason: str


class LaunchError(FogwalkError):
    """A worker did not start, or its service's `setup()` failed."""


class Listener:
    """Whoever gave a worker its task. `freed` comes before `ended`, unless the output is large."""

    def yielded(self, item: bytes | Payload, resume: Callable[[], None]) -> None:
        drop(item)
        resume()

    def ended(self, output: bytes | Payload, outcome: Reply | Failure) -> None:
        raise NotImplementedError

    def freed(self) -> None:
        """The worker is done with the task, and may be dead."""


def plan(code: Code, speed: Speed, **changes: Any) -> dict[str, Any]:
    """What tells the worker's program what to be."""
    return {
        "function": code.service.function,
        "module": code.module,
        "roots": [str(root) for root in code.roots],
        "sources": {name: (str(path), text) for name, (path, text) in code.sources.items()},
        "rounds_per_cycle": speed.rounds_per_cycle,
        "clock_hz": speed.clock_hz,
        "most_bytes": limits.PAYLOAD_BYTES,
        "share": 0.0,
        "memory_bytes": 0,
        "template": False,
        "hidden": {},
        **changes,
    }


def environment(code: Code) -> dict[str, str]:
    libraries = ("OMP", "OPENBLAS", "MKL")
    threads = {f"{library}_NUM_THREADS": str(code.service.threads) for library in libraries}
    text = {
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "PYTHONIOENCODING": "utf-8:backslashreplace",
    }
    # ONNX Runtime's telemetry starts a thread on import, which would rule out a template.
    return threads | text | {"ORT_DISABLE_TELEMETRY": "1"}


class Worker:
    def __init__(self, code: Code, channel: Channel) -> None:
        self.code, self.channel = code, channel
        #: How long each step of its start took. Empty once that has been charged to a task.
        self.parts_s: dict[str, float] = {}
        self.warm = False
        self.memory_bytes = 0
        self.not_forked = self.not_confined = ""
        self.busy = self.holds = False
        self._retired = self._keeps_object = False
        self.used_at = 0.0
        self.on_death: Callable[[], None] | None = None
        #: Set when it dies, and done when nothing is left of it.
        self.ending: asyncio.Task[Failure] | None = None
        self.wake_at, self._alarm = math.inf, Alarm(self)
        self._listener: Listener | None = None
        self._given = self._begun = 0
        self._abandoned = self._answered = False
        self._greetings: asyncio.Queue[tuple[Reply, bytes] | None] = asyncio.Queue(3)
        self._line, self.last_words = b"", ""
        channel.start(self)

    @property
    def alive(self) -> bool:
        return self.channel.open

    def run(
        self, listener: Listener, call: bytes, payload: Buffer | Payload, cycles: float
    ) -> None:
        self._listener, self.busy, self._given = listener, True, self._begun + 1
        self._abandoned = self._answered = False
        order = protocol.STREAMED if isinstance(payload, Payload) else protocol.TASK
        head = protocol.ORDER.pack(order, len(call), len(payload), cycles)
        self.channel.send(head + call, payload)

    def abandon(self) -> None:
        """Drop what the task still gives. One that computes on can only go with its worker."""
        self._abandoned = True
        self._wake_in(GRACE_S)
        self.channel.resume()

    def kill(self) -> None:
        self.channel.close()

    def retire(self, *, keep_object: bool = False) -> None:
        """End it as soon as it has no task and, with `keep_object`, no object."""
        self._retired, self._keeps_object = True, keep_object
        self._end_if_retired()

    # What each kind of worker provides.

    async def remove(self) -> str:
        """Wait until nothing is left of it, and say how it ended."""
        raise NotImplementedError

    async def send_signal(self, name: str) -> None:
        raise NotImplementedError

    def begun(self) -> int:
        """How many tasks it has begun, as it says itself."""
        return self._begun

    # Starting.

    async def set_up(self, orders: dict[str, Any]) -> None:
        # Format 2 is read by every Python 3.
        call = marshal.dumps(orders, 2)
        self.channel.send(protocol.ORDER.pack(protocol.START, len(call), 0, 0.0), call)
        self.greeted(await self.greeting("ready", "its worker did not start"))
        facts = await self.greeting("setup", "its set-up failed")
        self.not_forked, _, self.not_confined = facts.partition("\0")

    def greeted(self, process_id: str) -> None:
        pass

    async def greeting(self, part: str, otherwise: str) -> str:
        began, timeout_s = time.monotonic(), self.code.service.setup_timeout_s
        try:
            async with asyncio.timeout(timeout_s):
                greeting = await self._greetings.get()
        except BaseException as error:
            self.kill()
            if isinstance(error, TimeoutError):
                raise LaunchError(f"{otherwise}: it hung for {timeout_s:g} s") from None
            raise
        if greeting is None:
            assert self.ending is not None
            raise LaunchError(f"{otherwise}: {(await asyncio.shield(self.ending)).reason}")
        reply, text = greeting[0], greeting[1].decode(errors="replace")
        if reply.type != protocol.READY:
            self.kill()
            raise LaunchError(f"{otherwise}: {text}")
        self.parts_s[part] = time.monotonic() - began
        return text

    # Its prints.

    def printed(self, data: bytes) -> None:
        *lines, self._line = (self._line + data).split(b"\n")
        if len(self._line) > _LINE_BYTES:
            lines, self._line = [*lines, self._line], b""
        for line in filter(None, lines):
            self.last_words = plain(line.decode(errors="replace"))
            log.info("%s printed: %s", self.code.name, self.last_words)

    # Its alarm's core, and its channel's owner.

    def tick(self, now: float) -> None:
        if now >= self.wake_at:
            reason = f"it hung, and was killed after {self.code.service.timeout_s:g} s"
            self._fail(Failure("service_error", reason))

    def on_sent(self) -> None:
        if self.busy and not self._abandoned:
            self._wake_in(self.code.service.timeout_s)

    def on_reply(self, reply: Reply, body: bytes | Payload) -> None:
        listener = self._listener
        self.note_memory(reply.memory_bytes)
        if listener is None or self._answered:
            if self._given or self._greetings.qsize() > 1 or isinstance(body, Payload):
                self.channel.close("the worker replied out of turn")
            else:
                self._greetings.put_nowait((reply, body))
        elif reply.type == protocol.BEGUN:
            self._begun = self._given
        elif reply.type != protocol.ITEM:
            self._answer(listener, reply, body)
        elif self._abandoned:
            drop(body)
        else:
            self.wake_at = math.inf
            self.channel.pause()
            listener.yielded(body, self._resume)

    def note_memory(self, resident_bytes: int) -> None:
        self.memory_bytes = resident_bytes

    def on_whole(self) -> None:
        if self._answered:
            self._free()

    def on_close(self, fault: str | None) -> None:
        self._alarm.stop()
        self.wake_at = math.inf
        self._greetings.put_nowait(None)
        self.ending = asyncio.get_running_loop().create_task(self._end(fault))
        ENDING.add(self.ending)
        self.ending.add_done_callback(ENDING.discard)
        if self.on_death is not None:
            self.on_death()

    async def _end(self, fault: str | None) -> Failure:
        cause = await self.remove()
        code = "worker_died" if self.begun() >= self._given else "not_begun"
        self._fail(death := Failure(code, fault or f"the worker {cause}"))
        return death

    def _answer(self, listener: Listener, reply: Reply, body: bytes | Payload) -> None:
        self._answered, self.wake_at = True, math.inf
        self.holds = reply.state == protocol.HOLDING
        self._retired = self._retired or reply.state == protocol.SPENT
        outcome: Reply | Failure = reply
        if reply.type != protocol.RESULT:
            assert isinstance(body, bytes)
            code = protocol.FAILURES[reply.kind % len(protocol.FAILURES)]
            outcome = Failure(code, body[: protocol.REASON_BYTES].decode(errors="replace"))
            body = b""
        if not isinstance(outcome, Failure) or outcome.code != "not_begun":
            self._begun = self._given
        if not isinstance(body, Payload):
            self._free()
        listener.ended(body, outcome)

    def _free(self) -> None:
        listener, self._listener, self.busy = self._listener, None, False
        self.used_at, self.wake_at = time.monotonic(), math.inf
        self._end_if_retired()
        if listener is not None:
            listener.freed()

    def _end_if_retired(self) -> None:
        if self._retired and not self.busy and not (self.holds and self._keeps_object):
            self.kill()

    def _fail(self, failure: Failure) -> None:
        listener = None if self._answered else self._listener
        self.kill()
        self._free()
        if listener is not None:
            listener.ended(b"", failure)

    def _resume(self) -> None:
        if self.alive:
            self.on_sent()
            self.channel.resume()

    def _wake_in(self, delay_s: float) -> None:
        if self.alive:
            self.wake_at = time.monotonic() + delay_s
            self._alarm.check()


#: Workers on their way out, which a daemon waits for when it stops.
ENDING: set[asyncio.Task[Failure]] = set()


async def all_gone() -> None:
    loop = asyncio.get_running_loop()
    if ours := [task for task in list(ENDING) if task.get_loop() is loop]:
        await asyncio.wait(ours, timeout=10)
