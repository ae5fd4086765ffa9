"""Finds the rows of a table that were also served, and the features that it records otherwise than they were sent."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from denserve_serving.errors import plural, show
from denserve_serving.inference.ids import id_key
from denserve_serving.inference.model import Model
from denserve_serving.runtime.session import Array
from denserve_training.data.holdout import copy_hashes, hash_rows
from denserve_training.outcomes.ledger import numbers
from denserve_training.tables.text import Levels, spellings

_TOLERANCE = 1e-3  # Of a number's spread. An export often rounds.
_MIN_SHARE = 0.01
_MAX_SHOWN = 5


def find_twins(earlier: pa.Table, served: pa.Table, width: int) -> tuple[Array, Array]:
    """Pair rows off, one for one: exact copies, and then rows with one id, from the last. Return their indices."""
    both = pa.concat_tables([earlier, served])
    ids = _id_codes(both["id"])
    copies = hash_rows([("id", ids), *((str(at), _comparable(both.column(at))) for at in range(width))])
    is_free = np.ones(len(both), bool)
    pairs = []
    for hashes, is_usable in ((copies, is_free), (hash_rows([("id", ids)]), ~np.isnan(ids))):
        rows = np.flatnonzero(is_free & is_usable)[::-1]
        sides = rows[rows < len(earlier)], rows[rows >= len(earlier)]
        theirs, ours = (copy_hashes(hashes[side]) for side in sides)
        _, left, right = np.intersect1d(theirs, ours, return_indices=True)
        pairs.append(np.stack([sides[0][left], sides[1][right]]))
        is_free[pairs[-1].ravel()] = False
    left, right = np.hstack(pairs)
    return left, right - len(earlier)


def describe_differences(earlier: pa.Table, served: pa.Table, live: Model, path: str) -> list[str]:
    """Name the features that differ between twins, which come in the same order."""
    found = []
    for at, column in enumerate(live.encoder.columns):
        both = pa.chunked_array([*earlier.column(at).chunks, *served.column(at).chunks], earlier.column(at).type)
        values = _comparable(both)
        if isinstance(values, Levels):
            differs = np.not_equal(*np.split(values.codes, 2))
        else:
            spread = column.feature.summary.deviation if column.feature.summary else 0
            theirs, ours = np.split(values, 2)
            differs = ~np.isclose(theirs, ours, rtol=0, atol=_TOLERANCE * spread, equal_nan=True)
        if differs.sum() > _MIN_SHARE * len(differs):
            first = int(differs.argmax())
            there, sent = (side.column(at)[first].as_py() for side in (earlier, served))
            if not isinstance(values, Levels):
                there, sent = column.write(there), column.write(sent)
            text = (
                f"Feature {column.name} in {path} differs from what was served, for {differs.sum():,} of "
                f"{plural(len(differs), 'row')} with the same ids: {show(served['id'][first].as_py())} has "
                f"{show(there)} there, and was served with {show(sent)}. See whether it is worked out alike in both."
            )
            found.append((-differs.sum(), text))
    return [text for _, text in sorted(found)[:_MAX_SHOWN]]


def _comparable(column: Any) -> Array | Levels:
    return Levels.of(column) if pa.types.is_string(column.type) else numbers(column)


def _id_codes(ids: Any) -> Array:
    """Number the distinct ids, with NaN for a row that has none."""
    cells, indices = spellings(ids)
    codes = pc.dictionary_encode(pa.array(map(id_key, cells), pa.string())).indices
    return numbers(codes.cast(pa.float64()))[indices]
