"""`stream`: frames from one source, of which only the newest need an answer."""

import itertools
import os
from collections.abc import Callable
from functools import partial

from fogwalk import errors
from fogwalk.client.services.port import Options
from fogwalk.client.services.replies import Begin, Reply

#: A source that is faster than the agent can turn frames away waits at this many.
_MOST_FRAMES = 32
#: A stream that has had no result for this long fails, as a single task would by default.
_SILENCE_S = 60.0
_MISSED = (
    errors.DeadlineExceeded,
    errors.NoNode,
    errors.Superseded,
    errors.NodeLost,
    errors.Overloaded,
)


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
