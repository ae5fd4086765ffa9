"""Refuses a table that is too wide, or has a cell too long, before any time is spent on it."""

from collections.abc import Container
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from denserve_serving.errors import InputError, show
from denserve_training.tables.reader import TableFile

MAX_COLUMNS = 10_000
MAX_CELL_BYTES = 1 << 20


def check_width(file: TableFile) -> None:
    if len(file.names) > MAX_COLUMNS:
        raise InputError(
            f"{file.path} has {len(file.names):,} columns, and training takes at most {MAX_COLUMNS:,}. "
            "If its rows and columns are swapped, transpose it"
        )


def check_cells(file: TableFile, columns: list[Any], dropped: Container[int]) -> None:
    for at, column in enumerate(columns):
        if at in dropped or column.nbytes <= MAX_CELL_BYTES:
            continue
        if column.type not in (pa.string(), pa.binary(), pa.large_binary()):
            continue
        lengths = pc.binary_length(column)
        row = pc.index(pc.greater(lengths, MAX_CELL_BYTES), True).as_py()
        if row >= 0:
            raise InputError(
                f"{file.path}: row {row + 1} has a cell of {lengths[row].as_py():,} bytes in {show(file.names[at])}, "
                f"and the limit is {MAX_CELL_BYTES:,}. Shorten it, or leave the column out with --drop"
            )
