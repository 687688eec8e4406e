"""Runs a command on a kernel that has netem: this one if it can, or else User-mode Linux."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from fogwalk.config import paths
from fogwalk_emulator.testbed import host

MODULES = ("sch_htb", "sch_tbf", "sch_netem", "cls_u32")


def available():
    return host.shaping().netem is None or bool(shutil.which("linux.uml"))


def run(*command, timeout_s=200):
    """Its standard output. It runs as root in a network namespace of its own."""
    if host.shaping().netem is None:
        environment = os.environ | {"PATH": host.PATH, "FOGWALK_SCRATCH": paths.state()}
        inside = [*host.namespace_command(), *command]
        return subprocess.check_output(inside, env=environment, timeout=timeout_s, text=True)
    (modules,) = Path("/usr/lib/uml/modules").glob("*/kernel/net/sched")
    with tempfile.TemporaryDirectory() as folder:
        init = Path(folder, "init")
        lines = [
            "#!/bin/sh",
            f"export PATH={shlex.quote(host.PATH)} HOME={folder} FOGWALK_SCRATCH={folder}/own",
            "mount -t proc proc /proc; mount -t sysfs sysfs /sys",
            # Files on the host's disk belong to whoever runs the tests, not to this kernel's root.
            "mkdir $FOGWALK_SCRATCH; mount -t tmpfs tmpfs $FOGWALK_SCRATCH",
            *(f"insmod {modules}/{name}.ko" for name in MODULES),
            f"{shlex.join(map(str, command))} >{folder}/out 2>{folder}/err",
            f"echo $? >{folder}/status",
            "sync; echo o >/proc/sysrq-trigger; sleep 5",
        ]
        init.write_text("\n".join(lines) + "\n")
        init.chmod(0o755)
        boot = [
            "linux.uml",
            "mem=1G",
            "rootfstype=hostfs",
            "rw",
            f"init={init}",
            f"uml_dir={folder}",
        ]
        booted = subprocess.run(
            [*boot, "con=null", "con0=null,fd:1"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout_s,
            start_new_session=True,
        )
        status = Path(folder, "status")
        assert status.exists(), booted.stdout[-2000:] + booted.stderr[-2000:]
        assert status.read_text() == "0\n", Path(folder, "err").read_text()
        return Path(folder, "out").read_text()
