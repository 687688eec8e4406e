"""How the time to send a bit depends on signal strength, learned over all the nodes met."""

import math
from typing import Annotated

import msgspec

#: A channel's capacity grows with the decibels by which the signal stands above the noise.
_NOISE_DBM = -97.0
#: Assumed where no scan gives a signal.
_USUAL_DBM = -65.0
#: The slope starts at 1, as by Shannon's formula. This much spread in the samples outweighs that.
_FIRST_SPREAD = 0.01
#: The fit follows about this many samples, and a node gives one for each signal that it shows.
_MEMORY = 100
#: A newcomer's link is hoped to be this many deviations better than the fit.
_HOPE = 1.0
#: A scan stands until the next, so on average a signal has gone on for half as long again.
_AHEAD = 0.5

_Moment = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
_Size = Annotated[float, msgspec.Meta(ge=0, le=1e100)]


def weakness(rssi_dbm: float | None) -> float:
    above_db = (_USUAL_DBM if rssi_dbm is None else rssi_dbm) - _NOISE_DBM
    return 1 / above_db if above_db > 2 else 0.5


class SignalFit(msgspec.Struct, array_like=True):
    """A least-squares line through the logarithms of weakness (x) and of seconds a bit (y)."""

    count: _Size = 0.0
    x: _Moment = 0.0
    y: _Moment = 0.0
    xx: _Size = 0.0
    xy: _Moment = 0.0
    yy: _Size = 0.0
    #: A newcomer's seconds a bit are hoped to be `scale_s * weakness ** slope`.
    slope: Annotated[float, msgspec.Meta(ge=0, le=4)] = 1.0
    scale_s: _Size = 0.0
    #: Means over a signal's changes from scan to scan: of each times the one before, and squared.
    repeated: _Moment = 0.0
    squared: _Size = 0.0

    def ahead_db(self, change_db: float, before_db: float) -> float:
        """How much further a signal that has just changed is likely to go.

        Changes repeat when the device moves steadily, and not when they are only fading.
        """
        self.repeated += (change_db * before_db - self.repeated) / _MEMORY
        self.squared += (change_db * change_db - self.squared) / _MEMORY
        if self.repeated <= 0 or not self.squared:
            return 0.0
        return _AHEAD * change_db * min(1.0, self.repeated / self.squared)

    def per_bit_s(self, rssi_dbm: float | None) -> float:
        return self.scale_s * math.pow(weakness(rssi_dbm), self.slope)

    def add(self, rssi_dbm: float | None, per_bit_s: float) -> None:
        self.count = count = min(self.count + 1, _MEMORY)
        dx, dy = math.log(weakness(rssi_dbm)) - self.x, math.log(per_bit_s) - self.y
        weight, kept = 1 / count, 1 - 1 / count
        self.x += weight * dx
        self.y += weight * dy
        self.xx = kept * (self.xx + weight * dx * dx)
        self.xy = kept * (self.xy + weight * dx * dy)
        self.yy = kept * (self.yy + weight * dy * dy)
        # The more that samples scatter, the less they say about the slope.
        lean = weight * (_FIRST_SPREAD + self._scatter())
        self.slope = min(max((self.xy + lean) / (self.xx + lean), 0.0), 4.0)
        self.scale_s = math.exp(self.y - self.slope * self.x - _HOPE * math.sqrt(self._scatter()))

    def _scatter(self) -> float:
        return max(0.0, self.yy - 2 * self.slope * self.xy + self.slope**2 * self.xx)
