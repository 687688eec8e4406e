"""What the members of one simulated run share, in either engine."""

import random
from collections.abc import Mapping

from fogwalk.auction import BIDDERS, Bidder
from fogwalk.auction.market import PARENT_POLICY
from fogwalk.selection import POLICIES, Candidate, Policy
from fogwalk_emulator.results import Case
from fogwalk_emulator.simulator.clock import Clock
from fogwalk_emulator.simulator.measured import Measured, Replay
from fogwalk_emulator.world import waits
from fogwalk_emulator.world.scenario import NodeTable
from fogwalk_emulator.world.workload import Arrival
from fogwalk_emulator.world.world import World

#: By device, the objects that decide in place of the case's. None keeps the case's.
Deciders = Mapping[str, tuple[Policy | None, Bidder | None]]


class Run:
    def __init__(self, world: World, case: Case, measured: Measured, own: Deciders) -> None:
        self.world, self.case, self.measured, self._own = world, case, measured, own
        self.clock = Clock()
        self.jitter = random.Random(f"{world.seed} links")
        #: Where the walk stands, if it is not timed.
        self.period = 0
        self._switches = random.Random(f"{world.seed} switches")
        self._has_session: set[str] = set()
        self._services: dict[float, dict[str, float]] = {}
        self._cycles: dict[str, float] = {}
        for kind in world.kinds:
            self._cycles.setdefault(kind.service, measured.mean_cycles(kind))

    @property
    def walk_s(self) -> float:
        return self.clock.now if self.world.timed else self.world.start_of(self.period)

    def policy(self, member: str) -> Policy:
        rng = random.Random(self.world.decision_seed(member))
        if member in self.world.nodes:
            return POLICIES.make(PARENT_POLICY, rng)
        if self.measured.choices:
            return Replay(rng, self.measured.choices)
        return self._own.get(member, (None, None))[0] or POLICIES.make(self.case.policy, rng)

    def bidder(self, member: str) -> Bidder:
        rng = random.Random(self.world.decision_seed(member) + 1)
        return self._own.get(member, (None, None))[1] or BIDDERS.make(self.case.bidder, rng)

    def candidate(self, node: NodeTable) -> Candidate:
        """The node as its advert would show it."""
        speed_hz = node.advertised_hz or node.clock_hz
        if speed_hz not in self._services:
            times_s = {service: cycles / speed_hz for service, cycles in self._cycles.items()}
            self._services[speed_hz] = times_s
        return Candidate(
            node.name,
            speed_hz,
            node.slots,
            queue_limit=node.queue_limit,
            services=self._services[speed_hz],
            reserve=node.reserve,
            power_w=node.power_w,
            forwards=node.parent is not None,
        )

    def switch_cost_s(self, member: str) -> float:
        """What the member's next session costs. In the paper, the first is free."""
        is_first = member not in self._has_session
        self._has_session.add(member)
        if costs_s := self.measured.switch_costs_s:
            return self._switches.choice(costs_s)
        return 0.0 if is_first and not self.world.timed else self.world.scenario.switch_cost_s

    def times_s(self, node: NodeTable, device: str, arrival: Arrival) -> tuple[float, float]:
        """How long a task that has a slot waits there, and how long it computes."""
        world, wait_s = self.world, 0.0
        if node.wait_mean_s or node.wait_spread_s or node.slowdown > 1:
            luck = waits.luck(world.seed, device, arrival.number)
            wait_s = waits.wait_s(node, arrival.number, arrival.cycles, luck)
        return wait_s, world.kinds[arrival.kind].work(arrival.cycles) / node.clock_hz
