"""When a node publishes its advert: on connect, on a heartbeat, when asked, and on a change."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from fogwalk.config import limits
from fogwalk.dispatch.adverts import Advert
from fogwalk.dispatch.directory import HEARTBEAT_S


class Advertiser:
    def __init__(
        self, advert: Callable[[], Advert | None], publish: Callable[[bytes], None]
    ) -> None:
        self._advert, self._publish = advert, publish
        self._stirred = asyncio.Event()
        self._due_at = 0.0
        self.changed = self._stirred.set

    def asked(self) -> None:
        self._due_at = 0.0
        self._stirred.set()

    async def run(self) -> None:
        last: object = None
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(0.0, self._due_at - time.monotonic())):
                    await self._stirred.wait()
            self._stirred.clear()
            advert, now = self._advert(), time.monotonic()
            news = advert and (advert.queue, [*advert.services], advert.forwards)
            if news != last or now >= self._due_at:
                last, self._due_at = news, now + HEARTBEAT_S
                # An empty advert says that the node is gone, as its will does.
                self._publish(advert.encode() if advert else b"")
            await asyncio.sleep(limits.ADVERT_GAP_S)
