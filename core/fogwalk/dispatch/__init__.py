"""A device's side of offloading, without I/O: where each task goes, and what happens next."""

from fogwalk.dispatch.device import Device, Hardware
from fogwalk.dispatch.dispatcher import Dispatcher
from fogwalk.dispatch.task import Driver, Receipt, Task

__all__ = ["Device", "Dispatcher", "Driver", "Hardware", "Receipt", "Task"]
