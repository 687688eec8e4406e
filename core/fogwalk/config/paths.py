"""Where settings, credentials, state and sockets live. FOGWALK_HOME puts them all in one folder."""

import os
import stat
from pathlib import Path

from fogwalk.errors import FogwalkError

#: macOS allows 104 bytes for a socket's path, and Linux 108. This leaves room for its name.
_SOCKET_FOLDER_BYTES = 84


def _folder(variable: str, default: str) -> Path:
    if home := os.environ.get("FOGWALK_HOME"):
        return Path(home).expanduser().absolute()
    return Path(os.environ.get(variable) or Path.home() / default) / "fogwalk"


def config() -> Path:
    return _folder("XDG_CONFIG_HOME", ".config")


def state() -> Path:
    return _folder("XDG_STATE_HOME", ".local/state")


def settings_files() -> list[Path]:
    """From the weakest to the strongest."""
    system = [] if os.environ.get("FOGWALK_HOME") else [Path("/etc/fogwalk/fogwalk.toml")]
    return [*system, config() / "fogwalk.toml"]


def private(folder: Path) -> Path:
    """A folder in a shared place that only this user can enter."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise FogwalkError(f"{folder} is open to other users; remove it")
    return folder


def sockets() -> Path:
    """The state folder, unless its path is too long for a socket's."""
    folder = state()
    if len(bytes(folder)) <= _SOCKET_FOLDER_BYTES:
        return folder
    import hashlib

    name = hashlib.sha256(bytes(folder)).hexdigest()[:16]
    return private(private(Path(f"/tmp/fogwalk-sockets-{os.getuid()}")) / name)


def agent_socket() -> Path:
    return sockets() / "agent.sock"
