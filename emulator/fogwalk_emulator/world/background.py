"""A node's background load, as the market meets it."""

import math
from collections.abc import Callable

from fogwalk.auction.request import Request
from fogwalk_emulator.world.scenario import NodeTable
from fogwalk_emulator.world.workload import Arrival


class Background:
    """The session of a node's background load, which no one waits for."""

    def __init__(self, start: Callable[[Request], None]) -> None:
        self.start = start

    def request(self, node: NodeTable, service: str, arrival: Arrival) -> Request:
        """Each task stands for a different stranger, who pays the reserve price."""
        request = Request(f"background {arrival.number}", node.reserve, 0.0, math.inf, session=self)
        request.service, request.cycles, request.forwardable = service, arrival.cycles, False
        return request

    def deliver(self, *_: object) -> None:
        pass

    refuse = deliver
