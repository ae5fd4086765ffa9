"""Encodes one feature's values, a cell or a column at a time. Every warning and refusal of a value comes from here."""

import math
from typing import Any

import numpy as np

from denserve_serving.errors import InputError, show, show_all
from denserve_serving.inference import cells, dates, numbers
from denserve_serving.inference.cells import UNSEEN
from denserve_serving.inference.plain_columns import DistinctCells, DistinctMoments, PlainColumn
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Cell, Feature, Label

# One warning for each feature and cause, by a key that says which.
Warnings = dict[tuple[str, str], str]

_MAX_WRITTEN_AS_WHOLE = 1e15


class Column:
    """A missing value is NaN, a category is its index or UNSEEN, and a date is seconds since 1970."""

    def __init__(self, feature: Feature, dtype: np.dtype[Any], missing_words: frozenset[str]) -> None:
        """`dtype` is that of the graph's input, and `missing_words` stand for a missing number or date."""
        self.feature = feature
        self.dtype = dtype
        self.name = show(feature.name)
        self._notation = feature.known_notation
        self._missing_words = missing_words
        categories = feature.categories or []
        self._categories = cells.Categories(categories, self._notation.as_written)
        # Spellings that need no further look, or None where any number needs none.
        self.known: dict[str, float] | None = None
        if feature.kind != "number":
            self.known = {name: float(code) for code, name in enumerate(categories)}
        self._takes_iso = self._notation.date_format is None
        self._refuses_missing = not feature.takes_null
        self._warns_of_missing = feature.summary is not None and not feature.summary.missing

    def read(self, cell: Any, row: int, warnings: Warnings) -> float | str:
        """Return a cell's value, or refuse it. `row` is the number to name in a message."""
        if cell is cells.REPEATED:
            raise InputError(f"row {row}: feature {self.name} is given twice", "duplicate_feature")
        try:
            value = self._convert(cell)
        except ValueError as error:
            raise InputError(f"row {row}: feature {self.name} is {show(cell)}: {error}", "invalid_value") from None
        is_missing = value != value
        if value is None or (is_missing and self._refuses_missing):
            raise InputError(
                f"row {row}: feature {self.name} must be {self._expected(cell)}, got {show(cell)}",
                "not_finite" if isinstance(cell, cells.NotFinite) else "invalid_value",
            )
        if is_missing and self._warns_of_missing:
            text = f"row {row}: feature {self.name} is missing, which it never was in training"
            warnings.setdefault((self.name, "missing"), text)
        elif value == UNSEEN and self.feature.kind == "category":
            text = f"row {row}: feature {self.name} has the category {show(cell)}, which training never saw"
            warnings.setdefault((self.name, "unseen"), text)
        return value

    def read_all(self, column: PlainColumn, warnings: Warnings, first_row: int = 1) -> Array:
        """Return what `read` would for each row of a column, with the same warnings and the same refusal."""
        if isinstance(column, DistinctCells):
            return self._read_distinct(column, warnings, first_row)
        if isinstance(column, DistinctMoments):
            column = column.seconds(self._notation, first_row)
        if self.feature.kind not in ("number", "date"):
            return self._read_distinct(_distinct_numbers(column), warnings, first_row)
        if self._refuses_missing or self._warns_of_missing:
            is_missing = np.isnan(column)
            if is_missing.any():
                self.read(None, first_row + int(is_missing.argmax()), warnings)
        return column

    def write(self, value: float) -> Cell:
        """Return the cell that `read` turns into `value`."""
        if value != value:
            return None
        match self.feature.kind:
            case "category":
                if not self.feature.categories or value < 0:
                    return None
                return self.feature.categories[int(value)]
            case "boolean":
                return bool(value)
            case "text":
                return f"{value:g}"
            case "date":
                return dates.format_date(value)
        if value.is_integer() and abs(value) < _MAX_WRITTEN_AS_WHOLE:
            return int(value)
        return value

    def _read_distinct(self, column: DistinctCells, warnings: Warnings, first_row: int) -> Array:
        """Convert each distinct cell once. Rows are searched only for the first that `read` would remark on."""
        values = [self._convert_or_none(cell) for cell in column.cells]
        is_missing = np.array([value != value for value in values], bool)
        is_refused = np.array([value is None for value in values], bool)
        if self._refuses_missing:
            is_refused |= is_missing
        self._read_first(is_refused, column, warnings, first_row)
        if self._warns_of_missing:
            self._read_first(is_missing, column, warnings, first_row)
        if self.feature.kind == "category":
            is_unseen = np.array([value == UNSEEN for value in values], bool)
            self._read_first(is_unseen, column, warnings, first_row)
        if self.feature.kind in ("integer", "text"):
            return np.array(values, object).take(column.indices)
        return np.array(values, np.float64).take(column.indices)

    def _read_first(self, is_wanted: Array, column: DistinctCells, warnings: Warnings, first_row: int) -> None:
        """Pass to `read` the first row, if any, whose cell is one of those wanted."""
        if not is_wanted.any():
            return
        rows = is_wanted.take(column.indices)
        if rows.any():
            row = int(rows.argmax())
            self.read(column.cells[column.indices[row]], first_row + row, warnings)

    def _convert_or_none(self, cell: Cell) -> float | str | None:
        if self.known and isinstance(cell, str) and cell in self.known:
            return self.known[cell]
        try:
            return self._convert(cell)
        except ValueError:
            return None

    def _convert(self, cell: Any) -> float | str | None:
        """Return None for a cell of the wrong sort. Raise ValueError, with the reason, for one that is ambiguous."""
        if cell is None:
            return math.nan
        if not isinstance(cell, str | int | float):
            return None
        match self.feature.kind:
            case "category":
                return self._categories.code(cell)
            case "boolean":
                return _boolean(cell)
            case "integer":
                return self._integer(cell)
            case "text":
                return _text(cell)
        if isinstance(cell, bool):
            return None
        value = self._date(cell) if self.feature.kind == "date" else self._number(cell)
        if value is None and isinstance(cell, str) and cells.normalize_text(cell) in self._missing_words:
            return math.nan
        return value

    def _integer(self, cell: Label) -> int | None:
        whole = numbers.parse_whole(cell)
        limits = np.iinfo(self.dtype)
        if whole is None or not limits.min <= whole <= limits.max:
            return None
        return whole

    def _number(self, cell: Label) -> float | None:
        if not isinstance(cell, str):
            return float(cell)
        mark = self._notation.decimal
        if mark != "," and (plain := numbers.parse_plain(cell)) is not None:
            return plain
        written = numbers.parse_written(cell)
        if written is None or not numbers.unit_fits(written.unit, self._notation.unit):
            return None
        with_point = written.values.get(".")
        with_comma = written.values.get(",")
        if with_comma is None or with_comma == with_point:
            return with_point
        if mark == "." or (mark is None and with_point is None):
            return with_point
        # JSON writes a decimal point whatever the training file did, so "8.500" from a caller could be either.
        if with_point is not None and (mark is None or "." in cell):
            raise ValueError(f"that could be {with_point:g} or {with_comma:g}. Send it as a number, not as text")
        return with_comma

    def _date(self, cell: Label) -> float | None:
        notation = self._notation
        if self._takes_iso and type(cell) is str and (moment := dates.parse_iso(cell)) is not None:
            return dates.to_seconds(moment, notation)
        count = numbers.parse_plain(cell) if isinstance(cell, str) else cell
        if notation.epoch_unit is not None and count is not None:
            moment = dates.parse_epoch(count, notation.epoch_unit, notation.first_year)
        else:
            readings = dates.parse_date(self._date_text(cell), notation)
            moment = readings.get(notation.date_order or "day")
            if notation.date_order is None and list(readings.values()) != [moment] * len(dates.ORDERS):
                return None
        if moment is None:
            return None
        return dates.to_seconds(moment, notation)

    def _date_text(self, cell: Label) -> str:
        """Return a cell as text. A number such as 20260131 is a date only where training's format says so."""
        if isinstance(cell, str):
            return cell
        if self._notation.date_format:
            return cells.category_key(cell)
        return ""

    def _expected(self, cell: Any) -> str:
        match self.feature.kind:
            case "category":
                return f"a category such as {show_all(self.feature.categories or (), 3)}"
            case "integer":
                return f"a whole number from {np.iinfo(self.dtype).min} to {np.iinfo(self.dtype).max}"
            case "text":
                return "text"
            case "boolean":
                return "true or false"
            case "date":
                return 'an ISO 8601 date such as "2026-01-31"'
        if isinstance(cell, cells.NotFinite):
            return "a finite number"
        if self._notation.unit:
            return f"a number of {show(self._notation.unit)}"
        return "a number"


def _boolean(cell: Label) -> float | None:
    key = cells.category_key(cell)
    if key in cells.MISSING:
        return math.nan
    return cells.BOOLEANS.get(key)


def _text(cell: Label) -> str | None:
    """Return text that UTF-8 can hold, which half of a surrogate pair is not."""
    if isinstance(cell, str) and cell.encode(errors="ignore").decode() == cell:
        return cell
    return None


def _distinct_numbers(values: Array) -> DistinctCells:
    distinct, indices = np.unique(values, return_inverse=True)
    listed = distinct.tolist()
    if listed and math.isnan(listed[-1]):  # NaN sorts last.
        listed[-1] = None
    return DistinctCells(listed, indices)
