"""A policy that races two nodes once, and then goes to the one that had the copy."""

from fogwalk.selection import Policy


class Racer(Policy):
    def __init__(self, rng, first, copy):
        super().__init__(rng)
        self.first, self.copy, self.tasks = first, copy, 0

    def choose(self, nodes, task, now):
        self.tasks += 1
        name = self.first if self.tasks <= 2 else self.copy
        return next(node for node in nodes if node.name == name)

    def choose_try(self, nodes, task, now):
        return nodes[0] if self.tasks == 2 else None
