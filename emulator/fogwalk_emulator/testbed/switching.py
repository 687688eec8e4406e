"""Measuring what a change of node costs, by alternating between real nodes.

The direct figure is the timed opening of a session. The selection paper's indirect one is how much
longer a task takes just after a switch than the next task on the same node.
"""

import asyncio
import contextlib
import random
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fogwalk import selection
from fogwalk.dispatch import Receipt
from fogwalk.errors import FogwalkError
from fogwalk.fleet.authority import Authority
from fogwalk.fleet.embedded_broker import embedded_broker, free_port
from fogwalk.runtime import daemon
from fogwalk.selection import Candidate, Policy
from fogwalk.store.files import write_whole
from fogwalk_agent import Agent, AgentSettings
from fogwalk_emulator.testbed import leftovers

PARTS = ("connect", "tls", "create", "start", "ready", "setup")
#: The receipts of the task that switched and of the next one.
Sample = tuple[Receipt, Receipt]
_DISCOVERY_S = 10.0


class Alternate(Policy):
    """Two tasks on each node in turn."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self._turn = -1

    def choose(self, nodes: Sequence[Candidate], task: selection.Task, now: float) -> Candidate:
        self._turn += 1
        return nodes[self._turn // 2 % len(nodes)]


AGENT = {"policy": f"{__name__}:Alternate", "bidder": "offload", "keep_sessions": False}


@contextlib.asynccontextmanager
async def own_nodes(run: Path, flags: list[str]) -> AsyncIterator[Agent]:
    """Two ordinary nodes and a broker on loopback, with throwaway credentials."""
    authority = Authority()

    def invite(role: str, name: str) -> str:
        path = run / f"{name}.invite"
        write_whole(path, authority.invite(role, name, broker=None)[0], private=True)
        return str(path)

    async with embedded_broker(free_port()) as url, contextlib.AsyncExitStack() as stack:
        for name in ("a", "b"):
            command = ["-m", "fogwalk", "node", "--broker", url, "--invite", invite("node", name)]
            node = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", *command, *flags),
                env=leftovers.environment(run),
                stdout=subprocess.DEVNULL,
                stderr=stack.enter_context((run / "nodes.log").open("ab")),
                start_new_session=True,
            )
            stack.push_async_callback(daemon.end_child, node)
        own = AGENT | {"invite": invite("device", "device"), "broker": url}
        async with Agent(AgentSettings.model_validate(own), state=run) as agent:
            try:
                yield agent
            except FogwalkError as error:
                lines = (run / "nodes.log").read_text(errors="replace").splitlines()
                said = [line for line in lines if " error: " in line or "fogwalk: " in line]
                raise FogwalkError("; ".join([str(error), *said[-1:]])) from None


async def two_nodes(agent: Agent, service: str) -> list[str]:
    reach, until = agent.offloader.dispatcher.reach, time.monotonic() + _DISCOVERY_S
    while len(found := reach.open_to(service)) < 2:
        if time.monotonic() > until:
            raise FogwalkError(f"a switch needs two nodes that serve {service}; found {len(found)}")
        await asyncio.sleep(0.05)
    return [node.name for node in found]


async def alternate(
    agent: Agent,
    service: str,
    payload: bytes,
    switches: int,
    rest_s: float,
    step: Callable[[], None],
) -> list[Sample]:
    """`rest_s` passes before each switch, for the node left to clear up and refill its pool."""
    await two_nodes(agent, service)
    await asyncio.sleep(0.3 + 2 * rest_s)
    samples = []
    for _ in range(switches + 1):
        await two_nodes(agent, service)
        first = Receipt(**(await agent.offload(service, payload, deadline_s=300)).receipt)
        second = Receipt(**(await agent.offload(service, payload, deadline_s=300)).receipt)
        if first.switched and first.node == second.node:
            samples.append((first, second))
            step()
        await asyncio.sleep(rest_s)
    return samples


def figures(samples: Sequence[Sample]) -> dict[str, Any] | None:
    if not samples:
        return None
    costs_s = [first.switch_s for first, _ in samples]
    parts = {part: [first.switch_parts_s.get(part, 0) for first, _ in samples] for part in PARTS}
    return {
        "switches": len(samples),
        **{f"p{p}_s": float(np.percentile(costs_s, p)) for p in (50, 95, 99)},
        "parts": {f"{part}_s": float(np.median(times_s)) for part, times_s in parts.items()},
        "indirect_s": float(np.median([one.total_s - two.total_s for one, two in samples])),
        "from_pool": sum(first.warm for first, _ in samples),
    }
