"""Labelled rows in one form, whether they were served or come from a table, and how they become a training table.

Examples are an Arrow table. Its first columns are the live version's features: text for a category, and otherwise the
encoded number. "id", "label", "weight" and "served" follow.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from denserve_serving.errors import InputError
from denserve_serving.inference.model import Model
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Feature, Notation
from denserve_training.data.clocks import SERVED, Clock, find_clocks
from denserve_training.data.columns import Reading
from denserve_training.data.dataset import encode_table
from denserve_training.data.entities import is_code
from denserve_training.data.id_column import IdColumn
from denserve_training.data.table import Served, Table
from denserve_training.data.target import Target
from denserve_training.outcomes.kept_rows import KeptRows
from denserve_training.outcomes.labelled import Labelled
from denserve_training.outcomes.ledger import numbers
from denserve_training.spec import Spec
from denserve_training.tables.text import Levels


def sent_rows(kept: KeptRows, rows: Labelled) -> Iterator[tuple[pa.Table, list[dict[str, Any]]]]:
    """Yield batches of kept rows, each with its features as they were sent."""
    for batch in kept.read(pa.array(rows.lines)):
        yield batch, [msgspec.json.decode(text) for text in batch["features"].to_pylist()]


def encode_fitting(model: Model, sent: list[dict[str, Any]]) -> tuple[Array, Array]:
    """Encode rows, but for any that were sent to a version with other features. Return which fit, and their matrix."""
    encoder = model.encoder
    try:
        return np.arange(len(sent)), encoder.encode(sent, {})
    except InputError:
        if len(sent) == 1:
            return np.arange(0), encoder.encode([], {})
    half = len(sent) // 2
    first, first_matrix = encode_fitting(model, sent[:half])
    second, second_matrix = encode_fitting(model, sent[half:])
    return np.concatenate([first, half + second]), np.concatenate([first_matrix, second_matrix])


def served_examples(kept: KeptRows, rows: Labelled, live: Model) -> pa.Table | None:
    """Return the rows that the live version could take, in order, or None if there are none."""
    features = live.manifest.features
    parts = []
    for batch, sent in sent_rows(kept, rows):
        fitting, matrix = encode_fitting(live, sent)
        cells = [live.encoder.cells_of(sent[at], 0) for at in fitting] if _has_categories(features) else []
        columns = {}
        for at, feature in enumerate(features):
            columns[str(at)] = pa.array(matrix[:, at], pa.float64())
            if feature.kind == "category":
                columns[str(at)] = pa.array([None if row[at] is None else str(row[at]) for row in cells], pa.string())
        parts.append(pa.table(columns | {"id": batch["sent_id"].take(fitting), "line": batch["line"].take(fitting)}))
    if not parts:
        return None
    found = pa.concat_tables(parts)
    places = numbers(pc.index_in(rows.lines, found["line"]).fill_null(-1))
    rows = rows[places >= 0]
    return _with_labels(found.take(places[places >= 0]).drop_columns("line"), rows.labels, rows.weights, rows.served)


def table_examples(table: Table, rows: Array, live: Model) -> pa.Table:
    """Return some rows of a table that has the live version's features and classes."""
    matrix = encode_table(table, live.manifest.features, rows)
    columns = {}
    for at, reading in enumerate(table.features):
        columns[str(at)] = _names(reading.data, rows) if isinstance(reading.data, Levels) else pa.array(matrix[:, at])
    columns["id"] = pa.nulls(len(rows), pa.string())
    if table.entity is not None and isinstance(table.entity.ids, Levels):
        columns["id"] = _names(table.entity.ids, rows)
    return _with_labels(pa.table(columns), table.target.labels[rows], table.weights[rows], np.full(len(rows), np.nan))


def to_table(examples: pa.Table, live: Model, spec: Spec, served: Served) -> Table:
    """Make a training table that is read just as the live version's own was."""
    manifest = live.manifest
    training = manifest.training
    assert training is not None
    readings = [
        _reading(feature, examples.column(at), training.gap_words) for at, feature in enumerate(manifest.features)
    ]
    entity = None
    if manifest.id_column is not None:
        entity = IdColumn(manifest.id_column, Levels.of(examples["id"]), "as for the version before")
        readings = [
            replace(reading, is_unused=reading.name == entity.name and (spec.id is not None or is_code(reading)))
            for reading in readings
        ]
    notation = training.target_notation or Notation()
    target = Target(training.target, manifest.task, manifest.classes, numbers(examples["label"]), notation)
    clocks = {clock.name: clock for clock in find_clocks(readings)}
    clocks[SERVED] = Clock(SERVED, numbers(examples["served"]), is_date=True)
    weights = np.nan_to_num(numbers(examples["weight"]), nan=1.0)
    return Table(training.columns, readings, [], target, weights, entity, clocks, [], spec, training.encoding, served)


def _has_categories(features: list[Feature]) -> bool:
    return any(feature.kind == "category" for feature in features)


def _names(levels: Levels, rows: Array) -> Any:
    codes = levels.codes[rows]
    return pa.array(levels.names, pa.string()).take(pa.array(codes, mask=codes < 0))


def _with_labels(features: pa.Table, labels: Array, weights: Array, served: Array) -> pa.Table:
    for name, values in {"label": labels, "weight": weights, "served": served}.items():
        features = features.append_column(name, pa.array(values, pa.float64()))
    return features


def _reading(feature: Feature, column: Any, missing_words: list[str]) -> Reading:
    notation = feature.known_notation
    if feature.kind == "category":
        levels = Levels.of(column, notation.as_written)
        return Reading(feature.name, "category", data=levels, notation=notation, levels=levels)
    assert feature.kind != "integer" and feature.kind != "text"  # Only graphs from elsewhere have those.
    return Reading(feature.name, feature.kind, data=numbers(column), missing_words=missing_words, notation=notation)
