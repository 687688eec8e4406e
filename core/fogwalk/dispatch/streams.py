"""Streams: how many frames may be under way, and when the next one may go.

Frames pass the link, a slot and the link again. They are sent at the pace of the slowest of those
steps, so that none waits behind another, and the frame that goes is always the newest.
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
        self._step_s = self._gap_s = 0.0

    def add(self, frame: Task, now: float) -> None:
        self.frames.append(frame)
        self._gap_s = _faded(self._gap_s, now - self.made_at)
        self.made_at = now

    def opens_at(self, reach: Reach) -> float:
        """When the next frame may go. Frames at a node in doubt or out of range hold up none."""
        under_way = sum(
            any(each.node is None or reach.is_sound(each.place) for each in frame.live)
            for frame in self.frames
        )
        if not under_way:
            return -math.inf
        room = min(self.delay_s / (self._step_s or 1.0), self.delay_s / (self._gap_s or 1.0) + 1)
        return self.sent_at + self._step_s if under_way < room else math.inf

    def is_newest_sent(self, frame: Task) -> bool:
        return not any(other.live and other.turn > frame.turn for other in self.frames)

    def learn(self, receipt: Receipt) -> None:
        steps_s = receipt.upload_s, receipt.compute_s, receipt.download_s
        self.delay_s = _faded(self.delay_s, sum(steps_s) + receipt.other_s)
        # Too fast a pace builds a queue, so a slower step is believed at once.
        self._step_s = max(*steps_s, _faded(self._step_s, max(steps_s)))


class Streams:
    def __init__(self) -> None:
        #: The one with the latest frame is last.
        self._streams: dict[Hashable, Stream] = {}

    def of(self, frame: Task) -> Stream:
        return self._streams[frame.application, frame.service, frame.latest]

    def open(self, frame: Task, now: float) -> Stream:
        streams, key = self._streams, (frame.application, frame.service, frame.latest)
        stream = streams.pop(key, None) or Stream(now)
        for other, oldest in streams.items():
            if not oldest.frames and now - oldest.made_at > _IDLE_S:
                del streams[other]
            elif oldest.frames:
                streams[other] = streams.pop(other)
            break
        streams[key] = stream
        return stream


def is_worth_recalling(attempt: Attempt, now: float) -> bool:
    """A frame may wait at its node for as long as it took to get there, or few would be served."""
    uploaded_at = attempt.uploaded_at
    waited = uploaded_at is None or now - uploaded_at >= uploaded_at - attempt.started_at
    return waited and attempt.running_at is None


def _faded(mean: float, sample: float) -> float:
    return _FADE * mean + (1 - _FADE) * sample if mean else sample
