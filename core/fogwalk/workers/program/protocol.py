"""What a daemon and its worker say to each other.

The daemon sends an order and the worker replies. Each is a fixed header, followed by the bytes
that it counts. The daemon trusts nothing in a reply.

A process worker also shares an empty file with the daemon, its tally, which is read only when the
worker has died. The file's position counts the tasks that were begun, and the worker's supervisor
writes the exit status into it.
"""

from __future__ import annotations

import struct

#: Its type, the sizes of the call and of the payload that follow, and the task's cycles.
ORDER = struct.Struct("<BIId")
#: The call of `START` is a marshalled dict. `FORK` carries the new worker's descriptors.
#: The payload of a `STREAMED` task is followed by one byte: 1, or 0 if it was given up and padded.
START, TASK, STREAMED, FORK = range(4)
#: A task's call says what its payload is: arguments, or a request to the worker's object. Either
#: may be followed by a `results.Progress`, to resume a generator. With none, it is plain bytes.
CALL, REQUEST, CLOSE = b"c", b"r", b"x"
#: Several quick calls of a `map` as one task.
BATCH = b"b"
#: The outputs of `CALL` that are no value. Each is shorter than any message.
IS_CLASS, NO_MORE_ITEMS = b"o", b"."

#: Its type, a failure's kind, the worker's state, the size of its body, compute and CPU seconds,
#: and the worker's resident bytes.
REPLY = struct.Struct("<BBBIddQ")
READY, BEGUN, ITEM, RESULT, FAILED = range(5)
#: The kind of a failure is its index here.
FAILURES = ("service_error", "bad_input", "state_lost", "not_begun")
#: A worker's states. One that is spent has run out of memory, and must be replaced.
EMPTY, HOLDING, SPENT = range(3)

REASON_BYTES = 16_000
_SUMMARY_CHARACTERS = 2000


class Refusal(Exception):
    """A task fails with one of `FAILURES`, through no fault of the service."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def _one_line(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def describe(error: BaseException) -> str:
    """One line that sums an error up, and then its traceback without fogwalk's own frames."""
    import traceback

    ours = describe.__code__.co_filename.rpartition("/")[0] + "/"
    found = traceback.TracebackException.from_exception(error)
    found.stack[:] = [f for f in found.stack if not f.filename.startswith((ours, "<frozen "))]
    summary = f"{type(error).__name__}: {found}"[:_SUMMARY_CHARACTERS]
    summary = _one_line(summary)
    if found.stack:
        last = found.stack[-1]
        summary += f" ({last.filename.rpartition('/')[2]}, line {last.lineno})"
    elif not isinstance(error, SyntaxError):
        return summary
    lines = (line[:_SUMMARY_CHARACTERS].rstrip("\n") for line in found.format())
    # What is not indented quotes an error, which must not pass for a line of the traceback.
    lines = (line if line.startswith((" ", "\n")) else _one_line(line) for line in lines)
    trace = "\n".join(lines).encode(errors="backslashreplace")
    room = max(1, REASON_BYTES - len(summary.encode()) - 1)
    return f"{summary}\n{trace[-room:].decode(errors='ignore')}"
