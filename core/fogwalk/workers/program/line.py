"""A worker's end of its connection to the daemon."""

from __future__ import annotations

import io
import os
import resource
import sys

from .protocol import BEGUN, REPLY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    Buffer = bytes | bytearray | memoryview

#: The least that any system takes in one `writev`.
_MOST_PARTS = 1024


def resident_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open("/proc/self/statm", "rb") as file:
        return int(file.read().split()[1]) * resource.getpagesize()


class Line:
    def __init__(self, orders: int, replies: int, tally: int | None) -> None:
        """A container has no tally."""
        self.orders, self._replies, self.tally = orders, replies, tally
        self.reader = io.BufferedReader(io.FileIO(orders), 2**16)
        self.memory_bytes, self._pid = 0, 0

    def begin(self) -> None:
        """Say that a task has begun, if possible without waking the daemon."""
        if self.tally is None:
            self.reply(BEGUN)
        else:
            os.lseek(self.tally, 1, os.SEEK_CUR)

    def reply(
        self,
        reply: int,
        parts: Sequence[Buffer] = (),
        kind: int = 0,
        state: int = 0,
        compute_s: float = 0.0,
        cpu_s: float = 0.0,
    ) -> None:
        self._pid = self._pid or os.getpid()
        if self._pid != os.getpid():
            os._exit(1)  # The service forked, and its child has come back here too.
        size = sum(map(len, parts))
        head = REPLY.pack(reply, kind, state, size, compute_s, cpu_s, self.memory_bytes)
        left, at, size = [head, *parts], 0, size + REPLY.size
        while True:
            sent = os.writev(self._replies, left[at : at + _MOST_PARTS])
            size -= sent
            if not size:
                return
            while sent >= len(left[at]):
                sent -= len(left[at])
                at += 1
            left[at] = memoryview(left[at])[sent:]

    def close(self) -> None:
        self.reader.close()
        for descriptor in {self._replies, self.tally} - {self.orders}:
            if descriptor is not None:
                os.close(descriptor)
