"""A task on its way through a dispatcher, and the account of it that comes back."""

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Protocol

from fogwalk import selection
from fogwalk.auction.base import Situation
from fogwalk.config.names import LOCAL
from fogwalk.errors import FogwalkError
from fogwalk.selection.base import Candidate


class State(Enum):
    WAITING = "waiting for a place"
    REMOTE = "offered to a node"
    QUEUED = "in the device's buffer"
    RUNNING = "running on the device"
    ENDED = "ended"


@dataclass(slots=True)
class Receipt:
    """Where a task ran and where its time went. The six times after `total_s` add up to it."""

    node: str = LOCAL
    switched: bool = False
    attempts: int = 0
    total_s: float = 0.0
    #: Before the attempt that succeeded: waiting for a node, and attempts that failed.
    stalled_s: float = 0.0
    switch_s: float = 0.0
    upload_s: float = 0.0
    wait_s: float = 0.0
    compute_s: float = 0.0
    download_s: float = 0.0
    #: The parts of `switch_s`: connect, tls, create, start, ready and setup.
    switch_parts_s: dict[str, float] = field(default_factory=dict)
    #: Whether the worker came from the node's pool of ready ones.
    warm: bool = False
    cpu_s: float = 0.0
    bid: float = 0.0
    price: float = 0.0
    #: In millionths.
    charge: int = 0
    #: The nodes that the task was passed on to, in order.
    forwarded: list[str] = field(default_factory=list)
    #: Modelled: the device's power times the time it computed or sent.
    energy_j: float = 0.0
    #: Uploads to a node that then refused the task, or that the task gave up on.
    wasted_uploads: int = 0

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


@dataclass(slots=True, eq=False)
class Task(selection.Task):
    id: str = ""
    payload: bytes = b""
    submitted_at: float = 0.0
    #: Its place among tasks of equal urgency, which it keeps when it is retried.
    turn: int = 0
    deadline_at: float = math.inf
    #: A newer task of the same stream replaces this one if it has not started.
    latest: str | None = None
    #: For a task that a node passes upward: the nodes it came through, and the device's bid.
    via: tuple[str, ...] = ()
    cap: float = math.inf
    #: The driver's own record of who waits for it.
    owner: Any = None
    state: State = State.WAITING
    node: Candidate | None = None
    situation: Situation | None = None
    attempts: int = 0
    attempt_at: float = 0.0
    switched: bool = False
    held: int = 0
    superseded: bool = False
    wasted_uploads: int = 0
    wasted_j: float = 0.0
    #: Nodes that can never take it, and the last reason that any node gave.
    avoid: frozenset[str] = frozenset()
    reason: str = ""

    def waste_upload(self) -> None:
        assert self.situation is not None
        self.wasted_uploads += 1
        self.wasted_j += self.situation.send_j

    @property
    def attempt_id(self) -> str:
        return f"{self.id}.{self.attempts}"


class Driver(Protocol):
    """The dispatcher's way to the world. No method may call back into it."""

    def offer(self, task: Task) -> None:
        """Send the task, with its bid, to `task.node`."""

    def withdraw(self, task: Task) -> None:
        """Abandon the current attempt, here or on its node. Nothing more may be reported of it."""

    def recall(self, task: Task) -> bool:
        """Ask the node to give the task up if it has not started. True if it was never sent."""

    def run_locally(self, task: Task) -> None: ...

    def post(self, task: Task, receipt: Receipt, own: int) -> None:
        """Record the charge and the system account's posting, before the result goes out."""

    def end(self, task: Task, output: bytes, outcome: Receipt | FogwalkError) -> None:
        """Called exactly once for every task."""

    def complain(self, error: FogwalkError) -> None:
        """Report a plug-in's fault that ended no task."""
