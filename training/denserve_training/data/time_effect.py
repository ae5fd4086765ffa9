"""Finds out whether time matters: whether rows that are neighbours in time predict each other's errors.

The errors are those of an additive model, which cannot memorise a period as a network can.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from denserve_serving.inference import calendar
from denserve_serving.runtime.session import Array
from denserve_training.data.binned import additive_errors, bin_column, centred_targets
from denserve_training.data.clocks import YEAR_SECONDS, Clock
from denserve_training.data.columns import Reading
from denserve_training.data.holdout import RowKeys, copy_hashes
from denserve_training.data.table import Table
from denserve_training.data.target import Target

_MIN_ROWS = 60
_FEW_ENTITIES = 300
_MAX_ROWS = 100_000
_MAX_CELLS = 3_000_000
_MAX_MISSING_SHARE = 0.1
_MAX_TARGETS = 3
_BINS = 24
_MIN_STRETCH_ROWS = 30
_MAX_SLOPES = 10
_SHORT_RUN_ROWS = (2, 8)
_LONG_RUN_COUNTS = (100, 20, 4)
_CLIP_DEVIATIONS = 4
_MIN_CORRELATION = 0.02
_MIN_UNSURE_CORRELATION = 0.1
_MIN_STANDARD_ERRORS = 4.0  # Luck gives this once in 30,000 tries, and a table gets a few dozen.


class TimeEffect(NamedTuple):
    clock: Clock
    correlation: float  # Between the errors of neighbours.


def find_time_effect(table: Table, keys: RowKeys, labelled: Array) -> TimeEffect | None:
    """Return the clock in which time matters most, if it does in any."""
    found = []
    for clock in table.clocks.values():
        rows = _independent_rows(keys, labelled, clock)[: min(_MAX_ROWS, _MAX_CELLS // len(table.features))]
        timed = rows[~np.isnan(clock.times[rows])]
        if len(timed) < max(_MIN_ROWS, (1 - _MAX_MISSING_SHARE) * len(rows)):
            continue
        in_order = timed[np.argsort(clock.times[timed], kind="stable")]
        if clock.times[in_order[0]] == clock.times[in_order[-1]]:
            continue
        correlation = _neighbour_correlation(clock, table.features, table.target, in_order)
        if correlation >= (_MIN_CORRELATION if clock.is_sure else _MIN_UNSURE_CORRELATION):
            found.append(TimeEffect(clock, correlation))
    return max(found, key=lambda effect: (effect.clock.is_sure, effect.correlation), default=None)


def _independent_rows(keys: RowKeys, rows: Array, clock: Clock) -> Array:
    """Shuffle rows, and keep one of each row's copies, and of each entity's rows. Those would share errors anyway.

    Where entities are too few for that, each keeps a row for each time.
    """
    groups = keys.features + keys.labels
    shuffled = rows[np.argsort(copy_hashes(groups[rows]))]
    for ids in keys.ids.values():
        groups = ids
        if len(np.unique(ids)) < _FEW_ENTITIES:
            groups = ids + np.nan_to_num(clock.times).view(np.uint64)
    return np.asarray(shuffled[np.sort(np.unique(groups[shuffled], return_index=True)[1])])


def _neighbour_correlation(clock: Clock, features: Sequence[Reading], target: Target, rows: Array) -> float:
    """Return the highest correlation that luck cannot explain, over runs of neighbours of several lengths."""
    # The clock's own columns, and other dates, would stand in for time, and hide it from the errors.
    known = [f for f in features if f.kind != "date" and f.name not in (clock.name, *clock.name.split(", "))]
    columns = [bin_column(feature.values[rows], feature.kind == "category", _BINS) for feature in known]
    columns += _repeating_parts(clock, clock.times[rows])
    targets = centred_targets(target.labels[rows], target.classes is not None)[:, :_MAX_TARGETS]
    errors = additive_errors(columns, targets)
    if not clock.is_sure:  # A smooth effect, as that of age, is then no sign of time.
        errors = _less_smooth_effect(errors, clock.times[rows])

    long_runs = [len(rows) // count for count in _LONG_RUN_COUNTS if len(rows) // count > max(_SHORT_RUN_ROWS)]
    found = [_run_correlation(error, size) for error in errors.T for size in (*_SHORT_RUN_ROWS, *long_runs)]
    if clock.is_sure:
        # Where a feature's effect changes with time, it is the error times that feature that neighbours share.
        numbers = [_standard(feature.values[rows]) for feature in known if feature.kind != "category"]
        products = [errors[:, 0] * values for values in numbers]
        products.sort(key=lambda product: -_run_correlation(product, long_runs[-1]))
        found += [_run_correlation(product, size) for product in products[:_MAX_SLOPES] for size in long_runs]
    return max(found)


def _less_smooth_effect(errors: Array, times: Array) -> Array:
    """Take a straight line out of each of a few stretches of the errors, which are in order of time."""
    pieces = []
    for places in np.array_split(np.arange(len(times)), min(_BINS, len(times) // _MIN_STRETCH_ROWS)):
        line = np.column_stack([np.ones(len(places)), times[places] - times[places].mean()])
        line[:, 1] /= np.abs(line[:, 1]).max() or 1
        pieces.append(errors[places] - line @ np.linalg.lstsq(line, errors[places])[0])
    return np.concatenate(pieces)


def _repeating_parts(clock: Clock, times: Array) -> list[Array]:
    """Bin the parts of a date that come round again within the table, and so can be learned."""
    if not clock.is_date:
        return []
    _, month, _, weekday, hour = calendar.with_calendar(times[:, None], [0]).T
    periods = [(np.floor(hour), YEAR_SECONDS / 365), (weekday, YEAR_SECONDS / 52), (month, YEAR_SECONDS)]
    span = times[-1] - times[0]
    distinct = len(np.unique(times))
    parts = [bin_column(part, True) for part, period in periods if span > 1.9 * period]
    return [part for part in parts if distinct > 1.9 * (part.max() + 1)]


def _run_correlation(values: Array, size: int) -> float:
    """Return the intraclass correlation in consecutive runs of this size, or 0 if luck could give as much."""
    count = len(values) // size
    runs = _standard(values)[: count * size].reshape(count, size)
    within = runs.var(axis=1, ddof=1).mean()
    between = size * runs.mean(axis=1).var(ddof=1)
    if between <= within:
        return 0.0
    # The cube root of a mean square is nearly normal (Wilson and Hilferty, 1931).
    variance = 2 / (9 * (count - 1)) * (1 - 1 / size)
    if (between / runs.var(ddof=1)) ** (1 / 3) - (1 - variance) < _MIN_STANDARD_ERRORS * variance**0.5:
        return 0.0
    return float((between - within) / (between + (size - 1) * within))


def _standard(values: Array) -> Array:
    """Scale to a deviation of 1, with missing values at 0, and pull in those so far out that they would rule a run."""
    present = values[~np.isnan(values)]
    if not len(present) or not present.std():
        return np.zeros(len(values))
    scaled = np.nan_to_num((values - present.mean()) / present.std())
    return np.asarray(scaled.clip(-_CLIP_DEVIATIONS, _CLIP_DEVIATIONS))
