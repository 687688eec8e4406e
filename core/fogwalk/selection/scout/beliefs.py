"""What Scout has measured at one node, for one kind of task.

A delay is computing time, which goes by the task's work; link time, which goes by its size; and a
wait. The first two are averaged. The wait is noisy, so it is judged beside other nodes' waits.
"""

from typing import Annotated, NamedTuple

import msgspec

from fogwalk.selection.scout.signal import SignalFit, weakness

#: The bounds are far beyond any real value, and their squares are still finite.
Real = Annotated[float, msgspec.Meta(ge=-1e100, le=1e100)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e100)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e100)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Decibels = Annotated[float, msgspec.Meta(ge=-1000, le=1000)]

#: A node's record follows about this many of its tasks. Tuned.
MEMORY = 60
#: Failures, and what nodes of one advertised speed show, follow about this many samples.
SHORT_MEMORY = 10
#: The places in `Belief.waits_s`: the median, what a task may hope for, and what a copy may.
LIKELY, HOPED, DARED = range(3)


class Sample(NamedTuple):
    """One task's measurements, without the turns of the tasks known to be ahead of it."""

    #: Its cycles, or 1 if it states none.
    units: float
    bits: float
    compute_s: float
    link_s: float
    wait_s: float


class Belief(msgspec.Struct, array_like=True):
    #: Means of the last `count` results, or guesses while that is zero.
    units: Positive = 1.0
    bits: Positive = 1.0
    compute_s: Amount = 0.0
    link_s: Amount = 0.0
    #: The mean of the evidence on its wait, and how many results that evidence is worth.
    wait_s: Real = 0.0
    weight: Amount = 0.0
    count: Amount = 0.0
    waits_s: tuple[Real, Real, Real] = (0.0, 0.0, 0.0)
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

    def add(self, sample: Sample) -> None:
        self.count = count = min(self.count + 1, MEMORY)
        self.units += (sample.units - self.units) / count
        self.bits += (sample.bits - self.bits) / count
        self.compute_s += (sample.compute_s - self.compute_s) / count
        self.link_s += (sample.link_s - self.link_s) / count
        self.risk_s *= 1 - 1 / min(count, SHORT_MEMORY)
        self.add_wait(sample.wait_s)

    def add_wait(self, wait_s: float, weight: float = 1.0) -> None:
        self.weight = min(self.weight + weight, MEMORY)
        self.wait_s += (wait_s - self.wait_s) * weight / self.weight

    def sure_s(self, units: float, bits: float) -> float:
        """A task's delay, but for its wait."""
        run_s = self.compute_s * units / self.units
        return run_s + self.link_s * bits / self.bits + self.round_trip_s

    def expected_s(self, units: float, bits: float) -> float:
        return self.sure_s(units, bits) + self.wait_s
