"""Settles which column keeps rows together, and keeps it from the network, which would only memorise it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from denserve_serving.inference.cells import normalize_text
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Training
from denserve_training.data import holdout
from denserve_training.data.columns import Reading
from denserve_training.data.entities import find_entities, is_code
from denserve_training.tables.text import Levels

_MAX_EXACT_WHOLE = 2**53


@dataclass(frozen=True)
class IdColumn:
    name: str
    ids: Array | Levels
    reason: str


def choose_id(
    readings: dict[int, Reading],
    cells: Mapping[int, Any],
    given: int | None,
    sent: Collection[int],
    earlier: Training | None,
    is_warm_start: bool,
) -> tuple[IdColumn | None, dict[int, Reading]]:
    """Return the id column, if there is one, and the readings with it left out.

    It is the one that was `given`, or else the `earlier` version's, or else one that identifies a repeated entity.
    `cells` has each column that may be the id. Callers already send those in `sent`, which so stay features.
    """
    found = find_entities(readings, cells)
    at = given
    reason = "as --id asks"
    if at is None:
        at = _earlier_id(readings, cells, earlier)
        reason = "as for the version before"
    if at is None and found:
        at = found[0].at
        steady = f"{found[0].steady_features} of {found[0].compared_features} other features"
        reason = f"since it identifies a repeated entity: {steady} stay the same between its rows"
        if is_warm_start:  # The network that it starts from has learned from these entities already.
            note = "a repeated entity, which the model to start from was not split by, so scores may be too good"
            return None, readings | {at: replace(readings[at], note=note)}
    if at is None:
        return None, readings

    id_column = IdColumn(readings[at].name, _ids(readings[at], cells[at]), reason)
    changed = {}
    if any(entity.at == at for entity in found):
        for entity in found:
            if entity.is_code:
                changed[entity.at] = _hidden(readings[entity.at], entity.at in sent, "another name for the id")
    if at == given or is_code(readings[at]):
        changed[at] = _hidden(readings[at], at in sent, "the id")
    return id_column, readings | changed


def _earlier_id(readings: dict[int, Reading], candidates: Collection[int], earlier: Training | None) -> int | None:
    if earlier is None:
        return None
    name = earlier.holdout.columns[0] if earlier.holdout.rule == holdout.BY_ID else earlier.id_column
    if name is None:
        return None
    name = normalize_text(name)
    return next((at for at in candidates if normalize_text(readings[at].name) == name), None)


def _hidden(reading: Reading, is_sent: bool, what: str) -> Reading:
    if is_sent:
        return replace(reading, note=f"{what}, so it has no effect", is_unused=True)
    return Reading(reading.name, None, what)


def _ids(reading: Reading, cells: Any) -> Array | Levels:
    """Read ids as text where they can be, so that they hash alike whether or not their column is a feature."""
    if reading.kind is None:
        return Levels.of(cells)
    values = reading.values
    present = values[~np.isnan(values)]
    if reading.kind == "number" and ((present == np.floor(present)) & (np.abs(present) < _MAX_EXACT_WHOLE)).all():
        return Levels.of(pa.chunked_array([pa.array(values, from_pandas=True).cast(pa.int64())]))
    return reading.hashable
