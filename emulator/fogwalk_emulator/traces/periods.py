"""Cutting a log into periods.

Periods count from the first sighting. Their number and the gaps between outings are settled before
the signal cut-off and the private share apply, so those two never shift a period.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fogwalk.errors import BadInput
from fogwalk_emulator.traces.log import GENERATED, SPARSE_HOLD_S, Floats, Ints, Log, Mask
from fogwalk_emulator.traces.walk import MAX_PERIODS, MAX_VISIBLE, Walk, bssid_of

# Longer than this with nothing sighted or held, the logger is taken to have been off.
GAP_S = 300
_LONGEST_S = 365 * 86400
# Summed over the devices of one log.
_ALL_PERIODS = 2_000_000


@dataclass(frozen=True)
class Rules:
    period_s: float = 60
    min_rssi_dbm: float | None = None
    hold_s: float | None = None
    private_share: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0.001 <= self.period_s <= _LONGEST_S:
            raise BadInput(f"a period cannot be {self.period_s:g} s; choose 1 ms to a year")
        if self.hold_s is not None and not 0 <= self.hold_s <= _LONGEST_S:
            raise BadInput(f"the hold time cannot be {self.hold_s:g} s; choose 0 s to a year")
        if self.min_rssi_dbm is not None and not self.min_rssi_dbm <= 0:
            raise BadInput(
                f"the least RSSI cannot be {self.min_rssi_dbm:g}; give it in dBm, like -75"
            )
        if not 0 <= self.private_share <= 1:
            raise BadInput(
                f"the private share cannot be {self.private_share:g}; write it like 0.5 or 50%"
            )


def cut(log: Log, rules: Rules) -> dict[str, Walk]:
    """The walk of each device, by its name. All have the same periods."""
    hold_s = rules.hold_s if rules.hold_s is not None else SPARSE_HOLD_S if log.sparse else 0.0
    period_ms = round(rules.period_s * 1000)
    start = log.first_ms // period_ms
    end = np.minimum(log.last_ms + round(hold_s * 1000), log.last_ms.max()) // period_ms
    gaps = _close_gaps(start, end, longest=max(1, GAP_S * 1000 // period_ms))
    count = int(end.max()) + 1
    if count > (most := min(MAX_PERIODS, _ALL_PERIODS // len(log.devices))):
        raise BadInput(
            f"{log.path}: {count:,} periods of {rules.period_s:g} s, over the limit of "
            f"{most:,}; choose a longer --period"
        )
    # A log of one scan a period has its last sightings at a period's start, and fills that too.
    length_s = ((count - 1) * period_ms + (int(log.last_ms.max()) % period_ms or period_ms)) / 1000
    spans_s = [(0.0, length_s)]
    if log.device is not None:
        first, last = np.full(len(log.devices), count), np.zeros(len(log.devices), np.int64)
        np.minimum.at(first, log.device, start)
        np.maximum.at(last, log.device, end + 1)
        edges_s = np.minimum(np.column_stack([first, last]) * period_ms / 1000, length_s)
        spans_s = list(map(tuple, edges_s.tolist()))
        # Each device gets its own stretch of periods.
        start, end = start + log.device * count, end + log.device * count
    sighting, period = _spread(log, _chosen(log, rules), start, end)
    sizes = np.bincount(period, minlength=count * len(log.devices))
    del start, end, period
    periods = _as_dicts(log, sighting, sizes)
    skipped = dict(log.skipped)
    if rules.min_rssi_dbm is not None and (unknown := int(np.isnan(log.rssi_dbm).sum())):
        skipped["no signal strength"] = unknown
    source = f"{log.path.name} ({log.kind})"
    facts = skipped, source, rules.period_s, hold_s, gaps
    return {
        name: Walk(periods[at * count : (at + 1) * count], *facts, span_s, log.kind == GENERATED)
        for at, (name, span_s) in enumerate(zip(log.devices, spans_s, strict=True))
    }


def _close_gaps(start: Ints, end: Ints, longest: int) -> tuple[int, ...]:
    """Shrink each long run of empty periods to one, in place, and say where those are."""
    starts, ends = np.sort(start), np.sort(end)
    empty = starts[1:] - ends[:-1] - 1
    resumes = starts[1:][empty > longest]
    removed = np.concatenate([[0], np.cumsum(empty[empty > longest] - 1)])
    shift = removed[np.searchsorted(resumes, start, side="right")]
    start -= shift
    end -= shift
    return tuple((resumes - removed[1:] - 1).tolist())


def _chosen(log: Log, rules: Rules) -> Mask:
    """The sightings that pass the cut-off and the public/private rule."""
    chosen = np.ones(len(log.access_point), dtype=bool)
    if rules.min_rssi_dbm is not None:
        if np.isnan(log.rssi_dbm).all():
            raise BadInput(f"{log.path}: no row gives a signal strength; leave out --min-rssi")
        chosen &= log.rssi_dbm >= rules.min_rssi_dbm
    if rules.private_share < 1:
        # Drawn by number and not by address, so that an anonymised copy keeps the same ones.
        kept = log.public()
        private = np.random.default_rng(rules.seed % 2**64).permutation(np.flatnonzero(~kept))
        kept[private[: round(rules.private_share * len(private))]] = True
        chosen &= kept[log.access_point]
    return chosen


def _spread(log: Log, chosen: Mask, start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """One sighting for each access point in each period where it is visible, and that period.

    It is the strongest of the latest period with a sighting. They come by period, then address.
    """
    strength: Floats = np.nan_to_num(log.rssi_dbm, nan=-np.inf)
    # Each access point gets its own stretch of one long axis, so all are handled in one pass.
    offset = log.access_point * _ALL_PERIODS
    order = np.lexsort((strength, offset + start))
    order = order[chosen[order]]
    begins = (offset + start)[order]
    stops = np.maximum.accumulate((offset + end)[order]) + 1
    stops[:-1] = np.minimum(stops[:-1], begins[1:])
    lengths = stops - begins
    del strength, offset, begins, stops
    if (total := int(lengths.sum())) > MAX_VISIBLE:
        raise BadInput(
            f"{log.path}: {total:,} visible access points over all periods, over the limit of "
            f"{MAX_VISIBLE:,}; choose a longer --period or a shorter --hold"
        )
    sighting = np.repeat(order, lengths)
    period = np.repeat(start[order] - np.cumsum(lengths) + lengths, lengths)
    period += np.arange(total)
    order = np.lexsort((log.addresses[log.access_point][sighting], period))
    return sighting[order], period


def _as_dicts(log: Log, sighting: Ints, sizes: Ints) -> list[dict[str, float | None]]:
    # Periods share one object per BSSID and per signal level, which halves a large walk's memory.
    levels = np.unique(log.rssi_dbm)
    rssi = np.where(np.isnan(levels), np.array(None), levels)
    bssids = np.fromiter(map(bssid_of, map(int, log.addresses)), object, len(log.addresses))
    periods = []
    for begin, stop in pairwise([0, *np.cumsum(sizes).tolist()]):
        rows = sighting[begin:stop]
        keys = bssids[log.access_point[rows]].tolist()
        values = rssi[levels.searchsorted(log.rssi_dbm[rows])].tolist()
        periods.append(dict(zip(keys, values, strict=True)))
    return periods
