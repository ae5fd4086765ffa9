"""Applies a version's rule for holding rows out. By a hash of what they are, rows are held out alike every night.

The hashes are part of the store's format: a manifest names its rule, and a rule's results must never change.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from denserve_serving.inference.cells import normalize_text
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Holdout
from denserve_training.tables.text import Levels

SHARE = 0.15
ALL_FOLDS = 7  # Of that share each, they hold out every row.
BY_ID = "id-hash"
BY_FEATURES = "feature-hash"
BY_COPY = "copy-hash"
BY_TIME = "time"


@dataclass(frozen=True)
class RowKeys:
    """All that a rule needs to know of some rows."""

    features: Array  # Hashes.
    labels: Array
    ids: Mapping[str, Array]  # Hashes, by the column's normalized name.
    times: Mapping[str, Array]  # By the clock's name.

    def take(self, rows: Array) -> RowKeys:
        ids = {name: values[rows] for name, values in self.ids.items()}
        times = {name: values[rows] for name, values in self.times.items()}
        return RowKeys(self.features[rows], self.labels[rows], ids, times)

    def suffice_for(self, rule: Holdout) -> bool:
        has_id = rule.rule != BY_ID or normalize_text(rule.columns[0]) in self.ids
        return has_id and (rule.time is None or rule.time.column in self.times)


class Fold(NamedTuple):
    """Indices of the rows that one network learns from, and of those that it is judged on."""

    learning: Array
    held_out: Array


def hash_rows(columns: Iterable[tuple[str, Array | Levels]]) -> Array:
    """Hash each row, alike whatever the file's format, its spellings, or its order of rows and columns."""
    total = np.zeros(1, np.uint64)
    for name, data in columns:
        total = total + _mix(_hash_values(data) ^ _hash_text(normalize_text(name)))
    return _mix(total)


def id_hashes(ids: Array | Levels, feature_hashes: Array) -> Array:
    """Hash each row's id. A row that has none goes by its features."""
    is_missing = ids.codes < 0 if isinstance(ids, Levels) else np.isnan(ids)
    return np.where(is_missing, feature_hashes, _mix(_hash_values(ids)))


def copy_hashes(hashes: Array) -> Array:
    """Hash each row with which of its copies it is."""
    order = np.argsort(hashes, kind="stable")
    copy = np.empty(len(hashes), np.uint64)
    copy[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    return _mix(hashes + _mix(copy))


def group_hashes(rule: Holdout, keys: RowKeys) -> Array:
    """Hash each row's group. Rows with one hash stay on one side of every split that is made by hash."""
    if rule.rule == BY_ID:
        return keys.ids[normalize_text(rule.columns[0])]
    if rule.rule == BY_COPY:
        return copy_hashes(keys.features + keys.labels)
    if rule.repeated:
        return np.where(_is_repeated(rule, keys.features), copy_hashes(keys.features + keys.labels), keys.features)
    return keys.features


def split_rows(rule: Holdout, keys: RowKeys) -> list[Fold]:
    """Return a rule's folds. Each holds out one range of hashes, the rows after a time, or the rows that are both."""
    groups = group_hashes(rule, keys)
    is_late = np.zeros(len(groups), bool)
    may_be_held_out = np.ones(len(groups), bool)
    if rule.time is not None:
        is_late = keys.times[rule.time.column] > rule.time.cutoff
        may_be_held_out = is_late
    if rule.rule == BY_TIME:
        return [Fold(np.flatnonzero(~is_late), np.flatnonzero(is_late))]
    ranges = (groups // np.uint64(rule.share * 2.0**64)).astype(np.int64)
    if rule.rule == BY_ID:
        ranges[_is_repeated(rule, groups)] = -1
    return [
        Fold(np.flatnonzero((ranges != index) & ~is_late), np.flatnonzero((ranges == index) & may_be_held_out))
        for index in range(rule.folds)
    ]


def has_same_id(one: Holdout, other: Holdout) -> bool:
    """Whether two rules keep the same entities together, or neither keeps any."""
    if BY_ID not in (one.rule, other.rule):
        return True
    return one.rule == other.rule and normalize_text(one.columns[0]) == normalize_text(other.columns[0])


def has_same_clock(one: Holdout, other: Holdout) -> bool:
    """Whether two rules split by the same column's time, or neither splits by time."""
    if one.time is None or other.time is None:
        return one.time is other.time
    return one.time.column == other.time.column


def deal(groups: Array, strata: Array, count: int, seed: int) -> Array:
    """Deal groups of rows into folds, class by class, so that a rare class reaches as many folds as it can."""
    distinct, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((_mix(distinct + np.uint64(seed)), strata[first]))
    dealt = np.empty(len(distinct), np.int64)
    dealt[order] = np.arange(len(distinct)) % count
    return dealt[inverse]


def _is_repeated(rule: Holdout, hashes: Array) -> Array:
    return np.isin(hashes, np.array([int(text, 16) for text in rule.repeated], np.uint64))


def _hash_values(data: Array | Levels) -> Array:
    if isinstance(data, Levels):
        return np.array([*map(_hash_text, data.keys), 0], np.uint64)[data.codes]
    # To 12 digits, since tools that convert a file can change the last few. Adding 0.0 turns -0.0 into 0.0.
    bits = ((data + 0.0).view(np.uint64) + np.uint64(1 << 11)) >> np.uint64(12)
    return np.where(np.isnan(data), np.uint64(2**63), bits)


def _hash_text(text: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()))


def _mix(values: Array) -> Array:
    """Spread each input bit over the whole word, by the SplitMix64 step."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(values ^ (values >> np.uint64(31)))
