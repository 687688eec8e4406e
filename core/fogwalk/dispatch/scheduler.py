"""Starts what can start now: waiting tasks, those at a silent node, copies, and the buffer."""

import math
from dataclasses import dataclass

from fogwalk import errors
from fogwalk.auction.base import Situation
from fogwalk.dispatch.attempts import Attempts
from fogwalk.dispatch.backlog import Backlog
from fogwalk.dispatch.copies import Copies
from fogwalk.dispatch.endings import Endings
from fogwalk.dispatch.lessons import Lessons
from fogwalk.dispatch.placement import Placement
from fogwalk.dispatch.reach import Reach
from fogwalk.dispatch.streams import Streams
from fogwalk.dispatch.task import Attempt, Driver, Task

#: A task ends when this many nodes have died while running it.
_MOST_LOSSES = 2
#: A stream's runner-up is chosen again this often.
_PREPARE_EVERY_S = 1.0
#: A moved task that reached its new node less than this long ago has no lead over its first run.
_JUST_MOVED_S = 1.0


@dataclass
class Scheduler:
    driver: Driver
    reach: Reach
    placement: Placement
    attempts: Attempts
    streams: Streams
    copies: Copies
    lessons: Lessons
    endings: Endings
    backlog: Backlog
    #: When a stream that is held back may go on.
    wake_at: float = math.inf

    def add(self, task: Task, now: float) -> None:
        if task.latest is not None:
            stream = self.streams.open(task, now)
            for older in list(stream.frames):
                if all(self._recall(attempt, now) for attempt in older.live):
                    self.endings.supersede(older, now)
            stream.add(task, now)
        if self.backlog.lanes or task.deadline_at <= now or not self._place(task, now):
            self.backlog.add(task)

    def run(self, now: float) -> None:
        self.wake_at = math.inf
        if self.backlog.lanes:
            self.backlog.drain(self._place, now)
        if self.reach.silent:
            for name in sorted(self.reach.silent):
                for attempt in self.attempts.at(name):
                    self._move(attempt.task, now)
        if self.copies.wanted:
            for attempt in list(self.copies.wanted):
                self.lessons.safely(self.copies.make, attempt, now)
        self.attempts.start_queued(now)

    def retry(self, attempt: Attempt, reason: str, now: float, *, lost: bool) -> None:
        """After an attempt that was refused, or `lost` with all that its node held for it."""
        task = attempt.task
        task.reason = f"{attempt.place}: {reason}"
        if task.losses >= _MOST_LOSSES:
            why = f"{task.losses} nodes died while they ran it, so it is not sent to another"
            self.endings.fail(task, errors.NodeLost(f"{task.service}: {why}; {task.reason}"), now)
        elif task.live:
            return
        elif task.yielded or (lost and task.bound):
            self.endings.fail(task, errors.NodeLost(f"{task.service} on {task.reason}"), now)
        elif self.streams.is_replaced(task):
            self.endings.supersede(task, now)
        else:
            self.endings.counts["retried"] += 1
            self.backlog.add(task)

    def keep_one(self, first: Attempt, now: float) -> None:
        """The node of a task that was moved is heard again. The task goes on where it is ahead."""
        second = first.task.live[-1]
        if second is first or second.copy:
            return
        there_s = -math.inf if second.uploaded_at is None else now - second.uploaded_at
        settled = there_s >= (0.0 if first.uploaded_at is None else _JUST_MOVED_S)
        stays_moved = settled and self.reach.is_sound(second.place)
        self.attempts.withdraw(first if stays_moved else second, now)

    def _recall(self, attempt: Attempt, now: float) -> bool:
        """Ask for a frame back, to make way for a newer one. True if it was never sent."""
        uploaded_at = attempt.uploaded_at
        if attempt.running_at is not None:
            return False
        # It may wait at its node for as long as it took to get there, or few would be served.
        if uploaded_at is not None and now - uploaded_at < uploaded_at - attempt.started_at:
            return False
        return self.driver.recall(attempt)

    def _place(self, task: Task, now: float) -> bool:
        """False if the task must go on waiting."""
        stream = None if task.latest is None else self.streams.of(task)
        if stream is not None and (opens_at := stream.opens_at(self.reach, now)) > now:
            self.wake_at = min(self.wake_at, opens_at)
            return False
        try:
            choice = self.placement.choose(task, now)
        except errors.TaskError as error:
            self.endings.fail(task, error, now)
            return True
        if choice is None:
            return False
        if isinstance(choice, Situation):
            if len(task.live) > 1:
                self.attempts.withdraw(max(task.live, key=_least_done), now)
            attempt = self.attempts.offer(task, choice, now)
            if task.repeatable:
                self.lessons.safely(self.copies.watch, attempt, now)
        else:
            self.attempts.abandon(task, now)
            self.attempts.queue(task, choice)
        if stream is not None:
            stream.sent_at = now
            if task.live and now - stream.prepared_at >= _PREPARE_EVERY_S:
                stream.prepared_at = now
                if node := self.lessons.safely(self.placement.runner_up, task, now):
                    self.driver.prepare(node, task.service)
        return True

    def _move(self, task: Task, now: float) -> None:
        """Start a task again if its nodes are all silent and another place can take it.

        The silent attempt stays until its node is heard or lost. If it is the device that is cut
        off, the new attempt never arrives and the first one has lost nothing.
        """
        if not task.live or task.deadline_at <= now:
            return
        if any(attempt.place not in self.reach.silent for attempt in task.live):
            return
        last = task.live[-1]
        if not self.placement.has_other_place(task, last.place):
            return
        if task.bound or self.streams.is_replaced(task):
            self.attempts.abandon(task, now)
            self.retry(last, "it went silent", now, lost=True)
        elif self._place(task, now):
            self.endings.counts["retried"] += 1
            self.lessons.failure(last, now)


def _least_done(attempt: Attempt) -> tuple[bool, int]:
    return attempt.uploaded_at is None, attempt.id
