"""The agent's parts, started and stopped together."""

import contextlib
import logging
import time
from collections.abc import Hashable
from pathlib import Path
from typing import Any, Self

from fogwalk.auction.accounts import Battery, Wallet
from fogwalk.client.awaited import Awaited
from fogwalk.client.calls import Call, Listener
from fogwalk.config import paths, settings
from fogwalk.config.names import NODE_PORT, host_and_port
from fogwalk.dispatch import Device, Hardware, Receipt, Task
from fogwalk.dispatch.adverts import Scan
from fogwalk.dispatch.known import KnownNodes
from fogwalk.errors import AgentUnavailable, Cancelled, FogwalkError, Overloaded, ProtocolError
from fogwalk.fleet import credentials
from fogwalk.fleet.revocation import Revocations
from fogwalk.flow.payload import CHUNK_BYTES, Buffer, Payload, Room
from fogwalk.offload.finder import Finder
from fogwalk.offload.offloader import Caller, Offloader
from fogwalk.runtime import daemon
from fogwalk.runtime.metrics import serve_metrics
from fogwalk.store.learning import Learning
from fogwalk.store.ledger import Ledger
from fogwalk.wire.bus import AUTHORITY, Bus, Handlers
from fogwalk.wire.local import Submit
from fogwalk.workers.pool import Pool
from fogwalk.workers.process import ProcessLauncher
from fogwalk.workers.session import SessionWorkers
from fogwalk.workers.speed import Speed
from fogwalk_agent import battery
from fogwalk_agent.scans import Scanner
from fogwalk_agent.settings import AgentSettings
from fogwalk_agent.status import Status

log = logging.getLogger("fogwalk")


class Agent(Awaited):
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

    def status(self) -> dict[str, Any]:
        return self._status.describe()

    def task(self, asked: Submit, size: int, caller: Caller, application: Hashable) -> Task:
        """The caller adds the payload, and then hands it to `accept`."""
        return Task(
            asked.service,
            8 * size,
            asked.cycles,
            asked.urgency,
            deadline_at=time.monotonic() + (asked.deadline_s or self.settings.deadline_s),
            repeatable=asked.repeatable,
            state_bits=asked.state_bits,
            call=asked.call,
            label=asked.label,
            version=asked.version,
            application=asked.application or application,
            latest=asked.latest,
            home=asked.home,
            object_id=asked.object_id,
            chore=asked.chore,
            owner=caller,
        )

    def accept(self, task: Task) -> None:
        try:
            if self._stack is None:
                raise AgentUnavailable("the agent is not running; use it inside `async with`")
            self.offloader.submit(task)
        except (AgentUnavailable, Overloaded) as error:
            task.owner.failed(error)

    def cancel(self, call: Call) -> None:
        self.offloader.abort(call.key, Cancelled("the caller cancelled it"))

    def more(self, call: Call, amount: int) -> None:
        self.offloader.more(call.key, amount)

    def _begin(self, asked: Submit, parts: list[Buffer], listener: Listener) -> Call:
        call, size = Call(self, listener, writable=bool(asked.call)), sum(map(len, parts))
        task = call.key = self.task(asked, size, _OwnCall(call, asked.receipt), None)
        task.payload = parts[0] if size <= CHUNK_BYTES else lambda: Payload.of(parts, Room(size))
        self.accept(task)
        return call

    async def _start(self, stack: contextlib.AsyncExitStack) -> None:
        given, own, folder = self.settings, self.credentials, self._folder
        running = f"the agent {own.name} is already running here; use it through fogwalk.Client"
        stack.enter_context(daemon.only_one(folder, f"{running}, or give this one its own name"))
        learning = Learning(folder, given.policy, given.bidder, given.seed)
        stack.callback(learning.save)
        revocations = Revocations(own, folder, lambda: finder.on_revocation())
        ledger = Ledger(folder / "ledger.sqlite", budgeted=given.budget is not None)
        stack.callback(ledger.close)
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
        device = Device(hardware, wallet, Battery(given.energy_j), self.pool.versions)
        self.offloader = offloader = Offloader(
            own,
            revocations.serials,
            (learning.policy, learning.bidder),
            device,
            ledger,
            scans=given.scan != "none",
            keep_sessions=given.keep_sessions,
            idle_s=given.idle_s,
        )
        offloader.workers = SessionWorkers(self.pool, offloader.outputs)
        stack.callback(offloader.workers.close)
        stack.push_async_callback(offloader.close)
        addresses = [host_and_port(text, "nodes", NODE_PORT) for text in given.nodes]
        for host, _ in addresses:
            own.check_reach(host, "the node")
        offloader.directory.known = KnownNodes(addresses)
        finder: Finder = Finder(offloader, revocations, folder, offloader.hear)
        stack.callback(finder.save)
        handlers: Handlers = {
            ("+", "advert"): offloader.hear,
            (AUTHORITY, "revoked"): lambda sender, message: revocations.hear(message),
        }
        loops = [
            self.pool.run,
            ledger.run,
            learning.run,
            revocations.run,
            finder.run,
            lambda: battery.follow(device.battery),
        ]
        if given.scan == "mqtt":
            handlers[own.identity, "scan"] = self._hear_scan
        elif given.scan != "none":
            self.scanner = Scanner(given.scan, given.scan_interval_s, offloader.directory.see)
            loops.append(self.scanner.run)
        self.bus = Bus(own, given.broker, handlers, self._on_broker, None, given.broker_ca)
        self._status = Status(given, own, offloader, self.bus, self.pool, self.scanner)
        offloader.why_no_node_is_known = self._status.why_no_node_is_known
        await stack.enter_async_context(daemon.background(self.bus.run, *loops))
        if given.metrics:
            stack.enter_context(serve_metrics(given.metrics, own.check_reach, self._status.metrics))

    def _on_broker(self, connected: bool) -> None:
        self.offloader.listen(connected)
        if connected:
            self.bus.publish("ask", b"")

    def _hear_scan(self, sender: str, message: bytes) -> None:
        try:
            self.offloader.directory.see(Scan.decode(message).seen)
        except ProtocolError as error:
            log.warning("ignored a scan: %s", error)


class _OwnCall:
    """A call from this process, which needs no socket between the offloader and its listener."""

    def __init__(self, call: Call, with_receipt: bool) -> None:
        self._call, self._with_receipt = call, with_receipt
        self.item = call.item

    def output(self, payload: Payload) -> bool:
        self._call.output(payload, payload)
        return True

    def done(self, output: Buffer | Payload, receipt: Receipt) -> None:
        name = output if isinstance(output, Payload) else None
        self._call.done(name, output, receipt.as_dict() if self._with_receipt else None)

    def failed(self, error: FogwalkError) -> None:
        error.receipt = error.receipt and error.receipt.as_dict()
        self._call.failed(error)
