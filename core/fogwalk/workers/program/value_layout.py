"""What the writer and the reader agree on.

A message is the length of its structure, the structure, and then the large buffers, each aligned so
that an array can be a view of the message. The structure is a tag for each value, followed by its
content.
"""

from __future__ import annotations

import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_DEPTH = 64
#: Bounds the time and memory that one message can cost. Arrays, and lists of only floats or only
#: ints, count as one item.
MOST_ITEMS = 2**22
MOST_BYTES = 64 * 2**20
#: A buffer this large lies beside the structure. A smaller one is cheaper to copy.
BESIDE_BYTES = 2048
ALIGN = 16
#: Keys that were chosen to share a hash would make a dict take quadratic time to build.
_MOST_ALIKE = 256

SIZE = struct.Struct("<I")
SIZED, INT, FLOAT, COMPLEX = map(struct.Struct, ("<cI", "<cq", "<cd", "<cdd"))
#: What a defaultdict in an object's state may make.
FACTORIES = (None, int, float, list, dict, set, str)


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


def check_keys(keys: Any, error: type[Exception]) -> None:
    if len(keys) > _MOST_ALIKE and len(set(map(hash, keys))) < len(keys) - _MOST_ALIKE:
        from collections import Counter

        if max(Counter(map(hash, keys)).values()) > _MOST_ALIKE:
            raise error(f"has over {_MOST_ALIKE} keys with one hash")


def describe_dtype(dtype: Any) -> Any:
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
        if dtype_of(described) == dtype:
            return described
    except (TypeError, ValueError):
        pass
    raise CannotTravel(f"is an array of dtype {dtype!s:.60}")


def dtype_of(described: Any) -> Any:
    import numpy

    if type(described) is str and len(described) < 32:
        dtype = numpy.dtype(described)
    elif type(described) is tuple:
        dtype = dtype_of(described[0])
        if numpy.finfo(dtype).nmant != described[1]:
            raise Malformed("it holds long doubles, which this processor lays out differently")
    elif type(described) is list:
        dtype = numpy.lib.format.descr_to_dtype(described)
    else:
        raise Malformed("it names no dtype")
    if dtype.hasobject or dtype.subdtype or not dtype.itemsize:
        raise Malformed(f"it holds an array of dtype {dtype!s:.60}")
    return dtype
