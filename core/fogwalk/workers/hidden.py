"""What process workers must not reach: fogwalk's keys, invitations, state and sockets."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from fogwalk.config import paths
from fogwalk.errors import FogwalkError
from fogwalk.workers.code import Code

#: What fogwalk keeps in its folders, besides a folder of state for each fleet.
_OURS = ("*.invite", "*.sock", "fogwalk.toml", "fleet", "local", "testbed", "broker", ".*.invite.*")
#: Where another daemon on this machine may keep its own.
_USUAL = ("/etc/fogwalk", "~/.config/fogwalk", "~/.local/state/fogwalk")


def hidden_from(code: Code, secrets: Iterable[Path]) -> dict[str, list[str]]:
    """Each path to hide, and for a folder the entries that stay, as they are not fogwalk's."""
    folders = {paths.config(), paths.state()}
    with contextlib.suppress(OSError, FogwalkError):
        folders.add(paths.sockets())
    # What is to be hidden must exist, and a worker may not be able to make its cache's folder.
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for folder in (*folders, Path(cache)):
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folders |= {each for each in map(Path, map(os.path.expanduser, _USUAL)) if _has_secret(each)}
    found: dict[str, list[str]] = {}
    files = {secret.absolute() for secret in secrets}
    for folder in {code.folder, *code.roots, Path().absolute(), *(each.parent for each in files)}:
        with contextlib.suppress(OSError):
            files |= set(folder.glob("*.invite"))
    for folder in folders:
        with contextlib.suppress(OSError):
            ours = {entry for entry in folder.iterdir() if _is_ours(entry)}
            kept = [entry.name for entry in folder.iterdir() if entry not in ours]
            found[os.path.realpath(folder)] = kept
            files |= ours
    for path in sorted(Path(os.path.realpath(each)) for each in files if os.path.exists(each)):
        if not _is_hidden(path, found):
            found.setdefault(str(path), [])
    return found


def _has_secret(folder: Path) -> bool:
    """One that this user can read. Under Landlock, hiding a folder has a cost for its parent."""
    try:
        entries = [entry for entry in folder.iterdir() if entry.suffix != ".toml"]
        return any(_is_ours(entry) and os.access(entry, os.R_OK) for entry in entries)
    except OSError:
        return False


def _is_ours(entry: Path) -> bool:
    if any(map(entry.match, _OURS)):
        return True
    members = (member for role in ("device", "node") for member in entry.glob(f"{role}.*"))
    return os.access(entry, os.R_OK | os.X_OK) and any(member.is_dir() for member in members)


def _is_hidden(path: Path, found: dict[str, list[str]]) -> bool:
    steps = (path, *path.parents)
    return any(step.name not in found.get(str(step.parent), [step.name]) for step in steps)
