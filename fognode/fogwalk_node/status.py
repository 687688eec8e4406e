"""What a node says of itself to `fogwalk status`."""

from typing import Any

from fogwalk.auction.accounts import MICRO
from fogwalk.config.names import address_text
from fogwalk_node.node import Node


def describe(node: Node) -> dict[str, Any]:
    advert, counts = node.advert(), node.market.auctioneer.counts
    return {
        "name": node.name,
        "address": advert and address_text(advert.host, advert.port),
        "broker": node.bus.describe(),
        "slots": node.settings.slots,
        "queue": node.market.auctioneer.queue,
        "queue_limit": node.settings.held,
        "counters": {"offered": counts.offered, "blocked": counts.blocked, "served": counts.served},
        "earned": sum(totals[1] for totals in node.ledger.totals().values()) / MICRO,
        "sessions": [
            {"peer": each.identity, "state": each.channel.condition, "tasks": len(each.requests)}
            for each in node.sessions.open.values()
        ],
        "services": node.pool.describe(),
    }
