"""A run's nodes and devices, drawn from the scenario's groups and its walk's access points."""

import random
from typing import Any, TypeVar

from fogwalk.config.names import check_name
from fogwalk.errors import BadInput, suggest
from fogwalk_emulator.world.scenario.tables import DeviceTable, NodeTable, Scenario
from fogwalk_emulator.world.sources import MAX_ACCESS_POINTS, Sources

MAX_MEMBERS = 10_000
Member = TypeVar("Member", NodeTable, DeviceTable)


def nodes_of(scenario: Scenario, sources: Sources, seed: int) -> dict[str, NodeTable]:
    _check_count(sum(group.count for group in scenario.nodes))
    listed = [node for group in scenario.nodes for node in _numbered(group, group.name)]
    scale, nodes = scenario.scale, dict[str, NodeTable]()
    for node in listed or _at_access_points(scenario, sources, seed):
        _check_free(node.name, nodes)
        scaled = {
            "wait_mean_s": node.wait_mean_s * scale,
            "wait_spread_s": node.wait_spread_s * scale,
            "background_per_s": node.background_per_s and node.background_per_s / scale,
            "energy_j": node.energy_j and node.energy_j * scale,
            "seed": node.seed + seed,
        }
        nodes[node.name] = node.model_copy(update=scaled)
    _check_references(scenario, nodes)
    return nodes


def devices_of(
    scenario: Scenario, sources: Sources, nodes: dict[str, NodeTable]
) -> dict[str, DeviceTable]:
    """A file of several walks gives a device for each, unless the scenario says how many."""
    groups, devices = {group.name: group for group in scenario.nodes}, dict[str, DeviceTable]()
    walks, (first, *others) = [*sources.scans, *sources.routes], scenario.devices
    tables = scenario.devices
    if len(walks) > 1 and not others and (first.name, first.count) == ("device", 1):
        tables = [first.model_copy(update={"name": name}) for name in walks]
    listed = len(nodes) if scenario.nodes else 0
    for table in tables:
        if table.per is not None and table.per not in groups:
            raise BadInput(f"devices.per: no nodes {table.per!r}; {suggest(table.per, groups)}")
        homes = _numbered(groups[table.per], table.per) if table.per else []
        for home in [node.name for node in homes] if homes else [None]:
            _check_count(listed + len(devices) + table.count)
            own = {"per": home, "energy_j": table.energy_j and table.energy_j * scenario.scale}
            for device in _numbered(table, f"{table.name}-{home}" if home else table.name):
                _check_free(device.name, nodes, devices)
                devices[device.name] = device.model_copy(update=own)
    return devices


def walk_names(sources: Sources, devices: dict[str, DeviceTable]) -> dict[str, str]:
    """Each device takes the walk of its own name, or else the next that is free."""
    walks = dict.fromkeys([*sources.scans, *sources.routes])
    if len(walks) <= 1:
        return dict.fromkeys(devices, next(iter(walks), ""))
    if len(devices) > len(walks):
        raise BadInput(
            f"devices: {len(devices):,} devices, but {len(walks):,} walks in {sources.origin}; "
            "leave out the count to get a device for each"
        )
    free = (name for name in walks if name not in devices)
    return {name: name if name in walks else next(free) for name in devices}


def _numbered(group: Member, stem: str) -> list[Member]:
    names = [stem] if group.count == 1 else [f"{stem}-{n + 1}" for n in range(group.count)]
    return [group.model_copy(update={"name": check_name(name), "count": 1}) for name in names]


def _at_access_points(scenario: Scenario, sources: Sources, seed: int) -> list[NodeTable]:
    table, wanted = scenario.access_points, scenario.walk.nodes
    heard = (name for periods in sources.scans.values() for period in periods for name in period)
    names = list(sources.sites or dict.fromkeys(heard))
    if wanted is not None and wanted < len(names):
        picked = set(random.Random(f"{seed} access points").sample(names, wanted))
        names = [name for name in names if name in picked]
    if len(names) > MAX_ACCESS_POINTS:
        raise BadInput(
            f"{len(names):,} access points are over the limit of {MAX_ACCESS_POINTS:,} nodes; "
            "set walk.nodes, or run fewer periods"
        )
    alike = ("slots", "queue_limit", "wait_shape", "drift", "drift_tasks")
    plain = NodeTable.model_construct(name="", **{key: getattr(table, key) for key in alike})
    nodes = []
    for name in names:
        rng = random.Random(f"{seed} node {name}")
        drawn: dict[str, Any] = {
            "name": name,
            "clock_hz": rng.choice(table.clock_hz),
            "distance_m": rng.choice(table.distance_m),
            "wait_mean_s": rng.uniform(*table.wait_mean_s),
            "wait_spread_s": rng.choice(table.wait_spread_s),
        }
        if rng.random() < table.overstating_share:
            drawn["advertised_hz"] = drawn["clock_hz"] * table.overstate
        nodes.append(plain.model_copy(update=drawn))
    return nodes


def _check_count(members: int) -> None:
    if members > MAX_MEMBERS:
        raise BadInput(f"more than the limit of {MAX_MEMBERS:,} nodes and devices")


def _check_free(name: str, *taken: dict[str, Any]) -> None:
    if name == "broker" or any(name in members for members in taken):
        raise BadInput(f"the name {name!r} is taken; give each member its own")


def _check_references(scenario: Scenario, nodes: dict[str, NodeTable]) -> None:
    for name in nodes:
        chain = [name]
        while (parent := nodes[chain[-1]].parent) is not None:
            if parent not in nodes:
                hint = suggest(parent, nodes)
                raise BadInput(f"nodes.{chain[-1]}.parent: no node {parent!r}; {hint}")
            if parent in chain:
                raise BadInput(f"nodes.parent: a loop, {' > '.join([*chain, parent])}")
            chain.append(parent)
    for event in scenario.events:
        if event.target == "broker" and event.do not in ("kill", "freeze"):
            raise BadInput(f"events: the broker can be killed or frozen, not {event.do!r}")
        if event.target != "broker" and event.target not in nodes:
            hint = suggest(event.target, ["broker", *list(nodes)[:20]])
            raise BadInput(f"events.target: no node {event.target!r}; {hint}")
