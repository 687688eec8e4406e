"""The value in a cell: an address or a signal strength. Times are in `times`."""

import hashlib
import math
import re
from functools import lru_cache
from unicodedata import normalize

from fogwalk.config.names import check_bssid
from fogwalk_emulator.traces.walk import made_up_address

_EVERYONE = 2**48 - 1
_SIGNAL = re.compile(
    r"([-–(]?)\+?\s?(\d{1,3}(?:[.,]\d+)?(?:e[-+]\d\d?)?)([-)]?)\s*(?:dbm?|%)?", re.I
)


def bare(cell: str) -> str:
    """A cell without padding, and without what keeps a spreadsheet from converting it."""
    return normalize("NFKC", cell).strip().strip("\0\ufeff\u200b'\"=").replace("−", "-")


def device_key(label: str) -> str:
    """The same for the ways in which one device's name may have been typed."""
    return label.casefold().rstrip(". ")


def address(cell: str) -> int | None:
    """A BSSID as a number. All zeros and all ones are how tools write "none"."""
    try:
        # The usual spelling is taken first, since a large log holds a million different ones.
        usual = cell[2::3] == ":::::"
        raw = bytes.fromhex((cell if usual else check_bssid(bare(cell))).replace(":", " "))
    except ValueError:
        return None
    number = int.from_bytes(raw)
    return number if len(raw) == 6 and 0 < number < _EVERYONE else None


def address_of_name(cell: str) -> int | None:
    """A stand-in address for an access point that a table knows only by name."""
    name = bare(cell).casefold()
    digest = hashlib.blake2b(name.encode(), digest_size=5).digest()
    return made_up_address(int.from_bytes(digest)) if name else None


@lru_cache(maxsize=4096)
def signal(cell: str) -> float:
    """The number in a signal cell, or NaN. A spreadsheet may show -51 as (51) or 51-."""
    if (match := _SIGNAL.fullmatch(bare(cell))) is None:
        return math.nan
    return float(match[2].replace(",", ".")) * (-1 if match[1] or match[3] else 1)
