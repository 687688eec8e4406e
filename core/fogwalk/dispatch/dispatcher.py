"""Takes each task from `submit` to its one ending, whatever happens to its nodes.

A task that has nowhere to go waits, most urgent first, until its deadline. It has a second attempt
only as a copy, if it is repeatable, or because its first node has gone silent. Only the attempt
whose result is delivered is charged. The dispatcher is handed the time, and says in `wake_at` when
it next needs `tick`.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from fogwalk import errors
from fogwalk.auction.base import Bidder, Sale, Situation, Terms
from fogwalk.auction.receipt import Receipt
from fogwalk.config import limits
from fogwalk.dispatch import reasons
from fogwalk.dispatch.attempts import Attempts, complete, receipt_of_failure
from fogwalk.dispatch.backlog import Backlog, Timetable
from fogwalk.dispatch.copies import Copies
from fogwalk.dispatch.device import Device
from fogwalk.dispatch.moves import Moves
from fogwalk.dispatch.placement import Placement, plugin_error
from fogwalk.dispatch.reach import Reach
from fogwalk.dispatch.streams import Streams, is_worth_recalling
from fogwalk.dispatch.task import Attempt, Driver, State, Task
from fogwalk.selection.base import Candidate, Feedback, Policy

#: Refusals that say nothing against the task, so that it may be offered there again later.
_BUSY = ("full", "draining", "bad_bid", "not_begun")
#: A task ends when this many nodes have died while running it.
_MOST_LOSSES = 2
#: A stream's runner-up is chosen again this often.
_PREPARE_EVERY_S = 1.0
#: A moved task that reached its new node less than this long ago has no lead over its first run.
_JUST_MOVED_S = 1.0


class Dispatcher:
    def __init__(
        self, driver: Driver, policy: Policy, bidder: Bidder, device: Device, first_id: int = 0
    ) -> None:
        self.policy, self.bidder, self.device = policy, bidder, device
        self.reach = reach = Reach()
        self.tasks: dict[Task, None] = {}
        self.counts: Counter[str] = Counter()
        self.wake_at = math.inf
        #: The next step that a task's error gives if no node is known. The driver may know better.
        self.hint = "see `fogwalk status`"
        self._driver = driver
        self._turns = itertools.count()
        self._backlog, self._deadlines = Backlog(self.tasks), Timetable(self.tasks)
        self._placement = Placement(policy, bidder, device, reach)
        self._attempts = Attempts(driver, device, reach, first_id)
        self._streams = Streams()
        self._copies = Copies(self.tasks, self._placement, self._attempts, reach, self._streams)
        self._moves = Moves(self._placement, device, reach)
        self._warned: set[tuple[str, ...]] = set()

    @property
    def current(self) -> str | None:
        return self._attempts.current

    # From the application.

    def submit(self, task: Task, now: float) -> None:
        """Accept a task, or raise Overloaded."""
        if len(self.tasks) >= limits.PENDING_TASKS:
            raise errors.Overloaded(f"the agent holds its limit of {len(self.tasks):,} tasks")
        task.submitted_at, task.turn = now, next(self._turns)
        task.repeatable = task.repeatable and task.home is None
        self.tasks[task] = None
        self.device.arrived(now)
        if task.latest is not None:
            self._add_frame(task, now)
        self._deadlines.add(task, task.deadline_at)
        self._wake_by(task.deadline_at)
        if self._backlog.lanes or task.deadline_at <= now or not self._place(task, now):
            self._backlog.add(task)
        self._pump(now)

    def abort(self, task: Task, error: errors.FogwalkError, now: float) -> None:
        if task.state is not State.ENDED:
            self._fail(task, error, now)
            self._pump(now)

    def tick(self, now: float) -> None:
        for task in self._deadlines.due(now):
            error = reasons.deadline_passed(task, self.reach, self.hint)
            for attempt in task.live:
                self._blame(attempt, now)
            self._fail(task, error, now)
        self._copies.tick(now)
        times = self.reach.wake(now), self._deadlines.next_at, self._copies.wake_at
        self.wake_at = min(times)
        self._pump(now)

    # News of an attempt.

    def uploaded(self, attempt: Attempt, now: float) -> None:
        if attempt.uploaded_at is None:
            attempt.uploaded_at = now

    def started(self, attempt: Attempt, now: float) -> None:
        self.uploaded(attempt, now)
        if attempt.running_at is None:
            attempt.running_at = now

    def yielded(self, attempt: Attempt, now: float) -> None:
        """A generator's first item has gone to the caller, so no other attempt may follow."""
        self.started(attempt, now)
        attempt.task.yielded = True
        self._overtake(attempt, now)
        self._pump(now)

    def finished(self, attempt: Attempt, output: Any, receipt: Receipt, now: float) -> None:
        task, situation = attempt.task, attempt.situation
        self._overtake(attempt, now)
        self._attempts.close(attempt)
        complete(receipt, attempt, now)
        if situation is not None:
            self.reach.served(situation.node)
        if not task.chore:
            self._learn_from(attempt, receipt, now)
        self._driver.post(attempt, receipt, self.device.account(task, receipt))
        self._end(task, output, receipt, receipt)
        self._pump(now)

    def failed(self, attempt: Attempt, code: str, reason: str, now: float) -> None:
        """The attempt was refused, or ended without a result."""
        task, node = attempt.task, attempt.node
        self.uploaded(attempt, now)
        self._attempts.waste(attempt, now)
        if code in (*_BUSY, "no_service", "no_slot", "superseded"):
            self._refused(attempt, code, reason, now)
        else:
            if code in ("worker_died", "deadline"):
                self._blame(attempt, now)
            if code in ("worker_died", "service_error") and task.home is None:
                self._placement.health.failed(task.service, attempt.place)
            if not (task.repeatable and task.live and self.reach.is_sound(task.live[0].place)):
                where = f"{task.service} on {node.name if node else 'the device'}"
                self._fail(task, errors.from_code(code, f"{where}: {reason}"), now)
        self._pump(now)

    def terms(self, attempt: Attempt) -> Terms:
        situation, firm = attempt.situation, self.bidder.firm or attempt.copy
        assert situation is not None
        budget = None if self.device.wallet.budget is None else attempt.held
        ties = (0, 0.0) if firm else (situation.free_buffer, situation.energy_left)
        return Terms(situation.bid, firm, budget, *ties)

    def rebid(self, attempt: Attempt, now: float) -> Terms | None:
        """Answer a request for bids, unless that ends the task."""
        try:
            self._placement.rebid(self._refreshed(attempt, now))
        except errors.TaskError as error:
            self.abort(attempt.task, error, now)
            return None
        self.device.hold(attempt.task)
        return self.terms(attempt)

    def outbid(self, attempt: Attempt, price: float, now: float) -> None:
        """The task lost a round. It stays for the next, or turns to the device."""
        task, situation = attempt.task, self._refreshed(attempt, now)
        situation.rounds_lost += 1
        situation.last_price = price
        situation.can_run_locally &= not task.bound and len(task.live) == 1
        try:
            if self._placement.bid(situation):
                self.device.hold(task)
                return
            self._attempts.withdraw(attempt, now)
            if self._is_replaced(task):
                self._supersede(task, now)
            else:
                self._attempts.queue(task, situation.local_s)
        except errors.TaskError as error:
            self._fail(task, error, now)
        self._pump(now)

    # News of a node.

    def set_nodes(self, nodes: Iterable[Candidate], now: float, left: Iterable[str] = ()) -> None:
        """Tasks stay at a node that is no longer visible. If it `left` range they count as late."""
        self.reach.replace(nodes)
        for name in left:
            for attempt in self._attempts.at(name):
                attempt.late_at = min(attempt.late_at, now)
                self._copies.want(attempt)
        for key, warning in reasons.disagreements(self.reach.nodes.values()):
            if key not in self._warned and len(self._warned) < limits.KNOWN_NODES:
                self._warned.add(key)
                self._driver.complain(errors.FogwalkError(warning))
        self._pump(now)

    def renewed(self, name: str) -> None:
        """A node has restarted, come back or changed its code, so its failures are forgotten."""
        self.reach.recovered(name)
        self._placement.health.forget(name)

    def doubt(self, name: str, now: float) -> None:
        """An acknowledgement is overdue. `heard` or `lose` must follow some time."""
        self.reach.doubted.add(name)
        for attempt in self._attempts.at(name):
            self._copies.want(attempt)
        self._pump(now)

    def silent(self, name: str, now: float) -> None:
        """Patience has run out. Its tasks start elsewhere too, as soon as a place can take them."""
        self.reach.fall_silent(name)
        self.doubt(name, now)

    def heard(self, name: str, now: float) -> None:
        """Contact again. A task that had been moved goes on at only one of its two nodes."""
        was_silent = name in self.reach.silent
        self.reach.hear(name)
        for first in self._attempts.at(name) if was_silent else ():
            second = first.task.live[-1]
            if second is not first and not second.copy:
                settled = _has_settled(second, first, now) and self.reach.is_sound(second.place)
                self._attempts.withdraw(first if settled else second, now)
        self._pump(now)

    def round_trip(self, name: str, round_trip_s: float, now: float) -> None:
        if node := self.reach.nodes.get(name):
            self._safely(self.policy.hear_round_trip, node, round_trip_s, now)

    def lose(self, name: str, reason: str, now: float, died: bool = False) -> None:
        """A session has ended for good, with all that was in it. Its tasks go elsewhere."""
        self.reach.hear(name)
        self._rest(name, reason, now, busy=False)
        attempts = self._attempts.at(name)
        # Word of a start may have died with the node, which would have begun these first.
        ranked = sorted(attempts, key=lambda a: (a.running_at is None, -a.task.urgency, a.id))
        for attempt in ranked[: ranked[0].node.slots] if died and ranked and ranked[0].node else ():
            attempt.task.losses += 1
        for attempt in sorted(attempts, key=lambda attempt: attempt.task.turn):
            self._attempts.withdraw(attempt, now)
            self._blame(attempt, now)
            self._retry(attempt, reason, now, lost=True)
        self._pump(now)

    # Placing.

    def _pump(self, now: float) -> None:
        if self._backlog.lanes:
            self._backlog.drain(self._place, now)
        for name in sorted(self.reach.silent) if self.reach.silent else ():
            for attempt in self._attempts.at(name):
                self._move(attempt.task, now)
        if self._copies.wanted:
            for attempt in list(self._copies.wanted):
                self._safely(self._copies.make, attempt, now)
            self._wake_by(self._copies.wake_at)
        if self.device.queued:
            self._attempts.start_queued(now)

    def _place(self, task: Task, now: float) -> bool:
        """False if the task must go on waiting."""
        stream = None if task.latest is None else self._streams.of(task)
        if stream is not None and (opens_at := stream.opens_at(self.reach, now)) > now:
            self._wake_by(opens_at)
            return False
        try:
            choice = self._placement.choose(task, now)
        except errors.TaskError as error:
            self._fail(task, error, now)
            return True
        if choice is None:
            return False
        if isinstance(choice, Situation):
            if len(task.live) > 1:
                self._attempts.withdraw(max(task.live, key=_least_done), now)
            attempt = self._attempts.offer(task, choice, now)
            if task.repeatable:
                self._safely(self._copies.watch, attempt, now)
                self._wake_by(self._copies.wake_at)
        else:
            self._attempts.abandon(task, now)
            self._attempts.queue(task, choice)
        if stream is not None:
            stream.sent_at = now
            if task.live and now - stream.prepared_at >= _PREPARE_EVERY_S:
                stream.prepared_at = now
                self._safely(self._prepare, task, now)
        return True

    def _prepare(self, frame: Task, now: float) -> None:
        if node := self._placement.runner_up(frame, now):
            self._driver.prepare(node, frame.service)

    def _move(self, task: Task, now: float) -> None:
        """Start a task again if its nodes are all silent and another place can take it."""
        live, silent = list(task.live), self.reach.silent
        if not live or any(each.place not in silent for each in live) or task.deadline_at <= now:
            return
        if self._is_replaced(task):
            self._supersede(task, now)
        elif self._placement.has_other_place(task, live[-1].place):
            if task.bound:
                self._fail(task, _node_lost(live[-1], "it went silent"), now)
            elif self._place(task, now):
                self.counts["retried"] += 1
                self._blame(live[-1], now)

    def _refused(self, attempt: Attempt, code: str, reason: str, now: float) -> None:
        node = attempt.node
        if code == "no_service":
            attempt.task.avoid |= {attempt.place}
        elif code in _BUSY and node is not None:
            self._rest(node.name, reason, now, busy=True)
        if code not in ("no_slot", "superseded"):
            self._blame(attempt, now)
        self._retry(attempt, reason, now, lost=code in ("no_service", "draining"))
        if code == "full" and node is not None:
            self.reach.found_full(node)

    def _retry(self, attempt: Attempt, reason: str, now: float, *, lost: bool) -> None:
        task = attempt.task
        task.reason = f"{attempt.place}: {reason}"
        if task.losses >= _MOST_LOSSES:
            why = f"{task.losses} nodes died while they ran it, so it is not sent to another"
            self._fail(task, errors.NodeLost(f"{task.service}: {why}; {task.reason}"), now)
        elif task.live:
            return
        elif task.yielded or (lost and task.bound):
            self._fail(task, _node_lost(attempt, reason), now)
        elif self._is_replaced(task):
            self._supersede(task, now)
        else:
            self.counts["retried"] += 1
            self._backlog.add(task)

    def _rest(self, name: str, reason: str, now: float, *, busy: bool) -> None:
        self.reach.rest(name, reason, now, busy=busy)
        self._wake_by(self.reach.wake(now))

    def _refreshed(self, attempt: Attempt, now: float) -> Situation:
        assert attempt.situation is not None
        self.uploaded(attempt, now)
        self.device.refresh(attempt.task, attempt.situation, now)
        return attempt.situation

    # Streams.

    def _add_frame(self, frame: Task, now: float) -> None:
        stream = self._streams.open(frame, now)
        for older in list(stream.frames):
            if all(is_worth_recalling(a, now) and self._driver.recall(a) for a in older.live):
                self._supersede(older, now)
        stream.add(frame, now)

    def _is_replaced(self, task: Task) -> bool:
        return task.latest is not None and self._streams.of(task).frames[-1] is not task

    def _supersede(self, frame: Task, now: float) -> None:
        self._fail(frame, errors.Superseded(f"a newer task replaced it in {frame.latest!r}"), now)

    def _overtake(self, winner: Attempt, now: float) -> None:
        """Withdraw the task's other attempt, and end the older frames of its stream."""
        task = winner.task
        if len(task.live) == 1 and task.latest is None:
            return
        frames = [] if task.latest is None else self._streams.of(task).frames
        older = [frame for frame in frames if frame.turn < task.turn]
        for loser in [each for one in (*older, task) for each in one.live if each is not winner]:
            self._attempts.withdraw(loser, now)
            # One that began later than the winner has shown nothing by losing.
            if loser.started_at <= winner.started_at and loser.place not in self.reach.silent:
                self._blame(loser, now, cut_short=True)
                self._copies.overtaken(loser, now)
            elif frames and loser.uploaded_at is None and winner.uploaded_at is not None:
                self._streams.of(task).drained_at = now + winner.uploaded_at - winner.started_at
        for frame in older:
            self._supersede(frame, now)

    # Learning and ending.

    def _learn_from(self, attempt: Attempt, receipt: Receipt, now: float) -> None:
        task, situation = attempt.task, attempt.situation
        self._placement.health.served(task.service, receipt.node)
        if task.latest is not None:
            self._streams.of(task).learn(receipt)
        if situation is not None:
            delay_s = now - attempt.started_at - receipt.switch_s
            times = delay_s, receipt.switch_s, receipt.wait_s, receipt.compute_s
            feedback = Feedback(situation.node, task, now, *times, copy=attempt.copy)
            self._safely(self.policy.learn, feedback)
            if task.repeatable:
                self._copies.answered(attempt, now)
            if not attempt.copy:
                passed_on = bool(receipt.forwarded)
                sale = Sale(receipt.price, receipt.wait_s, receipt.compute_s, delay_s, passed_on)
                self._safely(self.bidder.learn, situation, sale)
        if task.home:
            receipt.move_to = self._safely(self._moves.advise, task, receipt, now)

    def _blame(self, attempt: Attempt, now: float, cut_short: bool = False) -> None:
        if attempt.node is not None:
            feedback = Feedback(attempt.node, attempt.task, now, now - attempt.started_at)
            feedback.failed, feedback.copy, feedback.cut_short = True, attempt.copy, cut_short
            self._safely(self.policy.learn, feedback)

    def _safely(self, step: Callable[..., Any], *arguments: object) -> Any:
        """A plug-in's fault in a step that the task can do without must not cost its result."""
        try:
            return step(*arguments)
        except Exception as error:
            named = isinstance(error, errors.TaskError)
            self._driver.complain(error if named else plugin_error(error))  # type: ignore[arg-type]
            return None

    def _fail(self, task: Task, error: errors.FogwalkError, now: float) -> None:
        self._attempts.abandon(task, now)
        error.receipt = receipt = receipt_of_failure(task, now)
        self.device.add_waste(task, receipt)
        self._end(task, b"", error, receipt)

    def _end(
        self, task: Task, output: Any, outcome: Receipt | errors.FogwalkError, receipt: Receipt
    ) -> None:
        receipt.attempts = task.attempts
        receipt.late_copies, receipt.trial_copies = task.late_copies, task.trial_copies
        task.state = State.ENDED
        del self.tasks[task]
        if task.latest is not None:
            self._streams.of(task).frames.remove(task)
        self.counts["ok" if isinstance(outcome, Receipt) else outcome.code] += 1
        self._driver.end(task, output, outcome)
        # It may stay in a timetable for a while, and must keep nothing alive there.
        task.owner = task.last = None
        task.payload = task.call = b""

    def _wake_by(self, when: float) -> None:
        if when < self.wake_at:
            self.wake_at = when


def _has_settled(second: Attempt, first: Attempt, now: float) -> bool:
    if second.uploaded_at is None:
        return False
    return first.uploaded_at is None or now - second.uploaded_at >= _JUST_MOVED_S


def _least_done(attempt: Attempt) -> tuple[bool, int]:
    return attempt.uploaded_at is None, attempt.id


def _node_lost(attempt: Attempt, reason: str) -> errors.NodeLost:
    return errors.NodeLost(f"{attempt.task.service} on {attempt.place}: {reason}")
