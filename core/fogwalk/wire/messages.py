"""What devices and nodes say to each other. docs/protocol.md describes the exchange."""

from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from fogwalk.auction.accounts import MOST_CHARGE, MOST_PRICE
from fogwalk.auction.base import Terms
from fogwalk.config import limits
from fogwalk.config.names import NAME_PATTERN
from fogwalk.config.schema import Bssid
from fogwalk.errors import ProtocolError

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Id = Annotated[str, Field(max_length=256)]
Span = Annotated[float, Field(ge=0, le=1e9)]
Cycles = Annotated[float, Field(gt=0, le=1e18)]
Urgency = Annotated[float, Field(gt=0, le=1e6)]
Price = Annotated[float, Field(ge=0, le=MOST_PRICE)]
Host = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:%-]{1,253}$")]
Port = Annotated[int, Field(ge=1, le=65535)]
T = TypeVar("T")


class Message(BaseModel):
    # A bid that is not finite must reach the auctioneer, which refuses it by name.
    model_config = ConfigDict(ser_json_inf_nan="constants")

    def encode(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self)


def decode(kinds: TypeAdapter[T], data: bytes) -> T:
    try:
        return kinds.validator.validate_json(data)  # type: ignore[no-any-return]
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise ProtocolError(f"a malformed message: {where:.80}: {first['msg']:.200}") from None


class Advert(Message):
    format: Literal[1] = 1
    name: Name
    #: Differs each time that the node starts.
    boot: Id = ""
    host: Host
    port: Port
    bssids: list[Bssid] = Field([], max_length=64)
    services: dict[Name, Span]
    speed_hz: float = Field(ge=1, le=1e18)
    slots: int = Field(ge=1, le=limits.QUEUE_LIMIT)
    queue: int = Field(ge=0, le=limits.QUEUE_LIMIT)
    queue_limit: int = Field(ge=1, le=limits.QUEUE_LIMIT)
    reserve: Price
    power_w: float = Field(ge=1e-3, le=1e9)
    forwards: bool = False


class Seen(Message):
    bssid: Bssid
    rssi_dbm: float | None = Field(None, ge=-200, le=100)
    #: The address by which to reach that access point's node, in place of its advert's.
    host: Host | None = None
    port: Port | None = None


class Scan(Message):
    format: Literal[1] = 1
    seen: list[Seen]


class Offer(Message):
    """OAR, with the first BVC. The payload is the task's input."""

    t: Literal["offer"] = "offer"
    id: Id
    service: Name
    cycles: Cycles | None
    urgency: Urgency
    timeout_s: Span
    terms: Terms
    round_trip_s: Span
    via: tuple[Name, ...] = Field(max_length=limits.HOPS + 1)
    label: Id = ""
    copy_: bool = False
    #: Earlier results that the device has committed to its ledger.
    paid: list[Id]


class Bids(Message):
    """BVC"""

    t: Literal["bids"] = "bids"
    terms: dict[Id, Terms]


class Confirm(Message):
    """IAC"""

    t: Literal["confirm"] = "confirm"
    ids: list[Id]


class Withdraw(Message):
    t: Literal["withdraw"] = "withdraw"
    id: Id
    #: Only if it has not started. The node then answers with the refusal `superseded`.
    if_waiting: bool = False


class Settle(Message):
    t: Literal["settle"] = "settle"
    paid: list[Id]
    void: list[Id]


class Ping(Message):
    t: Literal["ping"] = "ping"


class Ask(Message):
    """BVR"""

    t: Literal["ask"] = "ask"
    ids: list[Id]


class Award(Message):
    """FWD, with the IAR for any winner. It names none of the other bidders."""

    t: Literal["award"] = "award"
    invoices: dict[Id, Price]
    lost: list[Id]
    price: Price


class Result(Message):
    """The payload is the task's output."""

    t: Literal["result"] = "result"
    id: Id
    setup_s: Span
    setup_parts_s: dict[Name, Span] = Field(max_length=16)
    warm: bool
    wait_s: Span
    compute_s: Span
    cpu_s: Span
    price: Price
    charge: int = Field(ge=0, le=MOST_CHARGE)
    forwarded: list[Name] = Field(max_length=limits.HOPS + 1)


class Refusal(Message):
    t: Literal["refusal"] = "refusal"
    id: Id
    code: Name
    reason: str


class Unsettled(Message):
    """Results that the node sent on earlier connections and never heard about."""

    t: Literal["unsettled"] = "unsettled"
    ids: list[Id]


_ToNode = Offer | Bids | Confirm | Withdraw | Settle | Ping
_ToDevice = Result | Refusal | Ask | Award | Unsettled | Ping
TO_NODE: TypeAdapter[_ToNode] = TypeAdapter(Annotated[_ToNode, Field(discriminator="t")])
TO_DEVICE: TypeAdapter[_ToDevice] = TypeAdapter(Annotated[_ToDevice, Field(discriminator="t")])
ADVERT = TypeAdapter(Advert)
SCAN = TypeAdapter(Scan)
PING = Ping().encode()
#: Each side of a busy connection pings this often.
BEAT_S = 0.3
