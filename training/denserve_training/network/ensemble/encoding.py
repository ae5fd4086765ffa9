"""Sorts a table's columns by what the network does with them, and brings each to a common scale."""

from typing import NamedTuple

import numpy as np

from denserve_serving.runtime.session import Array
from denserve_training.network.inputs import InputColumn

_FEW_VALUES = 12
# A category with more values has embeddings only for its common ones. Their target statistics speak for the rest.
_MAX_EMBEDDED = 256
_MIN_EMBEDDED_ROWS = 20
_PIECE_ROWS = 50_000


class Encoding(NamedTuple):
    """Every category's values are numbered in one sequence: for each, the unseen one, its own, and the missing one."""

    # For each column of the graph's input.
    centre: Array
    scale: Array
    fill: Array  # What a missing value becomes, once scaled.
    # Lists of those columns.
    numbers: Array  # With three values or more. They are centred on their median, and divided by their range.
    switches: Array  # With two values, of which the commoner becomes 0 and the other 1.
    nullable: Array  # Numbers and switches that have missing values.
    categories: Array
    has_many_values: Array  # For each of the categories.
    slots: Array  # For each value, its row in the table of embeddings.

    def scaled(self, table: Array, rows: Array, columns: Array) -> Array:
        """Scale some of a table's cells. Centring is in float64, as float32 cannot tell one timestamp from the next."""
        result = np.empty((len(rows), len(columns)), np.float32)
        for start in range(0, len(rows), _PIECE_ROWS):
            piece = slice(start, start + _PIECE_ROWS)
            cells = (table[np.ix_(rows[piece], columns)] - self.centre[columns]) * self.scale[columns]
            with np.errstate(over="ignore"):
                result[piece] = np.where(np.isnan(cells), self.fill[columns], cells)
        return result

    def values(self, table: Array, rows: Array) -> Array:
        """Return the number of each category's value."""
        return self.scaled(table, rows, self.categories).astype(np.int32)


def fit_encoding(table: Array, rows: Array, columns: list[InputColumn]) -> Encoding:
    centre = np.zeros(len(columns))
    scale = np.ones(len(columns))
    fill = np.zeros(len(columns), np.float32)
    numbers = []
    switches = []
    nullable = []
    categories = []
    has_many_values = []
    slots = np.zeros(0, np.int32)
    for index, column in enumerate(columns):
        cells = table[rows, index]
        present = cells[~np.isnan(cells)]
        if column.kind == "unused" or not len(present):
            continue
        if column.kind == "category":
            known = np.bincount(present.astype(np.int64) + 1, minlength=column.codes + 1)
            counts = np.append(known, len(cells) - len(present))
            centre[index] = -1 - len(slots)
            fill[index] = len(slots) + len(known)
            categories.append(index)
            has_many_values.append(int(np.count_nonzero(counts)) > _FEW_VALUES)
            slots = np.append(slots, slots.max(initial=-1) + 1 + _own_slots(counts, has_many_values[-1]))
            continue
        if len(present) < len(cells):
            nullable.append(index)
        low = present.min()
        high = present.max()
        centre[index] = np.quantile(present, 0.5, method="lower")
        if ((present > low) & (present < high)).any():
            scale[index] = 1 / (high - low)
            numbers.append(index)
        elif low < high:
            other = high if centre[index] == low else low
            scale[index] = 1 / (other - centre[index])
            switches.append(index)
    return Encoding(
        centre=centre,
        scale=scale,
        fill=fill,
        numbers=np.array(numbers, np.int64),
        switches=np.array(switches, np.int64),
        nullable=np.array(nullable, np.int64),
        categories=np.array(categories, np.int64),
        has_many_values=np.array(has_many_values, bool),
        slots=slots.astype(np.int32),
    )


def _own_slots(counts: Array, has_many_values: bool) -> Array:
    """Give each of a category's common values a slot from 1 up. The others share slot 0."""
    common = np.argsort(-counts, kind="stable")[:_MAX_EMBEDDED]
    common = common[counts[common] >= (_MIN_EMBEDDED_ROWS if has_many_values else 1)]
    slots = np.zeros(len(counts), np.int32)
    slots[common] = np.arange(1, len(common) + 1)
    return slots
