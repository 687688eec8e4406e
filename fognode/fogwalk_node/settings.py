"""A node's settings."""

import os
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fogwalk import __version__
from fogwalk.auction.accounts import MOST_PRICE
from fogwalk.config import limits
from fogwalk.config.names import NODE_PORT
from fogwalk.config.schema import Bssid, Clock, Interval, Memory, Name, Power
from fogwalk.config.settings import MemberSettings, Words
from fogwalk.errors import BadInput

IMAGE = f"fogwalk:{__version__}"
PORT = NODE_PORT


class NodeSettings(MemberSettings):
    listen: str | None = Field(
        None, description=f"HOST:PORT. Default: [::]:{PORT} in a fleet, with IPv4; else loopback."
    )
    advertise: str | None = Field(
        None, description="The HOST[:PORT] that devices should use. Default: found each time."
    )
    bssids: Annotated[list[Bssid], Words] = Field(
        [], max_length=64, description="An access point that this node is at. Repeatable."
    )
    speed_hz: Clock | None = Field(None, description="The speed to advertise. Default: the clock.")
    slots: int = Field(
        os.cpu_count() or 1, ge=1, le=limits.QUEUE_LIMIT, description="Tasks that run at once."
    )
    queue_limit: int | None = Field(
        None,
        ge=1,
        le=limits.QUEUE_LIMIT,
        description="Tasks held, running or waiting. Default: 16 a slot.",
    )
    workers: Literal["process", "container"] = Field("process", description="process or container.")
    image: str = Field(IMAGE, description="The image of a container worker.")
    pool: int = Field(2, ge=0, le=64, description="Ready workers for each service; 0 for none.")
    pool_memory_bits: Memory | None = Field(
        None, description="The most that all workers hold. Default: a quarter of the host's."
    )
    idle_s: Interval = Field(120.0, description="A session ends after this long unused.")
    drain_s: Interval = Field(30.0, description="How long SIGTERM waits for accepted tasks.")
    reserve: float = Field(0.001, ge=0, le=MOST_PRICE, description="The least price per joule.")
    power_w: Power = Field(10.0, description="Modelled power of a busy slot.")
    parent: Name | None = Field(None, description="The node to bid at when full or low on energy.")
    parent_address: str | None = Field(None, description="HOST:PORT, in place of its advert's.")

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if "slots" in self.model_fields_set and self.held < self.slots:
            raise BadInput("queue_limit counts running tasks too, so it cannot be below slots")
        return self

    @property
    def held(self) -> int:
        return self.queue_limit or min(16 * self.slots, limits.QUEUE_LIMIT)
