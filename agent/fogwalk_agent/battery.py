"""How full the device's own battery is."""

import asyncio
import contextlib
import sys
from pathlib import Path

from fogwalk.auction.accounts import Battery

_EVERY_S = 30.0
_SUPPLIES = Path("/sys/class/power_supply")


def level(supplies: Path = _SUPPLIES) -> float | None:
    """From 0 to 1; None on mains power or with no battery."""
    # A wireless mouse or a headset is a supply too, with the scope "Device".
    own = [facts for facts in map(_facts, supplies.glob("*")) if facts.get("SCOPE") != "Device"]
    batteries = [facts for facts in own if facts.get("TYPE") == "Battery"]
    chargers = [facts for facts in own if facts.get("TYPE") != "Battery"]
    if any(facts.get("ONLINE", "0") != "0" for facts in chargers):
        return None
    if not chargers and any(facts.get("STATUS") in ("Charging", "Full") for facts in batteries):
        return None
    shares = [share for share in map(_share, batteries) if share is not None]
    return sum(shares) / len(shares) if shares else None


async def follow(battery: Battery) -> None:
    while True:
        battery.level = await asyncio.to_thread(level if sys.platform == "linux" else _from_psutil)
        await asyncio.sleep(_EVERY_S)


def _facts(supply: Path) -> dict[str, str]:
    facts = {}
    # A supply that is asleep or unplugged fails the read.
    with contextlib.suppress(OSError):
        facts["TYPE"] = (supply / "type").read_text().strip()
        for line in (supply / "uevent").read_text(errors="replace").splitlines():
            key, _, value = line.removeprefix("POWER_SUPPLY_").partition("=")
            facts[key] = value
    return facts


def _share(facts: dict[str, str]) -> float | None:
    if facts.get("PRESENT") == "0":
        return None
    facts = facts | {"PERCENT": "100"}
    pairs = ("CAPACITY", "PERCENT"), ("ENERGY_NOW", "ENERGY_FULL"), ("CHARGE_NOW", "CHARGE_FULL")
    for now, full in pairs:
        with contextlib.suppress(KeyError, ValueError, ZeroDivisionError):
            return min(1.0, max(0.0, int(facts[now]) / int(facts[full])))
    return None


def _from_psutil() -> float | None:
    import psutil

    reading = psutil.sensors_battery()
    return None if reading is None or reading.power_plugged else reading.percent / 100
