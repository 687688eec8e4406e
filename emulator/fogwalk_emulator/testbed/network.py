"""One run's network: its broker, its members and their settings, its links and its scans."""

import asyncio
import contextlib
import hashlib
from collections.abc import Coroutine, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fogwalk.auction import BIDDERS
from fogwalk.config import plugins
from fogwalk.config.names import check_bssid
from fogwalk.errors import BadInput, FogwalkError
from fogwalk.fleet.credentials import is_loopback
from fogwalk.runtime import daemon
from fogwalk.selection import POLICIES
from fogwalk.wire.bus import Bus
from fogwalk.wire.messages import Scan, Seen
from fogwalk_emulator.links import Address, Links, Pair, Route
from fogwalk_emulator.links.relay import Relay
from fogwalk_emulator.results import Case
from fogwalk_emulator.testbed.launcher import Emit, Launcher
from fogwalk_emulator.testbed.members.line import Line, LineLost
from fogwalk_emulator.testbed.plan import Plan
from fogwalk_emulator.world import roles
from fogwalk_emulator.world.scenario import DeviceTable, NodeTable
from fogwalk_emulator.world.world import World

BROKER = "broker"
_SCAN_AGAIN_S, _SCAN_TRIES = 0.25, 120
T = TypeVar("T")


class Network:
    def __init__(
        self,
        plan: Plan,
        launcher: Launcher,
        links: Links,
        settings: "Settings",
        state: Path,
        emit: Emit,
    ) -> None:
        self.world = settings.world
        self.period = 0
        #: The members that are running, and the nodes whose links are cut.
        self.lines: dict[str, Line] = {}
        self.cut: set[str] = set()
        #: Members that an event has killed or frozen, or that dropped out.
        self.down: set[str] = set()
        self._plan, self._launcher, self._links, self._settings = plan, launcher, links, settings
        self._state, self._emit = state, emit
        self._listening: dict[str, Address] = {}
        self._near: dict[str, str] = {}
        self._entries: dict[Pair, Address] = {}
        self._wanted: set[str] = set()
        self._wiring = asyncio.Lock()
        self._broker_port = 0
        self._front: Relay | None = None

    async def open(self, stack: contextlib.AsyncExitStack) -> None:
        stack.push_async_callback(self._close)
        await self.start(BROKER)
        url = f"mqtt://127.0.0.1:{self._broker_port}"
        if self._plan.backend == "compose":
            url = f"mqtt://{BROKER}:{self._broker_port}"
        elif not is_loopback(self._launcher.host):
            tls = self._launcher.credentials("broker", "front").server_context()
            self._front = await Relay(("127.0.0.1", self._broker_port)).listen(
                self._launcher.host, tls
            )
            stack.callback(self._front.close)
        self._url = url
        self._bus = Bus(self._launcher.credentials("emulator", "hub"), url, {}, lambda up: None)
        await stack.enter_async_context(daemon.background(self._bus.run))
        await together(self.start(name) for name in self.world.devices)

    async def start(self, name: str) -> None:
        world = self.world
        role = "node" if name in world.nodes else "device" if name in world.devices else BROKER
        with self.unless_dropped(name):
            line = await self._launcher.connect(role, name)
            if line is None:
                raise LineLost(f"{name} is still away")
            self._near[name] = line.near
            state = str(self._state) if name in self._launcher.handles else None
            port = await line.call("start", state=state, **await self._settings_for(name, line))
            if role == BROKER:
                self._broker_port = port
            elif role == "node":
                self._listening[name] = line.far, port
            self.lines[name] = line

    async def stop(self, name: str) -> None:
        self.lines.pop(name, None)
        await self._launcher.release(name)

    async def start_nodes(self, period: int) -> None:
        """Run the nodes that this period needs, parents first, and no others."""
        world = self.world
        wanted = self._wanted = set(world.nodes if world.scenario.nodes else world.periods[period])
        gone = self._listening.keys() - wanted
        await together(self.stop(name) for name in gone)
        for name in gone:
            del self._listening[name]
        missing = wanted - self._listening.keys() - self.down
        while missing:
            ready = {name for name in missing if world.nodes[name].parent not in missing}
            await together(self.start(name) for name in sorted(ready))
            missing -= ready

    def needs(self, name: str) -> bool:
        return name == BROKER or name in self._wanted

    async def enter(self, period: int) -> None:
        """Reshape the links, and wait until every device has seen the change."""
        self.period = period
        await self.wire()
        await together(self._scan(name) for name in self.world.devices if name in self.lines)

    async def wire(self) -> None:
        world, period = self.world, self.period
        pairs = [(name, node) for name in world.devices for node in world.visible(period, name)]
        pairs += [(name, table.parent) for name, table in world.nodes.items() if table.parent]
        async with self._wiring:
            links = {node: world.link(node, period) for node in {node for _, node in pairs}}
            self._entries = await self._links.apply(
                {
                    (name, node): Route(
                        None if node in self.cut else links[node],
                        self._listening[node],
                        self._near[name],
                    )
                    for name, node in pairs
                    if node in self._listening and name in self._near
                }
            )

    @contextlib.contextmanager
    def unless_dropped(self, name: str) -> Iterator[None]:
        """An external member may drop out. Any other that does has failed the run."""
        try:
            yield
        except LineLost:
            table = self.world.members.get(name)
            if table is None or not table.external:
                raise
            self.lines.pop(name, None)
            self.down.add(name)
            self._launcher.drop(name)
            case, run = self._settings.case.labelled, self.world.run
            self._emit("dropped", name=name, case=case, run=run, period=self.period)

    async def _scan(self, device: str) -> None:
        world = self.world
        names = [n for n in world.visible(self.period, device) if (device, n) in self._entries]
        seen = [
            Seen(
                bssid=_bssid(name),
                rssi_dbm=world.rssi_dbm(name, self.period),
                host=self._entries[device, name][0],
                port=self._entries[device, name][1],
            )
            for name in names
        ]
        with self.unless_dropped(device):
            for _ in range(_SCAN_TRIES):
                self._bus.publish("scan", Scan(seen=seen).encode(), f"device.{device}")
                self.check_nodes()
                needed = [name for name in names if name not in self.down]
                sight = {"needed": needed, "allowed": names, "timeout_s": _SCAN_AGAIN_S}
                if await self.lines[device].call("see", **sight) or BROKER in self.down:
                    return
            raise FogwalkError(f"{device} never heard the nodes of period {self.period}")

    def check_nodes(self) -> None:
        for name, line in list(self.lines.items()):
            if line.closed.is_set() and name not in self.down and name not in self.world.devices:
                with self.unless_dropped(name):
                    raise LineLost(f"{name} died in period {self.period}")

    async def _settings_for(self, name: str, line: Line) -> dict[str, Any]:
        if name == BROKER:
            return {"port": self._broker_port, "mosquitto": self._plan.backend == "compose"}
        broker = f"mqtts://{line.near}:{self._front.address[1]}" if self._front else self._url
        if name in self.world.devices:
            return self._settings.device(self.world.devices[name], broker)
        table = self.world.nodes[name]
        # On tc links in the hub's namespace, each link reaches a node at another address.
        anywhere = self._plan.backend == "process" and self._plan.links == "tc"
        listen = f"{'0.0.0.0' if anywhere else line.far}:{self._listening.get(name, ('', 0))[1]}"
        parent_address = None
        if table.parent in self._listening:
            await self.wire()
            parent_address = "{}:{}".format(*self._entries[name, table.parent])
        return self._settings.node(table, broker, listen=listen, parent_address=parent_address)

    async def _close(self) -> None:
        names = {*self.lines, *self._launcher.handles} - {BROKER}
        await together(self.stop(name) for name in names)
        await self.stop(BROKER)
        await self._links.apply({})


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """The first failure cancels the rest, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


def _bssid(node: str) -> str:
    """A trace's nodes are named by theirs. A listed node gets a locally administered one."""
    try:
        return check_bssid(node)
    except BadInput:
        return (b"\x02" + hashlib.sha256(node.encode()).digest()[:5]).hex(":")


class Settings(NamedTuple):
    """A world's nodes and devices as settings for the real daemons."""

    world: World
    case: Case
    core_hz: float
    burn_rate: float
    workers: str
    image: str

    def device(self, table: DeviceTable, broker: str) -> dict[str, Any]:
        scenario, service = self.world.scenario, self.world.task.service
        installed = scenario.services.get(service)
        local = {service: installed.as_written() if installed else f"fogwalk:{service}"}
        return self._member(
            table,
            broker,
            {
                "policy": self.case.policy,
                "scan": "mqtt",
                "services": local if table.local else {},
                "buffer": table.buffer,
                "budget": table.budget,
                "keep_sessions": scenario.keep_sessions,
            },
        )

    def node(self, table: NodeTable, broker: str, **addresses: str | None) -> dict[str, Any]:
        scenario = self.world.scenario
        own = {
            "bssids": [_bssid(table.name)],
            "speed": table.advertised_hz and f"{table.advertised_hz} Hz",
            "slots": table.slots,
            "queue_limit": table.queue_limit,
            "workers": self.workers,
            "image": self.image,
            "pool": 2 if scenario.warm else 0,
            "services": {name: service.as_written() for name, service in scenario.services.items()},
            "reserve": table.reserve,
            "parent": table.parent,
        }
        drawn = {key: value for key, value in table if key != "link"}
        return self._member(table, broker, own | addresses) | {"table": drawn}

    def _member(
        self, table: NodeTable | DeviceTable, broker: str, own: dict[str, Any]
    ) -> dict[str, Any]:
        settings: dict[str, Any] = own | {
            "broker": broker,
            "bidder": self.case.bidder,
            "seed": roles.decision_seed(self.world, table.name),
            "clock": f"{table.clock_hz} Hz",
            "core": f"{self.core_hz} Hz",
            "burn_rate": self.burn_rate,
            "power": f"{table.power_w} W",
            "send_power": f"{table.send_power_w} W",
            "energy": table.energy_j and f"{table.energy_j} J",
            "external": table.external,
        }
        digests = {
            registry.kind: registry.digest(settings[registry.kind])
            for registry in (POLICIES, BIDDERS)
            if plugins.file_of(settings.get(registry.kind, ""))
        }
        task = dict(self.world.task)
        return {"settings": settings, "digests": digests, "task": task, "seed": self.world.seed}
