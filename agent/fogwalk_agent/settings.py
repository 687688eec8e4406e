"""An agent's settings."""

from typing import Annotated

from pydantic import AfterValidator, Field

from fogwalk.config import limits
from fogwalk.config.names import NODE_PORT, host_and_port
from fogwalk.config.schema import Interval, Power
from fogwalk.config.settings import MemberSettings, Words
from fogwalk_agent.radio import check_source


def _address(text: str) -> str:
    host_and_port(text, "", NODE_PORT)
    return text


def _scan_source(text: str) -> str:
    tool, colon, interface = text.strip().partition(":")
    source = tool.lower() + colon + interface
    return source if source in ("none", "mqtt") else check_source(source)


class AgentSettings(MemberSettings):
    policy: str = Field("scout", description="A name, module:Class or ./file.py:Class.")
    nodes: Annotated[list[Annotated[str, AfterValidator(_address)]], Words] = Field(
        [],
        max_length=limits.KNOWN_NODES,
        description="HOST[:PORT] of a node of the fleet, met without the broker. Repeatable.",
    )
    scan: Annotated[str, AfterValidator(_scan_source)] = Field(
        "none",
        description="Where scans come from: none, nmcli, iw, iw:INTERFACE or mqtt.",
    )
    scan_interval_s: Interval = Field(10.0, description="The time between radio scans.")
    deadline_s: Interval = Field(60.0, description="For a task that names none.")
    keep_sessions: bool = Field(True, description="Keep a node's session after moving to another.")
    idle_s: Interval = Field(90.0, description="A session ends after this long unused.")
    slots: int = Field(1, ge=1, le=1024, description="Tasks that run here at once.")
    buffer: int = Field(5, ge=1, le=limits.QUEUE_LIMIT, description="Tasks held to run here.")
    power_w: Power = Field(4.0, description="Modelled power while computing.")
    budget: float | None = Field(
        None, ge=0, le=1e9, description="The most to spend, ever. Default: no limit."
    )
