"""What changed between two snapshots, as runs to keep from the old one and bytes that are new."""

from __future__ import annotations

import struct

from .values import MOST_BYTES, Malformed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_BLOCK_BYTES = 1024
#: A search goes by the start of a block alone, which bounds its time on repetitive data.
_PROBE_BYTES = 48
#: Each of these has read all of the old snapshot in vain.
_MOST_FAILED_SEARCHES = 16
#: Keep this many bytes from that offset of the old one; then this many new bytes follow.
_STEP = struct.Struct("<III")


def between(old: bytes, new: bytes) -> list[Any]:
    """Finds content that has shifted too, as it does when a history drops its oldest entry."""
    view = memoryview(new)
    runs: list[list[int]] = []  # Where each starts in the new and in the old, and its size.
    shift = misses = failed = 0

    def is_kept(at: int, shift: int) -> bool:
        return at + shift >= 0 and old.startswith(view[at : at + _BLOCK_BYTES], at + shift)

    for at in range(0, len(new) if old else 0, _BLOCK_BYTES):
        first = at
        if not is_kept(at, shift):
            misses += 1
            # One changed block is usual. A search comes at the second, the fourth, the eighth...
            if misses == 1 or misses & (misses - 1) or failed >= _MOST_FAILED_SEARCHES:
                continue
            found = old.find(view[at : at + _PROBE_BYTES])
            if found < 0 or not is_kept(at, found - at):
                failed += 1
                continue
            shift = found - at
            while misses > 1 and is_kept(first - _BLOCK_BYTES, shift):
                first, misses = first - _BLOCK_BYTES, misses - 1
        misses, last = 0, min(at + _BLOCK_BYTES, len(new))
        if runs and runs[-1][0] + runs[-1][2] == first and runs[-1][1] - runs[-1][0] == shift:
            runs[-1][2] += last - first
        else:
            runs.append([first, first + shift, last - first])
    parts: list[Any] = []
    end = source = size = 0
    for run in [*runs, [len(new), 0, 0]]:
        parts += (_STEP.pack(size, source, run[0] - end), view[end : run[0]])
        end, source, size = run[0] + run[2], run[1], run[2]
    return parts


def apply(old: bytes, delta: Any) -> bytes:
    kept, view = memoryview(old), memoryview(delta)
    parts: list[memoryview] = []
    at = total = 0
    while at + _STEP.size <= len(view):
        size, source, fresh = _STEP.unpack_from(view, at)
        at, total = at + _STEP.size + fresh, total + size + fresh
        if source + size > len(old) or total > MOST_BYTES or len(parts) > MOST_BYTES // 256:
            raise Malformed("its change to the state is out of bounds")
        parts += (kept[source : source + size], view[at - fresh : at])
    if at != len(view):
        raise Malformed("its change to the state is cut short")
    return b"".join(parts)
