"""What a policy sees, and what it must answer.

A policy does no I/O and reads no clock. Several tasks may be under way at once, so feedback comes
late, out of order, or (for a cancelled task) never. Candidates are live objects that the caller
updates and the policy only reads; the same `nodes` object is passed until the set changes.
"""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True, eq=False)
class Task:
    service: str
    input_bits: int
    cycles: float | None = None
    urgency: float = 1.0
    #: On the clock that `now` is read from.
    deadline_at: float = math.inf
    #: Whether it may run twice, and so may be copied to a second node.
    repeatable: bool = False
    #: For a call to an object: the size of the state that a move would have to carry.
    state_bits: int = 0


@dataclass(slots=True, eq=False)
class Candidate:
    """A node as a device knows it: from its advert, the scan, and the device's own traffic."""

    name: str
    speed_hz: float
    slots: int = 1
    #: Other devices' tasks, running or waiting, when the node last said.
    queue: int = 0
    queue_limit: int = 1
    #: Each service's typical compute time there, in seconds.
    services: Mapping[str, float] = field(default_factory=dict)
    reserve: float = 0.0
    power_w: float = 1.0
    #: Whether the node passes what it cannot hold to a parent.
    forwards: bool = False
    rssi_dbm: float | None = None
    #: This device's unfinished tasks there.
    in_flight: int = 0
    #: Whether a session is open, so that a task sent there pays no switching cost.
    in_session: bool = False
    #: The hash of each service's code, and why each service that it lacks for now did not start.
    versions: Mapping[str, str] = field(default_factory=dict)
    withdrawn: Mapping[str, str] = field(default_factory=dict)

    def has_version(self, service: str, prefix: str) -> bool:
        return self.versions.get(service, "").startswith(prefix)


@dataclass(slots=True)
class Feedback:
    """How one attempt went."""

    node: Candidate
    task: Task
    now: float
    #: The measured delay less `switch_s`. For a failure, the time that was lost.
    delay_s: float
    switch_s: float = 0.0
    #: The parts of `delay_s` that the node reported.
    wait_s: float = 0.0
    compute_s: float = 0.0
    #: The node died, refused the task or could not be reached.
    failed: bool = False
    #: The attempt was a copy, so `choose` did not name its node.
    copy: bool = False
    #: With `failed`: nothing broke, but another node answered first. It would have taken longer
    #: than `delay_s`, which here includes any switching cost.
    cut_short: bool = False


class Policy(ABC):
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng

    @abstractmethod
    def choose(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate:
        """Pick one of `nodes`, which is never empty."""

    def choose_copy(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate | None:
        """Pick one of `nodes` for the copy of a late task, or to stand ready for a stream."""

        def cost(node: Candidate) -> tuple[bool, float, float]:
            return not node.in_session, self.estimate_s(node) or math.inf, -node.speed_hz

        return min(nodes, key=cost)

    def choose_try(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate | None:
        """Asked after `choose` for a repeatable task: one of the other `nodes` to copy it to."""
        return None

    def saving_s(self, home: Candidate, node: Candidate, task: Task) -> float | None:
        """What a call would save if its object moved. None leaves it to the device's timings."""
        return None

    def hear_round_trip(self, node: Candidate, round_trip_s: float, now: float) -> None:  # noqa: B027
        """Take in a round trip that an open session has measured."""

    def learn(self, feedback: Feedback) -> None:  # noqa: B027
        """Take in how an earlier choice went."""

    def estimate_s(self, node: Candidate) -> float | None:
        """The delay expected there, for `fogwalk status`."""
        return None

    def state(self) -> Any:
        """What should survive a restart, as bounded JSON; None for nothing."""
        return None

    def restore(self, state: Any) -> None:  # noqa: B027
        """Take back what `state` returned. Raise if it is not that."""
