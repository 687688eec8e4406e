"""A world's nodes and devices as settings for the real daemons."""

import dataclasses
import hashlib
from typing import Any, NamedTuple

from fogwalk.auction import BIDDERS
from fogwalk.config import plugins
from fogwalk.config.names import check_bssid
from fogwalk.errors import BadInput
from fogwalk.selection import POLICIES
from fogwalk_emulator.results import Case
from fogwalk_emulator.testbed.members.tasks import OWN_SERVICES, service_of
from fogwalk_emulator.world.scenario import DeviceTable, NodeTable
from fogwalk_emulator.world.world import World


def bssid(node: str) -> str:
    """A trace's nodes are named by theirs. Any other gets a locally administered one."""
    try:
        return check_bssid(node)
    except BadInput:
        return (b"\x02" + hashlib.sha256(node.encode()).digest()[:5]).hex(":")


class Settings(NamedTuple):
    world: World
    case: Case
    core_hz: float
    burn_rate: float
    workers: str
    image: str

    def device(self, table: DeviceTable, broker: str) -> dict[str, Any]:
        world = self.world
        own = {
            "policy": self.case.policy,
            "scan": "mqtt",
            "services": self._services(on_device=True) if table.local else {},
            "buffer": table.buffer,
            "budget": table.budget,
            "keep_sessions": world.scenario.keep_sessions,
        }
        return self._member(table, broker, own) | {
            "span_s": world.span_s(table.name),
            "rounds_per_cycle": self.burn_rate / self.core_hz,
        }

    def node(self, table: NodeTable, broker: str, **addresses: str | None) -> dict[str, Any]:
        own = {
            "bssids": [bssid(table.name)],
            "speed": table.advertised_hz and f"{table.advertised_hz} Hz",
            "slots": table.slots,
            "queue_limit": table.queue_limit,
            "workers": self.workers,
            "image": self.image,
            "pool": 2 if self.world.scenario.warm else 0,
            "services": self._services(on_device=False),
            "reserve": table.reserve,
            "parent": table.parent,
        }
        drawn = {key: value for key, value in table if key != "link"}
        return self._member(table, broker, own | addresses) | {"table": drawn}

    def _services(self, *, on_device: bool) -> dict[str, Any]:
        """Those that the tasks use. A node has the built-in ones anyway."""
        given = {name: each.as_written() for name, each in self.world.scenario.services.items()}
        known: dict[str, Any] = OWN_SERVICES | given
        used = set(map(service_of, self.world.kinds))
        return {n: known.get(n, f"fogwalk:{n}") for n in used if on_device or n in known}

    def _member(
        self, table: NodeTable | DeviceTable, broker: str, own: dict[str, Any]
    ) -> dict[str, Any]:
        settings: dict[str, Any] = own | {
            "broker": broker,
            "bidder": self.case.bidder,
            "seed": self.world.decision_seed(table.name),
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
        kinds = [dataclasses.asdict(kind) for kind in self.world.kinds]
        return {"settings": settings, "digests": digests, "kinds": kinds, "seed": self.world.seed}
