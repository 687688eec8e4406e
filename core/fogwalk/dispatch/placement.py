"""Where a task goes. The policy picks the node, and the bidder chooses between it and the device.

Whatever either of them raises comes out of here as a `TaskError` that names it.
"""

import math
from collections.abc import Callable, Sequence

from fogwalk import errors
from fogwalk.auction.base import Bidder, Situation
from fogwalk.config.names import LOCAL
from fogwalk.dispatch.device import Device
from fogwalk.dispatch.health import Health
from fogwalk.dispatch.reach import Reach
from fogwalk.dispatch.task import Task
from fogwalk.selection.base import Candidate, Policy

#: A node with a standing bid, or the expected compute time on the device, or None for nowhere.
Choice = Situation | float | None
Pick = Callable[[Sequence[Candidate], Task, float], Candidate | None]


class Placement:
    def __init__(self, policy: Policy, bidder: Bidder, device: Device, reach: Reach) -> None:
        self.policy, self.bidder, self.health = policy, bidder, Health()
        self._device, self._reach = device, reach

    def choose(self, task: Task, now: float) -> Choice:
        """Raises a TaskError if the task has no place and waiting cannot give it one."""
        if task.home:
            return self._at_home(task, task.home, now)
        avoid = self._avoided(task)
        here = LOCAL not in avoid and self._device.has_room(task)
        while nodes := self.nodes(task, avoid):
            node = _picked(self.policy.choose, nodes, task, now)
            if node is None:
                raise plugin_error(ValueError("the policy chose None, which it was not offered"))
            situation = self._device.situation(task, node, now)
            if situation.most < node.reserve:
                avoid |= {node.name}
                continue
            situation.can_run_locally &= here
            return situation if self.bid(situation) else situation.local_s
        if here:
            return self._device.local_s(task)
        self._give_up_if_hopeless(task, avoid)
        return None

    def choose_copy(self, task: Task, pick: Pick, now: float) -> Situation | None:
        """A node that seems to have a free slot. A copy bids the reserve price."""
        avoid = self._avoided(task) | task.copied_to | {task.live[0].place}
        # The advertised queue may still hold a task of ours that has ended, so one more is allowed.
        nodes = [
            node
            for node in self.nodes(task, avoid)
            if node.in_flight < node.slots
            and node.queue + node.in_flight <= node.slots
            and node.name not in self._reach.doubted
        ]
        node = _picked(pick, nodes, task, now) if nodes else None
        if node is None:
            return None
        situation = self._device.situation(task, node, now)
        situation.bid = node.reserve
        return situation if situation.most >= node.reserve else None

    def runner_up(self, task: Task, now: float) -> Candidate | None:
        nodes = self.nodes(task, self._avoided(task) | {each.place for each in task.live})
        return _picked(self.policy.choose_copy, nodes, task, now) if nodes else None

    def nodes(self, task: Task, avoid: frozenset[str]) -> Sequence[Candidate]:
        """Those that can take it now. One in doubt is a last resort, and never for a frame."""
        nodes, doubted = self._reach.open_to(task.service, task.version), self._reach.doubted
        if avoid and any(node.name in avoid for node in nodes):
            nodes = tuple(node for node in nodes if node.name not in avoid)
        if doubted and any(node.name in doubted for node in nodes):
            sound = tuple(node for node in nodes if node.name not in doubted)
            return sound if sound or task.latest is not None or task.live else nodes
        return nodes

    def has_other_place(self, task: Task, place: str) -> bool:
        nodes = self.nodes(task, task.avoid | self._reach.doubted | {place})
        return bool(nodes) or (place != LOCAL and self._device.has_room(task))

    def bid(self, situation: Situation) -> bool:
        """Ask the bidder. False if it would rather run the task on the device, and can."""
        try:
            bid = self.bidder.bid(situation)
            if bid is None and situation.can_run_locally:
                return False
            _stand(situation, bid)
        except Exception as error:
            raise plugin_error(error) from error
        return True

    def rebid(self, situation: Situation) -> None:
        try:
            _stand(situation, self.bidder.rebid(situation))
        except Exception as error:
            raise plugin_error(error) from error

    def _at_home(self, task: Task, place: str, now: float) -> Choice:
        """A call waits for its object's node, unless that is gone and another place is not."""
        device, reach = self._device, self._reach
        if place == LOCAL and device.serves(task):
            return device.local_s(task) if device.has_room(task) else None
        node = reach.nodes.get(place)
        if node is None or task.service not in node.services or reach.is_lost(place):
            if place == LOCAL or self.has_other_place(task, place):
                raise errors.NodeLost(f"{task.service}: {place}, which holds its object, is gone")
            return None
        if node not in reach.open_to(task.service):
            return None
        situation = device.situation(task, node, now)
        if situation.most >= node.reserve:
            situation.can_run_locally = False
            self.bid(situation)
            return situation
        self._give_up_if_penniless(task)
        return None

    def _avoided(self, task: Task) -> frozenset[str]:
        health, service = self.health, task.service
        if not health.failing.get(service) or not (aside := health.set_aside(service)):
            return task.avoid
        reach = self._reach
        places = {node.name for node in reach.serving(task) if not reach.is_lost(node.name)}
        places = (places | {LOCAL} if self._device.serves(task) else places) - task.avoid
        if places and places <= aside:
            health.clear_some(service, places)
            aside = health.set_aside(service)
        elif task.repeatable and places - aside <= reach.doubted:
            return task.avoid
        return task.avoid | aside

    def _give_up_if_hopeless(self, task: Task, avoid: frozenset[str]) -> None:
        service, reach = task.service, self._reach
        if task.live or (self._device.serves(task) and LOCAL not in task.avoid):
            return
        able = {node.name for node in reach.serving(task)} - task.avoid
        if able:
            usable = able - self.health.set_aside(service)
            if usable and usable <= avoid:
                self._give_up_if_penniless(task)
        elif task.avoid:
            raise errors.ServiceError(f"{service}: no node can run it; {task.reason}")
        else:
            for node in reach.nodes.values():
                if reason := node.withdrawn.get(service):
                    raise errors.ServiceError(f"{service} on {node.name}: {reason}")

    def _give_up_if_penniless(self, task: Task) -> None:
        if not self._device.wallet.held:
            raise errors.OverBudget(f"{task.service}: the budget left covers no reserve price")


def plugin_error(error: Exception) -> errors.TaskError:
    failure = errors.TaskError(f"the policy or bidder raised {type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure


def _picked(pick: Pick, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate | None:
    try:
        node = pick(nodes, task, now)
        if node is not None and node not in nodes:
            raise ValueError(f"the policy chose {node!r}, which it was not offered")
    except Exception as error:
        raise plugin_error(error) from error
    return node


def _stand(situation: Situation, bid: float | None) -> None:
    if bid is not None and math.isnan(bid):
        raise ValueError("the bidder bid NaN")
    situation.bid = max(situation.node.reserve, min(bid or 0.0, situation.most))
