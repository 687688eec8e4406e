"""One attempt under way, on a node or on the device: its input out, and its result back."""

import time
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from fogwalk.dispatch import Attempt, Dispatcher, Receipt, Task
from fogwalk.flow.items import ItemSender
from fogwalk.flow.payload import Buffer, Payload, drop
from fogwalk.flow.window import PROMPT_BPS
from fogwalk.offload.session import Session
from fogwalk.wire import messages
from fogwalk.wire.fields import MOST_SECONDS, encode
from fogwalk.workers.session import SessionWorkers
from fogwalk.workers.worker import Failure

#: Room for a service's whole traceback.
_REASON_LENGTH = 20_000


class Offloader(Protocol):
    dispatcher: Dispatcher

    def tell(self, method: Any, *arguments: Any) -> Any: ...


def _input(task: Task) -> Buffer | Payload:
    payload: Buffer | Payload = task.payload() if callable(task.payload) else task.payload
    return payload


class _UnderWay:
    __slots__ = ("attempt", "offloader", "output", "over")

    def __init__(self, offloader: Offloader, attempt: Attempt) -> None:
        self.offloader, self.attempt = offloader, attempt
        self.output: Payload | None = None
        self.over = False

    def withdraw(self) -> None:
        self._end()
        if self.output is not None:
            self.output.drop()

    def on_item(self, item: Buffer | Payload) -> None:
        task = self.attempt.task
        if not task.yielded:
            self.offloader.tell(self.offloader.dispatcher.yielded, self.attempt)
        drop(item) if self.over else task.owner.item(item)

    def on_result(self, output: Buffer | Payload, receipt: Receipt) -> None:
        """A large result goes on to the caller as it comes, and counts when it has all come."""
        if not isinstance(output, Payload) or not self.attempt.task.owner.output(output):
            self._finish(output, receipt)
            return
        self.output, began_at = output, time.monotonic()

        def arrived() -> None:
            if self.over:
                return
            if output.whole:
                receipt.download_s += time.monotonic() - began_at
                self._finish(output, receipt)
            else:
                self.on_failure("worker_died", "its result was cut off")

        output.then(arrived)

    def on_failure(self, code: str, reason: str) -> None:
        self._end()
        dispatcher = self.offloader.dispatcher
        self.offloader.tell(dispatcher.failed, self.attempt, code, reason[:_REASON_LENGTH])

    def _finish(self, output: Buffer | Payload, receipt: Receipt) -> None:
        self._end()
        self.offloader.tell(self.offloader.dispatcher.finished, self.attempt, output, receipt)

    def _end(self) -> None:
        self.over, self.attempt.handle = True, None


class Local(_UnderWay):
    __slots__ = ("_items", "_run")

    def __init__(self, offloader: Offloader, attempt: Attempt, workers: SessionWorkers) -> None:
        super().__init__(offloader, attempt)
        task, self._items = attempt.task, ItemSender()
        self._run = workers.run(
            task.service,
            _input(task),
            task.cycles,
            self._on_end,
            call=task.call,
            on_item=self._on_item,
            object_id=task.object_id,
            version=task.version,
        )

    def withdraw(self) -> None:
        super().withdraw()
        self._run.cancel()

    def more(self, amount: int) -> None:
        self._items.credit(amount)

    def _on_item(self, item: Buffer | Payload, resume: Any) -> None:
        self.on_item(item)
        if not self.over:
            self._items.sent(len(item), resume)

    def _on_end(self, output: Buffer | Payload, outcome: Receipt | Failure) -> None:
        if isinstance(outcome, Receipt):
            self.on_result(output, outcome)
        else:
            self.on_failure(*outcome)


class Remote(_UnderWay):
    __slots__ = ("_frame", "_offered_at", "_session", "_upload_s")

    def __init__(self, offloader: Offloader, attempt: Attempt, session: Session) -> None:
        super().__init__(offloader, attempt)
        task, channel = attempt.task, session.channel
        now = self._offered_at = time.monotonic()
        self._session, self._upload_s = session, 0.0
        offer = messages.Offer(
            attempt.id,
            task.service,
            task.cycles,
            task.urgency,
            min(max(0.0, task.deadline_at - now), MOST_SECONDS),
            offloader.dispatcher.terms(attempt),
            channel.liveness.round_trip_s,
            task.via,
            attempt.copy,
            task.home is None,
            channel.window.rate_bps >= PROMPT_BPS,
            task.label,
            task.version,
            task.call,
            task.object_id,
            task.chore,
            task.latest is not None,
        )
        self._frame = channel.send(
            encode(offer), _input(task), task.urgency, self._on_uploaded, task.chore
        )
        session.add(attempt.id, self, now)

    def withdraw(self) -> None:
        super().withdraw()
        if self._frame.sent_at is not None:
            self._session.send(messages.Withdraw(self.attempt.id))
        self._session.channel.cancel(self._frame)

    def orphan(self) -> None:
        """Its session has ended, and the dispatcher is about to be told."""
        self.over, self.attempt.sent = True, self._frame.sent_at is not None

    def recall(self) -> bool:
        if self.attempt.uploaded_at is not None:
            self._session.send(messages.Withdraw(self.attempt.id, if_waiting=True))
        return not self._session.channel.has_begun(self._frame)

    def more(self, amount: int) -> None:
        self._session.send(messages.More(self.attempt.id, amount))

    def on_reply(self, result: messages.Result, output: Buffer | Payload) -> None:
        attempt, session = self.attempt, self._session
        # A task pays for the part of the opening that it waited for.
        opening_s, parts = max(0.0, session.ready_at - attempt.started_at), result.setup_parts_s
        if opening_s:
            tls_s = min(session.tls_s, opening_s)
            parts = {"connect": opening_s - tls_s, "tls": tls_s, **parts}
        began_at = session.connection and session.connection.reader.began_at
        budgeted = self.offloader.dispatcher.device.wallet.budget is not None
        receipt = Receipt(
            switch_s=opening_s + result.setup_s,
            switch_parts_s=parts,
            warm=result.warm,
            upload_s=self._upload_s,
            wait_s=result.wait_s,
            compute_s=result.compute_s,
            download_s=time.monotonic() - began_at if began_at else 0.0,
            cpu_s=result.cpu_s,
            price=result.price,
            # A node that asks for more than the bid allowed gets nothing.
            charge=0 if budgeted and result.charge > attempt.held else result.charge,
            forwarded=list(result.forwarded),
            received_bits=8 * len(output),
            version=result.version,
        )
        self.on_result(output, receipt)

    def _on_uploaded(self, at: float) -> None:
        if not self.over:
            self._upload_s = max(0.0, at - max(self._offered_at, self._session.ready_at))
            self.offloader.tell(self.offloader.dispatcher.uploaded, self.attempt)

    def _end(self) -> None:
        super()._end()
        attempt, session = self.attempt, self._session
        attempt.sent, attempt.ready_at = self._frame.sent_at is not None, session.ready_at
        session.holding |= attempt.sent and bool(attempt.task.object_id)
        session.remove(attempt.id)


def on_message(
    offloader: Offloader, session: Session, message: Any, payload: Buffer | Payload
) -> None:
    """What a node says about attempts. It may not yet know that some have been withdrawn."""
    offers: dict[int, Remote] = session.offers
    if isinstance(message, messages.Result | messages.Item):
        if (offer := offers.get(message.id)) is None or offer.output is not None:
            drop(payload)
        elif isinstance(message, messages.Result):
            offer.on_reply(message, payload)
        else:
            offer.on_item(payload)
        return
    drop(payload)
    dispatcher, tell = offloader.dispatcher, offloader.tell

    def standing(keys: Iterable[int]) -> Iterator[Attempt]:
        return (offers[key].attempt for key in keys if key in offers)

    match message:
        case messages.Refusal() if message.id in offers:
            offers[message.id].on_failure(message.code, message.reason)
        case messages.Released():
            session.release()
        case messages.Started():
            for attempt in standing(message.ids):
                tell(dispatcher.started, attempt)
        case messages.Ask():
            bids = {each.id: tell(dispatcher.rebid, each) for each in standing(message.ids)}
            session.send(messages.Bids({key: terms for key, terms in bids.items() if terms}))
        case messages.Award():
            if confirmed := [attempt.id for attempt in standing(message.invoices)]:
                session.send(messages.Confirm(confirmed))
            for attempt in standing(message.lost):
                tell(dispatcher.outbid, attempt, message.price)
