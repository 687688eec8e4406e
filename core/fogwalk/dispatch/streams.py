"""Streams: how many frames may be under way, and when the next one may go.

Frames pass the link, a slot and the link again. They are sent at the pace of the slowest of those
steps, so that none waits behind another, and the frame that goes is always the newest.

All nodes share the device's own link. When that is slow, an upload to one node keeps another from
answering, so doubt alone is no reason to send more.
"""

import math
from collections.abc import Hashable

from fogwalk.auction.receipt import Receipt
from fogwalk.dispatch.reach import Reach
from fogwalk.dispatch.task import Attempt, Task

#: A link changes faster than a service does, so estimates follow about the last two frames.
_FADE = 0.5
#: A stream with no frame for this long is forgotten.
_IDLE_S = 10.0


class Stream:
    def __init__(self, now: float) -> None:
        #: Those that have not ended, oldest first.
        self.frames: list[Task] = []
        #: The time that a frame takes when it does not wait. Zero until the first result.
        self.delay_s = 0.0
        self.made_at, self.sent_at = now, -math.inf
        #: When a session with the runner-up was last asked for.
        self.prepared_at = -math.inf
        self._drained_at = -math.inf
        self._step_s = self._upload_s = self._gap_s = 0.0

    def add(self, frame: Task, now: float) -> None:
        self.frames.append(frame)
        self._gap_s = _faded(self._gap_s, now - self.made_at)
        self.made_at = now

    def opens_at(self, reach: Reach, now: float) -> float:
        """When the next frame may go, or when to ask again."""
        attempts = [each for frame in self.frames for each in frame.live]
        sound = [each for each in attempts if each.node is None or reach.is_sound(each.place)]
        ask_at = math.inf
        if not any(each.node and each.uploaded_at is None for each in sound):
            # Those at a node in doubt or out of range hold up nothing once they are overdue.
            held = [a for a in attempts if a not in sound and now < self.overdue_at(a)]
            attempts, ask_at = sound + held, min(map(self.overdue_at, held), default=math.inf)
        if not attempts:
            return self._drained_at
        room = min(self.delay_s / (self._step_s or 1.0), self.delay_s / (self._gap_s or 1.0) + 1)
        paced_at = self.sent_at + self._step_s if len(attempts) < room else math.inf
        return max(self._drained_at, paced_at) if paced_at <= now else min(paced_at, ask_at)

    @property
    def has_room_for_a_try(self) -> bool:
        """Whether the link can carry a frame twice before the next one is made."""
        return 2 * self._upload_s <= self._gap_s

    def let_drain(self, upload_s: float, now: float) -> None:
        """A copy was withdrawn on its way, and the link will carry its bytes all the same."""
        self._drained_at = now + min(upload_s, self._upload_s or upload_s)

    def overdue_at(self, attempt: Attempt) -> float:
        """Until then, a slow link explains its delay: it may have had one frame ahead of it."""
        return attempt.started_at + 2 * self._upload_s

    def learn(self, receipt: Receipt) -> None:
        steps_s = receipt.upload_s, receipt.compute_s, receipt.download_s
        self.delay_s = _cautious(self.delay_s, sum(steps_s) + receipt.other_s)
        self._step_s = _cautious(self._step_s, max(steps_s))
        self._upload_s = _cautious(self._upload_s, receipt.upload_s)


class Streams:
    def __init__(self) -> None:
        self._streams: dict[Hashable, Stream] = {}
        self._swept_at = -math.inf

    def of(self, frame: Task) -> Stream:
        return self._streams[frame.application, frame.service, frame.latest]

    def is_replaced(self, task: Task) -> bool:
        return task.latest is not None and self.of(task).frames[-1] is not task

    def open(self, frame: Task, now: float) -> Stream:
        if now - self._swept_at > _IDLE_S:
            known, self._swept_at = self._streams.items(), now
            self._streams = {k: s for k, s in known if s.frames or now - s.made_at < _IDLE_S}
        key = frame.application, frame.service, frame.latest
        if key not in self._streams:
            self._streams[key] = Stream(now)
        return self._streams[key]


def _faded(mean: float, sample: float) -> float:
    return _FADE * mean + (1 - _FADE) * sample if mean else sample


def _cautious(mean_s: float, sample_s: float) -> float:
    """Too fast a pace builds a queue, so a longer time is believed at once."""
    return max(sample_s, _faded(mean_s, sample_s))
