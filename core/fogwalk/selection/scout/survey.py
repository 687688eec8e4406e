"""Scout's choice of node for one kind of task.

Each node has a quote: a line in the task's work and size that gives its index. Working one out
takes microseconds, so a decision renews only those that it must, and one more in rotation.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from fogwalk.selection.base import Candidate, Feedback, Task
from fogwalk.selection.scout.beliefs import SHORT_MEMORY, Belief, Means, Population, Sample

#: Nodes out of sight that are remembered: half an hour of a dense walk.
REMEMBERED = 512
#: A node is expected to stay for as many tasks as others have, up to a limit. The first guess is
#: one of the selection paper's periods.
FIRST_STAY = 60
LONGEST_STAY = 1000
#: Rechecks of nodes that never looked good may cost this share of all delay: less than a user
#: would notice.
RECHECK_SHARE = 0.02
#: However bad a node looked, it is rechecked after this long and this many tasks a node.
RECHECK_S = 600.0
RECHECK_TASKS = 50
#: Failures and queues are judged by about the last ten.
FADE = 0.9
#: Breaks ties, differently on each device, and is far below any real difference.
_LOT_S = 1e-12


@dataclass(slots=True, eq=False)
class Quote:
    belief: Belief
    lot_s: float
    #: Whether it assumes an open session; None when it needs renewing.
    in_session: bool | None = None
    #: The index of a task is index_s + pace * units + per_bit_s * bits.
    index_s: float = 0.0
    pace: float = 0.0
    per_bit_s: float = 0.0
    #: What index_s would be with nothing to gain from finding out more.
    plain_s: float = 0.0
    #: The delay of a typical task, and how long one holds a slot.
    typical_s: float = 0.0
    turn_s: float = 0.0
    last_at: float = math.inf


@dataclass(slots=True)
class Counts:
    tasks: float = 0.0
    #: Nodes first seen, and the sum over tasks of nodes visible. Their ratio is a node's stay.
    arrivals: float = 0.0
    exposure: float = 0.0
    #: Faded sums of time spent behind other tasks, and of the turns that were expected.
    queued_s: float = 0.0
    turns_s: float = 0.0


@dataclass(eq=False)
class Survey:
    rng: random.Random
    service: str
    #: Whether these tasks state their cycles.
    stated: bool
    population: Population = field(default_factory=Population)
    counts: Counts = field(default_factory=Counts)

    def __post_init__(self) -> None:
        self.quotes: dict[str, Quote] = {}
        #: How much longer the device's tasks of any kind compute than these do.
        self.others_s = 0.0
        self._nodes: Sequence[Candidate] = ()
        self._rows: list[tuple[Candidate, Quote]] = []
        self._endured_s = 0.0

    def quote(self, name: str, belief: Belief | None = None) -> Quote:
        quote = self.quotes.get(name)
        if quote is None:
            belief = belief or Belief(last=self.counts.tasks)
            quote = self.quotes[name] = Quote(belief, _LOT_S * self.rng.random())
        return quote

    def choose(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate:
        if nodes is not self._nodes:
            self._see(nodes)
        counts = self.counts
        counts.tasks += 1
        counts.exposure += len(nodes)
        due_node, due = self._rows[int(counts.tasks) % len(nodes)]
        due.in_session = None
        best_node, best = self._least(task.cycles or 1.0, task.input_bits)
        if due is not best and self._needs_recheck(due_node, due, best, now):
            best_node, best = due_node, due
            due.belief.means, due.belief.held, due.belief.risk_s = Means(), None, 0.0
            due.belief.patience = min(2 * due.belief.patience, LONGEST_STAY)
        # Until the answer comes, another task there would find out nothing more.
        best.index_s = max(best.index_s, best.plain_s)
        best.belief.last, best.last_at = counts.tasks, now
        return best_node

    def learn(self, feedback: Feedback, ahead: float, opened: bool) -> None:
        node, task, population = feedback.node, feedback.task, self.population
        quote = self.quote(node.name)
        belief = quote.belief
        switched = opened and feedback.switch_s > 0
        if switched:
            population.learn_switch(feedback.switch_s)
            self._endured_s = 0.0
        # The device timed the whole, and only the node says how it splits.
        delay_s = max(0.0, feedback.delay_s)
        compute_s = min(feedback.compute_s, delay_s)
        wait_s = min(feedback.wait_s, delay_s - compute_s)
        link_s = delay_s - compute_s - wait_s
        if ahead:
            wait_s = self._own_wait_s(wait_s, quote, ahead)
        sample = Sample(task.cycles or 1.0, task.input_bits, compute_s, wait_s, link_s)
        met = population.met
        population.learn(belief, sample, node.speed_hz)
        belief.risk_s *= FADE
        belief.patience = 1 + (belief.patience - 1) * (1 - 1 / FIRST_STAY)
        self.renew(node, quote)
        # A stall, however long, says little of what is usual.
        lately_s = min(quote.typical_s, 2 * belief.usual_s or math.inf)
        belief.usual_s += (lately_s - belief.usual_s) / min(belief.results, SHORT_MEMORY)
        # The first few measurements change every quote too much to wait for the rotation.
        if (met < population.met and met in (0, 1, 3, 7)) or (switched and population.switches < 2):
            for _, other in self._rows:
                other.in_session = None

    def fail(self, feedback: Feedback) -> None:
        """The task lost this time and must start again. A young record takes that hardest."""
        quote, population = self.quote(feedback.node.name), self.population
        lost_s = max(feedback.delay_s + population.switch_s + population.delay_s, quote.typical_s)
        belief = quote.belief
        if not belief.results and not belief.usual_s:
            belief.usual_s = quote.typical_s
        most_s = LONGEST_STAY * (feedback.delay_s + population.delay_s + quote.turn_s)
        belief.risk_s = min(belief.risk_s + lost_s / min(belief.means.count + 1, 4), most_s)
        quote.in_session = None

    def renew(self, node: Candidate, quote: Quote) -> None:
        population, counts, belief = self.population, self.counts, quote.belief
        own, everyone = belief.means, population.means
        speed_hz = max(node.speed_hz, 1.0)
        if own.count:
            pace, quote.pace = population.pace(own, speed_hz)
        else:
            claimed = 1 / speed_hz if self.stated else node.services.get(self.service, 0.0)
            pace = quote.pace = population.untried_pace(claimed, speed_hz)
            own = everyone
        stay = min(counts.exposure / (counts.arrivals + 1), counts.tasks, LONGEST_STAY)
        stay = stay if counts.arrivals else max(stay, FIRST_STAY)
        mean_s, index_s = population.overhead(belief, stay, in_session=node.in_session)
        quote.per_bit_s = own.per_bit_s(everyone.bits)
        fixed_s = belief.risk_s + quote.lot_s - quote.per_bit_s * own.bits
        run_s = pace * (everyone.units or self._first_units(node))
        quote.index_s, quote.plain_s = index_s + fixed_s, mean_s + fixed_s
        quote.typical_s = quote.plain_s + run_s + quote.per_bit_s * everyone.bits
        quote.turn_s = max(run_s + own.wait_s + self.others_s, 1e3 * _LOT_S)
        quote.in_session = node.in_session

    def estimate_s(self, node: Candidate) -> float | None:
        quote = self.quotes.get(node.name)
        if quote is None or not quote.belief.results:
            return None
        # On a copy, so that asking changes no decision.
        quote = Quote(quote.belief, 0.0)
        self.renew(node, quote)
        return quote.typical_s

    def _first_units(self, node: Candidate) -> float:
        return node.services.get(self.service, 0.0) * node.speed_hz if self.stated else 1.0

    def _see(self, nodes: Sequence[Candidate]) -> None:
        counts, known = self.counts, len(self.quotes)
        self._nodes = nodes
        self._rows = [(node, self.quotes.get(node.name) or self.quote(node.name)) for node in nodes]
        # A node that was only resting or full is known, so its return is no arrival.
        if known and len(self.quotes) > known:
            counts.arrivals += len(self.quotes) - known
            # Days in one place must not outweigh the walk that follows them.
            counts.exposure = min(counts.exposure, LONGEST_STAY * (counts.arrivals + len(nodes)))
            if counts.arrivals > REMEMBERED / 4:
                counts.arrivals, counts.exposure = counts.arrivals / 2, counts.exposure / 2
        if len(self.quotes) > 2 * REMEMBERED + len(nodes):
            self.quotes = self.newest(REMEMBERED) | {node.name: q for node, q in self._rows}

    def newest(self, count: int) -> dict[str, Quote]:
        return dict(sorted(self.quotes.items(), key=lambda item: item[1].belief.last)[-count:])

    def _least(self, units: float, bits: int) -> tuple[Candidate, Quote]:
        # A queue may pass, so leaving one pays only once it has cost as much as a switch.
        spared_s = max(0.0, self.population.switch_s - self._endured_s)
        trust = self._queue_trust()
        least_s, best = math.inf, self._rows[0]
        for row in self._rows:
            node, quote = row
            if quote.in_session is not node.in_session:
                self.renew(node, quote)
            index_s = quote.index_s + quote.pace * units + quote.per_bit_s * bits
            if index_s < least_s:
                if node.queue + node.in_flight >= node.slots:
                    queue_s = trust * turns_ahead(node) * quote.turn_s
                    index_s += max(0.01 * queue_s, queue_s - spared_s * node.in_session)
                if index_s < least_s:
                    least_s, best = index_s, row
        return best

    def _queue_trust(self) -> float:
        """Time really spent behind other tasks, for each second that their number suggests."""
        counts, lean_s = self.counts, self.population.delay_s
        if not counts.turns_s:
            return 1.0
        return min(max((counts.queued_s + lean_s) / (counts.turns_s + lean_s), 0.25), 4.0)

    def _own_wait_s(self, wait_s: float, quote: Quote, ahead: float) -> float:
        """Learn what a queue costs, and return what the task would have waited without one."""
        counts, own = self.counts, quote.belief.means
        usual_s = (own if own.count else self.population.means).wait_s
        queued_s = max(0.0, wait_s - usual_s)
        self._endured_s += queued_s
        turns = ahead * self._queue_trust()
        counts.queued_s = FADE * counts.queued_s + queued_s
        counts.turns_s = FADE * counts.turns_s + ahead * quote.turn_s
        return max(0.0, wait_s - turns * (quote.turn_s - usual_s)) / (1 + turns)

    def _needs_recheck(self, node: Candidate, quote: Quote, best: Quote, now: float) -> bool:
        """Whether to forget what is known of a node and measure it again."""
        belief, visible = quote.belief, len(self._rows)
        quote.last_at = min(quote.last_at, now)
        idle = self.counts.tasks - belief.last
        if idle < 4 or turns_ahead(node) or not self.population.met:
            return False
        cost_s = max(quote.typical_s - best.typical_s, 0.1 * best.typical_s)
        if not node.in_session:
            cost_s += 2 * self.population.switch_s
        worse_s = quote.typical_s - belief.usual_s
        turned_bad = belief.usual_s and worse_s > 2 * math.sqrt(self.population.noise)
        missed_s = idle * (best.typical_s - belief.usual_s) if turned_bad else 0.0
        # A node that was the best is rechecked once staying away may have cost more than asking.
        return (
            missed_s > 2 * belief.patience * cost_s
            or idle * best.typical_s * RECHECK_SHARE > visible * max(cost_s, best.typical_s)
            or (idle > RECHECK_TASKS * visible and now - quote.last_at > RECHECK_S)
        )


def turns_ahead(node: Candidate) -> float:
    """How many times each slot must come free before a new task starts."""
    return max(0, node.queue + node.in_flight + 1 - node.slots) / node.slots
