"""Reads the target column: the task, the classes and each row's label."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from app.errors import InputError, show, show_all
from app.inference.cells import category_key, parse_number
from app.inference.session import Array
from app.store.manifest import Label, Task
from training.tables.text import Levels
from training.tables.values import ValueReader

MOST_CLASSES = 1000
_MOST_NUMBERED_CLASSES = 20
_POSITIVE = ("1", "true", "yes", "y", "t")


@dataclass(frozen=True)
class Target:
    name: str
    task: Task
    classes: list[Label] | None
    labels: Array  # float64: the value, or an index into `classes`. NaN where a row has no label.


def read_target(name: str, column: Any, reader: ValueReader, task: Task | None, positive: str | None) -> Target:
    numbers = reader.parse("number", name, column)
    strays = reader.strays(numbers)
    distinct = np.unique(numbers.values[~np.isnan(numbers.values)])
    if task is None and len(distinct) > 2 and len(distinct) > len(strays):
        few = len(distinct) <= min(_MOST_NUMBERED_CLASSES, len(column) / 5) and (distinct == np.floor(distinct)).all()
        task = None if few else "regression"
    if task == "regression":
        labels = reader.values("number", name, column)
        _check_variety(name, distinct.tolist())
        return Target(name, task, None, labels)

    if strays:
        levels = Levels.of(column)
        kept = [index for index, key in enumerate(levels.keys) if key not in reader.user_missing]
        classes: list[Label] = [levels.names[index] for index in kept]
        classes = [label == "true" for label in classes] if pa.types.is_boolean(column.type) else classes
    else:
        classes = [int(value) if value.is_integer() else value for value in distinct.tolist()]
    _check_variety(name, classes)
    if len(classes) > MOST_CLASSES or len(classes) > max(2, len(column) / 2):
        raise InputError(
            f"the target {show(name)} has {len(classes):,} classes in {len(column):,} rows: too many to learn"
        )
    if task == "binary" and len(classes) > 2:
        raise InputError(f"a binary target has two classes, and {show(name)} has {len(classes)}: {show_all(classes)}")
    labels = labels_in(classes, name, column, reader)
    if len(classes) == 2 and task != "multiclass":
        if _positive(name, classes, labels, positive) == 0:
            classes, labels = classes[::-1], 1 - labels
        return Target(name, "binary", classes, labels)
    return Target(name, "multiclass", classes, labels)


def labels_in(classes: list[Label] | None, name: str, column: Any, reader: ValueReader, first_row: int = 1) -> Array:
    """Labels by a model's own classes: NaN for a gap, and -1 for a class that it does not have."""
    if classes is None:
        return reader.values("number", name, column, first_row)
    levels = Levels.of(column)
    keys = levels.keys
    if all(type(label) in (int, float) for label in classes):  # The file may write 1 as "1,0".
        numbers = reader.parse("number", name, pa.chunked_array([levels.names], pa.string())).values.tolist()
        keys = [
            category_key(n) if n == n else "" if key in reader.missing else key
            for key, n in zip(keys, numbers, strict=True)
        ]
    codes = {category_key(label): float(index) for index, label in enumerate(classes)}
    return levels.mapped([codes.get(key, np.nan if not key or key in reader.user_missing else -1) for key in keys])


def _check_variety(name: str, values: list[Any]) -> None:
    if not values:
        raise InputError(f"the target {show(name)} is empty: no row has a label")
    if len(values) == 1:
        raise InputError(
            f"the target {show(name)} has only one class or value, {show(values[0])}: there is nothing to learn"
        )


def _positive(name: str, classes: list[Label], labels: Array, wanted: str | None) -> int:
    keys = [category_key(label) for label in classes]
    if wanted is not None:
        key = category_key(wanted if isinstance(classes[0], str) or parse_number(wanted) is None else float(wanted))
        if key not in keys:
            raise InputError(f"--positive {show(wanted)} is not a class of {show(name)}: it has {show_all(classes)}")
        return keys.index(key)
    rarer = int(np.nanmean(labels) <= 0.5)
    return next((keys.index(key) for key in _POSITIVE if key in keys), rarer)
