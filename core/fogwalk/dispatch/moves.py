"""When it pays to move an object to another node.

No one knows how many calls are still to come. So an object moves once the time that its calls
would have saved at another node has grown to what the move costs. This is the usual rule for
renting or buying when the future is unknown.
"""

from dataclasses import dataclass, field

from fogwalk.auction.receipt import Receipt
from fogwalk.config import limits
from fogwalk.config.names import LOCAL
from fogwalk.dispatch.device import Device
from fogwalk.dispatch.placement import Placement
from fogwalk.dispatch.reach import Reach
from fogwalk.dispatch.task import Task
from fogwalk.selection.base import Candidate

#: Calls are judged together over this long, so that a call pays little for it.
_EVERY_S = 0.1
#: A node must promise to save this share of a call's time, so that like nodes do not trade objects.
_LEAD = 0.2
#: Rebuilding an object in a worker that is ready; and opening a session first.
_REBUILD_S, _SESSION_S = 0.05, 0.1


@dataclass(slots=True)
class _Record:
    home: str
    judged_at: float
    #: Over the calls since then.
    calls: int = 0
    delay_s: float = 0.0
    compute_s: float = 0.0
    #: What each other node would have saved so far.
    saved_s: dict[str, float] = field(default_factory=dict)
    target: str | None = None


class Moves:
    def __init__(self, placement: Placement, device: Device, reach: Reach) -> None:
        self._placement, self._device, self._reach = placement, device, reach
        self._records: dict[str, _Record] = {}

    def advise(self, task: Task, receipt: Receipt, now: float) -> str | None:
        """The node to move to, after a call to an object."""
        record = self._records.pop(task.object_id, None)
        if record is None or record.home != receipt.node:
            record = _Record(receipt.node, now)
        self._records[task.object_id] = record
        if len(self._records) > limits.PENDING_TASKS:
            del self._records[next(iter(self._records))]
        record.calls += 1
        record.delay_s += receipt.total_s - receipt.stalled_s - receipt.switch_s
        record.compute_s += receipt.compute_s
        if now - record.judged_at >= _EVERY_S:
            self._judge(record, task, now)
            record.judged_at, record.calls, record.delay_s, record.compute_s = now, 0, 0.0, 0.0
        return record.target

    def _judge(self, record: _Record, task: Task, now: float) -> None:
        device, place, home = self._device, record.home, self._reach.nodes.get(record.home)
        avoid = self._placement.health.set_aside(task.service) | self._reach.doubted | {place}
        nodes = self._placement.nodes(task, avoid)
        gains_s: dict[str, float] = {}
        for node in nodes:
            saving_s = self._saving_s(record, task, home, node, now) - _LEAD * record.delay_s
            gains_s[node.name] = max(0.0, record.saved_s.get(node.name, 0.0) + saving_s)
        record.saved_s = {}
        surplus_s = {}
        for node in nodes:
            cost_s = _REBUILD_S + (0.0 if node.in_session else _SESSION_S)
            cost_s += sum(device.send_s(name, task.state_bits) for name in (place, node.name))
            # Capped, so that a node that has stopped being better soon stops being named.
            record.saved_s[node.name] = min(gains_s[node.name], 2 * cost_s)
            surplus_s[node.name] = gains_s[node.name] - cost_s
        leaving = home is None and place != LOCAL
        if record.target not in surplus_s or not (leaving or record.saved_s[record.target]):
            best = max(surplus_s, key=surplus_s.__getitem__, default=None)
            record.target = best if best and (leaving or surplus_s[best] >= 0) else None

    def _saving_s(
        self, record: _Record, task: Task, home: Candidate | None, node: Candidate, now: float
    ) -> float:
        if home and (saving_s := self._placement.policy.saving_s(home, node, task)) is not None:
            return record.calls * saving_s
        device, situation = self._device, self._device.situation(task, node, now)
        speed_hz = home.speed_hz if home else device.hardware.speed_hz
        guess_s = record.compute_s / record.calls * speed_hz / node.speed_hz
        there_s = situation.send_s + situation.queue_wait_s + device.run_s(node.name, task, guess_s)
        return record.delay_s - record.calls * there_s
