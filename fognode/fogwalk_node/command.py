"""`fogwalk node`"""

import asyncio
from typing import Any

import click

from fogwalk.commands.flags import flags_for
from fogwalk.config import settings
from fogwalk.runtime import daemon
from fogwalk_node import Node, NodeSettings


@click.command()
@flags_for(NodeSettings)
def node(**flags: Any) -> None:
    """Run a fog node. It serves `burn`, `echo` and each --service. SIGTERM drains it."""
    loaded = settings.load(NodeSettings, "node", flags)

    async def serve(stop: asyncio.Event) -> None:
        async with Node(loaded) as running:
            await stop.wait()
            await running.drain()

    daemon.run(serve)
