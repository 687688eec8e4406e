"""Scout: try a node only when what it may save, for as long as it stays, pays for the try.

docs/policies.md explains the method. Each kind of task is surveyed on its own, as a node may suit
one service or size and not another. Ages are counted in tasks, so saved state needs no clock.
"""

import math
import random
from collections.abc import Sequence
from typing import Any

from fogwalk.config import limits
from fogwalk.selection.base import Candidate, Feedback, Policy, Task
from fogwalk.selection.scout import saving
from fogwalk.selection.scout.beliefs import DARED, HOPED
from fogwalk.selection.scout.records import Kind, Sent, size_class
from fogwalk.selection.scout.survey import Survey

#: The kinds of task that are remembered.
KINDS = 32
#: A task that is cancelled brings no feedback, so only this many of the latest are kept in mind.
SENT = 10_000
#: Of tasks that take less than this, one in this long is weighed and learned from. Doing so for
#: each would cost a good share of their delay.
SHORT_S = 0.005
#: Each repeatable task earns this share of a copy. With the copies of late tasks, that stays below
#: one for five tasks. So many copies are there at the start, and so many may be saved up.
COPY_SHARE, FIRST_COPIES, SAVED_COPIES = 0.17, 10.0, 60.0
#: A copy must promise to save this share of a delay, and more as the savings run out. Tuned.
LEAST_GAIN, SCARCE_GAIN = 0.02, 0.18


class Scout(Policy):
    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        #: The one in use is last.
        self._surveys: dict[Kind, Survey] = {}
        self._survey = Survey(rng, ("", False, -1))
        #: By a task's id and its node.
        self._sent: dict[tuple[int, str], Sent] = {}
        self._round_trips_s: dict[str, float] = {}
        self._copies = FIRST_COPIES
        #: For `choose_try`: the index to beat if a copy may go, and a node that is due a recheck.
        self._index_s: float | None = None
        self._due: Candidate | None = None
        #: A choice that stands for short tasks like this one, and until when.
        self._held: tuple[Sequence[Candidate], Candidate, str, float | None, int] | None = None
        self._held_until = -math.inf

    def choose(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate:
        if now < self._held_until and self._held:
            among, node, service, cycles, size = self._held
            if task.service == service and task.cycles == cycles and task.input_bits >> 18 == size:
                self._index_s = None
                if nodes is among and (node.queue + node.in_flight < node.slots or len(nodes) < 2):
                    return node
                return self._survey_of(task).least(nodes, task)[0]
        survey = self._survey_of(task)
        survey.count(nodes)
        if task.repeatable:
            self._copies = min(self._copies + COPY_SHARE, SAVED_COPIES)
        slack_s = task.deadline_at - now
        node, _ = survey.least(nodes, task, slack_s, HOPED)
        by_copy = task.repeatable and self._copies >= 1 and not survey.is_link_bound(node, task)
        self._index_s = survey.least((node,), task, slack_s)[1] if by_copy else None
        survey.current = node
        self._due = survey.recheck(nodes, node, task, now)
        if self._due and not by_copy:
            node, self._due = self._due, None
        elif survey.is_sure_within(node, SHORT_S):
            self._held = nodes, node, task.service, task.cycles, task.input_bits >> 18
            self._held_until = now + SHORT_S
        return self._send(node, task)

    def choose_try(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate | None:
        if (own_s := self._index_s) is None or not nodes:
            return None
        survey, slack_s = self._survey_of(task), task.deadline_at - now
        if not survey.beliefs:
            return None
        node = survey.cover(nodes, task, slack_s, own_s) or self._due
        if node is None or node not in nodes:
            node, index_s = survey.least(nodes, task, slack_s, DARED)
            gain = LEAST_GAIN + SCARCE_GAIN * (1 - self._copies / SAVED_COPIES)
            if index_s >= (1 - gain) * own_s:
                return None
        self._copies -= 1
        return self._send(node, task)

    def choose_copy(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate:
        """A session that is open counts for much, as this copy is in a hurry."""
        nodes = [node for node in nodes if node.in_session] or nodes
        return self._send(self._survey_of(task).least(nodes, task)[0], task)

    def hear_round_trip(self, node: Candidate, round_trip_s: float, now: float) -> None:
        _put(self._round_trips_s, node.name, round_trip_s, limits.KNOWN_NODES)
        for survey in self._surveys.values():
            if belief := survey.beliefs.get(node.name):
                belief.hear(round_trip_s)

    def learn(self, feedback: Feedback) -> None:
        node, task = feedback.node, feedback.task
        sent = self._sent.pop((id(task), node.name), None)
        if feedback.failed:
            self._held_until = -math.inf
            self._survey_of(task).fail(feedback, sent or Sent(0.0, feedback.copy, node.rssi_dbm))
        elif sent or feedback.now > self._held_until + SHORT_S or feedback.compute_s > SHORT_S:
            sent = sent or Sent.to(node)._replace(opened=True)
            self._survey_of(task).learn(feedback, sent, self._round_trips_s.get(node.name, 0.0))

    def estimate_s(self, node: Candidate) -> float | None:
        """For the latest kind of task that was measured there, with no queue."""
        for survey in reversed(self._surveys.values()):
            if (belief := survey.beliefs.get(node.name)) and belief.ended:
                return belief.expected_s(belief.units, belief.bits) + belief.risk_s
        return None

    def state(self) -> Any:
        return saving.save(self._surveys.values())

    def restore(self, state: Any) -> None:
        self._surveys = {survey.kind: survey for survey in saving.load(state, self.rng)[-KINDS:]}
        self._survey = Survey(self.rng, ("", False, -1))

    def _send(self, node: Candidate, task: Task) -> Candidate:
        _put(self._sent, (id(task), node.name), Sent.to(node), SENT)
        return node

    def _survey_of(self, task: Task) -> Survey:
        kind = task.service, bool(task.cycles), size_class(task.input_bits)
        if kind != self._survey.kind:
            known = self._surveys.pop(kind, None)
            self._survey = known or Survey(self.rng, kind)
            _put(self._surveys, kind, self._survey, KINDS)
        return self._survey


def _put(table: dict[Any, Any], key: object, value: object, most: int) -> None:
    """The oldest entry makes room."""
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]
