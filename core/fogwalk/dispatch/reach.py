"""The nodes that can take a task now: visible, with room, not silent, and not resting."""

import math
from collections.abc import Iterable

from fogwalk.config import limits
from fogwalk.dispatch.task import Task
from fogwalk.selection.base import Candidate

_FIRST_REST_S = 0.1
#: A full node empties soon; a dead one may not come back.
_LONGEST_REST_S = {True: 0.8, False: 5.0}


class Reach:
    def __init__(self) -> None:
        self.nodes: dict[str, Candidate] = {}
        #: When each resting node may be tried again, and why it rests.
        self.resting: dict[str, tuple[float, str]] = {}
        #: Nodes that owe an acknowledgement, and those of them that have used up our patience.
        self.doubted: set[str] = set()
        self.silent: set[str] = set()
        self._rest_s: dict[str, float] = {}
        #: Those whose last rest came from losing their session, not from a refusal.
        self._lost: set[str] = set()
        #: How many of our tasks each node that has been full is thought to have room for.
        self._room: dict[str, float] = {}
        self._open: dict[tuple[str, str], tuple[Candidate, ...]] = {}

    def replace(self, nodes: Iterable[Candidate]) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.resting = {name: rest for name, rest in self.resting.items() if name in self.nodes}
        self._rest_s = {name: rest for name, rest in self._rest_s.items() if name in self.nodes}
        self._lost &= self.nodes.keys()
        self._room = {name: room for name, room in self._room.items() if name in self.nodes}
        self._open.clear()

    def open_to(self, service: str, version: str = "") -> tuple[Candidate, ...]:
        nodes = self._open.get((service, version))
        if nodes is None:
            nodes = tuple(
                node
                for node in self.nodes.values()
                if service in node.services
                and node.has_version(service, version)
                and node.name not in self.resting
                and node.name not in self.silent
                and node.in_flight < self._window(node)
            )
            if nodes:
                self._open[service, version] = nodes
        return nodes

    def serving(self, task: Task) -> list[Candidate]:
        """The visible nodes that have its code, whether or not they can take it now."""
        service, nodes = task.service, self.nodes.values()
        return [n for n in nodes if service in n.services and n.has_version(service, task.version)]

    def is_sound(self, name: str) -> bool:
        return name in self.nodes and name not in self.doubted

    def is_lost(self, name: str) -> bool:
        return name in self.silent or (name in self.resting and name in self._lost)

    def fall_silent(self, name: str) -> None:
        self.silent.add(name)
        self._open.clear()

    def hear(self, name: str) -> None:
        self.doubted.discard(name)
        if name in self.silent:
            self.silent.remove(name)
            self._open.clear()

    def claim(self, node: Candidate) -> None:
        node.in_flight += 1
        if node.in_flight >= self._window(node):
            self._open.clear()

    def release(self, node: Candidate) -> None:
        if node.in_flight >= self._window(node):
            self._open.clear()
        node.in_flight -= 1

    def found_full(self, node: Candidate) -> None:
        """Other devices share its queue, and uploads that it refuses would crowd out our bids."""
        self._room[node.name] = max(1, node.in_flight)
        self._open.clear()

    def served(self, node: Candidate) -> None:
        """Its room grows by one for each roomful of results, as TCP's window does."""
        self.recovered(node.name)
        if room := self._room.pop(node.name, None):
            if room < node.queue_limit:
                self._room[node.name] = room + 1 / room
            self._open.clear()

    def rest(self, name: str, reason: str, now: float, *, busy: bool) -> None:
        if busy:
            self._lost.discard(name)
        elif name in self.nodes:
            self._lost.add(name)
        if name in self.nodes and name not in self.resting:
            rest_s = min(2 * self._rest_s.get(name, _FIRST_REST_S / 2), _LONGEST_REST_S[busy])
            self._rest_s[name] = rest_s
            self.resting[name] = now + rest_s, reason
            self._open.clear()

    def recovered(self, name: str) -> None:
        self._rest_s.pop(name, None)
        if self.resting.pop(name, None):
            self._open.clear()

    def wake(self, now: float) -> float:
        """End the rests that are over. Returns when the next one ends."""
        for name in [name for name, (until, _) in self.resting.items() if until <= now]:
            del self.resting[name]
            self._open.clear()
        return min((until for until, _ in self.resting.values()), default=math.inf)

    def _window(self, node: Candidate) -> int:
        """More than this at once would be uploaded only to be refused."""
        most = limits.QUEUE_LIMIT if node.forwards else node.queue_limit
        return min(most, int(self._room.get(node.name, most)))
