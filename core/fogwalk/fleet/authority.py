"""The fleet's certificate authority: its key signs members and the revocation list."""

import contextlib
import fcntl
import json
import secrets
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from fogwalk.config import paths
from fogwalk.config.names import check_member_name
from fogwalk.errors import BadInput, FogwalkError, message_of, suggest
from fogwalk.fleet.credentials import BROKER_NAME, FORMAT, Credentials
from fogwalk.store.files import write_whole

#: A Pi with no clock may wake up in 1970.
_FROM = datetime(1969, 1, 1, tzinfo=UTC)
_UNTIL = datetime(9999, 12, 31, tzinfo=UTC)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _key_text(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


class Authority:
    """In memory. `Fleet` keeps one on disk."""

    def __init__(self, saved: dict[str, str] | None = None) -> None:
        if saved is None:
            self.fleet = secrets.token_hex(6)
            self._key = ec.generate_private_key(ec.SECP256R1())
            usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
            self.certificate = self._sign(f"fleet {self.fleet}", self._key, usage)[0]
        else:
            self.fleet, self.certificate = saved["fleet"], saved["certificate"]
            key = load_pem_private_key(saved["key"].encode(), None)
            assert isinstance(key, ec.EllipticCurvePrivateKey)
            self._key = key

    def saved(self) -> dict[str, str]:
        return {"fleet": self.fleet, "certificate": self.certificate, "key": _key_text(self._key)}

    def invite(self, role: str, name: str, **facts: str | None) -> tuple[str, int]:
        """A member's file, and its certificate's serial number."""
        key = ec.generate_private_key(ec.SECP256R1())
        host = x509.SubjectAlternativeName([x509.DNSName(BROKER_NAME)])
        certificate, serial = self._sign(f"{role}.{name}", key, host if role == "broker" else None)
        first = {"format": FORMAT, "fleet": self.fleet, "role": role, "name": name, **facts}
        line = json.dumps(first | {"authority": self.certificate})
        return f"{line}\n{_key_text(key)}{certificate}", serial

    def revocation_list(self, serials: list[int]) -> str:
        builder = x509.CertificateRevocationListBuilder(
            issuer_name=_name(f"fleet {self.fleet}"),
            last_update=_FROM,
            next_update=_UNTIL,
            revoked_certificates=[
                x509.RevokedCertificateBuilder(serial, _FROM).build() for serial in serials
            ],
        )
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()

    def _sign(
        self, subject: str, key: ec.EllipticCurvePrivateKey, extra: x509.ExtensionType | None
    ) -> tuple[str, int]:
        serial, own = x509.random_serial_number(), key is self._key
        issuer = _name(f"fleet {self.fleet}")
        builder = (
            x509.CertificateBuilder(issuer, _name(subject), key.public_key(), serial, _FROM, _UNTIL)
            .add_extension(x509.BasicConstraints(ca=own, path_length=0 if own else None), True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False
            )
        )
        if extra is not None:
            builder = builder.add_extension(extra, critical=own)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM).decode(), serial


class Fleet:
    """An authority's folder, locked against other writers while it is open."""

    def __init__(self, folder: Path, record: dict[str, Any]) -> None:
        self.folder, self.record = folder, record
        self.authority = Authority(record.get("authority"))

    @classmethod
    @contextlib.contextmanager
    def opened(cls, folder: Path, *, create: bool = False) -> Iterator["Fleet"]:
        file = folder / "fleet.json"
        if not create and not file.exists():
            raise BadInput(f"there is no fleet in {folder}; run `fogwalk fleet init` first")
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            empty: dict[str, Any] = {"format": FORMAT, "broker": None, "members": [], "revoked": []}
            try:
                fleet = cls(folder, json.loads(file.read_bytes()) if file.exists() else empty)
                version = fleet.record["format"]
            except (ValueError, LookupError, AttributeError) as error:
                raise BadInput(f"{file} is damaged ({error}); restore it from a backup") from None
            if version != FORMAT:
                raise BadInput(f"{file}: format {version!r} is newer than this fogwalk; upgrade it")
            yield fleet

    def save(self) -> None:
        self.record["authority"] = self.authority.saved()
        write_whole(self.folder / "fleet.json", json.dumps(self.record, indent=1), private=True)

    def invite(self, role: str, name: str, path: Path, **facts: str) -> Path:
        broker = self.record["broker"]
        text, serial = self.authority.invite(role, check_member_name(name), broker=broker, **facts)
        self.record["members"].append({"role": role, "name": name, "serial": f"{serial:x}"})
        self.save()
        write_whole(path, text, private=True)
        return path

    def revoke(self, name: str) -> None:
        """Every certificate ever made for that name stops working."""
        members = [m for m in self.record["members"] if m["role"] in ("device", "node")]
        serials = [member["serial"] for member in members if member["name"] == name]
        if not serials:
            names = {member["name"] for member in members}
            hint = suggest(name, names) if names else "it has none yet"
            raise BadInput(f"the fleet has no member {name!r}; {hint}")
        self.record["revoked"] = sorted({*self.record["revoked"], *serials})
        self.save()

    def revocation_list(self) -> str:
        return self.authority.revocation_list([int(text, 16) for text in self.record["revoked"]])


def _verified(signed_list: bytes, member: Credentials) -> dict[str, Any] | None:
    """A list's serials, and the list less anything around it; None unless the fleet signed it."""
    key: Any = x509.load_pem_x509_certificate(member.authority.encode()).public_key()
    with contextlib.suppress(ValueError):
        if (revoked := x509.load_pem_x509_crl(signed_list)).is_signature_valid(key):
            serials = [entry.serial_number for entry in revoked]
            return {"serials": serials, "signed": revoked.public_bytes(Encoding.PEM).decode()}
    return None


def _main(job: str, *arguments: str) -> None:
    if job == "local":
        role, name = arguments
        with Fleet.opened(paths.config() / "local", create=True) as fleet:
            if not (path := fleet.folder / "invites" / f"{role}.{name}.invite").exists():
                fleet.invite(role, name, path)
        return
    print(json.dumps(_verified(sys.stdin.buffer.read(), Credentials.read(Path(arguments[0])))))


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except (FogwalkError, OSError) as error:
        sys.exit(message_of(error))
