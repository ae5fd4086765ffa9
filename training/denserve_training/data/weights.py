"""Reads a column of row weights."""

from typing import Any

import numpy as np

from denserve_serving.errors import InputError, show
from denserve_serving.runtime.session import Array
from denserve_training.tables.values import ValueReader


def read_weights(reader: ValueReader, at: int, column: Any, labels: Array, first_row: int = 1) -> Array:
    """Return each row's weight. Every row that has a label needs one, of zero or more."""
    weights = reader.checked_numbers(at, column, first_row)
    wrong = np.flatnonzero(~(weights >= 0) & ~np.isnan(labels))
    if len(wrong):
        weight = weights[wrong[0]]
        found = "is missing" if np.isnan(weight) else f"is {weight:g}"
        raise InputError(
            f"row {first_row + wrong[0]}: the weight {show(reader.file.names[at])} {found}, "
            "and must be a number of 0 or more"
        )
    return np.nan_to_num(weights)
