"""A device's side of offloading, without I/O: where each task goes, and what happens next."""

from fogwalk.auction.receipt import Receipt
from fogwalk.dispatch.device import Device, Hardware
from fogwalk.dispatch.dispatcher import Dispatcher
from fogwalk.dispatch.task import Attempt, Driver, Task

__all__ = ["Attempt", "Device", "Dispatcher", "Driver", "Hardware", "Receipt", "Task"]
