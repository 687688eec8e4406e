"""Many calls from one source: `map` answers them all in order, and `stream` only the newest."""

import itertools
import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fogwalk import errors
from fogwalk.client.services.port import Options
from fogwalk.client.services.replies import Reply

#: Starts a call with these arguments, and these options beside the service's own.
Begin = Callable[[list[bytes], Options], Reply]

MOST_CALLS = 256
_FIRST_CALLS = 4
#: The inputs and results that a map may hold.
_MOST_BYTES = 64 * 2**20
#: A queue this long keeps a slot busy between two small tasks, and delays no one much.
_QUEUE_S = 0.02
#: Stands in for the agent's default, which the client does not know.
_DEADLINE_S = 10.0
#: A source that is faster than the agent can turn frames away waits at this many.
_MOST_FRAMES = 32
#: A stream that has had no result for this long fails, as a single task would by default.
_SILENCE_S = 60.0
_LATE = (errors.DeadlineExceeded, errors.NoNode)
_MISSED = (*_LATE, errors.Superseded, errors.NodeLost, errors.Overloaded)


@dataclass(slots=True)
class _Entry:
    parts: list[bytes]
    size: int
    reply: Reply | None = None
    #: Whether it was sent behind others of this map.
    queued: bool = False


class Window:
    """Keeps as many calls under way as keep the nodes busy, and so few that none grows late."""

    def __init__(self, begin: Begin, deadline_s: float | None, most: int) -> None:
        self._begin, self._deadline_s = begin, deadline_s or _DEADLINE_S
        self._size, self._most = float(min(_FIRST_CALLS, most)), most
        self._sent: deque[_Entry] = deque()
        self._unsent: deque[_Entry] = deque()
        self._bytes = self._result_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._sent or self._unsent)

    @property
    def hungry(self) -> bool:
        count = len(self._sent) + len(self._unsent)
        fits = self._bytes + count * self._result_bytes < _MOST_BYTES
        return count + 1 <= self._size and (fits or not count)

    @property
    def head(self) -> Reply:
        assert self._sent[0].reply is not None
        return self._sent[0].reply

    def add(self, parts: list[bytes]) -> None:
        entry = _Entry(parts, sum(map(len, parts)))
        self._bytes += entry.size
        self._unsent.append(entry)
        self._send()

    def take(self) -> Reply | None:
        """The head, which has been answered; or None, if it has to be waited for again."""
        entry, reply = self._sent[0], self.head
        if entry.queued and isinstance(reply.error, _LATE) and not reply.yields:
            # Our own calls may have made it late, so it gets its whole deadline alone.
            self._most, self._size = max(1, len(self._sent) // 2), 1
            for other in reversed(self._sent):
                if other.reply and (not other.reply.answered or other is entry):
                    other.reply.cancel()
                    other.reply = None
            self._unsent.extendleft(reversed(self._sent))
            self._sent.clear()
            self._send()
            return None
        self._sent.popleft()
        self._bytes, self._result_bytes = self._bytes - entry.size, reply.size
        if receipt := reply.receipt:
            compute_s, queue_s = receipt["compute_s"], receipt["wait_s"] + receipt["stalled_s"]
            near = 2 * receipt["total_s"] > self._deadline_s + compute_s
            crowded = near or queue_s > max(compute_s, _QUEUE_S)
            # Over one round of results, this halves or doubles it.
            self._size = max(1, self._size - 0.5) if crowded else min(self._most, self._size + 1)
        if reply.error is None:
            self._send()
        return reply

    def cancel(self) -> None:
        self._unsent.clear()
        while self._sent:
            if reply := self._sent.pop().reply:
                reply.cancel()

    def _send(self) -> None:
        while self._unsent and len(self._sent) + 1 <= self._size:
            entry = self._unsent.popleft()
            if entry.reply is None:
                entry.queued, entry.reply = bool(self._sent), self._begin(entry.parts, _RECEIPT)
                entry.reply.unpace()  # Or a later generator could hold the slot of an earlier one.
            self._sent.append(entry)


_RECEIPT = {"receipt": True}


class Stream:
    """Holds the newest answer that the caller has not taken. The agent skips stale frames."""

    def __init__(
        self, label: str, begin: Begin, options: Options, changed: Callable[[], None]
    ) -> None:
        self._label, self._begin, self._changed = label, begin, changed
        self._options = {"latest": options.get("latest") or os.urandom(9).hex()}
        self._silence_s = max(_SILENCE_S, options.get("deadline_s") or 0)
        self._numbers = itertools.count(1)
        self._pending: dict[int, Reply] = {}
        self._newest: Reply | None = None
        self._newest_number = 0
        self._silent_since: float | None = None
        self._missed: errors.FogwalkError | None = None
        self._error: BaseException | None = None
        self._exhausted = self.closed = False

    def hungry(self) -> bool:
        return self.closed or len(self._pending) < _MOST_FRAMES

    def ready(self) -> bool:
        return self._newest is not None or (self._exhausted and not self._pending)

    def add(self, parts: list[bytes], now: float) -> None:
        if self.closed:
            return
        if self._silent_since is None:
            self._silent_since = now
        if now - self._silent_since > self._silence_s and self._missed is not None:
            silent = f"{self._label}: no frame was answered for {self._silence_s:g} s"
            superseded = isinstance(self._missed, errors.Superseded)
            self.end(
                errors.NoNode(f"{silent}; {'see `fogwalk status`' if superseded else self._missed}")
            )
            self.cancel()
            return
        number = next(self._numbers)
        reply = self._pending[number] = self._begin(parts, self._options)
        reply.watcher = partial(self._hear, number, reply)

    def end(self, error: BaseException | None = None) -> None:
        """The source has no more frames, or has raised."""
        self._exhausted, self._error = True, self._error or error
        self._changed()

    def take(self) -> Reply | None:
        """None at the end."""
        reply, self._newest = self._newest, None
        if reply is None and (error := self._error or (not self._newest_number and self._missed)):
            raise error
        return reply

    def cancel(self) -> None:
        self.closed = True
        for reply in reversed(list(self._pending.values())):
            reply.cancel()
        self._changed()

    def _hear(self, number: int, reply: Reply) -> None:
        if self._pending.pop(number, None) is None or self.closed:
            return
        if isinstance(reply.error, _MISSED):
            if self._missed is None or not isinstance(reply.error, errors.Superseded):
                self._missed = reply.error
        elif number > self._newest_number and not (self._newest and self._newest.error):
            if self._newest is not None and self._newest.yields:
                self._newest.cancel()
            self._newest, self._newest_number = reply, number
            self._silent_since = self._missed = None
        elif reply.yields:
            reply.cancel()
        self._changed()
