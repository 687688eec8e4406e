"""The bookkeeping that the published bandit policies share.

Raw delays are kept, and a mean is scaled by the least and greatest delay seen so far. Untried
nodes come first, in random order. A failure counts as the greatest delay seen.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from fogwalk.config import limits
from fogwalk.selection.base import Candidate, Feedback, Policy, Task


@dataclass(slots=True, eq=False)
class Arm:
    node: Candidate
    first_seen: int
    tried: bool = False
    count: int = 0
    #: Infinite until the first feedback, so a node that has not answered yet is never the best.
    mean_s: float = math.inf
    #: 1 / sqrt(count)
    doubt: float = 0.0


class Bandit(Policy):
    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.turn = 0
        self.arms: list[Arm] = []
        self.least_s = math.inf
        self.most_s = 0.0
        self._known: dict[str, Arm] = {}
        self._nodes: Sequence[Candidate] = ()
        self._untried: list[Arm] = []

    def choose(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate:
        self.turn += 1
        if nodes is not self._nodes:
            self._nodes = nodes
            self.arms = self.consider([self._arm(node) for node in nodes])
            self._untried = [arm for arm in self.arms if not arm.tried]
            self.rng.shuffle(self._untried)
        return self.pick().node

    def consider(self, visible: list[Arm]) -> list[Arm]:
        """The arms to play until the visible set next changes."""
        return visible

    def pick(self) -> Arm:
        return self.untried() or self.best()

    def best(self) -> Arm:
        raise NotImplementedError

    def untried(self) -> Arm | None:
        if not self._untried:
            return None
        arm = self._untried.pop()
        arm.tried = True
        return arm

    def lowest_bound(self, log_term: float) -> Arm:
        """The arm with the least scaled mean minus sqrt(log_term / count)."""
        width_s = self.span_s * math.sqrt(log_term)
        return self.least([arm.mean_s - width_s * arm.doubt for arm in self.arms])

    def least(self, indices: list[float]) -> Arm:
        low = min(indices)
        return self.arms[indices.index(low)] if low < math.inf else self.rng.choice(self.arms)

    @property
    def span_s(self) -> float:
        return self.most_s - self.least_s if self.most_s > self.least_s else 1.0

    def learn(self, feedback: Feedback) -> None:
        arm = self._known.get(feedback.node.name)
        if arm is None:
            return
        delay_s = feedback.delay_s
        if feedback.failed:
            if not self.most_s:
                return
            delay_s = self.most_s
        self.least_s = min(self.least_s, delay_s)
        self.most_s = max(self.most_s, delay_s)
        arm.count += 1
        arm.mean_s = arm.mean_s + (delay_s - arm.mean_s) / arm.count if arm.count > 1 else delay_s
        arm.doubt = arm.count**-0.5

    def estimate_s(self, node: Candidate) -> float | None:
        arm = self._known.get(node.name)
        return arm.mean_s if arm and arm.count else None

    def _arm(self, node: Candidate) -> Arm:
        arm = self._known.pop(node.name, None) or Arm(node, self.turn - 1)
        arm.node = node
        # A try that taught nothing (it was cancelled) does not count.
        arm.tried = arm.count > 0 or (arm.tried and node.in_flight > 0)
        self._known[node.name] = arm
        if len(self._known) > 2 * limits.KNOWN_NODES:
            del self._known[next(iter(self._known))]
        return arm
