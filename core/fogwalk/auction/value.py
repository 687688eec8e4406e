"""fogwalk's own bidder: it bids what a slot now is worth to the task.

A credit is one second of delay at urgency 1, so delay, energy and price add up to one cost. No
constant here is a time, which is why nothing needs tuning to the size of the tasks.

The tuned constants come from `crowd` on seeds 1000 to 1002, at its own load and at twice that.
"""

import math
import random
from typing import Any

from fogwalk.auction.base import Bidder, Sale, Situation, check_number

#: Forecasts follow about the last 30 sales. With 10, noise cost 1% of the weighted delay.
_FADE = 0.97
#: A price covers only the rivals already waiting, not those who come while the task runs.
#: Counting it twice gives the least weighted delay, for a little more of the device's energy.
_TOLL = 2.0
#: A task that waits on the device holds up later ones too. Counting that wait three times
#: gives the shortest tail at twice the load, and changes little at the usual load.
_LOCAL_WAIT = 3.0
#: The share of its local costs that a device will risk to see whether a node has got better.
#: Not tuned: it is small enough to go unnoticed.
_CURIOSITY = 0.02
#: A task of urgency 1 offers at most a thousandth of the funds, over and above the reserve price.
#: Not tuned: the bidder cannot know how long a budget must last.
_PACE = 1000.0
#: Bounds the state at about 100 kB.
_FORECASTS = 1024

#: The node, how its queue looked, and the bid to the nearest power of two.
_Key = tuple[str, str, int]
#: Faded sums: of waits, of the waits that the model gave, of prices over the reserve, of sales.
_Sums = tuple[float, float, float, float]


class Value(Bidder):
    def __init__(self, rng: random.Random, energy_weight: float = 0.05, firm: bool = True) -> None:
        """With `firm` off, a task that loses a round may turn to the device after all."""
        super().__init__(rng)
        self.energy_weight = check_number("energy_weight", energy_weight)
        if not isinstance(firm, bool):
            raise ValueError(f"firm is {firm!r}, not true or false")
        self.firm = firm
        self._sums: dict[_Key, _Sums] = {}
        self._credit = 0.0

    def bid(self, situation: Situation) -> float | None:
        node, urgency = situation.node, situation.task.urgency
        paced = situation.funds * urgency / (urgency + _PACE) / situation.node_j
        premium = min(self._worth(situation), paced)
        if not situation.rounds_lost:
            situation.memo = _outlook(situation, premium)
        if situation.can_run_locally and self._better_here(situation, premium):
            return None
        # Any later slot would cost the reserve price too.
        return node.reserve + premium

    def learn(self, situation: Situation, sale: Sale) -> None:
        key, model = situation.memo
        waits, models, premiums, sales = self._sums.pop(key, _prior(key, model))
        self._sums[key] = (
            _FADE * waits + sale.wait_s,
            _FADE * models + model,
            _FADE * premiums + max(0.0, sale.price - situation.node.reserve),
            _FADE * sales + 1,
        )
        if len(self._sums) > _FORECASTS:
            del self._sums[next(iter(self._sums))]

    def state(self) -> Any:
        return [[*key, *sums] for key, sums in self._sums.items()]

    def restore(self, state: Any) -> None:
        found = {}
        for name, look, rank, waits, models, premiums, sales in state[-_FORECASTS:]:
            sums = waits, models, premiums, sales
            if not (all(0 <= each < math.inf for each in sums) and models and sales):
                raise ValueError(f"the forecast for {name!r} is damaged")
            found[str(name), str(look), int(rank)] = sums
        self._sums = found

    def _worth(self, situation: Situation) -> float:
        """Urgency times the seconds saved, plus the joules saved, per joule of the node's."""
        node, task = situation.node, situation.task
        if not situation.installed:
            # The slot would not be free again for about one run. Per joule, the run's length
            # cancels out, so such tasks go by urgency and then in order of arrival.
            return task.urgency / node.power_w
        # The node's lead over the device, and the turn that a loser waits for the next slot.
        saved_s = max(0.0, situation.local_s - situation.remote_s)
        saved_s += node.services[task.service] / node.slots
        saved_j = max(0.0, situation.local_j - situation.send_j)
        worth = (task.urgency * saved_s + self.energy_weight * saved_j) / situation.node_j
        # Tasks of much the same worth bid the same, and so go in order of arrival. Ranked finely,
        # the last of them would wait for as long as a busy node allows.
        return worth and 2 ** (math.frexp(worth * node.power_w)[1] - 0.5) / node.power_w

    def _better_here(self, situation: Situation, premium: float) -> bool:
        urgency, weight = situation.task.urgency, self.energy_weight
        here = urgency * (_LOCAL_WAIT * situation.local_wait_s + situation.local_s)
        here += weight * situation.local_j
        key, model = situation.memo
        waits, models, premiums, sales = self._sums.get(key) or _prior(key, model)
        wait_s = model * waits / models
        price = situation.node.reserve + _TOLL * min(premiums / sales, premium)
        there = urgency * situation.remote_s + price * situation.node_j
        if situation.rounds_lost:
            # The upload is spent, and a wait that has outrun its forecast is likely to go on.
            return here < there + urgency * max(wait_s, situation.now - situation.since)
        there += urgency * (situation.send_s + wait_s) + weight * situation.send_j
        if there - here <= self._credit:
            self._credit -= max(0.0, there - here)
            return False
        self._credit += _CURIOSITY * here
        return True


def _outlook(situation: Situation, premium: float) -> tuple[_Key, float]:
    """Which forecast applies, and what its ratio multiplies.

    In a queue, that is the wait by the M/M/c model, which a high bid shortens and a low one
    stretches. Elsewhere the model knows nothing, and the ratio is the mean wait itself.
    """
    node, rank = situation.node, math.frexp(premium)[1]
    if node.forwards and node.queue + node.in_flight >= node.queue_limit:
        return (node.name, "full", rank), 1.0
    if wait_s := situation.queue_wait_s:
        return (node.name, "queued", rank), wait_s
    return (node.name, "free", rank), 1.0


def _prior(key: _Key, model: float) -> _Sums:
    """One imagined sale, at the reserve price, that went as the model says."""
    return (model if key[1] == "queued" else 0.0), model, 0.0, 1.0
