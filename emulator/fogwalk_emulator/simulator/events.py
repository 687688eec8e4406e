"""The event engine: every device's tasks, through dispatchers and markets, on one virtual clock."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from fogwalk_emulator.simulator.application import Application, Sink
from fogwalk_emulator.simulator.device import SimulatedDevice
from fogwalk_emulator.simulator.node import SimulatedNode
from fogwalk_emulator.simulator.run import Run
from fogwalk_emulator.simulator.upward import Upward


class Simulation:
    def __init__(self, run: Run, sink: Sink) -> None:
        self._run = run
        self.nodes = nodes = {name: SimulatedNode(run, name) for name in run.world.nodes}
        self.upward = {n: Upward(run, nodes, n) for n, node in nodes.items() if node.table.parent}
        tables = run.world.devices.values()
        self.applications = [Application(run, nodes, table, sink, self._idle) for table in tables]
        self._playing = 0

    def play(self) -> None:
        """Run until the walk is over and its last task has ended."""
        self._run.clock.after(0, self._begin_period)
        self._run.clock.run()

    def queues(self) -> dict[str, Any]:
        run = self._run
        span_s = max(run.clock.now, run.world.length_s * run.world.timed)
        return {
            name: dataclasses.asdict(node.market.auctioneer.counts) | {"span_s": span_s}
            for name, node in self.nodes.items()
            if run.world.scenario.nodes
        }

    def _begin_period(self) -> None:
        """A timed walk is one period here, as nothing waits at the boundaries of its own."""
        run = self._run
        self._playing = len(self.applications)
        for application in self.applications:
            device = application.device
            scans = run.world.scans(device.name) if run.world.timed else iter([0.0])
            next(scans)
            self._scan(device, scans)
        for application in self.applications:
            application.play()

    def _scan(self, device: SimulatedDevice, later: Iterator[float]) -> None:
        run = self._run
        device.see(run.world.scan(device.name, run.walk_s))
        if (at_s := next(later, None)) is not None:
            run.clock.at(at_s, self._scan, device, later)

    def _idle(self) -> None:
        run = self._run
        self._playing -= 1
        if self._playing:
            return
        if run.world.timed or run.period + 1 == run.world.period_count:
            run.clock.stopped = True
        else:
            run.period += 1
            run.clock.after(0, self._begin_period)
