"""Places where a service keeps failing while it works elsewhere.

An error alone does not tell a broken node from bad input. So a place is set aside after a few
errors in a row, and only results from other places count against it. If every place fails, the
input is to blame and those set aside for it are cleared.
"""

from dataclasses import dataclass

from fogwalk.config import limits

#: With one input in ten bad, a sound node fails this many in a row once in a thousand tasks.
_ERRORS = 3
#: A place sits out this many results from elsewhere, and eight times more whenever it fails again.
_FIRST_TURNS, _MOST_TURNS = 4, 2048


@dataclass(slots=True)
class _Record:
    errors: int = 0
    turns: int = 0
    turns_left: int = 0


class Health:
    def __init__(self) -> None:
        #: By service and place, for those whose last task failed.
        self.failing: dict[str, dict[str, _Record]] = {}

    def set_aside(self, service: str) -> frozenset[str]:
        records = self.failing.get(service, {})
        return frozenset(place for place, record in records.items() if record.turns_left)

    def failed(self, service: str, place: str) -> None:
        records = self.failing.setdefault(service, {})
        record = records.setdefault(place, _Record())
        record.errors += 1
        if record.errors >= _ERRORS and not record.turns_left:
            record.turns = record.turns_left = min(8 * record.turns or _FIRST_TURNS, _MOST_TURNS)
        if len(records) > limits.KNOWN_NODES:
            del records[next(iter(records))]

    def served(self, service: str, place: str) -> None:
        if records := self.failing.get(service):
            records.pop(place, None)
            for record in records.values():
                record.turns_left = max(0, record.turns_left - 1)

    def clear_some(self, service: str, places: set[str]) -> None:
        """These are all the places there are, and all are set aside. The least accused go free."""
        records = self.failing[service]
        accused = {place: records[place].turns - records[place].turns_left for place in places}
        for place in places:
            if accused[place] == min(accused.values()):
                del records[place]

    def forget(self, place: str) -> None:
        for records in self.failing.values():
            records.pop(place, None)
