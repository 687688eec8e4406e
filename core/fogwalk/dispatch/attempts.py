"""The attempts under way, and what each holds: a place at its node, and money."""

import itertools

from fogwalk.auction.base import Situation
from fogwalk.auction.receipt import Receipt
from fogwalk.dispatch.device import Device
from fogwalk.dispatch.reach import Reach
from fogwalk.dispatch.task import Attempt, Driver, State, Task


class Attempts:
    def __init__(self, driver: Driver, device: Device, reach: Reach, first_id: int) -> None:
        #: The node that got the last attempt that was not a copy.
        self.current: str | None = None
        self._driver, self._device, self._reach = driver, device, reach
        self._ids = itertools.count(first_id)
        self._at: dict[str, dict[Attempt, None]] = {}

    def at(self, name: str) -> list[Attempt]:
        return list(self._at.get(name, ()))

    def offer(self, task: Task, situation: Situation, now: float, copy: bool = False) -> Attempt:
        node = situation.node
        attempt = Attempt(task, node, next(self._ids), now, situation, copy)
        if task.repeatable:
            attempt.expected_s = situation.send_s + situation.queue_wait_s + situation.remote_s
        if copy:
            task.copied_to |= {node.name}
        else:
            task.attempts += 1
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
        task, situation, took_s = attempt.task, attempt.situation, now - attempt.started_at
        self.close(attempt)
        if not attempt.copy:
            task.last = attempt, now
        if situation is None:
            task.wasted_j += took_s * self._device.hardware.power_w
            return
        # An upload that was cut short is taken to have gone at the link's usual rate.
        share = (
            1.0 if attempt.uploaded_at is not None else min(1.0, took_s / (situation.send_s or 1.0))
        )
        task.wasted_uploads += attempt.uploaded_at is not None
        task.wasted_bits += round(share * task.input_bits)
        task.wasted_j += share * situation.send_j

    def withdraw(self, attempt: Attempt, now: float) -> None:
        self._driver.withdraw(attempt)
        self.waste(attempt, now)

    def abandon(self, task: Task, now: float) -> None:
        for attempt in list(task.live):
            self.withdraw(attempt, now)
        self._device.queued.pop(task, None)


def complete(receipt: Receipt, attempt: Attempt, now: float) -> None:
    """Add to a result's receipt what only the dispatcher knows."""
    task, situation = attempt.task, attempt.situation
    receipt.total_s = now - task.submitted_at
    if situation is None:
        receipt.wait_s = max(0.0, receipt.total_s - receipt.switch_s - receipt.compute_s)
        return
    receipt.node, receipt.switched = situation.node.name, attempt.switched
    receipt.bid, receipt.sent_bits = situation.bid, task.input_bits
    receipt.stalled_s = attempt.started_at - task.submitted_at
    link_s = now - attempt.started_at - receipt.switch_s - receipt.wait_s - receipt.compute_s
    # An upload overlaps the start of a worker, so only what is left of the delay counts as one.
    receipt.upload_s = max(0.0, min(receipt.upload_s, link_s - receipt.download_s))
    receipt.other_s = max(0.0, link_s - receipt.download_s - receipt.upload_s)


def receipt_of_failure(task: Task, now: float) -> Receipt:
    """No node reports the times of a failure, so these are as the device heard of them."""
    total_s = now - task.submitted_at
    if task.last is None:
        return Receipt("", total_s=total_s, stalled_s=total_s)
    attempt, ended_at = task.last
    receipt = Receipt(attempt.place, attempt.switched, total_s=total_s)
    receipt.bid = attempt.situation.bid if attempt.situation else 0.0
    receipt.stalled_s = total_s - (ended_at - attempt.started_at)
    running_at = ended_at if attempt.running_at is None else attempt.running_at
    receipt.compute_s = ended_at - running_at
    # A refusal or an error that is the first news of an upload does not say how long that took.
    if attempt.uploaded_at is None or attempt.uploaded_at >= ended_at:
        receipt.other_s = running_at - attempt.started_at
    else:
        uploaded_at = min(attempt.uploaded_at, running_at)
        receipt.upload_s, receipt.wait_s = (
            uploaded_at - attempt.started_at,
            running_at - uploaded_at,
        )
    return receipt
