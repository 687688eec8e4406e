"""The keys of a scenario. docs/scenarios.md describes each. Defaults are the selection paper's."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, field_serializer, model_validator

from fogwalk.config import limits, units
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
Drift = Annotated[float, Field(ge=0, le=3)]
WaitShape = Literal["normal", "lognormal", "pareto"]
RANDOM_WAYPOINT = "random-waypoint"


def _metres_per_s(value: object) -> float:
    distance, _, time = str(value).rpartition("/")
    try:
        return units.metres(distance) / units.seconds(f"1 {time}")
    except BadInput:
        raise BadInput(f'{value!r} is not a speed; write it like "1.4 m/s" or "30 km/h"') from None


Speed = Annotated[
    float,
    Field(ge=0.01, le=300),
    BeforeValidator(_metres_per_s),
    PlainSerializer(lambda value: f"{value!r} m/s", return_type=str),
]
Length = Annotated[
    float,
    Field(ge=1, le=100_000),
    BeforeValidator(units.metres),
    PlainSerializer(lambda value: f"{value!r} m", return_type=str),
]


class LinkTable(Table):
    rate_bps: Rate | None = None
    up_bps: Rate | None = None
    down_bps: Rate | None = None
    radio: Literal["paper", "wifi"] | None = None
    trace: str | None = None
    shared: bool | None = None
    delay_s: Latency | None = None
    jitter_s: Latency | None = None
    loss: Share | None = None


class WalkTable(Table):
    trace: str | None = None
    #: A file, or how many to scatter over a square whose side is `area`.
    sites: str | Count | None = None
    area_m: Length = 1000.0
    #: A file. By default, devices among sites move by random waypoint.
    routes: str | None = None
    speed: tuple[Speed, Speed] = (1.0, 2.0)
    nodes: Count | None = None
    scan_every_s: Interval | None = None
    roam_s: Seconds = 0.0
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
    #: A folder or a pattern. Tasks take these files in turn as their input.
    files: str | None = None
    output_bits: Size = 0.0
    #: Above 0, the tasks are calls on one object, which takes this much to move.
    state_bits: Size = 0.0
    cycles: Cycles = 2640e6
    spread: Literal["fixed", "exponential"] = "fixed"
    #: Poisson arrivals at each device. Without it or `every`, a task starts when the last ends.
    rate_per_s: Frequency | None = None
    every_s: Interval | None = None
    stream: bool = False
    #: By default, a stream's frames are and other tasks are not.
    repeatable: bool | None = None
    urgent_share: Share = 0.0
    urgency: Annotated[float, Field(gt=0, le=1e6)] = 10.0
    deadline_s: Interval = 60.0


class KindTable(TaskTable):
    """One of several kinds of task. A key that it leaves out comes from [task]."""

    name: Name | None = None
    share: Annotated[float, Field(gt=0, le=1e6), BeforeValidator(units.fraction)] | None = None


class AccessPointTable(Table):
    """How the node at each access point of a trace is drawn."""

    clock_hz: Annotated[list[Clock], Field(min_length=1)] = Field([2e9, 3e9, 4.5e9])
    distance_m: Annotated[list[Distance], Field(min_length=1)] = Field(
        [10.0, 15.0, 20.0, 25.0, 30.0, 35.0, 40.0]
    )
    wait_mean_s: tuple[Seconds, Seconds] = (0.0, 1.0)
    wait_spread_s: Annotated[list[Seconds], Field(min_length=1)] = Field([0.1, 0.2, 0.3, 0.4])
    wait_shape: WaitShape = "normal"
    drift: Drift = 0.0
    drift_tasks: Annotated[int, Field(ge=1)] = 200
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
    wait_shape: WaitShape = "normal"
    #: The spread of the logarithm of a factor on its waits, which is new every `drift_tasks`.
    drift: Drift = 0.0
    drift_tasks: Annotated[int, Field(ge=1)] = 200
    #: Of its drift and its heavy-tailed waits. A world adds the run's seed.
    seed: int = 0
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
    tasks: Annotated[list[KindTable], Field(max_length=100)] = Field([])
    link: LinkTable = LinkTable()
    access_points: AccessPointTable = AccessPointTable()
    nodes: list[NodeTable] = Field([])
    devices: Annotated[list[DeviceTable], Field(min_length=1)] = Field([DeviceTable()])
    services: dict[Name, ServiceTable] = Field({})
    events: list[EventTable] = Field([])
    faults: FaultTable | None = None

    @field_serializer("task", "tasks", when_used="json")
    def _stated(self, value: TaskTable | list[KindTable]) -> Any:
        """Only the keys that were given: a kind inherits the rest, and a size may be unknown."""
        if isinstance(value, list):
            return [self._stated(kind) for kind in value]
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)

    @property
    def kinds(self) -> list[KindTable]:
        """Each kind of task, with what it inherits from [task]."""
        kinds = []
        for own in self.tasks or [KindTable()]:
            inherited = self.task.model_fields_set - own.model_fields_set
            for rivals in ({"rate_per_s", "every_s"}, {"input_bits", "files"}):
                if rivals & own.model_fields_set:
                    inherited -= rivals
            kinds.append(own.model_copy(update={key: getattr(self.task, key) for key in inherited}))
        return kinds
