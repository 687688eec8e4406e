"""Running a worker's tasks, one after another, and timing them."""

from __future__ import annotations

import errno
import resource
import time

from .burn import DEFAULT_CYCLES
from .line import Line, resident_bytes
from .protocol import (
    EMPTY,
    FAILED,
    FAILURES,
    HOLDING,
    ITEM,
    ORDER,
    RESULT,
    SPENT,
    STREAMED,
    Refusal,
    describe,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from .calls import Caller
    from .line import Buffer

#: What a worker may take past its memory limit, in order to say that it has reached it.
SPARE_BYTES = 16 * 2**20
#: Memory cannot grow without CPU time, so it is measured again only after this much.
_MEASURE_AFTER_S = 0.005
#: A payload up to this size, such as a 1080p frame, stays for the next call to be read into.
_KEPT_BYTES = 8 * 2**20
_CONFINED = (errno.EACCES, errno.EROFS)


def _cpu_s() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def explain(error: BaseException, plan: dict[str, Any]) -> str:
    summary, newline, trace = describe(error).partition("\n")
    if plan["hidden"] and isinstance(error, OSError) and error.errno in _CONFINED:
        summary += "; if that is in or above a folder of fogwalk's, see the setting `confine`"
    return summary + newline + trace


class Tasks:
    def __init__(self, line: Line, target: Callable[..., Any], plan: dict[str, Any]) -> None:
        self._line, self._target, self._plan = line, target, plan
        self._caller: Caller | None = None
        self._last = bytearray()
        self._burns = plan["function"] == "fogwalk:burn"
        self._share, self._clock_hz = plan["share"], plan["clock_hz"]
        self._most_bytes, self._limit_bytes = plan["most_bytes"], plan["memory_bytes"]
        self._fresh_bytes = line.memory_bytes = resident_bytes()
        self._began = self._cpu_before_s = self._measured_s = 0.0

    def serve(self) -> None:
        line = self._line
        while len(head := line.reader.read(ORDER.size)) == ORDER.size:
            order, call_bytes, size, cycles = ORDER.unpack(head)
            try:
                call, payload = self._read(call_bytes, size)
            except MemoryError as error:
                self._fail(error)
                return
            if order == STREAMED and line.reader.read(1) != b"\1":
                self._fail(Refusal("not_begun", "its input was given up"))
            else:
                line.begin()
                self._run(call, payload, cycles)
            del payload

    def _read(self, call_bytes: int, size: int) -> tuple[bytes, bytes | bytearray]:
        """A call's arrays are views of its payload, which is therefore writable."""
        reader = self._line.reader
        call = reader.read(call_bytes)
        payload = self._buffer(size) if call else reader.read(size)
        if (reader.readinto(payload) if call else len(payload)) < size:
            raise EOFError
        return call, payload

    def _buffer(self, size: int) -> bytearray:
        """A new one has to be zeroed, which for a camera's frame takes as long as a copy."""
        if 0 < size == len(self._last):
            try:
                self._last.append(self._last.pop())
                return self._last
            except BufferError:  # The service has kept a view of it.
                pass
        self._last = bytearray()
        buffer = bytearray(size)
        if size <= _KEPT_BYTES:
            self._last = buffer
        return buffer

    def _run(self, call: bytes, payload: bytes | bytearray, cycles: float) -> None:
        self._began, self._cpu_before_s = time.monotonic(), _cpu_s()
        try:
            parts = self._call(call, payload, cycles)
            self._check(parts)
        except BaseException as error:
            self._fail(error)
            return
        cpu_s = self._pace(cycles)
        compute_s = time.monotonic() - self._began
        if self._cpu_before_s + cpu_s > self._measured_s + _MEASURE_AFTER_S:
            self._line.memory_bytes, self._measured_s = resident_bytes(), self._cpu_before_s + cpu_s
        self._line.reply(RESULT, parts, 0, self._state(), compute_s, cpu_s)

    def _call(self, call: bytes, payload: Any, cycles: float) -> Sequence[Buffer]:
        target: Any = self._target
        if self._burns:
            target = lambda data=b"": self._target(data, cycles)  # noqa: E731
        if call:
            if self._caller is None or self._burns:
                from .calls import Caller

                self._caller = Caller(target)
            return self._caller.call(call, payload, self._emit)
        if isinstance(target, type):
            raise Refusal("bad_input", "it is a class; make its object through `service()`")
        output = target(payload)
        if not isinstance(output, (bytes, bytearray, memoryview)):
            from .calls import plain

            output = plain(output)
        return [bytes(output)]

    def _emit(self, parts: Sequence[Buffer]) -> None:
        """The time that an item waits for its reader is not the service's."""
        self._check(parts)
        self._pace(0.0)
        began, cpu_before_s = time.monotonic(), _cpu_s()
        self._line.reply(ITEM, parts)
        self._began += time.monotonic() - began
        self._cpu_before_s += _cpu_s() - cpu_before_s

    def _check(self, parts: Sequence[Buffer]) -> None:
        if sum(map(len, parts)) > self._most_bytes:
            raise ValueError(f"the result passes the limit of {self._most_bytes:,} bytes")

    def _pace(self, cycles: float) -> float:
        """Wait until the task has taken as long as it would at its share. Gives its CPU time.

        The work of `burn` is known, so it goes by that: CPU time swells when a core's twin thread
        is busy, and a small share would multiply the error.
        """
        cpu_s = _cpu_s() - self._cpu_before_s
        if self._share:
            known_s = (cycles or DEFAULT_CYCLES) / self._clock_hz
            due_s = known_s if self._burns else cpu_s / self._share
            time.sleep(max(0.0, self._began + due_s - time.monotonic()))
        return cpu_s

    def _state(self) -> int:
        return HOLDING if self._caller is not None and self._caller.holds else EMPTY

    def _fail(self, error: BaseException) -> None:
        spent = isinstance(error, MemoryError)
        if limit := self._limit_bytes:
            resource.setrlimit(resource.RLIMIT_DATA, (limit + SPARE_BYTES,) * 2)
            # Libraries have many names for a lack of memory, so a worker that is near it goes too.
            spent = spent or resident_bytes() > (self._fresh_bytes + limit) / 2
        if isinstance(error, Refusal):
            kind, reason = FAILURES.index(error.code), str(error)
        else:
            kind, reason = 0, explain(error, self._plan)
        if limit:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit + SPARE_BYTES))
        state = SPENT if spent else self._state()
        self._line.reply(FAILED, [reason.encode(errors="replace")], kind, state)
