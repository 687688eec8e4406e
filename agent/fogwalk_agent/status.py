"""What an agent says of itself, to `fogwalk status` and to Prometheus."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fogwalk.auction.accounts import MICRO
from fogwalk.config.names import address_text
from fogwalk.dispatch import Receipt
from fogwalk.runtime.metrics import Metric
from fogwalk.wire.bus import topic

if TYPE_CHECKING:
    from fogwalk_agent.agent import Agent


def describe(agent: "Agent") -> dict[str, Any]:
    offloader, own, now = agent.offloader, agent.credentials, time.monotonic()
    dispatcher = offloader.dispatcher
    wallet = dispatcher.device.wallet
    nodes = []
    for name, entry in sorted(offloader.directory.entries.items()):
        node, rest = entry.node, dispatcher.reach.resting.get(name)
        tasks, paid, _ = offloader.ledger.total(name)
        nodes.append(
            {
                "name": name,
                "address": address_text(*entry.address),
                "visible": not entry.left_out,
                "left_out": entry.left_out or (rest[1] if rest else None),
                "services": sorted(node.services),
                "speed_hz": node.speed_hz,
                "slots": node.slots,
                "queue": entry.advert.queue,
                "queue_limit": node.queue_limit,
                "rssi_dbm": node.rssi_dbm,
                "in_flight": node.in_flight,
                "in_session": node.in_session,
                "estimate_s": dispatcher.policy.estimate_s(node),
                "reserve": node.reserve,
                "tasks": tasks,
                "paid": paid / MICRO,
            }
        )
    return {
        "name": agent.name,
        "policy": agent.settings.policy,
        "bidder": agent.settings.bidder,
        "broker": agent.bus.describe(),
        "scan": {
            "source": agent.settings.scan,
            "topic": topic(own.fleet, own.identity, "scan"),
            "problem": (agent.scanner and agent.scanner.problem) or None,
        },
        "current": dispatcher.current,
        "pending": len(dispatcher.tasks),
        "counters": dict(dispatcher.counts),
        "ignored_adverts": offloader.directory.ignored,
        "local_services": sorted(agent.settings.services),
        "budget": agent.settings.budget,
        "budget_left": None if wallet.budget is None else wallet.free / MICRO,
        "spent": wallet.spent / MICRO,
        "energy_left": dispatcher.device.battery.left,
        "nodes": nodes,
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


def metrics(agent: "Agent") -> Iterator[Metric]:
    facts = describe(agent)
    counts = facts["counters"]
    yield "agent_retries_total", "Attempts that moved on.", {(): counts.pop("retried", 0)}
    ended = {(("status", status),): count for status, count in counts.items()}
    yield "agent_tasks_total", "Tasks ended.", ended
    yield "agent_pending", "Tasks under way.", {(): facts["pending"]}
    yield "agent_broker_connected", "1 while connected.", {(): facts["broker"]["connected"]}
    yield "agent_spent_total", "Paid to nodes.", {(): facts["spent"]}
    visible = [node for node in facts["nodes"] if node["visible"]]
    yield "agent_visible_nodes", "Nodes in reach.", {(): len(visible)}
    estimates = {(("node", n["name"]),): n["estimate_s"] for n in visible if n["estimate_s"]}
    yield "agent_estimate_seconds", "The delay that the policy expects.", estimates
