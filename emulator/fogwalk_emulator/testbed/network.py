"""One run's network: its broker and members, and the links and scans between them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator
from pathlib import Path
from typing import Any

from fogwalk.errors import FogwalkError
from fogwalk.fleet.credentials import is_loopback
from fogwalk_emulator.links import Address, Links, Pair, Route
from fogwalk_emulator.links.relay import Relay
from fogwalk_emulator.testbed.launcher import Emit, Launcher
from fogwalk_emulator.testbed.members.line import Line, LineLost
from fogwalk_emulator.testbed.plan import Plan
from fogwalk_emulator.testbed.settings import Settings, bssid
from fogwalk_emulator.world.links import Link

BROKER = "broker"
_ASK_AGAIN_S, _ASK_TRIES = 0.25, 120


class Network:
    def __init__(
        self,
        plan: Plan,
        launcher: Launcher,
        links: Links,
        settings: Settings,
        state: Path,
        emit: Emit,
    ) -> None:
        self.world = settings.world
        #: The walk's time, as of the last change; and each device's links then.
        self.at_s = 0.0
        self.in_range: dict[str, dict[str, Link]] = {}
        #: The nodes that ought to be running.
        self.wanted: set[str] = set()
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

    async def run_nodes(self, wanted: set[str]) -> None:
        """Run these nodes, parents first, and no others."""
        world, self.wanted = self.world, wanted
        gone = self._listening.keys() - wanted
        await together(self.stop(name) for name in gone)
        for name in gone:
            del self._listening[name]
        missing = wanted - self._listening.keys() - self.down
        while missing:
            ready = {name for name in missing if world.nodes[name].parent not in missing}
            await together(self.start(name) for name in sorted(ready))
            missing -= ready

    async def enter(self, at_s: float) -> None:
        """Go to this time of the walk, and wait until every device has heard its nodes."""
        self.at_s = at_s
        self.in_range = {name: self.world.links_at(name, at_s) for name in self.world.devices}
        await self.wire()
        await together(self._settle(name) for name in self.world.devices if name in self.lines)

    async def wire(self, heard: Iterable[Pair] = ()) -> None:
        """A pair that has had a link, or been heard, keeps its address while its node runs."""
        async with self._wiring:
            pairs = {*self._entries, *heard}
            pairs |= {(name, node) for name, links in self.in_range.items() for node in links}
            pairs |= {(n, table.parent) for n, table in self.world.nodes.items() if table.parent}
            self._entries = await self._links.apply(
                {
                    (name, node): self._route(name, node)
                    for name, node in pairs
                    if node in self._listening and name in self._near
                }
            )

    async def scan(self, device: str) -> list[str]:
        """Hand the device what its radio hears now. Returns the nodes in that."""
        signals = self.world.scan(device, self.at_s)
        pairs = {(device, node) for node in signals.keys() & self._listening.keys()}
        if not pairs <= self._entries.keys():
            await self.wire(pairs)
        seen = {
            node: (bssid(node), rssi_dbm, *self._entries[device, node])
            for node, rssi_dbm in signals.items()
            if (device, node) in self._entries
        }
        if line := self.lines.get(device):
            line.tell("scan", seen=list(seen.values()))
        return list(seen)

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
            self._emit(
                "dropped", name=name, case=case, run=run, period=self.world.period_at(self.at_s)
            )

    def check_nodes(self) -> None:
        for name, line in list(self.lines.items()):
            if line.closed.is_set() and name not in self.down and name not in self.world.devices:
                with self.unless_dropped(name):
                    raise LineLost(f"{name} died, {self.at_s:g} s into the walk")

    def _route(self, name: str, node: str) -> Route:
        world, from_device = self.world, name in self.world.devices
        if node in self.cut:
            link = None
        elif from_device:
            link = self.in_range.get(name, {}).get(node)
        else:
            link = world.link_at(name, node, self.at_s)
        sharing = world.air(node) if from_device and len(world.devices) > 1 else None
        tables = filter(None, (world.nodes[node].link, world.scenario.link))
        recorded = any(table.trace for table in tables)
        return Route(link, self._listening[node], self._near[name], sharing, recorded)

    async def _settle(self, device: str) -> None:
        with self.unless_dropped(device):
            names = await self.scan(device)
            for _ in range(_ASK_TRIES):
                self.check_nodes()
                needed = [name for name in names if name not in self.down]
                sight = {"needed": needed, "allowed": names, "timeout_s": _ASK_AGAIN_S}
                if await self.lines[device].call("sees", **sight) or BROKER in self.down:
                    return
            raise FogwalkError(f"{device} never heard its nodes, {self.at_s:g} s into the walk")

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


@contextlib.asynccontextmanager
async def first_failure() -> AsyncIterator[asyncio.TaskGroup]:
    """A group in which the first failure cancels the rest, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def together(work: Iterable[Coroutine[Any, Any, None]]) -> None:
    async with first_failure() as group:
        for each in work:
            group.create_task(each)
