"""Values as bytes, for the client and the worker alike. What is decoded is equal to what was
encoded, and of the same type.

A message is the length of its structure, the structure, and then the large buffers, each aligned so
that an array can be a view of the message. The structure is a tag for each value, followed by its
content. Decoding builds only the types that are named here, and runs no code of the sender's.
"""

from __future__ import annotations

import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_DEPTH = 64
#: Bounds the time and memory that one message can cost. Arrays, and lists of only floats or only
#: ints, count as one item.
MOST_ITEMS = 2**22
MOST_BYTES = 64 * 2**20
MOST_SECTIONS = 4096
#: A buffer this large lies beside the structure. A smaller one is cheaper to copy.
_BESIDE_BYTES = 2048
_ALIGN = 16
_PACKED_ITEMS = 8
#: Keys that were chosen to share a hash would make a dict take quadratic time to build.
_MOST_ALIKE = 256

_SIZE = struct.Struct("<I")
_SIZED, _INT, _FLOAT, _COMPLEX = map(struct.Struct, ("<cI", "<cq", "<cd", "<cdd"))
#: What a defaultdict in an object's state may make.
_FACTORIES = (None, int, float, list, dict, set, str)


class CannotTravel(ValueError):
    def __init__(self, what: str, *, by_type: bool = False) -> None:
        super().__init__(what)
        self.what, self.by_type = what, by_type
        #: The indexes and keys that lead to it, outermost first.
        self.path: list[object] = []

    def inside(self, name: str, skip: int = 0) -> str:
        steps = "".join(f"[{step!r:.40}]" for step in self.path[skip : skip + 6])
        return f"{name}{steps} {self.what}"


class Malformed(ValueError):
    pass


def encode(value: Any, *, capture: bool = True) -> list[Any]:
    """Flat buffers, to be sent back to back. With `capture`, all are `bytes`."""
    return _Writer(capture).message(value)


def encode_state(value: Any, *, unaliased: bool) -> bytes:
    """As `encode`, and with sets and the containers of `collections`."""
    return b"".join(_StateWriter(unaliased).message(value))


def decode(message: Any) -> Any:
    """Large arrays are views of the message, if that is writable."""
    try:
        reader = _Reader(message)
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
            parts += (bytes(-end % _ALIGN), *sections[index])
            end += -end % _ALIGN + size
    return parts


def unbundle(message: Any) -> list[memoryview]:
    view, sections = memoryview(message), []
    count = _SIZE.unpack_from(view)[0] if len(view) >= _SIZE.size else MOST_SECTIONS + 1
    end = _SIZE.size * (count + 1)
    if count > MOST_SECTIONS or end > len(view):
        raise Malformed("it is not a bundle")
    for size in struct.unpack_from(f"<{count}I", view, _SIZE.size):
        end += size and -end % _ALIGN + size
        sections.append(view[end - size : end])
    if end != len(view):
        raise Malformed("its length is wrong")
    return sections


def _check_keys(keys: Any, error: type[Exception]) -> None:
    if len(keys) > _MOST_ALIKE and len(set(map(hash, keys))) < len(keys) - _MOST_ALIKE:
        from collections import Counter

        if max(Counter(map(hash, keys)).values()) > _MOST_ALIKE:
            raise error(f"has over {_MOST_ALIKE} keys with one hash")


class _Writer:
    def __init__(self, capture: bool) -> None:
        self.capture = capture
        self.structure = bytearray(_SIZE.size)
        self.beside: list[Any] = []
        self.items = self.bytes = 0

    def message(self, value: Any) -> list[Any]:
        self.value(value, 0)
        size = len(self.structure)
        _SIZE.pack_into(self.structure, 0, size)
        parts: list[Any] = [bytes(self.structure)]
        for buffer in self.beside:
            if padding := -size % _ALIGN:
                parts.append(bytes(padding))
            parts.append(buffer)
            size += padding + len(buffer)
        self.make_room(size - self.bytes)
        return parts

    def value(self, value: Any, depth: int) -> None:
        kind, out = type(value), self.structure
        if kind is float:
            out += _FLOAT.pack(b"d", value)
        elif kind is int:
            if -(2**63) <= value < 2**63:
                out += _INT.pack(b"i", value)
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
            out += _COMPLEX.pack(b"c", value.real, value.imag)
        else:
            self.other(value, depth)

    def sized(self, tag: bytes, buffer: Any) -> None:
        self.make_room(len(buffer))
        self.structure += _SIZED.pack(tag, len(buffer))
        if len(buffer) < _BESIDE_BYTES:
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
        self.structure += _SIZED.pack(tag, count)

    def sequence(self, tag: bytes, items: Any, depth: int) -> None:
        if len(items) >= _PACKED_ITEMS and self.packed(tag, items):
            return
        self.open(tag, len(items), depth)
        index, write = 0, self.value
        try:
            for index, item in enumerate(items):  # noqa: B007
                write(item, depth + 1)
        except CannotTravel as error:
            error.path.insert(0, index)
            raise

    def packed(self, tag: bytes, items: Any) -> bool:
        kind = type(items[0])
        if (kind is not float and kind is not int) or len(set(map(type, items))) > 1:
            return False
        code = "d" if kind is float else "q"
        try:
            buffer = struct.pack(f"<{len(items)}{code}", *items)
        except struct.error:
            return False
        self.structure += b"p" + tag
        self.sized(code.encode(), buffer)
        return True

    def mapping(self, items: Any, depth: int) -> None:
        _check_keys(items, CannotTravel)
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
        self.value(_describe(array.dtype), depth + 1)
        self.structure += struct.pack(f"<B{array.ndim}q", array.ndim, *array.shape)
        if array.nbytes > MOST_BYTES - self.bytes:  # Before a copy is made.
            self.make_room(array.nbytes)
        if self.capture or array.nbytes < _BESIDE_BYTES or not array.flags.c_contiguous:
            self.sized(b"b", array.tobytes())
        else:
            self.sized(b"b", memoryview(array.reshape(-1).view("u1")))


class _StateWriter(_Writer):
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

    def note(self, value: Any) -> None:
        if self.unaliased and id(value) in self.seen:
            raise CannotTravel("is also held under another name")
        self.seen[id(value)] = value

    def other(self, value: Any, depth: int) -> None:
        from collections import Counter, OrderedDict, defaultdict, deque

        kind, detail = type(value), None
        if kind is deque:
            detail = value.maxlen
        elif kind is defaultdict and value.default_factory in _FACTORIES:
            detail = _FACTORIES.index(value.default_factory)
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


def _describe(dtype: Any) -> Any:
    if dtype.isbuiltin == 1 and dtype.char in "?bBhHiIlLefdFD":
        return dtype.str
    import numpy

    try:
        if dtype.char in "gG":  # Long doubles of one size differ between processors.
            described: Any = (dtype.str, numpy.finfo(dtype).nmant)
        elif dtype.char in "qQ" and dtype.isnative:
            described = dtype.char
        else:
            described = dtype.descr if dtype.names is not None else dtype.str
        if _dtype(described) == dtype:
            return described
    except (TypeError, ValueError):
        pass
    raise CannotTravel(f"is an array of dtype {dtype!s:.60}")


def _dtype(described: Any) -> Any:
    import numpy

    if type(described) is str and len(described) < 32:
        dtype = numpy.dtype(described)
    elif type(described) is tuple:
        dtype = _dtype(described[0])
        if numpy.finfo(dtype).nmant != described[1]:
            raise Malformed("it holds long doubles, which this processor lays out differently")
    elif type(described) is list:
        dtype = numpy.lib.format.descr_to_dtype(described)
    else:
        raise Malformed("it names no dtype")
    if dtype.hasobject or dtype.subdtype or not dtype.itemsize:
        raise Malformed(f"it holds an array of dtype {dtype!s:.60}")
    return dtype


class _Reader:
    __slots__ = ("at", "beside_at", "items", "structure", "view")

    def __init__(self, message: Any) -> None:
        self.view = memoryview(message)
        self.at, self.items = _SIZE.size, 0
        self.beside_at: int = _SIZE.unpack_from(message)[0]
        self.structure = bytes(self.view[: self.beside_at])

    def value(self, depth: int) -> Any:
        structure, at = self.structure, self.at
        tag = structure[at : at + 1]
        if tag == b"d" or tag == b"i":
            self.at = at + 9
            return (_FLOAT if tag == b"d" else _INT).unpack_from(structure, at)[1]
        if tag == b"s":
            return str(self.sized(), "utf-8", "surrogatepass")
        if depth > MOST_DEPTH + 1:
            raise Malformed(f"it is nested over {MOST_DEPTH} deep")
        if tag == b"t" or tag == b"l" or tag == b"m":
            count = _SIZED.unpack_from(structure, at)[1]
            self.at, self.items, read = at + 5, self.items + count, self.value
            if self.items > MOST_ITEMS:
                raise Malformed(f"it passes the limit of {MOST_ITEMS:,} items")
            items = [read(depth + 1) for _ in range(count)] if count else []
            if tag != b"m":
                return items if tag == b"l" else tuple(items)
            _check_keys(items[::2], Malformed)
            return {items[index]: items[index + 1] for index in range(0, count, 2)}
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

    def sized(self) -> Any:
        size = _SIZED.unpack_from(self.structure, self.at)[1]
        first = self.at = self.at + 5
        if size < _BESIDE_BYTES:
            self.at += size
            return self.structure[first : self.at]
        first = self.beside_at + -self.beside_at % _ALIGN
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
            return complex(*_COMPLEX.unpack_from(structure, at - 1)[1:])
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

        dtype, dimensions = _dtype(self.value(depth + 1)), self.structure[self.at]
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
            return defaultdict(_FACTORIES[detail], content)
        _check_keys(content, Malformed)
        kinds: Any = {kind.__name__: kind for kind in (set, frozenset, Counter, OrderedDict)}
        return kinds[name](content)
