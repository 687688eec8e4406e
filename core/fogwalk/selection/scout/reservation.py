"""The delay at which trying an uncertain node just pays for itself.

A try costs the switch, and what the node is expected to lose against a sure delay z. It gains,
on every task that the node is likely still to serve, whatever it turns out to save against z.
The z that balances the two is Weitzman's reservation value, a close relative of the Gittins index.
"""

from math import erfc, exp, pi, sqrt

_ROOT_HALF = sqrt(0.5)
_PEAK = 1 / sqrt(2 * pi)


def _saving(margin: float) -> tuple[float, float]:
    """E[max(0, margin - x)] for a standard normal x, and the chance that it is above 0."""
    chance = 0.5 * erfc(-margin * _ROOT_HALF)
    return margin * chance + _PEAK * exp(-0.5 * margin * margin), chance


def reservation_s(
    mean_s: float, spread_s: float, floor_s: float, switch_s: float, tasks: float
) -> float:
    """For a node whose delay will prove normal with this mean and spread, but not below a floor."""
    if spread_s <= 1e-6 * switch_s or spread_s <= 0:
        return mean_s + switch_s / (1 + tasks)
    floor = min(0.0, floor_s - mean_s) / spread_s
    saving, below = _saving(floor)
    # Take away the savings that the bell curve's tail below the floor would promise.
    cost = switch_s / spread_s + tasks * (saving - floor * below)
    # The balance is convex in the margin and rises from here, so Newton's steps converge.
    margin = max(0.0, cost / (1 + tasks))
    while True:
        saving, chance = _saving(margin)
        excess = tasks * (saving - margin * below) + margin - cost
        step = excess / (tasks * (chance - below) + 1)
        margin -= step
        if not abs(step) > 0.02:
            return mean_s + margin * spread_s
