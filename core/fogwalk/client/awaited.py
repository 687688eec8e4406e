"""What `AsyncClient` and the embedded agent share: calls that are awaited."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from fogwalk.client.calls import Call, Listener, Plain, Result, refused
from fogwalk.client.options import Options, captured, submission
from fogwalk.errors import BadInput
from fogwalk.flow.payload import Buffer
from fogwalk.wire.local import Submit

if TYPE_CHECKING:
    from fogwalk.client.services.asynchronous import AsyncService


class Awaited:
    def service(self, name: str, **options: Unpack[Options]) -> "AsyncService[..., Any]":
        """A function or class on the nodes, to call as if it were here."""
        from fogwalk.client.services.asynchronous import AsyncPort, AsyncService

        submission(name, **options)
        return AsyncService(AsyncPort(self), name, options)

    async def submit(
        self, service: str, payload: Buffer = b"", **options: Unpack[Options]
    ) -> bytes:
        """Run one task and return its output. Cancelling the call cancels the task."""
        output: bytes = await self._plain(submission(service, **options), payload)
        return output

    async def offload(
        self, service: str, payload: Buffer = b"", **options: Unpack[Options]
    ) -> Result:
        """As `submit`, with a receipt that says where the task ran and where its time went."""
        result: Result = await self._plain(submission(service, receipt=True, **options), payload)
        return result

    # What `service` is built on.

    def start(
        self, service: str, parts: Sequence[Buffer], options: Mapping[str, Any], listener: Listener
    ) -> Call:
        """It never waits, so `ready` should come before it where that can be awaited."""
        held = captured(parts)
        try:
            asked = submission(service, **options)
        except BadInput as error:
            return refused(listener, error)
        return self._begin(asked, held, listener)

    def has_room(self, parts: list[Buffer]) -> bool:
        """Whether `ready` would return at once."""
        return True

    async def ready(self, parts: list[Buffer], asked: Submit | None = None) -> None:
        """Wait for the agent, and while this program has too much under way."""

    def _begin(self, asked: Submit, parts: list[Buffer], listener: Listener) -> Call:
        raise NotImplementedError

    async def _plain(self, asked: Submit, payload: Buffer) -> Any:
        parts = captured((payload,))
        await self.ready(parts, asked)
        future, listener = plain_future()
        return await answer(future, self._begin(asked, parts, listener))


def plain_future() -> tuple[asyncio.Future[Any], Plain]:
    future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
    return future, Plain.of(future)


async def answer(future: asyncio.Future[Any], call: Call) -> Any:
    try:
        return await future
    except asyncio.CancelledError:
        call.cancel()
        raise
