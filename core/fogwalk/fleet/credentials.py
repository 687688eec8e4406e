"""A member's one file, and the TLS that it gives.

The file is a line of JSON and then a PEM key and certificate, so OpenSSL reads it as it is. A
certificate's common name is `role.name`; that is what peers check, never an address.
"""

import contextlib
import ipaddress
import json
import ssl
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fogwalk.config import limits, paths
from fogwalk.config.text import read_small
from fogwalk.errors import BadInput, FogwalkError
from fogwalk.store.files import write_whole

FORMAT = 1
Role = Literal["device", "node", "broker", "authority"]
#: The host name in every broker's certificate. No other role gets one.
BROKER_NAME = "broker.fogwalk.invalid"


class Peer(NamedTuple):
    role: str
    name: str
    serial: int

    @classmethod
    def of(cls, certificate: dict[str, Any]) -> "Peer":
        subject = dict(pair for part in certificate["subject"] for pair in part)
        role, _, name = subject.get("commonName", "").partition(".")
        return cls(role, name, int(certificate["serialNumber"], 16))


class _BrokerContext(ssl.SSLContext):
    def wrap_socket(self, *args: Any, **options: Any) -> ssl.SSLSocket:
        options["server_hostname"] = BROKER_NAME
        return super().wrap_socket(*args, **options)


@dataclass(frozen=True)
class Credentials:
    path: Path
    fleet: str
    role: str
    name: str
    authority: str
    #: None for the credentials that one machine makes for itself, which stay on loopback.
    broker: str | None
    #: For an emulation's invitation, where its emulator listens.
    emulator: str | None = None

    @classmethod
    def read(cls, path: Path) -> "Credentials":
        first = read_small(path, limits.SETTINGS_BYTES).lstrip().partition(b"\n")[0]
        try:
            facts = json.loads(first)
            version = facts.pop("format")
            found = cls(path, **facts) if version == FORMAT else None
            if found:
                found.client_context()
        except (ValueError, TypeError, LookupError, AttributeError, ssl.SSLError, RecursionError):
            raise BadInput(f"{path}: not a whole invitation; copy it again, unchanged") from None
        if found is None:
            raise BadInput(f"{path}: format {version!r} is newer than this fogwalk; upgrade it")
        return found

    @property
    def identity(self) -> str:
        return f"{self.role}.{self.name}"

    def check_reach(self, host: str, what: str) -> None:
        if self.broker is None and not is_loopback(host):
            raise BadInput(
                f"{what} {host} is beyond loopback, which needs a fleet's credentials; "
                "see `fogwalk fleet init`, and pass --invite"
            )

    def server_context(self) -> ssl.SSLContext:
        context = self._loaded(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        context.num_tickets = 0
        return context

    def client_context(self) -> ssl.SSLContext:
        """The caller checks the peer's name before it sends anything."""
        context = self._loaded(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        context.check_hostname = False
        return context

    def broker_context(self) -> ssl.SSLContext:
        context = self._loaded(_BrokerContext(ssl.PROTOCOL_TLS_CLIENT))
        context.hostname_checks_common_name = False
        return context

    def _loaded(self, context: ssl.SSLContext) -> ssl.SSLContext:
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.verify_mode = ssl.CERT_REQUIRED
        # The chain loads first, so that OpenSSL does not append the authority to it.
        context.load_cert_chain(self.path)
        context.load_verify_locations(cadata=self.authority)
        return context


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def find(role: Role, invite: str | None, name: str | None, default_name: str) -> Credentials:
    """The invitation given; or the last of a fleet's that was given; or local credentials."""
    kept = paths.config() / f"{role}.invite"
    if invite is None and not kept.exists():
        return _local(role, name or default_name)
    found = Credentials.read(Path(invite) if invite else kept)
    if found.role != role:
        raise BadInput(f"{found.path} is for the {found.role} {found.name}, not for a {role}")
    if name not in (None, found.name):
        raise BadInput(f"{found.path} is for {found.name}, not {name}; pass its own --invite")
    if found.path.stat().st_mode & 0o077:
        with contextlib.suppress(OSError):
            found.path.chmod(0o600)
    if (found.broker or "").startswith("mqtts://"):  # An emulation's is not kept.
        with contextlib.suppress(OSError):
            text = found.path.read_bytes()
            if not kept.exists() or kept.read_bytes() != text:
                write_whole(kept, text.decode(errors="replace"), private=True)
    return found


def _local(role: Role, name: str) -> Credentials:
    path = paths.config() / "local" / "invites" / f"{role}.{name}.invite"
    if not path.exists():
        made = subprocess.run(helper("local", role, name), capture_output=True)
        if made.returncode:
            cause = helper_problem(made.returncode, made.stderr)
            raise FogwalkError(f"could not make this machine's credentials: {cause}")
    return Credentials.read(path)


def helper(*arguments: str) -> list[str]:
    """The command for a job that needs `cryptography`, which the daemons stay clear of."""
    return [sys.executable, "-P", "-m", "fogwalk.fleet.authority", *arguments]


def helper_problem(status: int, complaint: bytes) -> str:
    last = complaint.decode(errors="replace").strip().rpartition("\n")[2]
    return last or f"{sys.executable} ended with status {status} and said nothing"
