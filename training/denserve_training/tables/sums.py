"""Adds up columns before their decimal mark is known, to check a row that may hold their totals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from denserve_serving.runtime.session import Array
from denserve_training.tables.cell_text import as_text

_TOLERANCE = 1e-3  # A total is often of numbers with more digits than are shown.
_MIN_TERMS = 3  # With fewer that are not zero, a column of flags would match its sum by chance.


@dataclass(frozen=True)
class Sums:
    rows: int
    totals: Array  # A row for each decimal mark.
    terms: Array  # How many numbers were not zero.

    @classmethod
    def of(cls, numbers: Array) -> Sums:
        """Add up rows from `read_numbers`."""
        return cls(len(numbers), numbers.sum(axis=0), np.count_nonzero(numbers, axis=0))

    def __add__(self, other: Sums) -> Sums:
        return Sums(self.rows + other.rows, self.totals + other.totals, self.terms + other.terms)

    def __sub__(self, other: Sums) -> Sums:
        return Sums(self.rows - other.rows, self.totals - other.totals, self.terms - other.terms)

    def count_equal(self, row: Array) -> int:
        """Count the row's numbers that equal their column's sum."""
        is_equal = (row != 0) & (np.abs(row - self.totals) <= _TOLERANCE * np.abs(row))
        return int((is_equal & (self.terms >= min(self.rows, _MIN_TERMS))).any(axis=0).sum())

    def count_reaching(self, row: Array) -> int:
        """Count the row's numbers that are about as large as their column's sum, or larger."""
        is_large = (row != 0) & (np.abs(row) >= 0.9 * np.abs(self.totals)) & (self.terms >= _MIN_TERMS)
        return int((is_large | (row == 0)).all(axis=0)[is_large.any(axis=0)].sum())


def read_numbers(table: pa.Table, columns: list[int]) -> Array:
    """Return numbers by row, decimal mark and column. A cell that is no number is 0."""
    numbers = np.zeros((table.num_rows, 2, len(columns)))
    for position, index in enumerate(columns):
        text = as_text(table.column(index))
        numbers[:, 0, position] = _parse(pc.replace_substring(text, ",", ""))
        numbers[:, 1, position] = _parse(pc.replace_substring(pc.replace_substring(text, ".", ""), ",", "."))
    return np.nan_to_num(numbers, posinf=0, neginf=0).clip(-1e100, 1e100)


def _parse(text: Any) -> Any:
    try:
        return text.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        text = pc.replace_substring_regex(text, r"[\pZ\p{Sc}'\x{2019}%)]", "")
        text = pc.replace_substring(text, "(", "-")
        is_number = pc.match_substring_regex(text, r"^-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$")
        return pc.if_else(is_number, text, "0").cast(pa.float64()).to_numpy()
