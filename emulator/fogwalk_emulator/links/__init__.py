"""The links between members: shaped by the kernel (`tc`) or by a user-space relay."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from fogwalk_emulator.world.world import Link

#: Who connects, and the node that it connects to.
Pair = tuple[str, str]
Address = tuple[str, int]


class Route(NamedTuple):
    link: Link
    node: Address
    #: The emulator's own address, as the member that connects sees it.
    near: str
    #: A cut link drops everything without a word, as a radio out of range does.
    cut: bool = False


class Links(Protocol):
    async def apply(self, routes: Mapping[Pair, Route]) -> dict[Pair, Address]:
        """Make these the only links. Returns the address at which each one begins."""
