"""Reads outcomes for the ledger: from a table, and from what the service has received."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from denserve_serving.errors import InputError, plural, show, show_all
from denserve_serving.inference.cells import UNSEEN
from denserve_serving.inference.ids import id_key
from denserve_serving.inference.plain_columns import DistinctMoments
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Feature, Manifest, Notation
from denserve_serving.store.outcome_folder import BY_REQUEST, Delivery, request_key
from denserve_training.data.target import TargetReader
from denserve_training.data.weights import read_weights
from denserve_training.outcomes.ledger import INCOMING
from denserve_training.tables.cell_text import as_text
from denserve_training.tables.options import FileOptions
from denserve_training.tables.reader import TableFile, TableSource
from denserve_training.tables.text import spellings
from denserve_training.tables.values import ValueReader

_UTC = Notation(timezone="UTC", has_times=True)
_INBOX_BYTES = 8 << 20


@dataclass(frozen=True)
class OutcomeTable:
    source: TableSource
    options: FileOptions = field(default_factory=FileOptions)
    target: str | None = None  # These two name columns that have other names than the usual.
    time: str | None = None


def read_inbox(paths: list[Path]) -> pa.Table:
    decode = msgspec.json.Decoder(Delivery).decode
    parts = [INCOMING.empty_table()]
    for path in paths:
        with path.open("rb") as file:
            while lines := file.readlines(_INBOX_BYTES):
                deliveries = []
                for line in lines:
                    with suppress(msgspec.DecodeError):  # Half a line, whose sender was never told that it was kept.
                        deliveries.append(decode(line))
                parts.append(_table_of(deliveries))
    return pa.concat_tables(parts)


def _table_of(deliveries: list[Delivery]) -> pa.Table:
    outcomes = [outcome for delivery in deliveries for outcome in delivery.outcomes]
    columns = {name: [getattr(outcome, name) for outcome in outcomes] for name in ("by", "key", "time", "weight")}
    columns["label"] = [str(outcome.label) for outcome in outcomes]
    columns["received"] = [delivery.received for delivery in deliveries for _ in delivery.outcomes]
    return pa.table(columns, schema=INCOMING)


class OutcomeFile:
    def __init__(self, table: OutcomeTable, manifest: Manifest) -> None:
        self._manifest = manifest
        training = manifest.training
        target = table.target or manifest.target_name
        wanted = [target, manifest.id_column or "request_id"]
        file = self._file = TableFile(table.source, table.options, wanted, training.encoding if training else None)
        self._target = file.require(target, "the target")
        self._id = self._find(manifest.id_column)
        self._request_id = self._find("request_id")
        self._row = self._find("row")
        self._weight = self._find(manifest.weight_column)
        self._time = file.require(table.time, "--time") if table.time else self._find("time")
        if self._id is None and None in (self._request_id, self._row):
            needed = '"request_id" and "row", since the model was trained with no --id'
            if manifest.id_column is not None:
                needed = f'{show(manifest.id_column)}, or else "request_id" and "row"'
            raise InputError(f"{file.path} needs {needed}: {file.describe_names()}")
        known = {self._target: manifest.target_feature or Feature(name=target)}
        if self._time is not None:
            known[self._time] = Feature(name="time", kind="date", notation=_UTC)
        self._as_written = known[self._target].known_notation.as_written
        self._reader = ValueReader(file, table.options.missing, known, training)

    def read(self, max_rows: int, say: Callable[[str], None]) -> pa.Table:
        received = time.time()
        parts = [INCOMING.empty_table()]
        rows = 0
        kept = 0
        for batch in self._file.batches():
            parts.append(self._read_batch(batch, rows + 1, received))
            rows += len(batch)
            kept += len(parts[-1])
            if kept > max_rows:
                raise InputError(
                    f"{self._file.path} has over {max_rows:,} outcomes, which is all that are kept: "
                    "give only the latest, or raise --max-outcomes"
                )
        for note in self._reader.notes():
            say(note)
        if rows > kept:
            say(f"Left out {plural(rows - kept, 'row')} with no label.")
        if self._time is None and self._id is not None:
            say('There is no column "time", so a new outcome is for its id\'s latest prediction: --time names one.')
        return pa.concat_tables(parts)

    def _find(self, name: str | None) -> int | None:
        at = None if name is None else self._file.find(name)
        return None if at == self._target else at

    def _read_batch(self, batch: pa.Table, first_row: int, received: float) -> pa.Table:
        labels = self._labels(batch, first_row)
        is_labelled = ~np.isnan(labels)
        by, keys = self._keys(batch, first_row)
        if len(lacking := np.flatnonzero(is_labelled & np.asarray(keys.is_null()))):
            raise InputError(f"row {first_row + lacking[0]} has a label, and no id to say what it is for")
        times = np.full(len(batch), np.nan)
        if self._time is not None:
            moments = self._reader.plain_column("date", self._time, batch.column(self._time), first_row)
            assert isinstance(moments, DistinctMoments)
            times = moments.seconds(_UTC, first_row)
        weights = np.full(len(batch), np.nan)
        if self._weight is not None:
            weights = read_weights(self._reader, self._weight, batch.column(self._weight), labels, first_row)
        if self._manifest.classes is None:
            texts = pa.array(map(str, labels.tolist()), pa.string())
        else:
            texts = pa.array(map(str, self._manifest.classes), pa.string()).take(np.nan_to_num(labels).astype(np.int64))
        columns = [by, keys, _with_nulls(times), np.full(len(batch), received), texts, _with_nulls(weights)]
        return pa.table(columns, schema=INCOMING).filter(is_labelled)

    def _labels(self, batch: pa.Table, first_row: int) -> Array:
        classes = self._manifest.classes
        column = batch.column(self._target)
        labels = TargetReader(self._reader, self._target, column, self._as_written).labels_in(classes, first_row)
        if classes is not None and len(unknown := np.flatnonzero(labels == UNSEEN)):
            raise InputError(
                f"row {first_row + unknown[0]}: the label {show(as_text(column)[unknown[0]].as_py())} is not one of "
                f"{show_all(classes)}. Correct it, or name it as missing with --missing"
            )
        return labels

    def _keys(self, batch: pa.Table, first_row: int) -> tuple[Any, Any]:
        """Return what each row is known by, and its key. A request and row say more than an id does."""
        ids = pa.nulls(len(batch), pa.string())
        if self._id is not None:
            cells, indices = spellings(batch.column(self._id))
            ids = pa.array(map(id_key, cells), pa.string()).take(indices)
        requests = pa.nulls(len(batch), pa.string())
        if self._request_id is not None and self._row is not None:
            rows = self._reader.checked_numbers(self._row, batch.column(self._row), first_row)
            if len(wrong := np.flatnonzero((rows < 1) | (rows % 1 > 0))):
                raise InputError(f'row {first_row + wrong[0]}: "row" counts from 1, and is {rows[wrong[0]]:g}')
            names = pc.utf8_trim_whitespace(as_text(batch.column(self._request_id))).to_pylist()
            pairs = zip(names, rows.tolist(), strict=True)
            requests = pa.array([request_key(name, int(row)) if name and row >= 1 else None for name, row in pairs])
        by = pc.if_else(requests.is_valid(), BY_REQUEST, self._manifest.id_column or BY_REQUEST)
        return by, pc.coalesce(requests.cast(pa.string()), ids)


def _with_nulls(values: Array) -> Any:
    return pa.array(values, mask=np.isnan(values))
