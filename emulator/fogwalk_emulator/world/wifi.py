"""802.11n with one stream in 20 MHz, a long guard interval and no aggregation.

A signal gives a rate, and the time that TCP's segments and acknowledgements hold the air gives its
goodput. Bianchi's model of the backoff gives the time that is lost to contention.
"""

import bisect
import math
from collections.abc import Sequence

#: The standard's least signal for each rate, and the rate at which a frame is acknowledged.
NEEDS_DBM = (-82, -79, -77, -74, -70, -66, -65, -64)
_RATES_BPS = (6.5e6, 13e6, 19.5e6, 26e6, 39e6, 52e6, 58.5e6, 65e6)
_ACK_BPS = (6e6, 12e6, 12e6, 24e6, 24e6, 24e6, 24e6, 24e6)
FLOOR_DBM = NEEDS_DBM[0]

#: A full segment, what the TCP, IP, LLC and MAC headers add to any, and the MAC's own answer.
_PAYLOAD_BITS, _HEADER_BITS, _ACK_BITS = 8 * 1448, 8 * 90, 8 * 14
_SLOT_S, _SIFS_S, _AIFS_S, _SYMBOL_S = 9e-6, 16e-6, 43e-6, 4e-6
_PREAMBLE_S, _ACK_PREAMBLE_S = 36e-6, 20e-6
#: The first contention window, and how often it may double.
_WINDOW, _DOUBLINGS = 16, 6


def _on_air_s(bits: int, rate_bps: float) -> float:
    # 22 bits of service field and tail, in whole symbols.
    return _SYMBOL_S * math.ceil((bits + 22) / (rate_bps * _SYMBOL_S))


def _contention(senders: int) -> tuple[float, float]:
    """Idle slots and collisions for each frame that gets through."""
    low, high = 0.0, 1.0
    for _ in range(40):
        sends = (low + high) / 2
        collides = 1 - (1 - sends) ** (senders - 1)
        growth = sum((2 * collides) ** stage for stage in range(_DOUBLINGS))
        if sends < 2 / (1 + _WINDOW + collides * _WINDOW * growth):
            low = sends
        else:
            high = sends
    idle, success = (1 - sends) ** senders, senders * sends * (1 - sends) ** (senders - 1)
    return idle / success, max(0.0, 1 - idle - success) / success


def _goodput_bps(rate_bps: float, ack_bps: float, contenders: int) -> float:
    """TCP sends two segments for each acknowledgement, so this times three frames."""
    answer_s = _SIFS_S + _ACK_PREAMBLE_S + _on_air_s(_ACK_BITS, ack_bps)
    segment_s, tcp_ack_s = (
        _AIFS_S + _PREAMBLE_S + _on_air_s(bits + _HEADER_BITS, rate_bps) + answer_s
        for bits in (_PAYLOAD_BITS, 0)
    )
    idle_slots, collisions = _contention(contenders)
    lost_s = idle_slots * _SLOT_S + collisions * segment_s
    return 2 * _PAYLOAD_BITS / (2 * segment_s + tcp_ack_s + 3 * lost_s)


#: A lone station contends with its access point. However many there are, a station sends only
#: when the access point has just acknowledged, so about three contend at once.
_ALONE_BPS, _CROWDED_BPS = (
    [_goodput_bps(*rates, contenders) for rates in zip(_RATES_BPS, _ACK_BPS, strict=True)]
    for contenders in (2, 3)
)
_IN_A_CROWD = dict(zip(_ALONE_BPS, _CROWDED_BPS, strict=True))


def goodput_bps(rssi_dbm: float) -> float:
    """What a sender gets alone. The signal is at or above the floor."""
    return _ALONE_BPS[max(0, bisect.bisect_right(NEEDS_DBM, rssi_dbm) - 1)]


def shared_bps(alone_bps: Sequence[float]) -> float:
    """What each of these senders gets when all are busy. Each sends as many frames as the rest."""
    if len(alone_bps) == 1:
        return alone_bps[0]
    return 1 / sum([1 / _IN_A_CROWD.get(bps, bps) for bps in alone_bps])
