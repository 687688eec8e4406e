"""What a page is made of. Every string here is plain text, which only the page escapes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure


class Chart(NamedTuple):
    #: The stem of its files.
    name: str
    title: str
    caption: str
    figure: Figure


class Table(NamedTuple):
    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    #: How many columns hold words. The rest hold numbers.
    words: int = 1
    folded: bool = False


class Listing(NamedTuple):
    title: str
    text: str
    folded: bool = False


class Finding(NamedTuple):
    headline: str
    support: str = ""
    #: A few words each, on what kind of evidence this is.
    badges: Sequence[str] = ()
    cautions: Sequence[str] = ()


#: A string is a paragraph.
Block = Chart | Table | Listing | str


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:100]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")
