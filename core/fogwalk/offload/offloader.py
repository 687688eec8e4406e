"""The asyncio driver of a dispatcher: it starts attempts, and passes on what comes of them.

The agent runs one for its applications, and a node runs one towards its parent.

A task's `payload` is its bytes or, if they are not held here, a function that opens them afresh for
each attempt. Its `owner` is a `Caller`.
"""

import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from fogwalk.auction import Bidder
from fogwalk.config import limits
from fogwalk.config.names import LOCAL
from fogwalk.dispatch import Attempt, Device, Dispatcher, Receipt, Task
from fogwalk.dispatch.directory import Directory
from fogwalk.errors import AgentUnavailable, FogwalkError
from fogwalk.fleet.credentials import Credentials, is_loopback
from fogwalk.flow.payload import Buffer, Payload, Room
from fogwalk.offload.attempts import Local, Remote
from fogwalk.offload.objects import Objects
from fogwalk.offload.sessions import Sessions
from fogwalk.runtime.alarm import Alarm
from fogwalk.selection import Candidate, Policy
from fogwalk.store.ledger import Ledger
from fogwalk.wire import frames, messages
from fogwalk.workers.session import SessionWorkers

log = logging.getLogger("fogwalk")


class Caller(Protocol):
    """Whoever waits for a task. It must read or drop each `Payload`, and may call the offloader."""

    def output(self, payload: Payload) -> bool:
        """An attempt's result has begun to come. True to hear `done` only once it is all here."""

    def item(self, payload: Buffer | Payload) -> None: ...

    def done(self, output: Buffer | Payload, receipt: Receipt) -> None: ...

    def failed(self, error: FogwalkError) -> None: ...


class Offloader:
    def __init__(
        self,
        credentials: Credentials,
        revoked: set[int],
        deciders: tuple[Policy, Bidder],
        device: Device,
        ledger: Ledger,
        *,
        scans: bool = False,
        keep_sessions: bool = True,
        idle_s: float = 60.0,
    ) -> None:
        self.dispatcher = Dispatcher(self, *deciders, device)
        self.directory = Directory(
            scans=scans,
            reachable=lambda host: credentials.broker is not None or is_loopback(host),
            changed=self._on_nodes,
            protocol=frames.VERSION,
        )
        self.ledger = ledger
        #: Apart, so that inputs that wait for a node never hold up a result.
        self.inputs, self.outputs = Room(limits.AGENT_BYTES // 2), Room(limits.AGENT_BYTES // 2)
        self.sessions = Sessions(self, credentials, revoked, keep_sessions, idle_s)
        #: What runs tasks on the device, if anything does.
        self.workers: SessionWorkers | None = None
        self.objects = Objects(self.submit, self._holds_objects)
        #: The last few tasks: when each ended, its service, and its receipt or error.
        self.recent: deque[tuple[float, str, Receipt | FogwalkError]] = deque(maxlen=10)
        self.copies = 0
        #: For the owner to set. It goes into the error of a task that found no node.
        self.why_no_node_is_known: Callable[[], str] = lambda: ""
        self._endings: deque[tuple[Caller, Any, Receipt | FogwalkError]] = deque()
        self._telling = False
        self._alarm, self._expiry = Alarm(self), Alarm(self.directory)

    def submit(self, task: Task) -> None:
        """It raises Overloaded, or else the task's owner is told of its end."""
        self.tell(self.dispatcher.submit, task)

    def abort(self, task: Task, error: FogwalkError) -> None:
        self.tell(self.dispatcher.abort, task, error)

    def more(self, task: Task, amount: int) -> None:
        for attempt in task.live:
            attempt.handle.more(amount)

    def hear(self, sender: str, advert: bytes) -> None:
        self.directory.hear(sender, advert, time.monotonic())
        self._expiry.check()

    def listen(self, connected: bool) -> None:
        self.directory.listen(connected, time.monotonic())
        self._expiry.check()

    async def close(self) -> None:
        self.dispatcher.reach.replace([])
        for task in reversed(list(self.dispatcher.tasks)):
            self.abort(task, AgentUnavailable("the agent stopped before the task ended"))
        self._alarm.stop()
        self._expiry.stop()
        await self.sessions.close()

    def tell(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call the dispatcher. Callers hear of their tasks' ends afterwards, when it is at rest."""
        answer = method(*arguments, time.monotonic())
        if self._endings and not self._telling:
            self._telling = True
            try:
                while self._endings:
                    caller, output, outcome = self._endings.popleft()
                    if isinstance(outcome, Receipt):
                        caller.done(output, outcome)
                    else:
                        caller.failed(outcome)
            finally:
                self._telling = False
        self._alarm.check()
        return answer

    @property
    def wake_at(self) -> float:
        return self.dispatcher.wake_at

    def tick(self, now: float) -> None:
        self.dispatcher.hint = self._why_none_is_visible() or "see `fogwalk status`"
        self.tell(self.dispatcher.tick)

    def _why_none_is_visible(self) -> str:
        if not self.directory.entries:
            return self.why_no_node_is_known()
        entries = () if self.dispatcher.reach.nodes else self.directory.entries.items()
        return next((f"{name} is left out ({each.left_out})" for name, each in entries), "")

    # The dispatcher's driver.

    def offer(self, attempt: Attempt) -> None:
        attempt.handle = Remote(self, attempt, self.sessions.meet(attempt.place))
        self.sessions.trim()

    def run_locally(self, attempt: Attempt) -> None:
        assert self.workers is not None
        attempt.handle = Local(self, attempt, self.workers)

    def withdraw(self, attempt: Attempt) -> None:
        attempt.handle.withdraw()

    def recall(self, attempt: Attempt) -> bool:
        return isinstance(attempt.handle, Remote) and attempt.handle.recall()

    def prepare(self, node: Candidate, service: str) -> None:
        self.sessions.keep_ready(node.name).send(messages.Prepare(service))

    def post(self, attempt: Attempt, receipt: Receipt, own: int) -> None:
        self.ledger.charge(receipt.node, receipt.charge, own)

    def end(self, task: Task, output: Any, outcome: Receipt | FogwalkError) -> None:
        if task.object_id:
            self.objects.ended(task, outcome)
        self._endings.append((task.owner, output, outcome))
        self.recent.append((time.monotonic(), task.service, outcome))
        if receipt := outcome if isinstance(outcome, Receipt) else outcome.receipt:
            self.copies += receipt.late_copies + receipt.trial_copies

    def complain(self, error: FogwalkError) -> None:
        log.error("%s", error, exc_info=error.__cause__)

    def _holds_objects(self, place: str) -> bool:
        if place == LOCAL:
            return self.workers is not None and self.workers.holds_objects
        return place in self.sessions.open and self.sessions.open[place].holding

    def _on_nodes(self, visible: list[Candidate], left: list[str], fresh: list[str]) -> None:
        for name in fresh:
            self.sessions.follow(name)
            self.dispatcher.renewed(name)
        self.tell(lambda now: self.dispatcher.set_nodes(visible, now, left))
        for name in left:
            self.sessions.leave(name)
