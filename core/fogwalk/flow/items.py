"""Credit for a generator's items, from the program that reads them to the worker that makes them.

A payload's credit ends at the next process. This goes all the way, so a reader that pauses stops
the generator and nothing piles up between them.
"""

from collections.abc import Callable

_AHEAD_BYTES = 4 * 2**20
#: Counted for each item besides its size, so that at most 256 small ones are ahead.
_ITEM_BYTES = 16 * 2**10


class ItemSender:
    def __init__(self) -> None:
        self._unread = 0
        self._resume: Callable[[], None] | None = None

    def sent(self, size: int, resume: Callable[[], None]) -> None:
        """`resume` is called when the next item is welcome."""
        self._unread += size + _ITEM_BYTES
        self._resume = resume
        self.credit(0)

    def credit(self, amount: int) -> None:
        self._unread -= amount
        if self._resume is not None and self._unread < _AHEAD_BYTES:
            resume, self._resume = self._resume, None
            resume()


class ItemReader:
    def __init__(self) -> None:
        self._owed = 0

    def read(self, size: int) -> int:
        """The credit to send now, which is mostly none."""
        self._owed += size + _ITEM_BYTES
        if 4 * self._owed < _AHEAD_BYTES:
            return 0
        owed, self._owed = self._owed, 0
        return owed
