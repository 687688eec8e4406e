"""A column of times.

Each cell is read alone into a value and its form. What one cell cannot tell (seconds or
milliseconds, day or month first, the meaning of a comma, which side of midnight) is settled
afterwards from the whole column, or refused.
"""

import re
from datetime import UTC, datetime

import numpy as np
from dateutil import parser

from fogwalk_emulator.traces.cells import bare
from fogwalk_emulator.traces.log import Floats
from fogwalk_emulator.traces.numbers import Form, Forms, Numbers

DAY_S = 86400
# 1997, the year of Wi-Fi. An earlier date comes from a clock that was not set.
CLOCK_SET_S = 27 * 365 * DAY_S
_2050_S = 80 * 365 * DAY_S
_LATEST_S = 200 * 365 * DAY_S
_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)
_EPOCH_DAY = 25569  # as a spreadsheet counts

_STAMP = re.compile(
    r"(?:(.*?)[\st_,-]+)??(\d\d?):(\d\d?)(?::(\d\d?))?([.,]\d+)?\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:[a-z]{0,4})\s*(?:([-+]\d\d):?(\d\d)?)?(\s\d{4})?"
)
# No walk is this long, but ten seconds counted in microseconds look it.
_UPTIME_SPAN_S = 100 * DAY_S


class Times(Numbers):
    def __init__(self) -> None:
        super().__init__("time")
        # The text of each date met: its form, and its day when read day first and month first.
        self._days: dict[str, tuple[int, float] | None] = {}
        self._dates: list[tuple[float, float]] = []

    def read(self, cell: str, line: int = 0) -> tuple[int, float] | None:
        """The form and value of a cell, or None if it holds no time."""
        if ":" not in cell:
            return super().read(cell, line)
        try:
            moment = datetime.fromisoformat(cell.strip())
        except ValueError:
            return self._noted(self._stamp(bare(cell).lower()), cell, line)
        return Form.DATED, (moment - (_EPOCH_UTC if moment.tzinfo else _EPOCH)).total_seconds()

    def _stamp(self, text: str) -> tuple[int, float] | None:
        if len(text) > 60 or (match := _STAMP.fullmatch(text)) is None:
            return None
        day, hour, minute, second, part, half, zone_hour, zone_minute, year = match.groups()
        hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
        value = hours * 3600.0 + int(minute) * 60 + int(second or 0)
        fraction = float("." + part[1:]) if part else 0.0
        if second is None and not (day or half):
            return (Form.DURATION, value / 60 + fraction) if part else (Form.HOUR_OR_MINUTE, value)
        if int(minute) > 59 or int(second or 0) > 60 or (day and hours > 23):
            return None
        if zone_hour:
            value -= int(zone_hour) * 3600 + int(zone_hour[0] + (zone_minute or "0")) * 60
        if not day:
            return Form.TIME_OF_DAY, value + fraction
        if (day := day + (year or "")) not in self._days:
            self._days[day] = self._day(day)
        found = self._days[day]
        return found and (found[0], found[1] + value + fraction)

    def _day(self, text: str) -> tuple[int, float] | None:
        """dateutil takes 100 µs a call, so it reads each date once and never the time of day."""
        day_first, month_first = (
            _midnight_s(text, day_first=True),
            _midnight_s(text, day_first=False),
        )
        if np.isnan([day_first, month_first]).all():
            return None
        if day_first == month_first:
            return Form.DATED, day_first
        self._dates.append((day_first, month_first))
        return Form.DATED + len(self._dates), 0.0

    def settle(
        self, forms: Forms, values: Floats, unit_s: float | None, *, android: bool = False
    ) -> Floats:
        """Seconds on one axis. A cell of another kind than most of the column gives NaN."""
        self._refuse(Form.ROUNDED, "has lost digits in a spreadsheet; use the original file")
        kinds = np.where(forms <= Form.POINT, Form.NUMBER, np.minimum(forms, Form.DATED))
        kind = int(np.bincount(kinds).argmax())
        own = kinds == kind
        seconds = np.full(len(values), np.nan)
        forms, values = forms[own], values[own]
        if kind == Form.NUMBER:
            values = self._in_seconds(self.scaled(forms, values), unit_s)
            if unit_s is None:
                self._refuse_uptime(values, android)
        elif kind == Form.DATED:
            values = self._with_dates(forms - Form.DATED, values)
        elif kind == Form.TIME_OF_DAY:
            # A step back of half a day is midnight. So is a step of nearly a day, in reverse.
            steps = np.diff(values, prepend=values[0])
            values += DAY_S * (np.cumsum(steps < -DAY_S / 2) - np.cumsum(steps > DAY_S * 23 / 24))
        elif kind == Form.HOUR_OR_MINUTE:
            self._refuse(kind, "could be hours or minutes; write times as HH:MM:SS")
        seconds[own] = np.where(np.abs(values) < _LATEST_S, values, np.nan)
        return seconds

    def _in_seconds(self, values: Floats, unit_s: float | None) -> Floats:
        if unit_s is not None:
            return values * unit_s
        # Not the greatest value, which one damaged row would decide.
        typical = np.quantile(np.nan_to_num(values), 0.75, method="lower")
        # A spreadsheet counts days from 1900: these are the years 2000 to 2050.
        if 36526 < typical < 54789:
            if _whole(values * DAY_S) and not _whole(values * 1000):
                return np.rint((values - _EPOCH_DAY) * DAY_S)
            if 0 < np.nanmax(values) - np.nanmin(values) < 1:
                self._refuse(
                    Form.NUMBER,
                    "could be seconds or a spreadsheet's days; name the column time_s or time_days",
                )
        divisor = next((unit for unit in (1e9, 1e6, 1e3) if typical > CLOCK_SET_S * unit), 1.0)
        return values / divisor

    def _refuse_uptime(self, seconds: Floats, android: bool) -> None:
        known = np.nan_to_num(seconds)
        early, late = np.quantile(known, [0.25, 0.75], method="nearest")
        dated = early > CLOCK_SET_S or early < DAY_S
        if late - early > _UPTIME_SPAN_S and (
            android or not (dated and CLOCK_SET_S < late < _2050_S)
        ):
            self._refuse(
                Form.NUMBER,
                "could be seconds, or microseconds since a phone's boot; "
                "name the column time_us, time_ms or time_s",
            )

    def _with_dates(self, dates: Forms, values: Floats) -> Floats:
        readings = np.array([(0.0, 0.0), *self._dates])
        day_first: Floats = values + readings[dates, 0]
        month_first: Floats = values + readings[dates, 1]
        misfits = np.isnan(day_first).sum(), np.isnan(month_first).sum()
        if misfits[0] != misfits[1]:
            return day_first if misfits[0] < misfits[1] else month_first
        # Only the order and the spacing of times matter, so a walk on one day reads either way.
        if not np.ptp(day_first - month_first) < 1:
            self._refuse(
                Form.DATED + 1, "could have its day or its month first; write dates as YYYY-MM-DD"
            )
        return day_first


def _whole(values: Floats) -> bool:
    return not (np.abs(values - np.rint(values)) > 1e-3).any()


def _midnight_s(text: str, *, day_first: bool) -> float:
    """NaN if the date is not whole, or cannot be read in that order."""
    numbers = re.findall(r"\d+", text)
    in_digits = len(numbers) == 3 and len(numbers[0]) < 4
    # With points, the day comes first everywhere.
    day_first = in_digits and (day_first or "." in text)
    try:
        day, other = (
            parser.parse(text, default=default, dayfirst=day_first, fuzzy=True, ignoretz=True)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except (ValueError, OverflowError):
        return np.nan
    # dateutil fills in what is missing, and tries the other order if this one fails.
    if day != other or (in_digits and int(numbers[0]) != (day.day if day_first else day.month)):
        return np.nan
    return (day - _EPOCH).total_seconds()
