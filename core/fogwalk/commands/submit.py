"""`fogwalk submit`"""

import sys
from typing import Any, BinaryIO

import click

from fogwalk.client.blocking import Client
from fogwalk.commands import json_option, print_json
from fogwalk.config import limits, units


@click.command()
@click.argument("service")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--cycles", help="The task's size, like 2640M. Without it, run time is learned.")
@click.option("--urgency", type=float, default=1.0, help="What a second of its delay is worth.")
@click.option("--deadline", metavar="TIME", help="Like 5s. Default: the agent's, 60 s.")
@click.option("--latest", metavar="STREAM", help="Replace this stream's task if not yet started.")
@json_option
def submit(
    service: str,
    file: BinaryIO,
    cycles: str | None,
    urgency: float,
    deadline: str | None,
    latest: str | None,
    as_json: bool,
) -> None:
    """Run SERVICE on FILE or standard input, and write the result to standard output.

    With --json, print the task's receipt, with the result in base 64.
    """
    options: Any = {
        "cycles": cycles and units.cycles(cycles),
        "urgency": urgency,
        "deadline_s": deadline and units.seconds(deadline),
        "latest": latest,
        "application": "fogwalk submit",
    }
    with Client() as client:
        payload = file.read(limits.PAYLOAD_BYTES + 1)
        output, receipt = client.offload(service, payload, **options).result()
    if as_json:
        import base64

        print_json(receipt | {"output_base64": base64.b64encode(output).decode()})
    else:
        sys.stdout.buffer.write(output)
        sys.stdout.buffer.flush()
