"""What may be a name. Names appear in certificates, topics, file names and CSV cells, so they
are kept to characters that mean nothing in any of those."""

import contextlib
import ipaddress
import re

from fogwalk.errors import BadInput

LOCAL = "local"
NODE_PORT = 7411
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.:-]{0,55}$"
_BSSID = re.compile(r"[0-9a-f]{2}([:-]?[0-9a-f]{2}){5}|[0-9a-f]{4}(\.[0-9a-f]{4}){2}")


def check_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise BadInput(
            f"{name!r} is not a valid name; use up to 56 ASCII letters, digits and _ . : -, "
            "starting with a letter or digit"
        )
    return name


def check_member_name(name: str) -> str:
    if name == LOCAL:
        raise BadInput(f"the name {LOCAL!r} stands for the device itself; choose another")
    return check_name(name)


def check_bssid(text: str) -> str:
    """The lower-case, colon-separated form of a MAC address."""
    plain = text.strip().lower()
    if not _BSSID.fullmatch(plain):
        raise BadInput(f"{text!r} is not a BSSID; write it like 02:00:00:0a:0b:01")
    return bytes.fromhex(re.sub(r"[:.-]", "", plain)).hex(":")


def host_and_port(text: str, key: str, default_port: int | None = None) -> tuple[str, int]:
    """`PORT` alone means loopback."""
    if default_port is not None:
        with contextlib.suppress(ValueError):
            return str(ipaddress.IPv6Address(text)), default_port
    host, _, port = text.rpartition(":")
    if not port.isdecimal() and default_port is not None:
        host, port = text, str(default_port)
    if (
        not port.isdecimal()
        or int(port[:6]) > 65535
        or not re.fullmatch(r"[][\w.:%-]*", host, re.A)
    ):
        raise BadInput(f"{key}{key and ': '}{text!r} is not HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


def address_text(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
