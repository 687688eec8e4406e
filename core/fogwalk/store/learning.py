"""A policy and a bidder with what they learned in earlier runs."""

import asyncio
import hashlib
import random
from pathlib import Path
from typing import Any, TypeVar

from fogwalk.auction import BIDDERS, Bidder
from fogwalk.config import plugins
from fogwalk.errors import BadInput
from fogwalk.selection import POLICIES, Policy
from fogwalk.selection.rules import Oracle
from fogwalk.store.state import StateFile

SAVE_EVERY_S = 30.0
T = TypeVar("T", Policy, Bidder)


def check_live(policy: Policy) -> None:
    if isinstance(policy, Oracle):
        raise BadInput("the oracle knows what no real device can; use it with `fogwalk simulate`")


class Learning:
    """Each class has its own file, so trying another forgets nothing."""

    def __init__(self, folder: Path, policy: str, bidder: str, seed: int | None) -> None:
        self._folder = folder
        self._files: list[tuple[StateFile, Policy | Bidder]] = []
        self.policy = self._restored(POLICIES, policy, seed)
        self.bidder = self._restored(BIDDERS, bidder, None if seed is None else seed + 1)
        check_live(self.policy)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(SAVE_EVERY_S)
            for file, state in self._states():
                await asyncio.to_thread(file.save, state)

    def save(self) -> None:
        for file, state in self._states():
            file.save(state)

    def _states(self) -> list[tuple[StateFile, dict[str, Any]]]:
        states = [(file, learner.state()) for file, learner in self._files]
        return [(file, {"state": state}) for file, state in states if state is not None]

    def _restored(self, registry: plugins.Registry[T], spec: str, seed: int | None) -> T:
        name = plugins.split(plugins.label(spec))[0]
        if name not in registry.built_in:
            name = f"{name.rpartition(':')[2]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        file = StateFile(self._folder / f"{registry.kind}-{name}.json")
        learner = registry.make(spec, random.Random(seed))
        if not file.load(lambda saved: learner.restore(saved["state"])):
            learner = registry.make(spec, random.Random(seed))
        self._files.append((file, learner))
        return learner
