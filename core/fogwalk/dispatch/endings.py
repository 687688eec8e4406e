"""The only ways in which a task ends. Each leaves it with no attempt, and with a receipt."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from fogwalk.auction.receipt import Receipt
from fogwalk.dispatch.attempts import Attempts
from fogwalk.dispatch.device import Device
from fogwalk.dispatch.lessons import Lessons
from fogwalk.dispatch.streams import Streams
from fogwalk.dispatch.task import Attempt, Driver, State, Task
from fogwalk.errors import FogwalkError, Superseded


@dataclass
class Endings:
    driver: Driver
    device: Device
    attempts: Attempts
    streams: Streams
    lessons: Lessons
    #: Those that have not ended.
    tasks: dict[Task, None]
    #: Endings by their code, and the attempts that were `retried`.
    counts: Counter[str] = field(default_factory=Counter)

    def deliver(self, attempt: Attempt, output: Any, receipt: Receipt, now: float) -> None:
        task = attempt.task
        if len(task.live) > 1 or task.latest is not None:
            self.overtake(attempt, now)
        self.attempts.close(attempt)
        if attempt.copy:
            self.attempts.winner = attempt.place
        _complete(receipt, attempt, now)
        if not task.chore:
            self.lessons.result(attempt, receipt, now)
        self.driver.post(attempt, receipt, self.device.account(task, receipt))
        self._end(task, output, receipt, receipt)

    def fail(self, task: Task, error: FogwalkError, now: float) -> None:
        self.attempts.abandon(task, now)
        error.receipt = receipt = _receipt_of_failure(task, now)
        self.device.add_waste(task, receipt)
        self._end(task, b"", error, receipt)

    def supersede(self, frame: Task, now: float) -> None:
        self.fail(frame, Superseded(f"a newer task replaced it in {frame.latest!r}"), now)

    def overtake(self, winner: Attempt, now: float) -> None:
        """Withdraw the task's other attempt, and end the older frames of its stream."""
        task = winner.task
        frames = [] if task.latest is None else self.streams.of(task).frames
        older = [frame for frame in frames if frame.turn < task.turn]
        for loser in [each for one in (*older, task) for each in one.live if each is not winner]:
            self.attempts.withdraw(loser, now)
            self.lessons.overtaken(loser, winner, now)
        for frame in older:
            self.supersede(frame, now)

    def _end(
        self, task: Task, output: Any, outcome: Receipt | FogwalkError, receipt: Receipt
    ) -> None:
        receipt.attempts = task.attempts
        receipt.late_copies, receipt.trial_copies = task.late_copies, task.trial_copies
        task.state = State.ENDED
        del self.tasks[task]
        if task.latest is not None:
            self.streams.of(task).frames.remove(task)
        self.counts["ok" if isinstance(outcome, Receipt) else outcome.code] += 1
        self.driver.end(task, output, outcome)
        # It may stay in a timetable for a while, and must keep nothing alive there.
        task.owner = task.last = None
        task.payload = task.call = b""


def _complete(receipt: Receipt, attempt: Attempt, now: float) -> None:
    """Add to a result's receipt what only the dispatcher knows."""
    task, situation = attempt.task, attempt.situation
    receipt.total_s = now - task.submitted_at
    if situation is None:
        receipt.wait_s = max(0.0, receipt.total_s - receipt.switch_s - receipt.compute_s)
        return
    receipt.node, receipt.switched = situation.node.name, attempt.switched
    receipt.bid, receipt.sent_bits = situation.bid, task.input_bits
    receipt.stalled_s = attempt.started_at - task.submitted_at
    link_s = now - attempt.started_at - receipt.switch_s - receipt.wait_s - receipt.compute_s
    # An upload overlaps the start of a worker, so only what is left of the delay counts as one.
    receipt.upload_s = max(0.0, min(receipt.upload_s, link_s - receipt.download_s))
    receipt.other_s = max(0.0, link_s - receipt.download_s - receipt.upload_s)


def _receipt_of_failure(task: Task, now: float) -> Receipt:
    """No node reports the times of a failure, so these are as the device heard of them."""
    total_s = now - task.submitted_at
    if task.last is None:
        return Receipt("", total_s=total_s, stalled_s=total_s)
    attempt, ended_at = task.last
    receipt = Receipt(attempt.place, attempt.switched, total_s=total_s)
    receipt.bid = attempt.situation.bid if attempt.situation else 0.0
    receipt.stalled_s = total_s - (ended_at - attempt.started_at)
    running_at = ended_at if attempt.running_at is None else attempt.running_at
    sent_at = min(max(attempt.started_at, attempt.ready_at), running_at)
    receipt.switch_s, receipt.compute_s = sent_at - attempt.started_at, ended_at - running_at
    # A refusal or an error that is the first news of an upload does not say how long that took.
    if attempt.uploaded_at is None or attempt.uploaded_at >= ended_at:
        receipt.other_s = running_at - sent_at
    else:
        uploaded_at = min(max(sent_at, attempt.uploaded_at), running_at)
        receipt.upload_s, receipt.wait_s = uploaded_at - sent_at, running_at - uploaded_at
    return receipt
