"""Scout: try a node only when what it may save, for as long as it stays, pays for the try.

docs/policies.md explains the method. Each service is surveyed on its own, as one node may suit
one service and not another. Ages are counted in tasks, so saved state needs no clock.
"""

import math
import random
from collections.abc import Sequence
from typing import Any

from fogwalk.config import limits
from fogwalk.selection.base import Candidate, Feedback, Policy, Task
from fogwalk.selection.scout import saving
from fogwalk.selection.scout.survey import FADE, Survey, turns_ahead

#: The kinds of task that are remembered.
KINDS = 32
#: With one node there is nothing to decide, so a sample this often is enough.
_LONE_GAP_S = 0.02


class Scout(Policy):
    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        #: By service, and whether its tasks state their cycles. The one in use is last.
        self._surveys: dict[tuple[str, bool], Survey] = {}
        self._survey: Survey | None = None
        #: By each task's id: the turns ahead of it, and whether it opened a session.
        self._sent: dict[int, tuple[float, bool]] = {}
        self._lone: Candidate | None = None
        self._lone_until = -math.inf
        self._compute_s = 0.0

    def choose(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate:
        if len(nodes) > 1:
            self._lone = None
        elif nodes[0] is self._lone and now < self._lone_until:
            self._sent.pop(id(task), None)
            return nodes[0]
        else:
            self._lone, self._lone_until = nodes[0], now + _LONE_GAP_S
        node = self._survey_of(task).choose(nodes, task, now)
        self._sent[id(task)] = turns_ahead(node), not node.in_session
        if len(self._sent) > limits.PENDING_TASKS:
            del self._sent[next(iter(self._sent))]
        return node

    def learn(self, feedback: Feedback) -> None:
        sent = self._sent.pop(id(feedback.task), None)
        if feedback.failed:
            self._survey_of(feedback.task).fail(feedback)
        elif sent or feedback.node is not self._lone:
            survey = self._survey_of(feedback.task)
            if len(self._surveys) > 1:
                self._compute_s = FADE * self._compute_s + (1 - FADE) * feedback.compute_s
                survey.others_s = max(0.0, self._compute_s - survey.population.means.compute_s)
            survey.learn(feedback, *sent or (turns_ahead(feedback.node), True))

    def estimate_s(self, node: Candidate) -> float | None:
        """For a typical task of the latest service that was measured there, with no queue."""
        for survey in reversed(self._surveys.values()):
            if (estimate_s := survey.estimate_s(node)) is not None:
                return estimate_s
        return None

    def state(self) -> Any:
        return saving.save(self._surveys.values())

    def restore(self, state: Any) -> None:
        surveys = saving.load(state, self.rng)[-KINDS:]
        self._surveys = {(survey.service, survey.stated): survey for survey in surveys}
        self._survey = None

    def _survey_of(self, task: Task) -> Survey:
        survey, stated = self._survey, bool(task.cycles)
        if survey is None or survey.service != task.service or survey.stated != stated:
            kind = task.service, stated
            survey = self._surveys.pop(kind, None) or Survey(self.rng, *kind)
            self._survey = self._surveys[kind] = survey
            if len(self._surveys) > KINDS:
                del self._surveys[next(iter(self._surveys))]
        return survey


class BlindScout(Scout):
    """Scout with only what AGFS sees: names, delays and switching costs."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self._task = Task("", 0)
        self._nodes: Sequence[Candidate] = ()
        self._masks: tuple[Candidate, ...] = ()
        self._by_name: dict[str, tuple[Candidate, Candidate]] = {}
        self._current = Candidate("", 1.0)

    def choose(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate:
        if nodes is not self._nodes:
            self._by_name = {node.name: (node, self._mask(node)) for node in nodes}
            self._nodes, self._masks = nodes, tuple(mask for _, mask in self._by_name.values())
        mask = super().choose(self._masks, self._task, now)
        self._current.in_session = False
        self._current, mask.in_session = mask, True
        return self._by_name[mask.name][0]

    def learn(self, feedback: Feedback) -> None:
        seen = feedback.now, feedback.delay_s, feedback.switch_s
        mask = self._mask(feedback.node)
        super().learn(Feedback(mask, self._task, *seen, failed=feedback.failed))

    def _mask(self, node: Candidate) -> Candidate:
        if node.name in self._by_name:
            return self._by_name[node.name][1]
        return self._current if node.name == self._current.name else Candidate(node.name, 1.0)
