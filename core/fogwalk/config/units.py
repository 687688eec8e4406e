"""Quantities as people write them: "20 Mbit/s", "50 ms", "4.5 GHz". Each parses to SI units.

Rates and sizes are in bits. As in networking, a capital B means bytes and a small b bits,
so "10Mbps", "10mbit" and "1.25MB/s" are one rate.
"""

import re
from collections.abc import Callable

from fogwalk.errors import BadInput

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*(.*?)\s*")
_PREFIX = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_PREFIX |= {"ki": 2.0**10, "mi": 2.0**20, "gi": 2.0**30}
_SECONDS = {
    word: factor
    for words, factor in [
        ("us µs μs", 1e-6),
        ("ms msec", 1e-3),
        ("s sec secs second seconds", 1.0),
        ("m min mins minute minutes", 60.0),
        ("h hr hour hours", 3600.0),
    ]
    for word in words.split()
}


def _parser(example: str, factor_of: Callable[[str], float | None]) -> Callable[[object], float]:
    def parse(value: object) -> float:
        match = _QUANTITY.fullmatch(str(value)[:100].replace("−", "-"))
        if match is None:
            raise BadInput(f'{value!r} is not a quantity; write it like "{example}"')
        number, unit = match.groups()
        if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", number):
            raise BadInput(f"{value!r} is ambiguous; drop the comma, or use a decimal point")
        factor = factor_of(unit.replace(" ", ""))
        if factor is None:
            problem = f"an unknown unit {unit!r}" if unit else "no unit"
            raise BadInput(f'{value!r} has {problem}; write it like "{example}"')
        return float(number.replace(",", ".")) * factor

    return parse


def _bits(unit: str) -> float | None:
    match = re.fullmatch(r"([kmg]i?|t|)(bits?|bytes?|b)", unit, re.IGNORECASE)
    if match is None:
        return None
    in_bytes = match[2] == "B" or match[2].lower().startswith("byte")
    return _PREFIX[match[1].lower()] * (8 if in_bytes else 1)


def _bit_rate(unit: str) -> float | None:
    stem = re.sub(r"(?i)(/s|/sec|ps)$", "", unit)
    return _bits(stem) if stem != unit or unit.lower().endswith("bit") else None


def _prefixed(suffix: str) -> Callable[[str], float | None]:
    def factor_of(unit: str) -> float | None:
        match = re.fullmatch(f"([kmgt]?){suffix}", unit.lower())
        return _PREFIX[match[1]] if match else None

    return factor_of


def _per_time(unit: str) -> float | None:
    match = re.fullmatch(r"(?:tasks?)?(?:/|per)(.+)", unit.lower())
    return 1 / _SECONDS[match[1]] if match and match[1] in _SECONDS else None


def _table(factors: dict[str, float]) -> Callable[[str], float | None]:
    return lambda unit: factors.get(unit.lower())


seconds = _parser("50 ms", _table(_SECONDS))
bits = _parser("125 kB", _bits)
bit_rate = _parser("20 Mbit/s", _bit_rate)
hertz = _parser("3 GHz", _prefixed("hz"))
cycles = _parser("2640 M", _prefixed("(?:cycles?)?"))
per_second = _parser("50/min", _per_time)
metres = _parser("30 m", _table({"m": 1.0, "km": 1e3}))
watts = _parser("4 W", _table({"w": 1.0, "mw": 1e-3, "kw": 1e3}))
joules = _parser("10 kJ", _table({"j": 1.0, "kj": 1e3, "wh": 3600.0, "kwh": 3.6e6}))
fraction = _parser("2%", _table({"%": 0.01, "": 1.0}))


def show_seconds(value_s: float | None) -> str:
    if value_s is None:
        return "-"
    if value_s >= 120:
        return f"{value_s / 60:.0f} min"
    return f"{value_s:.3g} s" if value_s >= 0.9995 else f"{value_s * 1e3:.3g} ms"
