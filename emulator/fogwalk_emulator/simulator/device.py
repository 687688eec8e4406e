"""A simulated device: the daemon's dispatcher, driven over simulated sessions.

A task's `owner` is called with its outcome.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fogwalk import selection
from fogwalk.dispatch import Attempt, Device, Dispatcher, Receipt, Task
from fogwalk.errors import FogwalkError
from fogwalk.selection import Candidate
from fogwalk.selection.rules import Oracle
from fogwalk_emulator.simulator.clock import Alarm
from fogwalk_emulator.simulator.measured import arrival_of
from fogwalk_emulator.simulator.node import Nodes
from fogwalk_emulator.simulator.run import Run
from fogwalk_emulator.simulator.session import SimulatedSession


class SimulatedDevice:
    """A device, or a node towards its parent."""

    def __init__(self, run: Run, nodes: Nodes, name: str, device: Device) -> None:
        self.run, self.name, self._nodes = run, name, nodes
        policy = run.policy(name)
        if isinstance(policy, Oracle):
            policy.expected_s = self._true_delays_s
        self.dispatcher = Dispatcher(self, policy, run.bidder(name), device)
        self._known: dict[str, Candidate] = {}
        self._alarm = Alarm(run.clock, self.dispatcher)
        self._keeps_sessions = run.world.scenario.keep_sessions or name in run.world.nodes
        self._sessions: dict[str, SimulatedSession] = {}
        self._runner_up: Candidate | None = None

    def tell(self, method: Callable[..., Any], *arguments: Any) -> Any:
        answer = method(*arguments, self.run.clock.now)
        self._alarm.check()
        return answer

    def see(self, scan: Mapping[str, float]) -> None:
        """Take in a scan. A session outlasts its node's leaving only while it has tasks."""
        before, nodes = self._known, self._nodes
        self._known = {name: before.get(name) or self._meet(name) for name in scan}
        for name, node in self._known.items():
            node.rssi_dbm = scan[name]
        left = [name for name in before if name not in scan]
        for name in left:
            del nodes[name].listeners[before[name]]
        for session in () if self.run.world.timed else self._sessions.values():
            session.relink()
        if list(before) != list(scan):
            self.dispatcher.set_nodes(self._known.values(), self.run.clock.now, left)
            self._alarm.check()
        for name in [name for name in self._sessions if name not in scan]:
            if not self._sessions[name].candidate.in_flight:
                self.end_session(name, "it left range")

    def end_session(self, name: str, reason: str) -> None:
        session = self._sessions.pop(name)
        session.close()
        if session.suspected:
            self.tell(self.dispatcher.lose, name, reason)

    def _meet(self, name: str) -> Candidate:
        there, session = self._nodes[name], self._sessions.get(name)
        node = session.candidate if session else self.run.candidate(there.table)
        if self.run.world.timed:
            # The broker has kept its last advert, and a node that comes back starts afresh.
            node.queue = max(0, there.market.listing.queue - node.in_flight)
            self.dispatcher.renewed(name)
        there.listeners[node] = None
        return node

    # The dispatcher's driver.

    def offer(self, attempt: Attempt) -> None:
        assert attempt.node is not None
        session = self._open(attempt.node)
        self._trim()
        session.offer(attempt)

    def prepare(self, node: Candidate, service: str) -> None:
        self._runner_up = node
        self._open(node)

    def withdraw(self, attempt: Attempt) -> None:
        if passage := attempt.handle:
            passage.request.session.withdraw(passage)

    def recall(self, attempt: Attempt) -> bool:
        passage = attempt.handle
        return passage is not None and bool(passage.request.session.recall(passage))

    def run_locally(self, attempt: Attempt) -> None:
        device, arrival = self.dispatcher.device, arrival_of(attempt.task)
        run_s = self.run.world.kinds[arrival.kind].work(arrival.cycles) / device.hardware.speed_hz

        def done() -> None:
            if attempt in device.running:
                self.tell(self.dispatcher.finished, attempt, b"", Receipt(compute_s=run_s))

        self.run.clock.after(run_s, done)

    def post(self, attempt: Attempt, receipt: Receipt, own: int) -> None:
        if receipt.node in self._nodes:
            self._nodes[receipt.node].earned += receipt.charge

    def end(self, task: Task, output: Any, outcome: Receipt | FogwalkError) -> None:
        self._trim()
        self.run.clock.after(0, task.owner, outcome)
        if isinstance(outcome, FogwalkError) and outcome.__cause__:
            self.complain(outcome)

    def complain(self, error: FogwalkError) -> None:
        """A fault in a policy or a bidder stops the run, with its own traceback."""
        self.run.clock.after(0, _raise, error.__cause__ or error)

    def _open(self, node: Candidate) -> SimulatedSession:
        if (session := self._sessions.get(node.name)) is None:
            session = self._sessions[node.name] = SimulatedSession(
                self, self._nodes[node.name], node
            )
        if not node.in_session:
            node.in_session = True
            session.ready_at = self.run.clock.now + self.run.switch_cost_s(self.name)
        return session

    def _trim(self) -> None:
        """In the paper's model a session ends when the device moves to another node."""
        for name, session in () if self._keeps_sessions else self._sessions.items():
            node = session.candidate
            if node.in_session and not node.in_flight and node is not self._runner_up:
                node.in_session = not self.dispatcher.has_left(name)

    def _true_delays_s(self, nodes: Sequence[Candidate], task: selection.Task) -> list[float]:
        """For the oracle. Where tasks can meet, it also knows every queue and who is sending."""
        run, arrival = self.run, arrival_of(task)
        if not run.world.contended:
            delays_s = run.world.delays_s(self.name, arrival, run.walk_s)
            return [delays_s.get(node.name, math.inf) for node in nodes]
        return [self._true_delay_s(node, task) for node in nodes]

    def _true_delay_s(self, node: Candidate, task: selection.Task) -> float:
        run, arrival, there = self.run, arrival_of(task), self._nodes[node.name]
        link, now = run.world.link_at(self.name, node.name, run.walk_s), run.clock.now
        if link is None or not link.up_bps or not link.down_bps:
            return math.inf
        sent_at, bits = now + run.world.scenario.switch_cost_s, float(task.input_bits)
        if node.in_session:
            session = self._sessions[node.name]
            sent_at = max(now, session.ready_at)
            bits += sum(map(session.up.unsent_bits, session.up.messages))
        up_bps = there.medium.rate_with(link.up_bps) if there.medium else link.up_bps
        arrives_at = sent_at + bits / up_bps + link.delay_s
        queued_s = max(0.0, there.slot_free_at() - arrives_at)
        back_s = arrival.output_bits / link.down_bps + link.delay_s
        there_s = run.world.time_at(node.name, arrival)
        # Joining a queue also delays the tasks that come later, so the wait counts twice. Without
        # that, tasks pile up at the fast nodes until those are no better than the slow ones.
        return arrives_at - now + 2 * queued_s + there_s + back_s


def _raise(error: BaseException) -> None:
    raise error
