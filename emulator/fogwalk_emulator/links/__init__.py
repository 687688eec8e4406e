"""The links between members: shaped by the kernel (`tc`) or by a user-space relay."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from fogwalk_emulator.world.links import Link

#: Who connects, and the node that it connects to.
Pair = tuple[str, str]
Address = tuple[str, int]
#: From the rates that the busy senders would have alone, the rate that each of them gets.
Sharing = Callable[[Sequence[float]], float]


class Route(NamedTuple):
    #: With none, everything is dropped without a word, as by a radio out of range.
    link: Link | None
    node: Address
    #: The hub's own address, as the member that connects sees it.
    near: str
    #: Set if the link shares its air with the others to the same node.
    sharing: Sharing | None = None
    #: Whether its rate follows a recording, and so changes many times a second.
    recorded: bool = False


class Links(Protocol):
    async def apply(self, routes: Mapping[Pair, Route]) -> dict[Pair, Address]:
        """Make these the only links. Returns where each begins, which holds while it is listed."""
