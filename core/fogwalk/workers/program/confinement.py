"""Keeping a process worker from fogwalk's own files, with no privilege.

The worker covers them in a mount namespace of its own, which changes nothing else. Where it may
not make one, Landlock keeps it out. Landlock can only allow, so the worker is allowed all that lies
beside a hidden path, and cannot add a new entry to a folder above one.
"""

from __future__ import annotations

import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    #: Each path to hide, and for a folder the entries that stay.
    Hidden = dict[str, list[str]]

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _FOLLOWER = 1, 32, 4096, 16384, 1 << 19
_NO_NEW_PRIVILEGES, _CAPABILITIES_3 = 38, 0x20080522
#: Landlock's system calls have these numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
#: By the version of Landlock that brought them: writing, reading, making and removing files; moving
#: them between folders; truncating; and connecting to a socket.
_RIGHTS = {1: 0x1FF6, 2: 1 << 13, 3: 1 << 14, 9: 1 << 16}
#: Those that a rule may give for what is not a folder.
_FILE_RIGHTS = 0x6 | 1 << 14 | 1 << 16


def confine(hidden: Hidden) -> str:
    """Says what could not be enforced, if anything."""
    try:
        _call("getpid")
    except ImportError:
        return "its Python has no ctypes"
    try:
        version = _call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        version = 0
    try:
        _cover(hidden)
    except OSError:
        if not version:
            return "this system offers it neither Landlock nor a mount namespace"
        _restrict(hidden, version)
        return "" if version >= 9 else "this kernel's Landlock cannot keep it from sockets"
    # Under any rules, even root can neither uncover them nor look through another process. The
    # first version would also forbid every move between folders.
    if version >= 2:
        _restrict({}, version)
    return ""


def _call(name: str, *arguments: int | str | bytes | None) -> int:
    import ctypes

    given = [os.fsencode(each) if isinstance(each, str) else each for each in arguments]
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    result: int = function(*(ctypes.c_long(a) if isinstance(a, int) else a for a in given))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), name)
    return result


def _cover(hidden: Hidden) -> None:
    here, is_root = os.getcwd(), os.geteuid() == 0
    if not is_root:
        # Some systems grant the namespace and then refuse its use, and there is no way back.
        if not (trial := os.fork()):
            try:
                _enter_namespace(is_root)
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(trial, 0)[1]:
            raise PermissionError
    _enter_namespace(is_root)
    try:
        for path in sorted(hidden, reverse=True):
            if os.path.isdir(path):
                _cover_folder(path, hidden[path])
            elif os.path.exists(path):
                _call("mount", os.devnull, path, None, _BIND, None)
        os.chdir(here)
    finally:
        if not is_root:
            _call("capset", struct.pack("Ii", _CAPABILITIES_3, 0), bytes(24))


def _enter_namespace(is_root: bool) -> None:
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _NEW_MOUNTS if is_root else _NEW_MOUNTS | _NEW_USERS)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name in () if is_root else maps:
        with open(f"/proc/self/{name}", "w") as file:
            file.write(maps[name])
    _call("mount", None, "/", None, _RECURSIVE | _FOLLOWER, None)


def _cover_folder(folder: str, kept: list[str]) -> None:
    beneath = os.open(folder, os.O_PATH)
    try:
        _call("mount", "tmpfs", folder, "tmpfs", 0, "mode=0755")
        for name in kept:
            real, shown = f"/proc/self/fd/{beneath}/{name}", f"{folder}/{name}"
            if os.path.islink(real):
                os.symlink(os.readlink(real), shown)
            elif os.path.exists(real):
                (os.mkdir if os.path.isdir(real) else os.mknod)(shown)
                _call("mount", real, shown, None, _BIND | _RECURSIVE, None)
        # What a service wrote here would otherwise vanish without a word.
        _call("mount", None, folder, None, _REMOUNT | _READ_ONLY, None)
    finally:
        os.close(beneath)


def _restrict(hidden: Hidden, version: int) -> None:
    rights = sum(bits for since, bits in _RIGHTS.items() if since <= version)
    rules = _call("syscall", _CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    for path in _allowed("/", hidden):
        try:
            opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        rule = struct.pack("=Qi", rights if is_folder else rights & _FILE_RIGHTS, opened)
        _call("syscall", _ADD_RULE, rules, 1, rule, 0)
        os.close(opened)
    _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, rules, 0)
    os.close(rules)


def _allowed(path: str, hidden: Hidden) -> Iterator[str]:
    """The largest parts of `path` that hold nothing hidden."""
    start = path.rstrip("/") + "/"
    toward = {each[len(start) :].partition("/")[0] for each in hidden if each.startswith(start)}
    if path in hidden:
        names = set(hidden[path])
    elif toward:
        names = toward | set(os.listdir(path) if os.access(path, os.R_OK) else ())
    else:
        yield path
        return
    for name in names:
        yield from _allowed(start + name, hidden)
