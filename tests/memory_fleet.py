"""A client's port onto workers in memory. Time is simulated, and faults come by a seed."""

import contextlib
import heapq
import itertools
import random
from collections import Counter
from functools import partial

import programs
from fogwalk import errors
from fogwalk.client.blocking import Future
from fogwalk.client.services.blocking import Service
from fogwalk.workers.program.calls import Caller
from fogwalk.workers.program.protocol import Refusal


class Event:
    def __init__(self, callback):
        self.callback = callback

    def cancel(self):
        self.callback = None


class Task:
    def __init__(self, listener):
        self.listener = listener

    def cancel(self):
        """Its worker may run it all the same."""
        self.listener = None

    def consumed(self, item):
        pass

    def tell(self, what, *details):
        if listener := self.listener:
            self.listener = listener if what == "item" else None
            getattr(listener, what)(*details)


class Fleet:
    """`risk` is the chance that a node dies before a task, and again before its reply."""

    lock = contextlib.nullcontext()

    def __init__(self, seed=0, risk=0.0, wander=0.0, compute_s=0.0, slots=1000):
        self.rng, self.risk, self.wander, self.compute_s = (
            random.Random(seed),
            risk,
            wander,
            compute_s,
        )
        self.nodes = {name: {} for name in "abc"}
        self.counts, self.time, self.down = Counter(), 0.0, False
        #: The next generator loses its node after this many items.
        self.cut_after = None
        self._events, self._order = [], itertools.count()
        self._slots, self._running, self._waiting = slots, [], []

    def service(self, name, **options):
        return Service(self, name, options)

    def kill(self, node):
        self.counts["kills"] += 1
        self.nodes[node] = {}

    def held(self):
        return sum(worker.holds for workers in self.nodes.values() for worker in workers.values())

    def pass_time(self, span_s=5.0):
        until = self.time + span_s
        self.later(span_s, lambda: None)
        self.wait(lambda: self.time >= until)

    # The port, which is its own client.

    @property
    def client(self):
        return self

    def has_room(self, parts):
        return True

    def now(self):
        return self.time

    def later(self, delay_s, callback):
        event = Event(callback)
        heapq.heappush(self._events, (self.time + max(0, delay_s), next(self._order), event))
        return event

    def soon(self, callback):
        self.later(0, callback)

    def future(self):
        return Future(self)

    def wake(self):
        pass

    def wait(self, done, timeout_s=None):
        while not done():
            self.time, _, event = heapq.heappop(self._events)
            if event.callback:
                event.callback()

    def start(self, service, parts, options, listener):
        task, payload, began = Task(listener), bytearray().join(parts), self.time
        late = errors.NoNode("no node") if self.down else errors.DeadlineExceeded("late")
        self.later(options.get("deadline_s") or 60, lambda: task.tell("fail", late))
        self.counts["up"] += len(payload)
        self.counts["tasks"] += 1
        if self.down and options.get("home"):
            self.later(0, lambda: task.tell("fail", errors.NodeLost("it is gone")))
        elif not self.down:
            run = partial(self._run, task, service, payload, options, began)
            arrive = partial(self._admit, task, run) if self.compute_s else run
            self.later(self._link_s(payload), arrive)
        return task

    def _admit(self, task, run, wait_s=0.0):
        """Tasks take the slots in the order of their arrival, and free them when they end."""
        self._running = [each for each in self._running if each.listener]
        self._waiting = [each for each in self._waiting if each.listener]
        if task.listener and not wait_s:
            self._waiting.append(task)
        if self._waiting[:1] == [task] and len(self._running) < self._slots:
            self._running.append(self._waiting.pop(0))
            run(wait_s)
        elif task.listener:
            self.later(0.002, partial(self._admit, task, run, wait_s + 0.002))

    def _link_s(self, payload):
        """Jitter lets one task overtake another, as an auction may."""
        return len(payload) / 12.5e6 + 0.0004 + (0 if self.compute_s else self.rng.uniform(0, 2e-4))

    def _run(self, task, service, payload, options, began, wait_s=0.0):
        rng, items = self.rng, []
        node = options.get("home") or rng.choice("abc")
        if rng.random() < self.risk:
            self.kill(node)
        worker = Caller(getattr(programs, service))
        if "object_id" in options:
            worker = self.nodes[node].setdefault(options["object_id"], worker)
        receipt = {"node": node, "version": "1", "compute_s": self.compute_s, "stalled_s": 0.0}
        receipt |= {
            "wait_s": wait_s,
            "move_to": rng.choice("abc") if rng.random() < self.wander else None,
        }

        def emit(parts):
            if len(items) == self.cut_after or rng.random() < self.risk:
                self.cut_after = None
                raise _Cut
            items.append(bytearray().join(parts))

        output = b""
        try:
            parts = worker.call(options["call"], payload, emit)
            output = bytearray().join(parts)
            ending = "end", output, receipt
        except _Cut:
            self.kill(node)
            ending = "fail", errors.NodeLost("it died")
        except Refusal as refusal:
            ending = "fail", errors.from_code(refusal.code, str(refusal))
        except Exception as error:
            ending = "fail", errors.ServiceError(f"{type(error).__name__}: {error}")
        if rng.random() < self.risk:  # It ran, and lives on behind a link that is cut.
            self.counts["kills"] += 1
            ending = "fail", errors.NodeLost("it is silent")
        self.counts["down"] += len(output)
        delay_s = self.compute_s + self._link_s(output)
        receipt["total_s"] = self.time + delay_s - began
        for item in items:
            self.later(delay_s, lambda item=item: task.tell("item", item))
        self.later(delay_s, lambda: task.tell(*ending))


class _Cut(BaseException):
    """No service can catch a node's death."""
