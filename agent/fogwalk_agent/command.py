"""`fogwalk agent`"""

import asyncio
import logging
import signal
from typing import Any

import click

from fogwalk.commands.flags import flags_for
from fogwalk.config import settings
from fogwalk.runtime import daemon
from fogwalk_agent import Agent, AgentSettings
from fogwalk_agent.server import serving


@click.command()
@flags_for(AgentSettings)
def agent(**flags: Any) -> None:
    """Run the device daemon. It runs a task itself only if a --service names it."""
    loaded = settings.load(AgentSettings, "agent", flags)

    async def serve(stop: asyncio.Event) -> None:
        async with Agent(loaded) as running, serving(running):
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, running.pool.reload)
            logging.getLogger("fogwalk").info("the agent %s is ready", running.name)
            await stop.wait()

    daemon.run(serve)
