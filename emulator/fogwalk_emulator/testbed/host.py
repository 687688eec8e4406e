"""What this host can do, found by trying it, and the backend and links that follow from that."""

import functools
import os
import random
import shutil
import subprocess
import sys
from collections.abc import Sequence
from typing import Literal, NamedTuple

import psutil

from fogwalk.config.names import host_and_port
from fogwalk.errors import BadInput, FogwalkError
from fogwalk.selection import POLICIES
from fogwalk.store.learning import check_live
from fogwalk_emulator.links.shaping import MAX_LINKS
from fogwalk_emulator.testbed.plan import Backend
from fogwalk_emulator.world.world import World

#: An ordinary account's PATH often lacks the folders that hold `tc` and `ip`.
PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
#: Measured: a daemon with the workers of a built-in service.
_MEMBER_BYTES = 25 * 2**20
_TRY_TBF = (
    "tc qdisc add dev lo root handle 1: htb"
    " && tc class add dev lo parent 1: classid 1:1 htb rate 1mbit"
    " && tc qdisc add dev lo parent 1:1 tbf rate 1mbit burst 2k limit 2k"
    " && tc filter add dev lo parent 1: protocol ip u32 match ip dst 127.64.0.1 flowid 1:1"
    " && tc qdisc del dev lo root && echo tc"
    " && tc qdisc add dev lo root netem delay 1ms && tc qdisc del dev lo root && echo netem"
)


class Shaping(NamedTuple):
    """For each, why it cannot be used; None if it can."""

    tc: str | None
    netem: str | None


def try_shaping(inside: list[str]) -> Shaping:
    """`inside` is a command prefix that leads into a network namespace of our own."""
    command = [*inside, "-c", _TRY_TBF]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": PATH})
    worked, said = done.stdout.split(), " ".join(done.stderr.split())
    if "tc" not in worked:
        return Shaping(*[said or f"{inside[0]} exited with status {done.returncode}"] * 2)
    return Shaping(None, None if "netem" in worked else f"this kernel has no netem ({said})")


@functools.cache
def namespace_command() -> list[str]:
    """Root needs no user namespace, unless it lacks the capability, as in some containers."""
    plain = ["unshare", "--net"]
    if os.getuid() == 0 and subprocess.run([*plain, "true"], capture_output=True).returncode == 0:
        return plain
    return [*plain, "--user", "--map-root-user"]


@functools.cache
def shaping() -> Shaping:
    if sys.platform != "linux":
        return Shaping("tc needs Linux", "netem needs Linux")
    if not all(shutil.which(name, path=PATH) for name in ("tc", "ip", "unshare")):
        return Shaping(*["install iproute2 and util-linux"] * 2)
    found = try_shaping([*namespace_command(), "sh"])
    if found.tc and "unshare" in found.tc:
        fix = "run as root, or `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
        return Shaping(*[f"user namespaces are not allowed ({found.tc}); {fix}"] * 2)
    return found


def docker_problem() -> str | None:
    if not shutil.which("docker"):
        return "Docker is not installed"
    from fogwalk_emulator.testbed import engine

    return engine.problem()


def _externals(worlds: Sequence[World]) -> list[str]:
    return [name for world in worlds for name, table in world.members.items() if table.external]


def check(worlds: Sequence[World], backend: Backend, listen: str | None) -> None:
    externals = _externals(worlds)
    if externals and listen is None:
        raise BadInput(f"{externals[0]} is external; give --listen an address that it can reach")
    if listen is not None:
        if not externals or backend != "process":
            raise BadInput("--listen is for external members, on the process backend")
        if host_and_port(listen, "--listen", 0)[0] in ("0.0.0.0", "::"):
            raise BadInput("--listen goes into invitations; give this machine's own address")
    for world in worlds:
        scenario = world.scenario
        _check_memory(world)
        for policy in scenario.policies:
            check_live(POLICIES.make(policy, random.Random(0)))
        harsh = [event.target for event in scenario.events if event.do in ("kill", "freeze")]
        if backend == "compose" and (harsh or scenario.faults):
            raise BadInput("events: a compose testbed cannot kill or freeze; use --backend docker")
        for target in set(harsh) & set(externals):
            raise BadInput(f"events: {target} is external, so it cannot be killed or frozen")


def _check_memory(world: World) -> None:
    here = sum(not table.external for table in world.devices.values())
    here += len(world.nodes) if world.scenario.nodes else len({node for _, node in _pairs(world)})
    if here * _MEMBER_BYTES > (free := psutil.virtual_memory().available):
        raise BadInput(
            f"{here:,} devices and nodes need about {here * _MEMBER_BYTES / 2**30:.1f} GiB, and "
            f"{free / 2**30:.1f} GiB is free; use fewer, or `fogwalk simulate`"
        )


def _pairs(world: World) -> list[tuple[str, str]]:
    """Those that have a link as the walk begins."""
    return [(device, node) for device in world.devices for node in world.scan(device, 0)]


def pick_backend(worlds: Sequence[World], asked: str) -> Backend:
    services = [service for world in worlds for service in world.scenario.services.values()]
    if asked == "auto":
        asked = "docker" if any(service.needs_container for service in services) else "process"
    if asked == "docker" and (problem := docker_problem()):
        raise FogwalkError(f"the docker backend cannot run: {problem}")
    return "docker" if asked == "docker" else "compose" if asked == "compose" else "process"


def pick_links(
    worlds: Sequence[World], chosen: Backend, asked: str
) -> tuple[Literal["tc", "relay"], str]:
    """The kind of link, and why if it is not the better one."""
    tables = [w.scenario.link for w in worlds]
    tables += [node.link for world in worlds for node in world.scenario.nodes if node.link]
    lossy = any(table.loss for table in tables)
    if asked == "relay":
        obstacle: str | None = "--links relay was given"
    elif _externals(worlds):
        obstacle = "external members are reached through relays"
    elif (count := max(len(_pairs(world)) for world in worlds)) > MAX_LINKS:
        obstacle = f"{count:,} links are over tc's limit of {MAX_LINKS:,}"
    else:
        found = _shaping_for(chosen)
        obstacle = found.netem if lossy or any(t.delay_s for t in tables) else found.tc
    if obstacle is None:
        return "tc", ""
    if lossy:
        raise FogwalkError(f"link.loss needs tc links with netem, but {obstacle}")
    if asked == "tc":
        raise FogwalkError(f"cannot shape these links with tc: {obstacle}; use --links relay")
    return "relay", "" if asked == "relay" else obstacle


def _shaping_for(chosen: Backend) -> Shaping:
    if chosen == "process":
        return shaping()
    if chosen == "compose":
        return try_shaping(["sh"])
    from fogwalk_emulator.testbed import engine, image

    image.ensure()
    return try_shaping(engine.probe_command())
