"""The selection paper's radio channel (Eq. 2 and 3): TGn model F at 2.4 GHz, no interference."""

import math

BANDWIDTH_HZ = 20e6
TRANSMIT_DBM = 10 * math.log10(500)
NOISE_W = 2e-13
_WAVELENGTH_M = 299_792_458 / 2.4e9
_BREAKPOINT_M = 30.0
_BREAKPOINT_DB = 20 * math.log10(4 * math.pi * _BREAKPOINT_M / _WAVELENGTH_M)


def path_loss_db(distance_m: float) -> float:
    """It grows as in free space up to the breakpoint, and faster beyond."""
    slope = 35 if distance_m > _BREAKPOINT_M else 20
    return _BREAKPOINT_DB + slope * math.log10(distance_m / _BREAKPOINT_M)


def signal_dbm(distance_m: float) -> float:
    return TRANSMIT_DBM - path_loss_db(distance_m)


def rate_bps(rssi_dbm: float) -> float:
    # The floor keeps a barely heard access point's link shapeable.
    return max(64e3, BANDWIDTH_HZ * math.log2(1 + 10 ** ((rssi_dbm - 30) / 10) / NOISE_W))


def range_m(rssi_dbm: float) -> float:
    """The distance at which the signal has fallen to this."""
    beyond_db = signal_dbm(_BREAKPOINT_M) - rssi_dbm
    return float(_BREAKPOINT_M * 10 ** (beyond_db / (35 if beyond_db > 0 else 20)))
