"""Scout with only what AGFS sees: names, delays and switching costs."""

import random
from collections.abc import Sequence
from typing import Any

from fogwalk.selection.base import Candidate, Feedback, Policy, Task
from fogwalk.selection.scout.policy import Scout


class BlindScout(Policy):
    """It shows a Scout blank nodes and one blank task, and reports each delay as a wait."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self._scout, self._task = Scout(rng), Task("", 0)
        self._nodes: Sequence[Candidate] = ()
        self._blanks: tuple[Candidate, ...] = ()
        self._by_name: dict[str, tuple[Candidate, Candidate]] = {}
        self._current = Candidate("", 1.0)

    def choose(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate:
        if nodes is not self._nodes:
            self._by_name = {node.name: (node, self._blank(node)) for node in nodes}
            self._nodes, self._blanks = nodes, tuple(blank for _, blank in self._by_name.values())
        blank = self._scout.choose(self._blanks, self._task, now)
        self._current.in_session = False
        self._current, blank.in_session = blank, True
        return self._by_name[blank.name][0]

    def learn(self, feedback: Feedback) -> None:
        blank, delay_s = self._blank(feedback.node), feedback.delay_s
        seen = Feedback(blank, self._task, feedback.now, delay_s, feedback.switch_s, delay_s)
        seen.failed, seen.cut_short = feedback.failed, feedback.cut_short
        self._scout.learn(seen)

    def estimate_s(self, node: Candidate) -> float | None:
        return self._scout.estimate_s(self._blank(node))

    def state(self) -> Any:
        return self._scout.state()

    def restore(self, state: Any) -> None:
        self._scout.restore(state)

    def _blank(self, node: Candidate) -> Candidate:
        if node.name in self._by_name:
            return self._by_name[node.name][1]
        return self._current if node.name == self._current.name else Candidate(node.name, 1.0)
