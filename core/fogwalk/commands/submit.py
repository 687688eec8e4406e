"""`fogwalk submit`"""

import json
import sys
from collections.abc import Iterator
from typing import Any

import click

from fogwalk.client.blocking import Client
from fogwalk.client.options import Options
from fogwalk.commands import arguments, json_option, print_json
from fogwalk.config import limits, units
from fogwalk.errors import BadInput

#: All runs are one application, so that a frame from one run replaces that of the run before.
_APPLICATION: Any = {"application": "fogwalk submit"}


@click.command()
@click.argument("service")
@click.argument("words", metavar="[FILE | --values ARGUMENT...]", nargs=-1)
@click.option("--values", is_flag=True, help="Pass arguments and get a value, in place of bytes.")
@click.option("--npy", is_flag=True, help="As --values, and write the result as a .npy file.")
@click.option("--cycles", help="The task's size, like 2640M. Without it, run time is learned.")
@click.option("--urgency", type=float, default=1.0, help="What a second of its delay is worth.")
@click.option("--deadline", metavar="TIME", help="Like 5s. Default: the agent's, 60 s.")
@click.option("--latest", metavar="STREAM", help="Make it a frame, which a newer one replaces.")
@click.option(
    "--repeatable/--no-repeatable",
    default=None,
    help="Let it run on a second node if it is late. Default: only with --latest.",
)
@click.option("--version", metavar="HASH", help="Use only code whose hash starts like this.")
@json_option
def submit(
    service: str,
    words: tuple[str, ...],
    values: bool,
    npy: bool,
    cycles: str | None,
    urgency: float,
    deadline: str | None,
    latest: str | None,
    repeatable: bool | None,
    version: str | None,
    as_json: bool,
) -> None:
    """Run SERVICE on the bytes of FILE or standard input, and write the result to standard output.

    With --values, each ARGUMENT is JSON, plain text, a .json or .npy file, - for either on standard
    input, or @FILE for a file's bytes. NAME=ARGUMENT passes it by name. The result is printed as
    JSON, or as a line of JSON for each item of a generator.

    With --json, print the task's receipt, with the result in it.
    """
    options: Options = {
        "cycles": units.cycles(cycles) if cycles else None,
        "urgency": urgency,
        "deadline_s": units.seconds(deadline) if deadline else None,
        "latest": latest,
        "repeatable": repeatable,
        "version": version,
    }
    if npy and as_json:
        raise BadInput("--npy and --json both fill standard output; choose one")
    if values or npy:
        _call(service, words, options, npy=npy, as_json=as_json)
        return
    if len(words) > 1:
        raise BadInput(f"{len(words)} files were given; give one, or add --values for arguments")
    file = click.File("rb").convert(words[0] if words else "-", None, click.get_current_context())
    with Client() as client:
        payload = file.read(limits.PAYLOAD_BYTES + 1)
        output, receipt = client.offload(service, payload, **options, **_APPLICATION).result()
    if as_json:
        print_json(receipt | {"output_base64": arguments.as_json(output)})
    else:
        click.echo(output, sys.stdout.buffer, nl=False)


def _call(name: str, words: tuple[str, ...], options: Options, *, npy: bool, as_json: bool) -> None:
    from fogwalk.client.services.blocking import RemoteObject  # Plain bytes start faster without.

    args, kwargs = arguments.parse(words)
    with Client() as client:
        service = client.service(name, **options, **_APPLICATION)
        result, receipt = service.offload(*args, **kwargs).result()
        if isinstance(result, RemoteObject):
            with result:
                raise BadInput(f"{name} is a class, and only a program can keep its object")
        if isinstance(result, Iterator) and (npy or as_json):
            result = list(result)
        if npy:
            click.echo(arguments.as_npy(result), sys.stdout.buffer, nl=False)
        elif as_json:
            print_json(receipt | {"result": arguments.as_json(result)})
        else:
            for item in result if isinstance(result, Iterator) else [result]:
                click.echo(json.dumps(arguments.as_json(item)))
