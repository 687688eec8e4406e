"""The program on a simulated device. It makes the scenario's tasks, and records how each ends."""

import functools
from collections import deque
from collections.abc import Callable, Iterator

from fogwalk.auction import accounts
from fogwalk.config.names import LOCAL
from fogwalk.dispatch import Device, Hardware, Receipt, Task
from fogwalk.errors import DeadlineExceeded, FogwalkError, NodeLost, Overloaded
from fogwalk_emulator.results import Row
from fogwalk_emulator.results.recording import row_of
from fogwalk_emulator.simulator.device import SimulatedDevice
from fogwalk_emulator.simulator.node import Nodes
from fogwalk_emulator.simulator.run import Run
from fogwalk_emulator.world.scenario import DeviceTable
from fogwalk_emulator.world.workload import Arrival, Kind

Sink = Callable[[Row], object]
Ending = Callable[[Receipt | FogwalkError], None]
#: A move is given up after as long as a task has by default.
_LONGEST_MOVE_S = 60.0


def task_of(kind: Kind, device: str, arrival: Arrival, began: float) -> Task:
    cycles = arrival.cycles if kind.sized else None
    deadline_at = began + kind.deadline_s
    task = Task(kind.service, arrival.input_bits, cycles, arrival.urgency, deadline_at)
    task.repeatable, task.call = kind.repeatable, (device, arrival)
    if kind.stream:
        task.latest = kind.name
    return task


class Application:
    def __init__(
        self, run: Run, nodes: Nodes, table: DeviceTable, sink: Sink, idle: Callable[[], None]
    ) -> None:
        """`idle` hears when the tasks that `play` made have all ended."""
        world = run.world
        hardware = Hardware(
            frozenset(kind.service for kind in world.kinds if table.local),
            table.clock_hz,
            buffer=table.buffer,
            power_w=table.power_w,
            send_power_w=table.send_power_w,
        )
        device = Device(hardware, accounts.Wallet(table.budget), accounts.Battery(table.energy_j))
        self.device = SimulatedDevice(run, nodes, table.name, device)
        self._run, self._sink, self._idle = run, sink, idle
        self._schedule = world.schedule(table.name)
        self._objects = {k.name: _Object(self.device, k) for k in world.kinds if k.state_bits}
        self._due: Iterator[tuple[float, Arrival | None]] | None = None
        self._began = 0.0
        self._unfinished = 0

    def play(self) -> None:
        """Make a period's tasks, or those of the whole walk if it is timed."""
        world, clock = self._run.world, self._run.clock
        self._began = began = clock.now
        length = world.tasks_per_period, world.length_s
        self._due = self._schedule.period(*length, lambda: clock.now - began)
        self._await_next()

    def _await_next(self) -> None:
        due_s, arrival = next(self._due, (0.0, None)) if self._due else (0.0, None)
        if arrival is not None:
            self._run.clock.at(self._began + due_s, self._make, arrival)
            return
        self._due = None
        if not self._unfinished:
            self._idle()

    def _make(self, arrival: Arrival) -> None:
        run, name = self._run, self.device.name
        kind, began = run.world.kinds[arrival.kind], run.clock.now
        arrival = run.measured.sized(run.world, name, arrival)
        ended = functools.partial(self._ended, arrival, began)
        self._unfinished += 1
        if kind.state_bits:
            self._objects[kind.name].call(arrival, ended)
        else:
            _submit(self.device, task_of(kind, name, arrival, began), ended)
        if self._schedule.paced:
            self._await_next()

    def _ended(self, arrival: Arrival, began: float, outcome: Receipt | FogwalkError) -> None:
        run, world = self._run, self._run.world
        status = "ok" if isinstance(outcome, Receipt) else outcome.code
        period = world.period_at(began) if world.timed else run.period
        name, receipt = self.device.name, _receipt(outcome)
        self._sink(row_of(world, name, arrival, period, began, status, receipt))
        self._unfinished -= 1
        if not self._schedule.paced or self._due is None:
            self._await_next()


class _Object:
    """An object's calls run one at a time, at its home.

    A planned move carries the state down and up again while the calls go on. After a loss, the
    next call brings the state with it, as the client keeps a snapshot.
    """

    def __init__(self, device: SimulatedDevice, kind: Kind) -> None:
        self._device, self._kind, self._clock = device, kind, device.run.clock
        self._calls: deque[tuple[Arrival, float, Ending]] = deque()
        self._home = ""
        self._has_state = self._moving = False
        #: What moves and lost calls have cost since the last row.
        self._spent = Receipt()

    def call(self, arrival: Arrival, ended: Ending) -> None:
        self._calls.append((arrival, self._clock.now, ended))
        if len(self._calls) == 1:
            self._send()

    def _send(self) -> None:
        arrival, began, _ = self._calls[0]
        task = self._task(arrival, began, self._home)
        if self._has_state and not self._home:
            task.input_bits += self._kind.state_bits
        if task.deadline_at <= self._clock.now:
            self._clock.after(0, self._answered, DeadlineExceeded())
        else:
            _submit(self._device, task, self._answered)

    def _answered(self, outcome: Receipt | FogwalkError) -> None:
        receipt = _receipt(outcome)
        if isinstance(outcome, NodeLost):
            self._home = ""
            self._spend(receipt)
            self._send()
            return
        arrival, began, ended = self._calls.popleft()
        if isinstance(outcome, Receipt):
            self._home, self._has_state = self._home or receipt.node, True
            if receipt.move_to not in (None, self._home) and not self._moving:
                self._move(arrival, receipt.move_to or "")
        else:
            outcome.receipt = receipt
        receipt.stalled_s += self._clock.now - began - receipt.total_s
        receipt.total_s = self._clock.now - began
        spent, self._spent = self._spent, Receipt()
        self._spend(spent, into=receipt)
        if self._calls:
            self._send()
        ended(outcome)

    def _move(self, call: Arrival, target: str) -> None:
        bits, self._moving = self._kind.state_bits, True
        steps = [(self._home, 0, bits)] * (self._home != LOCAL) + [(target, bits, 0)]

        def step(outcome: Receipt | FogwalkError) -> None:
            self._spend(_receipt(outcome))
            if isinstance(outcome, Receipt) and steps:
                place, up_bits, down_bits = steps.pop(0)
                carried = call._replace(cycles=0.0, input_bits=up_bits, output_bits=down_bits)
                task = self._task(carried, self._clock.now, place)
                task.chore, task.deadline_at = True, self._clock.now + _LONGEST_MOVE_S
                _submit(self._device, task, step)
            else:
                self._moving = False
                self._home = target if isinstance(outcome, Receipt) else self._home

        step(Receipt())

    def _task(self, arrival: Arrival, began: float, home: str) -> Task:
        task = task_of(self._kind, self._device.name, arrival, began)
        task.home, task.object_id, task.state_bits = home, self._kind.name, self._kind.state_bits
        return task

    def _spend(self, receipt: Receipt, into: Receipt | None = None) -> None:
        into = into or self._spent
        for cost in ("sent_bits", "received_bits", "energy_j", "charge"):
            setattr(into, cost, getattr(into, cost) + getattr(receipt, cost))


def _submit(device: SimulatedDevice, task: Task, ended: Ending) -> None:
    task.owner = ended
    try:
        device.tell(device.dispatcher.submit, task)
    except Overloaded as error:
        device.run.clock.after(0, ended, error)


def _receipt(outcome: Receipt | FogwalkError) -> Receipt:
    return outcome if isinstance(outcome, Receipt) else outcome.receipt or Receipt("")
