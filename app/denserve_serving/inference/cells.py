"""What one value means. Training, file scoring and HTTP all read values through this, `numbers` and `dates`."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from denserve_serving.store.manifest import Label

UNSEEN = -1.0
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?"})
BOOLEANS = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}
# These are missing among numbers and dates, but can be real categories.
_NO_VALUE = frozenset({"none", "nil", "nat", "-", "--", ".", "\\n", "<na>", "\N{EN DASH}", "\N{EM DASH}"})
_SPREADSHEET_ERRORS = frozenset({"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"})
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0*")
# How Arrow writes a whole float of 11 digits or more, such as a long code in a frame's column that has missing values.
_WHOLE_WITH_EXPONENT = re.compile(r"-?[1-9](\.[0-9]+)?e\+1[0-5]")
# Normalising takes time quadratic in a run of combining marks. No language has a run of more than 30.
_LONG_RUN_OF_MARKS = re.compile(r"[^\w\x00-\x7f]{31}")


@dataclass(frozen=True)
class NotFinite:
    """NaN, an infinity or an overflowing number, as a caller spelt it. It is kept only to be refused by name."""

    text: str

    def __str__(self) -> str:
        return self.text


# Stands for the value of a key that a JSON object has more than once. It is kept only to be refused by name.
REPEATED = object()


def normalize_text(text: str) -> str:
    """Remove the differences that people do not mean: letter case, extra spaces, and Unicode form."""
    return _tidy(text.casefold())


def category_key(value: Label, as_written: bool = False) -> str:
    """Return what two spellings of one category or class share: " Yes" and "yes", or 3, 3.0 and "3"."""
    if as_written and isinstance(value, str):
        return _tidy(value)
    key = normalize_text(str(value))
    if whole := _WHOLE.fullmatch(key):
        return whole[1]
    return key


def is_missing_category(key: str, as_written: bool) -> bool:
    if as_written:
        return key == ""
    return key in MISSING


def missing_words(further: Iterable[str]) -> frozenset[str]:
    """Return the folded words that stand for a missing number or date."""
    return MISSING | _NO_VALUE | _SPREADSHEET_ERRORS | {normalize_text(word) for word in further}


class Categories:
    """Finds values among a feature's categories, or a model's classes."""

    def __init__(self, names: Sequence[Label], as_written: bool = False) -> None:
        self._as_written = as_written
        self._codes = {category_key(name, as_written): float(code) for code, name in enumerate(names)}
        for key, code in list(self._codes.items()):
            self._codes.setdefault(without_exponent(key), code)
        # Spreadsheets and JSON numbers lose leading zeros, so 1067 finds "01067" where it can mean nothing else.
        padded = [key for key in self._codes if key.isdecimal() and not as_written]
        counts = Counter(key.lstrip("0") for key in padded)
        self._unpadded = {key.lstrip("0"): self._codes[key] for key in padded if counts[key.lstrip("0")] == 1}

    def code(self, cell: Label) -> float:
        """Return the category's index, NaN for a missing value, or UNSEEN."""
        key = category_key(cell, self._as_written)
        if key not in self._codes:
            key = without_exponent(key)
        if key in self._codes:
            return self._codes[key]
        if is_missing_category(key, self._as_written):
            return math.nan
        if key.isdecimal():
            return self._unpadded.get(key.lstrip("0"), UNSEEN)
        return UNSEEN


def without_exponent(key: str) -> str:
    """Write 1.2345678901e+10 as 12345678901. `category_key` must not, since keys are hashed to hold rows out."""
    if _WHOLE_WITH_EXPONENT.fullmatch(key):
        number = float(key)
        if number.is_integer() and abs(number) < 2**53:
            return str(int(number))
    return key


def _tidy(text: str) -> str:
    if not text.isascii() and not _LONG_RUN_OF_MARKS.search(text):
        text = unicodedata.normalize("NFC", text)
    return " ".join(text.split())
