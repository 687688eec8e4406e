"""Where a device can look for nodes without the broker, and when it tries each place. No I/O.

A place is only ever tried. Its node gets tasks once it has answered with an advert, so a node that
has gone for good costs no task any time.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from fogwalk.config import limits
from fogwalk.config.names import check_member_name
from fogwalk.dispatch.adverts import Advert

Address = tuple[str, int]
#: Time for the broker to bring a node's advert, which is cheaper than a session.
HEAD_START_S = 0.5
#: The longest pause between tries of a given node, or of any node while the broker is away.
EAGER_S = 8.0
#: The same while the broker is there, and would tell of a node that came back.
PATIENT_S = 300.0


@dataclass(slots=True, eq=False)
class Place:
    address: Address
    #: Empty for a given address that has never answered.
    name: str = ""
    bssids: list[str] = field(default_factory=list)
    #: Of the certificate that last answered here.
    serial: int | None = None
    given: bool = False
    #: Infinite while it is being tried.
    try_at: float = 0.0
    pause_s: float = HEAD_START_S
    #: Why the last try failed.
    problem: str = ""


class KnownNodes:
    def __init__(self, given: Iterable[Address] = ()) -> None:
        self.given = [Place(address, given=True) for address in dict.fromkeys(given)]
        #: By name. The node that was last in session, or first heard most lately, comes last.
        self.remembered: dict[str, Place] = {}
        #: Whether `state` would differ from what it last returned.
        self.changed = False

    def places(self) -> list[Place]:
        """In the order of trying: those given, those that have had a session, and the rest."""
        named = {place.name for place in self.given if not place.problem}
        others = [place for place in reversed(self.remembered.values()) if place.name not in named]
        return self.given + sorted(others, key=lambda place: place.serial is None)

    def hear(self, advert: Advert, now: float) -> None:
        address = advert.host, advert.port
        if (place := self.remembered.get(advert.name)) is None:
            if len(self.remembered) >= limits.KNOWN_NODES:
                del self.remembered[next(iter(self.remembered))]
            place = self.remembered[advert.name] = Place(address, advert.name)
            self.changed = True
        self.changed |= (place.address, place.bssids) != (address, advert.bssids)
        place.address, place.bssids, place.problem = address, advert.bssids, ""
        place.try_at, place.pause_s = now + HEAD_START_S, HEAD_START_S

    def met(self, name: str, serial: int) -> None:
        if place := self.remembered.pop(name, None):
            # A new order alone is not worth a write to a Pi's memory card.
            self.changed |= place.serial != serial
            place.serial, self.remembered[name] = serial, place

    def forget(self, name: str) -> None:
        self.changed |= self.remembered.pop(name, None) is not None

    def tried(self, place: Place, problem: str, has_broker: bool, now: float) -> None:
        most_s = PATIENT_S if has_broker and not place.given else EAGER_S
        place.pause_s = min(2 * place.pause_s, most_s) if problem else HEAD_START_S
        place.try_at, place.problem = now + (place.pause_s if problem else EAGER_S), problem

    def lost_broker(self, now: float) -> None:
        for place in self.remembered.values():
            if place.try_at < math.inf:
                place.try_at, place.pause_s = now, HEAD_START_S

    def state(self) -> list[dict[str, Any]]:
        self.changed = False
        return [
            {
                "name": place.name,
                "host": place.address[0],
                "port": place.address[1],
                "bssids": place.bssids,
                "serial": place.serial and f"{place.serial:x}",
            }
            for place in self.remembered.values()
        ]

    def restore(self, state: list[dict[str, Any]], now: float) -> None:
        self.remembered = {
            check_member_name(each["name"]): Place(
                (str(each["host"]), int(each["port"])),
                each["name"],
                list(map(str, each["bssids"])),
                each["serial"] and int(each["serial"], 16),
                try_at=now + HEAD_START_S,
            )
            for each in state[-limits.KNOWN_NODES :]
        }
