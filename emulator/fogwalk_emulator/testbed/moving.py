"""Measuring the planned move of an object between real nodes, under a steady load of calls."""

import asyncio
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fogwalk.client.awaited import Awaited
from fogwalk.client.services.targets import driver_of
from fogwalk.config import units
from fogwalk.errors import BadInput, FogwalkError
from fogwalk.workers.program.objects import MOST_STATE_BYTES
from fogwalk_emulator.testbed import ballast

NAME = "Ballast"
SERVICE = f"{NAME}={ballast.__file__}:{NAME}"
_CALLS_AT_REST = 20
_MOVE_S = 300.0


class Move(NamedTuple):
    #: From the decision to the first answer from the new node.
    total_s: float
    #: The slowest call in that time, less the median of the calls before it.
    pause_s: float


def checked_size(text: str) -> int:
    size, most = round(units.bits(text) / 8), MOST_STATE_BYTES - 1024
    if not 0 < size <= most:
        raise BadInput(f"--state: {text} is not between 1 and {most:,} bytes")
    return size


async def move(
    client: Awaited,
    nodes: Sequence[str],
    size: int,
    count: int,
    rest_s: float,
    step: Callable[[], None],
) -> list[Move]:
    """`rest_s` passes before each move, for the node left to clear up and refill its pool."""
    moves: list[Move] = []
    counted = itertools.count(1)
    async with client.service(NAME, deadline_s=_MOVE_S)(size) as held:
        driver = driver_of(held)

        async def call() -> tuple[float, str]:
            began = time.monotonic()
            calls, receipt = await held.touch.offload()
            if calls != next(counted):
                raise FogwalkError(f"the object counted {calls:,} calls, which is wrong")
            return time.monotonic() - began, receipt["node"]

        while len(moves) < count:
            await asyncio.sleep(rest_s)
            before = [await call() for _ in range(_CALLS_AT_REST)]
            home, began, slowest_s = before[-1][1], time.monotonic(), 0.0
            if driver.moving or not driver.history.snapshot.id:
                continue
            target = next(node for node in nodes if node != home)
            driver.move(target)
            node = home
            while node == home:
                if not driver.moving and driver.home and driver.home.node == home:
                    raise FogwalkError(f"the object did not move from {home} to {target}")
                call_s, node = await call()
                slowest_s = max(slowest_s, call_s)
            usual_s = statistics.median(call_s for call_s, _ in before)
            moves.append(Move(time.monotonic() - began, max(0.0, slowest_s - usual_s)))
            step()
    return moves


def figures(size: int, moves: Sequence[Move]) -> dict[str, Any]:
    totals_s, pauses_s = zip(*moves, strict=True)
    return {
        "state_bytes": size,
        "moves": len(moves),
        "move_p50_s": float(np.median(totals_s)),
        **{f"pause_p{p}_s": float(np.percentile(pauses_s, p)) for p in (50, 99)},
    }
