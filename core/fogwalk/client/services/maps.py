"""`map`: inputs from one source, all answered in order.

It keeps as many tasks under way as keep the nodes busy, and so few that none grows late. Calls that
prove much quicker than a task's own overhead are sent several to a task.
"""

from collections import deque
from dataclasses import dataclass

from fogwalk import errors
from fogwalk.client.services.objects import Driver
from fogwalk.client.services.port import Options
from fogwalk.client.services.replies import Begin, Receipt, Reply
from fogwalk.workers.program import protocol, values

_FIRST_TASKS, _MOST_TASKS = 4, 256
#: The inputs and results that a map may hold.
_MOST_BYTES = 64 * 2**20
#: A queue this long keeps a slot busy between two small tasks, and delays no one much.
_QUEUE_S = 0.02
#: Stands in for the agent's default, which the client does not know.
_DEADLINE_S = 10.0
#: A batch takes about this long to compute, or to gather from its source.
_BATCH_S = 0.002
_BATCH_CALLS, _BATCH_BYTES = 64, 64 * 2**10


@dataclass(slots=True)
class _Entry:
    """One task, with each of its calls' arguments."""

    calls: list[list[bytes]]
    size: int
    reply: Reply | None = None
    #: Whether it was sent behind others of this map.
    queued: bool = False


class Window:
    def __init__(self, begin: Begin, options: Options, *, serial: bool) -> None:
        """A `serial` map starts no call before the last has been answered."""
        self._begin, self._deadline_s = begin, options.get("deadline_s") or _DEADLINE_S
        self._size: float = 1 if serial else _FIRST_TASKS
        self._most = 1 if serial else _MOST_TASKS
        self._batches = not serial and not options.get("cycles")
        self._per_task = 1
        self._gathered, self._gathered_at, self._added_at = _Entry([], 0), 0.0, 0.0
        self._sent: deque[_Entry] = deque()
        self._unsent: deque[_Entry] = deque()
        self._bytes = self._result_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._sent or self._unsent)

    @property
    def hungry(self) -> bool:
        """Whether to read the source now, and not wait for the head."""
        count = len(self._sent) + len(self._unsent)
        fits = self._bytes + count * self._result_bytes < _MOST_BYTES
        return not count or (count + 1 <= self._size and fits and not self.head.answered)

    @property
    def head(self) -> Reply:
        assert self._sent[0].reply is not None
        return self._sent[0].reply

    def add(self, parts: list[bytes], now: float) -> None:
        entry, size = self._gathered, sum(map(len, parts))
        if entry.size + size > _BATCH_BYTES:
            self.flush()
            entry = self._gathered
        if not entry.calls:
            self._gathered_at = self._added_at
        entry.calls.append(parts)
        entry.size, self._added_at = entry.size + size, now
        full = len(entry.calls) >= self._per_task or entry.size > _BATCH_BYTES
        if full or now - self._gathered_at > _BATCH_S:
            self.flush()

    def flush(self) -> None:
        if self._gathered.calls:
            self._bytes += self._gathered.size
            self._unsent.append(self._gathered)
            self._gathered = _Entry([], 0)
            self._send()

    def take(self) -> list[Reply]:
        """The answers of the head, once it has them; or none, if it has been sent again."""
        reply, entry = self.head, self._sent.popleft()
        late = isinstance(reply.error, errors.DeadlineExceeded | errors.NoNode)
        if late and entry.queued and not reply.yields:
            # Our own calls may have made it late, so it gets its whole deadline alone.
            self._most, self._size = max(1, (len(self._sent) + 1) // 2), 1
            for other in reversed(self._sent):
                if other.reply and not other.reply.answered:
                    other.reply.cancel()
                    other.reply = None
            replies = []
        else:
            replies = [reply] if len(entry.calls) == 1 or reply.error else _unpack(reply)
        if replies and replies[-1].error is not None:
            return replies
        self._bytes, self._result_bytes = self._bytes - entry.size, reply.size
        # A generator's items and an object cannot travel in a batch.
        self._batches &= not reply.yields and not isinstance(reply.value, Driver)
        if reply.receipt:
            self._adjust(reply.receipt, len(replies))
        if rest := entry.calls[len(replies) :]:
            singles = [_Entry([parts], sum(map(len, parts))) for parts in rest]
            self._bytes += sum(single.size for single in singles)
            self._unsent.extendleft(reversed([*singles, *self._sent]))
            self._sent.clear()
            self._per_task = 1
        self._send()
        return replies

    def cancel(self) -> None:
        while entries := self._unsent or self._sent:
            if reply := entries.pop().reply:
                reply.cancel()

    def _adjust(self, receipt: Receipt, calls: int) -> None:
        compute_s, queue_s = receipt["compute_s"], receipt["wait_s"] + receipt["stalled_s"]
        near = 2 * receipt["total_s"] > self._deadline_s + compute_s
        crowded = near or queue_s > max(compute_s, _QUEUE_S)
        # Over one round of results, this halves or doubles it.
        self._size = max(1, self._size - 0.5) if crowded else min(self._most, self._size + 1)
        if self._batches:
            share = min(_BATCH_S / max(compute_s, 1e-9), _BATCH_BYTES / max(self._result_bytes, 1))
            self._per_task = max(1, int(min(calls * share, self._per_task + 1, _BATCH_CALLS)))

    def _send(self) -> None:
        while self._unsent and len(self._sent) + 1 <= self._size:
            entry = self._unsent.popleft()
            if entry.reply is None:
                parts, options = entry.calls[0], dict[str, object](receipt=True)
                if len(entry.calls) > 1:
                    parts = values.encode([b"".join(parts) for parts in entry.calls])
                    options["call"] = protocol.BATCH
                entry.queued, entry.reply = bool(self._sent), self._begin(parts, options)
                entry.reply.unpace()  # Or a later generator could hold the slot of an earlier one.
            self._sent.append(entry)


def _unpack(batch: Reply) -> list[Reply]:
    """A reply for each call that the batch got to."""
    replies: list[Reply] = []
    try:
        outputs, problem = batch.value
        for output in outputs:
            reply = Reply(batch.label, [])
            reply.value = values.decode(output)
            replies.append(reply)
    except (TypeError, ValueError) as error:
        problem = f"its result cannot be read: {error}"
    if problem and batch.receipt:
        batch.error = errors.ServiceError(f"{batch.label} on {batch.receipt['node']}: {problem}")
        batch.error.receipt = batch.receipt
        replies.append(batch)
    return replies
