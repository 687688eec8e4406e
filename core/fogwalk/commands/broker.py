"""`fogwalk broker`"""

import asyncio
import contextlib
import logging

import click

from fogwalk.config import paths
from fogwalk.errors import BadInput, FogwalkError
from fogwalk.runtime import daemon
from fogwalk.store.files import write_whole


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 1883, or a free one.")
@click.option("--local", is_flag=True, help="Run the embedded broker, even beside a fleet.")
def broker(port: int | None, local: bool) -> None:
    """Run Mosquitto for the fleet that was made here, or else the embedded broker on loopback."""
    fleet = paths.config() / "fleet"
    if (fleet / "fleet.json").exists() and not local:
        if port is not None:
            raise BadInput("--port: a fleet's port is in its invitations; add --local, or drop it")
        from fogwalk.fleet.mosquitto import supervise

        daemon.run(lambda stop: supervise(fleet, stop))
        return
    from fogwalk.fleet.embedded_broker import embedded_broker, free_port

    async def serve(stop: asyncio.Event) -> None:
        note = paths.state() / "broker" / "url"
        with daemon.only_one(note.parent, "a broker is already running here"):
            async with contextlib.AsyncExitStack() as stack:
                try:
                    wanted = 1883 if port is None else port or free_port()
                    url = await stack.enter_async_context(embedded_broker(wanted))
                except FogwalkError:
                    if port:
                        raise
                    url = await stack.enter_async_context(embedded_broker(free_port()))
                write_whole(note, url)
                logging.getLogger("fogwalk").info("the broker is at %s", url)
                try:
                    await stop.wait()
                finally:
                    note.unlink(missing_ok=True)

    daemon.run(serve)
