"""How a peer stands, from how long it has left something unanswered.

Only an unanswered frame starts the count, so an idle peer is never suspected, and anything heard
ends it. Each state lasts until its patience, which follows the measured round trips, runs out.
"""

import math
from enum import IntEnum

#: Each side of a busy session sends something at least this often.
BEAT_S = 0.3
#: A session outlives its connection, or its peer's silence, by this long.
LEASE_S = 30.0
#: The longest that a side waits for a frame of its own to carry an acknowledgement.
ACK_DELAY_S = 0.01
#: Shorter than a camera's frame interval, and longer than a busy host's scheduling delays.
LEAST_DOUBT_S = 0.05
LEAST_SILENCE_S = 1.5


class Standing(IntEnum):
    HEARD = 0
    #: An answer is overdue. That is worth a copy or a second connection, but no task moves.
    DOUBTED = 1
    #: Tasks move, if another place can take them.
    SILENT = 2
    #: The lease has run out.
    GONE = 3


class Liveness:
    def __init__(self) -> None:
        self.standing = Standing.HEARD
        #: Smoothed as TCP does it. It is 0 until the first sample.
        self.round_trip_s = 0.0
        self._spread_s = 0.0
        self._overdue_since = math.inf
        #: When the peer's present silence began; infinite while it owes no answer.
        self.waiting_since = math.inf

    def sample(self, round_trip_s: float) -> None:
        if not self.round_trip_s:
            self.round_trip_s, self._spread_s = round_trip_s, round_trip_s / 2
        error_s = round_trip_s - self.round_trip_s
        self.round_trip_s += error_s / 8
        self._spread_s += (abs(error_s) - self._spread_s) / 4

    def time(self, round_trip_s: float, now: float) -> None:
        """Sample an answer, unless it only sat out a stall, which says nothing about the link.

        An overdue answer counts once a frame that was sent after the first such is overdue too.
        """
        if round_trip_s <= LEAST_DOUBT_S or round_trip_s <= self.patience_s(Standing.HEARD):
            self._overdue_since = math.inf
        elif self.round_trip_s and now - round_trip_s < self._overdue_since:
            self._overdue_since = min(self._overdue_since, now)
            return
        self.sample(round_trip_s)

    def hear(self, now: float, still_waiting: bool) -> bool:
        """Returns whether the peer had been suspected."""
        self.waiting_since = now if still_waiting else math.inf
        suspected, self.standing = self.standing, Standing.HEARD
        return suspected is not Standing.HEARD

    def patience_s(self, standing: Standing) -> float:
        """The length of silence at which a peer leaves `standing`."""
        silence_s = max(LEAST_SILENCE_S, 4 * self.round_trip_s)
        if standing is Standing.HEARD:
            overdue_s = self.round_trip_s + 4 * self._spread_s + 2 * ACK_DELAY_S
            return min(max(LEAST_DOUBT_S, overdue_s), silence_s)
        return {Standing.DOUBTED: silence_s, Standing.SILENT: LEASE_S}.get(standing, math.inf)

    @property
    def due_at(self) -> float:
        return self.waiting_since + self.patience_s(self.standing)

    def worsen(self, now: float) -> bool:
        """Go one state down, if that is due."""
        if now < self.due_at:
            return False
        self.standing = Standing(self.standing + 1)
        return True

    def excuse(self, stalled_s: float) -> None:
        """Time in which we were not listening does not count against the peer."""
        self.waiting_since += stalled_s
