"""Scout's choice of node for one kind of task.

Each node gets an index: its expected delay, plus a share of any switch, less the worth of finding
out more. The longer that nodes stay, the less a switch weighs and the more a find is worth.
"""

import math
from collections.abc import Sequence

from fogwalk.selection.base import Candidate, Task
from fogwalk.selection.scout.beliefs import MISS_HOPE
from fogwalk.selection.scout.records import HEADER_BITS, LONGEST_STAY, REMEMBERED, Records

#: These scale a find's worth and a switch's weight, which follow from the stay. Tuned.
DARING, SWITCH_WEIGHT = 0.6, 1.5
#: Another node must lead by this share of a delay, so that noise moves no task between equals.
LEAD = 0.01
#: A missed deadline costs this many times the time that the task had. Tuned.
MISS = 1.5
#: Adverts lag, so a node that was busy within this many tasks may be so again. It is charged this
#: share of a turn. Tuned.
BUSY_TASKS, BUSY_SHARE = 3, 0.3
#: Rechecks may cost this share of all delay, which is less than a user would notice.
RECHECK_SHARE = 0.02
#: A node that was never good is left alone for this many tasks at least. After them, however bad
#: it looked, it is rechecked within this long.
RECHECK_TASKS, RECHECK_S = 100, 600.0
#: A copy may lose to the opening of its session, so a node gets this many. Tuned.
RACES = 3


class Survey(Records):
    def __post_init__(self) -> None:
        super().__post_init__()
        #: The node that last had the least index.
        self.current: Candidate | None = None
        self._nodes: Sequence[Candidate] = ()
        self._seen: set[str] = set()
        #: By node, the last task at which it was busy.
        self._busy: dict[str, float] = {}
        self._refresh()

    def count(self, nodes: Sequence[Candidate]) -> None:
        """Note a task, and the nodes that it could go to."""
        stays = self.stays
        stays.tasks += 1
        stays.exposure += len(nodes)
        if nodes is not self._nodes:
            self._nodes, known = nodes, len(self._seen)
            # A node that was only resting or full is known, so its return is no arrival.
            self._seen.update([node.name for node in nodes])
            if known and len(self._seen) > known:
                stays.arrive(len(self._seen) - known, len(nodes))
            if len(self._seen) > 2 * REMEMBERED + len(nodes):
                self._seen, self._busy = {node.name for node in nodes}, {}
        if self._changed or not stays.tasks % 16:
            self._refresh()

    def least(
        self, nodes: Sequence[Candidate], task: Task, slack_s: float = math.inf, dare: float = 0.0
    ) -> tuple[Candidate, float]:
        """The node with the least index, and that index. `dare` is 1 for the usual daring."""
        population, belief_of, current = self.population, self.beliefs.get, self.current
        units, bits = task.cycles or 1.0, task.input_bits + HEADER_BITS
        daring = dare * self._daring
        # Once queues have cost as much as a switch, it no longer holds the device back.
        switch_s = self._switch_share * max(0.0, self.switch_s - self._queued_s)
        miss_s = MISS * min(slack_s, 2 * population.delay_s) if slack_s > 0 else 0.0
        new_s = population.wait_s + miss_s * MISS_HOPE * population.missed
        signal, busy, tasks = population.signal, self._busy, self.stays.tasks
        least_s, best, ties = math.inf, nodes[0], 1
        for node in nodes:
            if (belief := belief_of(node.name)) is None:
                run_s = units * self._first_pace(node)
                if run_s > least_s:
                    continue
                sure_s = run_s + bits * signal.per_bit_s(node.rssi_dbm) + population.round_trip_s
                wait_s, index_s, hope_s = population.wait_s, new_s, daring * self._spread_s
            else:
                if node.rssi_dbm != belief.rssi_dbm:
                    belief.see(node.rssi_dbm, signal)
                run_s, wait_s = belief.compute_s * units / belief.units, belief.wait_s
                sure_s = run_s + belief.link_s * bits / belief.bits + belief.round_trip_s
                index_s = wait_s + belief.risk_s + miss_s * belief.missed
                hope_s = daring * belief.spread_s
                if belief.odd_s:
                    index_s += self._odd_share * min(belief.odd_s, 8 * (sure_s + wait_s))
            # Until its answer comes, another task there would find out nothing more.
            index_s += sure_s if node.in_flight else sure_s - hope_s
            if not node.in_session:
                index_s += switch_s
            if node is current:
                index_s -= LEAD * sure_s
            if index_s > least_s:
                continue
            if node.queue >= node.slots:
                busy[node.name] = tasks
            elif busy and node is not current and tasks - busy.get(node.name, -9) <= BUSY_TASKS:
                index_s += BUSY_SHARE * (run_s + wait_s)
            if (over := node.queue + node.in_flight + 1 - node.slots) > 0:
                queue_s = over / node.slots * (run_s + wait_s or 1e-9)
                sure_s, index_s = sure_s + queue_s, index_s + queue_s
            if sure_s > slack_s:
                index_s += slack_s
            if index_s < least_s:
                least_s, best, ties = index_s, node, 1
            elif index_s == least_s:
                # By lot, so that devices that see equal nodes do not all pick the same.
                ties += 1
                best = node if self.rng.random() * ties < 1 else best
        return best, least_s

    def worth_racing(self, nodes: Sequence[Candidate]) -> list[Candidate]:
        """Before the first result there is nothing to judge a copy's worth by."""
        if not (beliefs := self.beliefs):
            return []
        return [n for n in nodes if n.name not in beliefs or beliefs[n.name].races < RACES]

    def cover(self, nodes: Sequence[Candidate], task: Task) -> Candidate | None:
        """If the task itself has gone to try a node, the best of those that have answered."""
        beliefs = self.beliefs
        tried = beliefs.get(self.current.name) if self.current else None
        if tried and (tried.count or tried.races >= RACES):
            return None
        known = [node for node in nodes if node.name in beliefs and beliefs[node.name].count]
        return self.least(known, task)[0] if known else None

    def is_link_bound(self, node: Candidate, task: Task) -> bool:
        """Whether sending is most of the delay. A copy shares the radio, and would add to that."""
        if belief := self.beliefs.get(node.name):
            return belief.link_s > belief.compute_s + belief.wait_s + belief.round_trip_s
        link_s = task.input_bits * self.population.signal.per_bit_s(node.rssi_dbm)
        return 2 * link_s > self.population.delay_s

    def is_sure_within(self, node: Candidate, delay_s: float) -> bool:
        if self.population.delay_s > delay_s or (belief := self.beliefs.get(node.name)) is None:
            return False
        return belief.count > 3 and not belief.odd_s

    def recheck(self, nodes: Sequence[Candidate], best: Candidate, now: float) -> Candidate | None:
        """One node is looked at in turn, and named if it is time to measure it again."""
        node = nodes[int(self.stays.tasks) % len(nodes)]
        belief, leader = self.beliefs.get(node.name), self.beliefs.get(best.name)
        if belief is None or leader is None or node is best or node.in_flight or turns_ahead(node):
            return None
        idle, lasting = self.stays.tasks - belief.last, self.population.lasting
        best_s = leader.expected_s(leader.units, leader.bits)
        gap_s = belief.expected_s(leader.units, leader.bits) - best_s
        cost_s = max(gap_s + belief.risk_s + lasting * belief.odd_s, 0.2 * best_s)
        cost_s += 0.0 if node.in_session else 2 * self.switch_s
        # A node that used to be the best is due once staying away may have cost more than asking.
        turned_bad = belief.worse_s or belief.risk_s or belief.odd_s
        missed_s = idle * (belief.worse_s - gap_s) * (1 - lasting) if turned_bad else 0.0
        if missed_s <= belief.patience * cost_s and (
            idle < RECHECK_TASKS
            or (
                idle * best_s * RECHECK_SHARE < len(nodes) * cost_s
                and now - self._measured_at.setdefault(node.name, now) < RECHECK_S
            )
        ):
            return None
        self._age(belief)
        self._measured_at[node.name] = now
        belief.count = belief.races = 0.0
        belief.patience = min(2 * belief.patience, LONGEST_STAY)
        return node

    def _refresh(self) -> None:
        """Work out again what changes too slowly to be worked out for each task."""
        population, stay, self._changed = self.population, self.stays.expected(), False
        self._daring = DARING * math.sqrt(math.log(stay))
        self._switch_share = min(1.0, SWITCH_WEIGHT / math.sqrt(stay))
        # Going back after an odd result risks one task, and may gain for a part of the stay.
        lasting = population.lasting
        self._odd_share = lasting / (lasting + (1 - lasting) * stay / 4)
        variance, noise = population.prior_variance(), population.noise_at()
        self._spread_s = population.spread_s(population.wait_s, variance, noise)


def turns_ahead(node: Candidate) -> float:
    """How many times each slot must come free before a new task starts."""
    return max(0, node.queue + node.in_flight + 1 - node.slots) / node.slots
