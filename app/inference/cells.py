"""What one value means. Training, file scoring and HTTP all read values through these functions."""

import math
import re
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from app.store.manifest import Label

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?"})
BOOLEANS = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0*")
_DIGITS = re.compile(r"([+-]?[0-9]{1,20})(\.0*)?")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class NotFinite:
    """NaN, an infinity or an overflowing number, as a caller spelt it. It is kept only to be refused by name."""

    text: str

    def __str__(self) -> str:
        return self.text


def fold(text: str) -> str:
    """Text without the differences that people do not mean: letter case, stray spaces, and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())


def category_key(value: Label) -> str:
    """Equal for two spellings of one category or class: " Yes" and "yes", or 3, 3.0 and "3"."""
    key = fold(str(value))
    whole = _WHOLE.fullmatch(key)
    return whole[1] if whole else key


def parse_number(text: str) -> float | None:
    """A finite number written with a point."""
    text = text.strip()
    return number if _NUMBER.fullmatch(text) and math.isfinite(number := float(text)) else None


def parse_whole(value: Label) -> int | None:
    """A whole number, exactly. A float past 2**53 has already lost digits."""
    if isinstance(value, str):
        whole = _DIGITS.fullmatch(value.strip())
        return int(whole[1]) if whole else None
    exact = type(value) is int or (type(value) is float and value.is_integer() and abs(value) <= 2**53)
    return int(value) if exact else None


def parse_date(text: str) -> float | None:
    """Seconds since 1970 of an ISO 8601 date. One with no offset is taken as UTC."""
    try:
        return to_seconds(datetime.fromisoformat(text.strip()))
    except ValueError:
        return None


def to_seconds(moment: datetime) -> float:
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH).total_seconds()


def format_date(seconds: float) -> str:
    return (_EPOCH + timedelta(seconds=round(seconds))).replace(tzinfo=None).isoformat().removesuffix("T00:00:00")
