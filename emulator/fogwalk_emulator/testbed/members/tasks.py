"""What a device sends for each of a scenario's tasks, and whether what comes back is right."""

import random
import time
from collections.abc import Sequence
from pathlib import Path

from fogwalk.errors import BadInput, FogwalkError
from fogwalk.workers.program.burn import is_burnt
from fogwalk_emulator.world.workload import Arrival, Kind

#: What stands in for `burn`, which has no output or state to speak of.
OWN_SERVICES = {
    "burn-sized": "fogwalk_emulator.testbed.members.work:sized",
    "burn-stateful": "fogwalk_emulator.testbed.members.work:Stateful",
}
#: Checking a `burn` costs as much as running it. So only a small one is checked at once, and of
#: the others a sample, after the run.
_SMALL_ROUNDS, _SAMPLE = 1000, 200


def service_of(kind: Kind) -> str:
    if kind.service != "burn" or not (kind.state_bits or kind.output_bits):
        return kind.service
    return "burn-stateful" if kind.state_bits else "burn-sized"


class Tasks:
    def __init__(self, kinds: Sequence[Kind], seed: int, rounds_per_cycle: float) -> None:
        self._kinds, self._rounds_per_cycle = kinds, rounds_per_cycle
        self._rng = random.Random(seed)
        self._filler = self._rng.randbytes(max(kind.input_bits for kind in kinds) // 8)
        self._files = [[_found(Path(path)) for path, _ in kind.files] for kind in kinds]
        self._sample: list[tuple[Arrival, str, bytes]] = []
        self._unchecked = 0

    def input(self, arrival: Arrival) -> bytes:
        """No two generated inputs are the same, so no result can pass for another's."""
        head, kind = b"%d " % arrival.number, self._kinds[arrival.kind]
        size = arrival.input_bits // 8
        if service_of(kind) in OWN_SERVICES:
            head += b"%d %d " % (self._rounds(arrival), arrival.output_bits // 8)
            size = max(size, len(head))
        elif kind.files:
            return self._files[arrival.kind][arrival.file].read_bytes()
        return (head + self._filler)[:size]

    def seems_right(self, arrival: Arrival, payload: bytes, output: bytes, node: str) -> bool:
        service = self._kinds[arrival.kind].service
        if service != "burn":
            return service != "echo" or output == payload
        burnt, due = output.rstrip(b" "), self._rounds(arrival)
        rounds = burnt.partition(b" ")[0]
        if not rounds.isdigit() or abs(int(rounds) - due) > 1 + due / 100:
            return False
        if due <= _SMALL_ROUNDS:
            return is_burnt(payload, burnt)
        # Every result has the same chance to be in the sample, at any place in it.
        self._unchecked += 1
        self._sample.insert(self._rng.randrange(self._unchecked), (arrival, node, burnt))
        del self._sample[_SAMPLE:]
        return True

    def check_sample(self, budget_s: float) -> int:
        """Do some of the work again, at least one task's. Returns how many were checked."""
        until, checked = time.monotonic() + budget_s, 0
        for arrival, node, burnt in self._sample:
            if not is_burnt(self.input(arrival), burnt):
                raise FogwalkError(f"{node} gave a wrong result for task {arrival.number}")
            checked += 1
            if time.monotonic() > until:
                break
        return checked

    def _rounds(self, arrival: Arrival) -> int:
        return int(arrival.cycles * self._rounds_per_cycle)


def _found(path: Path) -> Path:
    """An external device has its own copy."""
    for place in (path, Path(path.name)):
        if place.is_file():
            return place
    raise BadInput(f"copy the emulator's {path.name} into {Path.cwd()}")
