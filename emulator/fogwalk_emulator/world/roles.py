"""A scenario's nodes and devices in the terms of the core objects that play them."""

import math
import random
from collections.abc import Callable

from fogwalk.auction import BIDDERS, Bidder
from fogwalk.auction.request import Request
from fogwalk.selection import POLICIES, Candidate, Policy
from fogwalk_emulator.results import Case
from fogwalk_emulator.world.scenario import DeviceTable, NodeTable
from fogwalk_emulator.world.workload import Draw
from fogwalk_emulator.world.world import World


def decision_seed(world: World, member: str) -> int:
    return random.Random(f"{world.seed} decisions {member}").getrandbits(48)


def policy(world: World, case: Case, member: str) -> Policy:
    return POLICIES.make(case.policy, random.Random(decision_seed(world, member)))


def bidder(world: World, case: Case, member: str) -> Bidder:
    return BIDDERS.make(case.bidder, random.Random(decision_seed(world, member) + 1))


def candidate(world: World, node: NodeTable) -> Candidate:
    """The node as its advert would show it."""
    speed_hz = node.advertised_hz or node.clock_hz
    return Candidate(
        node.name,
        speed_hz,
        node.slots,
        queue_limit=node.queue_limit,
        services={world.task.service: world.work(world.task.cycles) / speed_hz},
        reserve=node.reserve,
        power_w=node.power_w,
        forwards=node.parent is not None,
    )


def as_node(device: DeviceTable) -> NodeTable:
    return NodeTable.model_construct(name=device.name, clock_hz=device.clock_hz)


class Background:
    """The session of a node's background load, which no one waits for."""

    def __init__(self, start: Callable[[Request], None]) -> None:
        self.start = start

    def request(self, node: NodeTable, service: str, draw: Draw) -> Request:
        """Each task stands for a different stranger, who pays the reserve price."""
        request = Request(f"background {draw.number}", node.reserve, 0.0, math.inf, session=self)
        request.service, request.cycles, request.forwardable = service, draw.cycles, False
        return request

    def deliver(self, *_: object) -> None:
        pass

    refuse = deliver
