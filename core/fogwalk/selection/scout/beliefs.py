"""What Scout believes about one node, and about nodes at large, for one kind of task.

A delay is computing time, which goes by the task's work; link time, which goes by its size; and a
wait. The first two are measured and averaged. The wait is noisy, so it is a normal belief that
starts from what other nodes showed (a Kalman filter).

Values marked "tuned" did best over the worlds of `fogwalk rank`, with seeds from 1000.
"""

import math
from typing import Annotated, NamedTuple

import msgspec

from fogwalk.selection.scout.signal import SignalFit, weakness

#: The upper bound is far above any real value, and its square is still finite.
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e100)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e100)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Decibels = Annotated[float, msgspec.Meta(ge=-1000, le=1000)]

#: A node's record follows about this many of its tasks, and the population this many nodes. Tuned.
MEMORY = 40
LONG_MEMORY = 200
#: Failures, and what nodes of one advertised speed show, follow about this many samples.
SHORT_MEMORY = 10
#: After this many tasks elsewhere, a node's wait may have drifted as far as nodes differ. Tuned.
DRIFT_TASKS = 1000
#: The samples that a try is expected to take before it is judged. Tuned.
TRY_SAMPLES = 7.0
#: How many of a node's own samples the noise of all nodes is worth. Tuned.
POOLED_NOISE = 6.0
#: Widens the variance between nodes, so that a good one is not pulled to the middle. Tuned.
WIDEN = 4.0
#: Until they have been compared, nodes are taken to differ by this share of a delay.
FIRST_SPREAD = 0.5
#: No measurement is trusted more closely than this share of a delay.
LEAST_NOISE = 0.02
#: Normal noise passes this many deviations once in 30,000 tasks.
SURPRISE = 4.0
#: Whether surprises last is judged by about this many of the latest.
SURPRISES = 4
#: Until about this many nodes have been met, the best may be far below the best so far. Tuned.
FLOOR_DOUBT = 8.0
#: A node that has answered has less left to show than its spread suggests. Tuned.
TRIED = 0.5
#: A spread is at most this share of the way down to the least wait ever seen. Tuned.
HOPE_BOUND = 0.5
#: A newcomer is hoped to miss this share as many deadlines as others did at first, and that hope
#: is worth this many of its own tasks. Tuned.
MISS_HOPE, MISS_PRIOR = 0.4, 5.0
#: Advertised speeds that differ by less than about a fifth count as the same claim.
CLAIMS_PER_E = 5


class Sample(NamedTuple):
    """One task's measurements, without the turns of the tasks known to be ahead of it."""

    #: Its cycles, or 1 if it states none.
    units: float
    bits: float
    compute_s: float
    link_s: float
    wait_s: float


class Belief(msgspec.Struct, array_like=True):
    #: Means of the last `count` samples, or guesses while that is zero.
    units: Positive
    bits: Positive
    compute_s: Amount
    link_s: Amount
    wait_s: Amount
    variance: Amount
    count: Amount = 0.0
    #: The mean squared error in its waits, and how many went into that.
    noise: Amount = 0.0
    errors: Amount = 0.0
    #: How far a few more tasks there could move the expected delay.
    spread_s: Amount = 0.0
    #: The link's part that does not grow with size. It is not in `link_s`.
    round_trip_s: Amount = 0.0
    #: The signal as last scanned, its last change, and the weakness that `link_s` stands for.
    rssi_dbm: Decibels | None = None
    change_db: Decibels = 0.0
    weakness: Amount = 0.0
    #: Whether the population has had a sample from it at this signal.
    sampled: bool = False
    #: The share of its tasks that missed their deadline, and how many went into that.
    missed: Share = 0.0
    ended: Amount = 0.0
    #: What failures add to a task's cost.
    risk_s: Amount = 0.0
    #: By how much its last result was surprisingly slow, and how much slower it is than it was.
    odd_s: Amount = 0.0
    worse_s: Amount = 0.0
    #: Doubles with each recheck, so that a node that stays bad is asked ever less often.
    patience: Amount = 1.0
    #: The races that it has lost as a copy.
    races: Amount = 0.0
    #: The number of the last task before its last result.
    last: Amount = 0.0

    def see(self, rssi_dbm: float | None, signal: SignalFit) -> None:
        """Scale the link's time to a new signal, or to where that is heading."""
        before_dbm, self.rssi_dbm = self.rssi_dbm, rssi_dbm
        if rssi_dbm is not None and before_dbm is not None:
            before_db, self.change_db = self.change_db, rssi_dbm - before_dbm
            rssi_dbm += signal.ahead_db(self.change_db, before_db)
        before, self.weakness, self.sampled = self.weakness, weakness(rssi_dbm), False
        if before:
            self.link_s *= (self.weakness / before) ** signal.slope

    def hear(self, round_trip_s: float) -> None:
        """A round trip can be held up by our own uploads, so a longer one is believed slowly."""
        if self.round_trip_s:
            self.round_trip_s = min(round_trip_s, 0.75 * self.round_trip_s + 0.25 * round_trip_s)
        else:
            self.round_trip_s, self.link_s = round_trip_s, max(0.0, self.link_s - round_trip_s)

    def expected_s(self, units: float, bits: float) -> float:
        sure_s = self.compute_s * units / self.units + self.link_s * bits / self.bits
        return sure_s + self.round_trip_s + self.wait_s


class Population(msgspec.Struct, array_like=True):
    """What the nodes met so far say about the next one."""

    #: Of each node's first wait only, since later ones come mostly from the good nodes.
    met: Amount = 0.0
    wait_s: Amount = 0.0
    variance: Amount = 0.0
    #: A typical task's delay, the least wait of any, and a typical node's round trip.
    delay_s: Amount = 0.0
    floor_s: Amount = 0.0
    round_trip_s: Amount = 0.0
    #: The share of nodes whose first task missed its deadline.
    missed: Share = 0.0
    #: Mean squared errors in waits, and in computing and link times; and how many went in.
    noise: Amount = 0.0
    other_noise: Amount = 0.0
    errors: Amount = 0.0
    #: The share of surprising results that the next one bore out.
    lasting: Share = 0.25
    #: By claim: the nodes met, and the mean of their seconds a unit times their advertised speed.
    works: dict[int, tuple[Amount, Amount]] = msgspec.field(default_factory=dict)
    signal: SignalFit = msgspec.field(default_factory=SignalFit)

    def meet(self, wait_s: float, doubt: float = 0.0) -> None:
        """Take in a node's first wait. `doubt` is its variance, if it was not measured."""
        self.met = met = min(self.met + 1, LONG_MEMORY)
        more_s = wait_s - self.wait_s
        self.wait_s += more_s / met
        self.variance = (1 - 1 / met) * (self.variance + more_s * more_s / met) + doubt / met

    def witness(self, speed_hz: float, pace: float) -> None:
        claim = int(CLAIMS_PER_E * math.log(speed_hz))
        count, work = self.works.get(claim, (0.0, 0.0))
        count = min(count + 1, SHORT_MEMORY)
        self.works[claim] = count, work + (pace * speed_hz - work) / count

    def least_work(self) -> float:
        return min((work for _, work in self.works.values()), default=math.inf)

    def prior_variance(self) -> float:
        variance = WIDEN * max(self.variance - self.noise, 0.25 * self.variance)
        return variance + (FIRST_SPREAD * self.delay_s / (self.met or 1.0)) ** 2

    def spread_s(self, wait_s: float, variance: float, noise: float) -> float:
        """Hope has a bound, as no node's mean wait is less than the least single one."""
        above_s = wait_s - self.floor_s * self.met / (self.met + FLOOR_DOUBT)
        spread_s = variance / math.sqrt(variance + noise / TRY_SAMPLES) if variance else 0.0
        return min(spread_s, HOPE_BOUND * max(0.0, above_s))

    def noise_at(self, errors: float = 0.0, noise: float = 0.0) -> float:
        """The variance of one wait at a node that has shown this noise so often."""
        pooled = self.noise + (FIRST_SPREAD * self.delay_s / 2 / (1 + self.errors)) ** 2
        noise = (errors * noise + POOLED_NOISE * pooled) / (errors + POOLED_NOISE)
        return noise + (LEAST_NOISE * self.delay_s) ** 2 + 1e-18

    def learn(self, belief: Belief, sample: Sample) -> None:
        """A result far better than expected, or a second far worse, starts the record again."""
        units, bits, compute_s, link_s, wait_s = sample
        if wait_s < self.floor_s:
            self.floor_s = wait_s
        noise, count = self.noise_at(belief.errors, belief.noise), belief.count
        delay_s = compute_s + link_s + belief.round_trip_s + wait_s
        error_s, wait_error_s = delay_s - belief.expected_s(units, bits), wait_s - belief.wait_s
        limit_s = SURPRISE * math.sqrt(noise + belief.variance + 2 * self.other_noise)
        if belief.odd_s:
            self._judge_surprise(error_s > limit_s)
        if count and error_s > limit_s and not belief.odd_s:
            # One slow result may be a hiccup, so it counts only up to the limit.
            belief.odd_s = error_s
            other_s = min(max(0.0, error_s - wait_error_s), limit_s)
            self._note(belief, min(wait_error_s, limit_s), other_s * other_s, noise)
            return
        if abs(error_s) > limit_s and (count or belief.errors):
            belief.worse_s = max(0.0, belief.worse_s + error_s)
            belief.wait_s, belief.variance, count = wait_s, noise, 0.0
        elif count:
            self._note(belief, wait_error_s, (error_s - wait_error_s) ** 2, noise)
            self.delay_s += (delay_s - self.delay_s) / min(self.errors + 1, MEMORY)
        else:
            gain = belief.variance / (belief.variance + noise)
            belief.wait_s += gain * wait_error_s
            belief.variance *= 1 - gain
        belief.count = count = count + 1 if count < MEMORY else count
        belief.units += (units - belief.units) / count
        belief.bits += (bits - belief.bits) / count
        belief.compute_s += (compute_s - belief.compute_s) / count
        belief.link_s += (link_s - belief.link_s) / count
        belief.risk_s *= 1 - 1 / min(count, SHORT_MEMORY)
        belief.odd_s = 0.0
        belief.spread_s = TRIED * self.spread_s(belief.wait_s, belief.variance, noise)
        belief.spread_s += math.sqrt(self.other_noise) * (1 / count - 1 / MEMORY)

    def learn_bound(self, belief: Belief, over_s: float, first: bool) -> None:
        """A task was given up `over_s` after its expected time, and would have taken longer."""
        noise = self.noise_at(belief.errors, belief.noise)
        total = noise + belief.variance + self.other_noise
        deviation_s = math.sqrt(total)
        bound = min(max(over_s / deviation_s, -SURPRISE), SURPRISE)
        # The mean of a standard normal above the bound, and the share of its variance that is gone.
        mean = math.exp(-bound * bound / 2) / (math.sqrt(math.pi / 2) * math.erfc(bound / 2**0.5))
        gone, gain = mean * (mean - bound), belief.variance / total
        if first:
            self.meet(belief.wait_s + mean * math.sqrt(self.variance), (1 - gone) * self.variance)
        if belief.odd_s:
            self._judge_surprise(bound == SURPRISE)
        if bound == SURPRISE and (belief.odd_s or not belief.count):
            belief.worse_s += over_s * bool(belief.count)
            belief.wait_s, belief.odd_s = belief.wait_s + over_s, 0.0
        else:
            belief.odd_s = over_s if bound == SURPRISE else 0.0
            belief.wait_s += gain * mean * deviation_s
            belief.variance = belief.variance * (1 - gain * gone) + noise / MEMORY**2
        if belief.count:
            self._note_noise(belief, noise * (1 + noise / total * bound * mean))
        belief.spread_s = self.spread_s(belief.wait_s, belief.variance, noise)

    def learn_ending(self, belief: Belief, missed: bool) -> None:
        if not belief.ended:
            belief.missed = MISS_HOPE * self.missed
            self.missed += (missed - self.missed) / (self.met + 1)
        belief.ended += belief.ended < MEMORY
        belief.missed += (missed - belief.missed) / (belief.ended + MISS_PRIOR)

    def _judge_surprise(self, lasted: bool) -> None:
        self.lasting += (lasted - self.lasting) / SURPRISES

    def _note(self, belief: Belief, error_s: float, other_squared: float, noise: float) -> None:
        gain = belief.variance / (belief.variance + noise)
        belief.wait_s += gain * error_s
        belief.variance = (1 - gain) * belief.variance + noise / MEMORY**2
        self._note_noise(belief, (1 - gain) * error_s * error_s)
        self.other_noise += (other_squared - self.other_noise) / self.errors

    def _note_noise(self, belief: Belief, squared: float) -> None:
        belief.errors += belief.errors < MEMORY
        belief.noise += (squared - belief.noise) / belief.errors
        self.errors += self.errors < LONG_MEMORY
        self.noise += (squared - self.noise) / self.errors
