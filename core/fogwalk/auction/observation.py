"""What a bidder sees and answers, as numbers.

`Bid-v0` uses these, and so can a trained bidder wherever it runs.
"""

from fogwalk.auction.base import Situation

COLUMNS = (
    *("urgency", "deadline_s", "can_run_locally", "local_s", "local_wait_s", "local_j"),
    *("send_s", "send_j", "queue_wait_s", "remote_s", "node_j", "node_fullness", "reserve"),
    *("free_buffer", "energy_left", "arrival_per_s", "rounds_lost", "last_price", "most"),
)
#: It stands for a deadline or a budget that has no limit.
_UNLIMITED = 1000.0


def observe(situation: Situation) -> list[float]:
    task, node = situation.task, situation.node
    derived = {
        "urgency": task.urgency,
        "deadline_s": min(task.deadline_at - situation.now, _UNLIMITED),
        "node_fullness": (node.queue + node.in_flight) / node.queue_limit,
        "reserve": node.reserve,
        "most": min(situation.most, _UNLIMITED),
    }
    return [float(derived[n] if n in derived else getattr(situation, n)) for n in COLUMNS]


def bid_of(action: float) -> float | None:
    """From -1 to 0, run on the device. From there to 1, bid 0.0001 to 100 a joule, by ratio."""
    return None if action <= 0 else float(10 ** (6 * min(action, 1.0) - 4))
