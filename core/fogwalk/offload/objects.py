"""Frees the workers of objects that their own program cannot close.

That is when it has died, when it never heard where the object was made, and when the node was
silent at the time. A worker that holds an object would otherwise keep its session open for ever.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from fogwalk.auction.receipt import Receipt
from fogwalk.dispatch import Task
from fogwalk.errors import FogwalkError, Overloaded
from fogwalk.flow.payload import Buffer, Payload, drop
from fogwalk.workers.program.protocol import CLOSE

_AGAIN_S = 2.0


class _Held(NamedTuple):
    service: str
    place: str
    object_id: str


class Objects:
    """It is also the caller of the tasks that it submits, and wants nothing from them."""

    def __init__(self, submit: Callable[[Task], None], holds: Callable[[str], bool]) -> None:
        """`holds` says whether a place has any object of this device."""
        self._submit, self._holds = submit, holds
        self._held: dict[Hashable, set[_Held]] = {}

    def ended(self, task: Task, outcome: Receipt | FogwalkError) -> None:
        receipt = outcome if isinstance(outcome, Receipt) else outcome.receipt
        held = _Held(task.service, task.home or (receipt.node if receipt else ""), task.object_id)
        if task.call != CLOSE and (task.home or receipt is outcome):
            self._held.setdefault(task.application, set()).add(held)
            return
        self._held.get(task.application, set()).discard(held)
        if receipt is not outcome:
            asyncio.get_running_loop().call_later(_AGAIN_S, self._close, held)

    def release(self, application: Hashable) -> None:
        """Its tasks have ended."""
        for held in self._held.pop(application, ()):
            self._close(held)

    def output(self, payload: Payload) -> bool:
        payload.drop()
        return False

    def item(self, payload: Buffer | Payload) -> None:
        drop(payload)

    def done(self, output: Buffer | Payload, receipt: Receipt) -> None:
        pass

    def failed(self, error: FogwalkError) -> None:
        pass

    def _close(self, held: _Held) -> None:
        if self._holds(held.place):
            task = Task(held.service, 0, deadline_at=time.monotonic() + _AGAIN_S, owner=self)
            task.call, task.chore = CLOSE, True
            task.home, task.object_id = held.place, held.object_id
            with contextlib.suppress(Overloaded):
                self._submit(task)
