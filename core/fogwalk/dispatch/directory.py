"""The nodes that a device knows, and which of them it sees. No I/O.

Visible means advertised, and in the latest scan if both the device scans and the node names a
BSSID. Adverts come from the broker and over open sessions. While the broker is away no advert
expires, as silence then says nothing about a node.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from fogwalk.config import limits
from fogwalk.config.names import LOCAL
from fogwalk.dispatch.adverts import Advert, Seen
from fogwalk.dispatch.known import Address, KnownNodes, Place
from fogwalk.errors import ProtocolError
from fogwalk.selection import Candidate

HEARTBEAT_S = 5.0
#: Two heartbeats may go missing.
ADVERT_LIFE_S = 3.2 * HEARTBEAT_S


@dataclass(slots=True)
class Entry:
    advert: Advert
    node: Candidate
    message: bytes
    expires_at: float
    address: Address = ("", 0)
    #: Why it is left out; empty if it is visible.
    left_out: str = "new"


class Directory:
    def __init__(
        self,
        *,
        scans: bool,
        reachable: Callable[[str], bool],
        changed: Callable[[list[Candidate], list[str], list[str]], None],
        protocol: int = 1,
    ) -> None:
        """`changed` gets the visible nodes, those that left range, and those that are new again."""
        self.entries: dict[str, Entry] = {}
        #: Addresses to use in place of those advertised.
        self.addresses: dict[str, Address] = {}
        self.known = KnownNodes()
        self.wake_at = math.inf
        self.ignored = 0
        self._scan: dict[str, Seen] | None = {} if scans else None
        self._reachable, self._changed, self._protocol = reachable, changed, protocol
        self._listening = False

    def hear(self, sender: str, message: bytes, now: float) -> None:
        role, _, name = sender.partition(".")
        entry = self.entries.get(name) if role == "node" else None
        if entry is not None and not message:
            del self.entries[name]
            self._report()
        elif entry is not None and message == entry.message:
            entry.expires_at = now + ADVERT_LIFE_S
        elif advert := self._read(role, name, message):
            self._update(entry, advert, message, now)
        elif message:
            self.ignored += 1

    def see(self, seen: list[Seen] | None) -> None:
        """None when scanning has stopped working: being advertised is then enough."""
        self._scan = None if seen is None else {sighting.bssid: sighting for sighting in seen}
        self._judge_all()

    def to_try(self, most: int, now: float) -> list[tuple[Place, Address]]:
        """Where to look now. Each place is out of turn until it is `found` or `missed`."""
        chosen: list[tuple[Place, Address]] = []
        for place in self.known.places():
            entry = self.entries.get(place.name)
            # A given node may have no broker, so only a session keeps its advert fresh.
            wanted = entry is None or (place.given and not entry.node.in_session)
            if wanted and place.try_at <= now and len(chosen) < most:
                bssids = self.known.remembered.get(place.name, place).bssids
                other = None if place.given else self.addresses.get(place.name)
                address, _, left_out = self._locate(bssids, other or place.address)
                if not left_out:
                    place.try_at = math.inf
                    chosen.append((place, address))
        return chosen

    def answered(self, address: Address, name: str) -> None:
        """A given address that works takes the place of the one that its node advertises."""
        for place in self.known.given:
            if place.address == address:
                self.addresses.pop(place.name, None)
                place.name, self.addresses[name] = name, address
                self._judge_all()

    def found(self, place: Place, name: str, now: float) -> None:
        if place.given:
            self.answered(place.address, name)
        problem = "" if name == place.name else f"the node {name} is there now"
        self.known.tried(place, problem, self._listening, now)

    def missed(self, place: Place, problem: str, now: float) -> None:
        self.known.tried(place, problem, self._listening, now)
        if place.given and place.name in self.addresses:
            del self.addresses[place.name]
            self._judge_all()

    def forget(self, name: str) -> None:
        """For a node that is revoked."""
        self.known.forget(name)
        if self.entries.pop(name, None):
            self._report()

    def listen(self, listening: bool, now: float) -> None:
        self._listening = listening
        if not listening:
            self.known.lost_broker(now)
        for entry in self.entries.values():
            entry.expires_at = now + ADVERT_LIFE_S
        self.tick(now)

    def tick(self, now: float) -> None:
        self.wake_at = math.inf
        if self._listening:
            live = {name: entry for name, entry in self.entries.items() if entry.expires_at > now}
            self.wake_at = min((entry.expires_at for entry in live.values()), default=math.inf)
            if len(live) < len(self.entries):
                self.entries = live
                self._report()

    def _read(self, role: str, name: str, message: bytes) -> Advert | None:
        if role != "node" or name == LOCAL or len(message) > limits.ADVERT_BYTES:
            return None
        try:
            advert = Advert.decode(message)
        except ProtocolError:
            return None
        return advert if advert.name == name else None

    def _update(self, entry: Entry | None, advert: Advert, message: bytes, now: float) -> None:
        if entry is None:
            if len(self.entries) >= limits.KNOWN_NODES and not self._make_room():
                self.ignored += 1
                return
            entry = self.entries[advert.name] = Entry(advert, Candidate(advert.name, 1), b"", 0)
        self.known.hear(advert, now)
        old, before = entry.advert, (entry.left_out, entry.address, entry.advert.boot)
        entry.advert, entry.message, entry.expires_at = advert, message, now + ADVERT_LIFE_S
        self.wake_at = min(self.wake_at, entry.expires_at)
        node = entry.node
        node.speed_hz, node.slots, node.services = advert.speed_hz, advert.slots, advert.services
        node.queue, node.queue_limit = max(0, advert.queue - node.in_flight), advert.queue_limit
        node.reserve, node.power_w, node.forwards = advert.reserve, advert.power_w, advert.forwards
        node.versions, node.withdrawn = advert.versions, advert.withdrawn
        self._judge(entry)
        if entry.left_out:
            if not before[0]:
                self._report()
        elif before != ("", entry.address, advert.boot) or old.versions != advert.versions:
            self._report(fresh=[advert.name])
        elif _offering(old) != _offering(advert):
            self._report()

    def _make_room(self) -> bool:
        unseen = next((name for name, entry in self.entries.items() if entry.left_out), None)
        return unseen is not None and self.entries.pop(unseen) is not None

    def _judge_all(self) -> None:
        was = {name: (entry.left_out, entry.address) for name, entry in self.entries.items()}
        for entry in self.entries.values():
            self._judge(entry)
        moved = [
            n for n, entry in self.entries.items() if was[n] != (entry.left_out, entry.address)
        ]
        if moved:
            left = [name for name in moved if self.entries[name].left_out]
            self._report(left, [name for name in moved if not self.entries[name].left_out])

    def _judge(self, entry: Entry) -> None:
        advert = entry.advert
        address = self.addresses.get(advert.name) or (advert.host, advert.port)
        entry.address, seen, entry.left_out = self._locate(advert.bssids, address)
        if advert.protocol != self._protocol:
            theirs, ours = advert.protocol, self._protocol
            entry.left_out = f"it speaks protocol {theirs}, not {ours}; upgrade the older"
        if seen is not None:
            entry.node.rssi_dbm = seen.rssi_dbm

    def _locate(self, bssids: list[str], address: Address) -> tuple[Address, Seen | None, str]:
        """The address to use, the best sighting, and why the node is left out, if it is."""
        best = None
        if self._scan is not None and bssids:
            heard = [self._scan[bssid] for bssid in bssids if bssid in self._scan]
            if not heard:
                return address, None, "not in the latest scan"
            best = max(heard, key=lambda seen: seen.rssi_dbm or -math.inf)
            address = best.host or address[0], best.port or address[1]
        if not self._reachable(address[0]):
            return address, best, "beyond loopback, which needs a fleet's credentials"
        return address, best, ""

    def _report(self, left: list[str] | None = None, fresh: list[str] | None = None) -> None:
        names = sorted(name for name, entry in self.entries.items() if not entry.left_out)
        self._changed([self.entries[name].node for name in names], left or [], fresh or [])


def _offering(advert: Advert) -> object:
    return advert.services.keys(), advert.withdrawn, advert.queue_limit, advert.forwards
