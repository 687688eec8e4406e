import asyncio
import os

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fogwalk.config.names import check_bssid
from fogwalk.errors import BadInput, FogwalkError
from fogwalk_agent.radio import Sighting, parse_iw, percent_to_dbm, scan
from support import until

IW = r"""BSS 02:00:00:00:00:0a(on wlan1) -- associated
	last seen: 1043.520s [boottime]
	signal: -48.00 dBm
	last seen: 20000 ms ago
	Information elements from Probe Response frame:
	SSID: Caf\xc3\xa9 \x5cx41\x20
	BSS Load:
BSS 02:00:00:00:00:0b (on wlan1)
	signal: 60/100
	SSID: \x00\x00\x00
BSS 02:00:00:00:00:0c(on wlan1)
	signal: -80.00 dBm
	last seen: 28000 ms ago
	SSID: left behind
BSS 02:00:00:00:00:0d(on wlan1)
	signal: -71.00 dBm
	last seen: 40 ms ago
	SSID: BSS 02:00:00:00:00:0e
"""
IW_DEV = """phy#0
	Interface ap0
		ifindex 4
		type AP
	Unnamed/non-netdev interface
		type P2P-device
	Interface wlan1
		ifindex 3
		type managed
"""


@pytest.fixture
def tool(tmp_path, monkeypatch):
    """Put a shell script on PATH under a tool's name."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for name, text in {"iw.txt": IW, "dev.txt": IW_DEV}.items():
        (tmp_path / name).write_text(text)

    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\ncd {tmp_path}\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return install


def test_percentages_give_back_the_dbm_that_networkmanager_began_with():
    for dbm in range(-100, -39):
        assert percent_to_dbm(100 - int(100 * (-40 - dbm) / 60)) == dbm


@pytest.mark.parametrize("source", ["iw", "iw:wlan1"])
async def test_iw_scans_the_client_interface_and_drops_stale_entries(tool, source):
    tool("iw", 'case "$*" in dev) cat dev.txt;; "dev wlan1 scan") cat iw.txt;; *) exit 1;; esac')
    assert await scan(source) == [
        Sighting("02:00:00:00:00:0a", "Café \\x41 ", -48),
        Sighting("02:00:00:00:00:0b", "", None),
        Sighting("02:00:00:00:00:0d", "BSS 02:00:00:00:00:0e", -71),
    ]


async def test_a_scan_may_find_nothing(tool):
    tool("iw", "")
    assert await scan("iw:w0") == []


@pytest.mark.parametrize(
    ("source", "script", "message"),
    [
        ("iw:w0", "echo 'command failed: Operation not permitted (-1)' >&2; exit 255", "NET_ADMIN"),
        ("iw:w0", "echo 'scan aborted!'", "scan aborted.*run `iw dev w0 scan`"),
        ("iw", "", "no Wi-Fi client interface"),
        ("iw:w0", "exit 3", "status 3"),
        ("iw:w0", "echo hello", "'hello', which is not a scan"),
        ("iw:w0", "yes", "could not scan"),
    ],
)
async def test_a_failure_gives_its_cause(tool, source, script, message):
    tool(source.partition(":")[0], script)
    with pytest.raises(FogwalkError, match=message):
        await scan(source)


async def test_a_missing_tool_is_named(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *names, **where: None)
    with pytest.raises(FogwalkError, match="iw is not installed"):
        await scan("iw")


@pytest.mark.parametrize("source", ["", "wifi", "iw:", "iw:--help", "iw:a b", "nmcli:wlan0"])
async def test_an_unknown_source_is_refused(source):
    with pytest.raises(BadInput, match="not a scan source"):
        await scan(source)


async def test_a_hung_tool_times_out(tool):
    tool("iw", "exec sleep 600")
    before = psutil.Process().children()
    with pytest.raises(FogwalkError, match=r"no scan within 0\.2 s"):
        await scan("iw", timeout_s=0.2)
    assert set(psutil.Process().children()) <= set(before)


async def test_cancelling_kills_the_tool_and_its_children(tool, tmp_path):
    tool("iw", "sleep 600 & echo $! > draft; mv draft pid; wait")
    scanning = asyncio.create_task(scan("iw"))
    await until((tmp_path / "pid").exists)
    sleeper = int((tmp_path / "pid").read_text())
    scanning.cancel()
    with pytest.raises(asyncio.CancelledError):
        await scanning
    statuses = {each.pid: each.info["status"] for each in psutil.process_iter(["status"])}
    assert statuses.get(sleeper) != psutil.STATUS_SLEEPING


@given(st.integers(0, 500), st.text())
def test_output_that_is_cut_short_parses_or_is_refused(length, noise):
    try:
        sightings = parse_iw(IW[:length] + noise)
    except FogwalkError as error:
        assert "not a scan" in str(error)
    else:
        assert all(check_bssid(each.bssid) == each.bssid for each in sightings)
