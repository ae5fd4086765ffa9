"""Sorts values into the bins of a distribution recorded at training. Training and the service share it."""

import numpy as np

from denserve_serving.inference.cells import UNSEEN
from denserve_serving.inference.decisions import Decider
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Distribution

_QUANTILES = np.linspace(0, 1, 11)
_COMMON_CODES = 12
_MISSING_BIN = 0
_UNSEEN_BIN = 1
_RARE_BIN = 2  # Categories that are not among the commonest. For numbers, those below the first edge.
_FIRST_CODE_BIN = 3


def record(values: Array, coded: bool = False, only_missing: bool = False) -> Distribution:
    """Count values by deciles, with a bin below and above them; or by the commonest codes, the rest, and unseen."""
    present = values[~np.isnan(values)].astype(np.float64)
    edges: list[float] = []
    codes: list[int] = []
    if len(present) and not only_missing:
        if coded:
            codes = _commonest(present)
        else:
            edges = _decile_edges(present)
    counts = np.bincount(_sort(edges, codes, values), minlength=len(edges) + len(codes) + _FIRST_CODE_BIN)
    return Distribution(edges=edges, codes=codes, shares=(counts / len(values)).round(6).tolist(), rows=len(values))


def as_in_new_rows(codes: Array) -> Array:
    """Mark the categories that occur once as unseen: their share is that of unseen ones in new rows (Good, 1953)."""
    values, counts = np.unique(codes, return_counts=True)
    return np.where(np.isin(codes, values[counts == 1]), UNSEEN, codes)


def sort_into(bins: Distribution, values: Array) -> Array:
    """Return each value's bin. Bin 0 holds missing values, 1 unseen categories, and 2 the rare ones."""
    return _sort(bins.edges, bins.codes, values)


def stability(trained: Distribution, found: Array) -> tuple[float, float]:
    """Return the population stability index of values' bins, and what two samples of one population would give."""
    shares = np.array(trained.shares)
    # An empty bin counts as what either sample could have missed, since the index takes a logarithm.
    floor = 0.5 / min(len(found), trained.rows)
    then = np.maximum(shares, floor)
    now = np.maximum(np.bincount(found, minlength=len(shares)) / len(found), floor)
    chance = (np.count_nonzero(shares) - 1) * (1 / len(found) + 1 / trained.rows)
    return float(((now - then) * np.log(now / then)).sum()), float(chance)


def output_of(decider: Decider, values: Array) -> Array:
    """Return one number a row: the probability, the value, or the class."""
    if decider.task == "multiclass":
        return decider.picks(values).astype(np.float64)
    return values


def _commonest(codes: Array) -> list[int]:
    counts = np.bincount(codes[codes >= 0].astype(np.int64))
    return list(np.argsort(-counts, kind="stable")[:_COMMON_CODES].tolist())


def _decile_edges(values: Array) -> list[float]:
    deciles = np.unique(np.quantile(values, _QUANTILES, method="lower"))
    # Halfway to the next value, so that no edge is a training row's own, and rounding moves no value across one.
    distinct = np.unique(values)
    margin = max(float(distinct[-1] - distinct[0]) * 1e-3, abs(float(distinct[0])) * 1e-9, 1e-12)
    following = np.append(distinct, distinct[-1] + 2 * margin)[np.searchsorted(distinct, deciles, side="right")]
    return [distinct[0] - margin, *((deciles + following) / 2).tolist()]


def _sort(edges: list[float], codes: list[int], values: Array) -> Array:
    if codes:
        matches = values[:, None] == np.array(codes)
        found = np.where(matches.any(axis=1), matches.argmax(axis=1) + _FIRST_CODE_BIN, _RARE_BIN)
        found = np.where(values < 0, _UNSEEN_BIN, found)
    else:
        found = np.searchsorted(edges, values) + _RARE_BIN
    return np.where(np.isnan(values), _MISSING_BIN, found).astype(np.uint8)
