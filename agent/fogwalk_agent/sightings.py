"""What a scan finds, whichever tool takes it."""

from typing import NamedTuple

#: The tools list an access point long after it was last heard. One sweep is shorter than this.
STALE_S = 15.0


class Sighting(NamedTuple):
    bssid: str
    ssid: str
    rssi_dbm: float | None


def percent_to_dbm(percent: float) -> float:
    """Undo NetworkManager's scale, which runs from 0 at -100 dBm to 100 at -40 dBm."""
    return float(round(-100 + 0.6 * percent - 0.2))


def ssid_text(raw: bytes) -> str:
    """A hidden network sends an empty SSID, or one of zero bytes."""
    return raw.strip(b"\0").decode(errors="replace")
