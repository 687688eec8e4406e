"""The keys of a scenario. docs/scenarios.md describes each. Defaults are the selection paper's."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fogwalk.config import limits
from fogwalk.config.schema import (
    Clock,
    Cycles,
    Distance,
    Energy,
    Frequency,
    Interval,
    Latency,
    MemberName,
    Name,
    Power,
    Rate,
    Seconds,
    Share,
    Size,
    Table,
)
from fogwalk.config.services import ServiceTable
from fogwalk.errors import BadInput

Count = Annotated[int, Field(ge=1, le=10_000)]
QueueLimit = Annotated[int, Field(ge=1, le=limits.QUEUE_LIMIT)]
Factor = Annotated[float, Field(ge=1, le=1000)]
Money = Annotated[float, Field(ge=0, le=1e9)]


class LinkTable(Table):
    rate_bps: Rate | None = None
    up_bps: Rate | None = None
    down_bps: Rate | None = None
    delay_s: Latency | None = None
    jitter_s: Latency | None = None
    loss: Share | None = None


class WalkTable(Table):
    trace: str | None = None
    period_s: Interval = 60.0
    periods: Annotated[int, Field(ge=1, le=100_000)] | None = None
    #: 0 ends periods by the clock.
    tasks_per_period: Annotated[int, Field(ge=0, le=10_000_000)] = 0
    min_rssi_dbm: Annotated[float, Field(ge=-150, le=0)] | None = None
    hold_s: Seconds | None = None
    private_share: Share = 1.0
    visible: Annotated[float, Field(ge=1, le=1000)] = 23
    new: Annotated[float, Field(ge=0, le=1000)] = 9
    seed: int = 0


class TaskTable(Table):
    service: Name = "burn"
    input_bits: Size = 1e6
    cycles: Cycles = 2640e6
    spread: Literal["fixed", "exponential"] = "fixed"
    #: Poisson arrivals at each device. Without it, a task starts when the last one ends.
    rate_per_s: Frequency | None = None
    urgent_share: Share = 0.0
    urgency: Annotated[float, Field(gt=0, le=1e6)] = 10.0
    deadline_s: Interval = 60.0


class AccessPointTable(Table):
    """How the node at each access point of a trace is drawn."""

    clock_hz: Annotated[list[Clock], Field(min_length=1)] = Field([2e9, 3e9, 4.5e9])
    distance_m: Annotated[list[Distance], Field(min_length=1)] = Field(
        [10.0, 15.0, 20.0, 25.0, 30.0, 35.0, 40.0]
    )
    wait_mean_s: tuple[Seconds, Seconds] = (0.0, 1.0)
    wait_spread_s: Annotated[list[Seconds], Field(min_length=1)] = Field([0.1, 0.2, 0.3, 0.4])
    rate_from_signal: bool = False
    slots: Count = 1
    queue_limit: QueueLimit = 20
    overstating_share: Share = 0.0
    overstate: Factor = 3.0
    slowdown: Factor = 1.0
    slowdown_every: Count = 1


class NodeTable(Table):
    name: MemberName
    count: Count = 1
    clock_hz: Clock = 3e9
    advertised_hz: Clock | None = None
    slots: Count = 1
    queue_limit: QueueLimit = 20
    distance_m: Distance = 10.0
    link: LinkTable | None = None
    wait_mean_s: Seconds = 0.0
    wait_spread_s: Seconds = 0.0
    slowdown: Factor = 1.0
    #: The first task, by each device's count, that meets the slowdown.
    slow_from: Annotated[int, Field(ge=0)] = 0
    background_per_s: Frequency | None = None
    #: The periods in which devices see it; by default all, or none for another node's parent.
    periods: list[Annotated[int, Field(ge=0)]] | None = None
    parent: Name | None = None
    reserve: Money = 0.001
    power_w: Power = 10.0
    send_power_w: Power = 1.0
    energy_j: Energy | None = None
    external: bool = False

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if self.queue_limit < self.slots:
            raise BadInput("queue_limit counts running tasks too, so it cannot be below slots")
        return self


class DeviceTable(Table):
    name: MemberName = "device"
    count: Count = 1
    #: A group of nodes. Each of them gets `count` devices, which see no other node.
    per: Name | None = None
    clock_hz: Clock = 1.5e9
    buffer: QueueLimit = 5
    #: Whether the task's service is installed on the device.
    local: bool = True
    power_w: Power = 4.0
    send_power_w: Power = 1.0
    energy_j: Energy | None = None
    budget: Money | None = None
    external: bool = False


FaultKind = Literal["kill", "freeze", "cut", "kill-worker", "freeze-worker"]


class EventTable(Table):
    at_s: Seconds
    do: FaultKind
    #: A node, or "broker".
    target: Name
    #: When it restarts, thaws or is joined again; by default never.
    for_s: Interval | None = None


class FaultTable(Table):
    """Seeded random events."""

    every_s: Interval
    for_s: Interval = 1.0
    do: Annotated[list[FaultKind], Field(min_length=1)] = Field(
        ["kill", "freeze", "cut", "kill-worker", "freeze-worker"]
    )
    broker: bool = True


class Scenario(Table):
    format: Literal[1] = 1
    name: str = "scenario"
    description: str = ""
    seed: int = 0
    runs: Annotated[int, Field(ge=1, le=10_000)] = 1
    policies: Annotated[list[str], Field(min_length=1)] = Field(["scout"])
    bidders: Annotated[list[str], Field(min_length=1)] = Field(["offload"])
    scale: Annotated[float, Field(ge=1e-4, le=100)] = 1.0
    #: The simulator's cost of opening a session. The emulator measures its own.
    switch_cost_s: Seconds = 0.1
    warm: bool = False
    keep_sessions: bool = False
    core_hz: Clock | None = None
    walk: WalkTable = WalkTable()
    task: TaskTable = TaskTable()
    link: LinkTable = LinkTable()
    access_points: AccessPointTable = AccessPointTable()
    nodes: list[NodeTable] = Field([])
    devices: Annotated[list[DeviceTable], Field(min_length=1)] = Field([DeviceTable()])
    services: dict[Name, ServiceTable] = Field({})
    events: list[EventTable] = Field([])
    faults: FaultTable | None = None

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if self.nodes and self.walk.trace:
            raise BadInput("walk.trace and [[nodes]] both give the nodes; keep one of them")
        if self.task.service not in ("burn", "echo", *self.services):
            raise BadInput(f"task.service: {self.task.service!r} has no [services] entry")
        if self.task.input_bits * self.scale > limits.PAYLOAD_BYTES * 8:
            raise BadInput("task.input: at this scale it passes the limit of 64 MiB")
        if self.access_points.queue_limit < self.access_points.slots:
            raise BadInput("access_points.queue_limit cannot be below access_points.slots")
        if self.access_points.slowdown > 1 and not self.walk.tasks_per_period:
            raise BadInput("access_points.slowdown needs walk.tasks_per_period")
        return self
