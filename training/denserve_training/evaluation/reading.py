"""Tells the user how a training table was read."""

import numpy as np

from denserve_serving.errors import plural, show_all
from denserve_serving.store.manifest import Feature
from denserve_training.data.dataset import Dataset
from denserve_training.data.table import Table, describe_target

_MAX_NAME_WIDTH = 30
_CATEGORIES_SHOWN = 3


def describe_columns(table: Table, data: Dataset) -> list[tuple[str, str]]:
    """Pair each column's name with how it was read: the target, then the features, then those left out."""
    columns = [(table.target.name, describe_target(table.target))]
    for reading, feature in zip(table.features, data.features, strict=True):
        columns.append((feature.name, _describe_feature(feature, reading.note)))
    for reading in table.left_out:
        columns.append((reading.name, f"left out: {reading.note}"))
    return columns


def describe_reading(table: Table, data: Dataset) -> list[str]:
    """Return lines about the file, its columns and its rows."""
    columns = describe_columns(table, data)
    width = min(_MAX_NAME_WIDTH, max(len(name) for name, _ in columns))
    lines = list(table.notes)
    for name, text in columns:
        lines.append(f"  {name.ljust(width)}  {text}")
    unlabelled = int(np.isnan(table.target.labels).sum()) - table.target.wild_rows
    if unlabelled:
        lines.append(f"Left out {plural(unlabelled, 'row')} with no label.")
    rows = len(data.rows)
    weights = table.weights[~np.isnan(table.target.labels)]
    if weightless := int(np.count_nonzero(weights == 0)):
        lines.append(f"Left out {plural(weightless, 'row')} with a weight of 0.")
    if older := len(weights) - weightless - rows:
        lines.append(f"Left out {plural(older, 'row')} from before the --window of {table.spec.window}.")
    if data.rule.reason is not None:
        lines.append(data.rule.reason)
    judged = f"{len(data.held_out):,} are held out to judge it"
    if len(data.folds) > 1:
        judged += f", by cross-validation in {len(data.folds)} folds"
    lines.append(f"{plural(rows, 'row')}: {judged}, and it then learns from them all.")
    return lines


def _describe_feature(feature: Feature, note: str | None) -> str:
    parts: list[str] = [feature.kind]
    if feature.categories is not None:
        parts.append(f"{len(feature.categories):,} of them: {show_all(feature.categories, _CATEGORIES_SHOWN)}")
    summary = feature.summary
    if summary is not None:
        if summary.missing:
            parts.append(f"{summary.missing:.1%} missing")
        elif summary.minimum == summary.maximum:
            parts.append("constant, so it has no effect")
    if note:
        parts.append(note)
    return ", ".join(parts)
