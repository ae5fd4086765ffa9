"""Finds the column that identifies a repeated entity, such as a customer in monthly snapshots.

Most of an entity's other features stay the same between its rows. The label plays no part: a merchant whose rows all
have one label is a strong feature, and not an entity.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from denserve_serving.runtime.session import Array
from denserve_training.data import holdout
from denserve_training.data.columns import Reading, is_named_as_id
from denserve_training.tables.cell_text import as_text

_MIN_VALUES = 20
_MIN_REPEATED_SHARE = 0.05
_MIN_STEADY_FEATURES = 2
# A feature is steady where an entity's rows differ by less than this share of what other entities' rows do.
_STEADY_RATIO = 0.6
# A column with few values is more likely a kind of thing, such as a make of car, and needs a closer match.
_FEW_VALUES = 100
_FEW_VALUES_STEADY_RATIO = 0.3
# A feature that is this much nearer in neighbouring values than in any two rows just follows the column.
_FOLLOWING_RATIO = 0.5
_MIN_DIFFERING_PAIRS = 5
_MAX_SAMPLE_ROWS = 200_000
_MAX_SAMPLE_CELLS = 6_000_000
_MAX_COMPARED_FEATURES = 40
_MAX_PAIRS = 2000
_MAX_PAIRS_PER_VALUE = 10
_ALIAS_SHARE = 0.9


@dataclass(frozen=True)
class Entity:
    at: int  # The column's position in the file.
    values: int  # How many different ones the sample has.
    steady_features: int
    compared_features: int
    is_code: bool
    is_named_as_id: bool


class _Pairs(NamedTuple):
    first: Array
    same: Array  # Another row with the same value as `first`.
    neighbour: Array  # A row with the next value.
    values: int


def find_entities(readings: Mapping[int, Reading], candidates: Mapping[int, Any]) -> list[Entity]:
    """Return the column that best identifies an entity, if any does, and then other names for the same entities.

    `candidates` has the cells of each column that may be one, by position. Only those that are left out need any.
    """
    features = {at: reading for at, reading in readings.items() if reading.kind}
    if len(features) < _MIN_STEADY_FEATURES:
        return []
    sample = _Sample(features)
    found = []
    for at, cells in candidates.items():
        if (entity := sample.examine(at, readings[at], cells)) is not None:
            found.append(entity)
    if not found:
        return []
    found.sort(key=lambda entity: readings[entity.at].name)  # Ties do not depend on the order of the columns.
    best = max(found, key=lambda e: (e.is_named_as_id, e.is_code, e.steady_features / e.compared_features))
    aliases = [e for e in found if e is not best and e.is_code and e.values >= _ALIAS_SHARE * best.values]
    return [best, *aliases]


def is_code(reading: Reading) -> bool:
    """Whether a column only names its entities. A salary, say, can identify a person and also be a feature."""
    if reading.kind == "number":
        return _is_serial(reading.values)
    return reading.kind in (None, "category")


class _Sample:
    """Rows in an order that is as good as random, and that the file's own does not affect."""

    def __init__(self, features: Mapping[int, Reading]) -> None:
        hashes = holdout.hash_rows((reading.name, reading.hashable) for reading in features.values())
        count = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // len(features))
        self._rows = np.argsort(holdout.copy_hashes(hashes))[:count]
        self._share = len(self._rows) / len(hashes)
        self._hashes = hashes[self._rows]
        by_name = sorted(features, key=lambda at: features[at].name)
        compared = by_name[:: len(by_name) // _MAX_COMPARED_FEATURES + 1]
        self._compared = np.array(compared)
        self._is_category = np.array([features[at].kind == "category" for at in compared])
        self._ranks = np.column_stack([_ranks(features[at].values[self._rows]) for at in compared])

    def examine(self, at: int, reading: Reading, cells: Any) -> Entity | None:
        # Copies of a row stay together anyway. Only a category has to be known for an entity even so, to be left out.
        pairs = self._pairs(self._keys(reading, cells), with_copies=reading.kind == "category")
        if pairs is None:
            return None
        within = self._distances(pairs.first, pairs.same).mean(axis=0)
        between = self._distances(pairs.first, pairs.neighbour)
        anywhere = self._distances(pairs.first, np.arange(len(pairs.first))).mean(axis=0)
        counts = (self._compared != at) & (np.count_nonzero(between, axis=0) >= _MIN_DIFFERING_PAIRS)
        counts &= between.mean(axis=0) >= _FOLLOWING_RATIO * anywhere
        ratio = _FEW_VALUES_STEADY_RATIO if pairs.values < _FEW_VALUES else _STEADY_RATIO
        steady = int(np.count_nonzero(counts & (within < ratio * between.mean(axis=0))))
        compared = int(np.count_nonzero(counts))
        if steady < _MIN_STEADY_FEATURES or steady <= compared / 2:
            return None
        return Entity(at, pairs.values, steady, compared, is_code(reading), is_named_as_id(reading.name))

    def _keys(self, reading: Reading, cells: Any) -> Array:
        """Number a column's values in order, with NaN for a missing one."""
        if reading.kind is not None:
            return reading.values[self._rows]
        text = pc.utf8_lower(pc.utf8_trim_whitespace(as_text(cells.take(self._rows)))).cast(pa.large_string())
        return np.where(pc.equal(text, "").to_numpy(), np.nan, pc.rank(text, tiebreaker="dense").to_numpy())

    def _pairs(self, keys: Array, with_copies: bool) -> _Pairs | None:
        """Pair rows that share a value, or return None if too few values repeat."""
        order = np.argsort(keys, kind="stable")[: np.count_nonzero(~np.isnan(keys))]
        _, starts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
        if np.count_nonzero(sizes > 1) < _MIN_VALUES:
            return None
        value = np.repeat(np.arange(len(sizes)), sizes)
        place = np.arange(len(order)) - starts[value]
        usable = np.flatnonzero((place > 0) & (place <= _MAX_PAIRS_PER_VALUE))
        if not with_copies:
            usable = usable[self._hashes[order[usable]] != self._hashes[order[usable - 1]]]
        repeats = np.minimum(sizes - 1, np.sort(sizes)[-2]).sum()  # The commonest value may be a stand-in for none.
        if len(usable) < _MIN_VALUES or repeats < _MIN_REPEATED_SHARE * self._share * len(keys):
            return None
        usable = usable[:: len(usable) // _MAX_PAIRS + 1]
        following = starts[(value[usable] + 1) % len(sizes)]
        return _Pairs(order[usable], order[usable - 1], order[following], len(sizes))

    def _distances(self, rows: Array, others: Array) -> Array:
        differences = np.abs(self._ranks[rows] - self._ranks[others])
        return np.asarray(np.where(self._is_category, differences > 0, differences))


def _ranks(values: Array) -> Array:
    """Rank values, with missing ones last. Equal values have equal ranks."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[inverse], np.float32)


def _is_serial(values: Array) -> bool:
    """Whether numbers were handed out in turn: they are whole, and fill at least half of their range."""
    distinct = np.unique(values[~np.isnan(values)])
    return bool((distinct == np.floor(distinct)).all() and distinct[-1] - distinct[0] < 2 * len(distinct))
