"""Keeps an object's `History` current, and an instance ready to take its next call.

An instance is only a worker's copy of the history, so one that is in any doubt is given up, and
another is built. Calls go to the `home` instance. A `spare` is built beside it, for a move, or in
its place, after a loss. It becomes the home when the rest of what it needs can go with a call.
"""

import itertools
import logging
from abc import ABC, abstractmethod

from fogwalk import errors
from fogwalk.client.services.history import NOTHING, SMALL_BYTES, SMALL_S, History, Owed
from fogwalk.client.services.instances import Answer, Instance, Request
from fogwalk.client.services.port import Options, Port
from fogwalk.errors import FogwalkError, plain

LOSSES = (errors.NodeLost, errors.StateLost, errors.WorkerDied)
#: One loss may have come before the call. After two more, the call itself is the likely cause.
MOST_LOSSES = 3
#: A state that still changes as fast as it is sent will not settle, so calls then wait for it.
_MOST_ROUNDS = 3
#: The time that a rebuild gets, beyond a call's deadline. Calls that wait for it keep their own.
_CHORE_S = 60.0
_STAY_S = 1.0
#: The options that mean something else for an object than for each of its tasks.
_OWN_OPTIONS = ("deadline_s", "repeatable", "cycles", "latest")
log = logging.getLogger("fogwalk")


class Keeper(ABC):
    def __init__(self, port: Port, service: str, options: Options, creation: list[bytes]) -> None:
        self.service = service
        self.home: Instance | None = None
        self.history = History()
        self._port, self._creation = port, creation
        self._deadline_s: float | None = options.get("deadline_s")
        self._repeatable = bool(options.get("repeatable"))
        self._options = {key: value for key, value in options.items() if key not in _OWN_OPTIONS}
        self._numbers = itertools.count(1)
        self._made = False
        self._spare: Instance | None = None
        #: The last home, until the new one has answered a call.
        self._fallback: Instance | None = None
        #: The requests under way: for a call, for the spare, and for a snapshot.
        self._calling: Request | None = None
        self._building: Request | None = None
        self._fetching: Request | None = None
        #: A snapshot that holds the effect of the call under way, and so waits for its answer.
        self._early: Answer | None = None
        self._rounds = self._losses = 0
        self._stay_until, self._stay_s = 0.0, _STAY_S
        #: Why it is lost for good, and why the last rebuild failed.
        self._lost = self._unbuilt = ""

    @abstractmethod
    def _advance(self) -> None:
        """Do whatever can be done now. It is called after each event."""

    @abstractmethod
    def _on_made(self, answer: Answer) -> None: ...

    @abstractmethod
    def _cannot_build(self, error: FogwalkError) -> None:
        """The history is still whole, so the next call may try again."""

    @property
    def moving(self) -> bool:
        return self._spare is not None

    @property
    def _replays(self) -> bool:
        """Whether a planned move runs calls again, which beats a delta that is large."""
        history = self.history
        costly = bool(history.no_snapshot) or not history.cheap
        return self._repeatable and history.whole and costly

    def move(self, node: str) -> None:
        """Begin a planned move, if the object can make one."""
        history, home = self.history, self.home
        able = self._replays or (history.snapshot.id and not history.no_snapshot)
        if able and home and node != home.node and not self._spare and not self._fallback:
            self._spare, self._rounds = Instance(self._port, self.service, node), 0
            self._advance()

    def _build(self, spare: Instance) -> bool:
        """Take the spare a step on. True if it needs a newer snapshot for that."""
        history, home = self.history, self.home
        replay = home is None or self._replays
        if home and not replay and history.no_snapshot:
            self._stay()
            return False
        owed = history.owed(spare.snapshot_id, spare.last_call, replay=replay)
        last = self._rounds >= _MOST_ROUNDS and home is not None
        if spare.last_call is not None and owed.whole and (owed.small or (last and replay)):
            if self._calling is None:
                self._stop_fetching()
                self._fallback, self.home, self._spare = home, spare, None
        elif spare.last_call is None or owed.delta or owed.calls:
            self._rounds += 1
            creation = self._creation if spare.last_call is None else None
            options = self._chore(None if self._made else self._deadline_s)
            self._building = spare.send(self._built, options, owed, creation=creation)
        else:
            return True
        return False

    def _fetched(self, request: Request, answer: Answer | FogwalkError) -> None:
        if request is not self._fetching:
            return
        under_way = self._calling.last_call if self._calling else -1
        if isinstance(answer, Answer) and answer.report.get("last_call") == under_way:
            self._early = answer
            return
        self._fetching = None
        if isinstance(answer, FogwalkError):
            self.history.rest(self._port.now(), 0.0, failed=True)
            if self._calling is None and isinstance(answer, LOSSES):
                self._lose_home(str(answer), fault=False)
            elif self._spare is not None:
                self._stay()
        else:
            self._take_snapshot(request, answer, answer.receipt["total_s"])
        self._advance()

    def _take_snapshot(self, request: Request, answer: Answer, took_s: float) -> None:
        history, report = self.history, answer.report
        history.cheap = len(answer.delta) <= SMALL_BYTES and report.get("snapshot_s", 0) <= SMALL_S
        snapshot_id, now = request.orders["snapshot"][1], self._port.now()
        if (why := report.get("no_snapshot")) and not history.no_snapshot:
            advice = "give its class state() and restore(state)"
            log.warning("%s has no snapshot, as %s; %s", self.service, plain(why), advice)
        history.no_snapshot = why or ""
        if not why and history.take(snapshot_id, report, answer.delta):
            request.instance.snapshot_id = snapshot_id
            history.rest(now, took_s, failed=False)
            return
        history.rest(now, took_s, failed=True)
        if self._spare is not None and not self._replays:
            self._stay()

    def _lose_home(self, reason: str, *, fault: bool) -> None:
        assert self.home is not None
        self._stop_fetching()
        self.home.close()
        self.home, self._fallback = self._fallback, None
        if self.home is not None:
            self._stay()
        elif fault:
            self._lose(reason)
        elif not self.history.whole:
            why = self.history.no_snapshot or "none arrived"
            self._lose(f"{reason}; it has too many calls to replay, and no snapshot, as {why}")

    def _stay(self) -> None:
        """A move has failed. Each further failure doubles the time until the next."""
        self._drop_spare()
        self._stay_until, self._stay_s = self._port.now() + self._stay_s, 2 * self._stay_s

    def _chore(self, deadline_s: float | None = None) -> Options:
        longer_s = self._deadline_s and self._deadline_s + _CHORE_S
        return {**self._options, "chore": True, "deadline_s": deadline_s or longer_s}

    def _drop_spare(self) -> None:
        if self._building is not None:
            self._building.cancel()
        if self._spare is not None:
            self._spare.close()
        self._spare = self._building = None

    def _stop_fetching(self) -> None:
        if self._fetching is not None:
            self._fetching.ignore()
        self._fetching = self._early = None

    def _prepare(self, *, needed: bool, waiting: bool) -> tuple[Instance, Owed, bool] | None:
        """Take the next steps. If a call may go now, this gives where to, what must go with it,
        and whether its answer should bring a snapshot."""
        if self._fetching and self._early and not self._calling:
            self._take_snapshot(self._fetching, self._early, self._early.receipt["total_s"])
            self._stop_fetching()
        if needed and not self.home and not self._spare:
            self._spare, self._rounds = Instance(self._port, self.service, ""), 0
        asked = self._spare is not None and self._building is None and self._build(self._spare)
        history, home = self.history, self.home
        if home is None or self._calling is not None:
            return None
        # A new snapshot would leave a spare that is being built two behind, and without a delta.
        due = history.is_due(self._port.now()) and (self._spare is None or history.crowded)
        wanted = (due or asked) and self._fetching is None
        owed = history.owed(home.snapshot_id, home.last_call, replay=True)
        can_wait = history.cheap and (waiting or not (asked or history.tiny))
        if wanted and owed is NOTHING and not can_wait:
            ids = history.snapshot.id, next(self._numbers)
            self._fetching = home.send(self._fetched, self._chore(), owed, snapshot=ids)
        last = self._spare is not None and self._rounds >= _MOST_ROUNDS
        full = history.crowded and not history.no_snapshot
        if (last and self._building) or ((last or full) and self._fetching):
            return None
        return home, owed, (history.tiny or (wanted and history.cheap)) and not self._fetching

    def _answered(self, request: Request, answer: Answer, method: str, parts: list[bytes]) -> None:
        report = answer.report
        checksum, call_s = report.get("checksum", 0), report.get("call_s", 0.0)
        self.history.add(request.last_call, method, checksum, parts, call_s)
        if "snapshot" in request.orders:
            self._take_snapshot(request, answer, report.get("snapshot_s", 0.0))
        if self._fallback is not None:
            self._fallback.close()
            self._fallback, self._stay_s = None, _STAY_S

    def _built(self, request: Request, answer: Answer | FogwalkError) -> None:
        if request is not self._building:
            return
        self._building = None
        if isinstance(answer, Answer) and "fault" not in answer.report:
            self._losses, self._unbuilt = 0, ""
            if not self._made:
                self._options["version"] = answer.receipt["version"]
                self.home, self._spare, self._made = self._spare, None, True
                self._on_made(answer)
        elif self.home is not None:
            why = answer.report["fault"] if isinstance(answer, Answer) else answer
            log.info("%s stays on %s: %s", self.service, self.home.node, plain(why))
            self._stay()
        elif isinstance(answer, Answer):
            self._lose(answer.report["fault"])
        else:
            self._drop_spare()
            self._losses += 1
            if not isinstance(answer, LOSSES) or self._losses >= MOST_LOSSES:
                self._losses = 0
                self._cannot_build(answer)
        self._advance()

    def _lose(self, reason: str) -> None:
        self._lost = f"{self.service} cannot be rebuilt: {reason}"

    def _release(self) -> None:
        self._stop_fetching()
        self._drop_spare()
        for instance in filter(None, (self.home, self._fallback)):
            instance.close()
        self.home = self._fallback = None
        self.history, self._creation = History(), []
