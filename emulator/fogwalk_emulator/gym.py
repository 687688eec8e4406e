"""Gymnasium environments over any scenario: `gymnasium.make("fogwalk_emulator.gym:fogwalk/...")`.

An episode is one simulated run, and a step is one decision of one device. The simulator runs in a
greenlet, which pauses inside the policy or bidder until the next action comes.
"""

import random
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

try:
    import gymnasium
    from greenlet import getcurrent, greenlet
except ImportError as error:
    raise ImportError("the environments need the rl extra: pip install 'fogwalk[rl]'") from error

from fogwalk.auction import Bidder, Situation
from fogwalk.auction import observation as bidding
from fogwalk.errors import BadInput, suggest
from fogwalk.selection import Candidate, Feedback, Policy, Task
from fogwalk.selection import observation as selecting
from fogwalk_emulator.commands.simulate import keyword_variants
from fogwalk_emulator.results import Case, Row, Tally
from fogwalk_emulator.results.recording import open_world
from fogwalk_emulator.simulator import run_case
from fogwalk_emulator.simulator.checks import check
from fogwalk_emulator.simulator.measured import Measured, read_calibration
from fogwalk_emulator.world.world import World

Observation = NDArray[np.float32]
#: It shows an observation, and returns the action that answers it.
Ask = Callable[[list[float]], Any]
#: No real value comes near it, but the checker wants bounds that are finite.
_BOUND = 1e15
_NOT_FOR_EPISODES = {"runs", "seed", "out", "report", "json", "processes", "cluster", "replay"}


class _Env(gymnasium.Env[Observation, Any]):
    def __init__(
        self, scenario: str, device: str | None, shape: tuple[int, ...], options: dict[str, Any]
    ) -> None:
        for name in _NOT_FOR_EPISODES & options.keys():
            raise BadInput(f"an environment has no option {name!r}; reset(seed=) picks each run")
        variant, *others = keyword_variants(scenario, options)
        if others:
            keys = ", ".join(variant.settings)
            raise BadInput(f"{scenario} is a sweep; give one value for {keys} with set=")
        self._first = open_world(variant.scenario)
        calibration = options.get("calibrate")
        self._measured = read_calibration(Path(calibration)) if calibration else Measured()
        check(self._first, self._measured)
        self._device = device or next(iter(self._first.devices))
        if self._device not in self._first.devices:
            raise BadInput(f"no device {device!r}; {suggest(self._device, self._first.devices)}")
        self.observation_space = gymnasium.spaces.Box(-_BOUND, _BOUND, shape, np.float32)
        self._shape, self._shown = shape, 0
        self._run: greenlet | None = None
        self._tally, self._cost_s = Tally(), 0.0

    def _deciders(self, ask: Ask) -> tuple[Policy | None, Bidder | None]:
        raise NotImplementedError

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """A seed gives the world of `fogwalk simulate --seed` with that number."""
        super().reset(seed=seed)
        self.close()
        scenario = self._first.scenario
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        world = World(scenario, self._first.sources, seed - scenario.seed)
        own = {self._device: self._deciders(lambda cells: self._caller.switch(cells))}
        case = Case(scenario.policies[0], scenario.bidders[0])
        self._tally, self._cost_s = Tally(), 0.0
        self._run = greenlet(lambda _: run_case(world, case, self._ended, self._measured, own))
        observation = self._resume(None)
        if self._run.dead:
            raise BadInput(f"{self._device} never has this decision to make in {scenario.name}")
        return observation, {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._run is None or self._run.dead:
            raise gymnasium.error.ResetNeeded("the episode is over; call reset()")
        observation = self._resume(self._read(action))
        reward, self._cost_s, ended = -self._cost_s, 0.0, self._run.dead
        return observation, reward, ended, False, self._figures() if ended else {}

    def close(self) -> None:
        if self._run:
            self._run.parent = getcurrent()
            self._run.throw()

    def _read(self, action: Any) -> float:
        raise NotImplementedError

    def _resume(self, action: float | None) -> Observation:
        assert self._run is not None
        self._run.parent = self._caller = getcurrent()
        cells = self._run.switch(action)
        observation = np.zeros(self._shape, np.float32)
        self._shown = 0 if self._run.dead else len(cells)
        if self._shown:
            # NumPy takes nearly three times as long to read a list.
            struct.pack_into(f"{self._shown}f", observation.data, 0, *cells)
        return observation

    def _ended(self, row: Row) -> None:
        if row.device == self._device:
            self._cost_s += row.urgency * row.counted_s
            self._tally.add((row,))

    def _figures(self) -> dict[str, Any]:
        figures = self._tally.figures()
        keys = "tasks", "missed_ratio", "mean_delay_s", "p95_delay_s", "weighted_delay_s"
        return {key: figures[key] for key in keys}


class _AskingPolicy(Policy):
    def __init__(self, ask: Ask, most: int) -> None:
        super().__init__(random.Random(0))
        self._ask, self._most, self._observer = ask, most, selecting.Observer()

    def choose(self, nodes: Sequence[Candidate], task: Task, now: float) -> Candidate:
        nodes = selecting.shortlist(nodes, self._most)
        row: int = self._ask(self._observer.table(nodes, task, now))
        return nodes[row % len(nodes)]

    def learn(self, feedback: Feedback) -> None:
        self._observer.learn(feedback)


class SelectEnv(_Env):
    """The action is a row of the table. One past the visible nodes wraps round to the first."""

    def __init__(
        self, scenario: str = "walk", device: str | None = None, rows: int = 32, **options: Any
    ) -> None:
        if rows < 1:
            raise BadInput(f"rows is {rows}; the table needs at least 1")
        super().__init__(scenario, device, (rows, len(selecting.COLUMNS)), options)
        self.action_space = gymnasium.spaces.Discrete(rows)

    def action_masks(self) -> NDArray[np.bool_]:
        """Which rows hold a node."""
        return np.arange(self._shape[0]) < self._shown // self._shape[1]

    def _deciders(self, ask: Ask) -> tuple[Policy, None]:
        return _AskingPolicy(ask, self._shape[0]), None

    def _read(self, action: Any) -> int:
        if not 0 <= (row := int(action)) < self._shape[0]:
            raise BadInput(f"the action {action!r} is not a row from 0 to {self._shape[0] - 1}")
        return row


class _AskingBidder(Bidder):
    def __init__(self, ask: Ask) -> None:
        super().__init__(random.Random(0))
        self._ask = ask

    def bid(self, situation: Situation) -> float | None:
        return bidding.bid_of(self._ask(bidding.observe(situation)))


class BidEnv(_Env):
    """The action is one number from -1 to 1, as `bid_of` reads it."""

    def __init__(self, scenario: str = "crowd", device: str | None = None, **options: Any) -> None:
        super().__init__(scenario, device, (len(bidding.COLUMNS),), options)
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def _deciders(self, ask: Ask) -> tuple[None, Bidder]:
        return None, _AskingBidder(ask)

    def _read(self, action: Any) -> float:
        if np.size(action) != 1 or np.isnan(action).any():
            raise BadInput(f"the action {action!r} is not one number from -1 to 1")
        return float(np.asarray(action).item())


gymnasium.register("fogwalk/Select-v0", f"{__name__}:SelectEnv")
gymnasium.register("fogwalk/Bid-v0", f"{__name__}:BidEnv")
