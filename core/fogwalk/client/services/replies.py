"""A call as its caller sees it."""

import zlib
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from fogwalk.client.calls import Result
from fogwalk.client.services.port import Options, Task
from fogwalk.errors import BadInput, Cancelled, FogwalkError, ServiceError
from fogwalk.workers.program import results, values

Receipt = dict[str, Any]
#: Starts a call with these arguments, and these options beside the service's own.
Begin = Callable[[list[bytes], Options], "Reply"]


def capture(label: str, positional: tuple[Any, ...], keywords: dict[str, Any]) -> list[bytes]:
    """The arguments as they are now. Later changes to them reach no attempt and no replay."""
    try:
        return values.encode((positional, keywords))
    except values.CannotTravel as error:
        if len(error.path) < 2:
            raise BadInput(f"{label}: the call {error.what}") from None
        key = error.path[1]
        name = f"argument {key + 1}" if isinstance(key, int) else f"argument {key!r}"
        hint = "; pass None, numbers, strings, bytes, lists, tuples, dicts or NumPy arrays"
        raise BadInput(f"{label}: {error.inside(name, skip=2)}{hint * error.by_type}") from None


def _nothing() -> None:
    pass


class Reply:
    """It is `answered` by a value, an error or a generator's first item, and later `ended`."""

    answered = ended = yields = False
    value: Any = None
    error: FogwalkError | None = None
    receipt: Receipt | None = None
    #: Called after each change.
    watcher: Callable[[], None] = staticmethod(_nothing)
    task: Task | None = None
    #: Whether the generator waits for its items to be taken.
    paced = True
    #: The bytes of its result.
    size = 0
    _had = _checksum = 0
    #: Each with what tells the generator that it has been taken.
    _items: "deque[tuple[Any, Callable[[], None]]] | tuple[()]" = ()

    def __init__(self, label: str, parts: list[bytes]) -> None:
        self.label, self.parts = label, parts

    def ready(self) -> bool:
        """Whether `take` would not have to wait."""
        return self.ended or bool(self._items)

    @property
    def progress(self) -> bytes:
        return results.Progress.pack(self._had, self._checksum) if self._had else b""

    def abort(self, error: FogwalkError) -> None:
        raise NotImplementedError

    def cancel(self) -> None:
        self.abort(Cancelled("the caller cancelled it"))

    def drop(self) -> None:
        """No one wants the rest of a generator's items."""
        self.cancel()
        self._items, self.error = deque(maxlen=0), None

    def settle(
        self,
        succeed: Callable[[Any], None],
        fail: Callable[[FogwalkError], None],
        value_of: "Callable[[Reply], Any]",
        *,
        receipt: bool,
    ) -> None:
        """Complete a future when this is answered."""

        def watch() -> None:
            self.watcher = _nothing
            if self.error is not None and not self.yields:
                fail(self.error)
            elif receipt:
                self.receipt = self.receipt or {}  # A generator's is filled in when it ends.
                succeed(Result(value_of(self), self.receipt))
            else:
                succeed(value_of(self))

        self.watcher = watch

    def keep_receipt(self, receipt: Receipt | None) -> None:
        if self.receipt is None:
            self.receipt = receipt
        elif receipt is not None:
            self.receipt.update(receipt)

    def take(self, stop: type[Exception]) -> Any:
        """A generator's next item. After the last, this raises its error once, and then `stop`."""
        if not self._items:
            error, self.error = self.error, None
            raise error or stop
        item, consumed = self._items.popleft()
        consumed()
        return item

    def unpace(self) -> None:
        self.paced = False
        if self._items:
            held, self._items = self._items, deque((item, _nothing) for item, _ in self._items)
            for _, consumed in held:
                consumed()

    def item(self, output: Any) -> None:
        # The checksum comes first, as the caller may write to an array that is a view of this.
        self._had, self._checksum = self._had + 1, zlib.crc32(output, self._checksum)
        item = self.decode(output)
        if self.ended:
            return
        if not isinstance(self._items, deque):
            self._items = deque()
        assert self.task is not None
        consumed = partial(self.task.consumed, output)
        self._items.append((item, consumed if self.paced else _nothing))
        if not self.paced:
            consumed()
        self.answered = self.yields = True
        self.watcher()

    def decode(self, output: Any) -> Any:
        self.size = len(output)
        try:
            return values.decode(output)
        except values.Malformed as error:
            self.abort(ServiceError(f"{self.label}: its result cannot be read: {error}"))

    def finish(self, error: FogwalkError | None = None) -> None:
        if not self.ended:
            self.answered = self.ended = True
            self.error, self.parts = error, []
            watcher, self.watcher = self.watcher, _nothing
            watcher()
