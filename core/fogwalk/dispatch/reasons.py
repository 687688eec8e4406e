"""What the caller is told when a deadline passes, and when nodes have different code."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from fogwalk import errors
from fogwalk.dispatch.reach import Reach
from fogwalk.dispatch.task import Attempt, State, Task
from fogwalk.selection.base import Candidate


def deadline_passed(task: Task, reach: Reach, hint: str) -> errors.TaskError:
    late = f"{task.service}: the deadline of {task.deadline_at - task.submitted_at:.3g} s passed"
    if task.live:
        return errors.DeadlineExceeded(f"{late} while it {_doing(task.live[0], reach)}")
    if task.state is State.QUEUED:
        return errors.DeadlineExceeded(f"{late} while it was in the device's buffer")
    return errors.NoNode(f"{late} with no node to take it; {_why_no_node(task, reach) or hint}")


def disagreements(nodes: Iterable[Candidate]) -> Iterator[tuple[tuple[str, ...], str]]:
    """For each service with several versions: a key for that set of versions, and a warning."""
    holders: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for node in nodes:
        for service, version in node.versions.items():
            if version:
                holders[service].setdefault(version, node.name)
    for service, held in holders.items():
        if len(held) > 1:
            which = ", ".join(f"{version} on {name}" for version, name in list(held.items())[:4])
            warning = f"nodes have different code for {service} ({which}); pin one with version="
            yield (service, *sorted(held)), warning


def _doing(attempt: Attempt, reach: Reach) -> str:
    if attempt.node is None:
        return "ran on the device"
    name = attempt.node.name
    where = f"{name}, which went silent" if name in reach.silent else name
    if attempt.running_at is not None:
        return f"ran on {where}"
    return f"was being sent to {where}" if attempt.uploaded_at is None else f"waited on {where}"


def _why_no_node(task: Task, reach: Reach) -> str:
    service, nodes = task.service, reach.nodes.values()
    served = {name for node in nodes for name in node.services}
    if served and service not in served:
        return f"no node in reach serves it; {errors.suggest(service, served)}"
    able = reach.serving(task)
    if served and not able:
        found = ", ".join(sorted({node.versions.get(service, "") for node in nodes} - {""}))
        return f"none has the version {task.version}; they have {found or 'no version'}"
    silent = [node.name for node in able if node.name in reach.doubted]
    return f"{silent[0]} does not answer" if silent else task.reason
