"""`fogwalk node`"""

import asyncio
import signal
from typing import Any

import click

from fogwalk.commands.flags import flags_for
from fogwalk.config import settings
from fogwalk.runtime import daemon, status
from fogwalk_node import Node, NodeSettings
from fogwalk_node.status import describe


@click.command()
@flags_for(NodeSettings)
def node(**flags: Any) -> None:
    """Run a fog node. It serves `burn`, `echo` and each --service.

    SIGTERM drains it, and SIGHUP makes it read its services again.
    """
    loaded = settings.load(NodeSettings, "node", flags)

    async def serve(stop: asyncio.Event) -> None:
        async with Node(loaded) as running:
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, running.pool.reload)
            identity = f"{running.credentials.fleet}/{running.name}"
            async with status.serving(identity, lambda: describe(running)):
                await stop.wait()
                await running.drain()

    daemon.run(serve)
