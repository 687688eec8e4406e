"""Passes on how each attempt went, to the policy, the bidder and the dispatcher's own estimates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fogwalk.auction.base import Sale
from fogwalk.auction.receipt import Receipt
from fogwalk.dispatch.copies import Copies
from fogwalk.dispatch.moves import Moves
from fogwalk.dispatch.placement import Placement, plugin_error
from fogwalk.dispatch.streams import Streams
from fogwalk.dispatch.task import Attempt, Driver
from fogwalk.errors import TaskError
from fogwalk.selection.base import Feedback


@dataclass
class Lessons:
    driver: Driver
    placement: Placement
    streams: Streams
    copies: Copies
    moves: Moves

    def result(self, attempt: Attempt, receipt: Receipt, now: float) -> None:
        task, situation, placement = attempt.task, attempt.situation, self.placement
        placement.health.served(task.service, receipt.node)
        if task.latest is not None:
            self.streams.of(task).learn(receipt)
        if situation is not None:
            delay_s = now - attempt.started_at - receipt.switch_s
            times = delay_s, receipt.switch_s, receipt.wait_s, receipt.compute_s
            feedback = Feedback(situation.node, task, now, *times, False, attempt.copy)
            self.safely(placement.policy.learn, feedback)
            if task.repeatable:
                self.copies.answered(attempt, receipt.download_s, now)
            if not attempt.copy:
                passed_on = bool(receipt.forwarded)
                sale = Sale(receipt.price, receipt.wait_s, receipt.compute_s, delay_s, passed_on)
                self.safely(placement.bidder.learn, situation, sale)
        if task.home:
            receipt.move_to = self.safely(self.moves.advise, task, receipt, now)

    def failure(self, attempt: Attempt, now: float, cut_short: bool = False) -> None:
        if attempt.node is not None:
            feedback = Feedback(attempt.node, attempt.task, now, now - attempt.started_at)
            feedback.failed, feedback.copy, feedback.cut_short = True, attempt.copy, cut_short
            self.safely(self.placement.policy.learn, feedback)

    def overtaken(self, loser: Attempt, winner: Attempt, now: float) -> None:
        # One that began later than the winner has shown nothing against its node by losing.
        if loser.started_at <= winner.started_at:
            self.failure(loser, now, cut_short=True)
            self.copies.overtaken(loser, now)
        elif winner.task.latest is not None and winner.uploaded_at and loser.uploaded_at is None:
            self.streams.of(winner.task).let_drain(winner.uploaded_at - winner.started_at, now)

    def safely(self, step: Callable[..., Any], *arguments: object) -> Any:
        """A plug-in's fault in a step that the task can do without must not cost its result."""
        try:
            return step(*arguments)
        except TaskError as error:
            self.driver.complain(error)
        except Exception as error:
            self.driver.complain(plugin_error(error))
        return None
