"""What the client keeps of an object, to build it again: a snapshot, and the calls since.

Calls and snapshots take their numbers from one rising count, and 0 stands for none.
"""

from collections import deque
from typing import Any, NamedTuple

from fogwalk.workers.program import deltas, values

#: Past either bound, the oldest calls are forgotten. Only an object that gives no snapshot gets
#: there, as calls wait for a snapshot that is on its way.
LOG_BYTES, LOG_CALLS = 256 * 2**20, 100_000
#: This much can travel with a call: it takes 1.3 ms at 100 Mbit/s.
SMALL_BYTES, SMALL_S = 16 * 2**10, 0.005
_TINY_BYTES = 8 * 2**10
#: Turns bytes into time, where only the order of magnitude matters.
_BYTES_PER_S = 100e6 / 8
#: What a replay may add to the pause after a loss, before a new snapshot is worth its cost.
_REPLAY_S = 0.05
#: Snapshots take at most one part in this many of the worker's time and of the link's.
_REST = 5
_RETRY_S = 1.0
_BATCH_BYTES, _BATCH_CALLS = 16 * 2**20, 2000
#: What it costs to replay a call that does nothing.
_CALL_S = 30e-6


class Logged(NamedTuple):
    number: int
    method: str
    checksum: int
    parts: list[bytes]
    size: int
    replay_s: float


class Snapshot(NamedTuple):
    id: int = 0
    last_call: int = 0
    data: bytes = b""
    #: The snapshot before it, and what changed since that.
    since: int = 0
    delta: Any = b""


class Owed(NamedTuple):
    """The next things that an instance needs, to catch up."""

    #: The snapshot that the delta starts from, and the one that it leads to.
    since: int
    snapshot: Snapshot | None
    delta: list[Any]
    calls: list[Logged]
    #: Whether that is everything.
    whole: bool

    @property
    def small(self) -> bool:
        size = sum(map(len, self.delta)) + sum(call.size for call in self.calls)
        return size <= SMALL_BYTES and sum(call.replay_s for call in self.calls) <= SMALL_S


NOTHING = Owed(0, None, [], [], True)


class History:
    def __init__(self) -> None:
        self.snapshot = Snapshot()
        self.last_call = 0
        #: Why the object gave no snapshot when it was last asked.
        self.no_snapshot = ""
        #: Whether the last snapshot was quick and changed little, so that a reply can carry one.
        self.cheap = False
        self._log: deque[Logged] = deque()
        self._bytes, self._replay_s = 0, 0.0
        self._forgotten = 0
        self._rest_until = self._retry_at = 0.0

    @property
    def whole(self) -> bool:
        return self._forgotten <= self.snapshot.last_call

    @property
    def current(self) -> bool:
        return bool(self.snapshot.id) and self.snapshot.last_call == self.last_call

    @property
    def tiny(self) -> bool:
        """Such a state comes back with every answer, so that no call ever has to be replayed."""
        return self.cheap and not self.no_snapshot and len(self.snapshot.data) <= _TINY_BYTES

    @property
    def crowded(self) -> bool:
        return 4 * self._bytes > LOG_BYTES or 4 * len(self._log) > LOG_CALLS

    @property
    def size(self) -> int:
        """What a move has to send."""
        return self._bytes if self.no_snapshot else len(self.snapshot.data)

    def is_due(self, now: float) -> bool:
        if self.current or now < self._retry_at:
            return False
        worth = now >= self._rest_until and self._replay_s >= _REPLAY_S
        return worth or self.tiny or self.crowded or not self.snapshot.id

    def add(
        self, number: int, method: str, checksum: int, parts: list[bytes], call_s: float
    ) -> None:
        size = sum(map(len, parts))
        call = Logged(number, method, checksum, parts, size, call_s + size / _BYTES_PER_S + _CALL_S)
        self._log.append(call)
        self._bytes, self._replay_s = self._bytes + size, self._replay_s + call.replay_s
        self.last_call = number
        while self._bytes > LOG_BYTES or len(self._log) > LOG_CALLS:
            self._forgotten = self._drop_oldest()

    def take(self, snapshot_id: int, report: dict[str, Any], delta: Any) -> bool:
        """False if it is malformed, or holds the effect of a call that was given up."""
        since, last_call = report.get("since", -1), report.get("last_call", -1)
        answered = (self.snapshot.last_call, *(call.number for call in self._log))
        if since not in (0, self.snapshot.id) or last_call not in answered:
            return False
        try:
            data = deltas.apply(self.snapshot.data, delta)
        except values.Malformed:
            return False
        self.snapshot = Snapshot(
            snapshot_id, last_call, data, since, bytes(delta) if since else b""
        )
        while self._log and self._log[0].number <= last_call:
            self._drop_oldest()
        return True

    def rest(self, now: float, took_s: float, *, failed: bool) -> None:
        """After an attempt at a snapshot."""
        self._rest_until = now + _REST * took_s
        self._retry_at = max(self._rest_until, now + _RETRY_S) if failed else 0.0

    def owed(self, snapshot_id: int, last_call: int | None, *, replay: bool) -> Owed:
        """To an instance with that snapshot and last call, which is None before it is made."""
        if last_call == self.last_call:
            return NOTHING
        snapshot, since, delta = self.snapshot, 0, []
        if snapshot.id and (last_call is None or last_call < snapshot.last_call):
            since = snapshot.since if snapshot.since == snapshot_id else 0
            delta = [snapshot.delta] if since else deltas.between(b"", snapshot.data)
            last_call = snapshot.last_call
        reached, size = last_call or 0, sum(map(len, delta))
        calls: list[Logged] = []
        for call in self._log if replay else ():
            if call.number > reached:
                if size and (size + call.size > _BATCH_BYTES or len(calls) == _BATCH_CALLS):
                    break
                calls.append(call)
                reached, size = call.number, size + call.size
        return Owed(since, snapshot if delta else None, delta, calls, reached == self.last_call)

    def _drop_oldest(self) -> int:
        call = self._log.popleft()
        self._bytes, self._replay_s = self._bytes - call.size, self._replay_s - call.replay_s
        return call.number
