"""Takes each task from `submit` to its one ending, whatever happens to its nodes.

A task that has nowhere to go waits, most urgent first, until its deadline. It has a second attempt
only as a copy, if it is repeatable, or because its first node has gone silent. Only the attempt
whose result is delivered is charged. The dispatcher is handed the time, and says in `wake_at` when
it next needs `tick`.

This file takes in the news. The scheduler acts on it, and the endings close each task.
"""

import itertools
import math
from collections.abc import Iterable
from typing import Any

from fogwalk import errors
from fogwalk.auction.base import Bidder, Situation, Terms
from fogwalk.auction.receipt import Receipt
from fogwalk.config import limits
from fogwalk.dispatch import reasons
from fogwalk.dispatch.attempts import Attempts
from fogwalk.dispatch.backlog import Backlog, Timetable
from fogwalk.dispatch.copies import Copies
from fogwalk.dispatch.device import Device
from fogwalk.dispatch.endings import Endings
from fogwalk.dispatch.lessons import Lessons
from fogwalk.dispatch.moves import Moves
from fogwalk.dispatch.placement import Placement
from fogwalk.dispatch.reach import Reach
from fogwalk.dispatch.scheduler import Scheduler
from fogwalk.dispatch.streams import Streams
from fogwalk.dispatch.task import Attempt, Driver, State, Task
from fogwalk.selection.base import Candidate, Policy

#: Refusals that say nothing against the task, so that it may be offered there again later.
_BUSY = ("full", "draining", "bad_bid", "not_begun")
#: Refusals that the device asked for, which say nothing against the node either.
_INVITED = ("no_slot", "superseded")


class Dispatcher:
    def __init__(
        self, driver: Driver, policy: Policy, bidder: Bidder, device: Device, first_id: int = 0
    ) -> None:
        self.policy, self.bidder, self.device = policy, bidder, device
        self.reach = reach = Reach()
        self.tasks: dict[Task, None] = {}
        self.wake_at = math.inf
        #: The next step that a task's error gives if no node is known. The driver may know better.
        self.hint = "see `fogwalk status`"
        self._driver, self._turns, self._deadlines = (
            driver,
            itertools.count(),
            Timetable(self.tasks),
        )
        self._warned: set[tuple[str, ...]] = set()
        streams, backlog = Streams(), Backlog(self.tasks)
        self._placement = placement = Placement(policy, bidder, device, reach)
        self._attempts = attempts = Attempts(driver, device, reach, first_id)
        self._copies = copies = Copies(self.tasks, placement, attempts, reach, streams)
        moves = Moves(placement, device, reach)
        self._lessons = lessons = Lessons(driver, placement, streams, copies, moves)
        self._endings = endings = Endings(driver, device, attempts, streams, lessons, self.tasks)
        self._scheduler = Scheduler(
            driver, reach, placement, attempts, streams, copies, lessons, endings, backlog
        )
        self.counts = endings.counts

    @property
    def current(self) -> str | None:
        return self._attempts.current

    def has_left(self, name: str) -> bool:
        """Whether the device has moved on from a node. One whose copy has just won may be next."""
        return name not in (self._attempts.current, self._attempts.winner)

    # From the application.

    def submit(self, task: Task, now: float) -> None:
        """Accept a task, or raise Overloaded."""
        if len(self.tasks) >= limits.PENDING_TASKS:
            raise errors.Overloaded(f"the agent holds its limit of {len(self.tasks):,} tasks")
        task.submitted_at, task.turn = now, next(self._turns)
        task.repeatable = task.repeatable and task.home is None
        self.tasks[task] = None
        self.device.arrived(now)
        self._deadlines.add(task, task.deadline_at)
        self.wake_at = min(self.wake_at, task.deadline_at)
        self._scheduler.add(task, now)
        self._go_on(now)

    def abort(self, task: Task, error: errors.FogwalkError, now: float) -> None:
        if task.state is not State.ENDED:
            self._endings.fail(task, error, now)
            self._go_on(now)

    def tick(self, now: float) -> None:
        for task in self._deadlines.due(now):
            error = reasons.deadline_passed(task, self.reach, self.hint)
            for attempt in task.live:
                self._lessons.failure(attempt, now)
            self._endings.fail(task, error, now)
        self._copies.tick(now)
        self.wake_at = min(self.reach.wake(now), self._deadlines.next_at)
        self._go_on(now)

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
        self._endings.overtake(attempt, now)
        self._go_on(now)

    def finished(self, attempt: Attempt, output: Any, receipt: Receipt, now: float) -> None:
        if attempt.node is not None:
            self.reach.served(attempt.node)
        self._endings.deliver(attempt, output, receipt, now)
        self._go_on(now)

    def failed(self, attempt: Attempt, code: str, reason: str, now: float) -> None:
        """The attempt was refused, or ended without a result."""
        task, node = attempt.task, attempt.node
        self.uploaded(attempt, now)
        self._attempts.waste(attempt, now)
        if code in (*_BUSY, "no_service", "worker_died", "deadline"):
            self._lessons.failure(attempt, now)
        if code in ("worker_died", "service_error") and task.home is None:
            self._placement.health.failed(task.service, attempt.place)
        if code == "no_service":
            task.avoid |= {attempt.place}
        elif code in _BUSY and node is not None:
            self._rest(node.name, reason, now, busy=True)
            if code == "full":
                self.reach.found_full(node)
        if code in (*_BUSY, *_INVITED, "no_service"):
            self._scheduler.retry(attempt, reason, now, lost=code in ("no_service", "draining"))
        elif not (task.repeatable and task.live and self.reach.is_sound(task.live[0].place)):
            where = f"{task.service} on {node.name if node else 'the device'}"
            self._endings.fail(task, errors.from_code(code, f"{where}: {reason}"), now)
        self._go_on(now)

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
            if self._scheduler.streams.is_replaced(task):
                self._endings.supersede(task, now)
            else:
                self._attempts.queue(task, situation.local_s)
        except errors.TaskError as error:
            self._endings.fail(task, error, now)
        self._go_on(now)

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
        self._go_on(now)

    def renewed(self, name: str) -> None:
        """A node has restarted, come back or changed its code, so its failures are forgotten."""
        self.reach.recovered(name)
        self._placement.health.forget(name)

    def doubt(self, name: str, now: float) -> None:
        """An acknowledgement is overdue. `heard` or `lose` must follow some time."""
        self.reach.doubted.add(name)
        for attempt in self._attempts.at(name):
            self._copies.want(attempt)
        self._go_on(now)

    def silent(self, name: str, now: float) -> None:
        """Patience has run out. Its tasks start elsewhere too, as soon as a place can take them."""
        self.reach.fall_silent(name)
        self.doubt(name, now)

    def heard(self, name: str, now: float) -> None:
        moved = self._attempts.at(name) if name in self.reach.silent else []
        self.reach.hear(name)
        for attempt in moved:
            self._scheduler.keep_one(attempt, now)
        self._go_on(now)

    def can_move(self, task: Task, name: str) -> bool:
        """Whether a place other than that node could take the task now."""
        return self._placement.has_other_place(task, name)

    def round_trip(self, name: str, round_trip_s: float, now: float) -> None:
        if node := self.reach.nodes.get(name):
            self._lessons.safely(self.policy.hear_round_trip, node, round_trip_s, now)

    def lose(self, name: str, reason: str, now: float, died: bool = False) -> None:
        """A session has ended for good, with all that was in it. Its tasks go elsewhere."""
        self.reach.hear(name)
        self._rest(name, reason, now, busy=False)
        for attempt in self._attempts.running_at(name) if died else ():
            attempt.task.losses += 1
        for attempt in sorted(self._attempts.at(name), key=lambda attempt: attempt.task.turn):
            self._attempts.withdraw(attempt, now)
            self._lessons.failure(attempt, now)
            self._scheduler.retry(attempt, reason, now, lost=True)
        self._go_on(now)

    def _go_on(self, now: float) -> None:
        self._scheduler.run(now)
        self.wake_at = min(self.wake_at, self._scheduler.wake_at, self._copies.wake_at)

    def _rest(self, name: str, reason: str, now: float, *, busy: bool) -> None:
        self.reach.rest(name, reason, now, busy=busy)
        self.wake_at = min(self.wake_at, self.reach.wake(now))

    def _refreshed(self, attempt: Attempt, now: float) -> Situation:
        assert attempt.situation is not None
        self.uploaded(attempt, now)
        self.device.refresh(attempt.task, attempt.situation, now)
        return attempt.situation
