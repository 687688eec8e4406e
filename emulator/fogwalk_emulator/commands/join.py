"""`fogwalk join`"""

import asyncio
import contextlib
import logging
import time
from pathlib import Path

import click

from fogwalk.errors import BadInput, FogwalkError
from fogwalk.fleet.credentials import Credentials
from fogwalk.runtime import daemon
from fogwalk_emulator.testbed.members.member import Member

_RETRY_S, _ONCE_WAITS_S = 0.5, 120
log = logging.getLogger("fogwalk")


@click.command()
@click.argument("invite", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--once", is_flag=True, help="Wait for INVITE to appear, and exit after one emulation."
)
@click.option(
    "--workers",
    type=click.Choice(["process", "container"]),
    envvar="FOGWALK_WORKERS",
    help="A node's kind of worker.",
)
def join(invite: Path, once: bool, workers: str | None) -> None:
    """Take part in another machine's emulation, and in its later ones, until stopped."""
    if not once:
        own = Credentials.read(invite)
        if own.emulator is None:
            raise BadInput(f"{invite} is a fleet's; pass it to `fogwalk agent` or `node` --invite")
        with contextlib.suppress(OSError):
            invite.chmod(0o600)

    async def attend() -> None:
        said, until = "", time.monotonic() + _ONCE_WAITS_S
        while True:
            try:
                member = Member(Credentials.read(invite), workers)
                await member.serve()
                if once and member.greeted:
                    return
            except (OSError, BadInput) as error:
                if once and time.monotonic() > until:
                    raise FogwalkError(f"no emulator answered: {error}") from None
                if said != (said := str(error) or "no answer"):
                    log.info("waiting for the emulator (%s)", said)
            await asyncio.sleep(_RETRY_S)

    async def serve(stop: asyncio.Event) -> None:
        attending = asyncio.create_task(attend())
        attending.add_done_callback(lambda _: stop.set())
        await stop.wait()
        attending.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await attending

    daemon.run(serve)
