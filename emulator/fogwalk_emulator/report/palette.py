"""Each method's colour, marker and dashes. A built-in one has the same in every report."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

MISSED_COLOUR = "#cc3311"


class Look(NamedTuple):
    colour: str
    marker: str
    dashes: Any


# Okabe and Ito's colours, then Paul Tol's. No dozen colours are distinct to everyone, so each
# also has its own marker, and those that could be confused have different dashes.
_DASHED, _DOTTED, _MIXED = (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2))
_LOOKS = {
    ("scout", "value"): Look("#0072b2", "o", "-"),
    ("agfs", "least-delay"): Look("#e69f00", "s", "-"),
    ("bfs", "fcfs"): Look("#009e73", "^", "-"),
    ("auer", "spsb"): Look("#d55e00", "v", _DASHED),
    ("vucb", "q-learning"): Look("#cc79a7", "D", _MIXED),
    ("scout-blind",): Look("#56b4e9", "P", _DASHED),
    ("limexp",): Look("#882255", "X", _DOTTED),
    ("fastest",): Look("#332288", "<", _MIXED),
    ("strongest",): Look("#999933", ">", _DOTTED),
    ("least-loaded",): Look("#8c510a", "p", _MIXED),
    ("random", "offload"): Look("#777777", "h", _DASHED),
    ("greedy",): Look("#ee3377", "d", _DASHED),
    ("oracle",): Look("#000000", "*", _DOTTED),
}


def looks(names: Iterable[str]) -> dict[str, Look]:
    """Other methods take the looks that no built-in one here has, and then new combinations."""
    names = list(dict.fromkeys(names))
    found: dict[str, Look] = {}
    for owners, look in _LOOKS.items():
        found |= dict.fromkeys([name for name in names if name in owners][:1], look)
    every = list(_LOOKS.values())
    free = [look for look in every if look not in found.values()]
    mixed = (
        every[(index + shift) % len(every)]._replace(colour=look.colour)
        for shift in itertools.count(1)
        for index, look in enumerate(every)
    )
    spare = itertools.chain(free, mixed)
    return {name: found.get(name) or next(spare) for name in names}
