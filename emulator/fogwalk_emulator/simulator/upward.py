"""A simulated node's side towards its parent, where it bids as a device would."""

from collections.abc import Sequence

from fogwalk.auction.request import Request
from fogwalk.dispatch import Device, Hardware, Receipt, Task
from fogwalk.errors import Cancelled, FogwalkError
from fogwalk.selection import Candidate
from fogwalk_emulator.simulator.device import SimulatedDevice
from fogwalk_emulator.simulator.node import Nodes
from fogwalk_emulator.simulator.run import Run


class Upward:
    def __init__(self, run: Run, nodes: Nodes, name: str) -> None:
        table, self._market = nodes[name].table, nodes[name].market
        assert table.parent is not None
        sender = Device(Hardware(send_power_w=table.send_power_w), battery=self._market.battery)
        self.device = SimulatedDevice(run, nodes, name, sender)
        self.device.see({table.parent: run.world.links[table.parent].signal_dbm})
        self._passed_on: dict[Request, Task] = {}
        self._market.parent = self

    def open_to(self, service: str) -> Sequence[Candidate]:
        return self.device.dispatcher.reach.open_to(service)

    def pass_on(self, request: Request, via: tuple[str, ...], cap: int) -> None:
        def done(outcome: Receipt | FogwalkError) -> None:
            del self._passed_on[request]
            self._market.returned(request, b"", outcome)

        task = Task.from_request(request, via, cap)
        task.owner = done
        self.device.tell(self.device.dispatcher.submit, task)
        self._passed_on[request] = task

    def take_back(self, request: Request) -> None:
        self.device.tell(self.device.dispatcher.abort, self._passed_on[request], Cancelled())

    def complain(self, why_not: str) -> None:
        """The rows show it, as refusals."""
