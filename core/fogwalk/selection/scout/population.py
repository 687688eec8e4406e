"""What the nodes met so far say about each one, and about the next.

A node's mean wait is a bell-shaped belief that starts from other nodes' first waits, and that each
result narrows. The bell is cut off at the least wait ever seen, so there is little to hope for from
a node that would have to beat a very good one.

Values marked "tuned" did best over the worlds of `fogwalk rank`, with seeds from 1000.
"""

import math

import msgspec

from fogwalk.selection.scout.beliefs import MEMORY, SHORT_MEMORY, Amount, Belief, Sample, Share
from fogwalk.selection.scout.signal import SignalFit

#: The population follows about this many nodes, and this many results.
LONG_MEMORY = 200
#: The results that a try is expected to take before it is judged. Tuned.
TRY_SAMPLES = 8.0
#: Widens the variance between nodes, so that a good one is not pulled to the middle. Tuned.
WIDEN = 2.3
#: The bell is logistic, as that has quantiles in closed form. These are its scale for each
#: deviation, and a wider one for copies, which risk nothing. Tuned.
SCALE, COPY_SCALE = 0.72, 1.1
#: Until they have been compared, nodes are taken to differ by this share of a delay.
FIRST_SPREAD = 0.5
#: No measurement is trusted more closely than this share of a delay.
LEAST_NOISE = 0.02
#: Normal noise passes this many deviations once in 30,000 tasks.
SURPRISE = 4.0
#: Whether surprises last is judged by about this many of the latest.
SURPRISES = 4
#: Until about this many nodes have been met, the best may be far below the best so far. Tuned.
FLOOR_DOUBT = 6.0
#: However soon a task was given up, it counts as if within this many deviations of its time. So
#: a node that only ever loses to the opening of its session is not raced for ever.
EARLIEST = 2.5
#: A newcomer is hoped to miss this share as many deadlines as others did at first, and that hope
#: is worth this many of its own tasks. Tuned.
MISS_HOPE, MISS_PRIOR = 0.55, 5.0
#: Advertised speeds that differ by less than about a fifth count as the same claim.
CLAIMS_PER_E = 5


class Population(msgspec.Struct, array_like=True):
    #: Of each node's first wait only, since later ones come mostly from the good nodes.
    met: Amount = 0.0
    wait_s: Amount = 0.0
    variance: Amount = 0.0
    #: A typical task's delay, and the least wait and round trip of any.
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

    def meet_above(self, least_s: float) -> None:
        """Take in a node's first wait, of which only a lower bound is known."""
        deviation_s = math.sqrt(self.variance) or 1e-9
        mean, gone = _above((least_s - self.wait_s) / deviation_s)
        self.meet(max(least_s, self.wait_s + mean * deviation_s), (1 - gone) * self.variance)

    def witness(self, speed_hz: float, pace: float) -> None:
        claim = int(CLAIMS_PER_E * math.log(speed_hz))
        count, work = self.works.get(claim, (0.0, 0.0))
        count = min(count + 1, SHORT_MEMORY)
        self.works[claim] = count, work + (pace * speed_hz - work) / count

    def least_work(self) -> float:
        return min((work for _, work in self.works.values()), default=math.inf)

    def appraise(self, belief: Belief, chances: tuple[float, float]) -> None:
        """Set the waits that the node's mean is below by an even chance, and by these chances."""
        mean_s, variance, noise = self._judge(belief)
        # Only the doubt that a few more tasks could clear up is worth hoping on.
        doubt_s = variance / math.sqrt(variance + noise / TRY_SAMPLES)
        floor_s = self.floor_s * self.met / (self.met + FLOOR_DOUBT)
        scale_s = SCALE * doubt_s
        belief.waits_s = (
            _quantile_s(mean_s, scale_s, floor_s, 0.5),
            _quantile_s(mean_s, scale_s, floor_s, chances[0]),
            _quantile_s(mean_s, COPY_SCALE * doubt_s, floor_s, chances[1]),
        )

    def learn(self, belief: Belief, sample: Sample) -> None:
        units, bits, compute_s, link_s, wait_s = sample
        self.floor_s = min(self.floor_s, wait_s)
        mean_s, variance, noise = self._judge(belief)
        sure_s = compute_s + link_s + belief.round_trip_s
        error_s, other_s = wait_s - mean_s, sure_s - belief.sure_s(units, bits)
        limit_s = SURPRISE * math.sqrt(noise + variance + 2 * self.other_noise)
        self._weigh_surprise(belief, error_s + other_s, limit_s)
        if belief.odd_s:
            error_s, other_s = min(error_s, limit_s), min(other_s, limit_s)
        if belief.count:
            self.errors += self.errors < LONG_MEMORY
            squared = error_s * error_s * noise / (noise + variance)
            self.noise += (squared - self.noise) / self.errors
            self.other_noise += (other_s * other_s - self.other_noise) / self.errors
        if belief.odd_s:
            belief.add_wait(mean_s + error_s)
        else:
            belief.add(sample)
            self.delay_s += (sure_s + wait_s - self.delay_s) / min(self.errors + 2, MEMORY)

    def learn_bound(self, belief: Belief, least_s: float, worth: float) -> None:
        """A task was given up, and its wait would have been longer than `least_s`."""
        mean_s, variance, noise = self._judge(belief)
        total = noise + variance + self.other_noise
        over_s, deviation_s = least_s - mean_s, math.sqrt(total)
        self._weigh_surprise(belief, max(0.0, over_s), SURPRISE * deviation_s)
        if over_s > SURPRISE * deviation_s and not belief.odd_s:
            belief.add_wait(least_s)
        else:
            # This is the result that would move the belief's mean and variance as the bound does.
            mean, gone = _above(max(over_s / deviation_s, -EARLIEST))
            weight = gone * noise / (total - gone * variance)
            belief.add_wait(mean_s + deviation_s * mean / gone, worth * weight)

    def learn_ending(self, belief: Belief, missed: bool) -> None:
        if not belief.ended:
            belief.missed = MISS_HOPE * self.missed
            self.missed += (missed - self.missed) / (self.met + 1)
        belief.ended += belief.ended < MEMORY
        belief.missed += (missed - belief.missed) / (belief.ended + MISS_PRIOR)

    def _judge(self, belief: Belief) -> tuple[float, float, float]:
        """The mean and variance of the bell, and the variance of one wait."""
        first_s = FIRST_SPREAD * self.delay_s + 1e-9
        noise = self.noise + (first_s / 2 / (1 + self.errors)) ** 2
        noise += (LEAST_NOISE * self.delay_s) ** 2
        prior = WIDEN * self.variance + (first_s / (self.met or 1.0)) ** 2
        kept = noise / (noise + belief.weight * prior)
        return belief.wait_s + kept * (self.wait_s - belief.wait_s), kept * prior, noise

    def _weigh_surprise(self, belief: Belief, error_s: float, limit_s: float) -> None:
        """One slow result may be a hiccup. A second, or a fast one, starts the record again."""
        was_odd, belief.odd_s = belief.odd_s, 0.0
        if was_odd:
            self.lasting += ((error_s > limit_s) - self.lasting) / SURPRISES
        if error_s > limit_s and belief.count and not was_odd:
            belief.odd_s = error_s
        elif abs(error_s) > limit_s:
            belief.worse_s = max(0.0, belief.worse_s + error_s) if belief.ended else 0.0
            belief.weight = belief.count = 0.0


def _quantile_s(mean_s: float, scale_s: float, floor_s: float, chance: float) -> float:
    """Of a logistic distribution that is cut off below the floor."""
    cut_off = math.exp(min((floor_s - mean_s) / scale_s, 30.0))
    return mean_s + scale_s * math.log((cut_off + chance) / (1 - chance))


def _above(bound: float) -> tuple[float, float]:
    """The mean of a standard normal above the bound, and the share of its variance that is gone."""
    bound = min(max(bound, -SURPRISE), SURPRISE)
    mean = math.exp(-bound * bound / 2) / (math.sqrt(math.pi / 2) * math.erfc(bound / 2**0.5))
    return mean, mean * (mean - bound)
