"""What a device and a node say in a session. docs/protocol.md describes the exchange."""

from typing import Annotated

from msgspec import Meta

from fogwalk.auction.accounts import MOST_CHARGE, MOST_PRICE
from fogwalk.auction.base import Terms
from fogwalk.config import limits
from fogwalk.wire.fields import Call, Count, Cycles, Message, Name, Span, Text, Urgency, decoder

Price = Annotated[float, Meta(ge=0, le=MOST_PRICE)]
Path = Annotated[tuple[Name, ...], Meta(max_length=limits.HOPS + 1)]
Token = Annotated[bytes, Meta(max_length=32)]


# The first frame each way on a connection.


class Hello(Message):
    session: Token
    #: Counts the session's connections, so that one that was delayed cannot displace a later one.
    connection: Count
    #: The frames that the device has had; None until a node has welcomed it.
    received: Count | None


class Welcome(Message):
    boot: Text
    received: Count


class Unwelcome(Message):
    #: If it differs from the one that welcomed the session, the node has died since.
    boot: Text
    reason: Text


# From the device.


class Offer(Message):
    """OAR, with the first BVC. The payload is the task's input."""

    id: Count
    service: Name
    cycles: Cycles | None
    urgency: Urgency
    timeout_s: Span
    terms: Terms
    round_trip_s: Span
    via: Path = ()
    copy: bool = False
    forwardable: bool = True
    #: The input comes as fast as a worker could read it, so the task need not wait for all of it.
    prompt: bool = False
    label: Text = ""
    version: Text = ""
    call: Call = b""
    object_id: Text = ""
    #: It only carries an object's state, which must not delay that object's calls.
    chore: bool = False
    #: It is a stream's frame, which takes the place in line of one that was recalled.
    frame: bool = False


class Bids(Message):
    """BVC"""

    terms: dict[Count, Terms]


class Confirm(Message):
    """IAC"""

    ids: list[Count]


class Withdraw(Message):
    id: Count
    #: Only if it has not started. The node then answers with the refusal `superseded`.
    if_waiting: bool = False


class More(Message):
    """Credit for a generator's items."""

    id: Count
    amount: Count


class Prepare(Message):
    """Have a worker ready, as a stream may turn to this node."""

    service: Name


# From the node.


class Ask(Message):
    """BVR"""

    ids: list[Count]


class Award(Message):
    """FWD, with the IAR for any winner. It names none of the other bidders."""

    invoices: dict[Count, Price]
    lost: list[Count]
    price: Price


class Started(Message):
    """These have been running for a while. A short task is never mentioned."""

    ids: list[Count]


class Released(Message):
    """No object lives in the session any more, so it may end when it is idle."""


class Item(Message):
    """The payload is a generator's next item."""

    id: Count


class Result(Message):
    """The payload is the task's output."""

    id: Count
    setup_s: Span
    setup_parts_s: Annotated[dict[Name, Span], Meta(max_length=16)]
    warm: bool
    wait_s: Span
    compute_s: Span
    cpu_s: Span
    price: Price
    charge: Annotated[int, Meta(ge=0, le=MOST_CHARGE)]
    forwarded: Path
    version: Text


class Refusal(Message):
    id: Count
    code: Name
    reason: str


class Advert(Message):
    """The same text as on the broker."""

    text: Annotated[bytes, Meta(max_length=limits.ADVERT_BYTES)]


# From either.


class Settle(Message):
    """The device's statement of its account; or, from the node, the last one that it has."""

    ledger: Text
    tasks: Count
    amount: Count
    serial: Count
    seal: Token


class Revoked(Message):
    """The fleet's signed list of revoked certificates."""

    signed: Annotated[bytes, Meta(max_length=limits.SCAN_BYTES)]


class Bye(Message):
    """The session is over, and cannot be resumed."""

    reason: Text


first_to_node = decoder(Hello)
first_to_device = decoder(Welcome | Unwelcome)
to_node = decoder(Offer | Bids | Confirm | Withdraw | More | Prepare | Settle | Revoked | Bye)
to_device = decoder(
    Result | Refusal | Item | Started | Released | Ask | Award | Advert | Settle | Revoked | Bye
)
