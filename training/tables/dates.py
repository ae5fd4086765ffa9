"""Reads a column as dates, in ISO 8601 or in the spellings that spreadsheets save."""

import re
from datetime import datetime
from typing import Any

import numpy as np

from app.errors import InputError, show
from app.inference.cells import parse_date, to_seconds
from training.tables.numbers import Parsed
from training.tables.text import spellings

_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
# These apply after "/", "-" and "," have become spaces. Dates with points never put the month first.
_NAMED_MONTHS = tuple(
    day.format(month=month, year=year)
    for day in ("%d {month} {year}", "{month} %d {year}")
    for month in ("%b", "%B")
    for year in ("%Y", "%y")
)
_CERTAIN = ("%Y %m %d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", *_NAMED_MONTHS)
_ORDERS = {"day": ("%d %m %Y", "%d %m %y"), "month": ("%m %d %Y", "%m %d %y")}
_DATE_LIKE = re.compile(
    r"\d{1,4}[-/. ]+\w{1,9}[-/., ]+\d{1,4}\b|[a-z]{3,9}[- ]+\d{1,2}[-, ]+\d{2,4}\b|\d{4}-\d\d-", re.I
)


class DateReader:
    """One for each file. It remembers each column's order of day and month from batch to batch."""

    def __init__(self, date_format: str | None) -> None:
        self._given = date_format
        self._orders: dict[str, str] = {}

    def read(self, name: str, column: Any) -> Parsed:
        cells, indices = spellings(column)
        cells = [cell.strip() for cell in cells]
        readings = {
            order: self._read(cells, order) for order in ([self._orders[name]] if name in self._orders else _ORDERS)
        }
        found = {order: np.count_nonzero(~np.isnan(values)) for order, values in readings.items()}
        best = [order for order in found if found[order] == max(found.values())]
        values, other = readings[best[0]], readings[best[-1]]
        for index in np.flatnonzero((values != other) & ~np.isnan(values))[:1]:
            raise InputError(
                f"column {show(name)}: {show(cells[index])} may have its day or its month first. "
                'Say which, as in --date-format "%d/%m/%Y"'
            )
        if len(best) == 1:
            self._orders[name] = best[0]
        return Parsed.of(values[indices], column)

    def _read(self, cells: list[str], order: str) -> Any:
        formats = [day + time for day in (*_ORDERS[order], *_CERTAIN) for time in _TIMES]
        return np.array([self._seconds(cell, formats) for cell in cells], np.float64)

    def _seconds(self, cell: str, formats: list[str]) -> float | None:
        if self._given and (seconds := _parse(cell, [self._given])) is not None:
            return seconds
        if (seconds := parse_date(cell)) is not None or not looks_like_date(cell):
            return seconds
        return _parse(" ".join(re.sub(r"[-/,]", " ", cell).split()), formats)


def looks_like_date(cell: str) -> bool:
    return bool(_DATE_LIKE.match(cell.strip()))


def _parse(cell: str, formats: list[str]) -> float | None:
    for index, spelling in enumerate(formats):
        try:
            moment = datetime.strptime(cell, spelling)
        except ValueError:
            continue
        formats.insert(0, formats.pop(index))  # The next cell is most likely spelt the same way.
        return to_seconds(moment)
    return None
