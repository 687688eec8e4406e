"""A scenario's events, and its seeded random faults, played on the scenario's clock."""

import asyncio
import contextlib
import heapq
import random
from collections import Counter
from collections.abc import Callable, Iterator

from fogwalk_emulator.testbed.members.line import LineLost
from fogwalk_emulator.testbed.stage import BROKER, Stage
from fogwalk_emulator.testbed.troupe import Troupe
from fogwalk_emulator.world.scenario import EventTable
from fogwalk_emulator.world.world import World

_POLL_S = 0.02


def events(world: World) -> Iterator[EventTable]:
    """In order of time, scaled. A random fault's target is "" until it strikes."""
    scenario = world.scenario

    def drawn() -> Iterator[EventTable]:
        rng, at_s = random.Random(f"{world.seed} faults"), 0.0
        while faults := scenario.faults:
            at_s += rng.expovariate(1 / faults.every_s)
            do = rng.choice(faults.do)
            broker = faults.broker and do in ("kill", "freeze") and rng.random() < 0.25
            for_s = rng.uniform(0.1, 1.9) * faults.for_s
            yield EventTable.model_construct(at_s=at_s, do=do, target=BROKER * broker, for_s=for_s)

    listed = sorted(scenario.events, key=lambda event: event.at_s)
    for event in heapq.merge(listed, drawn(), key=lambda event: event.at_s):
        for_s = event.for_s and event.for_s * scenario.scale
        yield event.model_copy(update={"at_s": event.at_s * scenario.scale, "for_s": for_s})


class Faults:
    def __init__(self, stage: Stage, troupe: Troupe, clock_s: Callable[[], float]) -> None:
        self.counts: Counter[str] = Counter()
        self._stage, self._troupe, self._clock_s = stage, troupe, clock_s
        self._rng = random.Random(f"{stage.world.seed} targets")
        self._struck: set[str] = set()
        self._ending = asyncio.Event()

    async def run(self) -> None:
        """Returns after `end`, once whatever was to be mended is."""
        async with asyncio.TaskGroup() as group:
            for event in events(self._stage.world):
                await self._until(event.at_s)
                if self._ending.is_set():
                    break
                running = sorted(self._troupe.handles.keys() & self._stage.lines.keys())
                free = [
                    n for n in running if n in self._stage.world.nodes and n not in self._struck
                ]
                target = event.target or (self._rng.choice(free) if free else "")
                if target in self._stage.lines and (event.target or free):
                    if event.target in self._struck and event.do != "cut":
                        continue
                    self._struck.add(target)
                    group.create_task(self._strike(event, target))

    def end(self) -> None:
        self._ending.set()

    async def _until(self, at_s: float) -> None:
        while (left_s := at_s - self._clock_s()) > 0 and not self._ending.is_set():
            await asyncio.sleep(min(left_s, _POLL_S))

    async def _strike(self, event: EventTable, target: str) -> None:
        self.counts[f"{event.do} broker" if target == BROKER else event.do] += 1
        await self._apply(event.do, target, mend=False)
        if event.for_s is not None:
            # By the real clock: the scenario's stands still while a period waits for a member.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._ending.wait(), event.for_s)
            await self._apply(event.do, target, mend=True)
        self._struck.discard(target)

    async def _apply(self, do: str, target: str, *, mend: bool) -> None:
        stage = self._stage
        if do == "cut":
            (stage.cut.discard if mend else stage.cut.add)(target)
            await stage.wire()
        elif do.endswith("-worker"):
            signals = {"kill-worker": ("SIGKILL", None), "freeze-worker": ("SIGSTOP", "SIGCONT")}
            if (name := signals[do][mend]) and target in stage.lines:
                with contextlib.suppress(LineLost):
                    await stage.lines[target].call("signal", name=name)
        elif not mend:
            stage.down.add(target)
            if do == "kill":
                await stage.stop(target)
            elif handle := self._troupe.handles.get(target):
                await handle.signal("SIGSTOP")
        else:
            if do == "kill" and stage.needs(target):
                await stage.start(target)
                await stage.wire()
            elif handle := self._troupe.handles.get(target):
                await handle.signal("SIGCONT")
            stage.down.discard(target)
