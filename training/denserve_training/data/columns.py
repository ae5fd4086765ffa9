"""Decides what each column of a training table is, or why it is left out."""

import re
import shlex
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from denserve_serving.errors import InputError, plural, show, show_all
from denserve_serving.inference.cells import BOOLEANS, MISSING, category_key, normalize_text
from denserve_serving.inference.dates import format_date
from denserve_serving.inference.numbers import is_currency, parse_written
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Notation
from denserve_training.spec import ColumnType
from denserve_training.tables.cell_text import as_text
from denserve_training.tables.moments import Moments
from denserve_training.tables.parsed import Parsed
from denserve_training.tables.text import Levels, spellings
from denserve_training.tables.values import ValueReader

_ID_NAME = re.compile(
    r"(?i:(^|[\s_.-])(id|uuid|guid)$|^(index|key|row[\s_]?(n[a-z]*)?|unnamed: 0|__index_level_0__)$)|[a-z]I[Dd]$"
)
_CODE_NAME = re.compile(
    r"(^| )(zip ?[345]?|(zip|post|postal|area|pin|bar)code|plz|cep|mcc|naics|sic|fips|sku|upc|ean|(?<!of )code)$"
)
_LIKE_A_DATE = re.compile(r"\d{1,4}[-/. ]+\w{1,9}[-/., ]+\d{1,4}\b|\w{3,9}[- ]+\d{1,2}[-, ]+\d{2,4}\b")
_MAX_UNPARSABLE_SHARE = 0.1
_MAX_UNPARSABLE_DATE_SHARE = 0.5
_MAX_MISSING_WORDS = 3
_FEW_VALUES = 10
_MIN_CATEGORY_LIMIT = 20
_SAMPLE_ROWS = 100_000
_MAX_SPELLINGS_TO_FOLD = 100_000
_SAMPLE_CELLS = 50
_EPOCH_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


@dataclass(frozen=True)
class Reading:
    """How one column was read. `kind` is None for a column that is left out, and `note` then says why."""

    name: str
    kind: ColumnType | None
    note: str = ""
    data: Array | Levels | None = None
    missing_words: list[str] = field(default_factory=list)
    notation: Notation = field(default_factory=Notation)
    moments: Moments | None = None  # For dates.
    levels: Levels | None = None  # For categories and booleans.
    is_unused: bool = False  # Whether it is a feature only because callers send it, and the network must not see it.

    @property
    def values(self) -> Array:
        """A feature's values as numbers, with a category as its code, and NaN for a missing value."""
        if isinstance(self.data, Levels):
            return np.where(self.data.codes < 0, np.nan, self.data.codes)
        return np.asarray(self.data)

    @property
    def hashable(self) -> Array | Levels:
        """A feature as it is read with no --timezone or --as-written, which must not change the held-out rows."""
        if self.moments is not None and self.notation.timezone not in (None, "UTC"):
            return self.moments.seconds(Notation(timezone="UTC"))
        if not isinstance(self.data, Levels):
            return self.values
        if not self.notation.as_written:
            return self.data
        keys = [category_key(name) for name in self.data.names]
        codes = self.data.mapped([-1 if key in MISSING else code for code, key in enumerate(keys)])
        return Levels(keys, self.data.names, np.nan_to_num(codes, nan=-1).astype(np.int32))


@dataclass(frozen=True)
class ColumnReader:
    """Reads one whole column for training."""

    reader: ValueReader
    at: int
    name: str
    column: Any
    as_written: bool = False
    timezone: str | None = None

    def read_as(self, kind: ColumnType) -> Reading:
        """Read it as the kind that the user, or an earlier version, gave it."""
        if kind == "number":
            return self._quantity(kind, self._strict(kind, self.reader.numbers.read(self.at, self.column)))
        if kind == "date":
            return self._dates()
        levels = Levels.of(self.column, self.as_written)
        if kind == "category":
            return self._category(levels, "")
        if others := [spelt for key, spelt in zip(levels.keys, levels.names, strict=True) if key not in BOOLEANS]:
            raise InputError(f"column {show(self.name)} must be true or false, got {show_all(others, 3)}")
        return self._boolean(levels)

    def infer(self, unnamed: bool, alone: bool) -> Reading:
        """Find its kind. `alone` says that no other column could be a feature, so that 1, 2, 3 is no row number."""
        if pa.types.is_nested(self.column.type):
            return self._left_out("it holds lists or objects, not single values")
        if self.as_written:
            return self.read_as("category")
        if self.at in self.reader.file.categorical:
            return self._text("")
        numbers = self.reader.numbers.read(self.at, self.column)
        present = numbers.values[~np.isnan(numbers.values)]
        if not len(present) and not numbers.unparsable:
            return self._left_out("empty")
        if self._holds_dates(numbers):
            return self._dates()
        if self._holds_numbers(numbers, present):
            return self._code(present, unnamed, alone) or self._quantity("number", numbers)
        note = ""
        if len(present) and numbers.unparsable:
            note = f"numbers mixed with {show_all((found.cell for found in numbers.unparsable[:4]), 3)}"
        return self._text(note)

    def _holds_dates(self, numbers: Parsed) -> bool:
        dates = self.reader.dates
        if numbers.unparsable_rows > np.count_nonzero(~np.isnan(numbers.values)):
            cells = [found.cell for found in numbers.unparsable[:_SAMPLE_CELLS]]
            return sum(dates.is_date(self.at, cell) for cell in cells) > len(cells) / 2
        if self.reader.file.options.date_format is None:
            return False
        # A number, such as 20240131, is a date only by --date-format, and only if its whole column is.
        cells = spellings(self.column).cells
        return all(dates.fits_format(cell) or normalize_text(cell) in self.reader.missing for cell in cells)

    def _holds_numbers(self, numbers: Parsed, present: Array) -> bool:
        is_varied = len(np.unique(present[:_SAMPLE_ROWS])) > _FEW_VALUES
        unit = numbers.notation.unit
        if unit and unit != "%" and not is_currency(unit) and not is_varied:
            return False  # "36 months" and "60 months" are categories.
        if not numbers.unparsable:
            return True
        cells = [found.cell for found in numbers.unparsable]
        has_digits = any(map(_has_digit, cells))
        if numbers.unparsable_rows <= _MAX_UNPARSABLE_SHARE * (len(present) + numbers.unparsable_rows):
            return is_varied or not has_digits
        if has_digits:  # Numbers with two decimal marks, or in two currencies, are still numbers, and are refused.
            return is_varied and all(map(_is_amount, cells))
        return is_varied and len(cells) <= _MAX_MISSING_WORDS

    def _code(self, values: Array, unnamed: bool, alone: bool) -> Reading | None:
        """Read whole numbers as categories, or leave them out, if they name things and do not measure them."""
        if (values != np.floor(values)).any():
            return None
        if has_leading_zeros(self.column):
            return self._text("its leading zeros make its numbers codes")
        if _CODE_NAME.search(words_of(self.name)):
            return self._text("named as a code")
        if alone:
            return None
        if is_named_as_id(self.name):
            coded = self._text("named as an id, so its numbers are codes")
            if coded.kind is None and len(np.unique(values)) > len(values) / 2:
                return self._left_out("an id")
            return coded
        ordered = np.sort(values)
        counts_rows = ordered[0] in (0, 1) and (np.diff(ordered) == 1).all() and len(values) == len(self.column)
        if counts_rows or (unnamed and (np.diff(ordered) > 0).all()):
            return self._left_out("a row number")
        return None

    def _text(self, note: str) -> Reading:
        cells, indices = spellings(self.column)
        filled = int(np.array([bool(cell.strip()) for cell in cells])[indices].sum())
        limit = max(_MIN_CATEGORY_LIMIT, filled / 2)
        if is_named_as_id(self.name):
            limit = max(_FEW_VALUES, filled / 2)
        # Counting spellings first saves folding millions of them.
        count = len(cells)
        if count <= max(limit, _MAX_SPELLINGS_TO_FOLD):
            levels = Levels.of(self.column)
            count = len(levels.keys)
            if levels.keys and all(key in BOOLEANS for key in levels.keys):
                return self._boolean(levels)
            if count <= limit and count < len(self.column):
                return self._category(levels, note)
        what = note or _describe_text(self.name, cells[:_SAMPLE_CELLS])
        return self._left_out(f"{what}, with {plural(count, 'different value')} in {plural(filled, 'row')}")

    def _category(self, levels: Levels, note: str) -> Reading:
        option = f"--as-written {shlex.quote(self.name)}"
        notes = []
        if note:
            notes.append(note)
        if levels.merged:
            pairs = "; ".join(" and ".join(map(show, group[:3])) for group in levels.merged[:3])
            notes.append(f"read as one: {pairs} ({option} keeps them apart)")
        if levels.missing_words:
            notes.append(f"{show_all(levels.missing_words, 3)} read as missing ({option} keeps it as a value)")
        notation = Notation(as_written=self.as_written)
        return Reading(self.name, "category", ", ".join(notes), levels, notation=notation, levels=levels)

    def _boolean(self, levels: Levels) -> Reading:
        values = levels.mapped([BOOLEANS[key] for key in levels.keys])
        return Reading(self.name, "boolean", data=values, levels=levels)

    def _dates(self) -> Reading:
        parsed, moments = self.reader.dates.learn(self.at, self.column, self.timezone)
        return replace(self._quantity("date", self._strict("date", parsed)), moments=moments)

    def _strict(self, kind: ColumnType, parsed: Parsed) -> Parsed:
        """Refuse a column in which too many cells are not of its kind."""
        share = _MAX_UNPARSABLE_DATE_SHARE if kind == "date" else _MAX_UNPARSABLE_SHARE
        if parsed.unparsable_rows > share * len(self.column):
            self.reader.checked(kind, self.at, parsed)
        return parsed

    def _quantity(self, kind: ColumnType, parsed: Parsed) -> Reading:
        """Read an unparsable word as missing. A cell with digits, or an infinity, holds a value, and is refused."""
        parsed.check_certain()
        for found in parsed.unparsable:
            if _has_digit(found.cell) or normalize_text(found.cell).lstrip("+-") in ("inf", "infinity"):
                raise self.reader.refusal(kind, self.at, found)
        words = [found.cell for found in parsed.unparsable]
        notes = _describe_dates(parsed) if kind == "date" else _describe_numbers(parsed.notation)
        if words:
            notes.append(f"{show_all(words, 3)} ({plural(parsed.unparsable_rows, 'cell')}) read as missing")
        return Reading(
            self.name, kind, ", ".join(notes), parsed.values, sorted(map(normalize_text, words)), parsed.notation
        )

    def _left_out(self, reason: str) -> Reading:
        return Reading(self.name, None, reason)


def has_leading_zeros(column: Any) -> bool:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return False
    return bool(pc.any(pc.match_substring_regex(as_text(column), r"^\s*0\d+\s*$")).as_py())


def is_named_as_id(name: str) -> bool:
    return _ID_NAME.search(name) is not None


def words_of(name: str) -> str:
    """Turn zipCode and ZIP_CODE into "zip code"."""
    return " ".join(re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).strip().lower()


def _has_digit(cell: str) -> bool:
    return not cell.lstrip().startswith("#") and any(map(str.isdigit, cell))


def _is_amount(cell: str) -> bool:
    written = parse_written(cell)
    return written is not None and (written.unit in ("", "%") or is_currency(written.unit))


def _describe_text(name: str, cells: list[str]) -> str:
    """Say what a column that is neither numbers, dates nor categories seems to be."""
    cells = [cell.strip() for cell in cells if cell.strip()]
    if is_named_as_id(name):
        return "named as an id"
    units = [written.unit for cell in cells if (written := parse_written(cell))]
    if len(units) > 0.9 * len(cells):
        return f"numbers in the units {show_all(dict.fromkeys(units), 4)}, which are not converted"
    if sum(bool(_LIKE_A_DATE.match(cell)) for cell in cells) > len(cells) / 2:
        return f"text such as {show(cells[0], 30)}, which --date-format can read if it is a date"
    return f"text such as {show(cells[0], 30)}"


def _describe_numbers(notation: Notation) -> list[str]:
    notes = []
    if notation.decimal == ",":
        notes.append("decimal comma")
    if notation.unit:
        notes.append(f"in {show(notation.unit)}")
    if notation.duration_unit is not None:
        notes.append(f"durations in {_EPOCH_UNITS[notation.duration_unit]}")
    return notes


def _describe_dates(parsed: Parsed) -> list[str]:
    notation = parsed.notation
    notes = []
    if notation.epoch_unit is not None:
        notes.append(f"{_EPOCH_UNITS[notation.epoch_unit]} since 1970")
    elif notation.date_order is not None:
        notes.append(f"{notation.date_order} first")
    if len(present := parsed.values[~np.isnan(parsed.values)]):
        notes.append(f"{format_date(present.min())[:10]} to {format_date(present.max())[:10]}")
    if notation.timezone is not None:
        notes.append(f"in {notation.timezone}")
    return notes
