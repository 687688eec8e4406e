"""A fleet's Mosquitto: its configuration, and the process that keeps it true to the revocations."""

import asyncio
import contextlib
import logging
import math
import os
import shutil
import time
from collections.abc import AsyncIterator
from pathlib import Path

import aiomqtt

from fogwalk.errors import FogwalkError
from fogwalk.fleet.authority import Fleet
from fogwalk.fleet.credentials import Credentials, is_loopback
from fogwalk.runtime import daemon
from fogwalk.store.files import write_whole
from fogwalk.wire.bus import AUTHORITY, BrokerUrl, Bus, topic

_WATCH_S = 0.2
_START_S = 10.0
_BAD_CONFIGURATION = 3
_APPARMOR = Path("/etc/apparmor.d")
#: Kills Mosquitto when its standard input closes, so that it never outlives us with a stale list.
#: Asked to stop, it would send every node's will, and devices would drop nodes that are still up.
_TETHER = 'exec 3<&0; (read -r _ <&3; kill -9 0) 2>&- & exec "$@"'
log = logging.getLogger("fogwalk")


def write_configuration(fleet: Fleet) -> Path:
    """Paths in it are relative: Mosquitto runs in the fleet's folder, wherever that is moved."""
    folder, url, root = fleet.folder, BrokerUrl(fleet.record["broker"]), fleet.authority.fleet
    for role, name in (("broker", "fleet"), ("authority", "fleet")):
        if not (folder / f"{role}.invite").exists():
            fleet.invite(role, name, folder / f"{role}.invite")
    write_whole(folder / "authority.pem", fleet.authority.certificate)
    write_whole(folder / "revoked.pem", fleet.revocation_list())
    rules = [
        "# %u is the certificate's name, which a member cannot choose.",
        *(f"pattern write {topic(root, '%u', kind)}" for kind in ("advert", "ask", "scan")),
        *(f"pattern read {topic(root, '+', kind)}" for kind in ("advert", "ask")),
        f"pattern read {topic(root, '%u', 'scan')}",
        f"pattern read {topic(root, AUTHORITY, 'revoked')}",
        f"\nuser {AUTHORITY}",
        f"topic write {topic(root, AUTHORITY, 'revoked')}",
    ]
    write_whole(folder / "mosquitto.acl", "\n".join(rules) + "\n", private=True)
    lines = [
        "# Written by fogwalk. Run it from this folder, or with `fogwalk broker`.",
        # Started as root, Mosquitto would turn into a user that cannot read the key.
        *(["user root"] if os.getuid() == 0 else []),
        "allow_anonymous false",
        "acl_file mosquitto.acl",
        "set_tcp_nodelay true",
        "max_packet_size 300000",
        "log_type error",
        "log_timestamp false",
        f"listener {url.port}" + (f" {url.host}" if is_loopback(url.host) else ""),
        "tls_version tlsv1.3",
        "cafile authority.pem",
        "crlfile revoked.pem",
        "certfile broker.invite",
        "keyfile broker.invite",
        "require_certificate true",
        "use_identity_as_username true",
    ]
    write_whole(folder / "mosquitto.conf", "\n".join(lines) + "\n")
    return folder / "mosquitto.conf"


def program() -> str:
    path = os.pathsep.join(
        [os.environ.get("PATH", ""), "/usr/sbin:/opt/homebrew/sbin:/usr/local/sbin"]
    )
    if found := shutil.which("mosquitto", path=path):
        return found
    raise FogwalkError(
        "a fleet's broker is Mosquitto 2, which is not installed; "
        "run `sudo apt install mosquitto` or `brew install mosquitto`"
    )


async def publish_revocations(folder: Path, signed: bytes, patience_s: float) -> bool:
    """The list is retained, so a member that connects later gets it too."""
    own = Credentials.read(folder / "authority.invite")
    url = BrokerUrl(own.broker or "")
    here = str(url) if is_loopback(url.host) else f"mqtts://127.0.0.1:{url.port}"
    bus = Bus(own, here, {}, lambda connected: None)
    until = math.inf
    while True:
        try:
            async with bus.client() as client:
                await client.publish(topic(own.fleet, AUTHORITY, "revoked"), signed, 1, retain=True)
            return True
        except aiomqtt.MqttError:
            # Counted from the first failure, which is slow if Mosquitto restarted under it.
            until = min(until, time.monotonic() + patience_s)
            if time.monotonic() >= until:
                return False
            await asyncio.sleep(0.1)


async def supervise(folder: Path, stop: asyncio.Event) -> None:
    """Mosquitto checks revocation only as a client connects, so a new list restarts it."""
    with daemon.only_one(folder, "the fleet's broker is already running here"):
        with Fleet.opened(folder) as fleet:
            write_configuration(fleet)
        while not stop.is_set():
            revoked, told = (folder / "revoked.pem").read_bytes(), False
            warn_at = time.monotonic() + _START_S
            async with _running(folder) as child:
                while not stop.is_set() and revoked == (folder / "revoked.pem").read_bytes():
                    await asyncio.sleep(_WATCH_S)
                    if child.returncode is not None:
                        raise _exited(child.returncode, folder)
                    if not told and (told := await publish_revocations(folder, revoked, 0)):
                        log.info("the fleet's broker is at %s", fleet.record["broker"])
                    elif not told and time.monotonic() > warn_at:
                        log.warning("Mosquitto runs, but takes no connection; see the system's log")
                        warn_at = math.inf


def _exited(status: int, folder: Path) -> FogwalkError:
    """Mosquitto says only that it cannot open a file, whatever forbade it."""
    step = "see its lines above"
    if _APPARMOR.joinpath("mosquitto").exists() and status == _BAD_CONFIGURATION:
        rule = f'"{folder.resolve()}/{{*.conf,*.acl,*.pem,broker.invite}}" r,'
        step = (
            f"AppArmor may keep it from the fleet's folder, so add the line `{rule}` to "
            f"{_APPARMOR}/local/mosquitto and run `sudo apparmor_parser -r {_APPARMOR}/mosquitto`"
        )
    return FogwalkError(f"Mosquitto exited with status {status}; {step}")


@contextlib.asynccontextmanager
async def _running(folder: Path) -> AsyncIterator[asyncio.subprocess.Process]:
    pipe, command = asyncio.subprocess.PIPE, [program(), "-c", "mosquitto.conf"]
    child = await asyncio.create_subprocess_exec(
        *("/bin/sh", "-c", _TETHER, "sh", *command),
        cwd=folder,
        stdin=pipe,
        stderr=pipe,
        start_new_session=True,
    )
    assert child.stdin is not None and child.stderr is not None
    relay = asyncio.create_task(_relay_log(child.stderr))
    try:
        yield child
    finally:
        child.stdin.close()
        await child.wait()
        await relay


async def _relay_log(lines: asyncio.StreamReader) -> None:
    """A member that is shut out keeps trying, so a line that repeats is logged once."""
    last = b""
    async for line in lines:
        if line != last:
            log.warning("Mosquitto: %s", line.decode(errors="replace").strip())
        last = line
