"""A column of dates before it is put on a model's clock, and what training learns of that clock from it."""

import statistics
from dataclasses import dataclass, replace
from datetime import date, time
from itertools import pairwise
from zoneinfo import ZoneInfo

from denserve_serving.inference import dates
from denserve_serving.inference.numbers import parse_plain
from denserve_serving.inference.plain_columns import DistinctMoments
from denserve_serving.store.manifest import Notation, TimeUnit

# The middle of a column of two-digit years may lie this far ahead, as that of expiry dates does, and no further.
_MAX_YEARS_AHEAD = 15
_MIN_EPOCH_SECONDS = 1e8  # 1973
_MAX_EPOCH_SECONDS = 5e9  # 2128


@dataclass(frozen=True)
class Moments(DistinctMoments):
    """A column's distinct dates, with what a reader and training need to find out about them."""

    def in_zone(self, zone: str, midnight_too: bool) -> Moments:
        """Put the times that have no offset in a zone. Midnight may stand for a whole day, which has no zone."""
        distinct = list(self.distinct)
        for index, moment in enumerate(distinct):
            if moment is not None and moment.tzinfo is None and (midnight_too or moment.time() != time()):
                distinct[index] = moment.replace(tzinfo=ZoneInfo(zone))
        return replace(self, distinct=distinct)

    def with_clock(self, notation: Notation, timezone: str | None) -> Notation:
        """Add the zone to a notation: the one given, the one that it has, or UTC where every time has an offset."""
        found = [moment for moment in self.distinct if moment is not None]
        times = [moment for moment in found if moment.time() != time()]
        timezone = timezone or notation.timezone
        if timezone is None and any(moment.tzinfo for moment in found):
            has_bare_times = notation.has_times or any(moment.tzinfo is None for moment in times)
            if not has_bare_times or not any(moment.utcoffset() for moment in found):
                timezone = "UTC"
        return notation.model_copy(update={"timezone": timezone, "has_times": notation.has_times or bool(times)})

    def first_year(self, has_short_years: bool) -> int:
        """Return the first of the hundred years that lie around the column's own."""
        this_year = date.today().year
        years = [moment.year for moment in self.distinct if moment is not None] or [this_year]
        if not has_short_years:
            return statistics.median_low(years) - 50
        # Two-digit years lie on a circle. The column runs round it from one end of the widest empty stretch.
        short = sorted({year % 100 for year in years})
        last, first = max(pairwise([*short, short[0] + 100]), key=lambda pair: pair[1] - pair[0])
        middle = (first + last + 101) // 2
        latest = this_year + _MAX_YEARS_AHEAD
        return latest - (latest - middle) % 100 - 50


def find_epoch_unit(cells: list[str]) -> TimeUnit | None:
    """Return the unit in which a column of numbers counts likely dates from 1970, if there is one."""
    counts = [abs(count) for cell in cells[:1000] if (count := parse_plain(cell)) is not None]
    for unit, per_second in dates.PER_SECOND.items():
        if counts and _MIN_EPOCH_SECONDS <= statistics.median(counts) / per_second < _MAX_EPOCH_SECONDS:
            return unit
    return None
