"""How many bytes may be on a link at once: enough to keep it busy, and few enough to overtake.

Bytes that have been written wait in queues that we cannot reorder. So the window aims at what the
link delivers in two bare round trips and a short queue, and the rest stays with us.
"""

import math

from fogwalk.flow.payload import CHUNK_BYTES

#: Covers a late acknowledgement or a busy host, and is what an urgent task waits at most.
_QUEUE_S = 0.06
_GENTLE_QUEUE_S = 0.001
#: With smaller chunks, headers would take more than 1% of the link.
_LEAST_CHUNK_BYTES = 8 * 2**10
_LEAST_BYTES, _FIRST_BYTES, MOST_BYTES = 2 * _LEAST_CHUNK_BYTES, 32 * 2**10, 4 * 2**20
#: A session's first payload goes whole up to this, or a fast link would idle while the node opens.
_FIRST_PAYLOAD_BYTES = 128 * 2**10
#: A shaper's burst makes the first bytes look fast, so one sample may raise the window this much.
_GROWTH = 3
#: A link this fast is as quick as the hop to a worker, so it is better overlapped than waited out.
PROMPT_BPS = 2e9


class Window:
    def __init__(self, size: int = _FIRST_BYTES) -> None:
        self.size = size
        #: The round trip of an empty link.
        self.bare_s = math.inf
        #: The same, from the opening of TCP and from small frames alone. It times uploads.
        self.latency_s = 0.0
        #: At least what the link has lately carried.
        self.rate_bps = 0.0

    @property
    def chunk_bytes(self) -> int:
        return max(_LEAST_CHUNK_BYTES, min(self.size // 4, CHUNK_BYTES))

    @property
    def gentle_size(self) -> int:
        """For bytes that no one waits for: enough to fill the link, and hardly any queue."""
        fits = self.rate_bps / 8 * (2 * self.bare_s + _GENTLE_QUEUE_S) if self.rate_bps else 0
        return int(max(_LEAST_BYTES, min(fits, self.size)))

    def make_way(self, payload_bytes: int) -> None:
        if not self.rate_bps and payload_bytes <= _FIRST_PAYLOAD_BYTES:
            self.size = max(self.size, payload_bytes + _LEAST_CHUNK_BYTES)

    def sample(self, flight_bytes: int, took_s: float) -> None:
        """A frame was acknowledged after `took_s`. `flight_bytes` counts it and those ahead."""
        self.bare_s = min(self.bare_s, took_s)
        if flight_bytes < _LEAST_CHUNK_BYTES // 2:
            self.bare_s += (took_s - self.bare_s) / 8
            # A busy host only ever adds to a sample, so a rise is believed slowly.
            self.latency_s = min(took_s, self.latency_s + (took_s - self.latency_s) / 16)
            return
        if self.size == _LEAST_BYTES:
            # The path may have grown longer, which must not be taken for a queue for ever.
            self.bare_s = max(self.bare_s, 0.75 * took_s)
        self.rate_bps += (8 * flight_bytes / took_s - self.rate_bps) / 4
        fits = int(flight_bytes * (2 * self.bare_s + _QUEUE_S) / took_s)
        if fits < flight_bytes:
            self.size = max(fits, _LEAST_BYTES)
        else:
            self.size = max(self.size, min(fits, _GROWTH * flight_bytes, MOST_BYTES))
