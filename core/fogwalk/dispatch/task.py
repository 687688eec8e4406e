"""A task on its way through a dispatcher, its attempts, and the driver that carries them out."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Protocol

from fogwalk import selection
from fogwalk.auction.base import Situation
from fogwalk.auction.receipt import Receipt
from fogwalk.auction.request import Request
from fogwalk.config.names import LOCAL
from fogwalk.errors import FogwalkError
from fogwalk.selection.base import Candidate


class State(Enum):
    WAITING = auto()
    #: In the device's own buffer.
    QUEUED = auto()
    #: It has an attempt, on a node or on the device.
    PLACED = auto()
    ENDED = auto()


@dataclass(slots=True, eq=False)
class Task(selection.Task):
    #: The dispatcher looks at none of these three. A node gets them as they are.
    payload: Any = b""
    call: Any = b""
    label: str = ""
    #: A prefix of the hash that the service's code must have.
    version: str = ""
    #: Tasks of one application and service that share a `latest` are the frames of a stream.
    application: Hashable = None
    latest: str | None = None
    #: For a call to an object: the node (or LOCAL) where that lives, or "" if any may take it.
    home: str | None = None
    object_id: str = ""
    #: It only carries an object's state, so its times say nothing about the service.
    chore: bool = False
    #: For a task that a node passes upward: the nodes it came through, and the device's bid.
    via: tuple[str, ...] = ()
    cap: float = math.inf
    #: The driver's own record of who waits for it.
    owner: Any = None

    # The rest is the dispatcher's.
    state: State = State.WAITING
    submitted_at: float = 0.0
    #: Its place among tasks of equal urgency, which it keeps when it is retried.
    turn: int = 0
    #: The attempts under way, oldest first. There are at most two.
    live: "list[Attempt]" = field(default_factory=list)
    #: The attempt that ended last without a result, and when.
    last: "tuple[Attempt, float] | None" = None
    attempts: int = 0
    late_copies: int = 0
    trial_copies: int = 0
    #: The money set aside for it: the most that any one attempt could cost.
    held: int = 0
    #: What attempts without a result have cost.
    wasted_uploads: int = 0
    wasted_bits: int = 0
    wasted_j: float = 0.0
    #: How many nodes have died while they may have been running it.
    losses: int = 0
    #: A generator's first item has gone to the caller.
    yielded: bool = False
    #: Places that can never take it, and the last reason that any place gave.
    avoid: frozenset[str] = frozenset()
    reason: str = ""
    #: Nodes that have had a copy of it.
    copied_to: frozenset[str] = frozenset()

    @classmethod
    def from_request(cls, request: Request, via: tuple[str, ...], cap: int) -> "Task":
        """The task that a node passes to its parent."""
        task = cls(request.service, request.input_bits, request.cycles, request.urgency)
        task.payload, task.call, task.label = request.payload, request.call, request.label
        task.deadline_at, task.version = request.expires_at, request.version
        task.via, task.cap = via, cap
        return task

    @property
    def bound(self) -> bool:
        """Whether it has state where it is, so that only its caller can start it elsewhere."""
        return bool(self.home) or self.yielded


@dataclass(slots=True, eq=False)
class Attempt:
    task: Task
    #: None on the device, where there is no situation either.
    node: Candidate | None
    id: int
    started_at: float
    situation: Situation | None = None
    #: A copy takes only a free slot.
    copy: bool = False
    #: The most that it may be charged, in millionths, if the device has a budget.
    held: int = 0
    switched: bool = False
    #: The driver clears this if it knows that the offer never left the device.
    sent: bool = True
    #: The driver sets this to when the session is open, if the attempt has to wait for that.
    ready_at: float = -math.inf
    #: When the node was known to have the whole input, and to have started it.
    uploaded_at: float | None = None
    running_at: float | None = None
    #: For a task that may be copied: how long it should take, and when it counts as late.
    expected_s: float = 0.0
    late_at: float = math.inf
    #: The driver's own record of it.
    handle: Any = None

    @property
    def place(self) -> str:
        return LOCAL if self.node is None else self.node.name


class Driver(Protocol):
    """The dispatcher's way to the world. No method may call back into it."""

    def offer(self, attempt: Attempt) -> None:
        """Send the task, with its bid, to `attempt.node`."""

    def withdraw(self, attempt: Attempt) -> None:
        """Abandon it, here or on its node. Nothing more may be reported of it."""

    def recall(self, attempt: Attempt) -> bool:
        """True if none of it was sent. If it is uploaded, ask the node to drop it unless begun."""

    def run_locally(self, attempt: Attempt) -> None: ...

    def prepare(self, node: Candidate, service: str) -> None:
        """Have a session and a worker ready there."""

    def post(self, attempt: Attempt, receipt: Receipt, own: int) -> None:
        """Record the charge and the system account's posting, before the result goes out."""

    def end(self, task: Task, output: Any, outcome: Receipt | FogwalkError) -> None:
        """Called exactly once for every task."""

    def complain(self, error: FogwalkError) -> None:
        """Report a fault that ended no task."""
