"""The forms in which a table's column reaches the encoder, once a reader has settled how its file writes values."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np

from denserve_serving.errors import InputError, show
from denserve_serving.inference import dates
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Cell, Notation


class DistinctCells(NamedTuple):
    """A column's distinct cells, in any order, and each row's index into them. A cell that no row has is ignored."""

    cells: Sequence[Cell]
    indices: Array


@dataclass(frozen=True)
class DistinctMoments:
    """A column's distinct dates, each with any offset that it had, and each row's index into them."""

    name: str
    distinct: list[datetime | None]
    indices: Array
    fallback_zone: str | None = None  # The zone of a clock that has none on record.

    def seconds(self, notation: Notation, first_row: int = 1) -> Array:
        """Return each row's seconds since 1970 on the clock of `notation`, or NaN."""
        if notation.timezone is None:
            notation = notation.model_copy(update={"timezone": self.fallback_zone})
        values = np.full(len(self.distinct), np.nan)
        for index, moment in enumerate(self.distinct):
            if moment is None:
                continue
            try:
                values[index] = dates.to_seconds(moment, notation)
            except dates.UnknownZoneError:
                rows = np.flatnonzero(self.indices == index)
                if len(rows):
                    raise InputError(
                        f"row {first_row + rows[0]}: column {show(self.name)} has a time with an offset, "
                        f"{moment.isoformat()}, and other times, here or in training, have none. "
                        "Name the zone of those with --timezone"
                    ) from None
        return np.asarray(values[self.indices])


# An array holds float64, with NaN for a missing value.
type PlainColumn = Array | DistinctMoments | DistinctCells
