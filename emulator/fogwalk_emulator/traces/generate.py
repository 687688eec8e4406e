"""Made-up walks.

Access points come into view as a Poisson process, and each stays for a geometric number of
periods with mean `visible / new`. The arrival rate drifts, as a street passes through busier and
quieter blocks. Draws are made period by period, so a shorter walk is a prefix of a longer one.
"""

import math
import random
from itertools import count

from fogwalk.errors import BadInput
from fogwalk_emulator.traces.walk import MAX_PERIODS, MAX_VISIBLE, Walk, bssid_of, made_up_address

# The spread and period-to-period correlation of the log arrival rate. With these, 64 periods with
# a median of 23 visible range from about 13 to about 36.
_DRIFT = 0.15
_DRIFT_MEMORY = 0.6
# Typical of scans from a street: most access points are behind a wall.
_RSSI_MEAN_DBM = -70
_RSSI_SPREAD_DB = 8
_FADING_DB = 3


def generate_walk(*, periods: int = 64, visible: float = 23, new: float = 9, seed: int = 0) -> Walk:
    """A walk with about these medians a period. No period is empty."""
    _check(periods, visible, new)
    draw = random.Random(f"walk {seed}")
    numbers = count(1)
    in_view: dict[str, float] = {}
    drift = draw.gauss(0, _DRIFT)
    walk: list[dict[str, float | None]] = []
    for _ in range(periods):
        in_view = {bssid: rssi for bssid, rssi in in_view.items() if draw.random() >= new / visible}
        arrivals = _poisson(draw, (new if walk else visible) * math.exp(drift))
        for _ in range(max(arrivals, 0 if in_view else 1)):
            bssid = bssid_of(made_up_address(next(numbers)))
            in_view[bssid] = draw.gauss(_RSSI_MEAN_DBM, _RSSI_SPREAD_DB)
        walk.append({bssid: _faded(draw, rssi) for bssid, rssi in in_view.items()})
        drift = _DRIFT_MEMORY * drift + draw.gauss(0, _DRIFT * math.sqrt(1 - _DRIFT_MEMORY**2))
    source = f"generated ({visible:g} visible and {new:g} new a period, seed {seed})"
    return Walk(walk, {}, source, span_s=(0.0, periods * Walk.period_s), generated=True)


def _check(periods: int, visible: float, new: float) -> None:
    if not 1 <= periods <= MAX_PERIODS:
        raise BadInput(f"a walk cannot have {periods} periods; choose 1 to {MAX_PERIODS:,}")
    if not 1 <= visible <= MAX_VISIBLE / periods:
        raise BadInput(
            f"a walk of {periods} periods cannot have {visible:g} visible access points; "
            f"choose 1 to {MAX_VISIBLE // periods:,}"
        )
    if not 0 <= new <= visible:
        raise BadInput(
            f"a period cannot have {new:g} new access points among {visible:g} visible; "
            f"choose 0 to {visible:g}"
        )


def _poisson(draw: random.Random, mean: float) -> int:
    arrivals = 0
    while (mean := mean - draw.expovariate(1)) > 0:
        arrivals += 1
    return arrivals


def _faded(draw: random.Random, rssi_dbm: float) -> float:
    return float(round(min(max(draw.gauss(rssi_dbm, _FADING_DB), -95), -30)))
