"""What a policy sees, as a table of numbers with a row for each node.

`Select-v0` shows this table, and a trained policy builds the same one wherever it runs.
"""

from collections.abc import Sequence

from fogwalk.selection.base import Candidate, Feedback, Task

#: A name that ends in `_time` is a time divided by `usual_s`, so that it means the same at any
#: scale. The last four columns are the same in every row.
COLUMNS = (
    *("present", "in_session", "newness", "signal", "load", "compute_time", "switch_time"),
    *("mean_extra_time", "last_extra_time", "failed_share"),
    *("deadline_time", "urgency", "input_mbit", "usual_s"),
)
#: A mean follows about this many of the latest tasks.
_MEMORY = 20
_NODES_KEPT = 4096
#: A deadline that is further off than this many usual delays is as good as none.
_FAR = 10.0
_UNHEARD_DBM = -70.0


class Observer:
    """Remembers how each node has done. `usual_s` is the device's own mean delay of late."""

    def __init__(self) -> None:
        #: By node: its attempts, mean and last time beyond its advert's, and share that failed.
        self._seen: dict[str, tuple[int, float, float, float]] = {}
        self._tasks, self._usual_s, self._switch_s = 0, 0.0, 0.0

    def table(self, nodes: Sequence[Candidate], task: Task, now: float) -> list[float]:
        """The rows of these nodes, one after another."""
        usual_s = max(self._usual_s or _compute_s(nodes[0], task), 1e-6)
        left = min(max(task.deadline_at - now, 0.0) / usual_s, _FAR)
        urgency, input_mbit, switch = task.urgency, task.input_bits / 1e6, self._switch_s / usual_s
        cells: list[float] = []
        for node in nodes:
            count, mean_s, last_s, failed = self._seen.get(node.name, (0, 0.0, 0.0, 0.0))
            rssi_dbm, free = node.rssi_dbm, node.in_session
            cells += (
                1.0,
                1.0 if free else 0.0,
                1 / (1 + count),
                1 + (_UNHEARD_DBM if rssi_dbm is None else rssi_dbm) / 100,
                (node.queue + node.in_flight) / node.slots,
                _compute_s(node, task) / usual_s,
                0.0 if free else switch,
                mean_s / usual_s,
                last_s / usual_s,
                failed,
                left,
                urgency,
                input_mbit,
                usual_s,
            )
        return cells

    def learn(self, feedback: Feedback) -> None:
        count, mean_s, _, failed = self._seen.pop(feedback.node.name, (0, 0.0, 0.0, 0.0))
        extra_s = feedback.delay_s - _compute_s(feedback.node, feedback.task)
        if feedback.failed:
            # It would have taken longer than this, so it cannot make the node look better.
            extra_s = max(extra_s, mean_s)
        else:
            self._tasks += 1
            self._usual_s += (feedback.delay_s - self._usual_s) / min(self._tasks, _MEMORY)
        self._switch_s = feedback.switch_s or self._switch_s
        weight = 1 / min(count + 1, _MEMORY)
        mean_s += weight * (extra_s - mean_s)
        failed += weight * ((feedback.failed and not feedback.cut_short) - failed)
        self._seen[feedback.node.name] = count + 1, mean_s, extra_s, failed
        if len(self._seen) > _NODES_KEPT:
            del self._seen[next(iter(self._seen))]


def shortlist(nodes: Sequence[Candidate], most: int) -> Sequence[Candidate]:
    """Of more nodes than a table has rows: those in session, and then the best heard."""
    if len(nodes) <= most:
        return nodes
    # One number sorts faster than a pair, and no two signals differ by this much.
    return sorted(nodes, key=lambda n: -(n.rssi_dbm or _UNHEARD_DBM) - 1e4 * n.in_session)[:most]


def _compute_s(node: Candidate, task: Task) -> float:
    return task.cycles / node.speed_hz if task.cycles else node.services.get(task.service, 0.0)
