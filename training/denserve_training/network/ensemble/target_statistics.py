"""Target encoding: for each value of a many-valued category, or of a pair of them, its mean target and its count.

A training row gets the statistics of the other folds, so that it never sees its own label.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from denserve_serving.runtime.session import Array
from denserve_training.network.ensemble.encoding import Encoding

FOLDS = 5
_PRIOR_ROWS = 5  # A mean is shrunk as if it had this many more rows at the table's mean.
_MIN_DEVIATION = 0.1
_MAX_PAIRED_COLUMNS = 10
_MAX_PAIRS = 8
_PAIR_SLOTS_PER_ROW = 4
_MAX_PAIR_SLOTS = 1 << 18
_MAX_PAIR_CELLS = 1 << 21
# Statistics are used where they agree with the targets by this many standard errors. Many more pairs are tried.
_MIN_AGREEMENT = 2
_MIN_PAIR_AGREEMENT = 5
_GOLDEN_RATIO = 0.618034


class TargetStatistics(NamedTuple):
    singles: Array  # Places among the categories.
    by_value: Array  # Values x statistics.
    pairs: Array  # Two places each.
    by_pair: Array  # Pairs x hashed slots x statistics.

    def look_up(self, values: Array) -> list[Array]:
        """Return a block of statistics for each of the singles, and then for each of the pairs."""
        blocks = [self.by_value[values[:, place]] for place in self.singles]
        for pair, table in zip(self.pairs, self.by_pair, strict=True):
            blocks.append(table[pair_slots(values, pair, len(table))])
        return blocks


class Sample(NamedTuple):
    """The training rows."""

    values: Array  # Rows x categories.
    targets: Array  # Rows x targets.
    weights: Array
    folds: Array


class _Encoded(NamedTuple):
    rows: Array  # Each training row's statistics.
    keys: Array  # The keys that the rows have,
    statistics: Array  # and those of each key, for new rows.


def pair_stride(size: int) -> int:
    return int(size * _GOLDEN_RATIO)


def pair_slots(values: Array, pair: Array, size: int) -> Array:
    """Hash two categories' values into a table of this size."""
    return np.asarray((values[:, pair[0]].astype(np.int64) * pair_stride(size) + values[:, pair[1]]) % size)


def choose_statistics(encoding: Encoding, sample: Sample) -> TargetStatistics:
    """Choose the categories and the pairs whose statistics tell something, and return tables of zeros for them."""
    targets = _standard_targets(sample)
    width = targets.shape[1] + 1
    many_valued = np.flatnonzero(encoding.has_many_values)
    blocks = {place: _encode(sample.values[:, place], targets, sample).rows for place in many_valued}
    singles = [place for place, block in blocks.items() if _agreement(block, targets) > _MIN_AGREEMENT]

    # A pair must foretell what a linear model of the single columns' statistics gets wrong.
    size = min(_PAIR_SLOTS_PER_ROW * len(targets), _MAX_PAIR_SLOTS, _MAX_PAIR_CELLS // width)
    agreements = {}
    if len(many_valued) > 1:
        known = np.column_stack([*(blocks[place] for place in singles), np.ones(len(targets))])
        errors = targets - known @ np.linalg.lstsq(known.T @ known, known.T @ targets)[0]
        for pair in combinations(many_valued[:_MAX_PAIRED_COLUMNS], 2):
            keys = pair_slots(sample.values, np.array(pair), size)
            agreements[pair] = _agreement(_encode(keys, errors, sample).rows, errors)
    best = sorted(agreements, key=agreements.__getitem__, reverse=True)[:_MAX_PAIRS]
    pairs = [pair for pair in best if agreements[pair] > _MIN_PAIR_AGREEMENT]
    return TargetStatistics(
        singles=np.array(singles, np.int64),
        by_value=np.zeros((len(encoding.slots), width), np.float32),
        pairs=np.array(pairs, np.int64).reshape(-1, 2),
        by_pair=np.zeros((len(pairs), size, width), np.float32),
    )


def fill_statistics(chosen: TargetStatistics, sample: Sample) -> tuple[TargetStatistics, list[Array]]:
    """Return the tables with each value that the sample has filled in, and the sample's own blocks of statistics."""
    targets = _standard_targets(sample)
    by_value = chosen.by_value.copy()
    by_pair = chosen.by_pair.copy()
    blocks = []
    for place in chosen.singles:
        encoded = _encode(sample.values[:, place], targets, sample)
        by_value[encoded.keys] = encoded.statistics
        blocks.append(encoded.rows)
    for pair, table in zip(chosen.pairs, by_pair, strict=True):
        encoded = _encode(pair_slots(sample.values, pair, len(table)), targets, sample)
        table[encoded.keys] = encoded.statistics
        blocks.append(encoded.rows)
    return chosen._replace(by_value=by_value, by_pair=by_pair), blocks


def _standard_targets(sample: Sample) -> Array:
    centred = sample.targets - np.average(sample.targets, axis=0, weights=sample.weights)
    return np.asarray(centred / np.maximum(sample.targets.std(axis=0), 1e-9))


def _encode(keys: Array, targets: Array, sample: Sample) -> _Encoded:
    distinct, places = np.unique(keys, return_inverse=True)
    cells = places * FOLDS + sample.folds
    columns = [np.bincount(cells, sample.weights * target, len(distinct) * FOLDS) for target in [*targets.T, 1]]
    sums = np.stack(columns, axis=-1).reshape(len(distinct), FOLDS, -1)  # The last of them is the count.
    totals = sums.sum(axis=1)
    own = _mean_and_count(totals[places] - sums[places, sample.folds])
    deviations = np.maximum(own.std(axis=0), [_MIN_DEVIATION] * targets.shape[1] + [1])
    # New rows get every fold, scaled down to as many rows as the network has seen statistics of.
    whole = _mean_and_count(totals * (1 - 1 / FOLDS))
    return _Encoded((own / deviations).astype(np.float32), distinct, whole / deviations)


def _mean_and_count(sums: Array) -> Array:
    counts = np.maximum(sums[:, -1:], 0)
    return np.hstack([sums[:, :-1] / (counts + _PRIOR_ROWS), np.log1p(counts)])


def _agreement(block: Array, targets: Array) -> float:
    """Return by how many standard errors rows' mean targets agree with their own."""
    products = (block[:, :-1] * targets).sum(axis=1)
    return float(products.sum() / np.sqrt(np.square(products).sum() + 1e-9))
