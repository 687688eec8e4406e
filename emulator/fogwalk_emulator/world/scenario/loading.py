"""From a file and the command line's overrides to one checked scenario per sweep variant."""

import copy
import itertools
import math
import os
import random
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fogwalk.auction import BIDDERS
from fogwalk.config import plugins
from fogwalk.config.schema import read_toml, validated
from fogwalk.config.services import anchored
from fogwalk.errors import BadInput, plain, suggest
from fogwalk.selection import POLICIES
from fogwalk_emulator.world.scenario.conflicts import check_conflicts
from fogwalk_emulator.world.scenario.tables import RANDOM_WAYPOINT, Scenario

_BUILT_IN = Path(__file__).parent / "built_in"
MAX_VARIANTS = 1000
#: The keys that name a file, by the table that holds them.
_PATHS = {
    "walk": ("trace", "sites", "routes"),
    "link": ("trace",),
    "task": ("files",),
    "tasks": ("files",),
    "nodes": (),
}
#: A file on the command line takes the place of what the scenario would have generated.
_GENERATOR_KEYS = {
    "walk.trace": ("visible", "new"),
    "walk.sites": ("area",),
    "walk.routes": ("speed",),
}


class Variant(NamedTuple):
    #: Like "switch_cost=50 ms"; empty when nothing is swept.
    label: str
    #: The swept keys and their values here.
    settings: dict[str, Any]
    scenario: Scenario


def built_in_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_variants(source: str, overrides: Mapping[str, Any] | None = None) -> list[Variant]:
    """`overrides` maps dotted keys to values. Such a key is no longer swept, and "" unsets it."""
    overrides = overrides or {}
    path = _BUILT_IN / f"{source}.toml" if source in built_in_names() else Path(source)
    if not path.exists():
        hint = suggest(source, built_in_names())
        raise BadInput(f"scenario {source!r} is neither a file nor built in; {hint}")
    if not (written := read_toml(path)):
        raise BadInput(f"{source}: the file sets nothing; for the default scenario, name `walk`")
    written = {"name": path.stem} | written
    sweep = dict(_flat(written.pop("sweep", {}), "", source))
    _anchor(written, path.parent)
    for key, displaced in _GENERATOR_KEYS.items():
        is_file = isinstance(overrides.get(key), str) and overrides[key] not in (
            "",
            RANDOM_WAYPOINT,
        )
        if is_file and isinstance(walk := written.get("walk"), dict):
            written["walk"] = {name: walk[name] for name in walk if name not in displaced}
    for key, value in overrides.items():
        if key.startswith("sweep."):
            sweep |= dict(_flat(value, key.removeprefix("sweep."), source))
        else:
            sweep.pop(key, None)
            _assign(written, key, value, Path.cwd())
    if math.prod(map(len, sweep.values())) > MAX_VARIANTS:
        raise BadInput(f"{source}: sweep: more than the limit of {MAX_VARIANTS} variants")
    variants = []
    for values in itertools.product(*sweep.values()):
        settings = dict(zip(sweep, values, strict=True))
        label = "; ".join(_label(key, value) for key, value in settings.items())
        varied = copy.deepcopy(written)
        for key, value in settings.items():
            _assign(varied, key, value, path.parent)
        where = f"{source} ({label})" if label else source
        scenario = validated(Scenario, varied, where)
        check_conflicts(scenario, where)
        variants.append(Variant(label, settings, _with_plugins_checked(scenario)))
    if len({variant.label for variant in variants}) < len(variants):
        raise BadInput(f"{source}: sweep: a value is listed twice")
    return variants


def _label(key: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(_label(f"{key}.{inner}", item) for inner, item in value.items())
    return plain(f"{key}={value}")


def _flat(table: Any, key: str, source: str) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(table, dict):
        for part, inner in table.items():
            yield from _flat(inner, f"{key}.{part}".lstrip("."), source)
    elif isinstance(table, list) and table and key:
        yield key, table
    else:
        raise BadInput(f"{source}: sweep.{key}: give a list of values, like [1, 2, 4]")


def _assign(written: dict[str, Any], key: str, value: Any, folder: Path) -> None:
    """Set a dotted key. In a list, a part picks the entry of that name: `nodes.fog.count`."""
    if isinstance(value, dict):
        for inner, item in value.items():
            _assign(written, f"{key}.{inner}", item, folder)
        return
    owner, _, last = key.rpartition(".")
    for kind in ("policies", "bidders"):
        specs = written.get(kind, Scenario.model_fields[kind].default)
        names = [_short(spec) for spec in specs] if isinstance(specs, list) else []
        if owner in names:
            written[kind] = [
                f"{spec},{last}={value}" if name == owner else spec
                for spec, name in zip(specs, names, strict=True)
            ]
            return
    table: Any = written
    for part in filter(None, owner.split(".")):
        if isinstance(table, list):
            named = {entry.get("name", "device"): entry for entry in table if type(entry) is dict}
            if part not in named:
                raise BadInput(f"{key}: nothing is named {part!r}; {suggest(part, named)}")
            table = named[part]
        elif isinstance(table, dict):
            table = table.setdefault(part, [{}] if part == "devices" else {})
    if not isinstance(table, dict):
        raise BadInput(
            f"{key}: {owner} is not a table; for a list, name the entry: nodes.fog.slots"
        )
    table[last] = value
    if value == "":
        del table[last]
    _anchor(written, folder)


def _short(spec: Any) -> str:
    return plugins.split(str(spec))[0].rpartition(":")[2]


def _anchor(written: dict[str, Any], folder: Path) -> None:
    """Make paths absolute: a file's are relative to it, and a flag's to the working directory."""
    _anchor_paths(written, folder)
    for kind in ("policies", "bidders"):
        if isinstance(written.get(kind), list):
            written[kind] = [plugins.anchored(str(spec), folder) for spec in written[kind]]
    if isinstance(services := written.get("services"), dict):
        written["services"] = {name: anchored(entry, folder) for name, entry in services.items()}


def _anchor_paths(owner: dict[str, Any], folder: Path) -> None:
    for name, keys in _PATHS.items():
        found = owner.get(name)
        for table in found if isinstance(found, list) else [found]:
            if isinstance(table, dict):
                _anchor_paths(table, folder)
                for key in keys:
                    if isinstance(path := table.get(key), str) and path != RANDOM_WAYPOINT:
                        table[key] = os.path.abspath(folder / os.path.expanduser(path))


def _with_plugins_checked(scenario: Scenario) -> Scenario:
    for registry, specs in ((POLICIES, scenario.policies), (BIDDERS, scenario.bidders)):
        if len({plugins.label(spec) for spec in specs}) < len(specs):
            raise BadInput(f"a {registry.kind} is named twice in {', '.join(specs)}")
        for spec in specs:
            registry.make(spec, random.Random(0))
    return scenario
