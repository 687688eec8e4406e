"""Scout's surveys as JSON, and back. What comes back is checked, as a file can hold anything."""

import dataclasses
import random
from collections.abc import Collection
from typing import Any, TypeVar

from fogwalk.selection.scout.beliefs import WITNESSES, Belief, Population
from fogwalk.selection.scout.survey import Counts, Survey

FORMAT = 1
#: Shared between the surveys. A node takes about 350 bytes.
SAVED_NODES = 512
#: Far above any real value, and its square is still finite.
_LARGEST = 1e100
_SIGNED = ("link_covariance",)
T = TypeVar("T")


def save(surveys: Collection[Survey]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "surveys": [
            {
                "service": survey.service,
                "stated": survey.stated,
                "population": _packed(survey.population),
                "counts": _packed(survey.counts),
                "nodes": {
                    name: _packed(quote.belief)
                    for name, quote in survey.newest(SAVED_NODES // len(surveys)).items()
                },
            }
            for survey in surveys
        ],
    }


def load(state: Any, rng: random.Random) -> list[Survey]:
    """Raises ValueError unless `state` is what `save` returned."""
    try:
        if state["format"] != FORMAT:
            raise ValueError(f"its format is {state['format']!r}")
        return [_survey(saved, rng) for saved in state["surveys"]]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"not Scout's saved state: {error}") from None


def _survey(saved: Any, rng: random.Random) -> Survey:
    population = _unpacked(Population(), saved["population"])
    if len(population.speeds_hz) != len(population.works):
        raise ValueError("its witnesses do not match")
    counts = _unpacked(Counts(), saved["counts"])
    survey = Survey(rng, str(saved["service"]), bool(saved["stated"]), population, counts)
    for name, belief in list(saved["nodes"].items())[-SAVED_NODES:]:
        survey.quote(name, _unpacked(Belief(), belief))
    return survey


def _names(record: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(record) if field.name != "held"]


def _packed(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return [_packed(getattr(value, name)) for name in _names(value)]
    return list(value) if isinstance(value, list) else value


def _unpacked(blank: T, values: Any) -> T:
    for name, value in zip(_names(blank), values, strict=True):
        default: Any = getattr(blank, name)
        if dataclasses.is_dataclass(default):
            _unpacked(default, value)
        elif isinstance(default, list):
            default.extend(_number(name, item) for item in value[-WITNESSES:])
        else:
            setattr(blank, name, _number(name, value))
    return blank


def _number(name: str, value: Any) -> float:
    if not (-_LARGEST if name in _SIGNED else 0) <= value <= _LARGEST:
        raise ValueError(f"{name} is {value!r}")
    return float(value)
