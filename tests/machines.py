"""A fleet's machines, each with its own home folder and, if asked, its own network namespace."""

import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from fogwalk import Client
from fogwalk.errors import FogwalkError
from fogwalk.fleet import mosquitto
from support import FOGWALK, need, wait_until


def need_mosquitto():
    try:
        mosquitto.program()
    except FogwalkError:
        need(False, "Mosquitto")


# A port that the kernel picks may go to another test before a daemon has bound it. So each test
# process takes turns through its own block, below those that the kernel hands out (32768 and up).
_FIRST_PORT = 20_000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 64 * 190
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 190))


def free_port():
    for port in itertools.islice(_PORTS, 190):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError(f"no port is free among the 190 from {_FIRST_PORT}")


class Daemon(subprocess.Popen):
    def __init__(self, command, log, **options):
        self._log = log
        with log.open("w") as file:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)

    @property
    def log(self):
        return self._log.read_text()

    def says(self, text, times=1):
        wait_until(lambda: self.log.count(text) >= times or self.poll() is not None, 40)
        assert self.log.count(text) >= times, self.log
        return self

    def stop(self):
        self.terminate()
        return self.wait(40)


class Machine:
    def __init__(self, site, name):
        self.name, self.home = name, site.folder / name
        self.home.mkdir()
        self.env = {key: value for key, value in os.environ.items() if key != "JOURNAL_STREAM"}
        self.env["FOGWALK_HOME"] = str(self.home)
        #: What to put before a command to run it on this machine.
        self.prefix = []
        self._site = site

    def run(self, *command, status=0, **options):
        done = subprocess.run(
            [*self.prefix, *map(str, command)],
            **{"cwd": self.home, "env": self.env, "capture_output": True, "text": True} | options,
        )
        assert done.returncode == status, done.stderr
        return done

    def fogwalk(self, *args, **options):
        return self.run(*FOGWALK, *args, **options)

    def spawn(self, *command):
        log = self.home / f"{len(self._site.daemons)}.log"
        daemon = Daemon([*self.prefix, *map(str, command)], log, cwd=self.home, env=self.env)
        self._site.daemons.append(daemon)
        return daemon

    def start(self, *args):
        return self.spawn(*FOGWALK, *args)

    def client(self):
        wait_until((self.home / "agent.sock").exists, 40)
        return Client(str(self.home / "agent.sock"))

    def status(self):
        with self.client() as client:
            return client.status()

    def nodes(self):
        return {node["name"]: node["address"] for node in self.status()["nodes"]}

    def served_by(self, deadline_s=20):
        with self.client() as client:
            result = client.offload("echo", b"hi", deadline_s=deadline_s).result()
        assert result.output == b"hi"
        return result.receipt["node"]

    def found_fleet(self, *options):
        """The invitations, by name."""
        made = self.fogwalk("fleet", "init", *options, "--out", self.home, "--json")
        return {name: Path(path) for name, path in json.loads(made.stdout)["invitations"].items()}

    def ip(self, *lines):
        self.run("ip", "-batch", "-", input="\n".join(lines) + "\n")

    def move_to(self, address):
        self.ip("address flush dev eth0", f"address add {address}/24 dev eth0")


class Site(contextlib.ExitStack):
    """Ends all that it started. Its namespaces have no name, no route out and no link to ours."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.daemons = folder, []
        self.switch = None

    def __exit__(self, *details):
        for daemon in self.daemons:
            daemon.kill()
            daemon.wait()
            print(daemon.args, daemon.log, sep="\n")
        return super().__exit__(*details)

    def machine(self, name, address=None):
        machine = Machine(self, name)
        if address is not None:
            if self.switch is None:
                self.switch = Machine(self, "switch")
                self._isolate(self.switch)
                self.switch.ip("link add lan type bridge", "link set lan up")
            holder = self._isolate(machine)
            pair = f"link add to-{name} type veth peer name eth0 netns {holder}"
            self.switch.ip(pair, f"link set to-{name} master lan up")
            machine.ip("link set lo up", "link set eth0 up")
            machine.move_to(address)
        return machine

    def unplug(self, machine):
        """Its packets vanish, and no one is told."""
        self.switch.ip(f"link set to-{machine.name} nomaster")

    def plug(self, machine):
        self.switch.ip(f"link set to-{machine.name} master lan")

    def _isolate(self, machine):
        tools = sys.platform == "linux" and all(map(shutil.which, ("ip", "unshare", "nsenter")))
        able = tools and not subprocess.run(["unshare", "--net", "true"]).returncode
        need(able, "root, network namespaces and iproute2")
        # The namespace lasts until its holder's input closes, even if pytest is killed.
        pipe, command = subprocess.PIPE, ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        holder = self.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))
        assert holder.stdout.readline()
        machine.prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        return holder.pid
