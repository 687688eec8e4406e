"""The rules for money and energy. Money is counted in whole millionths, so sums are exact."""

import math
from typing import Protocol

from fogwalk.selection.base import Candidate

MICRO = 1_000_000
#: Keeps any charge, and any sum of them, inside SQLite's integers.
MOST_PRICE = 1e6
MOST_CHARGE = 10**12
#: Below this share of its energy, a device stops computing and a node passes its work upward.
LOW_ENERGY = 0.1


class Work(Protocol):
    """A task, on the device or on the node."""

    service: str
    cycles: float | None


def charge(price: float, energy_j: float) -> int:
    return math.floor(min(price * energy_j * MICRO, MOST_CHARGE))


def energy_j(node: Candidate, task: Work) -> float:
    """The node's estimate of a task's energy. Both sides work it out from the advert."""
    run_s = task.cycles / node.speed_hz if task.cycles else node.services[task.service]
    return max(node.power_w * run_s, 1e-6)


class Wallet:
    """What a device may still spend. Money is held while a bid stands, so it never overspends."""

    def __init__(self, budget: float | None = None, spent: int = 0, earned: int = 0) -> None:
        self.budget = None if budget is None else round(budget * MICRO)
        #: Paid to nodes.
        self.spent = spent
        #: Net postings from the system account: earned by computing, less the cost of sending.
        self.earned = earned
        self.held = 0

    @property
    def free(self) -> float:
        if self.budget is None:
            return math.inf
        return max(0, self.budget + self.earned - self.spent - self.held)

    def post(self, paid: int, own: float) -> int:
        """Pay a node, and post `own` credits from the system account. Returns that posting."""
        self.spent += paid
        posting = int(max(own * MICRO, -self.free))
        self.earned += posting
        return posting


class Battery:
    """Modelled energy, unless a real battery's level is set."""

    def __init__(self, capacity_j: float | None = None) -> None:
        self.capacity_j = capacity_j
        self.used_j = 0.0
        self.level: float | None = None

    @property
    def left(self) -> float:
        if self.capacity_j is not None:
            return max(0.0, 1 - self.used_j / self.capacity_j)
        return 1.0 if self.level is None else self.level

    def allows(self, energy_j: float) -> bool:
        if self.capacity_j is not None and self.used_j + energy_j > self.capacity_j:
            return False
        return self.left >= LOW_ENERGY
