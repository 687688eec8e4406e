"""What joins a node's market to asyncio: its parent, and what runs a session's tasks."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

from fogwalk.auction.market import Market
from fogwalk.auction.request import Request
from fogwalk.dispatch import Receipt, Task
from fogwalk.errors import Cancelled, FogwalkError
from fogwalk.flow.items import ItemSender
from fogwalk.flow.payload import Buffer, Payload, drop
from fogwalk.offload.offloader import Offloader
from fogwalk.selection import Candidate
from fogwalk.workers.session import SessionWorkers
from fogwalk.workers.worker import Failure

log = logging.getLogger("fogwalk")


class Cancellable(Protocol):
    def cancel(self) -> None: ...


class Device(Protocol):
    """What a session adds to the market's view of it."""

    def item(self, request: Request, item: Buffer | Payload, credit: Callable[[int], None]) -> None:
        """Pass on a generator's item. `credit` is to hear when items have been read."""


class Runner:
    """Runs one session's requests. A `Node` can be given a subclass."""

    def __init__(self, workers: SessionWorkers) -> None:
        self._workers = workers

    def run(self, request: Request, done: Callable[[Any, Receipt | Failure], None]) -> Cancellable:
        """`done` is called later, never from here."""
        items = ItemSender()

        def on_item(item: Buffer | Payload, resume: Callable[[], None]) -> None:
            cast(Device, request.session).item(request, item, items.credit)
            items.sent(len(item), resume)

        return self._workers.run(
            request.service,
            request.payload,
            request.cycles,
            done,
            call=request.call,
            on_item=on_item,
            object_id=request.object_id,
            version=request.version,
        )

    @property
    def holds_objects(self) -> bool:
        return self._workers.holds_objects

    def prepare(self, service: str) -> None:
        self._workers.prepare(service)

    def close(self) -> None:
        self._workers.close()


def start(market: Market, runner: Runner, request: Request) -> None:
    """Run a request that has won a slot, and tell the market how it ends."""

    def done(output: Any, outcome: Receipt | Failure) -> None:
        request.handle = None
        if not isinstance(outcome, Receipt):
            market.failed(request, *outcome, time.monotonic())
            return
        # The worker is busy until a large output has left it.
        in_worker = isinstance(output, Payload)
        market.ran(request, output, outcome, time.monotonic(), keep_slot=in_worker)
        if in_worker:
            output.then(lambda: market.release(request, time.monotonic()))

    request.handle = runner.run(request, done)


class Upward:
    """The market's parent: an offloader, like a device's, that knows one node."""

    def __init__(self, market: Market, offloader: Offloader) -> None:
        self.market, self.offloader = market, offloader
        self.tasks: dict[Request, Task] = {}

    def open_to(self, service: str) -> Sequence[Candidate]:
        return self.offloader.dispatcher.reach.open_to(service)

    def pass_on(self, request: Request, via: tuple[str, ...], cap: int) -> None:
        task = Task.from_request(request, via, cap)
        task.owner = passed = _PassedOn(self, request, task)
        if isinstance(request.payload, Payload):
            task.payload = passed.open
        self.offloader.submit(task)
        if request in self.market.open:
            self.tasks[request] = task

    def take_back(self, request: Request) -> None:
        self.offloader.abort(self.tasks[request], Cancelled())

    def complain(self, why_not: str) -> None:
        log.warning("cannot pass tasks upward: %s", why_not)


class _PassedOn:
    """The caller of a task at the parent. Its payloads stream through this node, both ways."""

    def __init__(self, upward: Upward, request: Request, task: Task) -> None:
        self._upward, self._request, self._task = upward, request, task
        self._input, self._opened = request.payload, False

    def open(self) -> Payload:
        """This node has kept none of the input, so only the device can try a second time."""
        payload: Payload = self._input
        if self._opened:
            payload, error = Payload(payload.size, payload.room), FogwalkError(self._task.reason)
            asyncio.get_running_loop().call_soon(self._upward.offloader.abort, self._task, error)
        self._opened = True
        return payload

    def output(self, payload: Payload) -> bool:
        return False

    def item(self, payload: Buffer | Payload) -> None:
        credit = functools.partial(self._upward.offloader.more, self._task)
        cast(Device, self._request.session).item(self._request, payload, credit)

    def done(self, output: Buffer | Payload, receipt: Receipt) -> None:
        if self._request not in self._upward.market.open:
            drop(output)
        self._return(output, receipt)

    def failed(self, error: FogwalkError) -> None:
        self._return(b"", error)

    def _return(self, output: Buffer | Payload, outcome: Receipt | FogwalkError) -> None:
        self._upward.tasks.pop(self._request, None)
        self._upward.market.returned(self._request, output, outcome)
