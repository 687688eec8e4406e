"""What Scout has learned for one kind of task, and how each attempt's feedback adds to it."""

import math
import random
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from fogwalk.selection.base import Candidate, Feedback, Task
from fogwalk.selection.scout.beliefs import Amount, Belief, Sample
from fogwalk.selection.scout.population import CLAIMS_PER_E, Population
from fogwalk.selection.scout.signal import weakness

#: The service, whether its tasks state their cycles, and their class of size.
Kind = tuple[str, bool, int]

#: Nodes out of sight that are remembered: half an hour of a dense walk.
REMEMBERED = 512
#: Headers and the work of passing a task on cost about as much as this many bits.
HEADER_BITS = 16_000
#: A node is expected to stay for as many tasks as others have, up to a limit. The first guess is
#: one of the selection paper's periods.
FIRST_STAY, LONGEST_STAY = 60, 1000
#: After this many tasks elsewhere, the evidence on a node's wait counts half. Tuned.
STALE_TASKS = 300
#: Both sides of a race ran the same input, so a loss counts as this many tasks. Tuned.
RACE_WORTH = 2.5


class Sent(NamedTuple):
    """How things stood when an attempt was sent."""

    #: How many times each slot had to come free before it could start.
    ahead: float
    opened: bool
    #: An upload comes first, so a later scan says less about it than this one.
    rssi_dbm: float | None

    @classmethod
    def to(cls, node: Candidate) -> "Sent":
        ahead = max(0, node.queue + node.in_flight + 1 - node.slots) / node.slots
        return cls(ahead, not node.in_session, node.rssi_dbm)


class Stays(msgspec.Struct, array_like=True):
    tasks: Amount = 0.0
    #: Nodes first seen, and the sum over tasks of nodes visible. Their ratio is a node's stay.
    arrivals: Amount = 0.0
    exposure: Amount = 0.0

    def arrive(self, count: int, visible: int) -> None:
        self.arrivals += count
        # Days in one place must not outweigh the walk that follows them.
        self.exposure = min(self.exposure, LONGEST_STAY * (self.arrivals + visible))
        if self.arrivals > REMEMBERED / 4:
            self.arrivals, self.exposure = self.arrivals / 2, self.exposure / 2

    def expected(self) -> float:
        stay = min(self.exposure / (self.arrivals + 1), self.tasks, LONGEST_STAY)
        return max(stay, 4 if self.arrivals else FIRST_STAY)


@dataclass(eq=False)
class Records:
    rng: random.Random
    kind: Kind
    population: Population = field(default_factory=Population)
    beliefs: dict[str, Belief] = field(default_factory=dict)
    stays: Stays = field(default_factory=Stays)
    switch_s: float = 0.0

    def __post_init__(self) -> None:
        self._measured_at: dict[str, float] = {}
        #: Time spent behind other tasks since the last switch.
        self._queued_s = 0.0
        self._least_work = self.population.least_work()
        #: Whether the population has changed enough to matter to the very next choice.
        self._changed = False
        #: Of the hopes of a task and of a copy.
        self._chances = 0.5, 0.5

    def learn(self, feedback: Feedback, sent: Sent, round_trip_s: float) -> None:
        node, task, population = feedback.node, feedback.task, self.population
        if sent.opened and feedback.switch_s:
            self.switch_s += (feedback.switch_s - self.switch_s) / (4 if self.switch_s else 1)
            self._queued_s = 0.0
        if known := self.beliefs.get(node.name):
            round_trip_s = known.round_trip_s
        # The device timed the whole, and only the node says how it splits.
        delay_s = max(feedback.delay_s, 0.0)
        compute_s = min(feedback.compute_s, delay_s)
        wait_s = min(feedback.wait_s, delay_s - compute_s)
        link_s = max(delay_s - compute_s - wait_s - round_trip_s, 0.0)
        if sent.ahead:
            own_s = max(0.0, wait_s - sent.ahead * compute_s) / (1 + sent.ahead)
            self._queued_s, wait_s = self._queued_s + wait_s - own_s, own_s
        units, bits = task.cycles or 1.0, task.input_bits + HEADER_BITS
        if not population.works:
            population.floor_s, population.round_trip_s = wait_s, round_trip_s
            population.delay_s = compute_s + link_s + wait_s + round_trip_s
        if known is None:
            population.meet(wait_s)
        population.round_trip_s = min(population.round_trip_s, round_trip_s)
        belief = self._belief(node, task, sent, round_trip_s)
        if not belief.sampled:
            belief.sampled = True
            population.witness(max(node.speed_hz, 1.0), compute_s / units)
            self._least_work = population.least_work()
            if link_s > 1e-9:
                population.signal.add(sent.rssi_dbm, link_s / bits)
        if sent.rssi_dbm != belief.rssi_dbm:
            link_s *= (belief.weakness / weakness(sent.rssi_dbm)) ** population.signal.slope
        self._measured_at[node.name] = feedback.now
        population.learn(belief, Sample(units, bits, compute_s, link_s, wait_s))
        population.learn_ending(belief, missed=False)
        population.appraise(belief, self._chances)
        if belief.patience > 1:
            belief.patience -= belief.patience / FIRST_STAY
        self._changed |= belief.odd_s > 0 or belief.count == 1

    def fail(self, feedback: Feedback, sent: Sent) -> None:
        """A task that was given up shows a least delay. Any other failure is a cost of its own."""
        node, task, population = feedback.node, feedback.task, self.population
        first = node.name not in self.beliefs
        belief = self._belief(node, task, sent, 0.0)
        sure_s = belief.sure_s(task.cycles or 1.0, task.input_bits + HEADER_BITS)
        late = feedback.now >= task.deadline_at
        if feedback.cut_short or late:
            least_s = (feedback.delay_s - sent.opened * self.switch_s) / (1 + sent.ahead) - sure_s
            population.delay_s = population.delay_s or feedback.delay_s
            if first:
                population.meet_above(least_s)
            population.learn_bound(belief, least_s, RACE_WORTH if feedback.cut_short else 1.0)
        if late:
            population.learn_ending(belief, missed=True)
        if not feedback.cut_short and (not late or feedback.delay_s > 4 * population.delay_s):
            # The time is lost and the task starts again. A young record takes that hardest.
            lost_s = feedback.delay_s + self.switch_s + max(sure_s, population.delay_s, 1e-6)
            risk_s = belief.risk_s + max(lost_s, belief.risk_s) / min(belief.count + 1, 4)
            belief.risk_s = min(risk_s, LONGEST_STAY * lost_s)
        population.appraise(belief, self._chances)
        self._changed |= first

    def newest(self, count: int) -> dict[str, Belief]:
        return dict(sorted(self.beliefs.items(), key=lambda item: item[1].last)[-count:])

    def _first_pace(self, node: Candidate) -> float:
        """Seconds a unit by the advert, unless nodes that claimed much the same were slower."""
        speed_hz = node.speed_hz if node.speed_hz > 1 else 1.0
        if not self.kind[1]:
            return min(node.services.get(self.kind[0], 0.0), self._least_work / speed_hz)
        alike = self.population.works.get(int(CLAIMS_PER_E * math.log(speed_hz)))
        return (alike[1] if alike and alike[0] > 1 else min(self._least_work, 1.0)) / speed_hz

    def _belief(self, node: Candidate, task: Task, sent: Sent, round_trip_s: float) -> Belief:
        """The record that is about to get news: a new one, or the old one with its age counted."""
        if (belief := self.beliefs.get(node.name)) is None:
            if len(self.beliefs) >= 2 * REMEMBERED:
                self.beliefs, self._measured_at = self.newest(REMEMBERED), {}
            signal = self.population.signal
            units, bits = task.cycles or 1.0, task.input_bits + HEADER_BITS
            guesses_s = units * self._first_pace(node), bits * signal.per_bit_s(sent.rssi_dbm)
            belief = self.beliefs[node.name] = Belief(units, bits, *guesses_s)
            belief.round_trip_s = round_trip_s
            belief.see(sent.rssi_dbm, signal)
        belief.weight /= 1 + (self.stays.tasks - belief.last) / STALE_TASKS
        belief.last = self.stays.tasks
        return belief


def size_class(bits: int) -> int:
    """One class ends at 32 KiB, and each later one at 16 times the size of the one before."""
    return ((bits >> 18).bit_length() + 3) // 4
