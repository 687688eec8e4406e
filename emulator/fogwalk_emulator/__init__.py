"""Scenarios, traces, the emulator, the simulator and the report."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fogwalk_emulator.commands.simulate import Simulated


def simulate(scenario: str | os.PathLike[str] = "walk", **options: Any) -> "Simulated":
    """Run `fogwalk simulate` in this process, and return its `summary` and its `rows`.

    The command's options are keywords, like `policy=["scout", MyPolicy]` or `runs=5`, and `set`
    takes a dict of scenario keys. Nothing is kept on disk unless `out` names a folder.
    """
    from fogwalk_emulator.commands.simulate import simulated

    return simulated(scenario, options)
