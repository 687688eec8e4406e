"""Picking the backend and the kind of link, and refusing what they cannot enforce."""

import random
from collections.abc import Sequence
from typing import Literal

from fogwalk.config.names import host_and_port
from fogwalk.errors import BadInput, FogwalkError
from fogwalk.selection import POLICIES
from fogwalk.store.learning import check_live
from fogwalk_emulator.testbed import host
from fogwalk_emulator.testbed.plan import Backend
from fogwalk_emulator.world.world import World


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
        for policy in scenario.policies:
            check_live(POLICIES.make(policy, random.Random(0)))
        harsh = [event.target for event in scenario.events if event.do in ("kill", "freeze")]
        if backend == "compose" and (harsh or scenario.faults):
            raise BadInput("events: a compose testbed cannot kill or freeze; use --backend docker")
        for target in set(harsh) & set(externals):
            raise BadInput(f"events: {target} is external, so it cannot be killed or frozen")


def backend(worlds: Sequence[World], asked: str) -> Backend:
    services = [service for world in worlds for service in world.scenario.services.values()]
    if asked == "auto":
        asked = "docker" if any(service.needs_container for service in services) else "process"
    if asked == "docker" and (problem := host.docker_problem()):
        raise FogwalkError(f"the docker backend cannot run: {problem}")
    return "docker" if asked == "docker" else "compose" if asked == "compose" else "process"


def links(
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
    else:
        shaping = _shaping(chosen)
        obstacle = shaping.netem if lossy or any(t.delay_s for t in tables) else shaping.tc
    if obstacle is None:
        return "tc", ""
    if lossy:
        raise FogwalkError(f"link.loss needs tc links with netem, but {obstacle}")
    if asked == "tc":
        raise FogwalkError(f"cannot shape these links with tc: {obstacle}; use --links relay")
    return "relay", "" if asked == "relay" else obstacle


def _shaping(chosen: Backend) -> host.Shaping:
    if chosen == "process":
        return host.shaping()
    if chosen == "compose":
        return host.try_shaping(["sh"])
    from fogwalk_emulator.testbed import engine, image

    image.ensure()
    return host.try_shaping(engine.probe_command())
