"""Scout's choice of node for one kind of task.

Each node gets an index: the delay that may be hoped for there, plus a share of any switch. The
longer that nodes stay, the less a switch weighs and the smaller the chances that are worth taking.
"""

import math
from collections.abc import Sequence

from fogwalk.selection.base import Candidate, Task
from fogwalk.selection.scout.beliefs import LIKELY, Belief
from fogwalk.selection.scout.population import MISS_HOPE
from fogwalk.selection.scout.records import HEADER_BITS, LONGEST_STAY, REMEMBERED, Records

#: Divided by the root of a node's stay, these give the chance that is worth a task, the chance
#: that is worth a copy, and the share of a switch that one task bears. Tuned.
CHANCE, COPY_CHANCE, SWITCH_WEIGHT = 1.0, 0.3, 1.4
#: With one node met, a stranger's link is hoped to be quicker by this share. The hope falls as more
#: are met, and as nodes come and go: so many arrivals halve it. Tuned, on fixed fleets too.
LINK_HOPE, ARRIVALS = 0.9, 5.0
#: Another node must lead by this share of a delay, so that noise moves no task between equals.
LEAD = 0.01
#: A missed deadline costs this share of the time that the task had, on top of it. Tuned.
MISS = 0.8
#: Adverts lag, so a node that was busy within this many tasks may be so again. It is charged this
#: share of a turn. Tuned.
BUSY_TASKS, BUSY_SHARE = 3, 0.3
#: Rechecks may cost this share of all delay, which is less than a user would notice.
RECHECK_SHARE = 0.02
#: A node that was never good is left alone for this many tasks at least. After them, however bad
#: it looked, it is rechecked within this long.
RECHECK_TASKS, RECHECK_S = 100, 600.0


class Survey(Records):
    def __post_init__(self) -> None:
        super().__post_init__()
        #: The node that last had the least index.
        self.current: Candidate | None = None
        self._nodes: Sequence[Candidate] = ()
        #: By node, the task at which it was first seen, or last tried without an answer.
        self._seen: dict[str, float] = {}
        #: By node, the last task at which it was busy.
        self._busy: dict[str, float] = {}
        #: Stands for every node that has no record.
        self._stranger = Belief()
        self._refresh()

    def count(self, nodes: Sequence[Candidate]) -> None:
        """Note a task, and the nodes that it could go to."""
        stays = self.stays
        stays.tasks += 1
        stays.exposure += len(nodes)
        if nodes is not self._nodes:
            self._nodes, known = nodes, len(self._seen)
            # A node that was only resting or full is known, so its return is no arrival.
            self._seen.update({n.name: stays.tasks for n in nodes if n.name not in self._seen})
            if known and len(self._seen) > known:
                stays.arrive(len(self._seen) - known, len(nodes))
            if len(self._seen) > 2 * REMEMBERED + len(nodes):
                self._seen, self._busy = {node.name: stays.tasks for node in nodes}, {}
        if self._changed or not stays.tasks % 16:
            self._refresh()

    def least(
        self, nodes: Sequence[Candidate], task: Task, slack_s: float = math.inf, hope: int = LIKELY
    ) -> tuple[Candidate, float]:
        """The node with the least index, and that index. `hope` picks one of a node's waits."""
        population, belief_of, current = self.population, self.beliefs.get, self.current
        units, bits = task.cycles or 1.0, task.input_bits + HEADER_BITS
        # Once queues have cost as much as a switch, it no longer holds the device back.
        switch_s = self._switch_share * max(0.0, self.switch_s - self._queued_s)
        miss_s = MISS * min(slack_s, 2 * population.delay_s) if slack_s > 0 else 0.0
        new_s = miss_s * MISS_HOPE * population.missed
        unknown_s = new_s + self._stranger.waits_s[hope]
        signal, busy, tasks = population.signal, self._busy, self.stays.tasks
        least_s, best, ties = math.inf, nodes[0], 1
        for node in nodes:
            if (belief := belief_of(node.name)) is None:
                run_s = units * self._first_pace(node)
                if run_s + unknown_s > least_s:
                    continue
                link_s = bits * signal.per_bit_s(node.rssi_dbm) + population.round_trip_s
                sure_s = run_s + self._link_share * link_s
                index_s, waits_s = new_s, self._stranger.waits_s
            else:
                if node.rssi_dbm != belief.rssi_dbm:
                    belief.see(node.rssi_dbm, signal)
                run_s, waits_s = belief.compute_s * units / belief.units, belief.waits_s
                sure_s = run_s + belief.link_s * bits / belief.bits + belief.round_trip_s
                index_s = belief.risk_s + miss_s * belief.missed
                if belief.odd_s:
                    index_s += self._odd_share * min(belief.odd_s, 8 * (sure_s + waits_s[LIKELY]))
            # Until its answer comes, another task there would find out nothing more.
            index_s += sure_s + waits_s[LIKELY if node.in_flight else hope]
            if not node.in_session:
                index_s += switch_s
            if node is current:
                index_s -= LEAD * sure_s
            if index_s > least_s:
                continue
            if node.queue >= node.slots:
                busy[node.name] = tasks
            elif busy and node is not current and tasks - busy.get(node.name, -9) <= BUSY_TASKS:
                index_s += BUSY_SHARE * (run_s + waits_s[LIKELY])
            if (over := node.queue + node.in_flight + 1 - node.slots) > 0:
                queue_s = over / node.slots * (run_s + waits_s[LIKELY] or 1e-9)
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

    def cover(
        self, nodes: Sequence[Candidate], task: Task, slack_s: float, own_s: float
    ) -> Candidate | None:
        """If the task itself has gone to try a node, one that is likely to beat its index."""
        tried = self.beliefs.get(self.current.name) if self.current else None
        if tried and tried.count:
            return None
        node, index_s = self.least(nodes, task, slack_s)
        return node if index_s < own_s else None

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

    def recheck(
        self, nodes: Sequence[Candidate], best: Candidate, task: Task, now: float
    ) -> Candidate | None:
        """One node is looked at in turn, and named if it is time to measure it."""
        node = nodes[int(self.stays.tasks) % len(nodes)]
        belief, leader = self.beliefs.get(node.name), self.beliefs.get(best.name)
        if leader is None or node is best or node.in_flight or node.queue >= node.slots:
            return None
        best_s = leader.expected_s(leader.units, leader.bits)
        if belief is None:
            # An advert can be too modest, so a stranger that stays gets its share of the budget.
            idle = self.stays.tasks - self._seen.get(node.name, self.stays.tasks)
            if idle < RECHECK_TASKS:
                return None
            cost_s = self.least((node,), task)[1] + 2 * self.switch_s
            if _is_over_budget(cost_s, idle * best_s, len(nodes)):
                return None
            self._seen[node.name] = self.stays.tasks
            return node
        idle, lasting = self.stays.tasks - belief.last, self.population.lasting
        gap_s = belief.expected_s(leader.units, leader.bits) - best_s
        cost_s = max(gap_s + belief.risk_s + lasting * belief.odd_s, 0.2 * best_s)
        cost_s += 0.0 if node.in_session else 2 * self.switch_s
        # A node that used to be the best is due once staying away may have cost more than asking.
        turned_bad = belief.worse_s or belief.risk_s or belief.odd_s
        missed_s = idle * (belief.worse_s - gap_s) * (1 - lasting) if turned_bad else 0.0
        if missed_s <= belief.patience * cost_s and (
            idle < RECHECK_TASKS
            or (
                _is_over_budget(cost_s, idle * best_s, len(nodes))
                and now - self._measured_at.setdefault(node.name, now) < RECHECK_S
            )
        ):
            return None
        self._measured_at[node.name], belief.last = now, self.stays.tasks
        belief.count, belief.weight = 0.0, min(belief.weight, 1.0)
        belief.patience = min(2 * belief.patience, LONGEST_STAY)
        return node

    def _refresh(self) -> None:
        """Work out again what changes too slowly to be worked out for each task."""
        population, stay, self._changed = self.population, self.stays.expected(), False
        root = math.sqrt(stay)
        self._chances = min(0.5, CHANCE / root), min(0.5, COPY_CHANCE / root)
        self._switch_share = min(1.0, SWITCH_WEIGHT / root)
        known = math.sqrt(max(1.0, population.met)) * (1 + self.stays.arrivals / ARRIVALS)
        self._link_share = 1 - LINK_HOPE / known
        # Going back after an odd result risks one task, and may gain for a part of the stay.
        lasting = population.lasting
        self._odd_share = lasting / (lasting + (1 - lasting) * stay / 4)
        population.appraise(self._stranger, self._chances)


def _is_over_budget(cost_s: float, since_s: float, nodes: int) -> bool:
    """Whether a recheck costs more than one node's share of the delay since its last."""
    return since_s * RECHECK_SHARE < nodes * cost_s
