"""From a file to lines of text, and from lines to cells."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fogwalk.errors import BadInput

MAX_BYTES = 512 * 2**20
MAX_LINES = 5_000_000
MAX_LINE_BYTES = 2**16
# Stands for any run of white space, as in a table that is aligned by hand.
SPACES = " "

_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"SQLite format 3": "a database; export it as CSV (for Kismet, with kismetdb_to_wiglecsv)",
}
# By the name of the first element.
_MARKUP = {
    "kml": "KML, a map and not a table; export the same data as CSV (WiGLE's app offers both)",
    "detection-run": "Kismet's netxml; give the CSV that Kismet or airodump-ng wrote beside it",
    "gpx": "a GPX route, which holds no scans; give it as walk.routes, with walk.sites",
    "fcd-export": "SUMO's routes, which hold no scans; give it as walk.routes, with walk.sites",
}


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[str]]:
    """The lines of a file that may be gzipped. What its reader refuses gets the file's name."""
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path}: not a regular file; name the trace file itself")
        with path.open("rb") as file:
            _check_size(path, path.stat().st_size)
            stream = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
            head = stream.read(16)
            for magic, advice in _OTHER_FILES.items():
                if head.startswith(magic):
                    raise BadInput(f"{path}: this is {advice}")
            # XML may well come on one line, and is not read by lines.
            _check_limits(path, stream, long_lines=head.lstrip(b"\xef\xbb\xbf \r\n")[:1] == b"<")
            # An SSID is any 32 bytes, so one that is not text must not cost its row.
            with io.TextIOWrapper(stream, json.detect_encoding(head), errors="replace") as text:
                try:
                    yield text
                except BadInput as error:
                    raise BadInput(f"{path}, {error}") from None
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise BadInput(
            f"{path}: the gzip data is damaged or cut short; unpack what is left with zcat"
        ) from None
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def _check_size(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise BadInput(f"{path}: holds more than the limit of {MAX_BYTES >> 20} MiB; split it")


def _check_limits(path: Path, stream: io.BufferedIOBase, *, long_lines: bool) -> None:
    stream.seek(0)
    feeds = returns = 0
    while block := stream.read(MAX_LINE_BYTES):
        _check_size(path, stream.tell())
        before = feeds + returns
        feeds += block.count(b"\n")
        returns += block.count(b"\r")
        if max(feeds, returns) > MAX_LINES:
            raise BadInput(f"{path}: more than the limit of {MAX_LINES:,} lines; split it")
        if feeds + returns == before and len(block) == MAX_LINE_BYTES and not long_lines:
            raise BadInput(
                f"{path}, line {max(feeds, returns) + 1}: longer than the limit of "
                f"{MAX_LINE_BYTES >> 10} KiB; a trace has one sighting a line"
            )
    stream.seek(0)


def markup(head: Sequence[str]) -> str | None:
    """The name of the first element, if these lines begin an XML file."""
    text = re.sub(r"(?s)<!--.*?-->", "", "".join(head)).strip()
    found = re.search(r"<([A-Za-z][\w.-]*)", text) if text.startswith("<") else None
    return found and found[1].lower()


def refuse_markup(head: Sequence[str]) -> None:
    if root := markup(head):
        other = f"XML (<{root:.40}>), not a table; export it as CSV"
        raise BadInput(f"line 1: this is {_MARKUP.get(root, other)}")


def split(line: str, delimiter: str) -> list[str] | None:
    """The cells of a line, or None if its quotes do not follow the rules of CSV."""
    if '"' not in line:
        return _split_plain(line, delimiter)
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _split_plain(line: str, delimiter: str) -> list[str]:
    return line.split() if delimiter == SPACES else line.split(delimiter)


def rows(
    lines: Iterable[tuple[int, str]], delimiter: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row. Cells keep the white space around them.

    Many loggers do not quote, so an SSID may open a quote that nothing closes. A quoted cell
    therefore runs on only into a line that is too short to be a row of its own.
    """
    open_number, open_row = 0, ""
    for number, line in lines:
        if open_row:
            if line.count(delimiter) < width - 1 and len(open_row) < 4096:
                number, line = open_number, open_row + line
            else:
                yield open_number, _split_plain(open_row, delimiter)
            open_row = ""
        if (cells := split(line, delimiter)) is not None:
            yield number, cells
        elif line.count('"') % 2:
            open_number, open_row = number, line
        else:
            yield number, [cell.strip('"') for cell in _split_plain(line, delimiter)]
    if open_row:
        yield open_number, _split_plain(open_row, delimiter)
