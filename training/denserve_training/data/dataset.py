"""A table as training takes it: encoded rows and their folds, in an order that the file's own does not affect."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from denserve_serving.errors import InputError, plural, show
from denserve_serving.inference import calendar
from denserve_serving.inference.cells import category_key, normalize_text
from denserve_serving.inference.dates import PER_SECOND
from denserve_serving.inference.encoder import Encoder, Warnings
from denserve_serving.inference.plain_columns import DistinctCells, PlainColumn
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Feature, Holdout, Label, Summary, Task
from denserve_training.data import holdout, split
from denserve_training.data.clocks import SERVED, YEAR_SECONDS
from denserve_training.data.columns import Reading
from denserve_training.data.holdout import Fold, RowKeys
from denserve_training.data.table import Table
from denserve_training.data.target import Target
from denserve_training.tables.text import Levels

MIN_ROWS = 10
_SPREAD_ROWS = 40
_SPREAD_QUANTILE = 0.95
MAX_CATEGORIES = 200_000
_LARGEST = float(np.finfo(np.float32).max)
_TIME_BLOCKS = 12


@dataclass(frozen=True)
class Dataset:
    """The rows are in the order of their groups' hashes, so the first few are a fair sample of whole groups."""

    features: list[Feature]
    unused: frozenset[int]  # Columns of the graph's input that the network must not see.
    task: Task
    classes: list[Label] | None
    rows: Array
    labels: Array
    weights: Array  # Above zero, with a mean of 1.
    keys: RowKeys
    groups: Array
    rule: Holdout
    folds: list[Fold]
    data_hash: str
    order: Array  # Each row's index in the table.

    @cached_property
    def held_out(self) -> Array:
        """The indices of the rows that any fold holds out, in order."""
        return np.sort(np.concatenate([fold.held_out for fold in self.folds]))

    @cached_property
    def rows_repeat(self) -> bool:
        """Whether most rows have the same features as another."""
        return self.rule.rule != holdout.BY_ID and len(self.groups) >= 2 * len(np.unique(self.groups))

    @property
    def times(self) -> Array | None:
        """Each row's time, if the split is by time."""
        if self.rule.time is None:
            return None
        return self.keys.times[self.rule.time.column]

    def clusters(self, rows: Array) -> Array:
        """Give these rows numbers, so that those with different numbers are independent: by group, or by period."""
        if self.rule.rule != holdout.BY_TIME or self.times is None:
            return self.groups[rows]
        ranks = np.argsort(np.argsort(self.times[rows], kind="stable"))
        return np.asarray(ranks * _TIME_BLOCKS // max(1, len(rows)))


def make_dataset(
    table: Table, earlier: Holdout | None = None, fixed: list[Feature] | None = None, served_since: float | None = None
) -> Dataset:
    """Split and encode a table.

    `earlier` is another version's split, which is kept where it applies. `fixed` features are those of a model to start
    from, and keep their encoding. With `served_since`, only rows that were served from then on are used.
    """
    target = table.target
    keys = row_keys(table)
    used = np.flatnonzero(~np.isnan(target.labels))
    _require_rows(used, "with a label")
    used = used[table.weights[used] > 0]
    _require_rows(used, "with a label and a weight above 0")
    _check_fits_float32(target.name, target.labels, used)
    for reading in table.features:
        _check_fits_float32(reading.name, reading.values, used)
    clock, time_reason = split.choose_clock(table, keys, used, earlier)
    if served_since is not None:
        used = used[table.clocks[SERVED].times[used] >= served_since]
    elif clock is not None and table.served is None and (seconds := table.spec.window_seconds) is not None:
        used = split.within_window(clock, used, seconds)
        latest = clock.show(np.max(clock.times[used], initial=0))
        _require_rows(used, f"within --window {table.spec.window} of the latest {show(clock.name)}, {latest}")
    keys = keys.take(used)
    rule = split.choose_holdout(table, keys, used, clock, earlier)
    rule = rule.model_copy(update={"reason": split.explain_holdout(rule, table, time_reason)})

    groups = holdout.group_hashes(rule, keys)
    hashed = [groups, keys.features, keys.labels]
    if clock is not None:
        hashed.append(np.nan_to_num(keys.times[clock.name]).view(np.uint64))
    if table.spec.weight is not None:
        hashed.append(table.weights[used].view(np.uint64))
    ranks = np.lexsort(hashed[::-1])
    order = used[ranks]
    keys = keys.take(ranks)
    labels = target.labels[order]
    folds = holdout.split_rows(rule, keys)
    _check_folds(folds, labels, target.name)

    features = fixed or [_feature(reading, order) for reading in table.features]
    features = [f.model_copy(update={"notation": r.notation}) for f, r in zip(features, table.features, strict=True)]
    rows = encode_table(table, features, order)
    if fixed is None:
        features = [f.model_copy(update={"summary": _summary(f, rows[:, i])}) for i, f in enumerate(features)]
    return Dataset(
        features=features,
        unused=_unused_columns(table, features, rule),
        task=target.task,
        classes=target.classes,
        rows=rows,
        labels=labels,
        weights=table.weights[order] / table.weights[order].mean(),
        keys=keys,
        groups=groups[ranks],
        rule=rule,
        folds=folds,
        data_hash=hashlib.sha256(np.stack([values[ranks] for values in hashed]).tobytes()).hexdigest(),
        order=order,
    )


def encode_table(table: Table, features: list[Feature], order: Array, warnings: Warnings | None = None) -> Array:
    """Encode the rows at `order` for a model with these features. Warnings count rows in that order."""
    if warnings is None:
        warnings = {}
    pairs = zip(table.features, features, strict=True)
    columns = (_plain_column(reading, feature, order) for reading, feature in pairs)
    return Encoder.for_training(features).encode_columns(columns, len(order), warnings)


def _plain_column(reading: Reading, feature: Feature, order: Array) -> PlainColumn:
    """Return a column's rows at `order`, with durations in the feature's unit."""
    if reading.levels is not None:
        # The code of a missing value, -1, finds the last cell.
        return DistinctCells([*reading.levels.names, None], reading.levels.codes[order])
    if reading.moments is not None:
        return replace(reading.moments, indices=reading.moments.indices[order], fallback_zone=reading.notation.timezone)
    values: Array = np.asarray(reading.data)[order]
    read_unit = reading.notation.duration_unit
    model_unit = feature.known_notation.duration_unit
    if read_unit is not None and model_unit is not None and read_unit != model_unit:
        values = values * (PER_SECOND[model_unit] / PER_SECOND[read_unit])
    return values


def row_keys(table: Table) -> RowKeys:
    features = holdout.hash_rows((reading.name, reading.hashable) for reading in table.features)
    labels = holdout.hash_rows([("", _labels_to_hash(table.target))])
    ids = {}
    if table.entity is not None:
        ids[normalize_text(table.entity.name)] = holdout.id_hashes(table.entity.ids, features)
    return RowKeys(features, labels, ids, {name: clock.times for name, clock in table.clocks.items()})


def _unused_columns(table: Table, features: list[Feature], rule: Holdout) -> frozenset[int]:
    """Return any id that is a feature and, in a split by time, the month until it has come round again.

    Until then a month says only when a row happened, and the network would learn that period's luck from it.
    """
    unused = {index for index, reading in enumerate(table.features) if reading.is_unused}
    for place, index in enumerate(calendar.date_columns(features)):
        summary = features[index].summary
        if rule.time is None or rule.time.column not in (features[index].name, SERVED) or summary is None:
            continue
        end = summary.maximum if rule.time.column == SERVED else rule.time.cutoff
        if end - summary.minimum < YEAR_SECONDS:
            unused.add(len(features) + place * len(calendar.PARTS) + calendar.PARTS.index("month"))
    return frozenset(unused)


def _require_rows(rows: Array, which: str) -> None:
    if len(rows) < MIN_ROWS:
        raise InputError(f"too few rows: {plural(len(rows), 'row')} {which}, and training needs {MIN_ROWS}")


def _check_folds(folds: list[Fold], labels: Array, target: str) -> None:
    learned = [labels[fold.learning] for fold in folds]
    if not all(map(len, learned)) or all(some.min() == some.max() for some in learned):
        held = len(labels) - min(map(len, learned))
        raise InputError(f"too few rows: with {held} held out, the target {show(target)} has only one value left")


def _check_fits_float32(name: str, values: Array, rows: Array) -> None:
    too_large = rows[np.abs(values[rows]) > _LARGEST]
    if len(too_large):
        at = too_large[0]
        raise InputError(f"row {at + 1}: column {show(name)} has {values[at]:g}, too large for float32")


def _labels_to_hash(target: Target) -> Array | Levels:
    if target.classes is None:
        return target.labels
    keys = [category_key(label, target.notation.as_written) for label in target.classes]
    return Levels(keys, keys, np.nan_to_num(target.labels, nan=-1).astype(np.int32))


def _feature(reading: Reading, rows: Array) -> Feature:
    if not isinstance(reading.data, Levels):
        return Feature(name=reading.name, kind=reading.kind or "number")
    counts = reading.data.counts(rows)
    common = sorted(code for code in np.argsort(-counts, kind="stable")[:MAX_CATEGORIES] if counts[code])
    return Feature(name=reading.name, kind="category", categories=[reading.data.names[code] for code in common])


def summarise(values: Array) -> Summary:
    present = values[~np.isnan(values)]
    missing = 1 - len(present) / len(values)
    if not len(present):
        present = np.zeros(1)
    deviation = float(present.std())
    median = float(np.median(present))
    typical = median
    if deviation:  # Rounded to three digits of the deviation.
        typical = round(median, 2 - math.floor(math.log10(deviation)))
    distances = np.abs(present[present != median] - median)
    spread = None
    if len(distances) >= _SPREAD_ROWS:
        spread = float(np.quantile(distances, _SPREAD_QUANTILE))
    return Summary(
        minimum=present.min(),
        maximum=present.max(),
        mean=present.mean(),
        deviation=deviation,
        typical=typical,
        missing=missing,
        spread=spread,
    )


def _summary(feature: Feature, values: Array) -> Summary:
    summary = summarise(values)
    if feature.kind in ("number", "date"):
        return summary
    commonest = np.bincount(values[values >= 0].astype(np.int64), minlength=1).argmax()
    return summary.model_copy(update={"typical": float(commonest)})
