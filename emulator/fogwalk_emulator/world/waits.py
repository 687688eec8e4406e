"""The waiting time that a scenario adds at a node.

It depends only on the seed, the node, the device and the task's number. So each policy meets the
same waits, in the simulator and in the emulator, whatever it chose before.
"""

import functools
import hashlib
import math
from statistics import NormalDist

from fogwalk_emulator.world.scenario.tables import NodeTable

_NORMAL = NormalDist()


def luck(seed: int, device: str, number: int) -> float:
    """A standard normal draw that belongs to one task."""
    return _normal(f"{seed} {device} {number}")


def wait_s(node: NodeTable, number: int, cycles: float, task_luck: float) -> float:
    mean_s, spread_s = node.wait_mean_s, node.wait_spread_s
    if node.wait_shape == "normal" or not mean_s * spread_s:
        drawn_s = max(0.0, mean_s + spread_s * task_luck)
    else:
        # Each node has its own bad luck, or a copy of a stuck task would be stuck too.
        own_luck = _normal(f"{node.seed} {node.name} {task_luck}")
        drawn_s = mean_s * _heavy_tail(node.wait_shape, spread_s / mean_s, own_luck)
    return _in_its_state(node, number, cycles, drawn_s)


def mean_wait_s(node: NodeTable, number: int, cycles: float) -> float:
    mean_s, spread_s = node.wait_mean_s, node.wait_spread_s
    if spread_s and (node.wait_shape == "normal" or not mean_s):
        ratio = mean_s / spread_s
        mean_s = mean_s * _NORMAL.cdf(ratio) + spread_s * _NORMAL.pdf(ratio)
    return _in_its_state(node, number, cycles, mean_s)


def longest_s(node: NodeTable, cycles: float) -> float:
    """No such task holds a slot for longer. A draw of luck stays within 8 deviations."""
    if node.drift or node.wait_shape != "normal":
        return math.inf
    return node.slowdown * (node.wait_mean_s + 8 * node.wait_spread_s + cycles / node.clock_hz)


def uniform(key: str) -> float:
    digest = hashlib.blake2b(key.encode(), digest_size=6).digest()
    return (int.from_bytes(digest) + 0.5) / 2**48


def _normal(key: str) -> float:
    return _NORMAL.inv_cdf(uniform(key))


def _heavy_tail(shape: str, spread: float, normal: float) -> float:
    """A draw with a mean of 1 and this standard deviation."""
    if shape == "lognormal":
        variance = math.log1p(spread**2)
        return math.exp(math.sqrt(variance) * normal - variance / 2)
    index = 1 + math.sqrt(1 + spread**-2)
    return float((1 - 1 / index) * _NORMAL.cdf(-normal) ** (-1 / index))


def _in_its_state(node: NodeTable, number: int, cycles: float, plain_s: float) -> float:
    """Drift scales the wait. A slowdown scales the whole task, and the rest is added here."""
    if node.drift:
        knot, part = divmod(number / node.drift_tasks, 1)
        before, after = _knots(node.seed, node.name, int(knot))
        # These weights keep the variance at 1 between two knots.
        level = before * math.cos(part * math.pi / 2) + after * math.sin(part * math.pi / 2)
        plain_s *= math.exp(node.drift * level - node.drift**2 / 2)
    if node.slowdown == 1 or number < node.slow_from:
        return plain_s
    return plain_s + (node.slowdown - 1) * (plain_s + cycles / node.clock_hz)


@functools.lru_cache(maxsize=4096)
def _knots(seed: int, node: str, knot: int) -> tuple[float, float]:
    return _normal(f"{seed} drift {node} {knot}"), _normal(f"{seed} drift {node} {knot + 1}")
