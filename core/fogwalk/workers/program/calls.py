"""Calls a service with a task's arguments, be it a function, a generator or a class."""

from __future__ import annotations

import time

from . import results, values
from .objects import Holder
from .protocol import BATCH, CALL, CLOSE, IS_CLASS, NO_MORE_ITEMS, REQUEST, Refusal, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

#: Calls that were quick may turn slow or large, and must not then share one deadline.
_BATCH_S, _BATCH_BYTES = 0.02, 2**20


class Caller:
    def __init__(self, target: Any) -> None:
        self._target = target
        self._holder = Holder(target)

    @property
    def holds(self) -> bool:
        return self._holder.object_id is not None

    def call(self, call: bytes, payload: bytearray, emit: Callable[[list[Any]], None]) -> list[Any]:
        verb, is_class = call[:1], isinstance(self._target, type)
        if verb == CALL and is_class:
            # The caller could not know, and asks again for a worker that keeps the object.
            return [IS_CLASS]
        if verb == CALL:
            output = results.call(self._target, payload)
            if not results.is_generator(output):
                return results.encode(output)
            results.drain(output, emit, call[1:])
            return [NO_MORE_ITEMS]
        if verb == BATCH and not is_class:
            return values.encode(self._batch(results.arguments(payload)), capture=False)
        if verb == CLOSE:
            self._holder = Holder(self._target)
            return []
        if verb != REQUEST or not is_class:
            raise Refusal("bad_input", "the service is not a class")
        try:
            return self._holder.serve(payload, emit, call[1:])
        except values.Malformed as error:
            raise Refusal("bad_input", f"the request cannot be read: {error}") from None

    def _batch(self, calls: list[bytes]) -> tuple[list[bytes], str]:
        """The results of the first calls, and the next one's error. The rest are sent again."""
        outputs: list[bytes] = []
        size, until = 0, time.monotonic() + _BATCH_S
        for arguments in calls:
            try:
                output = results.call(self._target, arguments)
                if results.is_generator(output):
                    break
                outputs.append(b"".join(results.encode(output)))
            except MemoryError:
                raise
            except Exception as error:
                return outputs, describe(error)
            size += len(outputs[-1])
            if size > _BATCH_BYTES or time.monotonic() > until:
                break
        return outputs, ""


def plain(output: Any) -> bytes:
    """The output of a task that is bytes in and bytes out. A generator's items are joined."""
    output = results.settle(output)
    joined = bytearray()
    for piece in results.items(output) if results.is_generator(output) else [output]:
        if not isinstance(piece, (bytes, bytearray, memoryview)):
            raise TypeError(
                f"the service returned {type(piece).__name__}, not bytes; for other values, call "
                "it through `service()`, or `fogwalk submit --values`"
            )
        joined += bytes(piece)
        if len(joined) > values.MOST_BYTES:
            raise ValueError(f"the result passes the limit of {values.MOST_BYTES:,} bytes")
    return bytes(joined)
