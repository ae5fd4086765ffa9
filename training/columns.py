"""Decides what each column of a training table is, or why it is left out."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from app.errors import InputError, plural, show, show_all
from app.inference.cells import BOOLEANS, fold
from app.inference.session import Array
from training.spec import ColumnType
from training.tables.dates import looks_like_date
from training.tables.numbers import Parsed
from training.tables.text import Levels, spellings
from training.tables.values import ValueReader, stray_error

_ID_NAME = re.compile(
    r"(?i:(^|[\s_.-])(id|uuid|guid)$|^(index|key|row[\s_]?(n[a-z]*)?|unnamed: 0|__index_level_0__)$)|[a-z]I[Dd]$"
)
_MOST_STRAY_SHARE = 0.1
_FEW_VALUES = 10


@dataclass(frozen=True)
class Reading:
    """How one column was read. `kind` is None for a column that is left out."""

    name: str
    kind: ColumnType | None
    note: str = ""
    data: Array | Levels | None = None
    gap_words: list[str] = field(default_factory=list)


def read_as(kind: ColumnType, name: str, column: Any, reader: ValueReader) -> Reading:
    if kind in ("number", "date"):
        parsed = reader.parse(kind, name, column)
        strays = reader.strays(parsed)
        if _count(strays) > _MOST_STRAY_SHARE * len(column):
            cell, (_, row) = next(iter(strays.items()))
            raise stray_error(kind, name, cell, row + 1)
        return _with_gaps(kind, name, parsed, strays)
    levels = Levels.of(column)
    if kind == "category":
        return Reading(name, kind, data=levels)
    if others := [spelt for key, spelt in zip(levels.keys, levels.names, strict=True) if key not in BOOLEANS]:
        raise InputError(f"column {show(name)} must be true or false, got {show_all(others, 3)}")
    return Reading(name, kind, data=levels.mapped([BOOLEANS[key] for key in levels.keys]))


def infer(name: str, column: Any, reader: ValueReader, unnamed: bool, alone: bool) -> Reading:
    """`alone` says that no other column could be a feature, so that 1, 2, 3 is no row number."""
    numbers = reader.parse("number", name, column)
    strays = reader.strays(numbers)
    present = numbers.values[~np.isnan(numbers.values)]
    if not len(present) and not strays:
        return Reading(name, None, "empty")
    if not strays:
        return _identifier(name, column, present, unnamed, alone) or Reading(name, "number", data=numbers.values)
    varied = len(np.unique(present[:100_000])) > _FEW_VALUES
    has_digits = any(_has_digit(cell) for cell in strays)
    if _count(strays) <= _MOST_STRAY_SHARE * (len(present) + _count(strays)):
        if varied or not has_digits:
            return _identifier(name, column, present, unnamed, alone) or _with_gaps("number", name, numbers, strays)
    elif varied and len(strays) <= 3 and not has_digits:
        return _with_gaps("number", name, numbers, strays)
    first = list(strays)[:50]
    if sum(map(looks_like_date, first)) > len(first) / 2:
        dates = reader.parse("date", name, column)
        if _count(left := reader.strays(dates)) <= len(column) / 2:
            return _with_gaps("date", name, dates, left)
    note = f"numbers mixed with {show_all(strays, 3)}" if len(present) else ""
    return _text(name, column, note)


def _text(name: str, column: Any, note: str) -> Reading:
    cells, indices = spellings(column)
    blank = np.count_nonzero(np.array([not cell.strip() for cell in cells])[indices])
    most = max(20, (len(column) - blank) / 2) if not _ID_NAME.search(name) else max(_FEW_VALUES, len(column) / 50)
    # Counting spellings first saves folding millions of them.
    if len(cells) > max(most, 100_000) or len((levels := Levels.of(column)).keys) > most:
        return Reading(name, None, note or "an id or free text: most values differ")
    if levels.keys and all(key in BOOLEANS for key in levels.keys):
        return Reading(name, "boolean", data=levels.mapped([BOOLEANS[key] for key in levels.keys]))
    if len(levels.keys) == len(column):
        return Reading(name, None, "an id or free text: every value differs")
    return Reading(name, "category", note, levels)


def _identifier(name: str, column: Any, values: Array, unnamed: bool, alone: bool) -> Reading | None:
    if alone or (values != np.floor(values)).any():
        return None
    if _ID_NAME.search(name):
        coded = _text(name, column, "named as an id, so its numbers are codes")
        return coded if coded.kind else Reading(name, None, "an id")
    ordered = np.sort(values)
    counts_rows = ordered[0] in (0, 1) and (np.diff(ordered) == 1).all() and len(values) == len(column)
    if counts_rows or (unnamed and (np.diff(ordered) > 0).all()):
        return Reading(name, None, "a row number")
    return None


def _with_gaps(kind: ColumnType, name: str, parsed: Parsed, strays: dict[str, tuple[int, int]]) -> Reading:
    """A stray word is a gap. A stray with digits, or an infinity, holds a value that must not be thrown away."""
    for cell, (_, row) in strays.items():
        if _has_digit(cell) or fold(cell).lstrip("+-") in ("inf", "infinity"):
            raise stray_error(kind, name, cell, row + 1)
    note = f"{show_all(strays, 3)} ({plural(_count(strays), 'cell')}) read as gaps" if strays else ""
    return Reading(name, kind, note, parsed.values, sorted(map(fold, strays)))


def _count(strays: dict[str, tuple[int, int]]) -> int:
    return sum(count for count, _ in strays.values())


def _has_digit(cell: str) -> bool:
    return not cell.lstrip().startswith("#") and any(map(str.isdigit, cell))  # "#DIV/0!" is a spreadsheet's gap.
