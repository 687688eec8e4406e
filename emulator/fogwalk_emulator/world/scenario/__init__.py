"""Scenario files: what they may say, and how they are read."""

from fogwalk_emulator.world.scenario.loading import Variant, built_in_names, load_variants
from fogwalk_emulator.world.scenario.tables import (
    DeviceTable,
    EventTable,
    LinkTable,
    NodeTable,
    Scenario,
    TaskTable,
)

__all__ = [
    "DeviceTable",
    "EventTable",
    "LinkTable",
    "NodeTable",
    "Scenario",
    "TaskTable",
    "Variant",
    "built_in_names",
    "load_variants",
]
