"""Scanning for access points with the host's own Wi-Fi tools."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress

from fogwalk.errors import BadInput, FogwalkError
from fogwalk_agent.sightings import STALE_S, Sighting, percent_to_dbm, ssid_text

__all__ = ["Sighting", "check_source", "percent_to_dbm", "scan"]

# A sweep of three bands can take 10 s, and may have to wait for another program's sweep.
TIMEOUT_S = 30.0
# iw prints about 4 kB for each access point.
_OUTPUT_BYTES = 16 * 2**20

_SOURCE = re.compile(r"nmcli|iw(:[^\s/:-][^\s/:]{0,14})?")
_IW_BSS = re.compile(r"^BSS ((?:[0-9a-f]{2}:){5}[0-9a-f]{2})", re.M)
_NEXT_STEPS = {
    "not permitted": "iw scans only with CAP_NET_ADMIN, so grant that or scan with nmcli",
    "rf-kill": "turn the radio on with `rfkill unblock wifi`",
    "no such device": "`iw dev` lists the interfaces",
    "network is down": "bring the interface up, and see `rfkill list`",
    "busy": "another scan is under way, so try again",
}


def check_source(source: str) -> str:
    if not _SOURCE.fullmatch(source):
        raise BadInput(f"{source!r} is not a scan source; use nmcli, iw or iw:INTERFACE")
    return source


async def scan(source: str, *, timeout_s: float = TIMEOUT_S) -> list[Sighting]:
    """One fresh scan from "nmcli", "iw" or "iw:INTERFACE", with one sighting per access point."""
    tool, _, interface = check_source(source).partition(":")
    try:
        async with asyncio.timeout(timeout_s):
            if tool == "nmcli":
                from fogwalk_agent import network_manager

                sightings = await network_manager.scan()
            else:
                interface = interface or _station(await _run(tool, "dev"))
                sightings = parse_iw(await _run(tool, "dev", interface, "scan"))
    except TimeoutError:
        raise FogwalkError(
            f"{tool} gave no scan within {timeout_s:g} s; check that the Wi-Fi radio is on"
        ) from None
    # Two radios each report the same access point. The stronger sighting is kept.
    sightings.sort(key=lambda sighting: sighting.rssi_dbm or -1000)
    return sorted({sighting.bssid: sighting for sighting in sightings}.values())


def parse_iw(output: str) -> list[Sighting]:
    parts = _IW_BSS.split(output)[1:]
    if output.strip() and not parts:
        raise FogwalkError(
            f"iw printed {output.strip()[:60]!r}, which is not a scan; try another scan source"
        )
    sightings = []
    for bssid, block in zip(parts[::2], parts[1::2], strict=True):
        age = re.search(r"^\tlast seen: (\d+) ms ago", block, re.M)
        associated = "-- associated" in block.partition("\n")[0]
        if age and float(age[1]) > 1000 * STALE_S and not associated:
            continue
        # Some drivers give "signal: 60/100" instead, on a scale of their own.
        rssi = re.search(r"^\tsignal: (-\d+(?:\.\d+)?) dBm", block, re.M)
        name = re.search(r"^\tSSID: (.*)", block, re.M)
        escaped = name[1].encode() if name else b""
        raw = re.sub(rb"\\x([0-9a-f]{2})", lambda byte: bytes([int(byte[1], 16)]), escaped)
        sightings.append(Sighting(bssid, ssid_text(raw), float(rssi[1]) if rssi else None))
    return sightings


def _station(devices: str) -> str:
    """The first interface in `iw dev` that is a client, and not an access point or a monitor."""
    found = re.search(r"^\tInterface (\S+)\n(?:\t\t.*\n)*?\t\ttype managed", devices, re.M)
    if found is None:
        raise FogwalkError("iw lists no Wi-Fi client interface; name one, as in iw:wlan0")
    return found[1]


async def _run(tool: str, *arguments: str) -> str:
    # Debian keeps iw in /usr/sbin, which is not on an ordinary user's PATH.
    program = shutil.which(tool) or shutil.which(tool, path="/usr/sbin:/sbin")
    if program is None:
        raise FogwalkError(f"{tool} is not installed; install it, or choose another scan source")
    # Nothing is awaited until the child can be killed, so no cancellation leaves it running.
    try:
        child = subprocess.Popen(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"LC_ALL": "C.UTF-8", "LANGUAGE": ""},
            start_new_session=True,
        )
    except OSError as error:
        raise FogwalkError(f"{program} cannot be run: {error.strerror}; reinstall it") from None

    def kill() -> None:
        # The whole group, since the tool may be a wrapper script.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)

    def finish() -> tuple[str, int]:
        with child:
            assert child.stdout is not None
            if len(data := child.stdout.read(_OUTPUT_BYTES)) == _OUTPUT_BYTES:
                kill()
        return data.decode(errors="replace"), child.returncode

    ended = asyncio.get_running_loop().run_in_executor(None, finish)
    try:
        output, status = await asyncio.shield(ended)
    except asyncio.CancelledError:
        kill()
        await asyncio.wait([ended], timeout=1)
        raise
    # iw reports an aborted scan on standard output, with status 0.
    if status or output.startswith("scan aborted"):
        cause = output.strip().partition("\n")[0][:200] or f"status {status}"
        steps = (step for words, step in _NEXT_STEPS.items() if words in cause.lower())
        step = next(steps, f"run `{tool} {' '.join(arguments)}` to see why")
        raise FogwalkError(f"{tool} could not scan: {cause!r}; {step}")
    return output
