"""The link to a node: how its rate comes about, and whether its senders share the air."""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar, cast

from fogwalk.errors import BadInput
from fogwalk_emulator.traces.walk import Rates
from fogwalk_emulator.world import channel, wifi
from fogwalk_emulator.world.scenario import LinkTable, NodeTable, Scenario

#: From the rate that each busy sender would get alone, the rate that each gets. With two or more
#: senders, its inverse is a sum with one term for each.
Air = Callable[[Sequence[float]], float]
#: A rate from a signal and a time.
_Rate = Callable[[float, float], float]
T = TypeVar("T")


class Link(NamedTuple):
    up_bps: float
    down_bps: float
    delay_s: float = 0.0
    jitter_s: float = 0.0
    loss: float = 0.0


def in_turns(alone_bps: Sequence[float]) -> float:
    """Senders that take turns packet by packet, and never collide."""
    return 1 / sum(1 / bps for bps in alone_bps)


class LinkModel:
    """The links to one node. Its own link table wins over the scenario's, key by key."""

    def __init__(self, scenario: Scenario, node: NodeTable, rates: Mapping[str, Rates]) -> None:
        tables = [table for table in (node.link, scenario.link) if table]
        delay_s, jitter_s = _first(tables, "delay_s", 0.0), _first(tables, "jitter_s", 0.0)
        if jitter_s > delay_s:
            raise BadInput("link: jitter is more than delay; nothing arrives before it is sent")
        self.delay_s, self.jitter_s, self._loss = delay_s, jitter_s, _first(tables, "loss", 0.0)
        #: The signal where the walk gives none.
        self.signal_dbm = channel.signal_dbm(node.distance_m)
        self.floor_dbm = -math.inf
        #: The signals at which its rate changes; None if it does at every one.
        self.steps_dbm: Sequence[float] | None = ()
        self._by_signal = scenario.access_points.rate_from_signal or bool(scenario.walk.sites)
        self._recordings: list[Rates] = []
        self._up, self._down = (
            self._rate(tables, rates, up=True),
            self._rate(tables, rates, up=False),
        )
        is_wifi = self.floor_dbm > -math.inf
        shared = _first(tables, "shared", is_wifi)
        self.air: Air | None = (wifi.shared_bps if is_wifi else in_turns) if shared else None

    def link(self, rssi_dbm: float, at_s: float) -> Link:
        up_bps, down_bps = self._up(rssi_dbm, at_s), self._down(rssi_dbm, at_s)
        return Link(up_bps, down_bps, self.delay_s, self.jitter_s, self._loss)

    def next_change_s(self, at_s: float) -> float:
        """When a recorded rate next changes."""
        soonest_s = math.inf
        for rates in self._recordings:
            lap_s, index = _place(rates, at_s)
            soonest_s = min(soonest_s, lap_s + rates.times_s[index + 1])
        return soonest_s

    def _rate(self, tables: list[LinkTable], rates: Mapping[str, Rates], *, up: bool) -> _Rate:
        for table in tables:
            if fixed_bps := (table.up_bps if up else table.down_bps) or table.rate_bps:
                return _constant(fixed_bps)
            if table.trace:
                self._recordings.append(rates[table.trace])
                return _recorded(rates[table.trace], up=up)
            if table.radio == "wifi":
                self.floor_dbm, self.steps_dbm = wifi.FLOOR_DBM, wifi.NEEDS_DBM
                return lambda rssi_dbm, _: wifi.goodput_bps(rssi_dbm)
            if table.radio == "paper":
                break
        if self._by_signal:
            self.steps_dbm = None
            return lambda rssi_dbm, _: channel.rate_bps(rssi_dbm)
        return _constant(channel.rate_bps(self.signal_dbm))


def _first(tables: list[LinkTable], key: str, default: T) -> T:
    for table in tables:
        if (value := getattr(table, key)) is not None:
            return cast(T, value)
    return default


def _constant(rate_bps: float) -> _Rate:
    return lambda _, __: rate_bps


def _recorded(rates: Rates, *, up: bool) -> _Rate:
    steps_bps = rates.up_bps if up else rates.down_bps
    return lambda _, at_s: steps_bps[_place(rates, at_s)[1]]


def _place(rates: Rates, at_s: float) -> tuple[float, int]:
    """A recording repeats. This is when its current lap began, and the step that it is at."""
    laps, within_s = divmod(at_s + 1e-8, rates.times_s[-1])
    return laps * rates.times_s[-1], bisect.bisect_right(rates.times_s, within_s) - 1
