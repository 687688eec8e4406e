"""The service that `fogwalk switch-cost --state` moves. It needs only the standard library."""

import os


class Ballast:
    """A state of a given size. Each call changes a few bytes of it, as a map or a filter would."""

    def __init__(self, size: int) -> None:
        self.data, self.calls = bytearray(os.urandom(size)), 0

    def touch(self) -> int:
        self.calls += 1
        self.data[self.calls % len(self.data)] ^= 1
        return self.calls
