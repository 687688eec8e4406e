"""A task as a node holds it, and the session that it came by."""

from dataclasses import dataclass
from typing import Any, Protocol

from fogwalk.auction.base import Terms
from fogwalk.auction.receipt import Receipt


class Session(Protocol):
    """The market's way to one bidder and to its workers. No method may call back into it."""

    def ask(self, requests: "list[Request]") -> None:
        """Request bids (BVR)."""

    def announce(self, invoiced: "list[Request]", lost: "list[Request]", price: float) -> None:
        """End a round (FWD), and ask the winners to confirm their price (IAR)."""

    def start(self, request: "Request") -> None:
        """Run it, and answer later with the market's `ran` or `failed`."""

    def stop(self, request: "Request") -> None:
        """Abandon a request that was started. Nothing more may be reported of it."""

    def deliver(self, request: "Request", output: Any, receipt: Receipt) -> None:
        """Record the charge, and send the result."""

    def refuse(self, request: "Request", code: str, reason: str) -> None:
        """Say that the request ends without a result."""


@dataclass(slots=True, eq=False)
class Request:
    bidder: str
    bid: float
    #: What the price is multiplied by. The market sets it.
    energy_j: float
    expires_at: float
    firm: bool = True
    #: The most that the bidder can pay, in millionths.
    budget: int | None = None
    free_buffer: int = 0
    energy_left: float = 0.0
    round_trip_s: float = 0.0
    #: A `Session`. The auctioneer alone needs none.
    session: Any = None
    id: Any = None
    service: str = ""
    cycles: float | None = None
    urgency: float = 1.0
    input_bits: int = 0
    #: These are the `Task`'s, and the market only passes them on.
    payload: Any = b""
    call: Any = b""
    label: str = ""
    version: str = ""
    object_id: str = ""
    via: tuple[str, ...] = ()
    #: A copy takes a free slot at the reserve price, or is refused.
    copy: bool = False
    #: It is a stream's frame, which takes the place in line of one that was recalled.
    frame: bool = False
    #: Whether it may go to the node's parent.
    forwardable: bool = True
    #: When the last of its input came, if that was after it was handed to the market.
    input_at: float = 0.0
    #: The session's own record of its run.
    handle: Any = None
    arrived_at: float = 0.0
    #: Its place among equal bids: when it arrived, or when the frame that it replaces did.
    queued_at: float = 0.0
    started_at: float = 0.0
    price: float = 0.0

    def revise(self, terms: Terms) -> "Request":
        self.bid, self.firm, self.budget, self.free_buffer, self.energy_left = terms
        return self
