"""Workers: processes or containers that run one service for one device, a task at a time."""

from fogwalk.workers.process import ProcessLauncher
from fogwalk.workers.session import Run, SessionWorkers
from fogwalk.workers.speed import Speed
from fogwalk.workers.worker import Failure, LaunchError, Worker

__all__ = ["Failure", "LaunchError", "ProcessLauncher", "Run", "SessionWorkers", "Speed", "Worker"]
