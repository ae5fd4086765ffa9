"""Reads a date from text, in ISO 8601 or as spreadsheets write it, and turns it into seconds on a model's clock."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, get_args
from zoneinfo import ZoneInfo

from denserve_serving.store.manifest import DateOrder, Notation, TimeUnit

ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
PER_SECOND: dict[TimeUnit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_EPOCH = datetime(1970, 1, 1)
# Where a count of seconds lands if it is read as milliseconds, and so on.
_YEARS_NEAR_EPOCH = range(1966, 1974)
_MAX_CHARACTERS = 80
_MONTH_NAMES = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, 9)}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", re.IGNORECASE)
_TIME = re.compile(
    r"(T|,? +(at +)?)(?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d([.,]\d+)?))? *(?P<half>[ap]m)?"
    r" *(?P<utc>Z|UTC|GMT)? *(?P<offset>[+-]\d\d(:?\d\d)?)?$",
    re.IGNORECASE | re.ASCII,
)
_ORDINAL = re.compile(r"(?<=\d)(st|nd|rd|th)\b")
_BREAK = re.compile(r"[-/., ]+")

# For each order of a date's parts under which a text is a date, that date.
Readings = dict[DateOrder, datetime]


class _DateParts(NamedTuple):
    """A date's parts as digits."""

    year: str
    month: str
    day: str


class UnknownZoneError(ValueError):
    """A time has an offset, and the model does not know the zone of the times that it learned from."""


def parse_date(text: str, notation: Notation) -> Readings:
    """Return every way to read a text. A date that names its month, or starts with a full year, has but one."""
    text = text.strip()
    if len(text) > _MAX_CHARACTERS:
        return {}
    date_format = notation.date_format
    if date_format is None:
        return _any_spelling(text, notation.first_year)
    readings = {}
    if not re.match(r"%Y.?%d", date_format):  # That format overrules ISO 8601 itself.
        readings = _any_spelling(text, notation.first_year)
    if (moment := parse_format(text, date_format, notation.first_year)) is None:
        return readings
    if (order := order_of(date_format)) is None:
        return dict.fromkeys(ORDERS, moment)
    return readings | {order: moment}


def parse_iso(text: str) -> datetime | None:
    """Read the commonest spelling, such as 2026-01-31 with any time of day, and no other."""
    if text[4:5] != "-" or text[7:8] != "-" or len(text) > _MAX_CHARACTERS:
        return None
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def parse_format(text: str, date_format: str, first_year: int) -> datetime | None:
    """Read a date by strptime. A time of day may follow a format that has none."""
    day, clock = _split_time(text)
    for part, added in ((text, None), (day, clock)):
        try:
            moment = datetime.strptime(part, date_format)
            if "%y" in date_format:
                moment = moment.replace(year=_full_year(moment.year % 100, first_year))
        except ValueError, re.error:
            continue
        if "%Z" in date_format and moment.tzinfo is None:  # strptime takes UTC and GMT, and then forgets them.
            moment = moment.replace(tzinfo=UTC)
        if added is None:
            return moment
        return datetime.combine(moment, added)
    return None


def parse_epoch(count: float, unit: TimeUnit, first_year: int) -> datetime | None:
    """Read a count since 1970. One that looks as if it were in a larger unit is refused."""
    try:
        moment = _EPOCH + timedelta(seconds=count / PER_SECOND[unit])
    except OverflowError:
        return None
    if count and moment.year in _YEARS_NEAR_EPOCH and not first_year <= moment.year < first_year + 100:
        return None
    return moment.replace(tzinfo=UTC)


def order_of(date_format: str) -> DateOrder | None:
    """Return which part a strptime format puts first, if it has both a day and a month."""
    parts = re.findall(r"%([dmbByY])", date_format)
    if "d" not in parts or len(parts) < 2:
        return None
    if parts[0] in "yY":
        return "year"
    if parts[0] == "d":
        return "day"
    return "month"


def to_seconds(moment: datetime, notation: Notation) -> float:
    """Return seconds since 1970 by the clock on the wall in the model's zone. A time with no offset is in that zone."""
    offset = moment.utcoffset()
    if offset is not None:
        if notation.timezone is not None:
            zone = UTC if notation.timezone == "UTC" else ZoneInfo(notation.timezone)
            with suppress(OverflowError):  # The first or last day of the calendar, which stands for "never".
                moment = moment.astimezone(zone)
        elif offset and notation.has_times:
            raise UnknownZoneError(
                "it has an offset, and the model learned from times of day in an unknown zone. "
                "Leave the offset out, or name that zone with --timezone in training"
            )
        moment = moment.replace(tzinfo=None)
    return (moment - _EPOCH).total_seconds()


def format_date(seconds: float) -> str:
    return (_EPOCH + timedelta(seconds=round(seconds))).isoformat().removesuffix("T00:00:00")


def _any_spelling(text: str, first_year: int) -> Readings:
    if text.isdecimal() and len(text) > len("20260131"):  # Python would take some such counts for ISO 8601.
        return {}
    try:
        return dict.fromkeys(ORDERS, datetime.fromisoformat(text))
    except ValueError:
        day, clock = _split_time(_WEEKDAY.sub("", text))
    readings = {}
    for order, (year, month, day_of_month) in _parts(day.lower()).items():
        if len(year) in (2, 4) and len(month) <= 2 and len(day_of_month) <= 2:
            full_year = _full_year(int(year), first_year) if len(year) == 2 else int(year)
            try:
                readings[order] = datetime.combine(date(full_year, int(month), int(day_of_month)), clock or time())
            except ValueError:
                continue
    return readings


def _parts(text: str) -> dict[DateOrder, _DateParts]:
    """Return the year, month and day under each order that the spelling allows."""
    words = _BREAK.split(_ORDINAL.sub("", text).removesuffix("."))
    numbers = [word for word in words if word.isascii() and word.isdecimal()]
    months = [str(_MONTHS[word]) for word in words if word in _MONTHS]
    if len(numbers) + len(months) != len(words):
        return {}
    match months, numbers:
        case [month], [year] if len(year) == 4 or (words[0] in _MONTHS and "-" in text):
            return dict.fromkeys(ORDERS, _DateParts(year, month, "1"))
        case [month], [year, day] if len(year) == 4:
            return dict.fromkeys(ORDERS, _DateParts(year, month, day))
        case [month], [day, year]:
            return dict.fromkeys(ORDERS, _DateParts(year, month, day))
        case [], [year, month, day] if len(year) == 4:
            return dict.fromkeys(ORDERS, _DateParts(year, month, day))
        case [], [day, month, year] if "." in text:  # Dates with points never put the month first.
            return {"day": _DateParts(year, month, day)}
        case [], [first, second, third]:
            return {
                "day": _DateParts(year=third, month=second, day=first),
                "month": _DateParts(year=third, month=first, day=second),
                "year": _DateParts(year=first, month=second, day=third),
            }
        case [], [year, month] if len(year) == 4 and "." not in text:
            return dict.fromkeys(ORDERS, _DateParts(year, month, "1"))
    return {}


def _split_time(text: str) -> tuple[str, time | None]:
    """Cut a valid time of day, with any offset, from the end of a text."""
    found = _TIME.search(text)
    if found is None:
        return text, None
    hour = int(found["hour"])
    if found["half"] and hour <= 12:
        hour %= 12
        if found["half"].lower() == "pm":
            hour += 12
    offset = found["offset"] or ""
    if found["utc"] and not offset:
        offset = "Z"
    try:
        clock = time.fromisoformat(f"{hour:02}:{found['minute']}:{found['second'] or '00'}{offset}")
    except ValueError:
        return text, None
    return text[: found.start()], clock


def _full_year(two_digits: int, first_year: int) -> int:
    return first_year + (two_digits - first_year) % 100
