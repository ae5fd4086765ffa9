"""Reads the target column: the task, the classes and each row's label."""

import shlex
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from denserve_serving.errors import InputError, show, show_all
from denserve_serving.inference.cells import UNSEEN, Categories, category_key, normalize_text
from denserve_serving.inference.numbers import parse_plain
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Label, Notation, Task
from denserve_training.data.columns import has_leading_zeros
from denserve_training.tables.parsed import Parsed
from denserve_training.tables.text import Levels, spellings
from denserve_training.tables.values import ValueReader

MAX_CLASSES = 1000
_MAX_NUMBERED_CLASSES = 20
_MIN_ROWS_PER_NUMBERED_CLASS = 5
_MAX_EXACT_WHOLE = 2**53
_POSITIVE = ("1", "true", "yes", "y", "t")


@dataclass(frozen=True)
class Target:
    name: str
    task: Task
    classes: list[Label] | None
    labels: Array  # float64: the value, or an index into `classes`. NaN where a row has no label.
    notation: Notation
    notes: list[str] = field(default_factory=list)
    wild: str | None = None  # Names the rows whose label is wild. In `labels`, they have none.
    wild_rows: int = 0


@dataclass(frozen=True)
class TargetReader:
    """Reads the labels in one column, or in one batch of it."""

    reader: ValueReader
    at: int
    column: Any
    as_written: bool = False

    @property
    def name(self) -> str:
        return self.reader.file.names[self.at]

    def read(self, task: Task | None, positive: str | None) -> Target:
        """Find the task, unless it is given, and the classes."""
        numbers = self.reader.numbers.read(self.at, self.column)
        distinct = np.unique(numbers.values[~np.isnan(numbers.values)])
        if task == "regression" or (task is None and self._is_quantity(numbers, distinct)):
            labels = self.reader.checked("number", self.at, numbers)
            self._check_variety(distinct.tolist())
            return Target(self.name, "regression", None, labels, numbers.notation)

        classes = self._numbered_classes(numbers) or self._named_classes()
        self._check_variety(classes)
        if len(classes) > MAX_CLASSES or len(classes) > max(2, len(self.column) / 2):
            raise InputError(
                f"the target {show(self.name)} has {len(classes):,} classes in {len(self.column):,} rows: "
                "too many to learn"
            )
        if task == "binary" and len(classes) > 2:
            raise InputError(
                f"a binary target has two classes, and {show(self.name)} has {len(classes)}: {show_all(classes)}"
            )
        labels = self.labels_in(classes)
        notation = Notation(as_written=self.as_written, decimal=numbers.notation.decimal)
        notes = self._notes(labels)
        if len(classes) == 2 and task != "multiclass":
            if self._positive(classes, labels, positive) == 0:
                classes.reverse()
                labels = 1 - labels
            return Target(self.name, "binary", classes, labels, notation, notes)
        if task is None and not numbers.unparsable and (distinct == np.floor(distinct)).all():
            notes.append(
                f"The target's {len(classes)} whole numbers are taken as classes. "
                "If they are counts or amounts, give --task regression."
            )
        return Target(self.name, "multiclass", classes, labels, notation, notes)

    def without(self, rows: Array) -> TargetReader:
        """Return a reader for which these rows have no label."""
        is_kept = np.ones(len(self.column), bool)
        is_kept[rows] = False
        return replace(self, column=pc.if_else(is_kept, self.column, pa.scalar(None, self.column.type)))

    def quantities(self) -> Array:
        """Return the labels that are numbers and not codes, with NaN for the others."""
        if self.as_written or self.at in self.reader.file.categorical or has_leading_zeros(self.column):
            return np.full(len(self.column), np.nan)
        return self.reader.numbers.read(self.at, self.column).values

    def labels_in(self, classes: list[Label] | None, first_row: int = 1) -> Array:
        """Read labels by a model's own classes: NaN where there is none, and -1 for a class that it does not have."""
        if classes is None:
            return self.reader.checked_numbers(self.at, self.column, first_row)
        cells, indices = spellings(self.column)
        labels: list[Label] = list(cells)
        missing = self.reader.user_missing
        if all(type(label) in (int, float) for label in classes):  # The file may write 1 as "1,0".
            missing = set(self.reader.missing)
            numbers = self.reader.numbers.read(self.at, pa.chunked_array([cells], pa.string())).values.tolist()
            for index, number in enumerate(numbers):
                if abs(number) < _MAX_EXACT_WHOLE:
                    labels[index] = number
        categories = Categories(classes, self.as_written)
        codes = np.array([categories.code(label) for label in labels], np.float64)
        codes[(codes == UNSEEN) & np.array([normalize_text(cell) in missing for cell in cells], bool)] = np.nan
        return np.asarray(codes[indices])

    def _is_quantity(self, numbers: Parsed, distinct: Array) -> bool:
        if self.as_written or self.at in self.reader.file.categorical:
            return False
        if len(distinct) <= max(2, len(numbers.unparsable)):
            return False
        if (distinct != np.floor(distinct)).any():
            return True
        if has_leading_zeros(self.column):
            return False
        return len(distinct) > min(_MAX_NUMBERED_CLASSES, len(self.column) / _MIN_ROWS_PER_NUMBERED_CLASS)

    def _numbered_classes(self, numbers: Parsed) -> list[Label]:
        """Return the classes as numbers, or none if that would change how one is written, as it would 007 or 1.10."""
        if numbers.unparsable or numbers.notation.unit or has_leading_zeros(self.column):
            return []
        if self.reader.file.in_memory and pa.types.is_string(self.column.type):
            return []  # Predictions must compare equal to the frame's own labels.
        cells, indices = spellings(self.column)
        values = np.empty(len(cells))
        values[indices] = numbers.values
        classes: set[int | float] = set()
        for cell, value in zip(cells, values.tolist(), strict=True):
            if np.isnan(value):
                if self.as_written and cell.strip():
                    return []
            elif value.is_integer() and abs(value) < _MAX_EXACT_WHOLE:
                classes.add(int(value))
            elif repr(value) == cell.strip().replace(",", "."):
                classes.add(value)
            else:
                return []
        numbers.check_certain()
        return [*sorted(classes)]

    def _named_classes(self) -> list[Label]:
        levels = Levels.of(self.column, self.as_written)
        names = [name for name in levels.names if normalize_text(name) not in self.reader.user_missing]
        if pa.types.is_boolean(self.column.type):
            return [name == "true" for name in names]
        return [*names]

    def _notes(self, labels: Array) -> list[str]:
        option = f"--as-written {shlex.quote(self.name)}"
        cells = spellings(self.column.take(np.flatnonzero(np.isnan(labels)))).cells
        words = [
            cell.strip() for cell in cells if cell.strip() and normalize_text(cell) not in self.reader.user_missing
        ]
        notes = []
        if words:
            notes.append(f"The label {show_all(words, 3)} is read as missing: {option} keeps it as a class.")
        for group in Levels.of(self.column, self.as_written).merged[:3]:
            notes.append(f"The labels {show_all(group, 3)} are read as one class: {option} keeps them apart.")
        return notes

    def _check_variety(self, values: list[Any]) -> None:
        if not values:
            raise InputError(f"the target {show(self.name)} is empty: no row has a label")
        if len(values) == 1:
            raise InputError(
                f"the target {show(self.name)} has only one class or value, {show(values[0])}: "
                "there is nothing to learn"
            )

    def _positive(self, classes: list[Label], labels: Array, wanted: str | None) -> int:
        """Return the index of the class that was named; or of the 1, true or yes; or of the rarer."""
        if wanted is not None:
            label: Label = wanted
            if not isinstance(classes[0], str) and (number := parse_plain(wanted)) is not None:
                label = number
            code = Categories(classes, self.as_written).code(label)
            if not code >= 0:
                raise InputError(
                    f"--positive {show(wanted)} is not a class of {show(self.name)}: it has {show_all(classes)}"
                )
            return int(code)
        keys = [category_key(label) for label in classes]
        for key in _POSITIVE:
            if key in keys:
                return keys.index(key)
        return int(np.nanmean(labels) <= 0.5)
