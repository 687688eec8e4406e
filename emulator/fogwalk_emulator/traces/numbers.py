"""A column of numbers. Whether a comma or a point marks decimals is settled from all its cells."""

import re
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from fogwalk.errors import BadInput
from fogwalk_emulator.traces.cells import bare
from fogwalk_emulator.traces.log import Floats

Forms = NDArray[np.intc]
_NUMBER = re.compile(r"([-+]?\d[\d.,\s'’]*?)\s*(?:s|secs?|seconds?)?")
_ROUNDED = re.compile(r"\d[.,]\d{1,7}e\+(?:09|1\d)")


class Form(IntEnum):
    NUMBER = 0
    COMMA = 1  # 1,234, read as 1.234 for now
    POINT = 2  # 1.234
    DURATION = 3
    TIME_OF_DAY = 4
    HOUR_OR_MINUTE = 5  # 9:05
    ROUNDED = 6  # 1.77262E+12
    DATED = 7
    # Forms above DATED are times of day on a date that reads two ways: see `Times._dates`.


class Numbers:
    def __init__(self, what: str) -> None:
        self._what = what
        self._decimal_marks: set[str] = set()
        # The first cell of each doubtful form, to quote when it cannot be settled.
        self._examples: dict[int, str] = {}

    def read(self, cell: str, line: int = 0) -> tuple[int, float] | None:
        """The form and value of a cell, or None if it holds no number."""
        return self._noted(self._number(cell), cell, line)

    def take_hints(self, cells: Iterable[str]) -> None:
        """If its own cells do not show the decimal mark, those of other columns may."""
        for cell in () if self._decimal_marks else cells:
            self._number(cell)

    def _noted(
        self, found: tuple[int, float] | None, cell: str, line: int
    ) -> tuple[int, float] | None:
        if found and found[0] not in self._examples:
            self._examples[found[0]] = f"line {line}: the {self._what} {cell.strip()!r}"
        return found

    def _number(self, cell: str) -> tuple[int, float] | None:
        text = bare(cell).lower()
        whole, _, part = text.partition(".")
        if whole.isdecimal() and part.isdecimal() and len(part) == 3 and 0 < float(whole) < 1000:
            return Form.POINT, float(text)
        if "e" in text and _ROUNDED.fullmatch(text):
            return Form.ROUNDED, 0.0
        with suppress(ValueError):
            value = float(text)
            if part:
                self._decimal_marks.add(".")
            return Form.NUMBER, value
        match = _NUMBER.fullmatch(text) if len(text) < 40 else None
        return self._marked_number(re.sub(r"[\s'’]", "", match[1])) if match else None

    def _marked_number(self, text: str) -> tuple[int, float] | None:
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            return Form.COMMA, float(text.replace(",", "."))
        for mark, group in (",", "."), (".", ","):
            if re.fullmatch(rf"[-+]?(\d+|\d{{1,3}}([{group}]\d{{3}})+)([{mark}]\d+)?", text):
                if mark in text or group in text:
                    self._decimal_marks.add(mark)
                return Form.NUMBER, float(text.replace(group, "").replace(mark, "."))
        return None

    def _refuse(self, form: int, why: str) -> None:
        if form in self._examples:
            raise BadInput(f"{self._examples[form]} {why}")

    def scaled(self, forms: Forms, values: Floats) -> Floats:
        # Cells like 1.234 count as having a decimal point unless another cell says otherwise.
        if self._decimal_marks == {","}:
            values[forms == Form.POINT] *= 1000
        elif self._decimal_marks == {"."}:
            values[forms == Form.COMMA] *= 1000
        else:
            self._refuse(Form.COMMA, "is ambiguous; drop the comma, or use a decimal point")
        values[~(np.abs(values) < 1e20)] = np.nan
        return values
