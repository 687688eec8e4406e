"""The sightings of a trace file, whatever its kind, as arrays."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

SSID_BYTES = 32
# What the `origin` column of a file that fogwalk wrote may say.
GENERATED = "generated"
SPARSE = "sparse"
# WiGLE's app repeats an access point about every 100 m, which is about a minute on foot.
SPARSE_HOLD_S = 60.0

# The selection paper tells public networks from private ones by SSID, and gives no list. These
# words are ours. The short ones count only as whole words: "Freebox" is a home router.
_PUBLIC = re.compile(
    r"public|guest|visitor|hotspot|eduroam|govroam|freifunk|openroaming|xfinitywifi|attwifi"
    r"|gratis|gratuit|invitad|library|airport|municipal|free.?wi.?fi|wi.?fi.?free"
    r"|(?<![a-z])(?:free|open|gast|fon|cafe|café|hotel)(?![a-z])"
)


@dataclass(frozen=True)
class Log:
    """Access points are numbered by first sighting, then by address. Times count from the first."""

    path: Path
    kind: str
    # Whether repeat sightings are left out, so that a missing row does not mean out of range.
    sparse: bool
    skipped: dict[str, int]
    # One entry per sighting. It lasts from first_ms to last_ms; rssi_dbm is NaN where unknown.
    access_point: Ints
    first_ms: Ints
    last_ms: Ints
    rssi_dbm: Floats
    # Each sighting's place in `devices`. A log of one walk has the one name "", and no such array.
    device: Ints | None
    devices: list[str]
    # One entry per access point.
    addresses: Ints
    ssids: NDArray[np.bytes_]

    def ssid(self, access_point: int) -> str:
        return bytes(self.ssids[access_point]).decode(errors="replace")

    def public(self) -> Mask:
        """Per access point, whether its SSID suggests a network that is open to anyone."""
        ssids = map(self.ssid, range(len(self.ssids)))
        return np.array([_PUBLIC.search(ssid.lower()) is not None for ssid in ssids])
