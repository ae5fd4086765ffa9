"""A column that has been read as numbers or dates, with the cells that were neither."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from denserve_serving.errors import InputError
from denserve_serving.inference.cells import normalize_text
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Notation
from denserve_training.tables.text import spellings


class Unparsable(NamedTuple):
    """One spelling that is neither a value nor missing."""

    cell: str
    rows: int
    first_row: int  # From 0.


@dataclass(frozen=True)
class Parsed:
    values: Array  # float64, with NaN where a cell is missing or unparsable.
    unparsable: list[Unparsable]
    notation: Notation
    ambiguity: str | None = None  # Why the values are a guess. That matters only if the column is used as such.

    @property
    def unparsable_rows(self) -> int:
        return sum(found.rows for found in self.unparsable)

    def check_certain(self) -> None:
        if self.ambiguity is not None:
            raise InputError(self.ambiguity)


def find_unparsable(values: Array, column: Any, missing_words: frozenset[str]) -> list[Unparsable]:
    """List the cells that became NaN and are not missing, in order of appearance."""
    rows = np.flatnonzero(np.isnan(values))
    if not len(rows):
        return []
    cells, indices = spellings(column.take(rows))
    _, firsts, counts = np.unique(indices, return_index=True, return_counts=True)
    found = map(Unparsable, cells, counts.tolist(), rows[firsts].tolist(), strict=True)
    return [each for each in found if normalize_text(each.cell) not in missing_words]
