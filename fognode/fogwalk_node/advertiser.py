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
        self, advert: Callable[[], Advert | None], publish: Callable[[bytes, bool], None]
    ) -> None:
        """`publish` is also told whether nothing but the queue's length is new."""
        self._advert, self._publish = advert, publish
        self._stirred = asyncio.Event()
        self._due_at = 0.0
        self.changed = self._stirred.set

    def asked(self) -> None:
        self._due_at = 0.0
        self._stirred.set()

    async def run(self) -> None:
        last_offering: object = None
        last_queue: int | None = None
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(0.0, self._due_at - time.monotonic())):
                    await self._stirred.wait()
            self._stirred.clear()
            advert, now = self._advert(), time.monotonic()
            queue = advert.queue if advert else None
            offering = advert and (
                [*advert.services],
                advert.versions,
                advert.withdrawn,
                advert.forwards,
            )
            only_load = offering == last_offering and now < self._due_at
            if not only_load or queue != last_queue:
                # An empty advert says that the node is gone, as its will does.
                self._publish(advert.encode() if advert else b"", only_load)
            if not only_load:
                self._due_at = now + HEARTBEAT_S
            last_offering, last_queue = offering, queue
            await asyncio.sleep(limits.ADVERT_GAP_S)
