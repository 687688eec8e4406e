"""`fogwalk fleet`"""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from fogwalk.commands import json_option, print_json
from fogwalk.config import paths
from fogwalk.config.names import address_text, check_member_name, host_and_port
from fogwalk.errors import BadInput
from fogwalk.fleet import mosquitto
from fogwalk.fleet.authority import Fleet
from fogwalk.fleet.credentials import is_loopback
from fogwalk.wire.addresses import own_addresses
from fogwalk.wire.bus import BrokerUrl

F = TypeVar("F", bound=Callable[..., Any])
#: A role, a name, and where its invitation goes.
_Member = tuple[str, str, Path]


def _folder() -> Path:
    return paths.config() / "fleet"


def _member_options(command: F) -> F:
    folder = click.Path(file_okay=False, path_type=Path)
    for option in (
        click.option("--out", type=folder, default=".", help="The folder for the invitations."),
        click.option("--node", "nodes", multiple=True, metavar="NAME", help="Repeatable."),
        click.option("--device", "devices", multiple=True, metavar="NAME", help="Repeatable."),
    ):
        command = option(command)
    return command


def _members(devices: tuple[str, ...], nodes: tuple[str, ...], out: Path) -> list[_Member]:
    """All are checked before any is invited."""
    members = [
        (role, check_member_name(name), out / f"{name}.invite")
        for role, names in (("device", devices), ("node", nodes))
        for name in names
    ]
    for _, name, path in members:
        if (devices + nodes).count(name) > 1:
            raise BadInput(f"the name {name} is given twice; each member needs its own")
        if path.exists():
            raise BadInput(f"{path} already exists; move it, or use --out")
    return members


def _invite(opened: Fleet, members: list[_Member]) -> dict[str, str]:
    return {name: str(opened.invite(role, name, path)) for role, name, path in members}


def _say_how_to_join(members: list[_Member]) -> None:
    for role, name, path in members:
        command = f"fogwalk {'agent' if role == 'device' else 'node'} --invite {path.name}"
        click.echo(f"Copy {path} to {name}, and run there: {command}")


@click.group()
def fleet() -> None:
    """Make and revoke a fleet's credentials."""


@fleet.command()
@click.option(
    "--broker",
    metavar="HOST[:PORT]",
    help="How members reach this machine. Default: its default route's address, port 8883.",
)
@_member_options
@json_option
def init(
    broker: str | None, devices: tuple[str, ...], nodes: tuple[str, ...], out: Path, as_json: bool
) -> None:
    """Make a fleet's certificate authority and its Mosquitto configuration on this machine.

    With --device or --node, also invite its first members.
    """
    where, *others = [broker] if broker else own_addresses()
    if "://" not in where:
        where = "mqtts://" + address_text(*host_and_port(where, "--broker", 8883))
    url = BrokerUrl(where)
    if not url.secure or url.username:
        raise BadInput("--broker: a fleet's broker takes certificates only; write HOST[:PORT]")
    members = _members(devices, nodes, out)
    with Fleet.opened(_folder(), create=True) as made:
        if made.record["broker"] is not None:
            raise BadInput(f"{_folder()} already holds a fleet; add to it with `fleet invite`")
        made.record["broker"] = str(url)
        configuration = mosquitto.write_configuration(made)
        files = _invite(made, members)
    again = f"remove {_folder()} and the invitations, and pass the address as --broker"
    if is_loopback(url.host):
        click.echo(f"No other machine can join a fleet at {url.host}; for that, {again}.", err=True)
    elif others:
        click.echo(f"This machine is also at {', '.join(others)}. To use one, {again}.", err=True)
    if as_json:
        facts = {"broker": str(url), "folder": str(_folder()), "mosquitto": str(configuration)}
        print_json(facts | {"invitations": files})
        return
    click.echo(f"Made a fleet in {_folder()}. Members will look for its broker at {url}.")
    click.echo("Run it here: fogwalk broker")
    _say_how_to_join(members)
    if not members:
        click.echo("Add members: fogwalk fleet invite --device NAME --node NAME")


@fleet.command()
@_member_options
@json_option
def invite(devices: tuple[str, ...], nodes: tuple[str, ...], out: Path, as_json: bool) -> None:
    """Write NAME.invite, the one file that each device or node needs. It holds a private key."""
    if not (members := _members(devices, nodes, out)):
        raise BadInput("name at least one --device or --node")
    with Fleet.opened(_folder()) as opened:
        files = _invite(opened, members)
    if as_json:
        print_json(files)
    else:
        _say_how_to_join(members)


@fleet.command()
@click.argument("name")
@json_option
def revoke(name: str, as_json: bool) -> None:
    """Shut a member out, and close its open sessions."""
    with Fleet.opened(_folder()) as opened:
        opened.revoke(name)
        try:
            signed = opened.revocation_list().encode()
            told = asyncio.run(mosquitto.publish_revocations(opened.folder, signed, 2))
        finally:
            # This comes second, as it restarts Mosquitto.
            mosquitto.write_configuration(opened)
    if as_json:
        print_json({"revoked": name, "published": told})
    else:
        later = " No broker runs here now: members learn of it when `fogwalk broker` next starts."
        click.echo(f"Revoked {name}.{'' if told else later}")
