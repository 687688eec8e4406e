"""When a repeatable task gets a copy on a second node: to try that node, or because it is late.

An attempt is late once it is past its expected time by a margin. Each node's margin grows when an
attempt is late there and shrinks when one is not, in steps that balance at one in a hundred. This
needs no model of the jitter, and no time of an attempt that was withdrawn.
"""

import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass

from fogwalk.config import limits
from fogwalk.dispatch.attempts import Attempts
from fogwalk.dispatch.backlog import Timetable
from fogwalk.dispatch.placement import Placement
from fogwalk.dispatch.reach import Reach
from fogwalk.dispatch.streams import Streams
from fogwalk.dispatch.task import Attempt, Task
from fogwalk.selection.base import Candidate

#: The least margin is a time that covers Wi-Fi's ordinary jitter, or a share of the expected time.
_LEAST_MARGIN_S, _MARGIN_SHARE = 0.04, 0.5
_GROWTH = 1.5
_SHRINKAGE = _GROWTH ** (-1 / 99)


@dataclass(slots=True)
class _Margin:
    factor: float = 1.0
    #: A run of late attempts is a fault and not jitter, so only its first widens the margin.
    in_run: bool = False
    #: Of the last result. A situation leaves it out, as it cannot know the output's size.
    download_s: float = 0.0

    def note(self, late: bool) -> None:
        if not (late and self.in_run):
            self.factor = max(1.0, self.factor * (_GROWTH if late else _SHRINKAGE))
        self.in_run = late


class Copies:
    def __init__(
        self, tasks: Sized, placement: Placement, attempts: Attempts, reach: Reach, streams: Streams
    ) -> None:
        #: Attempts that are late or at a node in doubt.
        self.wanted: dict[Attempt, None] = {}
        self.wake_at = math.inf
        self._timetable = Timetable(tasks)
        self._placement, self._attempts = placement, attempts
        self._reach, self._streams = reach, streams
        #: By node and service, for those that have given a result.
        self._margins: dict[tuple[str, str], _Margin] = {}

    def watch(self, attempt: Attempt, now: float) -> None:
        """Set the time at which a new attempt is late, and let the policy try another node."""
        task, expected_s = attempt.task, attempt.expected_s
        margin = self._margins.get((attempt.place, task.service))
        expected_s += margin.download_s if margin else 0.0
        stream = None if task.latest is None else self._streams.of(task)
        if stream is not None and (usual_s := stream.delay_s):
            # A stream's own delay follows its link faster, and is worth more than an advert.
            expected_s = max(expected_s, usual_s) if margin else usual_s
        margin_s = max(_LEAST_MARGIN_S, _MARGIN_SHARE * expected_s)
        attempt.late_at = now + expected_s + margin_s * (margin.factor if margin else 1.0)
        self._timetable.add(task, attempt.late_at)
        self.wake_at = min(self.wake_at, attempt.late_at)
        if attempt.place in self._reach.doubted:
            self.want(attempt)
        elif len(task.live) == 1 and (stream is None or stream.has_room_for_a_try):
            placement = self._placement
            if situation := placement.choose_copy(task, placement.policy.choose_try, now):
                task.trial_copies += 1
                self._attempts.offer(task, situation, now, copy=True)

    def want(self, attempt: Attempt) -> None:
        if attempt.task.repeatable and attempt.node is not None:
            self.wanted[attempt] = None

    def tick(self, now: float) -> None:
        for task in self._timetable.due(now):
            for attempt in task.live:
                if attempt.late_at <= now:
                    self.want(attempt)
        self.wake_at = self._timetable.next_at

    def make(self, attempt: Attempt, now: float) -> None:
        """Copy a wanted attempt's task, if it still needs that and a node has a slot."""
        task, doubted = attempt.task, attempt.place in self._reach.doubted
        if attempt not in task.live or task.yielded or not (doubted or attempt.late_at <= now):
            del self.wanted[attempt]
            return
        if (due_at := self._not_before(attempt, doubted)) > now:
            self.wake_at = min(self.wake_at, due_at)
            return
        if task.latest is not None:
            sent = [frame for frame in self._streams.of(task).frames if frame.live]
            # Two uploads that are slow to arrive may mean a full link, which a third would worsen.
            if len(sent) > 1 and attempt.uploaded_at is None and not doubted:
                return
            task = sent[-1]
        alone = len(task.live) == 1 and task.live[0].place == attempt.place
        if alone and task.repeatable and not task.yielded and task.deadline_at > now:
            pick = self._placement.policy.choose_copy if doubted else self._pick_in_session
            if situation := self._placement.choose_copy(task, pick, now):
                task.late_copies += 1
                self._attempts.offer(task, situation, now, copy=True)

    def answered(self, attempt: Attempt, download_s: float, now: float) -> None:
        key = attempt.place, attempt.task.service
        margin = self._margins.pop(key, None)
        if margin is not None and not attempt.copy:
            margin.note(attempt.late_at <= now)
        self._margins[key] = margin = margin or _Margin()
        margin.download_s = download_s
        if len(self._margins) > limits.KNOWN_NODES:
            del self._margins[next(iter(self._margins))]

    def overtaken(self, attempt: Attempt, now: float) -> None:
        """A node that acknowledges tasks and keeps losing them to their copies is set aside."""
        service = attempt.task.service
        if attempt.late_at <= now and self._reach.is_sound(attempt.place):
            self._placement.health.failed(service, attempt.place)
            if margin := self._margins.get((attempt.place, service)):
                margin.note(late=True)

    def _not_before(self, attempt: Attempt, doubted: bool) -> float:
        task, uploaded_at = attempt.task, attempt.uploaded_at
        if uploaded_at is None:
            return -math.inf if task.latest is None else self._streams.of(task).overdue_at(attempt)
        if doubted or attempt.situation is None:
            return -math.inf
        # After a slow upload, the node still has its usual time before a copy can beat it.
        usual_s = attempt.situation.remote_s + _LEAST_MARGIN_S
        return uploaded_at + min(usual_s, attempt.late_at - attempt.started_at)

    def _pick_in_session(
        self, nodes: Sequence[Candidate], task: Task, now: float
    ) -> Candidate | None:
        """A copy that must first open a session seldom beats a task that is only late."""
        ready = [node for node in nodes if node.in_session]
        if not ready and (task.live[0].place, task.service) not in self._margins:
            return None
        return self._placement.policy.choose_copy(ready or nodes, task, now)
