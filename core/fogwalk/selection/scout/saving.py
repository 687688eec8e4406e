"""Scout's learned state as JSON, and back. Format 1 is converted as it is read."""

import random
from collections.abc import Collection
from typing import Any

import msgspec

from fogwalk.selection.scout.beliefs import MEMORY, Amount, Belief
from fogwalk.selection.scout.population import Population
from fogwalk.selection.scout.records import HEADER_BITS, Kind, Stays, size_class
from fogwalk.selection.scout.survey import Survey

FORMAT = 2
#: Shared between the surveys. A node takes about 350 bytes.
SAVED_NODES = 512


class _Saved(msgspec.Struct):
    kind: Kind
    population: Population
    nodes: dict[str, Belief]
    stays: Stays
    switch_s: Amount


def save(surveys: Collection[Survey]) -> Any:
    saved = [
        _Saved(s.kind, s.population, s.newest(SAVED_NODES // len(surveys)), s.stays, s.switch_s)
        for s in surveys
    ]
    return msgspec.json.decode(msgspec.json.encode({"format": FORMAT, "surveys": saved}))


def load(state: Any, rng: random.Random) -> list[Survey]:
    """Raises ValueError unless `state` is what `save` returned, now or in an earlier format."""
    try:
        surveys = state["surveys"]
        if state["format"] == 1:
            surveys = msgspec.to_builtins(list(map(_from_format_1, surveys)), str_keys=True)
        elif state["format"] != FORMAT:
            raise ValueError(f"its format is {state['format']!r}")
        saved = msgspec.convert(surveys, list[_Saved], str_keys=True)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"not Scout's saved state: {error}") from None
    return [Survey(rng, s.kind, s.population, s.nodes, s.stays, s.switch_s) for s in saved]


def _from_format_1(old: Any) -> _Saved:
    """It had one overhead for the link and the wait together, and no classes of size."""
    means, met, overhead_s, variance, _, noise, errors, *rest = old["population"]
    _, _, switch_s, _, speeds_hz, works = rest
    # `scout-blind`, whose service has no name, kept its delays as link times.
    blind = not old["service"]

    def parts(means: Any) -> tuple[float, float, float, float, float]:
        _, units, bits, compute_s, wait_s, link_s, *_ = means
        if blind:
            link_s, wait_s = 0.0, link_s
        return units or 1.0, bits + HEADER_BITS, compute_s, link_s, wait_s

    _, bits, compute_s, link_s, wait_s = parts(means)
    population = Population(met, max(0.0, overhead_s - link_s), variance)
    population.delay_s = compute_s + link_s + wait_s
    population.noise, population.errors = noise, errors
    if link_s:
        population.signal.add(None, link_s / bits)
    for speed_hz, work in zip(speeds_hz, works, strict=True):
        population.witness(max(speed_hz, 1.0), work / max(speed_hz, 1.0))
    nodes = {}
    for name, (own, _, _, _, risk_s, _, patience, last) in old["nodes"].items():
        if count := own[0]:
            belief = nodes[name] = Belief(*parts(own))
            belief.weight = belief.count = belief.ended = min(count, MEMORY)
            belief.waits_s = (belief.wait_s,) * 3
            belief.risk_s, belief.patience, belief.last = risk_s, patience, last
    kind = old["service"], old["stated"], size_class(int(means[2]))
    return _Saved(kind, population, nodes, Stays(*old["counts"][:3]), switch_s)
