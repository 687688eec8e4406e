"""Keys that are each allowed, but not together. No key that a scenario sets is silently ignored.

Most such pairs are refused. Those that 0.1.0 let pass get a warning, so that its files still run.
"""

from collections.abc import Iterator

from fogwalk.config import limits
from fogwalk.config.schema import Table
from fogwalk.errors import BadInput
from fogwalk_emulator.world.scenario.tables import RANDOM_WAYPOINT, KindTable, LinkTable, Scenario

_NOT_LISTED = "access points, not [[nodes]]"
_ONE_WAY = "a direction that `up` and `down` leave free"


def check_conflicts(scenario: Scenario, where: str) -> None:
    for problems in (_walk, _links, _tasks):
        for problem in problems(scenario):
            raise BadInput(f"{where}: {problem}")


def unused_keys(scenario: Scenario) -> Iterator[str]:
    """A warning for each group of keys that is ignored."""
    walk, link, listed = scenario.walk, scenario.link, bool(scenario.nodes)
    of_a_node = "clock distance wait_mean wait_spread slots queue_limit overstating_share overstate"
    for met, table, prefix, keys, need in (
        (walk.trace, walk, "walk", "hold private_share", "walk.trace"),
        (walk.trace or walk.sites, walk, "walk", "min_rssi", "walk.trace or walk.sites"),
        (not (walk.trace or listed), walk, "walk", "visible new", "a generated walk"),
        (not listed, scenario.access_points, "access_points", of_a_node, _NOT_LISTED),
    ):
        yield from _unless(met, _given(table, prefix, keys), need)
    for each, prefix in _link_tables(scenario):
        yield from _unless(not _is_fixed(each), _given(each, prefix, "rate"), _ONE_WAY)
    by_signal = _given(scenario.access_points, "access_points", "rate_from_signal")
    yield from _unless(not _is_fixed(link), by_signal, _ONE_WAY)


def _link_tables(scenario: Scenario) -> list[tuple[LinkTable, str]]:
    own = [(node.link, f"nodes.{node.name}.link") for node in scenario.nodes if node.link]
    return [(scenario.link, "link"), *own]


def _is_fixed(link: LinkTable) -> bool:
    return bool(link.up_bps and link.down_bps)


def _given(table: Table, prefix: str, keys: str) -> list[str]:
    """Those of `keys` that differ from their defaults. A recorded scenario spells out the rest."""
    return [
        f"{prefix}.{field.alias}"
        for name, field in type(table).model_fields.items()
        if field.alias in keys.split() and getattr(table, name) != field.default
    ]


def _one_of(keys: list[str], what: str) -> Iterator[str]:
    if len(keys) > 1:
        yield f"{keys[0]} and {keys[1]} both give {what}; remove one, as `--set KEY=` does"


def _unless(met: object, keys: list[str], need: str) -> Iterator[str]:
    if keys and not met:
        yield f"{keys[0]} has no effect here, as it needs {need}"


def _walk(scenario: Scenario) -> Iterator[str]:
    walk, drawn = scenario.walk, scenario.access_points
    origins = _given(walk, "walk", "trace sites") + ["[[nodes]]"] * bool(scenario.nodes)
    yield from _one_of(origins, "the nodes")
    yield from _one_of(_given(walk, "walk", "sites visible new") if walk.sites else [], "the nodes")
    waypoints = walk.sites and walk.routes in (None, RANDOM_WAYPOINT)
    for met, keys, need in (
        (walk.sites, "routes", "walk.sites"),
        (isinstance(walk.sites, int), "area", "a number for walk.sites"),
        (waypoints, "speed", "walk.sites, and no file for walk.routes"),
        (not scenario.nodes, "nodes", _NOT_LISTED),
        (not walk.tasks_per_period, "scan_every roam", "tasks_per_period = 0"),
    ):
        yield from _unless(met, _given(walk, "walk", keys), need)
    for met, keys, need in (
        (not scenario.nodes, "wait_shape drift drift_tasks", _NOT_LISTED),
        (not walk.sites, "distance", "nodes without positions, not walk.sites"),
        (walk.tasks_per_period, "slowdown", "walk.tasks_per_period"),
    ):
        yield from _unless(met, _given(drawn, "access_points", keys), need)
    waiting: list[tuple[Table, str, float]] = [(drawn, "access_points", max(drawn.wait_mean_s))]
    waiting += [(node, f"nodes.{node.name}", node.wait_mean_s) for node in scenario.nodes]
    for table, prefix, mean_s in waiting:
        yield from _unless(mean_s, _given(table, prefix, "drift wait_shape"), "a wait_mean")
    if drawn.queue_limit < drawn.slots:
        yield "access_points.queue_limit cannot be below access_points.slots"


def _links(scenario: Scenario) -> Iterator[str]:
    by_signal = _given(scenario.access_points, "access_points", "rate_from_signal")
    for link, prefix in _link_tables(scenario):
        what, chosen = "the link's rate", _given(link, prefix, "radio trace")
        both_ways = [f"{prefix}.up with {prefix}.down"] if _is_fixed(link) and chosen else []
        signal = by_signal if link is scenario.link and not link.radio else []
        yield from _one_of(_given(link, prefix, "rate") + chosen + both_ways + signal, what)
        timed = not scenario.walk.tasks_per_period
        yield from _unless(timed, _given(link, prefix, "trace"), "tasks_per_period = 0")


def _tasks(scenario: Scenario) -> Iterator[str]:
    kinds = scenario.kinds
    for index, kind in enumerate(kinds):
        yield from _kind(scenario, kind, f"tasks[{index}]" if scenario.tasks else "task")
    if len({(kind.rate_per_s, kind.every_s) for kind in kinds if kind.share}) > 1:
        yield "tasks: kinds with a share divide one flow of tasks, so give them one rate or every"
    if len({bool(kind.rate_per_s or kind.every_s) for kind in kinds}) > 1:
        yield "tasks: give every kind a rate or an every, or give none of them one"
    paces = [bool(own.rate_per_s or own.every_s) for own in scenario.tasks]
    if (
        len(
            {
                own.share is None
                for own, paced in zip(scenario.tasks, paces, strict=True)
                if not paced
            }
        )
        > 1
    ):
        yield "tasks: give a share to every kind that has no rate of its own, or to none"
    for key in sorted(scenario.task.model_fields_set) if scenario.tasks else ():
        if all(key in own.model_fields_set for own in scenario.tasks):
            written = KindTable.model_fields[key].alias
            yield f"task.{written} has no effect, as every kind has its own"
    names = [kind.name for kind in kinds if kind.name]
    if len(set(names)) < len(names):
        yield "tasks: two kinds have one name; give each its own"


def _kind(scenario: Scenario, kind: KindTable, prefix: str) -> Iterator[str]:
    yield from _one_of(_given(kind, prefix, "rate every"), "the time between tasks")
    yield from _one_of(_given(kind, prefix, "input files"), "the input")
    echo = kind.service == "echo"
    yield from _unless(not echo, _given(kind, prefix, "output state"), "a service other than echo")
    if kind.stream and kind.state_bits:
        yield f"{prefix}.stream skips tasks, but {prefix}.state needs each in order; keep one"
    if kind.service not in ("burn", "echo", *scenario.services):
        yield f"{prefix}.service: {kind.service!r} has no [services] entry"
    for key in ("input", "output", "state"):
        if getattr(kind, f"{key}_bits") * scenario.scale > limits.PAYLOAD_BYTES * 8:
            yield f"{prefix}.{key}: at this scale it passes the limit of 64 MiB"
