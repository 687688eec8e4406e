"""`fogwalk switch-cost`"""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import click
from rich import box
from rich.console import Console
from rich.table import Table

from fogwalk.commands import json_option, print_json
from fogwalk.config import limits, settings, units
from fogwalk.config.schema import validated
from fogwalk.errors import FogwalkError
from fogwalk_agent import Agent, AgentSettings
from fogwalk_emulator.commands.experiment import progress_bar
from fogwalk_emulator.testbed import host, image, leftovers, switching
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
    as_json: bool,
) -> None:
    """Alternate between real nodes, and report what a switch costs, cold and warm."""
    payload = file.read(limits.PAYLOAD_BYTES + 1) if file else b""
    with progress_bar() as bar:
        line = bar.add_task("switching", total=switches * (1 if fleet else 2))

        async def measure(agent: Agent, name: str, rest_s: float) -> list[Sample]:
            step = lambda: bar.advance(line)  # noqa: E731
            return await switching.alternate(agent, name, payload, switches, rest_s, step)

        if fleet:
            cold, warm = asyncio.run(_in_fleet(service, units.seconds(rest), measure))
        else:
            given = {"services": [service], "clock": clock, "image": own_image}
            cold, warm = _on_own_nodes(backend, {k: v for k, v in given.items() if v}, measure)
    report = {"backend": "fleet" if fleet else backend, "service": service}
    found = {"cold": switching.figures(cold), "warm": switching.figures(warm)}
    if as_json:
        print_json(report | found)
    else:
        _print(found)


async def _in_fleet(service: str, rest_s: float, measure: Callable[..., Any]) -> list[list[Sample]]:
    """Its nodes decide which switches are warm. The tasks are paid for like any others."""
    given = settings.load(AgentSettings, "agent", switching.AGENT)
    async with Agent(given.model_copy(update={"services": {}, "metrics": None})) as agent:
        samples = await measure(agent, service, rest_s)
    return [[sample for sample in samples if sample[0].warm == warm] for warm in (False, True)]


def _on_own_nodes(
    backend: str, given: dict[str, Any], measure: Callable[..., Any]
) -> tuple[list[Sample], list[Sample]]:
    (name,) = validated(NodeSettings, given, "").services
    flags = [f"--service={given.pop('services')[0]}", *(f"--{k}={v}" for k, v in given.items())]

    async def with_pool(run: Path, size: int, rest_s: float) -> list[Sample]:
        async with switching.own_nodes(run, [*flags, f"--pool={size}"]) as agent:
            return list(await measure(agent, name, rest_s))

    with leftovers.new_run() as run:
        if backend == "docker":
            if problem := host.docker_problem():
                raise FogwalkError(f"the docker backend cannot run: {problem}")
            if "image" not in given:
                image.ensure()
            (run / leftovers.USES_DOCKER).touch()
            flags.append("--workers=container")
        cold = asyncio.run(with_pool(run, 0, _REST_S[backend]))
        refill_s = 0.1 + _REST_S[backend] + max(first.switch_s for first, _ in cold)
        return cold, asyncio.run(with_pool(run, 1, refill_s))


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
