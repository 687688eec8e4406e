"""The account of a task: where it ran, where its time went, and what it cost."""

from dataclasses import dataclass, field
from typing import Any

from fogwalk.config.names import LOCAL


@dataclass(slots=True)
class Receipt:
    """The seven times after `total_s` add up to it.

    A task that ends in an error has one too, for its last attempt. If no place took it, `node` is
    empty.
    """

    node: str = LOCAL
    switched: bool = False
    #: The times that the task was placed. Copies are counted apart.
    attempts: int = 0
    total_s: float = 0.0
    #: Before the last attempt: waiting for a node, and attempts that failed.
    stalled_s: float = 0.0
    switch_s: float = 0.0
    upload_s: float = 0.0
    wait_s: float = 0.0
    compute_s: float = 0.0
    download_s: float = 0.0
    #: What no one timed: the link's latency, and passing through the daemons.
    other_s: float = 0.0
    #: The parts of `switch_s`: connect, tls, create, start, ready and setup.
    switch_parts_s: dict[str, float] = field(default_factory=dict)
    #: Whether the worker came from the node's pool of ready ones.
    warm: bool = False
    cpu_s: float = 0.0
    bid: float = 0.0
    price: float = 0.0
    #: In millionths.
    charge: int = 0
    #: The nodes that the task was passed on to, in order.
    forwarded: list[str] = field(default_factory=list)
    #: Modelled: the device's power times the time it computed or sent, over all attempts.
    energy_j: float = 0.0
    #: Whole uploads that brought no result.
    wasted_uploads: int = 0
    #: Payloads to and from nodes, over all attempts.
    sent_bits: int = 0
    received_bits: int = 0
    #: Copies sent because the task was late or its node in doubt, and to try a new node.
    late_copies: int = 0
    trial_copies: int = 0
    #: The hash of the code that ran.
    version: str = ""
    #: For a call to an object: the node to which moving the object would pay.
    move_to: str | None = None

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}
