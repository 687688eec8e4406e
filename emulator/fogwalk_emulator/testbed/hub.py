"""The process inside the testbed's network. It reads a plan, and carries out each run in turn."""

import asyncio
import contextlib
import json
import logging
import os
import random
import resource
import shutil
import sys
from pathlib import Path
from typing import Any

from fogwalk.auction import BIDDERS
from fogwalk.errors import BadInput, FogwalkError
from fogwalk.runtime.logs import start_logging
from fogwalk.selection import POLICIES
from fogwalk.workers.speed import measure_rounds_per_s
from fogwalk_emulator.links import Links, precise
from fogwalk_emulator.links.relay import RelayLinks
from fogwalk_emulator.links.shaping import KernelLinks
from fogwalk_emulator.testbed.launcher import Emit, Launcher
from fogwalk_emulator.testbed.network import BROKER, Network
from fogwalk_emulator.testbed.plan import LEAD_S, Plan
from fogwalk_emulator.testbed.run import Run
from fogwalk_emulator.testbed.settings import Settings
from fogwalk_emulator.world.world import World


def _links(plan: Plan) -> Links:
    if plan.links == "relay":
        return RelayLinks()
    return KernelLinks(remote=plan.backend != "process")


def _check_plugins(plan: Plan) -> None:
    """They loaded on the host, but an image may lack what they import."""
    for scenario in (batch.scenario for batch in plan.batches):
        for registry, specs in ((POLICIES, scenario.policies), (BIDDERS, scenario.bidders)):
            for spec in specs:
                try:
                    registry.make(spec, random.Random(0))
                except BadInput as error:
                    advice = "add its package with --package"
                    raise BadInput(f"in the image, {error}; {advice}") from None


async def _run_all(plan: Plan, emit: Emit) -> None:
    if plan.backend == "docker":
        _check_plugins(plan)
    links, launcher = _links(plan), Launcher(plan, emit)
    burn_rate = measure_rounds_per_s()
    workers = "container" if plan.backend == "docker" else "process"
    try:
        await launcher.listen()
        if plan.backend == "compose":
            launcher.invite("broker", BROKER)
        for batch in plan.batches:
            for case, run in batch.runs:
                world = World(batch.scenario, batch.sources, run)
                for role, members in (("node", world.nodes), ("device", world.devices)):
                    for name, table in members.items():
                        if table.external or plan.backend == "compose":
                            launcher.invite(role, name)
                state = Path(plan.folder) / "state"
                shutil.rmtree(state, ignore_errors=True)
                settings = Settings(world, case, batch.core_hz, burn_rate, workers, plan.image)
                network = Network(plan, launcher, links, settings, state, emit)
                await Run(network, launcher, settings, LEAD_S[plan.backend], emit).run()
    finally:
        await launcher.close()


async def _serve(plan: Plan, emit: Emit) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None

    def front_has_gone() -> None:
        loop.remove_reader(0)
        task.cancel()

    loop.add_reader(0, front_has_gone)
    try:
        await _run_all(plan, emit)
        emit("done")
    except FogwalkError as error:
        emit("error", code=error.code, reason=str(error))


def main() -> None:
    plan = Plan.model_validate_json(sys.stdin.buffer.readline())
    # Members inherit the usual descriptors, and what they print must not be taken for an event.
    events = open(os.dup(1), "w", buffering=1)  # noqa: SIM115
    os.dup2(2, 1)
    sys.path += plan.python_path
    start_logging(logging.ERROR)
    with contextlib.suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (10_240 if most < 0 else min(most, 65_536), most)
        )

    def emit(event: str, **fields: Any) -> None:
        with contextlib.suppress(BrokenPipeError):
            events.write(json.dumps([event, fields]) + "\n")

    with (
        contextlib.suppress(asyncio.CancelledError),
        asyncio.Runner(loop_factory=precise.new_loop) as runner,
    ):
        runner.run(_serve(plan, emit))
