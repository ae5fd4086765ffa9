"""Finds the separator and the header row from the start of a text table."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from app.errors import InputError
from app.inference.cells import MISSING, fold
from training.tables.options import FileOptions

# The comma comes last: where two fit equally, commas are more likely to be decimal marks than semicolons are text.
_DELIMITERS = "\t;|,"
_SAMPLE_ROWS = 300
_MOST_TITLE_ROWS = 30
_VALUE = re.compile(r"[-+(]?[$€£]?[.,]?\d[\d.,:/'\s+TZe-]*[%)$€£]?", re.IGNORECASE)

Row = list[str]


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    width: int
    header: Row | None
    titles: int  # Rows with text above the table.
    data_start: int  # Characters before the first row of data.


def find_dialect(sample: str, whole: bool, options: FileOptions, wanted: Collection[str]) -> Dialect:
    """`wanted` holds folded column names: a full row with one of them is the header, whatever it looks like."""
    splits = {mark: _split(sample, mark, whole) for mark in options.delimiter or _DELIMITERS}
    delimiter = max(splits, key=lambda mark: _regularity([row for row, _ in splits[mark]], wanted))
    rows = [row for row, _ in splits[delimiter]]
    if not rows:
        raise InputError("the file is empty")
    top = rows[:_MOST_TITLE_ROWS]
    full = [index for index, row in enumerate(top) if _is_full(row, rows)] or [0]
    named = [index for index in full if not set(map(fold, top[index])).isdisjoint(wanted)]
    first = (named or full)[0]
    has_header = (
        (bool(named) or _is_header(rows[first], rows[first + 1 :])) if options.header is None else options.header
    )
    while not has_header and first and any(_VALUE.fullmatch(cell.strip()) for cell in rows[first - 1][:1]):
        first -= 1  # A row of data with many gaps is no title.
    start = first + has_header
    header = rows[first] if has_header else None
    width = _usual_width(rows[start:] or rows)
    return Dialect(
        delimiter, max(width, _used(header or [])), header, first, splits[delimiter][start - 1][1] if start else 0
    )


def _split(sample: str, delimiter: str, whole: bool) -> list[tuple[Row, int]]:
    """The first rows that hold anything, each with the offset of its end."""
    csv.field_size_limit(max(len(sample), csv.field_size_limit()))
    text = io.StringIO(sample, newline="")
    rows = []
    for row in csv.reader(iter(text.readline, ""), delimiter=delimiter):
        if _used(row) and (whole or text.tell() < len(sample)):
            rows.append((row, text.tell()))
        if len(rows) == _SAMPLE_ROWS:
            break
    return rows


def _used(row: Row) -> int:
    """The row's width without trailing separators."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)


def _usual_width(rows: list[Row]) -> int:
    return max((count, width) for width, count in Counter(map(len, rows)).items())[1]


def _regularity(rows: list[Row], wanted: Collection[str]) -> tuple[bool, bool, float]:
    """Ranks a separator: whether it cuts out a wanted name, whether it cuts at all, and how evenly."""
    if not rows:
        return False, False, 0
    width = _usual_width(rows)
    named = any(
        fold(cell) in wanted for row in rows[:_MOST_TITLE_ROWS] if len(row) > 1 or len(wanted) == 1 for cell in row
    )
    return named, width > 1, sum(width in (len(row), _used(row)) for row in rows) / len(rows)


def _is_full(row: Row, rows: list[Row]) -> bool:
    """A title spans, and fills, less of the table than its header does."""
    width = sorted(map(_used, rows))[len(rows) // 2]
    return _used(row) >= width - (width > 3) and sum(bool(cell.strip()) for cell in row) > width / 2


def _is_header(row: Row, below: list[Row]) -> bool:
    cells = [fold(cell) for cell in row]
    if len(cells) > 3 and cells == [str(position) for position in range(len(cells))]:
        return True
    columns = [{fold(other[i]) for other in below if i < len(other)} - MISSING for i in range(len(cells))]
    over_values = [
        cell
        for cell, column in zip(cells, columns, strict=True)
        if cell not in MISSING and sum(bool(_VALUE.fullmatch(value)) for value in column) > len(column) / 2
    ]
    if over_values:
        return sum(not _VALUE.fullmatch(cell) for cell in over_values) >= len(over_values) / 2
    return not any(cell in column for cell, column in zip(cells, columns, strict=True))
