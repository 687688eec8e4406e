"""Many tasks at once: a scenario's workload played on SimPy through dispatchers and auctioneers."""

import dataclasses
import random
from collections.abc import Generator, Sequence
from typing import Any

import simpy

from fogwalk import selection
from fogwalk.auction import accounts
from fogwalk.dispatch import Device, Hardware, Receipt, Task
from fogwalk.errors import FogwalkError, Overloaded
from fogwalk.selection import Candidate
from fogwalk.selection.rules import Oracle
from fogwalk_emulator.results import Case, Row
from fogwalk_emulator.results.recording import row_of
from fogwalk_emulator.simulator.inputs import Measured
from fogwalk_emulator.simulator.members import Run, SimulatedDevice, SimulatedNode
from fogwalk_emulator.world import workload
from fogwalk_emulator.world.scenario import DeviceTable
from fogwalk_emulator.world.world import World

Process = Generator[simpy.Event, Any, None]


class _User:
    """A device's application."""

    def __init__(self, shared: Run, table: DeviceTable, rows: list[Row]) -> None:
        world = shared.world
        hardware = Hardware(
            frozenset([world.task.service] if table.local else []),
            table.clock_hz,
            buffer=table.buffer,
            power_w=table.power_w,
            send_power_w=table.send_power_w,
        )
        device = Device(hardware, accounts.Wallet(table.budget), accounts.Battery(table.energy_j))
        self.device = SimulatedDevice(shared, table.name, device)
        self.unfinished: dict[simpy.Event, None] = {}
        self._shared, self._rows = shared, rows
        self._schedule = workload.Schedule(world.task, world.seed, table.name)
        if isinstance(self.device.dispatcher.policy, Oracle):
            self.device.dispatcher.policy.expected_s = self._expected_s

    def play(self) -> Process:
        world, clock = self._shared.world, self._shared.clock
        began = clock.now
        length = world.tasks_per_period, world.period_s
        for due_s, draw in self._schedule.period(*length, lambda: clock.now - began):
            yield clock.timeout(max(0.0, began + due_s - clock.now))
            if draw is not None:
                ended = self._submit(draw)
                if world.task.rate_per_s is None:
                    yield ended

    def _submit(self, draw: workload.Draw) -> simpy.Event:
        shared, name = self._shared, self.device.name
        world, period, began = shared.world, shared.period, shared.clock.now
        ended = shared.clock.event()
        self.unfinished[ended] = None

        def done(outcome: Receipt | FogwalkError) -> None:
            if isinstance(outcome, Receipt):
                status, receipt = "ok", outcome
            else:
                status, receipt = outcome.code, Receipt(total_s=shared.clock.now - began)
            self._rows.append(row_of(world, name, draw, period, began, status, receipt))
            del self.unfinished[ended]
            ended.succeed()

        task = Task(world.task.service, world.input_bits, draw.cycles, draw.urgency)
        task.deadline_at, task.owner = began + world.task.deadline_s, done
        task.call = name, draw
        try:
            self.device.tell(self.device.dispatcher.submit, task)
        except Overloaded as error:
            done(error)
        return ended

    def _expected_s(self, nodes: Sequence[Candidate], task: selection.Task) -> list[float]:
        assert isinstance(task, Task)
        shared, (number, _, cycles, _) = self._shared, task.call[1]
        delays = []
        for node in nodes:
            queue = shared.nodes[node.name].market.auctioneer.queue
            turn_s = shared.world.expected_s(
                node.name, shared.period, number, shared.world.task.cycles
            )
            own_s = shared.world.expected_s(node.name, shared.period, number, cycles)
            delays.append(own_s + max(0, queue + 1 - node.slots) * turn_s / node.slots)
        return delays


class Simulation:
    def __init__(self, world: World, case: Case, measured: Measured) -> None:
        rng = random.Random(f"{world.seed} links")
        calibrated = bool(measured.switch_costs_s)
        self.shared = shared = Run(world, case, measured.switch_cost(world), rng, calibrated)
        shared.nodes = {name: SimulatedNode(shared, name) for name in world.nodes}
        self.rows: list[Row] = []
        self.users = [_User(shared, table, self.rows) for table in world.devices.values()]

    def run(self) -> list[Row]:
        clock = self.shared.clock
        for node in self.shared.nodes.values():
            if node.upward and node.table.parent:
                node.upward.see([node.table.parent])
            if node.table.background_per_s:
                clock.process(self._load(node))
        clock.run(clock.process(self._walk()))
        return self.rows

    def queues(self) -> dict[str, Any]:
        return {
            name: dataclasses.asdict(node.market.auctioneer.counts)
            | {"span_s": self.shared.clock.now}
            for name, node in self.shared.nodes.items()
            if self.shared.world.scenario.nodes
        }

    def _walk(self) -> Process:
        shared = self.shared
        for period in range(len(shared.world.periods)):
            shared.period = period
            for user in self.users:
                user.device.see(shared.world.visible(shared.period, user.device.name))
            yield shared.clock.all_of([shared.clock.process(user.play()) for user in self.users])
            if shared.world.drains_after(shared.period):
                yield shared.clock.all_of([end for user in self.users for end in user.unfinished])

    def _load(self, node: SimulatedNode) -> Process:
        world, clock = self.shared.world, self.shared.clock
        for draw in workload.background(node.table, world.task, world.seed):
            yield clock.timeout(draw.gap_s)
            node.market.offer(
                node.background.request(node.table, world.task.service, draw), clock.now
            )
