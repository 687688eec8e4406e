"""A world's nodes and devices as settings for the real daemons."""

import hashlib
from typing import Any, NamedTuple

from fogwalk.auction import BIDDERS
from fogwalk.config import plugins
from fogwalk.config.names import check_bssid
from fogwalk.errors import BadInput
from fogwalk.selection import POLICIES
from fogwalk_emulator.results import Case
from fogwalk_emulator.world import roles
from fogwalk_emulator.world.scenario import DeviceTable, NodeTable
from fogwalk_emulator.world.world import World


def bssid(node: str) -> str:
    """A trace's nodes are named by theirs. A listed node gets a locally administered one."""
    try:
        return check_bssid(node)
    except BadInput:
        return (b"\x02" + hashlib.sha256(node.encode()).digest()[:5]).hex(":")


class Orders(NamedTuple):
    world: World
    case: Case
    core_hz: float
    burn_rate: float
    workers: str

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
            "bssids": [bssid(table.name)],
            "speed": table.advertised_hz and f"{table.advertised_hz} Hz",
            "slots": table.slots,
            "queue_limit": table.queue_limit,
            "workers": self.workers,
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
