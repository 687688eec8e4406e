"""When a repeatable task gets a copy on a second node: to try that node, or because it is late."""

import math
from collections.abc import Sequence, Sized

from fogwalk.config import limits
from fogwalk.dispatch.attempts import Attempts
from fogwalk.dispatch.backlog import Timetable
from fogwalk.dispatch.placement import Placement
from fogwalk.dispatch.reach import Reach
from fogwalk.dispatch.streams import Streams
from fogwalk.dispatch.task import Attempt, Task
from fogwalk.selection.base import Candidate

#: A task is late when it is over its expected time by the largest of these three: a time that
#: covers Wi-Fi's ordinary jitter, a share of that expected time, and so many mean deviations. Five
#: leave out about 1% of exponential times.
_LEAST_MARGIN_S, _MARGIN_SHARE, _DEVIATIONS = 0.04, 0.5, 5
#: The deviation follows about this many tasks.
_SAMPLES = 50


class Copies:
    def __init__(
        self, tasks: Sized, placement: Placement, attempts: Attempts, reach: Reach, streams: Streams
    ) -> None:
        #: Attempts that are late or at a node in doubt, and whose task has no copy yet.
        self.wanted: dict[Attempt, None] = {}
        self.timetable = Timetable(tasks)
        self._placement, self._attempts = placement, attempts
        self._reach, self._streams = reach, streams
        #: By node and service: the samples, and the mean error of the expected time.
        self._errors: dict[tuple[str, str], tuple[int, float]] = {}

    def watch(self, attempt: Attempt, now: float) -> None:
        """Set the time at which a new attempt is late, and let the policy try another node."""
        task = attempt.task
        self.timetable.add(task, self._late_at(attempt))
        if attempt.place in self._reach.doubted:
            self.want(attempt)
        elif len(task.live) == 1:
            placement = self._placement
            if situation := placement.choose_copy(task, placement.policy.choose_try, now):
                task.trial_copies += 1
                self._attempts.offer(task, situation, now, copy=True)

    def want(self, attempt: Attempt) -> None:
        if attempt.task.repeatable and attempt.node is not None:
            self.wanted[attempt] = None

    def tick(self, now: float) -> None:
        for task in self.timetable.due(now):
            for attempt in task.live:
                if attempt.node is None or attempt.late or attempt.copy:
                    continue
                if (late_at := self._late_at(attempt)) > now:
                    self.timetable.add(task, late_at)
                else:
                    attempt.late = True
                    self.want(attempt)

    def make(self, attempt: Attempt, now: float) -> None:
        """Copy a wanted attempt's task, if it still needs that and a node has a slot."""
        task, doubted = attempt.task, attempt.place in self._reach.doubted
        needed = attempt in task.live and not task.yielded and (attempt.late or doubted)
        if not needed or (task.latest and not self._streams.of(task).is_newest_sent(task)):
            del self.wanted[attempt]
        elif len(task.live) == 1 and task.deadline_at > now:
            pick = self._placement.policy.choose_copy if doubted else self._pick_in_session
            if situation := self._placement.choose_copy(task, pick, now):
                task.late_copies += 1
                self._attempts.offer(task, situation, now, copy=True)

    def learn(self, attempt: Attempt, delay_s: float) -> None:
        key = attempt.place, attempt.task.service
        count, error_s = self._errors.pop(key, (0, 0.0))
        if count:
            error_s += (abs(delay_s - attempt.expected_s) - error_s) / min(count, _SAMPLES)
        # The first expected time comes from an advert, so its error says nothing about jitter.
        self._errors[key] = count + 1, error_s
        if len(self._errors) > limits.KNOWN_NODES:
            del self._errors[next(iter(self._errors))]

    def _late_at(self, attempt: Attempt) -> float:
        task, expected_s = attempt.task, attempt.expected_s
        count, error_s = self._errors.get((attempt.place, task.service), (0, 0.0))
        if not count and task.latest is not None:
            expected_s = min(expected_s, self._streams.of(task).delay_s or math.inf)
        margin_s = max(_LEAST_MARGIN_S, _MARGIN_SHARE * expected_s, _DEVIATIONS * error_s)
        return attempt.started_at + expected_s + margin_s

    def _pick_in_session(
        self, nodes: Sequence[Candidate], task: Task, now: float
    ) -> Candidate | None:
        """A copy that must first open a session seldom beats a task that is only late."""
        ready = [node for node in nodes if node.in_session]
        if not ready and (task.live[0].place, task.service) not in self._errors:
            return None
        return self._placement.policy.choose_copy(ready or nodes, task, now)
