"""Values as bytes, for the client and the worker alike.

What is decoded is equal to what was encoded, and of the same type. No code of the sender's runs.
"""

from __future__ import annotations

import struct
import sys

from .value_layout import ALIGN, MOST_BYTES, MOST_DEPTH, MOST_ITEMS, SIZE, CannotTravel, Malformed
from .value_reader import Reader
from .value_writer import StateWriter, Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["MOST_BYTES", "MOST_DEPTH", "MOST_ITEMS", "CannotTravel", "Malformed"]
_MOST_SECTIONS = 4096


def encode(value: Any, *, capture: bool = True) -> list[Any]:
    """Flat buffers, to be sent back to back. With `capture`, all are `bytes`."""
    return Writer(capture).message(value)


def encode_state(value: Any, *, unaliased: bool) -> bytes:
    """As `encode`, and with sets and the containers of `collections`."""
    return b"".join(StateWriter(unaliased).message(value))


def decode(message: Any) -> Any:
    """Large arrays are views of the message, if that is writable."""
    try:
        reader = Reader(message)
        value = reader.value(0)
        if reader.at != len(reader.structure) or reader.beside_at != len(reader.view):
            raise Malformed("its length is wrong")
        return value
    except (Malformed, MemoryError):
        raise
    except ImportError:
        raise Malformed(f"it holds an array, and {sys.executable} has no NumPy") from None
    except Exception as error:
        raise Malformed(f"it is malformed ({type(error).__name__}: {error!s:.100})") from None


def bundle(*sections: list[Any]) -> list[Any]:
    """Several messages as one, so that none has to be encoded or copied again."""
    sizes = [sum(map(len, section)) for section in sections]
    parts: list[Any] = [struct.pack(f"<{len(sizes) + 1}I", len(sizes), *sizes)]
    end = len(parts[0])
    for index, size in enumerate(sizes):
        if size:
            parts += (bytes(-end % ALIGN), *sections[index])
            end += -end % ALIGN + size
    return parts


def unbundle(message: Any) -> list[memoryview]:
    view, sections = memoryview(message), []
    count = SIZE.unpack_from(view)[0] if len(view) >= SIZE.size else _MOST_SECTIONS + 1
    end = SIZE.size * (count + 1)
    if count > _MOST_SECTIONS or end > len(view):
        raise Malformed("it is not a bundle")
    for size in struct.unpack_from(f"<{count}I", view, SIZE.size):
        end += size and -end % ALIGN + size
        sections.append(view[end - size : end])
    if end != len(view):
        raise Malformed("its length is wrong")
    return sections
