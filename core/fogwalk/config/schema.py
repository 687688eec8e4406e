"""The base of every table that people write: strict keys, units, and one-line errors."""

import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from fogwalk.config import limits, units
from fogwalk.config.names import check_bssid, check_member_name, check_name
from fogwalk.config.text import read_text
from fogwalk.errors import BadInput, suggest


def _key(field: str) -> str:
    """In code a name carries its unit (`delay_s`); in a file the value does (`delay`)."""
    return re.sub(r"_(per_s|s|bps|hz|bits|w|j|m|dbm|)$", "", field)


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, alias_generator=_key, allow_inf_nan=False, defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _no_flag_for_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and kind not in (bool, bool | None):
            raise BadInput(f"{str(value).lower()} is not a value that it takes")
        return value

    def as_written(self) -> dict[str, Any]:
        """The table as a file would give it. `validated` reads this back exactly."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def _within(parse: Callable[[object], float], least: str, most: str) -> BeforeValidator:
    low, high = parse(least), parse(most)

    def read(value: object) -> float:
        number = parse(value)
        if not low <= number <= high:
            raise BadInput(f"{value!r} is out of range; use {least} to {most}")
        return number

    return BeforeValidator(read)


def _shown(unit: str) -> PlainSerializer:
    return PlainSerializer(lambda value: f"{value!r} {unit}".replace(".0 ", " "), return_type=str)


Seconds = Annotated[float, _within(units.seconds, "0 s", "720 h"), _shown("s")]
Interval = Annotated[float, _within(units.seconds, "1 ms", "720 h"), _shown("s")]
Latency = Annotated[float, _within(units.seconds, "0 s", "500 ms"), _shown("s")]
Rate = Annotated[float, _within(units.bit_rate, "64 kbit/s", "100 Gbit/s"), _shown("bit/s")]
Size = Annotated[float, _within(units.bits, "0 B", "64 MiB"), _shown("bit")]
Memory = Annotated[float, _within(units.bits, "8 MB", "4 TB"), _shown("bit")]
Clock = Annotated[float, _within(units.hertz, "1 MHz", "100 THz"), _shown("Hz")]
Cycles = Annotated[float, _within(units.cycles, "1", "1000 T")]
Frequency = Annotated[float, _within(units.per_second, "0.001/h", "100000/s"), _shown("/s")]
Distance = Annotated[float, _within(units.metres, "1 m", "1 km"), _shown("m")]
Power = Annotated[float, _within(units.watts, "1 mW", "1000 kW"), _shown("W")]
Energy = Annotated[float, _within(units.joules, "0.001 J", "1000000 kWh"), _shown("J")]
Share = Annotated[float, _within(units.fraction, "0%", "100%")]
Name = Annotated[str, AfterValidator(check_name)]
MemberName = Annotated[str, AfterValidator(check_member_name)]
Bssid = Annotated[str, AfterValidator(check_bssid)]

T = TypeVar("T", bound=BaseModel)


def validated(kind: type[T], values: Mapping[str, Any], where: str) -> T:
    """Check a table, or raise an error that names the first wrong key."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and is the more useful of the two.
        first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    path = first["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
    if first["type"] == "extra_forbidden":
        problem = f"unknown key; {suggest(str(path[-1]), _keys_at(kind, path[:-1]))}"
    elif first["type"] == "missing":
        problem = "this key is required"
    elif first["type"] == "value_error":
        problem = str(first["ctx"]["error"])
    else:
        problem = f"{first['input']!r:.60} is not allowed: {first['msg'].lower()}"
    raise BadInput(": ".join(filter(None, (where, key, problem))))


def _keys_at(kind: Any, path: tuple[int | str, ...]) -> list[str]:
    for part in path:
        fields = {field.alias: field for field in kind.model_fields.values()}
        inner = [fields[part].annotation] if part in fields else [kind]
        while not hasattr(inner[0], "model_fields"):
            inner = [*inner[1:], *get_args(inner[0])]
        kind = inner[0]
    return [field.alias or name for name, field in kind.model_fields.items()]


def read_toml(path: Path) -> dict[str, Any]:
    lines = read_text(path, limits.SETTINGS_BYTES).splitlines()
    try:
        return tomllib.loads("\n".join(lines))
    except ValueError as error:
        at = re.search(r"at line (\d+)", str(error))
        shown = f" in {lines[int(at[1]) - 1]!a:.80}" if at else ""
        hint = 'use plain spaces, and plain quotes round a value with a unit, like "50 ms"'
        raise BadInput(f"{path}: not valid TOML: {error}{shown}; {hint}") from None
    except RecursionError:
        raise BadInput(f"{path}: nested too deeply") from None


def read_value(text: str) -> Any:
    """A value typed on a command line: TOML if it is that, and otherwise the text itself."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text
