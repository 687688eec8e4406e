"""A short baseline that reads adverts: the least expected delay, with a fixed hope for the new."""

import random
from collections.abc import Sequence

from fogwalk.config import limits
from fogwalk.selection.base import Candidate, Feedback, Policy, Task

#: A newcomer is credited with this share of the overhead that other nodes showed at first.
_HOPE = 0.4
#: One task bears this share of a switch, since the session serves later tasks too.
_SWITCH_SHARE = 0.25
#: A node's mean follows about this many results.
_MEMORY = 25


class Greedy(Policy):
    """A node's overhead is whatever a task takes there beyond its advertised computing time."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self._counts: dict[str, int] = {}
        self._overheads_s: dict[str, float] = {}
        self._newcomer_s = self._switch_s = 0.0

    def choose(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate:
        hope_s, switch_s = _HOPE * self._newcomer_s, _SWITCH_SHARE * self._switch_s
        costs_s = [
            _run_s(node, task) * (1 + (node.queue + node.in_flight) / node.slots)
            + self._overheads_s.get(node.name, hope_s)
            + (0.0 if node.in_session else switch_s)
            for node in nodes
        ]
        least_s = min(costs_s)
        return self.rng.choice([n for n, s in zip(nodes, costs_s, strict=True) if s == least_s])

    def learn(self, feedback: Feedback) -> None:
        name, run_s = feedback.node.name, _run_s(feedback.node, feedback.task)
        mean_s = self._overheads_s.pop(name, 0.0)
        overhead_s = max(0.0, feedback.delay_s - min(run_s, feedback.compute_s))
        if feedback.failed and not feedback.cut_short:
            # However quickly it failed, the node must not look better for it.
            overhead_s = max(overhead_s, mean_s + run_s)
        count = self._counts[name] = min(self._counts.get(name, 0) + 1, _MEMORY)
        self._overheads_s[name] = mean_s + (overhead_s - mean_s) / count
        self._switch_s = feedback.switch_s or self._switch_s
        if count == 1:
            self._newcomer_s += (overhead_s - self._newcomer_s) / len(self._counts)
        if len(self._counts) > limits.KNOWN_NODES:
            oldest = next(iter(self._overheads_s))
            del self._overheads_s[oldest], self._counts[oldest]


def _run_s(node: Candidate, task: Task) -> float:
    return task.cycles / node.speed_hz if task.cycles else node.services.get(task.service, 0.0)
