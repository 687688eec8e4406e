"""When a node passes a task to its parent, and what the device then pays."""

from fogwalk.auction import accounts
from fogwalk.auction.auctioneer import Request
from fogwalk.config import limits
from fogwalk.dispatch import Dispatcher, Receipt, Task
from fogwalk.errors import FogwalkError, ServiceError

#: A node has one parent, so its policy has nothing to learn.
PARENT_POLICY = "fastest"


def refusal(upward: Dispatcher | None, task: Task, request: Request) -> str | None:
    """Why the task cannot go to the parent. If it can, the device's bid caps the node's."""
    if upward is None:
        return "it has no parent"
    if len(task.via) > limits.HOPS:
        return f"the task has been passed on {limits.HOPS} times"
    parents = upward.reach.open_to(task.service)
    if not parents:
        return "its parent cannot take the task"
    if parents[0].name in task.via:
        return f"its parents form a loop: {' > '.join([*task.via, parents[0].name])}"
    task.deadline_at = request.expires_at
    task.cap = accounts.charge(request.bid, request.energy_j)
    return None


def receipt(request: Request, above: Receipt, reserve: float) -> Receipt:
    """The device pays the reserve price with the parent's charge on top, but at most its bid."""
    surcharge = above.charge / accounts.MICRO / request.energy_j
    price = min(reserve + surcharge, request.bid)
    return Receipt(
        wait_s=above.total_s - above.compute_s,
        compute_s=above.compute_s,
        cpu_s=above.cpu_s,
        price=price,
        charge=accounts.charge(price, request.energy_j),
        forwarded=[above.node, *above.forwarded],
    )


def code(error: FogwalkError) -> str:
    """What the device is told. Unless the service itself failed, it may try elsewhere."""
    return error.code if isinstance(error, ServiceError) else "full"
