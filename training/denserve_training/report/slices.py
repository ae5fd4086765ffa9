"""Cuts held-out rows into slices by one feature at a time, to say where answers are high, and where they go wrong."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from denserve_serving.errors import show
from denserve_serving.inference.dates import format_date
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Feature
from denserve_training.data.clocks import DAY_SECONDS
from denserve_training.evaluation.intervals import mean_of

_MIN_ROWS = 20
_MAX_CATEGORIES = 12
_MAX_WEAK_SPOTS = 5
# Many slices are tried, so one must stand well out.
_STANDARD_ERRORS = 3
_MIN_RATIO = 1.25


@dataclass(frozen=True)
class Slice:
    feature: str
    condition: str  # It follows the feature's name: "is under 30".
    rows: int
    mean: float  # Of whatever was measured.
    others_mean: float


def extremes(feature: Feature, values: Array, answers: Array) -> tuple[Slice, Slice] | None:
    """Return the slices with the highest and the lowest mean answer."""
    slices = [_measure(feature, condition, is_in, answers) for condition, is_in in _cut(feature, values)]
    if len(slices) < 2:
        return None
    slices.sort(key=lambda each: each.mean)
    return slices[-1], slices[0]


def weak_spots(features: list[Feature], rows: Array, errors: Array, clusters: Array) -> list[Slice]:
    """Return the slices whose errors are clearly larger than the other rows', at most one for each feature."""
    found = []
    for feature, values in zip(features, rows.T, strict=True):
        weak = []
        for condition, is_in in _cut(feature, values):
            piece = _measure(feature, condition, is_in, errors)
            if piece.mean > _MIN_RATIO * piece.others_mean:
                luck = math.hypot(*(mean_of(errors[side], clusters[side]).error for side in (is_in, ~is_in)))
                if piece.mean - piece.others_mean > _STANDARD_ERRORS * luck:
                    weak.append(piece)
        if weak:
            found.append(max(weak, key=lambda each: each.mean))
    return sorted(found, key=lambda each: -each.mean)[:_MAX_WEAK_SPOTS]


def _measure(feature: Feature, condition: str, is_in: Array, measured: Array) -> Slice:
    means = (float(measured[side].mean()) for side in (is_in, ~is_in))
    return Slice(feature.name, condition, int(is_in.sum()), *means)


def _cut(feature: Feature, values: Array) -> Iterator[tuple[str, Array]]:
    """Yield each slice that is large enough, and leaves enough out."""
    for condition, is_in in (("is missing", np.isnan(values)), *_conditions(feature, values)):
        if _MIN_ROWS <= np.count_nonzero(is_in) <= len(values) - _MIN_ROWS:
            yield condition, is_in


def _conditions(feature: Feature, values: Array) -> Iterator[tuple[str, Array]]:
    present = values[~np.isnan(values)]
    distinct, counts = np.unique(present, return_counts=True)
    if feature.kind in ("category", "boolean"):
        names: Sequence[str | bool] = feature.categories or (False, True)
        for code in distinct[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]]:
            if code >= 0:
                yield f"is {show(names[int(code)])}", values == code
    elif len(distinct) > 1:
        edges = _round_quartiles(present, feature.kind == "date")
        write = format_date if feature.kind == "date" else "{:,.12g}".format
        yield f"is at most {write(edges[0])}", values <= edges[0]
        for low, high in pairwise(edges):
            yield f"is over {write(low)}, up to {write(high)}", (values > low) & (values <= high)
        yield f"is over {write(edges[-1])}", values > edges[-1]


def _round_quartiles(values: Array, is_date: bool) -> list[float]:
    """Return round numbers near the quartiles. Exact ones would give rows' values away."""
    low, *quartiles, high = np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95], method="lower").tolist()
    if is_date:
        return sorted({each // DAY_SECONDS * DAY_SECONDS for each in quartiles})
    decimals = 1 - math.floor(math.log10(high - low or np.ptp(values)))
    return sorted({round(each, decimals) for each in quartiles})
