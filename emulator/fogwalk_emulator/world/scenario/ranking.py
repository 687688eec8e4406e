"""The worlds in which policies are ranked, as the variants of one experiment."""

import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from fogwalk.errors import BadInput, suggest
from fogwalk_emulator.world.scenario.loading import Variant, load_variants


def ranking_variants(names: Sequence[str], full: bool, shared: Mapping[str, Any]) -> list[Variant]:
    """The named worlds, or all. `shared` is set in every one."""
    worlds = tomllib.loads((resources.files(__package__) / "ranking.toml").read_text())
    variants = []
    for name in dict.fromkeys(names or worlds):
        if name not in worlds:
            raise BadInput(f"--world: there is no {name!r}; {suggest(name, worlds)}")
        world = worlds[name]
        keys = world.get("set", {}) | ({} if full else world.get("short", {})) | dict(shared)
        (variant,) = load_variants(world["scenario"], keys)
        variants.append(Variant(name, {"world": name}, variant.scenario))
    return variants
