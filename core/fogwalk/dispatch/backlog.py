"""Tasks in order: by a time at which each is due, or in lanes while they wait for a place."""

import heapq
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sized

from fogwalk.dispatch.task import State, Task

_Heap = list[tuple[float, int, Task]]


class Timetable:
    def __init__(self, tasks: Sized) -> None:
        self._tasks = tasks
        self._heap: _Heap = []

    @property
    def next_at(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def add(self, task: Task, due_at: float) -> None:
        _push(self._heap, due_at, task, len(self._tasks))

    def due(self, now: float) -> Iterator[Task]:
        heap = self._heap
        while heap and (heap[0][0] <= now or heap[0][2].state is State.ENDED):
            task = heapq.heappop(heap)[2]
            if task.state is not State.ENDED:
                yield task


class Backlog:
    """The tasks of a lane can go to the same places, so if its first must wait, all must."""

    def __init__(self, tasks: Sized) -> None:
        self._tasks = tasks
        self.lanes: dict[Hashable, _Heap] = {}

    def add(self, task: Task) -> None:
        stream = task.latest is not None and (task.application, task.latest)
        lane = self.lanes.setdefault((task.service, task.version, task.home, stream), [])
        _push(lane, -task.urgency, task, len(self._tasks))

    def drain(self, place: Callable[[Task, float], bool], now: float) -> None:
        """Offer the tasks to `place`, most urgent first, until it has declined one of each lane.

        Lanes of equal urgency take turns, so a long batch cannot shut out a stream or a service.
        """
        lanes, turns = self.lanes, itertools.count()
        heads = [(lane[0][0], next(turns), key) for key, lane in lanes.items()]
        heapq.heapify(heads)
        while heads:
            _, turn, key = heapq.heappop(heads)
            lane = lanes[key]
            task = lane[0][2]
            if task.state is State.WAITING and task.deadline_at > now:
                if not place(task, now):
                    continue
                lanes[key], turn = lanes.pop(key), next(turns)
            heapq.heappop(lane)
            if lane:
                heapq.heappush(heads, (lane[0][0], turn, key))
            else:
                del lanes[key]


def _push(heap: _Heap, key: float, task: Task, unfinished: int) -> None:
    """Tasks that have ended are left in a heap until they outnumber the others."""
    if len(heap) > 2 * unfinished + 64:
        heap[:] = sorted(entry for entry in heap if entry[2].state is not State.ENDED)
    heapq.heappush(heap, (key, task.turn, task))
