"""`burn` for a scenario that gives a task an output or a state. This runs inside a worker.

An input begins with the task's number, its rounds and the size of its output.
"""

import random

from fogwalk.workers.program.burn import burn


def sized(payload: bytes) -> bytes:
    _, rounds, output_bytes, _ = payload[:64].split(b" ", 3)
    return burn(payload, int(rounds)).ljust(int(output_bytes))


class Stateful:
    """Each call rewrites as much of the state as its input is long."""

    def __init__(self, state_bytes: int) -> None:
        self.memory, self.at = random.Random(0).randbytes(state_bytes), 0

    def step(self, payload: bytes) -> bytes:
        fresh = payload[: len(self.memory) - self.at]
        self.memory = self.memory[: self.at] + fresh + self.memory[self.at + len(fresh) :]
        self.at = (self.at + len(fresh)) % len(self.memory)
        return sized(payload)
