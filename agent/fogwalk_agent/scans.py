"""Radio scans, taken in the background so that a slow or failing one never holds up a task."""

import asyncio
import logging
from collections.abc import Callable

from fogwalk.dispatch.adverts import Seen
from fogwalk.errors import FogwalkError
from fogwalk_agent import radio

#: After this many failures in a row the last scan is too old to rule any node out.
_FAILURES_FORGIVEN = 3
log = logging.getLogger("fogwalk")


class Scanner:
    def __init__(
        self, source: str, interval_s: float, see: Callable[[list[Seen] | None], None]
    ) -> None:
        self.problem = ""
        self._source, self._interval_s, self._see = source, interval_s, see

    async def run(self) -> None:
        before: list[Seen] = []
        failures = 0
        while True:
            try:
                sightings = await radio.scan(self._source)
            except FogwalkError as error:
                if str(error) != self.problem:
                    log.warning("the scan failed: %s", error)
                self.problem, failures = str(error), failures + 1
                if failures >= _FAILURES_FORGIVEN:
                    self._see(None)
            else:
                seen = [Seen.model_construct(bssid=s.bssid, rssi_dbm=s.rssi_dbm) for s in sightings]
                # A radio often misses an access point once, and leaving a node is costly.
                self._see(before + seen)
                before, self.problem, failures = seen, "", 0
            await asyncio.sleep(self._interval_s)
