"""Places each task, moves it when its node fails, and ends it exactly once.

The policy picks the node and the bidder decides between that node and the device. A task that
has nowhere to go waits, most urgent first, until its deadline. The dispatcher is handed the time,
and says in `wake_at` when it next needs `tick`.
"""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable

from fogwalk import errors
from fogwalk.auction.base import Bidder, Sale, Situation, Terms
from fogwalk.config import limits
from fogwalk.dispatch.device import Device
from fogwalk.dispatch.reach import Reach
from fogwalk.dispatch.task import Driver, Receipt, State, Task
from fogwalk.selection.base import Candidate, Feedback, Policy

#: Refusals that say nothing against the task, so that it may be offered there again later.
BUSY = ("full", "draining", "bad_bid")
#: Refusals that rule that node out for this task.
UNABLE = ("no_service", "loop")


class Dispatcher:
    def __init__(self, driver: Driver, policy: Policy, bidder: Bidder, device: Device) -> None:
        self.policy, self.bidder, self.device = policy, bidder, device
        self.reach = Reach()
        self.tasks: dict[Task, None] = {}
        self.counts: Counter[str] = Counter()
        self.current: str | None = None
        self.wake_at = math.inf
        self._driver = driver
        self._bits = 0
        self._order = itertools.count()
        self._waiting: dict[str, list[tuple[float, int, Task]]] = {}
        self._deadlines: list[tuple[float, int, Task]] = []
        self._streams: dict[str, Task] = {}

    def submit(self, task: Task, now: float) -> None:
        """Accept a task, or raise Overloaded."""
        if task.latest is not None and (older := self._streams.get(task.latest)):
            self._supersede(older)
        if len(self.tasks) >= limits.PENDING_TASKS:
            raise errors.Overloaded(f"the agent holds its limit of {len(self.tasks):,} tasks")
        if self._bits + task.input_bits > 8 * limits.PENDING_BYTES:
            raise errors.Overloaded(f"the agent holds its limit of {limits.PENDING_BYTES:,} bytes")
        task.submitted_at, task.turn = now, next(self._order)
        self.tasks[task] = None
        self._bits += task.input_bits
        self.device.arrived(now)
        if task.latest is not None:
            self._streams[task.latest] = task
        self._push(self._deadlines, task.deadline_at, task)
        self.wake_at = min(self.wake_at, task.deadline_at)
        self._push(self._waiting.setdefault(task.service, []), -task.urgency, task)
        self._pump(now)

    def abort(self, task: Task, error: errors.FogwalkError, now: float) -> None:
        if task.state is not State.ENDED:
            self._abandon(task)
            self._end(task, b"", error)
            self._pump(now)

    def set_nodes(self, nodes: Iterable[Candidate], now: float, left: Iterable[str] = ()) -> None:
        """Tasks stay on a node that is merely no longer advertised, but not on one that `left`."""
        self.reach.replace(nodes)
        self._recall_from(set(left), "it left range", now)

    def lose(self, name: str, reason: str, now: float) -> None:
        """A node has died or left range. Its tasks go elsewhere."""
        self._rest(name, reason, now, busy=False)
        self._recall_from({name}, reason, now)

    def _recall_from(self, names: set[str], reason: str, now: float) -> None:
        for task in (
            [task for task in self.tasks if task.node and task.node.name in names] if names else ()
        ):
            self._driver.withdraw(task)
            self._retry(task, reason, now)
        self._pump(now)

    def finished(self, task: Task, output: bytes, receipt: Receipt, now: float) -> None:
        node, situation = task.node, task.situation
        self._release(task)
        receipt.attempts = task.attempts
        receipt.total_s = now - task.submitted_at
        if node is None or situation is None:
            receipt.wait_s = max(0.0, receipt.total_s - receipt.switch_s - receipt.compute_s)
        else:
            receipt.node, receipt.switched, receipt.bid = node.name, task.switched, situation.bid
            receipt.stalled_s = task.attempt_at - task.submitted_at
            delay_s = now - task.attempt_at - receipt.switch_s
            wait_s, compute_s = receipt.wait_s, receipt.compute_s
            receipt.upload_s = max(0.0, delay_s - wait_s - compute_s - receipt.download_s)
            self.reach.served(node)
            feedback = Feedback(node, task, now, delay_s, receipt.switch_s, wait_s, compute_s)
            self._learn(self.policy.learn, feedback)
            sale = Sale(receipt.price, wait_s, compute_s, delay_s, bool(receipt.forwarded))
            self._learn(self.bidder.learn, situation, sale)
        self._driver.post(task, receipt, self.device.account(task, receipt))
        self._end(task, output, receipt)
        self._pump(now)

    def failed(self, task: Task, code: str, reason: str, now: float) -> None:
        """The current attempt ended without a result."""
        node = task.node
        if node is not None and code in (*BUSY, *UNABLE):
            task.waste_upload()
            if code in BUSY:
                self._rest(node.name, reason, now, busy=True)
            else:
                task.avoid |= {node.name}
            self._retry(task, reason, now)
            if code == "full":
                self.reach.found_full(node)
        else:
            if node is not None and code in ("worker_died", "deadline"):
                self._blame(task, node, now)
            self._release(task)
            where = f"on {node.name}" if node else "on the device"
            kind = "service_error" if code in UNABLE else code
            self._end(task, b"", errors.from_code(kind, f"{task.service} {where}: {reason}"))
        self._pump(now)

    def terms(self, task: Task) -> Terms:
        situation, firm = task.situation, self.bidder.firm
        assert situation is not None
        budget = None if self.device.wallet.budget is None else task.held
        ties = (0, 0.0) if firm else (situation.free_buffer, situation.energy_left)
        return Terms(situation.bid, firm, budget, *ties)

    def rebid(self, task: Task, now: float) -> Terms | None:
        """Answer a request for bids, unless that ends the task."""
        situation = task.situation
        assert situation is not None
        self.device.refresh(task, situation, now)
        try:
            self._stand(task, situation, self.bidder.rebid(situation))
        except Exception as error:
            self.abort(task, _plugin_error(error), now)
            return None
        return self.terms(task)

    def outbid(self, task: Task, price: float, now: float) -> None:
        """The task lost a round. It stays for the next, or turns to the device."""
        situation = task.situation
        assert situation is not None
        situation.rounds_lost += 1
        situation.last_price = price
        self.device.refresh(task, situation, now)
        try:
            bid = self.bidder.bid(situation)
            if bid is not None or not situation.can_run_locally:
                self._stand(task, situation, bid)
                return
        except Exception as error:
            self.abort(task, _plugin_error(error), now)
            return
        task.waste_upload()
        self._abandon(task)
        if task.superseded:
            self._supersede(task)
        else:
            self._buffer(task, situation.local_s)
        self._pump(now)

    def tick(self, now: float) -> None:
        deadlines = self._deadlines
        while deadlines and (deadlines[0][0] <= now or deadlines[0][2].state is State.ENDED):
            task = heapq.heappop(deadlines)[2]
            if task.state is not State.ENDED:
                error = self._lateness(task)
                if task.node is not None:
                    self._blame(task, task.node, now)
                self._abandon(task)
                self._end(task, b"", error)
        self.wake_at = min(self.reach.wake(now), deadlines[0][0] if deadlines else math.inf)
        self._pump(now)

    def _pump(self, now: float) -> None:
        device = self.device
        for service, waiting in list(self._waiting.items()):
            while waiting:
                task = waiting[0][2]
                if (
                    task.state is State.WAITING
                    and task.deadline_at > now
                    and not self._try(task, now)
                ):
                    break
                heapq.heappop(waiting)
            else:
                del self._waiting[service]
        while device.queued and len(device.running) < device.hardware.slots:
            task = next(iter(device.queued))
            if task.deadline_at <= now:
                break
            device.running[task] = device.queued.pop(task)
            task.state, task.attempt_at = State.RUNNING, now
            task.attempts += 1
            self._driver.run_locally(task)

    def _try(self, task: Task, now: float) -> bool:
        try:
            return self._place(task, now)
        except errors.TaskError as error:
            self._end(task, b"", error)
        except Exception as error:
            self._release(task)
            self._end(task, b"", _plugin_error(error))
        return True

    def _place(self, task: Task, now: float) -> bool:
        nodes = self.reach.open_to(task.service)
        avoid = task.avoid
        while nodes := tuple(n for n in nodes if n.name not in avoid) if avoid else nodes:
            node = self.policy.choose(nodes, task, now)
            if node not in nodes:
                raise ValueError(f"the policy chose {node!r}, which it was not offered")
            situation = self.device.situation(task, node, now)
            if situation.most < node.reserve:
                avoid |= {node.name}
                continue
            bid = self.bidder.bid(situation)
            if bid is None and situation.can_run_locally:
                self._buffer(task, situation.local_s)
                return True
            self._stand(task, situation, bid)
            task.state, task.node, task.situation, task.attempt_at = (
                State.REMOTE,
                node,
                situation,
                now,
            )
            task.attempts += 1
            task.switched, self.current = self.current not in (None, node.name), node.name
            self.reach.claim(node)
            self._driver.offer(task)
            return True
        if self.device.has_room(task):
            self._buffer(task, self.device.local_s(task))
            return True
        if avoid and task.service not in self.device.hardware.services:
            self._give_up_if_hopeless(task, avoid)
        return False

    def _give_up_if_hopeless(self, task: Task, avoid: frozenset[str]) -> None:
        nodes = self.reach.nodes.values()
        if any(task.service in node.services and node.name not in avoid for node in nodes):
            return
        if avoid == task.avoid:
            raise errors.ServiceError(f"{task.service}: no node can run it; {task.reason}")
        if not self.device.wallet.held:
            raise errors.OverBudget(f"{task.service}: the budget left covers no reserve price")

    def _stand(self, task: Task, situation: Situation, bid: float | None) -> None:
        if bid is not None and math.isnan(bid):
            raise ValueError("the bidder bid NaN")
        situation.bid = max(situation.node.reserve, min(bid or 0.0, situation.most))
        self.device.hold(task, situation)

    def _buffer(self, task: Task, run_s: float) -> None:
        task.state = State.QUEUED
        self.device.queued[task] = run_s

    def _retry(self, task: Task, reason: str, now: float) -> None:
        assert task.node is not None
        task.reason = f"{task.node.name}: {reason}"
        self._blame(task, task.node, now)
        self._release(task)
        self.counts["retried"] += 1
        if task.superseded:
            self._supersede(task)
        else:
            self._push(self._waiting.setdefault(task.service, []), -task.urgency, task)

    def _supersede(self, task: Task) -> None:
        task.superseded = True
        if self._driver.recall(task) if task.node else task.state is not State.RUNNING:
            self._abandon(task)
            self._end(task, b"", errors.Superseded(f"a newer task replaced it in {task.latest!r}"))

    def _lateness(self, task: Task) -> errors.TaskError:
        late = (
            f"{task.service}: the deadline of {task.deadline_at - task.submitted_at:.3g} s passed"
        )
        if task.state is not State.WAITING:
            where = f" ({task.node.name})" if task.node else ""
            return errors.DeadlineExceeded(f"{late} while it was {task.state.value}{where}")
        served = {service for node in self.reach.nodes.values() for service in node.services}
        if task.service in served or not served:
            why = task.reason or "see `fogwalk status`"
        else:
            why = f"no node in reach serves it; {errors.suggest(task.service, served)}"
        return errors.NoNode(f"{late} with no node to take it; {why}")

    def _blame(self, task: Task, node: Candidate, now: float) -> None:
        self._learn(
            self.policy.learn, Feedback(node, task, now, now - task.attempt_at, failed=True)
        )

    def _learn(self, learn: Callable[..., None], *lesson: object) -> None:
        """A plug-in that cannot learn must not cost the caller a result."""
        try:
            learn(*lesson)
        except Exception as error:
            self._driver.complain(_plugin_error(error))

    def _rest(self, name: str, reason: str, now: float, *, busy: bool) -> None:
        self.reach.rest(name, reason, now, busy=busy)
        self.wake_at = min(self.wake_at, self.reach.wake(now))

    def _abandon(self, task: Task) -> None:
        if task.state in (State.REMOTE, State.RUNNING):
            self._driver.withdraw(task)
        self._release(task)

    def _release(self, task: Task) -> None:
        if task.node is not None:
            self.reach.release(task.node)
        self.device.hold(task, None)
        self.device.queued.pop(task, None)
        self.device.running.pop(task, None)
        task.state, task.node, task.situation = State.WAITING, None, None

    def _end(self, task: Task, output: bytes, outcome: Receipt | errors.FogwalkError) -> None:
        task.state, task.payload = State.ENDED, b""
        del self.tasks[task]
        self._bits -= task.input_bits
        if task.latest is not None and self._streams.get(task.latest) is task:
            del self._streams[task.latest]
        self.counts["ok" if isinstance(outcome, Receipt) else outcome.code] += 1
        self._driver.end(task, output, outcome)
        task.owner = None

    def _push(self, heap: list[tuple[float, int, Task]], key: float, task: Task) -> None:
        if len(heap) > 2 * len(self.tasks) + 64:
            heap[:] = sorted(entry for entry in heap if entry[2].state is not State.ENDED)
        heapq.heappush(heap, (key, task.turn, task))


def _plugin_error(error: Exception) -> errors.TaskError:
    failure = errors.TaskError(f"the policy or bidder raised {type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure
