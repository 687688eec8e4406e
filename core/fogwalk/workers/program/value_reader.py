"""From a message to a value. It builds only the types named here, and trusts nothing."""

from __future__ import annotations

import struct
from itertools import repeat

from .value_layout import (
    ALIGN,
    BESIDE_BYTES,
    COMPLEX,
    FACTORIES,
    FLOAT,
    INT,
    MOST_DEPTH,
    MOST_ITEMS,
    SIZE,
    SIZED,
    Malformed,
    check_keys,
    dtype_of,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Reader:
    __slots__ = ("at", "beside_at", "items", "structure", "view")

    def __init__(self, message: Any) -> None:
        self.view = memoryview(message)
        self.at, self.items = SIZE.size, 0
        self.beside_at: int = SIZE.unpack_from(message)[0]
        self.structure = bytes(self.view[: self.beside_at])

    def value(self, depth: int) -> Any:
        structure, at = self.structure, self.at
        tag = structure[at : at + 1]
        if tag == b"d" or tag == b"i":
            self.at = at + 9
            return (FLOAT if tag == b"d" else INT).unpack_from(structure, at)[1]
        if tag == b"s":
            return str(self.sized(), "utf-8", "surrogatepass")
        if depth > MOST_DEPTH + 1:
            raise Malformed(f"it is nested over {MOST_DEPTH} deep")
        if tag == b"t" or tag == b"l" or tag == b"m":
            count, read = self.count(), self.value
            items = [read(depth + 1) for _ in range(count)] if count else []
            if tag != b"m":
                return items if tag == b"l" else tuple(items)
            check_keys(keys := items[::2], Malformed)
            return dict(zip(keys, items[1::2]))  # noqa: B905
        if tag == b"j" or tag == b"z":
            count = self.count()
            outer = list if structure[self.at : self.at + 1] == b"l" else tuple
            return outer(self.texts(count) if tag == b"j" else self.rows(count, depth))
        if tag == b"b":
            return bytes(self.sized())
        if tag == b"B":
            return bytearray(self.sized())
        if tag == b"I":
            return int.from_bytes(self.sized(), "little", signed=True)
        self.at = at + 1
        if tag == b"N" or tag == b"T" or tag == b"F":
            return None if tag == b"N" else tag == b"T"
        return self.rare(tag, depth)

    def count(self) -> int:
        count: int = SIZED.unpack_from(self.structure, self.at)[1]
        self.at, self.items = self.at + 5, self.items + count
        if self.items > MOST_ITEMS:
            raise Malformed(f"it passes the limit of {MOST_ITEMS:,} items")
        return count

    def texts(self, count: int) -> list[str]:
        return str(self.sized(), "utf-8", "surrogatepass").split("\0", max(0, count - 1))

    def rows(self, count: int, depth: int) -> Any:
        are_lists, self.at = self.structure[self.at + 1 : self.at + 2] == b"l", self.at + 2
        keys = self.value(depth + 1)
        # The list of columns stands in the rows' place, and so at their depth.
        columns: Any = self.value(depth) if self.structure[self.at : self.at + 1] == b"l" else None
        if set(map(type, columns)) != {tuple} or len(columns[0]) * (1 + len(columns)) != count:
            raise Malformed("its columns do not match")
        if keys and set(map(type, keys)) != {str}:
            raise Malformed("its columns have no names")
        rows = zip(*columns)  # noqa: B905
        if keys:
            return map(dict, map(zip, repeat(keys), rows))
        return map(list, rows) if are_lists else rows

    def sized(self) -> Any:
        size = SIZED.unpack_from(self.structure, self.at)[1]
        first = self.at = self.at + 5
        if size < BESIDE_BYTES:
            self.at += size
            return self.structure[first : self.at]
        first = self.beside_at + -self.beside_at % ALIGN
        self.beside_at = first + size
        if self.beside_at > len(self.view):
            raise Malformed("it is cut short")
        return self.view[first : self.beside_at]

    def rare(self, tag: bytes, depth: int) -> Any:
        structure, at = self.structure, self.at
        if tag == b"p":
            self.at += 1
            code, buffer = "d" if structure[at + 1 : at + 2] == b"d" else "q", self.sized()
            numbers = struct.unpack(f"<{len(buffer) // 8}{code}", buffer)
            return list(numbers) if structure[at : at + 1] == b"l" else numbers
        if tag == b"a" or tag == b"f" or tag == b"g":
            array = self.array(depth)
            return array if tag == b"a" else array.T if tag == b"f" else array[()]
        if tag == b"c":
            self.at += 16
            return complex(*COMPLEX.unpack_from(structure, at - 1)[1:])
        if tag == b"u":
            import numpy

            text = self.value(depth + 1)
            kinds: Any = {str: numpy.str_, bytes: numpy.bytes_}
            return kinds[type(text)](text)
        if tag == b"k":
            name, detail = self.value(depth + 1)
            return self.container(name, detail, self.value(depth + 1))
        raise Malformed(f"it holds the unknown tag {tag!r}" if tag else "it is cut short")

    def array(self, depth: int) -> Any:
        import numpy

        dtype, dimensions = dtype_of(self.value(depth + 1)), self.structure[self.at]
        shape = struct.unpack_from(f"<{dimensions}q", self.structure, self.at + 1)
        self.at += 1 + 8 * dimensions
        array = numpy.frombuffer(self.sized(), dtype).reshape(shape)
        return array if array.flags.writeable and array.flags.aligned else array.copy()

    def container(self, name: str, detail: Any, content: Any) -> Any:
        from collections import Counter, OrderedDict, defaultdict, deque

        if type(content) not in (list, dict):
            raise Malformed("it holds a container without items")
        if name == "deque":
            return deque(content, detail)
        if name == "defaultdict":
            return defaultdict(FACTORIES[detail], content)
        check_keys(content, Malformed)
        kinds: Any = {kind.__name__: kind for kind in (set, frozenset, Counter, OrderedDict)}
        return kinds[name](content)
