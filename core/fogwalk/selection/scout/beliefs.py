"""What Scout believes about one node, and about nodes at large, for one kind of task.

A delay has three parts. Computing takes `pace` seconds for each unit of work: a cycle, or the
whole task if it states none. Each task known to be ahead takes a turn. The rest is the overhead:
the link, and the waiting that no advert shows.

Values marked "tuned" gave the least regret on generated walks of both densities, with walk seeds
100 to 107 and run seeds from 1000. No constant is a time, so none depends on the scale of delays.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from fogwalk.selection.scout.reservation import reservation_s

#: A node's means follow about this many of its tasks. Tuned.
MEMORY = 70
#: The population follows about this many nodes, or tasks: a few periods of a walk.
LONG_MEMORY = 200
#: Switching costs, and what is usual for a node, follow about this many samples.
SHORT_MEMORY = 16
#: The samples that a try is expected to take before it is judged. Tuned.
TRY_SAMPLES = 7.0
#: How many of a node's own samples the noise of all nodes is worth. Tuned.
POOLED_NOISE = 6.0
#: Widens the variance between nodes, so that a good one is not pulled to the middle. Tuned.
WIDEN = 1.7
#: A try away from an open session may also pay for the way back. Tuned.
SWITCHES_PER_TRY = 1.3
#: The share of a node's stay that a find is worth, as a better node may turn up meanwhile: for
#: an untried node, and for a tried one. Tuned.
USEFUL_STAY = 0.45
USEFUL_STAY_TRIED = 0.22
#: Until about this many nodes have been met, the best may be far below the best so far. Tuned.
FLOOR_DOUBT = 6.0
#: Until nodes have been compared, they are taken to differ by this share of a delay.
FIRST_SPREAD = 0.5
#: Nodes of one advertised speed are taken to differ in pace by this share.
PACE_SPREAD = 0.5
#: No measurement is trusted more closely than this share of a delay.
LEAST_NOISE = 0.02
#: Normal noise passes four deviations twice in a row, on one side, once in 500 million tasks.
SURPRISE = 4.0
#: The newest nodes, by which the next one's advert is judged, and how many of them must have
#: made much the same claim to speak for it.
WITNESSES = 64
ALIKE = 3


class Sample(NamedTuple):
    """One task's measurements, with the turns of the tasks known to be ahead taken out."""

    units: float
    bits: float
    compute_s: float
    wait_s: float
    link_s: float


@dataclass(slots=True)
class Means:
    """Running means of samples. Each new one weighs at least 1 / memory."""

    count: float = 0.0
    units: float = 0.0
    bits: float = 0.0
    compute_s: float = 0.0
    wait_s: float = 0.0
    link_s: float = 0.0
    bits_variance: float = 0.0
    link_covariance: float = 0.0

    def add(self, sample: Sample, memory: int) -> None:
        units, bits, compute_s, wait_s, link_s = sample
        self.count = min(self.count + 1, memory)
        weight = 1 / self.count
        more_bits, more_s = bits - self.bits, link_s - self.link_s
        self.units += weight * (units - self.units)
        self.bits += weight * more_bits
        self.compute_s += weight * (compute_s - self.compute_s)
        self.wait_s += weight * (wait_s - self.wait_s)
        self.link_s += weight * more_s
        if more_bits or self.bits_variance:
            self.bits_variance = (1 - weight) * (self.bits_variance + weight * more_bits**2)
            joint = weight * more_bits * more_s
            self.link_covariance = (1 - weight) * (self.link_covariance + joint)

    @property
    def pace(self) -> float:
        return self.compute_s / self.units if self.units else 0.0

    def per_bit_s(self, usual_bits: float = 0.0) -> float:
        """The least-squares slope of link time on size.

        While sizes have hardly varied, it leans to a slope that is hopeful about the sizes not yet
        sent, so that they get sent: in proportion below, and less than that up to the usual size.
        """
        bits = max(self.bits, usual_bits)
        variance = self.bits_variance + 0.01 * bits * bits
        covariance = self.link_covariance + 0.01 * bits * self.link_s
        return max(0.0, covariance) / variance if variance else 0.0

    def covers(self, bits: float) -> bool:
        """Whether tasks of about this size have been sent."""
        return (bits - self.bits) ** 2 <= 9 * self.bits_variance + 0.25 * self.bits**2


@dataclass(slots=True, eq=False)
class Belief:
    """One node's record."""

    means: Means = field(default_factory=Means)
    #: Every result there, including those that `means` has since forgotten.
    results: float = 0.0
    #: The mean squared error of its predictions, and how many went into that.
    noise: float = 0.0
    errors: float = 0.0
    #: What its failures add to a task's expected delay.
    risk_s: float = 0.0
    #: Its delay as it used to be, which a node that has turned bad may return to.
    usual_s: float = 0.0
    #: Doubles with each recheck, so that a node that stays bad is asked ever less often.
    patience: float = 1.0
    #: The number of the last task sent there.
    last: float = 0.0
    #: A surprising sample and its error, set aside until the next tells a change from a hiccup.
    held: tuple[Sample, float] | None = None


@dataclass(slots=True)
class Population:
    """What the nodes met so far say about the next one."""

    means: Means = field(default_factory=Means)
    #: Of each node's first overhead only: later ones come mostly from the good nodes.
    met: float = 0.0
    overhead_s: float = 0.0
    variance: float = 0.0
    #: No node's mean overhead is below the least single one.
    floor_s: float = 0.0
    noise: float = 0.0
    errors: float = 0.0
    #: The mean of compute time times advertised speed, and the mean relative error of
    #: predicted compute times.
    cycles: float = 0.0
    pace_error: float = 0.0
    switch_s: float = 0.0
    switches: float = 0.0
    #: The newest nodes' advertised speeds, and the same times their measured paces.
    speeds_hz: list[float] = field(default_factory=list)
    works: list[float] = field(default_factory=list)

    @property
    def delay_s(self) -> float:
        return self.means.compute_s + self.means.wait_s + self.means.link_s

    def learn(self, belief: Belief, sample: Sample, speed_hz: float) -> None:
        units, bits, compute_s, wait_s, link_s = sample
        self.means.add(sample, LONG_MEMORY)
        self.cycles += (compute_s * speed_hz - self.cycles) / self.means.count
        overhead_s = max(wait_s, wait_s + link_s - self._shift_s(bits))
        self.floor_s = min(self.floor_s, overhead_s) if self.met else overhead_s
        if not belief.results:
            self._meet(overhead_s, compute_s / units, speed_hz)
        belief.results += 1
        if not belief.means.count or self._admit(belief, sample):
            belief.means.add(sample, MEMORY)

    def learn_switch(self, switch_s: float) -> None:
        self.switches = min(self.switches + 1, SHORT_MEMORY)
        self.switch_s += (switch_s - self.switch_s) / self.switches

    def pace(self, own: Means, speed_hz: float) -> tuple[float, float]:
        """A tried node's pace, and a hopeful value of it.

        The more that run times vary, the more samples it takes to outweigh the advertised speed.
        """
        if not self.pace_error or not self.means.units:
            return own.pace, own.pace
        doubt = (self.pace_error / PACE_SPREAD) ** 2
        by_speed = self.cycles / self.means.units / speed_hz
        pace = (own.count * own.pace + doubt * by_speed) / (own.count + doubt)
        return pace, pace / (1 + 2 * self.pace_error / math.sqrt(own.count + doubt))

    def untried_pace(self, claimed: float, speed_hz: float) -> float:
        """The advert's claim, unless even the most truthful of the nodes like it was slower.

        Only nodes that claimed much the same speed count against it, so that liars do not hide
        the honest nodes.
        """
        low_hz, high_hz = speed_hz / 1.15, speed_hz * 1.15
        witnesses = zip(self.speeds_hz, self.works, strict=True)
        alike = [work for other_hz, work in witnesses if low_hz < other_hz < high_hz]
        if len(alike) >= ALIKE:
            return min(alike) / speed_hz
        return min(claimed, min(self.works, default=math.inf) / speed_hz)

    def overhead(self, belief: Belief, stay: float, *, in_session: bool) -> tuple[float, float]:
        """The overhead to expect at the node's mean size of task, and its reservation value."""
        own, noise = belief.means, self._noise(belief)
        shift_s = self._shift_s(own.bits) if own.count else 0.0
        mean_s = self.overhead_s + shift_s
        variance = WIDEN * max(self.variance - self.noise, 0.25 * self.variance)
        variance += (FIRST_SPREAD * self.delay_s) ** 2 / max(1.0, self.met) ** 2
        spread_s = 0.0
        if variance and noise:
            trust = own.count * variance / (own.count * variance + noise)
            mean_s += trust * (own.wait_s + own.link_s - mean_s)
            variance *= 1 - trust
            spread_s = variance / math.sqrt(variance + noise / TRY_SAMPLES)
        switch_s = 0.0 if in_session else SWITCHES_PER_TRY * self.switch_s
        floor_s = self.floor_s * self.met / (self.met + FLOOR_DOUBT) + shift_s
        tasks = stay * (USEFUL_STAY_TRIED if own.count else USEFUL_STAY)
        return mean_s, reservation_s(mean_s, spread_s, floor_s, switch_s, tasks)

    def _admit(self, belief: Belief, sample: Sample) -> bool:
        """Set a surprising sample aside. A second like it is a change, and restarts the record."""
        own, (units, bits, compute_s, wait_s, link_s) = belief.means, sample
        run_s = own.pace * units
        error_s = compute_s - run_s + wait_s - own.wait_s
        if own.covers(bits):
            error_s += link_s - own.link_s - own.per_bit_s() * (bits - own.bits)
        limit_s = SURPRISE * math.sqrt(self._noise(belief) * (1 + 1 / own.count))
        surprising = abs(error_s) > limit_s
        held, belief.held = belief.held, None
        if held is not None:
            if surprising and held[1] * error_s > 0:
                belief.means = Means()
            else:
                # In full, one long stall would pass for noise for thousands of tasks.
                self._note_error(belief, limit_s)
            belief.means.add(held[0], MEMORY)
        elif surprising:
            belief.held = sample, error_s
            return False
        if not surprising:
            self._note_error(belief, error_s)
            if run_s:
                relative = 2 * abs(compute_s - run_s) / (compute_s + run_s)
                self.pace_error += (relative - self.pace_error) / self.errors
        return True

    def _shift_s(self, bits: float) -> float:
        """How much longer than a task of the mean size this one takes to send."""
        means = self.means
        return means.per_bit_s() * (bits - means.bits) if bits != means.bits else 0.0

    def _noise(self, belief: Belief) -> float:
        delay_s = self.delay_s
        pooled = self.noise + (FIRST_SPREAD * delay_s / 2 / (1 + self.errors)) ** 2
        own = belief.errors * belief.noise
        noise = (own + POOLED_NOISE * pooled) / (belief.errors + POOLED_NOISE)
        return max(noise, (LEAST_NOISE * delay_s) ** 2)

    def _meet(self, overhead_s: float, pace: float, speed_hz: float) -> None:
        self.met = min(self.met + 1, LONG_MEMORY)
        more_s = overhead_s - self.overhead_s
        self.overhead_s += more_s / self.met
        self.variance = (1 - 1 / self.met) * (self.variance + more_s**2 / self.met)
        self.speeds_hz = [*self.speeds_hz[1 - WITNESSES :], speed_hz]
        self.works = [*self.works[1 - WITNESSES :], pace * speed_hz]

    def _note_error(self, belief: Belief, error_s: float) -> None:
        squared = error_s**2 / (1 + 1 / belief.means.count)
        belief.errors = min(belief.errors + 1, MEMORY)
        belief.noise += (squared - belief.noise) / belief.errors
        self.errors = min(self.errors + 1, LONG_MEMORY)
        self.noise += (squared - self.noise) / self.errors
