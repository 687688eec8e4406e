"""The asyncio driver of a dispatcher: its sessions, its ledger and its local workers.

The agent runs one for its applications, and a node runs one towards its parent.
"""

import logging
import secrets
import time
from collections.abc import Callable
from typing import Any

from fogwalk.auction import Bidder
from fogwalk.dispatch import Attempt, Device, Dispatcher, Receipt, Task
from fogwalk.dispatch.directory import Directory
from fogwalk.errors import AgentUnavailable, FogwalkError
from fogwalk.fleet.credentials import Credentials, Peer, is_loopback
from fogwalk.offload.connection import Connection
from fogwalk.runtime.alarm import Alarm
from fogwalk.selection import Candidate, Policy
from fogwalk.store.ledger import Ledger
from fogwalk.wire import messages
from fogwalk.wire.messages import Message
from fogwalk.workers.session import Run, SessionWorkers, gathered
from fogwalk.workers.worker import Failure

#: Each open session costs the device buffers, and its node a worker.
IDLE_SESSIONS = 16
#: A task's owner: called once with the output and the receipt, or with the error.
Done = Callable[[Task, bytes, Receipt | FogwalkError], None]
log = logging.getLogger("fogwalk")


class Offloader:
    def __init__(
        self,
        credentials: Credentials,
        revoked: set[int],
        deciders: tuple[Policy, Bidder],
        device: Device,
        ledger: Ledger,
        *,
        workers: SessionWorkers | None = None,
        scans: bool = False,
        keep_sessions: bool = True,
        idle_s: float = 60.0,
    ) -> None:
        self.dispatcher = Dispatcher(self, *deciders, device)
        self.directory = Directory(
            scans=scans,
            reachable=lambda host: credentials.broker is not None or is_loopback(host),
            changed=self._on_nodes,
        )
        self.ledger = ledger
        self.connections: dict[str, Connection] = {}
        self._context, self._revoked = credentials.client_context(), revoked
        self._workers, self._keep_sessions, self._idle_s = workers, keep_sessions, idle_s
        self._runs: dict[Attempt, Run] = {}
        self._boot = secrets.token_urlsafe(8)
        self._alarm, self._expiry = Alarm(self.dispatcher), Alarm(self.directory)

    def submit(self, task: Task, done: Done) -> None:
        """`done` is called while the dispatcher is at work, so it must not call back into it."""
        task.owner = done
        self._tell(self.dispatcher.submit, task)

    def abort(self, task: Task, error: FogwalkError) -> None:
        self._tell(self.dispatcher.abort, task, error)

    def hear(self, sender: str, advert: bytes) -> None:
        self.directory.hear(sender, advert, time.monotonic())
        self._expiry.check()

    def listen(self, connected: bool) -> None:
        self.directory.listen(connected, time.monotonic())
        self._expiry.check()

    def meet(self, name: str) -> Connection:
        """The session with a visible node. Opening one also settles the ledgers."""
        connection = self.connections.get(name)
        if connection is None:
            entry = self.directory.entries[name]
            connection = self.connections[name] = Connection(
                self, name, entry.address, self._idle_s
            )
            connection.open(self._context)
            entry.node.in_session = True
        return connection

    def drop_revoked(self) -> None:
        for connection in list(self.connections.values()):
            if connection.peer is not None and self.distrusts(connection.peer):
                connection.fail("its certificate is revoked")

    def close(self) -> None:
        self.dispatcher.reach.replace([])
        for task in reversed(list(self.dispatcher.tasks)):
            self.abort(task, AgentUnavailable("the agent stopped before the task ended"))
        for name in list(self.connections):
            self._hang_up(name)
        self._alarm.stop()
        self._expiry.stop()
        self.ledger.close()

    # The dispatcher's driver.

    def offer(self, attempt: Attempt) -> None:
        attempt.handle = f"{self._boot}-{attempt.id}"
        self.meet(attempt.place).add(attempt)
        if len(self.connections) > 1:
            self._trim()

    def withdraw(self, attempt: Attempt) -> None:
        if attempt.node is None:
            self._runs.pop(attempt).cancel()
        elif connection := self.connections.get(attempt.place):
            if not connection.unsent(attempt):
                connection.send(messages.Withdraw(id=attempt.handle))
            connection.remove(attempt)

    def recall(self, attempt: Attempt) -> bool:
        connection = self.connections[attempt.place]
        if not connection.unsent(attempt):
            connection.send(messages.Withdraw(id=attempt.handle, if_waiting=True))
        return connection.unsent(attempt)

    def run_locally(self, attempt: Attempt) -> None:
        def done(output: bytes, outcome: Receipt | Failure) -> None:
            del self._runs[attempt]
            if isinstance(outcome, Receipt):
                self._tell(self.dispatcher.finished, attempt, output, outcome)
            else:
                self._tell(self.dispatcher.failed, attempt, *outcome)

        assert self._workers is not None
        task, attempt.handle = attempt.task, f"{self._boot}-{attempt.id}"
        self._runs[attempt] = self._workers.run(
            task.service, task.payload, task.cycles, gathered(done)
        )

    def prepare(self, node: Candidate, service: str) -> None:
        self.meet(node.name)

    def post(self, attempt: Attempt, receipt: Receipt, own: int) -> None:
        self.ledger.charge(receipt.node, attempt.handle, receipt.charge, own)

    def end(self, task: Task, output: bytes, outcome: Receipt | FogwalkError) -> None:
        task.owner(task, output, outcome)

    def complain(self, error: FogwalkError) -> None:
        log.error("%s", error, exc_info=error.__cause__)

    # The connections' owner.

    def distrusts(self, peer: Peer) -> bool:
        return peer.serial in self._revoked

    def offer_for(self, connection: Connection, attempt: Attempt) -> Message:
        task = attempt.task
        self.dispatcher.uploaded(attempt, time.monotonic())
        paid, connection.paid = connection.paid, []
        return messages.Offer(
            id=attempt.handle,
            service=task.service,
            cycles=task.cycles,
            urgency=task.urgency,
            timeout_s=max(0.0, task.deadline_at - time.monotonic()),
            terms=self.dispatcher.terms(attempt),
            round_trip_s=connection.tls_s,
            via=task.via,
            label=task.label,
            copy_=attempt.copy,
            paid=paid,
        )

    def on_message(self, connection: Connection, message: Message, payload: bytes) -> None:
        dispatcher, tasks = self.dispatcher, connection.tasks
        if isinstance(message, messages.Result):
            self._on_result(connection, message, payload)
        elif isinstance(message, messages.Refusal) and (task := tasks.get(message.id)):
            connection.remove(task)
            self._tell(dispatcher.failed, task, message.code, message.reason[:4000])
        elif isinstance(message, messages.Ask):
            bids = {
                key: self._tell(dispatcher.rebid, tasks[key]) for key in message.ids if key in tasks
            }
            connection.send(messages.Bids(terms={key: bid for key, bid in bids.items() if bid}))
        elif isinstance(message, messages.Award):
            if confirmed := [key for key in message.invoices if key in tasks]:
                connection.send(messages.Confirm(ids=confirmed))
            for key in message.lost:
                if key in tasks:
                    self._tell(dispatcher.outbid, tasks[key], message.price)
        elif isinstance(message, messages.Unsettled):
            charged, asked = self.ledger.charged(connection.name), set(message.ids)
            if charged is not None:
                connection.send(messages.Settle(paid=[*asked & charged], void=[*asked - charged]))

    def on_lost(self, connection: Connection, reason: str) -> None:
        self._hang_up(connection.name)
        if connection.tasks:
            log.warning("lost the node %s: %s", connection.name, reason)
            self._tell(self.dispatcher.lose, connection.name, reason)

    def _on_result(self, connection: Connection, result: messages.Result, output: bytes) -> None:
        now, task = time.monotonic(), connection.tasks.get(result.id)
        if task is None:
            connection.send(messages.Settle(paid=[], void=[result.id]))
            return
        connection.remove(task)
        receipt = connection.receipt(task, result, now)
        if self.dispatcher.device.wallet.budget is not None and result.charge > task.held:
            receipt.charge = 0
            connection.send(messages.Settle(paid=[], void=[result.id]))
            task.handle += "-unpaid"  # So that the ledger never vouches for the node's entry.
        else:
            # It goes out with a later message, by when `finished` has written the ledger.
            connection.paid.append(result.id)
        receipt.received_bits = 8 * len(output)
        self.dispatcher.finished(task, output, receipt, now)
        self._alarm.check()
        if not self._keep_sessions and len(self.connections) > 1:
            self._trim()

    def _on_nodes(self, visible: list[Candidate], left: list[str], fresh: list[str]) -> None:
        dispatcher = self.dispatcher
        for name in left:
            self._hang_up(name)
        for name in fresh:
            connection, entry = self.connections.get(name), self.directory.entries[name]
            if connection and not connection.tasks and connection.address != entry.address:
                self._hang_up(name)
            entry.node.in_session = name in self.connections
            dispatcher.renewed(name)
        dispatcher.set_nodes(visible, time.monotonic())
        for name in left:
            dispatcher.lose(name, "it left range", time.monotonic())
        self._alarm.check()

    def _trim(self) -> None:
        """In the paper's model a session ends when the device moves to another node."""
        keep = IDLE_SESSIONS if self._keep_sessions else 0
        if len(self.connections) > keep:
            current = self.dispatcher.current
            idle = [c for c in self.connections.values() if not c.tasks and c.name != current]
            for connection in sorted(idle, key=lambda c: -c.used_at)[keep:]:
                self._hang_up(connection.name)

    def _hang_up(self, name: str) -> None:
        if connection := self.connections.pop(name, None):
            connection.close()
        if entry := self.directory.entries.get(name):
            entry.node.in_session = False

    def _tell(self, method: Callable[..., Any], *arguments: Any) -> Any:
        answer = method(*arguments, time.monotonic())
        self._alarm.check()
        return answer
