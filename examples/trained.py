"""The policy that train.py trains. It needs neither PyTorch nor NumPy, so it runs in the agent.

    fogwalk rank ./examples/trained.py:Trained
    fogwalk agent --policy ./examples/trained.py:Trained

`weights=` names another file of weights, relative to this one.
"""

import json
import random
from collections.abc import Sequence
from math import tanh
from operator import mul
from pathlib import Path

from fogwalk.selection import Candidate, Feedback, Policy, Task
from fogwalk.selection.observation import COLUMNS, Observer


class Trained(Policy):
    def __init__(self, rng: random.Random, weights: str = "trained.json") -> None:
        super().__init__(rng)
        arrays = json.loads((Path(__file__).parent / weights).read_text())
        self._units = list(zip(arrays["weights"], arrays["biases"], arrays["outputs"], strict=True))
        self._direct, self._observer = arrays["direct"], Observer()

    def choose(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate:
        cells, width = self._observer.table(nodes, task, now), len(COLUMNS)
        scores = [self.score(cells[at : at + width]) for at in range(0, len(cells), width)]
        return nodes[scores.index(max(scores))]

    def score(self, row: Sequence[float]) -> float:
        hidden = (out * tanh(bias + sum(map(mul, own, row))) for own, bias, out in self._units)
        return sum(hidden, sum(map(mul, self._direct, row)))

    def learn(self, feedback: Feedback) -> None:
        self._observer.learn(feedback)
