"""A fog node's parts, started and stopped together."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from fogwalk.auction.accounts import MICRO, Battery
from fogwalk.auction.market import PARENT_POLICY, Market
from fogwalk.config import limits, paths
from fogwalk.config.names import address_text, host_and_port
from fogwalk.config.services import BUILT_IN
from fogwalk.config.settings import host_name
from fogwalk.dispatch import Device, Hardware
from fogwalk.dispatch.adverts import REASON_CHARACTERS, Advert
from fogwalk.errors import BadInput, FogwalkError
from fogwalk.fleet import credentials
from fogwalk.fleet.revocation import Revocations
from fogwalk.flow.payload import Room
from fogwalk.offload.dialer import OPENING_S
from fogwalk.offload.finder import Finder
from fogwalk.offload.offloader import Offloader
from fogwalk.runtime import daemon
from fogwalk.runtime.alarm import Alarm
from fogwalk.runtime.metrics import Metric, serve_metrics
from fogwalk.selection import Candidate
from fogwalk.store.learning import Learning
from fogwalk.store.ledger import Ledger
from fogwalk.wire import frames, messages
from fogwalk.wire.addresses import advertised_host, every_interface, listener
from fogwalk.wire.bus import AUTHORITY, Bus, Handlers
from fogwalk.workers.program.burn import DEFAULT_CYCLES
from fogwalk.workers.session import SessionWorkers
from fogwalk.workers.speed import Speed
from fogwalk_node.advertiser import Advertiser
from fogwalk_node.market import Runner, Upward
from fogwalk_node.pool import NodePool
from fogwalk_node.session import Session
from fogwalk_node.sessions import Sessions
from fogwalk_node.settings import PORT, NodeSettings

log = logging.getLogger("fogwalk")


class Node:
    """`async with Node(settings):` serves until the block ends.

    Each session gets a `runner` of its own, which runs its tasks.
    """

    def __init__(
        self,
        settings: NodeSettings,
        *,
        state: Path | None = None,
        runner: Callable[[SessionWorkers], Runner] = Runner,
    ) -> None:
        self.settings = settings
        own = credentials.find("node", settings.invite, settings.name, host_name())
        self.credentials, self.name = own, own.name
        if settings.parent == own.name:
            raise BadInput(f"parent: {own.name} cannot be its own parent")
        self._folder = (state or paths.state()) / own.fleet / own.identity
        default = every_interface() if own.broker else "0"
        self.host, self.port = host_and_port(settings.listen or default, "listen", PORT)
        own.check_reach(self.host, "listen:")
        if settings.advertise:
            host_and_port(settings.advertise, "advertise", PORT)
        self.speed = Speed.of(
            settings.clock_hz,
            settings.core_hz,
            settings.burn_rate,
            in_containers=settings.workers == "container",
        )
        self._advertiser = Advertiser(self.advert, self._publish)
        services = BUILT_IN | settings.services
        changed = self._advertiser.changed
        self.pool = NodePool(settings, self.speed, own.path, changed)
        speed_hz = settings.speed_hz or self.speed.clock_hz
        listing = Candidate(
            own.name,
            speed_hz,
            min(settings.slots, settings.held),
            queue_limit=settings.held,
            services={
                name: 0.0 if name == "echo" else DEFAULT_CYCLES / speed_hz for name in services
            },
            reserve=settings.reserve,
            power_w=settings.power_w,
            withdrawn=self.pool.withdrawn,
            versions=self.pool.versions,
        )
        self.market = Market(listing, Battery(settings.energy_j), self._market_changed)
        self.parent: Offloader | None = None
        self.room = Room(limits.NODE_BYTES)
        self._alarm = Alarm(self.market.auctioneer)
        self._runner = lambda: runner(SessionWorkers(self.pool, self.room))
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            await self._start(stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def drain(self) -> None:
        """Withdraw the advert, refuse new tasks, and finish those that were accepted."""
        self.market.draining = True
        self.bus.publish("advert", b"")
        log.info("draining %d tasks", len(self.market.open))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.settings.drain_s):
                await self.sessions.drained()

    def advert(self) -> Advert | None:
        market, listing = self.market, self.market.listing
        if market.draining:
            return None
        host, port = self.host, self.port
        if self.settings.advertise:
            host, port = host_and_port(self.settings.advertise, "advertise", port)
        else:
            host = advertised_host(host, self.bus.broker_address)
        served = market.typical_s.keys() - self.pool.withdrawn.keys()
        return Advert(
            protocol=frames.VERSION,
            name=self.name,
            boot=self.sessions.boot,
            host=host,
            port=port,
            bssids=self.settings.bssids,
            services={name: float(f"{market.typical_s[name]:.3g}") for name in sorted(served)},
            speed_hz=listing.speed_hz,
            slots=listing.slots,
            queue=market.auctioneer.queue,
            queue_limit=listing.queue_limit,
            reserve=listing.reserve,
            power_w=listing.power_w,
            forwards=bool(self.parent and self.parent.dispatcher.reach.nodes),
            versions={name: version for name, version in listing.versions.items() if version},
            withdrawn={name: why[:REASON_CHARACTERS] for name, why in listing.withdrawn.items()},
        )

    async def _start(self, stack: contextlib.AsyncExitStack) -> None:
        settings, own, folder = self.settings, self.credentials, self._folder
        running = f"the node {own.name} is already running here; give this one its own --name"
        stack.enter_context(daemon.only_one(folder, running))
        self._revocations = revocations = Revocations(own, folder, self._on_revocation)
        self.ledger = stack.enter_context(contextlib.closing(Ledger(folder / "ledger.sqlite")))
        self.sessions = Sessions(
            self.market, self.room, self._runner, self.ledger, revocations.serials, settings.idle_s
        )
        self.sessions.on_open = self._on_session
        self.sessions.on_revoked = revocations.hear
        handlers: Handlers = {
            ("+", "ask"): lambda sender, message: self._advertiser.asked(),
            (AUTHORITY, "revoked"): lambda sender, message: revocations.hear(message),
        }
        loops = [self.ledger.run, self.pool.run, self._advertiser.run, revocations.run]
        if settings.parent is not None:
            learning = Learning(folder, PARENT_POLICY, settings.bidder, settings.seed)
            device = Device(
                Hardware(send_power_w=settings.send_power_w), battery=self.market.battery
            )
            upward = stack.enter_context(contextlib.closing(Ledger(folder / "upward.sqlite")))
            self.parent = parent = Offloader(
                own,
                revocations.serials,
                (learning.policy, learning.bidder),
                device,
                upward,
            )
            self.market.parent = Upward(self.market, parent)
            if settings.parent_address:
                address = host_and_port(settings.parent_address, "parent_address", PORT)
                parent.directory.addresses[settings.parent] = address
            handlers[f"node.{settings.parent}", "advert"] = self._hear_parent
            self._finder = Finder(parent, revocations, folder, self._hear_parent)
            loops += [learning.run, upward.run, self._finder.run]
            stack.callback(self._finder.save)
            stack.callback(learning.save)
            stack.push_async_callback(parent.close)
        self.bus = Bus(
            own, settings.broker, handlers, self._on_broker, "advert", settings.broker_ca
        )
        server = await self._listen()
        self.port = server.sockets[0].getsockname()[1]
        await stack.enter_async_context(daemon.background(self.bus.run, *loops))
        stack.push_async_callback(self.bus.say_last, "advert", b"")
        stack.callback(self._alarm.stop)
        stack.push_async_callback(self.sessions.close)
        stack.callback(self.sessions.send_all, messages.Advert(b""))
        stack.callback(server.close)
        if settings.metrics:
            stack.enter_context(serve_metrics(settings.metrics, own.check_reach, self._metrics))
        log.info("the node %s serves %s", own.name, ", ".join(self.pool.services))

    async def _listen(self) -> asyncio.Server:
        try:
            return await asyncio.get_running_loop().create_server(
                self.sessions.connection,
                sock=listener(self.host, self.port),
                ssl=self.credentials.server_context(),
                ssl_handshake_timeout=OPENING_S,
                ssl_shutdown_timeout=1,
            )
        except OSError as error:
            where = address_text(self.host, self.port)
            raise FogwalkError(f"cannot listen on {where}; set --listen ({error})") from None

    def _market_changed(self) -> None:
        self._alarm.check()
        self._advertiser.changed()

    def _hear_parent(self, sender: str, advert: bytes) -> None:
        if self.parent is not None and sender == f"node.{self.settings.parent}":
            self.parent.hear(sender, advert)
            self._advertiser.changed()

    def _publish(self, advert: bytes, only_load: bool) -> None:
        """Sessions are spared the frequent news of the queue while the broker carries it."""
        self.bus.publish("advert", advert)
        if advert and not (only_load and self.bus.connected):
            self.sessions.send_all(messages.Advert(advert))

    def _on_session(self, session: Session) -> None:
        if self._revocations.signed:
            session.send(messages.Revoked(self._revocations.signed))
        if advert := self.advert():
            session.send(messages.Advert(advert.encode()))

    def _on_broker(self, connected: bool) -> None:
        # Without the broker, sessions must undo the will that it may have sent.
        self._advertiser.asked()
        if self.parent is not None:
            self.parent.listen(connected)
            self.bus.publish("ask", b"")

    def _on_revocation(self) -> None:
        self.sessions.drop_revoked()
        for session in self.sessions.open.values():
            session.send(messages.Revoked(self._revocations.signed))
        if self.parent is not None:
            self._finder.on_revocation()

    def _metrics(self) -> Iterator[Metric]:
        auctioneer = self.market.auctioneer
        yield "node_queue", "Tasks running or waiting.", {(): auctioneer.queue}
        yield "node_sessions", "Open sessions.", {(): len(self.sessions.open)}
        ready = {(("service", name),): len(each.ready) for name, each in self.pool.stocks.items()}
        yield "node_ready_workers", "Workers in the pool.", ready
        counts = auctioneer.counts
        yield "node_offered_total", "Tasks offered.", {(): counts.offered}
        yield "node_blocked_total", "Tasks turned away.", {(): counts.blocked}
        yield "node_served_total", "Tasks served.", {(): counts.served}
        yield "node_response_seconds_total", "Time from offer to end.", {(): counts.response_s}
        yield "node_service_seconds_total", "Time in a slot.", {(): counts.service_s}
        earned = sum(amount for _, amount, _ in self.ledger.totals().values())
        yield "node_earned_total", "Settled charges.", {(): earned / MICRO}
