"""Turns what a function or method returns into a result: awaits it, or sends its items."""

from __future__ import annotations

import struct
import zlib

from . import values
from .protocol import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

#: How many items a caller has had, and their checksum.
Progress = struct.Struct("<QI")
#: One loop serves every task, as a service may keep connections that belong to it.
_loops: list[Any] = []


def arguments(message: Any) -> Any:
    try:
        return values.decode(message)
    except values.Malformed as error:
        raise Refusal("bad_input", f"the call cannot be read: {error}") from None


def call(function: Any, message: Any) -> Any:
    positional, keywords = arguments(message)
    return settle(function(*positional, **keywords))


def settle(output: Any) -> Any:
    if not hasattr(type(output), "__await__"):
        return output
    if not _loops:
        import asyncio

        _loops.append(asyncio.new_event_loop())
        asyncio.set_event_loop(_loops[0])
    return _loops[0].run_until_complete(output)


def is_generator(output: Any) -> bool:
    return hasattr(type(output), "__next__") or hasattr(type(output), "__anext__")


def items(generator: Any) -> Iterator[Any]:
    if hasattr(generator, "__next__"):
        yield from generator
        return
    try:
        while True:
            yield settle(generator.__anext__())
    except StopAsyncIteration:
        pass


def encode(output: Any) -> list[Any]:
    try:
        return values.encode(output, capture=False)
    except values.CannotTravel as error:
        raise TypeError(f"the result cannot travel: {error.inside('result')}") from None


def checksum(parts: list[Any], so_far: int = 0) -> int:
    for part in parts:
        so_far = zlib.crc32(part, so_far)
    return so_far


def drain(generator: Any, emit: Callable[[list[Any]], None], progress: bytes = b"") -> int:
    """Send the items that the caller has not had, and return the checksum of all."""
    had, expected = Progress.unpack(progress) if progress else (0, 0)
    count = total = 0
    for count, item in enumerate(items(generator), 1):
        parts = encode(item)
        total = checksum(parts, total)
        if count == had and total != expected:
            break
        if count > had:
            emit(parts)
    if count < had or (count == had and total != expected):
        raise Refusal("state_lost", f"run again, the generator did not repeat its {had:,} items")
    return total
