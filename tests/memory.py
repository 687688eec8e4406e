"""A dispatcher and some markets, joined in memory by links that can be slowed, cut and restored.

As in a real session, what is sent over a cut link arrives once the link is back.
"""

import heapq
import itertools
import math
import random
from collections import Counter

from fogwalk.auction import BIDDERS, accounts
from fogwalk.auction.market import Market
from fogwalk.auction.request import Request
from fogwalk.dispatch import Device, Dispatcher, Hardware, Receipt, Task
from fogwalk.flow.liveness import BEAT_S, Liveness, Standing
from fogwalk.selection import POLICIES, Candidate

PIECE_BITS = 8 * 4000


class Node:
    """A market, its session with the device, and the link between them."""

    def __init__(self, fleet, name, compute_s, slots=1, version="", reserve=0.001):
        def listing():
            made = Candidate(name, 1e8 / compute_s, slots, 0, 16, {"work": compute_s}, reserve)
            made.versions = {"work": version}
            return made

        self.fleet, self.name, self.candidate = fleet, name, listing()
        self.market = Market(listing(), accounts.Battery(), lambda: None)
        self.compute_s = lambda: compute_s
        self.raises = lambda request: False
        self.is_cut, self.rate_bps = False, math.inf
        self.liveness, self.runs, self.boot, self._owed = Liveness(), [], 0, 0
        self._held, self._arrives_at, self._free_at = [], [0.0, 0.0], 0.0
        self._beat()

    def cut(self):
        self.is_cut = True

    def restore(self):
        self.is_cut, held, self._held = False, self._held, []
        for up, action in held:
            self._carry(up, self.fleet.now, action)

    def kill(self, died=True):
        """The session ends, and a new one can be opened at once."""
        self.boot, self._owed = self.boot + 1, 0
        self._excuse()
        self.market.withdraw_all(list(self.market.open), self.fleet.now)
        self._held, self.liveness, self.candidate.in_session = [], Liveness(), False
        self.fleet.dispatcher.lose(self.name, "it is gone", self.fleet.now, died)

    def send(self, bits, action=lambda: None):
        """The node acknowledges each piece."""
        fleet = self.fleet
        self.liveness.waiting_since = min(self.liveness.waiting_since, fleet.now)
        for left in range(bits, -1, -PIECE_BITS):
            piece = min(left, PIECE_BITS)
            fleet.free_at = max(fleet.free_at, fleet.now) + piece / fleet.rate_bps
            self._free_at = max(self._free_at + piece / self.rate_bps, fleet.free_at)
            self._owed += 1
            self._carry(True, self._free_at, lambda: self._carry(False, fleet.now, self._acked))
        self._carry(True, self._free_at, action)

    def reply(self, method, request, *arguments):
        def arrive():
            self._hear()
            if request.handle in request.handle.task.live:
                method(request.handle, *arguments, self.fleet.now)

        self._carry(False, self.fleet.now, arrive)

    def start(self, request):
        def done():
            if request not in self.market.open:
                return
            if self.raises(request):
                self.market.failed(request, "service_error", "it raised", self.fleet.now)
            else:
                self.market.ran(request, self.name, Receipt(compute_s=took_s), self.fleet.now)

        took_s = self.compute_s()
        self.runs.append(request.handle.task)
        self.reply(self.fleet.dispatcher.started, request)
        self.fleet.after(took_s, done)

    def stop(self, request):
        pass

    def deliver(self, request, output, receipt):
        receipt.upload_s = request.arrived_at - request.handle.started_at - self.fleet.delay_s
        self.reply(self.fleet.dispatcher.finished, request, output, receipt)

    def refuse(self, request, code, reason):
        self.reply(self.fleet.dispatcher.failed, request, code, reason)

    def tick(self, now):
        self.market.auctioneer.tick(now)
        while self.liveness.worsen(now):
            dispatcher, standing = self.fleet.dispatcher, self.liveness.standing
            if standing is Standing.GONE:
                self.kill(died=False)
            elif standing is Standing.SILENT:
                self._excuse()
                dispatcher.silent(self.name, now)
            else:
                dispatcher.doubt(self.name, now)

    def _acked(self):
        self._owed -= 1
        self._hear()

    def _hear(self):
        if self.liveness.hear(self.fleet.now, still_waiting=self._owed > 0):
            self.fleet.dispatcher.heard(self.name, self.fleet.now)

    def _excuse(self):
        tasks = self.fleet.dispatcher.tasks
        self.fleet.excused.update(t for t in tasks if any(a.place == self.name for a in t.live))

    def _beat(self):
        if self.candidate.in_flight or self.liveness.standing:
            self.send(0)
        self.fleet.after(BEAT_S, self._beat)

    def _carry(self, up, sent_at, action):
        def arrive():
            if boot == self.boot:
                self._held.append((up, action)) if self.is_cut else action()

        fleet, boot = self.fleet, self.boot
        self._arrives_at[up] = max(self._arrives_at[up], sent_at + fleet.delay_s + fleet.jitter_s())
        fleet.after(self._arrives_at[up] - fleet.now, arrive)


class Fleet:
    """`Fleet(a=0.02, b=0.045)` has two nodes, with these compute times."""

    def __init__(self, policy="fastest", budget=None, local=(), seed=0, slots=1, **compute_s):
        self.rng = random.Random(seed)
        self.now = self.free_at = 0.0
        self.rate_bps, self.delay_s, self.jitter_s = 50e6, 0.001, lambda: 0.0
        self.ends, self.ended_at, self.paid, self.complaints = {}, {}, Counter(), []
        #: Tasks that were at a node when it died or had been silent for the whole patience.
        self.excused = set()
        self._events, self._order = [], itertools.count()
        self.device = Device(Hardware(frozenset(local)), accounts.Wallet(budget))
        policy = POLICIES.make(policy, self.rng) if isinstance(policy, str) else policy(self.rng)
        self.dispatcher = Dispatcher(self, policy, BIDDERS.make("value", self.rng), self.device)
        self.nodes = {name: Node(self, name, each_s, slots) for name, each_s in compute_s.items()}
        self.see(*self.nodes)

    def __getitem__(self, name):
        return self.nodes[name]

    def see(self, *names):
        left = self.dispatcher.reach.nodes.keys() - set(names)
        self.dispatcher.set_nodes([self[name].candidate for name in names], self.now, left)

    def after(self, delay_s, action):
        heapq.heappush(self._events, (self.now + delay_s, next(self._order), action))

    def run(self, seconds, until=lambda: False):
        end = self.now + seconds
        while not until():
            alarms = [(self.dispatcher.wake_at, self.dispatcher.tick)] + [
                (min(node.liveness.due_at, node.market.auctioneer.wake_at), node.tick)
                for node in self.nodes.values()
            ]
            wake_at, tick = min(alarms, key=lambda alarm: alarm[0])
            self.now = max(self.now, min(wake_at, self._events[0][0], end))
            if self._events[0][0] <= self.now:
                heapq.heappop(self._events)[2]()
            elif wake_at <= self.now:
                tick(self.now)
            else:
                return

    def submit(self, within_s=60, bits=8000, service="work", **options):
        task = Task(service, bits, deadline_at=self.now + within_s, **options)
        self.dispatcher.submit(task, self.now)
        return task

    def outcome(self, task):
        self.run(1000, until=lambda: task in self.ends)
        return self.ends[task]

    def call(self, **options):
        return self.outcome(self.submit(**options))

    def film(self, seconds, **options):
        """40 kB frames, 15 a second."""
        frames = []
        for _ in range(round(15 * seconds)):
            settings = {"bits": 320_000, "latest": "camera", "repeatable": True} | options
            frames.append(self.submit(**settings))
            self.run(1 / 15)
        return frames

    def answered(self, tasks):
        return [task for task in tasks if isinstance(self.ends.get(task), Receipt)]

    def runs(self, task):
        return sum(node.runs.count(task) for node in self.nodes.values())

    # The dispatcher's driver.

    def offer(self, attempt):
        def arrive():
            node.reply(self.dispatcher.uploaded, request)
            node.market.offer(request, self.now)

        task, node = attempt.task, self[attempt.place]
        request = Request("device", 0, 0, task.deadline_at, session=node, handle=attempt)
        request.revise(self.dispatcher.terms(attempt))
        request.service, request.copy, request.version = task.service, attempt.copy, task.version
        request.label, attempt.handle, node.candidate.in_session = task.label, request, True
        request.frame = task.latest is not None
        node.send(task.input_bits, arrive)

    def withdraw(self, attempt, **options):
        if attempt.node is not None:
            node = self[attempt.place]
            node.send(0, lambda: node.market.withdraw(attempt.handle, self.now, **options))

    def recall(self, attempt):
        if attempt.uploaded_at is not None:
            self.withdraw(attempt, if_waiting=True)
        return False

    def run_locally(self, attempt):
        def done():
            if attempt in attempt.task.live:
                self.dispatcher.finished(attempt, "local", Receipt(compute_s=5), self.now)

        self.after(5, done)

    def prepare(self, node, service):
        node.in_session = True

    def post(self, attempt, receipt, own):
        self.paid[attempt.task] += 1

    def end(self, task, output, outcome):
        assert task not in self.ends
        self.ends[task], self.ended_at[task] = outcome, self.now

    def complain(self, error):
        self.complaints.append(str(error))
