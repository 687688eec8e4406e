"""Scans by NetworkManager, asked over D-Bus.

Its `nmcli` would not do: when a scan is refused or the radio is off, that prints old results or
none and reports success, and it never says how old a result is.
"""

import asyncio
import time
from typing import Any

from jeepney import DBusAddress, DBusErrorResponse, new_method_call
from jeepney.io.asyncio import open_dbus_router
from jeepney.io.common import RouterClosed
from jeepney.wrappers import unwrap_msg

from fogwalk.config.names import check_bssid
from fogwalk.errors import FogwalkError
from fogwalk_agent.sightings import STALE_S, Sighting, percent_to_dbm, ssid_text

_NAME = "org.freedesktop.NetworkManager"
_ROOT = "/org/freedesktop/NetworkManager"
_DEVICE, _RADIO, _ACCESS_POINT = (
    f"{_NAME}.{kind}" for kind in ("Device", "Device.Wireless", "AccessPoint")
)
_POLL_S = 0.2
#: The states of a device that cannot scan.
_UNUSABLE = {
    10: "NetworkManager does not manage {0}; run `nmcli device set {0} managed yes`, or use iw",
    20: "NetworkManager says that {0} is unavailable; see `rfkill list` and `nmcli device`",
}
_NOT_RUNNING = "NetworkManager is not running; start NetworkManager, or scan with iw"
_REFUSALS = {
    "PermissionDenied": (
        "polkit does not let this user scan; put fogwalk's deploy/polkit/50-fogwalk.rules "
        "in /etc/polkit-1/rules.d, and the user in the group netdev"
    ),
    "ServiceUnknown": _NOT_RUNNING,
    "NameHasNoOwner": _NOT_RUNNING,
}
#: For each object's path, its properties by interface.
_Objects = dict[str, dict[str, dict[str, Any]]]


async def scan() -> list[Sighting]:
    """Every radio that can scan does so. It fails only if none can."""
    try:
        async with open_dbus_router("SYSTEM") as bus:
            return await _Manager(bus).scan()
    except (OSError, EOFError, RouterClosed) as error:
        cause = getattr(error, "strerror", None) or "the bus closed"
        raise FogwalkError(
            f"NetworkManager cannot be reached over D-Bus ({cause}); start it, or scan with iw"
        ) from None


class _Manager:
    def __init__(self, bus: Any) -> None:
        self._bus = bus

    async def scan(self) -> list[Sighting]:
        objects = await self._objects()
        settings = objects.get(_ROOT, {}).get(_NAME, {})
        if not settings.get("WirelessHardwareEnabled", True):
            raise FogwalkError("a switch has turned the Wi-Fi radio off; see `rfkill list`")
        if not settings.get("WirelessEnabled", True):
            raise FogwalkError("the Wi-Fi radio is off; run `nmcli radio wifi on`")
        radios = [path for path, kinds in objects.items() if _RADIO in kinds]
        if not radios:
            raise FogwalkError("NetworkManager lists no Wi-Fi device; see `nmcli device`")
        sweeps = (self._sweep(path, objects[path]) for path in radios)
        outcomes = await asyncio.gather(*sweeps, return_exceptions=True)
        swept = [path for path, error in zip(radios, outcomes, strict=True) if error is None]
        if not swept:
            raise next(error for error in outcomes if error is not None)
        objects = await self._objects()
        return [sighting for path in swept for sighting in _fresh(objects, path)]

    async def _sweep(self, path: str, radio: dict[str, dict[str, Any]]) -> None:
        device, before = radio[_DEVICE], radio[_RADIO]["LastScan"]
        if problem := _UNUSABLE.get(device["State"]):
            raise FogwalkError(problem.format(device["Interface"]))
        await self._call(path, _RADIO, "RequestScan", "a{sv}", {})
        question = path, "org.freedesktop.DBus.Properties", "Get", "ss", _RADIO, "LastScan"
        while (await self._call(*question))[0][1] == before:
            await asyncio.sleep(_POLL_S)

    async def _objects(self) -> _Objects:
        manager = "/org/freedesktop", "org.freedesktop.DBus.ObjectManager"
        (objects,) = await self._call(*manager, "GetManagedObjects")
        return {
            path: {
                kind: {key: value for key, (_, value) in properties.items()}
                for kind, properties in kinds.items()
            }
            for path, kinds in objects.items()
        }

    async def _call(
        self, path: str, interface: str, method: str, signature: str | None = None, *values: Any
    ) -> Any:
        call = new_method_call(DBusAddress(path, _NAME, interface), method, signature, values)
        try:
            return unwrap_msg(await self._bus.send_and_get_reply(call))
        except DBusErrorResponse as error:
            said = f"NetworkManager could not scan: {' '.join(map(str, error.data)):.200}"
            known = _REFUSALS.get(error.name.rpartition(".")[2])
            raise FogwalkError(known or f"{said}; see `nmcli device`") from None


def _fresh(objects: _Objects, path: str) -> list[Sighting]:
    """NetworkManager lists an access point for minutes after it was last heard."""
    radio = objects.get(path, {}).get(_RADIO, {})
    oldest_s = time.clock_gettime(time.CLOCK_BOOTTIME) - STALE_S
    listed = {each: objects.get(each, {}) for each in radio.get("AccessPoints", ())}
    return [
        Sighting(
            check_bssid(found["HwAddress"]),
            ssid_text(found["Ssid"]),
            percent_to_dbm(min(found["Strength"], 100)),
        )
        for each, kinds in listed.items()
        if (found := kinds.get(_ACCESS_POINT)) and found["HwAddress"]
        if found["LastSeen"] >= max(oldest_s, 0) or each == radio["ActiveAccessPoint"]
    ]
