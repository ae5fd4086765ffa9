"""Quick models of binned columns, for questions about a table that come before any network is fitted."""

import numpy as np

from denserve_serving.runtime.session import Array

_MAX_BINS = 100
_ROWS_PER_BIN = 20
_MAX_SPIKES = 5
_MIN_SPIKE_ROWS = 4
_MAX_CLASSES = 20
_BACKFITTING_ROUNDS = 3
_BACKFITTING_SHRINKAGE = 10
_STRENGTH_SHRINKAGE = 0.5


def bin_column(values: Array, is_category: bool, max_bins: int = _MAX_BINS) -> Array:
    """Number each value's bin: its category, or its quantile. Missing values and very common ones have their own."""
    distinct, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    count = max(2, min(max_bins, len(values) // _ROWS_PER_BIN))
    if is_category or len(distinct) <= count:
        return inverse
    bins = (counts.cumsum() - 1) * count // len(values)
    spikes = np.argsort(-counts, kind="stable")[:_MAX_SPIKES]
    spikes = spikes[counts[spikes] >= _MIN_SPIKE_ROWS]
    bins[spikes] = count + np.arange(len(spikes))
    bins[np.isnan(distinct)] = count + _MAX_SPIKES
    return np.asarray(bins[inverse])


def centred_targets(labels: Array, has_classes: bool) -> Array:
    """Return labels as columns with a mean of zero: the value, or an indicator for each of the commonest classes."""
    targets = labels[:, None]
    if has_classes:
        classes, counts = np.unique(labels, return_counts=True)
        commonest = classes[np.argsort(-counts, kind="stable")[:_MAX_CLASSES]]
        if len(classes) == 2:  # One says as much as both.
            commonest = commonest[:1]
        targets = targets == commonest
    return np.asarray(targets - targets.mean(axis=0))


def explained_share(bins: Array, targets: Array, is_first_half: Array) -> float:
    """Return the share of the targets' variance that a column's bins explain, each half of the rows by the other."""
    unexplained = 0.0
    for half in (is_first_half, ~is_first_half):
        means = _bin_means(bins[half], targets[half], bins.max() + 1, _STRENGTH_SHRINKAGE)
        unexplained += float(((targets[~half] - means[bins[~half]]) ** 2).sum())
    total = float((targets**2).sum())
    if not total:
        return 0.0
    return max(0.0, 1 - unexplained / total)


def additive_errors(columns: list[Array], targets: Array) -> Array:
    """Fit a sum of one effect for each column's bin, by backfitting, and return what it leaves of the targets."""
    errors = targets.copy()
    effects = [np.zeros((bins.max() + 1, targets.shape[1])) for bins in columns]
    for _ in range(_BACKFITTING_ROUNDS):
        for index, bins in enumerate(columns):
            errors += effects[index][bins]
            effects[index] = _bin_means(bins, errors, len(effects[index]), _BACKFITTING_SHRINKAGE)
            errors -= effects[index][bins]
    return errors


def _bin_means(bins: Array, targets: Array, count: int, shrinkage: float) -> Array:
    """Average each bin's targets, as if it had `shrinkage` more rows of zeros."""
    sums = np.column_stack([np.bincount(bins, target, count) for target in targets.T])
    return np.asarray(sums / (np.bincount(bins, minlength=count) + shrinkage)[:, None])
