"""Imported by the parent that members are forked from, so that each starts in milliseconds."""

import gc

from fogwalk_agent import AgentSettings
from fogwalk_emulator.testbed.members import member  # noqa: F401
from fogwalk_node import NodeSettings

for table in (AgentSettings, NodeSettings):
    table.model_rebuild()
# The collector would otherwise touch, and so copy, every shared page.
gc.freeze()
