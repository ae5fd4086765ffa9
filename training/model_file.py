"""Reads a file as one model's rows, batch by batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from app.errors import InputError, plural, show, show_all
from app.inference.encoder import Warnings
from app.inference.model import Model
from app.inference.session import Array
from app.store.manifest import unnamed
from training.tables.options import FileOptions
from training.tables.reader import TableFile
from training.tables.values import ValueReader
from training.target import labels_in


@dataclass(frozen=True)
class Batch:
    table: pa.Table
    rows: Array
    labels: Array | None  # NaN for a row with no label, and -1 for a class that the model does not have.
    first_row: int
    plain: set[int]  # Columns whose cells are all plain numbers.


class ModelFile:
    def __init__(
        self,
        path: Path,
        options: FileOptions,
        model: Model,
        target: str | None,
        missing: list[str],
        like: Model | None = None,
    ) -> None:
        """`target` names the labels, if not as in training. `like` is a version whose columns it is read by."""
        self._model, model = model, like or model
        training = model.manifest.training
        self._missing = [*missing, *(training.gap_words if training else ())]
        self.file = file = TableFile(path, options, model.encoder.names)
        self.names = list(file.names)  # As the output should show them.
        self.warnings: Warnings = {}
        self._target = None if target is None else file.require(target, "the target")
        target = training.target if training else None
        if not file.has_header or (training is None and all(file.find(name) is None for name in model.encoder.names)):
            self._name_by_position(training.columns if training else model.encoder.names, model.encoder.names, target)
        found = {name: file.find(name) for name in model.encoder.names}
        if lacking := [name for name, at in found.items() if at is None]:
            raise InputError(
                f"{path} lacks {show_all(lacking)}, which {show(model.name)} takes: it has {show_all(file.names)}"
            )
        self._columns = [at for at in found.values() if at is not None]
        self._target = file.find(target) if self._target is None and target is not None else self._target

    def batches(self) -> Iterator[Batch]:
        reader, first_row, encoder = None, 1, self._model.encoder
        for table in self.file.batches():
            reader = reader or ValueReader(self.file, table, self._missing)
            columns = np.empty((encoder.width, table.num_rows), encoder.dtype)
            for index, at in enumerate(self._columns):
                columns[index] = reader.encode(encoder.columns[index], table.column(at), self.warnings, first_row)
            labels = None
            if self._target is not None:
                name, column = self.file.names[self._target], table.column(self._target)
                labels = labels_in(self._model.manifest.classes, name, column, reader, first_row)
            plain = {
                at for at, name in zip(self._columns, encoder.names, strict=True) if reader.numbers.was_plain(name)
            }
            yield Batch(table, np.ascontiguousarray(columns.T), labels, first_row, plain)
            first_row += table.num_rows

    def _name_by_position(self, layout: list[str], features: list[str], target: str | None) -> None:
        """The training file's layout, with or without its target; or else the features alone, in order."""
        file = self.file
        if file.has_header and not unnamed(features):
            return
        own = [index for index in range(len(file.names)) if index != self._target]
        layouts = [layout, [name for name in layout if name != target], features]
        for names in layouts if self._target is None else layouts[1:]:
            if len(names) == len(own):
                self.names = self.names if file.has_header else file.names
                for index, name in zip(own, names, strict=True):
                    file.names[index] = name
                return
        raise InputError(
            f"{file.path} does not name the model's features, and has {plural(len(own), 'column')} where "
            f"{show(self._model.name)} takes {len(features)}: {show_all(features)}"
        )
