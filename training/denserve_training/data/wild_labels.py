"""Finds labels that lie so far beyond all the others that they must be mistakes, such as 999999 for "unknown".

What marks one is the gap before it, and not its size. The heavier the other labels' tail, the wider that gap must be.
"""

import numpy as np

from denserve_serving.errors import plural
from denserve_serving.runtime.session import Array

_MIN_OTHERS = 10
_TAIL_ROWS = 30
_MIN_TAIL_INDEX = 0.15
# In a Pareto tail, the logarithm of a gap is this many times the tail index once in 22,000 tables.
_GAP_INDICES = 10
_FEW_ROWS = 5
_FEW_SHARE = 0.002
# More rows than those could be a true cluster of large values, unless they are all nines or are this far out.
_MANY_SHARE = 0.05
_MANY_RATIO = 1000
_ROWS_SHOWN = 5


def find_wild(values: Array) -> Array:
    """Return the indices of the wild values. NaN is no value."""
    present = np.flatnonzero(np.isfinite(values))
    if len(present) <= _MIN_OTHERS:
        return present[:0]
    distances = np.abs(values[present] - np.median(values[present]))
    order = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances)]
    furthest = present[order]
    logs = np.log(distances[order])
    few = max(_FEW_ROWS, _FEW_SHARE * len(present))
    most = min(int(max(few, _MANY_SHARE * len(present))), len(order) - _MIN_OTHERS)
    if most < 1:
        return present[:0]
    gaps = logs[:most] - logs[1 : most + 1]
    for count in np.flatnonzero(gaps > _GAP_INDICES * _MIN_TAIL_INDEX)[::-1] + 1:
        tail = logs[count : count + min(_TAIL_ROWS, max(_MIN_OTHERS, len(order) // 5))]
        tail_index = (tail[:-1] - tail[-1]).mean()  # Hill's estimate.
        gap = gaps[count - 1]
        is_plain = count <= few or gap > np.log(_MANY_RATIO) or _are_nines(values[furthest[:count]])
        if gap > _GAP_INDICES * tail_index and is_plain:
            return np.sort(furthest[:count])
    return present[:0]


def describe_wild(values: Array, wild: Array) -> str:
    """Name wild labels and their rows, as the object of a sentence."""
    others = np.delete(values, wild)
    listed = ", ".join(f"{values[index]:.10g} in row {index + 1}" for index in wild[:_ROWS_SHOWN])
    if len(wild) > _ROWS_SHOWN:
        listed += f" and {len(wild) - _ROWS_SHOWN:,} more"
    bounds = f"{np.nanmin(others):.6g} to {np.nanmax(others):.6g}"
    return f"{plural(len(wild), 'row')} with a wild label ({listed}), far from all the others, which run from {bounds}"


def _are_nines(values: Array) -> bool:
    return all(not f"{value:.10g}".strip("-.9") for value in np.unique(values))
