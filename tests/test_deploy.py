"""The systemd units, and the compose files and the Swarm stack on a real engine."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from fogwalk_node.settings import IMAGE
from machines import Site
from support import ROOT, need, wait_until

DEPLOY = ROOT / "deploy"
UNITS = ["fogwalk-agent@ada.service", "fogwalk-broker@ada.service", "fogwalk-node.service"]
OWNER = f"{os.getuid()}:{os.getgid()}"


def run(*command, **variables):
    env = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def docker(*args, **variables):
    return run("docker", *args, **variables).stdout.strip()


def works(*command):
    return shutil.which(command[0]) and not subprocess.run(command, capture_output=True).returncode


@pytest.mark.parametrize("unit", UNITS)
def test_a_unit_is_valid_and_hardened(unit, home):
    need(shutil.which("systemd-analyze"), "systemd-analyze")
    units = shutil.copytree(DEPLOY / "systemd", home / "units")
    for path in units.glob("*.service"):
        path.write_text(path.read_text().replace("/opt/fogwalk/bin/fogwalk", sys.executable))
    assert run("systemd-analyze", "verify", units / unit).stderr == ""
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", units / unit)


@pytest.fixture
def site(home, image):
    with Site(home) as site:
        yield site


class Fleet:
    """A broker and the compose file's device, on a network of their own with no route out."""

    def __init__(self, site, *network_options):
        self.site, self.name = site, f"fogwalk-test-{secrets.token_hex(4)}"
        laptop, self.pi = site.machine("laptop"), site.machine("pi")
        self.invites = laptop.found_fleet(f"--broker={self.name}", "--device=pi", "--node=desk")
        docker("network", "create", "--internal", "--driver=bridge", *network_options, self.name)
        site.callback(wait_until, lambda: works("docker", "network", "rm", self.name))
        options = [f"--name={self.name}", f"--network={self.name}", f"--user={OWNER}", "--init"]
        folder = f"--volume={laptop.home}:/var/lib/fogwalk"
        docker("create", "--pull=never", *options, folder, IMAGE, "broker")
        site.callback(docker, "rm", "--force", self.name)
        docker("start", self.name)
        self.compose("device", self.pi)

    def compose(self, role, machine, **variables):
        program = ["docker", "compose"] if works("docker", "compose") else ["docker-compose"]
        need(works(*program, "version"), "Docker Compose")
        file = DEPLOY / f"fogwalk-{role}" / "compose.yaml"
        command = [*program, "-p", f"{self.name}-{role}", "-f", file]
        variables |= {"OWNER": OWNER, "NETWORK": self.name, "STATE": machine.home}
        variables |= {"INVITE": self.invites[machine.name], "IMAGE": IMAGE}
        self.site.callback(run, *command, "down", "--timeout=1", **variables)
        run(*command, "up", "-d", **variables)


def test_the_compose_files_join_a_fleet(site):
    fleet = Fleet(site)
    fleet.compose("node", site.machine("desk"), FOGWALK_SERVICES="primes.py:count")
    with fleet.pi.client() as client:
        assert client.submit("count", b"100").result() == b"25\n"
    socket_file = (fleet.pi.home / "agent.sock").stat()
    assert (socket_file.st_uid, socket_file.st_mode & 0o777) == (os.getuid(), 0o600)


def swarm_state():
    return docker("info", "--format={{.Swarm.LocalNodeState}} {{.Swarm.NodeID}}")


def remove_namespace(network):
    """The engine leaves behind the namespace of a routing mesh that could not start."""
    for path in Path("/run/docker/netns").glob(f"*-{network[:10]}"):
        works("umount", path)
        path.unlink(missing_ok=True)


@pytest.fixture
def swarm(site):
    """A one-node swarm on loopback. One that this fixture did not make is never touched."""
    need(os.getuid() == 0 and swarm_state() == "inactive", "root, and an engine in no swarm")
    with contextlib.ExitStack() as stack:
        # The engine would make this network by itself, with a route out.
        if not works("docker", "network", "inspect", "docker_gwbridge"):
            made = docker("network", "create", "--internal", "docker_gwbridge")
            stack.callback(wait_until, lambda: works("docker", "network", "rm", made))
        # The routing mesh would bind its port on every interface, and cannot while we hold it.
        held = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        while True:
            with contextlib.suppress(OSError):
                held.bind(("127.0.0.1", port := 20000 + secrets.randbelow(10000)))
                break
        addresses = ["--listen-addr=127.0.0.1", "--advertise-addr=127.0.0.1"]
        docker("swarm", "init", *addresses, f"--data-path-port={port}")
        ours = swarm_state()
        meshes = []
        stack.callback(lambda: [remove_namespace(mesh) for mesh in meshes])
        stack.callback(lambda: swarm_state() == ours and docker("swarm", "leave", "--force"))
        meshes += wait_until(lambda: docker("network", "ls", "-qf", "driver=overlay")).split()
        # What the test makes on the site is removed first, while the swarm still stands.
        site.enter_context(stack.pop_all())
    return port


def test_the_stack_runs_a_node_with_its_own_invitation(site, swarm):
    fleet = Fleet(site, "--scope=swarm", "--attachable")
    volume = f"{fleet.name}_state"
    site.callback(wait_until, lambda: works("docker", "volume", "rm", "--force", volume))
    site.callback(docker, "stack", "rm", fleet.name)
    docker(
        *("stack", "deploy", "--resolve-image=never", "-c", DEPLOY / "stack.yaml", fleet.name),
        MACHINE=docker("node", "inspect", "self", "--format={{.Description.Hostname}}"),
        INVITE=fleet.invites["desk"],
        NETWORK=fleet.name,
        # Given an id, Swarm asks no registry for the image.
        IMAGE=docker("image", "inspect", "--format={{.Id}}", IMAGE),
    )
    assert fleet.pi.served_by(deadline_s=60) == "desk"
    ports = f"sport = :2377 or sport = :7946 or sport = :{swarm}"
    listening = run("ss", "-Hltun", ports).stdout.splitlines()
    assert {line.split()[4].rpartition(":")[0] for line in listening} == {"127.0.0.1"}


def test_each_compose_file_is_a_project_of_its_own():
    """A project takes its folder's name. Compose 1, which Debian 12 ships, refuses `name:`."""
    projects = sorted(path.parent.name for path in DEPLOY.rglob("compose*.yaml"))
    assert projects == ["fogwalk-device", "fogwalk-node"]
