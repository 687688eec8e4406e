"""An application's calls to the agent, as both clients make them. No asyncio and no pydantic."""

import json
import socket
import time
from typing import Any, NamedTuple

from fogwalk.config import paths
from fogwalk.config.names import check_name
from fogwalk.errors import AgentUnavailable, BadInput, FogwalkError, from_code
from fogwalk.wire import frames

OPTIONS = ("cycles", "urgency", "deadline_s", "latest")
#: An agent that was started a moment ago gets this long to open its socket.
STARTUP_S = 2.0
_MOST = {"cycles": 1e18, "urgency": 1e6, "deadline_s": 1e8}


class Result(NamedTuple):
    output: bytes
    #: Where the task ran and where its time went. docs/python.md lists the keys.
    receipt: dict[str, Any]


def check_options(
    service: object, cycles: object, urgency: object, deadline_s: object, latest: object
) -> None:
    if not isinstance(service, str):
        raise BadInput(f"service: {service!r:.60} is not a name")
    check_name(service)
    for (name, most), value in zip(_MOST.items(), (cycles, urgency, deadline_s), strict=True):
        optional = value is None and name != "urgency"
        if not optional and not (isinstance(value, int | float) and 0 < value <= most):
            raise BadInput(f"{name}: {value!r:.60} is not a number above 0 and up to {most:g}")
    if latest is not None and not (isinstance(latest, str) and len(latest) <= 256):
        raise BadInput(f"latest: {latest!r:.60} is not a stream's name, of up to 256 characters")


def header(do: str, number: int, service: str | None = None, **options: Any) -> bytes:
    for name in options.keys() - OPTIONS:
        raise TypeError(f"unknown option {name!r}; choose from {', '.join(OPTIONS)}")
    return json.dumps({"do": do, "id": number, "service": service, "options": options}).encode()


def answer(reply: bytes, payload: bytes) -> tuple[int, bytes | Result | FogwalkError]:
    fields = json.loads(reply)
    if "code" in fields:
        return fields["id"], from_code(fields["code"], fields["reason"])
    return fields["id"], Result(payload, fields["receipt"]) if "receipt" in fields else payload


def connect(path: str | None) -> socket.socket:
    where, until = path or str(paths.agent_socket()), time.monotonic() + STARTUP_S
    while True:
        local = socket.socket(socket.AF_UNIX)
        try:
            local.connect(where)
        except OSError as error:
            local.close()
            if time.monotonic() > until or isinstance(error, PermissionError):
                problem = f"no agent answers on {where} ({error.strerror})"
                raise AgentUnavailable(f"{problem}; start one with `fogwalk agent`") from None
            time.sleep(0.05)
        else:
            frames.widen(local)
            return local


def gone() -> AgentUnavailable:
    return AgentUnavailable("the connection to the agent closed before the task ended")
