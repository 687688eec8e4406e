"""Which process owns a Docker object, so that what a dead one left can be removed."""

import contextlib
import os
import socket
import sys
from pathlib import Path

import docker
import psutil
from docker.errors import DockerException

OWNER_LABEL, RUN_LABEL = "fogwalk.owner", "fogwalk.run"


def owner() -> str:
    """Names this process for good: an id alone may be reused."""
    return f"{socket.gethostname()}/{os.getpid()}/{_namespace()}:{_birth(os.getpid())}"


def is_dead(named: str) -> bool:
    """Only if that is certain. An owner that cannot be seen from here counts as alive."""
    try:
        host, pid, mark = named.rsplit("/", 2)
        namespace, _, born = mark.partition(":")
        if host != socket.gethostname() or (born and namespace != _namespace()) or int(pid) < 1:
            return False
        # This finds a process even where /proc hides it.
        with contextlib.suppress(PermissionError):
            os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except (ValueError, OverflowError):
        return False
    try:
        reused = bool(born) and _birth(int(pid)) != born
        return reused or psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except (OSError, psutil.Error):
        return False


def sweep(engine: docker.APIClient) -> int:
    """Remove the containers of this host's dead owners: one killed between create and start."""
    removed = 0
    for container in engine.containers(all=True, filters={"label": OWNER_LABEL}):
        if is_dead(container["Labels"][OWNER_LABEL]):
            with contextlib.suppress(DockerException):
                engine.remove_container(container["Id"], force=True)
                removed += 1
    return removed


def _namespace() -> str:
    """A process id means something only within its namespace."""
    return str(os.stat("/proc/self/ns/pid").st_ino) if sys.platform == "linux" else ""


def _birth(pid: int) -> str:
    """On Linux it is in ticks since boot, as the time of day there moves when the clock is set."""
    if sys.platform != "linux":
        return f"{psutil.Process(pid).create_time():.0f}"
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
