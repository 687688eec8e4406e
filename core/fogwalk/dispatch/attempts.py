"""The attempts under way, and what each holds: a place at its node, and money."""

import itertools

from fogwalk.auction.base import Situation
from fogwalk.dispatch.device import Device
from fogwalk.dispatch.reach import Reach
from fogwalk.dispatch.task import Attempt, Driver, State, Task


class Attempts:
    def __init__(self, driver: Driver, device: Device, reach: Reach, first_id: int) -> None:
        #: The node that got the last attempt that was not a copy.
        self.current: str | None = None
        #: The node whose copy has won since then.
        self.winner: str | None = None
        self._driver, self._device, self._reach = driver, device, reach
        self._ids = itertools.count(first_id)
        self._at: dict[str, dict[Attempt, None]] = {}

    def at(self, name: str) -> list[Attempt]:
        return list(self._at.get(name, ()))

    def running_at(self, name: str) -> list[Attempt]:
        """Word of a start may not have come, but a node begins the most urgent and oldest first."""
        sent = [attempt for attempt in self.at(name) if attempt.sent]
        ranked = sorted(sent, key=lambda a: (a.running_at is None, -a.task.urgency, a.id))
        return [each for rank, each in enumerate(ranked) if each.node and rank < each.node.slots]

    def offer(self, task: Task, situation: Situation, now: float, copy: bool = False) -> Attempt:
        node = situation.node
        attempt = Attempt(task, node, next(self._ids), now, situation, copy)
        if task.repeatable:
            attempt.expected_s = situation.send_s + situation.queue_wait_s + situation.remote_s
        if copy:
            task.copied_to |= {node.name}
        else:
            task.attempts, self.winner = task.attempts + 1, None
            attempt.switched, self.current = self.current not in (None, node.name), node.name
        task.state = State.PLACED
        task.live.append(attempt)
        self._at.setdefault(node.name, {})[attempt] = None
        self._device.hold(task)
        self._reach.claim(node)
        self._driver.offer(attempt)
        return attempt

    def queue(self, task: Task, run_s: float) -> None:
        task.state = State.QUEUED
        self._device.queued[task] = run_s

    def start_queued(self, now: float) -> None:
        device = self._device
        while device.queued and len(device.running) < device.hardware.slots:
            task = next(iter(device.queued))
            if task.deadline_at <= now:
                break
            attempt = Attempt(task, None, next(self._ids), now, running_at=now)
            device.running[attempt] = device.queued.pop(task)
            task.state = State.PLACED
            task.live.append(attempt)
            task.attempts += 1
            self._driver.run_locally(attempt)

    def close(self, attempt: Attempt) -> None:
        task, node = attempt.task, attempt.node
        task.live.remove(attempt)
        if not task.live:
            task.state = State.WAITING
        if node is None:
            del self._device.running[attempt]
            return
        there = self._at[node.name]
        del there[attempt]
        if not there:
            del self._at[node.name]
        self._reach.release(node)
        self._device.hold(task)

    def waste(self, attempt: Attempt, now: float) -> None:
        """Close an attempt that brought no result, and note what it cost."""
        task, situation = attempt.task, attempt.situation
        took_s = max(0.0, now - max(attempt.started_at, attempt.ready_at))
        self.close(attempt)
        if not attempt.copy:
            task.last = attempt, now
        if situation is None:
            task.wasted_j += took_s * self._device.hardware.power_w
            return
        if attempt.uploaded_at is None:
            # An upload that was cut short is taken to have gone at the link's usual rate.
            share = min(1.0, took_s / (situation.send_s or 1.0)) if attempt.sent else 0.0
        else:
            share = 1.0
            task.wasted_uploads += 1
        task.wasted_bits += round(share * task.input_bits)
        task.wasted_j += share * situation.send_j

    def withdraw(self, attempt: Attempt, now: float) -> None:
        self._driver.withdraw(attempt)
        self.waste(attempt, now)

    def abandon(self, task: Task, now: float) -> None:
        for attempt in list(task.live):
            self.withdraw(attempt, now)
        self._device.queued.pop(task, None)
