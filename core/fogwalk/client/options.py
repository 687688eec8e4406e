"""From what a program passes to what the agent is asked, with each wrong value named."""

import functools
import re
from collections.abc import Sequence
from typing import Any, TypedDict

from fogwalk.config import limits
from fogwalk.config.names import check_name
from fogwalk.errors import BadInput
from fogwalk.flow.payload import CHUNK_BYTES, Buffer
from fogwalk.wire.fields import MOST_CYCLES, MOST_URGENCY, TEXT_LENGTH, sendable
from fogwalk.wire.local import Submit

#: Smaller parts of a payload are joined, as each would otherwise be a frame.
_JOIN_BYTES = 32 * 2**10
_checked_name = functools.lru_cache(256)(check_name)


class Options(TypedDict, total=False):
    """docs/python.md describes each."""

    deadline_s: float | None
    urgency: float
    cycles: float | None
    latest: str | None
    repeatable: bool | None
    version: str | None


def submission(
    service: object,
    /,
    cycles: object = None,
    urgency: object = 1.0,
    deadline_s: object = None,
    latest: object = None,
    repeatable: object = None,
    version: object = None,
    **inner: Any,
) -> Submit:
    """`inner` holds the other fields of `Submit`, which only fogwalk's own code sets."""
    if not isinstance(service, str):
        raise BadInput(f"service: {service!r:.60} is not a name")
    for name in inner.keys() - Submit.__struct_fields__ if inner else ():
        raise TypeError(
            f"unknown option {name!r}; choose from {', '.join(Options.__annotations__)}"
        )
    if not (latest is None or (isinstance(latest, str) and len(latest) <= TEXT_LENGTH)):
        raise BadInput(f"latest: {latest!r:.60} is not a stream's name, of up to 256 characters")
    if not isinstance(repeatable, bool | None):
        raise BadInput(f"repeatable: {repeatable!r:.60} is not True or False")
    if version is not None and not (
        isinstance(version, str) and re.fullmatch(r"(?i)[0-9a-f]{0,64}", version)
    ):
        raise BadInput(f"version: {version!r:.60} is not the start of a hash from `fogwalk status`")
    return Submit(
        0,
        _checked_name(f"{service:s}"),
        None if cycles is None else _positive("cycles", cycles, MOST_CYCLES),
        _positive("urgency", urgency, MOST_URGENCY),
        None if deadline_s is None else _positive("deadline_s", deadline_s, 1e8),
        latest and sendable(latest)[-TEXT_LENGTH:],
        latest is not None if repeatable is None else repeatable,
        (version or "").lower(),
        **inner,
    )


def _positive(name: str, value: object, most: float) -> float:
    if not (isinstance(value, int | float) and 0 < value <= most):
        raise BadInput(f"{name}: {value!r:.60} is not a number above 0 and up to {most:g}")
    return float(value)


def captured(parts: Sequence[object]) -> list[Buffer]:
    """A payload as bytes that the program can no longer change; one part if it fits a chunk."""
    size = 0
    for part in parts:
        if not isinstance(part, bytes | bytearray | memoryview):
            raise TypeError(f"a payload is bytes, not {type(part).__name__}; encode it first")
        size += part.nbytes if isinstance(part, memoryview) else len(part)
    if size > limits.PAYLOAD_BYTES:
        raise BadInput(f"the payload passes the limit of {limits.PAYLOAD_BYTES:,} bytes; split it")
    whole = [bytes(part) for part in parts]  # type: ignore[call-overload]
    if size <= CHUNK_BYTES:
        return [b"".join(whole)]
    runs: list[list[bytes]] = []
    for part in whole:
        if runs and max(len(part), len(runs[-1][-1])) < _JOIN_BYTES:
            runs[-1].append(part)
        else:
            runs.append([part])
    return [b"".join(run) for run in runs]
