"""One run of `denserve train`: from a file to a published version."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from app.errors import InputError, plural, show_all
from app.extras import require_training
from app.store.layout import Store, check_name
from app.store.manifest import Cell, Manifest
from training.dataset import Dataset, make_dataset
from training.publishing import publish
from training.spec import Spec
from training.table import Table, describe_target, read_table
from training.tables.options import FileOptions
from training.warm_start import Source, find_source


@dataclass(frozen=True)
class Outcome:
    name: str
    version: int
    manifest: Manifest
    columns: list[tuple[str, str]]
    notes: list[str]
    example: list[Cell]
    export_difference: float


def train(
    store: Store,
    name: str,
    path: Path,
    options: FileOptions,
    spec: Spec,
    say: Callable[[str], None],
    example: bool = False,
) -> Outcome:
    check_name(name)
    require_training()
    source = find_source(store, spec.init_from) if spec.init_from else None
    if spec.freeze and source is None:
        raise InputError("--freeze needs --init-from")
    table = read_table(path, options, spec, source.manifest if source else None)
    if spec.threshold is not None and table.target.task != "binary":
        raise InputError(f"a threshold is for a binary target, and this one is {table.target.task}")
    data = make_dataset(table) if source is None else _dataset_like(table, source)
    columns = describe_columns(table, data)
    for line in _reading_lines(table, data, columns):
        say(line)

    # Imported only now, so that a fault in the table is reported without waiting for TensorFlow.
    from training.candidate import make_candidate

    candidate = make_candidate(store, name, table, data, spec, source, say)
    manifest = candidate.manifest.model_copy(update={"example": example or None})
    version = publish(store, name, manifest, candidate.files)
    candidate.checkpoint.remove()
    return Outcome(
        name, version, manifest, columns, candidate.notes, candidate.model.typical_row(), candidate.export_difference
    )


def _dataset_like(table: Table, source: Source) -> Dataset:
    earlier = source.manifest
    have = [(reading.name, reading.kind) for reading in table.features]
    if lacking := [feature.name for feature in earlier.features if (feature.name, feature.kind) not in have]:
        raise InputError(f"{source.label} takes {show_all(lacking)}, which this table does not give")
    if len(have) != len(earlier.features) or (table.target.task, table.target.classes) != (
        earlier.task,
        earlier.classes,
    ):
        raise InputError(
            f"{source.label} has other features or another target: it is {earlier.task}, "
            f"with classes {show_all(earlier.classes or ()) or 'none'}, and this is a {describe_target(table.target)}"
        )
    return make_dataset(table, source.training.holdout, earlier.features)


def describe_columns(table: Table, data: Dataset) -> list[tuple[str, str]]:
    described = [(table.target.name, describe_target(table.target))]
    for reading, feature in zip(table.features, data.features, strict=True):
        parts: list[str] = [feature.kind]
        if feature.categories is not None:
            parts.append(f"{len(feature.categories):,} of them: {show_all(feature.categories, 3)}")
        if summary := feature.summary:
            parts += ["constant, so it has no effect"] * (summary.minimum == summary.maximum and not summary.missing)
            parts += [f"{summary.missing:.1%} gaps"] * (summary.missing > 0)
        described.append((feature.name, ", ".join([*parts, reading.note] if reading.note else parts)))
    return described + [(reading.name, f"left out: {reading.note}") for reading in table.left_out]


def _reading_lines(table: Table, data: Dataset, columns: list[tuple[str, str]]) -> list[str]:
    width = min(30, max(len(name) for name, _ in columns))
    unlabelled = int(np.isnan(table.target.labels).sum())
    return [
        *table.notes,
        *(f"  {name.ljust(width)}  {text}" for name, text in columns),
        *[f"Left out {plural(unlabelled, 'row')} with no label."] * (unlabelled > 0),
        f"{plural(len(data.rows), 'row')}: {len(data.rows) - data.held:,} to learn from, and {data.held:,} held out.",
    ]
