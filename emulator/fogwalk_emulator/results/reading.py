"""Reading a results folder of any format, as if this version had written it."""

import csv
import itertools
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fogwalk.config import plugins
from fogwalk.errors import BadInput
from fogwalk_emulator.results import format1
from fogwalk_emulator.results.rows import (
    COLUMNS,
    FORMAT,
    OPTIONAL,
    TEXTS,
    WHOLE,
    Case,
    Row,
    as_cell,
)
from fogwalk_emulator.results.tally import TALLIED, Array, Columns, Results, picked

CHUNK_BYTES = 2 << 20
_KEYS = (*Case._fields, "run")
#: A cell that may be empty is read as bytes, as nothing is not a number.
_TYPES = dict.fromkeys([*TEXTS, *Case._fields], "O") | dict.fromkeys(OPTIONAL, "S24")
_TYPES |= dict.fromkeys(("run", "task", "period"), "i8")


def _stored_summary(folder: Path) -> dict[str, Any]:
    path = folder / "summary.json"
    try:
        summary = json.loads(path.read_bytes())
        version = summary["format"]
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}; give a results folder") from None
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise BadInput(f"{path}: not a fogwalk summary ({error})") from None
    if version not in (1, FORMAT):
        raise BadInput(f"{path}: format {version!r} is newer than this fogwalk; upgrade it")
    return dict(summary)


def read_summary(folder: Path) -> dict[str, Any]:
    """The figures of an older format are summed again from its rows, by today's rules."""
    summary = _stored_summary(folder)
    if summary["format"] == FORMAT:
        return summary
    results = Results()
    if (folder / "tasks.csv").exists():
        for case, run, rows in read_columns(folder, TALLIED):
            results.tally(case, run).add_columns(rows)
    try:
        return format1.summary(summary, results)
    except (LookupError, TypeError, AttributeError) as error:
        raise not_whole(folder, error) from None


def oracles(summary: dict[str, Any]) -> set[str]:
    """The labels of the oracle. It knows what no device can, so it is never ranked."""
    specs = {spec for each in summary["variants"] for spec in each["scenario"]["policies"]}
    return {Case(s, "").labelled.policy for s in specs if plugins.split(s)[0].lower() == "oracle"}


def not_whole(folder: Path, error: Exception) -> BadInput:
    problem = f"not a whole fogwalk summary ({error!r}); use the file as it was written"
    return BadInput(f"{folder / 'summary.json'}: {problem}")


def read_rows(folder: Path) -> Iterator[tuple[Case, int, Row]]:
    for case, run, rows in read_columns(folder, Row._fields):
        for values in zip(*(_values(name, rows[name]) for name in Row._fields), strict=True):
            yield case, run, Row(*values)


def _values(name: str, column: Array) -> list[Any]:
    if name in TEXTS:
        return list(column)
    known = ~np.isnan(column)
    values = np.full(len(column), None, object)
    values[known] = column[known].astype(int if name in WHOLE else float)
    return list(values)


def read_columns(
    folder: Path, names: Collection[str], variant: str | None = None
) -> Iterator[tuple[Case, int, Columns]]:
    """These columns, for some rows of one run at a time, and of one variant if it is named."""
    path = folder / "tasks.csv"
    try:
        with path.open("rb") as file:
            header = next(csv.reader([file.readline().decode("utf-8-sig")]))
            old = None if "deadline_s" in header else _stored_summary(folder)
            if missing := [n for n in (format1.COLUMNS if old else COLUMNS) if n not in header]:
                raise ValueError(f"its header is not fogwalk's: there is no {missing[0]!r}")
            wanted = [n for n in header if n in {*names, *_KEYS, *(format1.READ if old else ())}]
            # A chunk that lacks these bytes holds no row of the variant, and need not be parsed.
            mark = b"" if old or not variant else variant.replace('"', '""').encode()
            for chunk in filter(lambda chunk: mark in chunk, _chunks(file)):
                for case, run, rows in _runs(_parsed(chunk, header, wanted)):
                    if variant in (None, case.variant):
                        yield case, run, format1.columns(rows, old, case) if old else rows
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except (ValueError, LookupError, csv.Error) as error:
        problem = str(error).partition(" at row")[0]
        raise BadInput(f"{path}: damaged ({problem}); use the file as it was written") from None


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    """Whole rows. A last line that a crash cut short is left out."""
    while chunk := file.read(CHUNK_BYTES) + file.readline():
        # A label of format 1 may hold line breaks, within its quotes.
        if chunk.count(b'"') % 2:
            chunk += b"".join(_through_quote(file))
        if (chunk := chunk[: chunk.rfind(b"\n") + 1]).strip():
            yield chunk


def _through_quote(file: BinaryIO) -> Iterator[bytes]:
    for line in file:
        yield line
        if line.count(b'"') % 2:
            return


def _parsed(chunk: bytes, header: list[str], names: list[str]) -> Columns:
    table = np.loadtxt(
        chunk.splitlines(keepends=True),
        [(name, _TYPES.get(name, "f8")) for name in names],
        comments=None,
        delimiter=",",
        quotechar='"',
        usecols=[header.index(name) for name in names],
        ndmin=1,
        encoding="utf-8",
    )
    rows = {name: table[name] for name in names}
    for name in OPTIONAL.intersection(names):
        given, rows[name] = rows[name] != b"", np.full(len(table), np.nan)
        rows[name][given] = table[name][given].astype(float)
    if "total_s" in rows and not np.isfinite(rows["total_s"]).all():
        raise ValueError("a delay is not finite")
    return rows


def _runs(rows: Columns) -> Iterator[tuple[Case, int, Columns]]:
    changes = np.any([rows[key][1:] != rows[key][:-1] for key in _KEYS], axis=0)
    for start, end in itertools.pairwise([0, *np.flatnonzero(changes) + 1, len(rows["run"])]):
        case = Case(*(as_cell(rows[key][start]) for key in Case._fields))
        yield case, int(rows["run"][start]), picked(rows, slice(start, end))
