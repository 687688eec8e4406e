"""Scans against a stand-in for NetworkManager on a real D-Bus. `make vm` tries the real one."""

import asyncio
import shutil
import subprocess
import time

import pytest
from jeepney import HeaderFields, MessageType, message_bus, new_error, new_method_return
from jeepney.io.asyncio import open_dbus_connection

from fogwalk.errors import FogwalkError
from fogwalk_agent.radio import Sighting, scan
from support import need

NAME = "org.freedesktop.NetworkManager"


class Manager:
    def __init__(self):
        self.enabled, self.state, self.allowed, self.last_scan = True, 30, True, -1
        #: An SSID, a strength and an age in seconds, by the last byte of the BSSID.
        self.heard = {}
        self.active = None

    def objects(self):
        now = int(time.clock_gettime(time.CLOCK_BOOTTIME))
        points = {
            f"/ap/{number}": {
                f"{NAME}.AccessPoint": {
                    "HwAddress": ("s", f"02:00:00:00:00:{number:02X}"),
                    "Ssid": ("ay", ssid),
                    "Strength": ("y", strength),
                    "LastSeen": ("i", now - age_s),
                }
            }
            for number, (ssid, strength, age_s) in self.heard.items()
        }
        radio = {
            f"{NAME}.Device": {"Interface": ("s", "wlan0"), "State": ("u", self.state)},
            f"{NAME}.Device.Wireless": {
                "LastScan": ("x", self.last_scan),
                "AccessPoints": ("ao", list(points)),
                "ActiveAccessPoint": ("o", f"/ap/{self.active}"),
            },
        }
        root = {NAME: {"WirelessEnabled": ("b", self.enabled)}}
        return points | {"/radio": radio, "/org/freedesktop/NetworkManager": root}

    def answer(self, call):
        method = call.header.fields[HeaderFields.member]
        if method == "GetManagedObjects":
            return new_method_return(call, "a{oa{sa{sv}}}", (self.objects(),))
        if method == "Get":
            return new_method_return(call, "v", (("x", self.last_scan),))
        if not self.allowed:
            return new_error(call, f"{NAME}.PermissionDenied", "s", ("not authorized",))
        self.last_scan += 1000
        return new_method_return(call)


@pytest.fixture
def bus(home, monkeypatch):
    need(shutil.which("dbus-daemon"), "dbus-daemon")
    address = f"unix:path={home}/bus"
    command = ["dbus-daemon", "--session", f"--address={address}", "--print-address"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as daemon:
        daemon.stdout.readline()
        monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", address)
        yield
        daemon.kill()


@pytest.fixture
async def manager(bus):
    async def serve():
        while call := await line.receive():
            if call.header.message_type is MessageType.method_call:
                await line.send(made.answer(call))

    made = Manager()
    async with await open_dbus_connection("SYSTEM") as line:
        await line.send(message_bus.RequestName(NAME))
        while (await line.receive()).header.message_type is not MessageType.method_return:
            pass
        serving = asyncio.create_task(serve())
        yield made
        serving.cancel()


async def test_old_sightings_are_dropped_unless_the_radio_is_associated(manager):
    manager.heard = {10: (b"\0\0", 50, 0), 11: ("Café".encode(), 100, 3), 12: (b"gone", 80, 40)}
    fresh = [Sighting("02:00:00:00:00:0a", "", -70), Sighting("02:00:00:00:00:0b", "Café", -40)]
    assert await scan("nmcli") == fresh
    manager.active = 12
    assert await scan("nmcli") == [*fresh, Sighting("02:00:00:00:00:0c", "gone", -52)]


async def test_a_scan_may_find_nothing(manager):
    assert await scan("nmcli") == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"allowed": False}, "polkit does not let this user scan"),
        ({"enabled": False}, "radio is off"),
        ({"state": 10}, "does not manage wlan0"),
        ({"state": 20}, "wlan0 is unavailable"),
    ],
)
async def test_a_scan_that_was_not_taken_is_a_problem(manager, change, message):
    manager.heard = {10: (b"cached", 50, 0)}
    vars(manager).update(change)
    with pytest.raises(FogwalkError, match=message):
        await scan("nmcli")


async def test_a_missing_manager_or_bus_is_named(bus, home, monkeypatch):
    with pytest.raises(FogwalkError, match="NetworkManager is not running"):
        await scan("nmcli")
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={home}/none")
    with pytest.raises(FogwalkError, match="cannot be reached over D-Bus"):
        await scan("nmcli")
