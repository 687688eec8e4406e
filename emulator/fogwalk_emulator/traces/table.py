"""A table whose columns are found by their names. Unlike a scan log, it may have no bad row."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice

import numpy as np

from fogwalk.errors import BadInput
from fogwalk_emulator.traces.cells import bare
from fogwalk_emulator.traces.columns import HEAD_LINES, plain_name, time_unit_s
from fogwalk_emulator.traces.lines import SPACES, refuse_markup, rows, split
from fogwalk_emulator.traces.log import Floats
from fogwalk_emulator.traces.numbers import Form, Numbers
from fogwalk_emulator.traces.times import Times

#: Units that may end a column's name. Those of time are dropped as in a scan log.
_UNIT = re.compile(r"(?i)[\s_]+(k?m|met(er|re)s?|deg(rees)?|[kmg]?(bps|bits?|bit/s|b/s))\s*$")
#: A comment, or a spreadsheet's last row. `#DIV/0!` and `#N/A` are cells gone wrong.
_NO_ROW = re.compile(r"#(?![A-Z/0]+[!?]?$).*|(?i:totals?|sum|average|mean):?")
_NEGATIVE = re.compile(r"\((.*)\)|(.*)-")
_HINTS = 1000


class Table:
    def __init__(
        self,
        lines: Iterator[str],
        names: Mapping[str, str],
        enough: Callable[[set[str]], bool],
        needs: str,
    ) -> None:
        """`names` gives each role's column names, best first, as `plain_name` spells them."""
        head = list(islice(lines, HEAD_LINES))
        refuse_markup(head)
        start, delimiter, header, places = _header(head, names, enough, needs)
        self.headers = {role: header[at].strip() for role, at in places.items()}
        self.cells: dict[str, list[str]] = {role: [] for role in places}
        self.lines: list[int] = []
        width, heading = len(header), [bare(cell) for cell in header]
        for line, cells in rows(enumerate(chain(head[start:], lines), start + 1), delimiter, width):
            cells = [bare(cell) for cell in cells] + [""] * (width - len(cells))
            # Empty rows, notes in the first cell, and the header again where files were joined.
            is_note = not any(cells[1:]) and not cells[0][:1].isdigit()
            if is_note or _NO_ROW.fullmatch(cells[0]) or cells == heading:
                continue
            # SUMO and GPS loggers write a time with nothing beside it.
            if not any(cells[at] for role, at in places.items() if role not in ("time", "date")):
                continue
            if any(cells[width:]):
                raise BadInput(f"line {line}: more cells than the header has; quote any comma")
            self.lines.append(line)
            for role, at in places.items():
                self.cells[role].append(cells[at])
        if not self.lines:
            raise BadInput(f"line {start + 1}: nothing follows the header")

    def numbers(self, role: str, tidy: Callable[[str], str] = str) -> Floats:
        reader = Numbers(self.headers[role])
        forms, values = self._read(
            role, reader, [tidy(_with_sign(cell)) for cell in self.cells[role]]
        )
        return self._whole(
            role, np.where(forms == Form.ROUNDED, np.nan, reader.scaled(forms, values))
        )

    def seconds(self) -> Floats:
        """The column `time`, counted from its earliest."""
        reader, cells = Times(), self.cells["time"]
        if "date" in self.cells and plain_name(self.headers["time"]) == "time":
            both = zip(self.cells["date"], cells, strict=True)
            cells = [f"{day} {cell}" if ":" in cell[:4] else cell for day, cell in both]
        unit_s = time_unit_s(self.headers["time"])
        seconds = self._whole("time", reader.settle(*self._read("time", reader, cells), unit_s))
        return np.asarray(np.round(seconds - seconds.min(), 6))

    def refusal(self, role: str, row: int, why: str) -> BadInput:
        cell = self.cells[role][row]
        return BadInput(f"line {self.lines[row]}: {self.headers[role]} {cell!r:.60} {why}")

    def _read(self, role: str, reader: Numbers, cells: Sequence[str]) -> tuple[np.ndarray, Floats]:
        found = list(map(reader.read, cells, self.lines))
        if None in found:
            raise self.refusal(role, found.index(None), "cannot be read; mend or remove the row")
        others = (cells[:_HINTS] for each, cells in self.cells.items() if each != "name")
        reader.take_hints(chain.from_iterable(others))
        both = np.array(found)
        return both[:, 0].astype(np.intc), both[:, 1]

    def _whole(self, role: str, values: Floats) -> Floats:
        if (bad := np.flatnonzero(~np.isfinite(values))).size:
            raise self.refusal(role, bad[0], "is not like the rest; mend or remove the row")
        return values


def _with_sign(cell: str) -> str:
    """A spreadsheet may show -20 as (20) or 20-."""
    found = _NEGATIVE.fullmatch(cell) if cell.endswith((")", "-")) else None
    return f"-{found[1] or found[2]}" if found else cell


def _header(
    head: Sequence[str], names: Mapping[str, str], enough: Callable[[set[str]], bool], needs: str
) -> tuple[int, str, list[str], dict[str, int]]:
    """The index of the first row, the delimiter, the header's cells, and each role's place."""
    for delimiters in ",;\t|", SPACES:
        for number, line in enumerate(head, 1):
            for delimiter in delimiters:
                cells = split(line.lstrip("# "), delimiter) or []
                plain = [plain_name(_UNIT.sub("", bare(cell))) for cell in cells]
                found = {
                    role: name
                    for role, known in names.items()
                    if (name := next((name for name in known.split() if name in plain), None))
                }
                if enough(set(found)):
                    if twice := [name for name in found.values() if plain.count(name) > 1]:
                        raise BadInput(f"line {number}: two columns are named {twice[0]!r}")
                    return number, delimiter, cells, {r: plain.index(n) for r, n in found.items()}
    first = next((line.strip() for line in head if line.strip()), None)
    problem = f"no header in the first lines ({first[:50]!r})" if first else "the file is empty"
    raise BadInput(f"line 1: {problem}; {needs}")
