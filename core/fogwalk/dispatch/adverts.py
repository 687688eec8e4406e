"""What a node says of itself and what a device's radio sees, as the JSON that carries them."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fogwalk.auction.accounts import MOST_PRICE
from fogwalk.config import limits
from fogwalk.config.names import NAME_PATTERN
from fogwalk.config.schema import Bssid
from fogwalk.errors import ProtocolError

#: An advert gives this much of the reason why a service is withdrawn.
REASON_CHARACTERS = 200
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Host = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:%-]{1,253}$")]
Port = Annotated[int, Field(ge=1, le=65535)]


class _Json(BaseModel):
    model_config = ConfigDict(defer_build=True)

    def encode(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise ProtocolError(f"a malformed message: {where:.80}: {first['msg']:.200}") from None


class Advert(_Json):
    format: Literal[1] = 1
    #: The version of the frames that its sessions carry. The first release did not say.
    protocol: int = Field(1, ge=1, le=255)
    name: Name
    #: Differs each time that the node starts.
    boot: str = Field("", max_length=256)
    host: Host
    port: Port
    bssids: list[Bssid] = Field([], max_length=64)
    #: Each service's typical time in a slot.
    services: dict[Name, Annotated[float, Field(ge=0, le=1e9)]]
    #: The hash of each service's code.
    versions: dict[Name, Annotated[str, Field(max_length=64)]] = {}
    #: The services that cannot start, each with the reason.
    withdrawn: dict[Name, Annotated[str, Field(max_length=REASON_CHARACTERS)]] = {}
    speed_hz: float = Field(ge=1, le=1e18)
    slots: int = Field(ge=1, le=limits.QUEUE_LIMIT)
    queue: int = Field(ge=0, le=limits.QUEUE_LIMIT)
    queue_limit: int = Field(ge=1, le=limits.QUEUE_LIMIT)
    reserve: float = Field(ge=0, le=MOST_PRICE)
    power_w: float = Field(ge=1e-3, le=1e9)
    forwards: bool = False


class Seen(_Json):
    bssid: Bssid
    rssi_dbm: float | None = Field(None, ge=-200, le=100)
    #: The address by which to reach that access point's node, in place of its advert's.
    host: Host | None = None
    port: Port | None = None


class Scan(_Json):
    format: Literal[1] = 1
    seen: list[Seen]
