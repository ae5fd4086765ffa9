"""Reads a file as one model's rows, batch by batch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from denserve_serving.errors import show
from denserve_serving.inference.encoder import Warnings
from denserve_serving.inference.model import Model
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Feature
from denserve_training.data.target import TargetReader
from denserve_training.data.weights import read_weights
from denserve_training.evaluation.model_columns import find_columns
from denserve_training.tables.options import FileOptions
from denserve_training.tables.reader import TableSource
from denserve_training.tables.values import ValueReader


@dataclass(frozen=True)
class Batch:
    table: pa.Table
    rows: Array
    labels: Array | None  # NaN for a row with no label, and -1 for a class that the model does not have.
    weights: Array  # All 1, unless the model was trained with a weight and the file has it.
    first_row: int
    plain: set[int]  # Columns whose cells are all plain numbers.


class ModelFile:
    def __init__(
        self,
        source: TableSource,
        options: FileOptions,
        model: Model,
        target: str | None,
        missing: list[str],
        like: Model | None = None,
    ) -> None:
        """`target` names the labels, if not as in training.

        `like` is a newer version that this one is compared with. The file is then read as that one's training read its
        own, but each version keeps its clock and its units.
        """
        self._model = model
        manifest = (like or model).manifest
        if like is not None:
            options = replace(options, timezone=None)  # It was given for training, and is in the record by now.
        columns = find_columns(source, options, like or model, target)
        self.file = columns.file
        self.names = columns.names
        self.warnings: Warnings = {}
        self._features = columns.features
        self._target = columns.target
        features = map(_read_like, model.manifest.features, manifest.features, strict=True)
        known = dict(zip(columns.features, features, strict=True))
        labels = manifest.target_feature
        self._labels_as_written = labels is not None and labels.known_notation.as_written
        if columns.target is not None and labels is not None:
            known[columns.target] = labels
        self._weight_name = manifest.weight_column
        self._weight = None
        if self._weight_name is not None:
            self._weight = self.file.find(self._weight_name)
        self._reader = ValueReader(self.file, missing, known, manifest.training)

    @property
    def notes(self) -> list[str]:
        """What was skipped or assumed in the file. Complete once `batches` has run to its end."""
        notes = self._reader.notes()
        if self._target is not None and self._weight_name is not None and self._weight is None:
            notes.append(f"There is no column {show(self._weight_name)}, so the scores give every row the same weight.")
        return notes

    def batches(self) -> Iterator[Batch]:
        reader = self._reader
        encoder = self._model.encoder
        kinds = [feature.kind for feature in self._model.manifest.features]
        first_row = 1
        for table in self.file.batches():
            columns = (
                reader.plain_column(kind, at, table.column(at), first_row)
                for kind, at in zip(kinds, self._features, strict=True)
            )
            rows = encoder.encode_columns(columns, table.num_rows, self.warnings, first_row)
            labels = None
            weights = np.ones(table.num_rows)
            if self._target is not None:
                target = TargetReader(reader, self._target, table.column(self._target), self._labels_as_written)
                labels = target.labels_in(self._model.manifest.classes, first_row)
                if self._weight is not None:
                    weights = read_weights(reader, self._weight, table.column(self._weight), labels, first_row)
            plain = reader.numbers.plain.intersection(self._features)
            yield Batch(table, rows, labels, weights, first_row, plain)
            first_row += table.num_rows


def _read_like(own: Feature, newer: Feature) -> Feature:
    """Return a feature whose cells are spelt as `newer` recorded, and whose values mean what they did for `own`."""
    if newer is own or newer.notation is None:
        return own
    notation = own.known_notation
    kept = {"timezone": notation.timezone or newer.notation.timezone, "has_times": notation.has_times}
    if notation.duration_unit is not None:
        kept["duration_unit"] = notation.duration_unit
    return own.model_copy(update={"notation": newer.notation.model_copy(update=kept)})
