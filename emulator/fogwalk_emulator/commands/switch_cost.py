"""`fogwalk switch-cost`"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import click
from rich import box
from rich.console import Console
from rich.table import Table

from fogwalk.commands import json_option, print_json
from fogwalk.config import limits, settings, units
from fogwalk.config.schema import validated
from fogwalk.errors import BadInput, FogwalkError
from fogwalk_agent import Agent, AgentSettings
from fogwalk_emulator.commands.experiment import progress_bar
from fogwalk_emulator.testbed import host, image, leftovers, moving, switching
from fogwalk_emulator.testbed.switching import Sample
from fogwalk_node import NodeSettings

_REST_S = {"process": 0.05, "docker": 0.5}


@click.command("switch-cost")
@click.option("--backend", type=click.Choice(["process", "docker"]), default="process")
@click.option("--switches", type=click.IntRange(1, 10_000), default=20, show_default=True)
@click.option("--service", default="echo", help="A name, or NAME=module:function for own nodes.")
@click.option("--input", "file", type=click.File("rb"), help="Each task's payload. Default: none.")
@click.option("--image", "own_image", help="The workers' image, for the docker backend.")
@click.option("--clock", help="The nodes' clock, like 1GHz. Default: full speed.")
@click.option("--fleet", is_flag=True, help="Use the nodes that this device sees, not its own two.")
@click.option(
    "--rest", metavar="TIME", default="1 s", help="With --fleet, a pause between switches."
)
@click.option(
    "--state",
    "states",
    metavar="SIZE",
    multiple=True,
    help="Measure the move of an object with this much state, like 1MB. It may be given again.",
)
@json_option
def switch_cost(
    backend: str,
    switches: int,
    service: str,
    file: BinaryIO | None,
    own_image: str | None,
    clock: str | None,
    fleet: bool,
    rest: str,
    states: tuple[str, ...],
    as_json: bool,
) -> None:
    """Alternate between real nodes, and report what a switch costs, cold and warm.

    With --state, move an object between them while it is called without a break, and report how
    long a move takes and how long it delays a call. For --fleet, two nodes must then serve
    fogwalk_emulator.testbed.ballast:Ballast.
    """
    given = {key: value for key, value in (("clock", clock), ("image", own_image)) if value}
    if states:
        if service != "echo" or file:
            raise BadInput("--state moves an object of its own; leave out --service and --input")
        rest_s = units.seconds(rest) if fleet else 0.1 + _REST_S[backend]
        moves = _moves(None if fleet else backend, given, states, switches, rest_s)
        if as_json:
            print_json({"backend": "fleet" if fleet else backend, "objects": moves})
        else:
            _print_moves(moves, fleet)
        return
    payload = file.read(limits.PAYLOAD_BYTES + 1) if file else b""
    with progress_bar() as bar:
        line = bar.add_task("switching", total=switches * (1 if fleet else 2))

        async def measure(agent: Agent, name: str, rest_s: float) -> list[Sample]:
            step = lambda: bar.advance(line)  # noqa: E731
            return await switching.alternate(agent, name, payload, switches, rest_s, step)

        if fleet:
            cold, warm = asyncio.run(_in_fleet(service, units.seconds(rest), measure))
        else:
            cold, warm = _on_own_nodes(backend, service, given, measure)
    report = {"backend": "fleet" if fleet else backend, "service": service}
    found = {"cold": switching.figures(cold), "warm": switching.figures(warm)}
    if as_json:
        print_json(report | found)
    else:
        _print(found)


def _fleet_agent() -> Agent:
    """Its tasks are paid for like any others."""
    given = settings.load(AgentSettings, "agent", switching.AGENT)
    return Agent(given.model_copy(update={"services": {}, "metrics": None}))


@contextlib.contextmanager
def _own_run(backend: str, service: str, given: dict[str, str]) -> Iterator[tuple[Path, list[str]]]:
    """A run's folder, and the flags for its nodes."""
    flags = [f"--service={service}", *(f"--{key}={value}" for key, value in given.items())]
    with leftovers.new_run() as run:
        if backend == "docker":
            if problem := host.docker_problem():
                raise FogwalkError(f"the docker backend cannot run: {problem}")
            if "image" not in given:
                image.ensure()
            (run / leftovers.USES_DOCKER).touch()
            flags.append("--workers=container")
        yield run, flags


async def _in_fleet(service: str, rest_s: float, measure: Callable[..., Any]) -> list[list[Sample]]:
    """Its nodes decide which switches are warm."""
    async with _fleet_agent() as agent:
        samples = await measure(agent, service, rest_s)
    return [[sample for sample in samples if sample[0].warm == warm] for warm in (False, True)]


def _on_own_nodes(
    backend: str, service: str, given: dict[str, str], measure: Callable[..., Any]
) -> tuple[list[Sample], list[Sample]]:
    (name,) = validated(NodeSettings, {"services": [service], **given}, "").services
    with _own_run(backend, service, given) as (run, flags):

        async def with_pool(size: int, rest_s: float) -> list[Sample]:
            async with switching.own_nodes(run, [*flags, f"--pool={size}"]) as agent:
                return list(await measure(agent, name, rest_s))

        cold = asyncio.run(with_pool(0, _REST_S[backend]))
        refill_s = 0.1 + _REST_S[backend] + max(first.switch_s for first, _ in cold)
        return cold, asyncio.run(with_pool(1, refill_s))


def _moves(
    backend: str | None, given: dict[str, str], states: tuple[str, ...], count: int, rest_s: float
) -> list[dict[str, Any]]:
    sizes = [moving.checked_size(state) for state in states]
    validated(NodeSettings, given, "")

    async def measure(device: contextlib.AbstractAsyncContextManager[Agent]) -> list[Any]:
        async with device as agent:
            nodes = await switching.two_nodes(agent, moving.NAME)
            return [await moving.move(agent, nodes, size, count, rest_s, step) for size in sizes]

    with progress_bar() as bar, contextlib.ExitStack() as stack:
        step = partial(bar.advance, bar.add_task("moving", total=count * len(sizes)))
        own = backend and stack.enter_context(_own_run(backend, moving.SERVICE, given))
        moves = asyncio.run(measure(switching.own_nodes(*own) if own else _fleet_agent()))
    return list(map(moving.figures, sizes, moves))


def _print_moves(moves: list[dict[str, Any]], fleet: bool) -> None:
    titles = ("state, bytes", "moves", "move, median", "pause, median", "pause, 99th percentile")
    table = Table(*titles, box=box.SIMPLE_HEAD)
    for size, count, *times_s in map(dict.values, moves):
        table.add_row(f"{size:,}", str(count), *map(units.show_seconds, times_s))
    Console().print(table)
    click.echo("The pause is what a move adds to the slowest call made during it.")
    if not fleet:
        click.echo("These nodes are on loopback. On a link, a move also takes state / rate.")


def _print(found: dict[str, Any]) -> None:
    table = Table("", *found, box=box.SIMPLE_HEAD)
    names = {
        "tls": "TLS",
        "create": "container create",
        "ready": "worker ready",
        "setup": "setup()",
    }
    rows = {"switch, median": "p50_s", "  95th percentile": "p95_s", "  99th percentile": "p99_s"}
    rows |= {names.get(part, part): f"{part}_s" for part in switching.PARTS}
    rows["the paper's indirect estimate"] = "indirect_s"
    table.add_row("switches", *(str(kind["switches"] if kind else 0) for kind in found.values()))
    for title, key in rows.items():
        times_s = [(kind | kind["parts"])[key] if kind else None for kind in found.values()]
        table.add_row(title, *map(units.show_seconds, times_s))
    Console().print(table)
    click.echo("Parts are medians. The indirect estimate compares two tasks on one node.")
