"""The agent's parts, started and stopped together."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from pathlib import Path
from typing import Any, Self

from fogwalk.auction.accounts import Battery, Wallet
from fogwalk.client.calls import Result, check_options
from fogwalk.config import limits, paths, settings
from fogwalk.dispatch import Device, Hardware, Receipt, Task
from fogwalk.dispatch.adverts import Scan
from fogwalk.errors import AgentUnavailable, Cancelled, FogwalkError, ProtocolError
from fogwalk.fleet import credentials
from fogwalk.fleet.revocation import Revocations
from fogwalk.flow.payload import Room
from fogwalk.offload.offloader import Done, Offloader
from fogwalk.runtime import daemon
from fogwalk.runtime.metrics import serve_metrics
from fogwalk.store.learning import Learning
from fogwalk.store.ledger import Ledger
from fogwalk.wire import frames
from fogwalk.wire.bus import AUTHORITY, Bus, Handlers
from fogwalk.workers.pool import Pool
from fogwalk.workers.process import ProcessLauncher
from fogwalk.workers.session import SessionWorkers
from fogwalk.workers.speed import Speed
from fogwalk_agent import battery, status
from fogwalk_agent.scans import Scanner
from fogwalk_agent.settings import AgentSettings

log = logging.getLogger("fogwalk")


class Agent:
    """`async with Agent(policy="agfs") as agent: output = await agent.submit("echo", b"hi")`

    Keywords are settings, and take the place of flags. Given an `AgentSettings`, the agent reads
    no file and no variable.
    """

    def __init__(
        self, given: AgentSettings | None = None, *, state: Path | None = None, **flags: Any
    ) -> None:
        self.settings = given or settings.load(AgentSettings, "agent", flags)
        own = credentials.find(
            "device", self.settings.invite, self.settings.name, settings.host_name()
        )
        self.credentials, self.name = own, own.name
        #: The last few tasks: when each ended, its service, and its receipt or error.
        self.recent: deque[tuple[float, str, Receipt | FogwalkError]] = deque(maxlen=10)
        self.scanner: Scanner | None = None
        self._folder = (state or paths.state()) / own.fleet / own.identity
        self._stack: contextlib.AsyncExitStack | None = None

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            await self._start(stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        stack, self._stack = self._stack, None
        if stack is not None:
            await stack.aclose()

    async def submit(self, service: str, payload: bytes = b"", **options: Any) -> bytes:
        """Run one task and return its output. Cancelling the call cancels the task.

        The options are `cycles`, `urgency`, `deadline_s` and `latest`.
        """
        return (await self.run(self.task(service, payload, **options)))[0]

    async def offload(self, service: str, payload: bytes = b"", **options: Any) -> Result:
        """As `submit`, with a receipt that says where the task ran and where its time went."""
        output, receipt = await self.run(self.task(service, payload, **options))
        return Result(output, receipt.as_dict())

    def status(self) -> dict[str, Any]:
        return status.describe(self)

    def task(
        self,
        service: str,
        payload: bytes,
        *,
        cycles: float | None = None,
        urgency: float = 1.0,
        deadline_s: float | None = None,
        latest: str | None = None,
    ) -> Task:
        check_options(service, cycles, urgency, deadline_s, latest)
        payload = frames.checked_payload(payload)
        task = Task(service, 8 * len(payload), cycles and float(cycles), urgency)
        task.payload, task.latest = payload, latest
        task.deadline_at = time.monotonic() + (deadline_s or self.settings.deadline_s)
        return task

    def start(self, task: Task, done: Done) -> None:
        if self._stack is None:
            raise AgentUnavailable("the agent is not running; use it inside `async with`")

        def note(task: Task, output: bytes, outcome: Receipt | FogwalkError) -> None:
            done(task, output, outcome)
            self.recent.append((time.monotonic(), task.service, outcome))

        self.offloader.submit(task, note)

    async def run(self, task: Task) -> tuple[bytes, Receipt]:
        future: asyncio.Future[tuple[bytes, Receipt]] = asyncio.get_running_loop().create_future()

        def done(task: Task, output: bytes, outcome: Receipt | FogwalkError) -> None:
            if future.done():
                return
            if isinstance(outcome, Receipt):
                future.set_result((output, outcome))
            else:
                future.set_exception(outcome)

        self.start(task, done)
        try:
            return await future
        except asyncio.CancelledError:
            self.offloader.abort(task, Cancelled("the caller cancelled it"))
            raise

    async def _start(self, stack: contextlib.AsyncExitStack) -> None:
        given, own, folder = self.settings, self.credentials, self._folder
        running = f"the agent {own.name} is already running here; use it through fogwalk.Client"
        stack.enter_context(daemon.only_one(folder, f"{running}, or give this one its own name"))
        learning = Learning(folder, given.policy, given.bidder, given.seed)
        stack.callback(learning.save)
        revocations = Revocations(own, folder, lambda: self.offloader.drop_revoked())
        ledger = stack.enter_context(contextlib.closing(Ledger(folder / "ledger.sqlite")))
        totals = ledger.totals().values()
        wallet = Wallet(given.budget, sum(t[1] for t in totals), sum(t[2] for t in totals))
        speed = Speed.of(given.clock_hz, given.core_hz, given.burn_rate)
        hardware = Hardware(
            frozenset(given.services),
            speed.clock_hz,
            given.slots,
            max(given.buffer, given.slots),
            given.power_w,
            given.send_power_w,
        )
        self.pool = Pool(given.services, ProcessLauncher(speed, own.path), reload=given.reload)
        workers = SessionWorkers(self.pool, Room(limits.PENDING_BYTES))
        stack.callback(workers.close)
        device = Device(hardware, wallet, Battery(given.energy_j))
        self.offloader = offloader = Offloader(
            own,
            revocations.serials,
            (learning.policy, learning.bidder),
            device,
            ledger,
            workers=workers,
            scans=given.scan != "none",
            keep_sessions=given.keep_sessions,
            idle_s=given.idle_s,
        )
        stack.callback(offloader.close)
        handlers: Handlers = {
            ("+", "advert"): offloader.hear,
            (AUTHORITY, "revoked"): lambda sender, message: revocations.hear(message),
        }
        loops = [
            self.pool.run,
            learning.run,
            revocations.run,
            lambda: battery.follow(device.battery),
        ]
        if given.scan == "mqtt":
            handlers[own.identity, "scan"] = self._hear_scan
        elif given.scan != "none":
            self.scanner = Scanner(given.scan, given.scan_interval_s, offloader.directory.see)
            loops.append(self.scanner.run)
        self.bus = Bus(own, given.broker, handlers, self._on_broker, None, given.broker_ca)
        await stack.enter_async_context(daemon.background(self.bus.run, *loops))
        if given.metrics:
            stack.enter_context(
                serve_metrics(given.metrics, own.check_reach, lambda: status.metrics(self))
            )

    def _on_broker(self, connected: bool) -> None:
        self.offloader.listen(connected)
        if connected:
            self.bus.publish("ask", b"")

    def _hear_scan(self, sender: str, message: bytes) -> None:
        try:
            self.offloader.directory.see(Scan.decode(message).seen)
        except ProtocolError as error:
            log.warning("ignored a scan: %s", error)
