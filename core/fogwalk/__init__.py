"""Offload tasks to the best fog node in reach."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fogwalk.errors import (
    AgentUnavailable,
    BadInput,
    DeadlineExceeded,
    FogwalkError,
    NodeLost,
    NoNode,
    OverBudget,
    Overloaded,
    ServiceError,
    StateLost,
    Superseded,
    TaskError,
    WorkerDied,
)

if TYPE_CHECKING:
    from fogwalk.client.asynchronous import AsyncClient
    from fogwalk.client.blocking import Client

__version__ = "0.1.0"
__all__ = [
    "AgentUnavailable",
    "AsyncClient",
    "BadInput",
    "Client",
    "DeadlineExceeded",
    "FogwalkError",
    "NoNode",
    "NodeLost",
    "OverBudget",
    "Overloaded",
    "ServiceError",
    "StateLost",
    "Superseded",
    "TaskError",
    "WorkerDied",
]

# Loaded on use, so that a blocking client never pays for asyncio.
_LAZY = {"Client": "fogwalk.client.blocking", "AsyncClient": "fogwalk.client.asynchronous"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'fogwalk' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
