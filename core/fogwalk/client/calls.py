"""One call, from the pieces that come back to what its listener is told. No I/O.

Both clients and the embedded agent use it. A listener hears of the items in order, and then of
exactly one end, unless the call is cancelled first.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from fogwalk.errors import AgentUnavailable, FogwalkError
from fogwalk.flow.items import ItemReader
from fogwalk.flow.payload import Buffer, Payload, collect


class Result(NamedTuple):
    output: bytes
    #: Where the task ran and where its time went. docs/python.md lists the keys.
    receipt: dict[str, Any]


class Listener(Protocol):
    """A buffer is `bytes` for a plain task, and is writable for a task that has a `call`."""

    def item(self, item: Buffer) -> None: ...

    def end(self, output: Buffer, receipt: dict[str, Any] | None) -> None: ...

    def fail(self, error: FogwalkError) -> None: ...


class Agent(Protocol):
    """The way back to whoever runs the call."""

    def cancel(self, call: "Call") -> None: ...

    def more(self, call: "Call", amount: int) -> None: ...


@dataclass(slots=True)
class _Piece:
    """An item or an output. Its data is None if it was cut off."""

    data: Buffer | None = None
    arriving: bool = False


class Call:
    def __init__(self, agent: Agent | None, listener: Listener, *, writable: bool = False) -> None:
        #: The agent's own record of it.
        self.key: Any = None
        self._agent, self._writable = agent, writable
        self._listener: Listener | None = listener
        self._items: deque[_Piece] | None = None
        self._reader = ItemReader()
        self._outputs: dict[object, _Piece] = {}
        self._ending: tuple[_Piece | FogwalkError, dict[str, Any] | None] | None = None
        self._cut_off = self._behind = False
        self._next: Call | None = None

    @property
    def paced(self) -> bool:
        return self._items is not None

    def cancel(self) -> None:
        """The listener hears nothing more."""
        agent = self._agent
        self._forget()
        if agent is not None:
            agent.cancel(self)
        self._let_next_end()

    def end_after(self, earlier: "Call") -> None:
        """A small result must not pass an older frame's large one that is still being read."""
        if earlier._listener is not None:
            earlier._next, self._behind = self, True

    def consumed(self, item: Buffer) -> None:
        """The program has taken an item, so the generator may go on."""
        if (amount := self._reader.read(len(item))) and self._agent is not None:
            self._agent.more(self, amount)

    # What comes back.

    def output(self, name: object, payload: Payload) -> None:
        """One attempt's result has begun to arrive. `done` says which counts, by its name."""
        self._outputs[name] = self._piece(payload)

    def item(self, payload: Buffer | Payload) -> None:
        self._items = self._items or deque()
        self._items.append(self._piece(payload))
        self._tell()

    def done(self, name: object, payload: Buffer | Payload, receipt: dict[str, Any] | None) -> None:
        piece = self._outputs.pop(name, None) or self._piece(payload)
        self._agent, self._ending = None, (piece, receipt)
        self._tell()

    def failed(self, error: FogwalkError) -> None:
        self._agent, self._ending = None, (error, None)
        self._tell()

    def _piece(self, payload: Buffer | Payload) -> _Piece:
        if not isinstance(payload, Payload):
            return _Piece(bytearray(payload) if self._writable else bytes(payload))
        piece = _Piece(arriving=True)

        def arrived(data: Buffer | None) -> None:
            piece.data, piece.arriving = data, False
            self._tell()

        collect(payload, arrived, writable=self._writable)
        return piece

    def _tell(self) -> None:
        items = self._items
        while items and self._listener is not None:
            if items[0].arriving:
                return
            data = items.popleft().data
            self._cut_off |= data is None
            if data is not None and not self._cut_off:
                self._listener.item(data)
        if self._ending is None or self._behind or (listener := self._listener) is None:
            return
        outcome, receipt = self._ending
        if isinstance(outcome, _Piece) and outcome.arriving:
            return
        self._forget()
        if isinstance(outcome, FogwalkError):
            listener.fail(outcome)
        elif outcome.data is None or self._cut_off:
            listener.fail(gone())
        else:
            listener.end(outcome.data, receipt)
        self._let_next_end()

    def _let_next_end(self) -> None:
        if (call := self._next) is not None:
            self._next, call._behind = None, False
            call._tell()

    def _forget(self) -> None:
        self._agent = self._listener = self._ending = self._items = None
        self._outputs.clear()


class Plain:
    """The listener of `submit` and `offload`."""

    def __init__(
        self, succeed: Callable[[Any], None], fail: Callable[[FogwalkError], None]
    ) -> None:
        self.fail, self.succeed = fail, succeed

    @classmethod
    def of(cls, future: Any) -> "Plain":
        """For an asyncio future, which may have been cancelled a moment ago."""
        return cls(
            lambda value: None if future.done() else future.set_result(value),
            lambda error: None if future.done() else future.set_exception(error),
        )

    def item(self, item: Buffer) -> None:
        """A worker joins the items of a task that has no `call`, so none comes here."""

    def end(self, output: Buffer, receipt: dict[str, Any] | None) -> None:
        self.succeed(output if receipt is None else Result(bytes(output), receipt))


def refused(listener: Listener, error: FogwalkError) -> Call:
    call = Call(None, listener)
    call.failed(error)
    return call


def gone() -> AgentUnavailable:
    return AgentUnavailable("the connection to the agent closed before the task ended")
