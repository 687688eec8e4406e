"""The second-price auction for a node's slots, and the bidders that take part."""

from fogwalk.auction.base import Bidder, Sale, Situation
from fogwalk.config.plugins import Registry

BIDDERS: Registry[Bidder] = Registry(
    "bidder",
    Bidder,  # type: ignore[type-abstract]
    {
        "offload": "fogwalk.auction.rules:Offload",
        "fcfs": "fogwalk.auction.rules:Fcfs",
        "least-delay": "fogwalk.auction.rules:LeastDelay",
        "spsb": "fogwalk.auction.spsb:Spsb",
        "q-learning": "fogwalk.auction.q_learning:QLearning",
        "value": "fogwalk.auction.value:Value",
    },
)

__all__ = ["BIDDERS", "Bidder", "Sale", "Situation"]
