"""`fogwalk check` and `fogwalk clean`"""

import os
import platform
import shutil
import subprocess
from collections import Counter

import click

from fogwalk.commands import json_option, print_json
from fogwalk.errors import FogwalkError
from fogwalk.fleet import mosquitto
from fogwalk_emulator.commands import extras
from fogwalk_emulator.testbed import engine, host, leftovers
from fogwalk_node.settings import IMAGE


def _problems() -> dict[str, str | None]:
    shaping, docker = host.shaping(), host.docker_problem()
    inspect = ["docker", "image", "inspect", IMAGE]
    no_image = docker or subprocess.run(inspect, capture_output=True).returncode
    try:
        no_mosquitto = None if mosquitto.program() else ""
    except FogwalkError as error:
        no_mosquitto = str(error)
    return {
        "process backend": None,
        "relay links": None,
        "tc links": shaping.tc,
        "netem": shaping.netem and f"{shaping.netem}; delay and jitter use relay, loss is refused",
        "docker backend": docker,
        "image": "`make image` or `fogwalk emulate --backend docker` builds it"
        if no_image
        else None,
        "mosquitto": no_mosquitto,
        "reports": extras.missing("lab"),
        "cluster": extras.missing("cluster"),
    }


@click.command()
@json_option
def check(as_json: bool) -> None:
    """Say what this host can do, and how to get the rest."""
    problems = _problems()
    if as_json:
        print_json({name: {"ok": not fix, "fix": fix} for name, fix in problems.items()})
        return
    click.echo(f"{platform.platform()}, Python {platform.python_version()}, {os.cpu_count()} cores")
    for name, fix in problems.items():
        click.echo(f"{'no ' if fix else 'yes'}  {name:<16}{fix or ''}".rstrip())


@click.command()
@json_option
def clean(as_json: bool) -> None:
    """Remove the processes, containers and files that dead runs left. Live runs are left alone."""
    removed = leftovers.sweep()
    try:
        removed += engine.remove_orphans() if shutil.which("docker") else Counter()
    except FogwalkError as error:
        click.echo(f"Containers were not looked for. {error}", err=True)
    if as_json:
        print_json({"removed": removed})
    else:
        counts = ", ".join(f"{what}: {count}" for what, count in removed.items())
        click.echo(f"Removed {counts}." if removed else "Nothing was left.")
