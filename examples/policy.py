"""A researcher's own policy: stay with a node until it is clearly slower than another was.

    fogwalk simulate --policy agfs --policy ./examples/policy.py:Sticky,margin=0.2
    fogwalk simulate --policy ./examples/policy.py:Sticky --set 'sweep.Sticky.margin=[0,0.1,0.5]'

The same name runs it in `fogwalk emulate` and `fogwalk agent`.
"""

import random
from collections.abc import Sequence

from fogwalk.selection import Candidate, Feedback, Policy, Task

#: Each estimate follows about the last ten tasks there.
WEIGHT = 0.1


class Sticky(Policy):
    def __init__(self, rng: random.Random, margin: float = 0.1) -> None:
        """Move only to a node that is expected to be faster by more than the share `margin`."""
        super().__init__(rng)
        self.margin = float(margin)
        if not 0 <= self.margin < 1:
            raise ValueError("margin must be at least 0 and below 1")
        self._delays_s: dict[str, float] = {}
        self._current: Candidate | None = None

    def choose(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate:
        def expected_s(node: Candidate) -> float:
            # An untried node is taken at its advert, which leaves out waiting: so it gets a try.
            return self._delays_s.get(node.name, node.services[task.service])

        best, current = min(nodes, key=expected_s), self._current
        if current is None or current not in nodes:
            current = best
        clearly_better = expected_s(best) < (1 - self.margin) * expected_s(current)
        self._current = best if clearly_better else current
        return self._current

    def learn(self, feedback: Feedback) -> None:
        name = feedback.node.name
        # Feedback may come late or out of order, so it is filed under its own node.
        before_s = self._delays_s.get(name, feedback.delay_s)
        if feedback.cut_short:
            # A copy elsewhere answered first, so this node would have taken at least this long.
            self._delays_s[name] = max(before_s, feedback.delay_s)
        elif feedback.failed:
            self._delays_s[name] = before_s + max(feedback.delay_s, before_s, 1.0)
        else:
            self._delays_s[name] = before_s + WEIGHT * (feedback.delay_s - before_s)

    def estimate_s(self, node: Candidate) -> float | None:
        return self._delays_s.get(node.name)
