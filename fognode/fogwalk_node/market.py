"""What joins a node's market to asyncio: its parent, and what runs a session's tasks."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from fogwalk.auction.market import Market
from fogwalk.auction.request import Request
from fogwalk.dispatch import Receipt, Task
from fogwalk.errors import Cancelled, FogwalkError
from fogwalk.offload.offloader import Offloader
from fogwalk.selection import Candidate
from fogwalk.workers.session import SessionWorkers, gathered
from fogwalk.workers.worker import Failure

log = logging.getLogger("fogwalk")


class Cancellable(Protocol):
    def cancel(self) -> None: ...


class Runner:
    """Runs one session's requests. A `Node` can be given a subclass."""

    def __init__(self, workers: SessionWorkers) -> None:
        self._workers = workers

    def run(self, request: Request, done: Callable[[Any, Receipt | Failure], None]) -> Cancellable:
        """`done` is called later, never from here."""
        return self._workers.run(request.service, request.payload, request.cycles, gathered(done))

    def close(self) -> None:
        self._workers.close()


def start(market: Market, runner: Runner, request: Request) -> None:
    """Run a request that has won a slot, and tell the market how it ends."""

    def done(output: Any, outcome: Receipt | Failure) -> None:
        request.handle = None
        if isinstance(outcome, Receipt):
            market.ran(request, output, outcome, time.monotonic())
        else:
            market.failed(request, *outcome, time.monotonic())

    request.handle = runner.run(request, done)


class Upward:
    """The market's parent: an offloader, like a device's, that knows one node."""

    def __init__(self, market: Market, offloader: Offloader) -> None:
        self._market, self._offloader = market, offloader
        self._tasks: dict[Request, Task] = {}

    def open_to(self, service: str) -> Sequence[Candidate]:
        return self._offloader.dispatcher.reach.open_to(service)

    def pass_on(self, request: Request, via: tuple[str, ...], cap: int) -> None:
        def done(task: Task, output: Any, outcome: Receipt | FogwalkError) -> None:
            self._tasks.pop(request, None)
            self._market.returned(request, output, outcome)

        task = Task.from_request(request, via, cap)
        self._offloader.submit(task, done)
        if request in self._market.open:
            self._tasks[request] = task

    def take_back(self, request: Request) -> None:
        self._offloader.abort(self._tasks[request], Cancelled())

    def complain(self, why_not: str) -> None:
        log.warning("cannot pass tasks upward: %s", why_not)
