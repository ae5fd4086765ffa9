"""Finds the columns that may say when each row happened."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from denserve_serving.inference.dates import format_date
from denserve_serving.runtime.session import Array
from denserve_training.data.columns import Reading, words_of

SERVED = "time served"  # The clock of rows from the prediction log.
DAY_SECONDS = 86_400
YEAR_SECONDS = 365.25 * DAY_SECONDS
_BIRTH_NAME = re.compile(r"birth|\bborn\b|\bdob\b|\bbday\b|geburt|geboorte|naissance|nacimiento|nascita|nascimento")
_TIMESTAMP_NAME = re.compile(r"\b(time ?stamp|date ?time|date|epoch|unix ?time|ts|(created|updated) at)$")
_PERIOD_NAME = re.compile(r"^(t|time|(time ?)?step|(period|hour|day|week|month)( (index|number|num|no))?|year)$")
_CALENDAR_NAMES = ("year", "month", "day", "hour")
_MIN_NUMBERED_TIMES = 40  # Fewer are more likely a part of a date, such as the day of the month.
# Records of events seldom span this long, and people's birth dates do.
_LIFETIME_SECONDS = 20 * YEAR_SECONDS


@dataclass(frozen=True)
class Clock:
    name: str
    times: Array  # For each row of the table. NaN where it has none.
    is_date: bool  # Whether the times are seconds since 1970.
    is_sure: bool = True  # False where it could as well measure something, such as an age or a duration.

    def show(self, time: float) -> str:
        if self.is_date:
            return format_date(time)
        return f"{time:.12g}"


def clock_of(reading: Reading) -> Clock:
    return Clock(reading.name, reading.values, reading.kind == "date")


def find_clocks(readings: Iterable[Reading]) -> list[Clock]:
    """List the dates that are no birth dates, the numbers that are named as times, and any year, month and day."""
    clocks = []
    numbers = {}
    for reading in readings:
        name = words_of(reading.name)
        if reading.kind not in ("date", "number") or _BIRTH_NAME.search(name):
            continue
        times = reading.values
        if reading.kind == "date":
            present = times[~np.isnan(times)]
            if len(present):
                early, late = np.quantile(present, [0.01, 0.99])
                clocks.append(Clock(reading.name, times, True, late - early < _LIFETIME_SECONDS))
            continue
        numbers[name] = reading
        is_timestamp = _TIMESTAMP_NAME.search(name) is not None
        if (is_timestamp or _PERIOD_NAME.search(name)) and len(np.unique(times)) >= _MIN_NUMBERED_TIMES:
            clocks.append(Clock(reading.name, times, False, is_timestamp))
    parts = []
    for name in _CALENDAR_NAMES:
        if name not in numbers:
            break
        parts.append(numbers[name])
    if len(parts) > 1 and (joined := _join_calendar(parts)) is not None:
        clocks.append(joined)
    return sorted(clocks, key=lambda clock: clock.name)


def _join_calendar(parts: list[Reading]) -> Clock | None:
    """Make one date of a year and a month, and perhaps a day and an hour. Return None if they are no such parts."""
    year, month, *rest = (part.values for part in parts)
    if ((year < 1000) | (year > 3000) | (month < 1) | (month > 12)).any():
        return None
    months = (year - 1970) * 12 + month - 1
    starts = np.nan_to_num(months).astype(np.int64).astype("datetime64[M]").astype("datetime64[s]").astype(np.float64)
    times = np.where(np.isnan(months), np.nan, starts)
    if rest:
        times += (rest[0] - 1) * DAY_SECONDS
    if len(rest) > 1:
        times += rest[1] * 3600
    return Clock(", ".join(part.name for part in parts), times, True)
