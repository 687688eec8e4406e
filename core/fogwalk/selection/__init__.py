"""Which node gets the next task."""

from fogwalk.config.plugins import Registry
from fogwalk.selection.base import Candidate, Feedback, Policy, Task

POLICIES: Registry[Policy] = Registry(
    "policy",
    Policy,  # type: ignore[type-abstract]
    {
        "bfs": "fogwalk.selection.bfs:Bfs",
        "agfs": "fogwalk.selection.agfs:Agfs",
        "scout": "fogwalk.selection.scout.policy:Scout",
        "scout-blind": "fogwalk.selection.scout.blind:BlindScout",
        "greedy": "fogwalk.selection.greedy:Greedy",
        "auer": "fogwalk.selection.ucb:Auer",
        "vucb": "fogwalk.selection.ucb:Vucb",
        "limexp": "fogwalk.selection.ucb:Limexp",
        "random": "fogwalk.selection.rules:Uniform",
        "strongest": "fogwalk.selection.rules:Strongest",
        "fastest": "fogwalk.selection.rules:Fastest",
        "least-loaded": "fogwalk.selection.rules:LeastLoaded",
        "oracle": "fogwalk.selection.rules:Oracle",
    },
)

__all__ = ["POLICIES", "Candidate", "Feedback", "Policy", "Task"]
