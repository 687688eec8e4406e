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
from fogwalk_emulator.simulator.members import Buyer, Errand, Seller, Stage
from fogwalk_emulator.world import roles, workload
from fogwalk_emulator.world.scenario import DeviceTable
from fogwalk_emulator.world.world import World

Process = Generator[simpy.Event, Any, None]


class _User:
    """A device's application."""

    def __init__(self, stage: Stage, table: DeviceTable, rows: list[Row]) -> None:
        world = stage.world
        hardware = Hardware(
            frozenset([world.task.service] if table.local else []),
            table.clock_hz,
            buffer=table.buffer,
            power_w=table.power_w,
            send_power_w=table.send_power_w,
        )
        device = Device(hardware, accounts.Wallet(table.budget), accounts.Battery(table.energy_j))
        self.buyer = Buyer(stage, table.name, device)
        self.unfinished: dict[simpy.Event, None] = {}
        self._stage, self._rows = stage, rows
        self._schedule = workload.Schedule(world.task, world.seed, table.name)
        if isinstance(self.buyer.dispatcher.policy, Oracle):
            self.buyer.dispatcher.policy.expected_s = self._expected_s

    def play(self) -> Process:
        world, clock = self._stage.world, self._stage.clock
        began = clock.now
        length = world.tasks_per_period, world.period_s
        for due_s, draw in self._schedule.period(*length, lambda: clock.now - began):
            yield clock.timeout(max(0.0, began + due_s - clock.now))
            if draw is not None:
                ended = self._submit(draw)
                if world.task.rate_per_s is None:
                    yield ended

    def _submit(self, draw: workload.Draw) -> simpy.Event:
        stage, name = self._stage, self.buyer.name
        world, period, began = stage.world, stage.period, stage.clock.now
        ended = stage.clock.event()
        self.unfinished[ended] = None

        def done(outcome: Receipt | FogwalkError) -> None:
            if isinstance(outcome, Receipt):
                status, receipt = "ok", outcome
            else:
                status, receipt = outcome.code, Receipt(total_s=stage.clock.now - began)
            self._rows.append(row_of(world, name, draw, period, began, status, receipt))
            del self.unfinished[ended]
            ended.succeed()

        task = Task(world.task.service, world.input_bits, draw.cycles, draw.urgency)
        task.deadline_at, task.owner = began + world.task.deadline_s, Errand(name, draw, done)
        try:
            self.buyer.tell(self.buyer.dispatcher.submit, task)
        except Overloaded as error:
            done(error)
        return ended

    def _expected_s(self, nodes: Sequence[Candidate], task: selection.Task) -> list[float]:
        assert isinstance(task, Task)
        stage, (number, _, cycles, _) = self._stage, task.owner.draw
        delays = []
        for node in nodes:
            queue = stage.nodes[node.name].auctioneer.queue
            turn_s = stage.world.expected_s(
                node.name, stage.period, number, stage.world.task.cycles
            )
            own_s = stage.world.expected_s(node.name, stage.period, number, cycles)
            delays.append(own_s + max(0, queue + 1 - node.slots) * turn_s / node.slots)
        return delays


class Simulation:
    def __init__(self, world: World, case: Case, measured: Measured) -> None:
        rng = random.Random(f"{world.seed} links")
        calibrated = bool(measured.switch_costs_s)
        self.stage = stage = Stage(world, case, measured.switch_cost(world), rng, calibrated)
        stage.nodes = {name: Seller(stage, name) for name in world.nodes}
        self.rows: list[Row] = []
        self.users = [_User(stage, table, self.rows) for table in world.devices.values()]

    def run(self) -> list[Row]:
        clock = self.stage.clock
        for seller in self.stage.nodes.values():
            if seller.parent and seller.table.parent:
                seller.parent.see([seller.table.parent])
            if seller.table.background_per_s:
                clock.process(self._load(seller))
        clock.run(clock.process(self._walk()))
        return self.rows

    def queues(self) -> dict[str, Any]:
        return {
            name: dataclasses.asdict(seller.auctioneer.counts) | {"span_s": self.stage.clock.now}
            for name, seller in self.stage.nodes.items()
            if self.stage.world.scenario.nodes
        }

    def _walk(self) -> Process:
        stage = self.stage
        for period in range(len(stage.world.periods)):
            stage.period = period
            for user in self.users:
                user.buyer.see(stage.world.visible(stage.period, user.buyer.name))
            yield stage.clock.all_of([stage.clock.process(user.play()) for user in self.users])
            if stage.world.drains_after(stage.period):
                yield stage.clock.all_of([end for user in self.users for end in user.unfinished])

    def _load(self, seller: Seller) -> Process:
        world, clock = self.stage.world, self.stage.clock
        for draw in workload.background(seller.table, world.task, world.seed):
            yield clock.timeout(draw.gap_s)
            seller.tell(seller.auctioneer.offer, roles.background_request(seller.table, draw))
