"""What an agent says of itself, to `fogwalk status`, to Prometheus and in errors."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fogwalk.auction.accounts import MICRO
from fogwalk.config.names import address_text
from fogwalk.dispatch import Receipt
from fogwalk.dispatch.directory import Entry
from fogwalk.fleet.credentials import Credentials
from fogwalk.offload.offloader import Offloader
from fogwalk.runtime.metrics import Metric
from fogwalk.wire.bus import Bus, topic
from fogwalk.workers.pool import Pool
from fogwalk_agent.scans import Scanner
from fogwalk_agent.settings import AgentSettings


@dataclass(frozen=True)
class Status:
    settings: AgentSettings
    credentials: Credentials
    offloader: Offloader
    bus: Bus
    pool: Pool
    scanner: Scanner | None

    def describe(self) -> dict[str, Any]:
        offloader, own, now = self.offloader, self.credentials, time.monotonic()
        directory, dispatcher = offloader.directory, offloader.dispatcher
        wallet = dispatcher.device.wallet
        return {
            "name": own.name,
            "policy": self.settings.policy,
            "bidder": self.settings.bidder,
            "broker": self.bus.describe(),
            "scan": {
                "source": self.settings.scan,
                "topic": topic(own.fleet, own.identity, "scan"),
                "problem": (self.scanner and self.scanner.problem) or None,
            },
            "current": dispatcher.current,
            "pending": len(dispatcher.tasks),
            "counters": dict(dispatcher.counts),
            "copies": offloader.copies,
            "ignored_adverts": directory.ignored,
            "local_services": sorted(self.settings.services),
            "services": self.pool.describe(),
            "budget": self.settings.budget,
            "budget_left": None if wallet.budget is None else wallet.free / MICRO,
            "spent": wallet.spent / MICRO,
            "energy_left": dispatcher.device.battery.left,
            "nodes": [self._node(entry) for _, entry in sorted(directory.entries.items())],
            "missing": [
                {
                    "name": place.name or None,
                    "address": address_text(*place.address),
                    "given": place.given,
                    "problem": place.problem or None,
                }
                for place in directory.known.places()
                if place.name not in directory.entries or (place.given and place.problem)
            ],
            "recent": [
                {"age_s": now - ended_at, "service": service}
                | (
                    {"status": "ok", **outcome.as_dict()}
                    if isinstance(outcome, Receipt)
                    else {"status": outcome.code, "reason": str(outcome)}
                )
                for ended_at, service, outcome in reversed(offloader.recent)
            ],
        }

    def why_no_node_is_known(self) -> str:
        bus, known = self.bus, self.offloader.directory.known
        cause = f"the broker at {bus.url} " + (
            "has told of no node" if bus.connected else f"cannot be reached ({bus.problem})"
        )
        for place in (place for place in known.given if place.problem):
            return f"{cause}, and --node {address_text(*place.address)} failed: {place.problem}"
        if bus.connected:
            return f"{cause}; start one with `fogwalk node`"
        others = "no remembered node answers" if known.remembered else "no node is remembered"
        return f"{cause}, and {others}; start `fogwalk broker`, or give the agent --node HOST"

    def metrics(self) -> Iterator[Metric]:
        facts = self.describe()
        counts = facts["counters"]
        yield "agent_retries_total", "Attempts that moved on.", {(): counts.pop("retried", 0)}
        yield "agent_copies_total", "Extra copies of repeatable tasks.", {(): facts["copies"]}
        ended = {(("status", status),): count for status, count in counts.items()}
        yield "agent_tasks_total", "Tasks ended.", ended
        yield "agent_pending", "Tasks under way.", {(): facts["pending"]}
        yield "agent_broker_connected", "1 while connected.", {(): facts["broker"]["connected"]}
        yield "agent_spent_total", "Paid to nodes.", {(): facts["spent"]}
        visible = [node for node in facts["nodes"] if node["visible"]]
        yield "agent_visible_nodes", "Nodes in reach.", {(): len(visible)}
        estimates = {(("node", n["name"]),): n["estimate_s"] for n in visible if n["estimate_s"]}
        yield "agent_estimate_seconds", "The delay that the policy expects.", estimates

    def _node(self, entry: Entry) -> dict[str, Any]:
        offloader, node = self.offloader, entry.node
        rest = offloader.dispatcher.reach.resting.get(node.name)
        session = offloader.sessions.open.get(node.name)
        tasks, paid, _ = offloader.ledger.total(node.name)
        return {
            "name": node.name,
            "address": address_text(*entry.address),
            "visible": not entry.left_out,
            "left_out": entry.left_out or (rest[1] if rest else None),
            "services": sorted(node.services),
            "versions": dict(node.versions),
            "withdrawn": dict(node.withdrawn),
            "speed_hz": node.speed_hz,
            "slots": node.slots,
            "queue": entry.advert.queue,
            "queue_limit": node.queue_limit,
            "rssi_dbm": node.rssi_dbm,
            "in_flight": node.in_flight,
            "in_session": node.in_session,
            "session": session and session.channel.condition,
            "estimate_s": offloader.dispatcher.policy.estimate_s(node),
            "reserve": node.reserve,
            "tasks": tasks,
            "paid": paid / MICRO,
        }
