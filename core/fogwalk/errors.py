"""Every error that users see. A message gives the object, the bad value and the next step."""

from collections.abc import Iterable
from typing import Any


class FogwalkError(Exception):
    """Something could not be done. `code` names the kind on the wire and in results."""

    code = "failed"
    exit_status = 1
    #: For a task that was accepted: where it was tried, where its time went and what it cost.
    receipt: Any = None


class BadInput(FogwalkError, ValueError):
    """A file, setting or argument is wrong. Nothing was started."""

    code = "bad_input"
    exit_status = 2


class ProtocolError(FogwalkError):
    """A peer broke the wire protocol."""

    code = "protocol"


class TaskError(FogwalkError):
    """A task ended without a result. Its message may quote a service, or a node."""

    def __init__(self, message: str = "") -> None:
        super().__init__("\n".join(map(plain, message.split("\n"))))


class NoNode(TaskError):
    """No node in reach took the task before its deadline."""

    code = "no_node"


class DeadlineExceeded(TaskError):
    """The task was under way when its deadline passed."""

    code = "deadline"


class ServiceError(TaskError):
    """The service raised, hung, or could not be set up."""

    code = "service_error"


class WorkerDied(ServiceError):
    """The worker crashed or was killed while it ran the task."""

    code = "worker_died"


class NodeLost(TaskError):
    """Its node was lost, and it may not start on another: it has state there, or it kills nodes."""

    code = "node_lost"


class Overloaded(TaskError):
    """The agent already holds as many tasks or bytes as it may."""

    code = "overloaded"


class OverBudget(TaskError):
    """The device's budget covers no node's reserve price."""

    code = "over_budget"


class Superseded(TaskError):
    """A newer task of the same stream replaced this one, or overtook it."""

    code = "superseded"


class StateLost(TaskError):
    """An object, or a generator under way, lost its worker and could not be rebuilt."""

    code = "state_lost"


class Cancelled(TaskError):
    """The caller cancelled the task."""

    code = "cancelled"


class AgentUnavailable(TaskError):
    """The agent is not running, or stopped before the task ended."""

    code = "agent_unavailable"


def from_code(code: str, message: str) -> FogwalkError:
    """Rebuild an error that crossed a socket."""
    kinds: list[type[FogwalkError]] = [FogwalkError]
    for kind in kinds:
        if kind.code == code:
            return kind(message)
        kinds.extend(kind.__subclasses__())
    return TaskError(message)


def plain(text: object) -> str:
    """Text that cannot end a line or drive a terminal. A control character is spelt out."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def message_of(error: Exception) -> str:
    """An error's message, with the system's own put as ours are: the path, then the cause."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def suggest(word: str, known: Iterable[str]) -> str:
    """The next step for a word that is not among the known ones."""
    import difflib

    choices = sorted(known)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
