"""From a value to a message."""

from __future__ import annotations

import struct
import sys
from itertools import chain

from .value_layout import (
    ALIGN,
    BESIDE_BYTES,
    COMPLEX,
    FACTORIES,
    FLOAT,
    INT,
    MOST_BYTES,
    MOST_DEPTH,
    MOST_ITEMS,
    SIZE,
    SIZED,
    CannotTravel,
    check_keys,
    describe_dtype,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: With fewer items, asking whether they are alike costs more than it saves.
_ALIKE_ITEMS = 8


class Writer:
    def __init__(self, capture: bool) -> None:
        self.capture = capture
        self.structure = bytearray(SIZE.size)
        self.beside: list[Any] = []
        self.items = self.bytes = 0

    def message(self, value: Any) -> list[Any]:
        self.value(value, 0)
        size = len(self.structure)
        SIZE.pack_into(self.structure, 0, size)
        parts: list[Any] = [bytes(self.structure)]
        for buffer in self.beside:
            if padding := -size % ALIGN:
                parts.append(bytes(padding))
            parts.append(buffer)
            size += padding + len(buffer)
        self.make_room(size - self.bytes)
        return parts

    def value(self, value: Any, depth: int) -> None:
        kind, out = type(value), self.structure
        if kind is float:
            out += FLOAT.pack(b"d", value)
        elif kind is int:
            if -(2**63) <= value < 2**63:
                out += INT.pack(b"i", value)
            else:
                self.sized(b"I", value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))
        elif kind is str:
            self.sized(b"s", value.encode("utf-8", "surrogatepass"))
        elif kind is tuple or kind is list:
            self.sequence(b"t" if kind is tuple else b"l", value, depth)
        elif kind is dict:
            self.mapping(value, depth)
        elif value is None:
            out += b"N"
        elif kind is bool:
            out += b"T" if value else b"F"
        elif kind is bytes:
            self.sized(b"b", value)
        elif kind is bytearray:
            self.sized(b"B", bytes(value) if self.capture else value)
        elif kind is complex:
            out += COMPLEX.pack(b"c", value.real, value.imag)
        else:
            self.other(value, depth)

    def sized(self, tag: bytes, buffer: Any) -> None:
        self.make_room(len(buffer))
        self.structure += SIZED.pack(tag, len(buffer))
        if len(buffer) < BESIDE_BYTES:
            self.structure += buffer
        else:
            self.beside.append(buffer)

    def make_room(self, size: int) -> None:
        self.bytes += size
        if self.bytes > MOST_BYTES:
            raise CannotTravel(f"passes the limit of {MOST_BYTES:,} bytes")

    def open(self, tag: bytes, count: int, depth: int) -> None:
        self.items += count
        if depth >= MOST_DEPTH:
            raise CannotTravel(f"holds itself, or is nested over {MOST_DEPTH} deep")
        if self.items > MOST_ITEMS:
            raise CannotTravel(f"passes the limit of {MOST_ITEMS:,} items; use an array")
        self.structure += SIZED.pack(tag, count)

    def sequence(self, tag: bytes, items: Any, depth: int) -> None:
        if len(items) >= _ALIKE_ITEMS and self.alike(tag, items, depth):
            return
        self.open(tag, len(items), depth)
        index, write = 0, self.value
        try:
            for index, item in enumerate(items):  # noqa: B007
                write(item, depth + 1)
        except CannotTravel as error:
            error.path.insert(0, index)
            raise

    def alike(self, tag: bytes, items: Any, depth: int) -> bool:
        """Items of one type can be written together, by code that runs in C. False if not these."""
        kind = type(items[0])
        if kind not in (float, int, str, tuple, list, dict) or len(set(map(type, items))) > 1:
            return False
        if kind is str:
            text = "\0".join(items)
            if text.count("\0") >= len(items):
                return False
            self.open(b"j", len(items), depth)
            self.sized(tag, text.encode("utf-8", "surrogatepass"))
        elif kind is float or kind is int:
            code = "d" if kind is float else "q"
            try:
                buffer = struct.pack(f"<{len(items)}{code}", *items)
            except struct.error:
                return False
            self.structure += b"p" + tag
            self.sized(code.encode(), buffer)
        else:
            return self.columns(tag, items, depth)
        return True

    def columns(self, tag: bytes, rows: Any, depth: int) -> bool:
        """Rows of one shape, such as a detector's boxes, go as columns, whose items are alike."""
        kind, width = type(rows[0]), len(rows[0])
        if not 0 < width < len(rows) or len(set(map(len, rows))) > 1:
            return False
        keys = tuple(rows[0]) if kind is dict else ()
        if keys:
            if set(map(type, chain.from_iterable(rows))) != {str} or len(set(map(tuple, rows))) > 1:
                return False
            rows = list(map(dict.values, rows))
        self.open(b"z", len(rows) * (1 + width), depth)
        self.structure += tag + (b"l" if kind is list else b"t")
        self.value(keys, depth + 1)
        try:
            self.sequence(b"l", list(zip(*rows)), depth)  # noqa: B905
        except CannotTravel as error:
            if len(error.path) > 1:
                column: Any = error.path[0]
                error.path[:2] = error.path[1], keys[column] if keys else column
            raise
        return True

    def mapping(self, items: Any, depth: int) -> None:
        check_keys(items, CannotTravel)
        self.open(b"m", 2 * len(items), depth)
        key, write = None, self.value
        try:
            for key, item in items.items():
                write(key, depth + 1)
                write(item, depth + 1)
        except CannotTravel as error:
            error.path.insert(0, key)
            raise

    def other(self, value: Any, depth: int) -> None:
        # Whoever made an array has imported NumPy, and no one else should pay for that.
        numpy, kind = sys.modules.get("numpy"), type(value)
        if numpy and kind is numpy.ndarray:
            self.array(b"a", value, depth)
        elif numpy and kind in (numpy.str_, numpy.bytes_):  # An array would drop their last zeros.
            self.structure += b"u"
            self.value("".join(value) if kind is numpy.str_ else bytes(value), depth)
        elif numpy and isinstance(value, numpy.generic) and kind is value.dtype.type:
            self.array(b"g", numpy.asarray(value), depth)
        else:
            module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
            raise CannotTravel(f"is of type {module}{kind.__qualname__}", by_type=True)

    def array(self, tag: bytes, array: Any, depth: int) -> None:
        if tag == b"a" and array.flags.f_contiguous and not array.flags.c_contiguous:
            tag, array = b"f", array.T
        self.structure += tag
        self.value(describe_dtype(array.dtype), depth + 1)
        self.structure += struct.pack(f"<B{array.ndim}q", array.ndim, *array.shape)
        if array.nbytes > MOST_BYTES - self.bytes:  # Before a copy is made.
            self.make_room(array.nbytes)
        if self.capture or array.nbytes < BESIDE_BYTES or not array.flags.c_contiguous:
            self.sized(b"b", array.tobytes())
        else:
            self.sized(b"b", memoryview(array.reshape(-1).view("u1")))


class StateWriter(Writer):
    """Two names for one list or array would come back as two copies, which then drift apart."""

    def __init__(self, unaliased: bool) -> None:
        super().__init__(capture=False)
        self.unaliased = unaliased
        #: The values are kept, so that no id is used again.
        self.seen: dict[int, Any] = {}
        self.spans: list[tuple[int, int]] = []

    def message(self, value: Any) -> list[Any]:
        parts, spans = super().message(value), sorted(self.spans)
        if any(spans[index][0] < spans[index - 1][1] for index in range(1, len(spans))):
            raise CannotTravel("holds arrays that share their memory")
        return parts

    def value(self, value: Any, depth: int) -> None:
        if type(value) in (list, dict, bytearray):
            self.note(value)
        super().value(value, depth)

    def columns(self, tag: bytes, rows: Any, depth: int) -> bool:
        return False  # Each row has to be noted.

    def note(self, value: Any) -> None:
        if self.unaliased and id(value) in self.seen:
            raise CannotTravel("is also held under another name")
        self.seen[id(value)] = value

    def other(self, value: Any, depth: int) -> None:
        from collections import Counter, OrderedDict, defaultdict, deque

        kind, detail = type(value), None
        if kind is deque:
            detail = value.maxlen
        elif kind is defaultdict and value.default_factory in FACTORIES:
            detail = FACTORIES.index(value.default_factory)
        elif kind not in (set, frozenset, Counter, OrderedDict):
            super().other(value, depth)
            return
        if kind is not frozenset:
            self.note(value)
        self.structure += b"k"
        self.value((kind.__name__, detail), depth + 1)
        self.value(dict(value) if isinstance(value, dict) else list(value), depth + 1)

    def array(self, tag: bytes, array: Any, depth: int) -> None:
        if self.unaliased and tag == b"a" and array.size:
            first = array.__array_interface__["data"][0]
            reaches = [(array.shape[axis] - 1) * array.strides[axis] for axis in range(array.ndim)]
            low, high = (sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
            self.spans.append((first + low, first + high + array.itemsize))
        super().array(tag, array, depth)
