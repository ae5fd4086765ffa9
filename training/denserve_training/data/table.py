"""Reads a training file into typed columns, afresh or as an earlier version read its own."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from denserve_serving.errors import InputError, show, show_all
from denserve_serving.inference.cells import category_key
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import DecimalMark, Feature, Kind, Manifest, Notation
from denserve_training.data.clocks import Clock, clock_of, find_clocks
from denserve_training.data.columns import ColumnReader, Reading
from denserve_training.data.id_column import IdColumn, choose_id
from denserve_training.data.limits import check_cells, check_width
from denserve_training.data.target import Target, TargetReader
from denserve_training.data.weights import read_weights
from denserve_training.data.wild_labels import describe_wild, find_wild
from denserve_training.spec import ColumnType, Spec
from denserve_training.tables.options import FileOptions
from denserve_training.tables.reader import TableFile, TableSource
from denserve_training.tables.values import ValueReader

_COLUMN_TYPES: dict[Kind, ColumnType] = {
    "number": "number",
    "integer": "number",
    "category": "category",
    "text": "category",
    "boolean": "boolean",
    "date": "date",
}


class Served(NamedTuple):
    """What is known of rows from the prediction log, beside their clock."""

    cutoff: float  # Rows that were served after this are held out.
    first_served: dict[int, float]  # When each version is first known to have answered.


@dataclass(frozen=True)
class Table:
    columns: list[str]
    features: list[Reading]
    left_out: list[Reading]
    target: Target
    weights: Array  # For each row. All 1 with no --weight.
    entity: IdColumn | None
    clocks: dict[str, Clock]  # The columns that may say when a row happened, by name.
    notes: list[str]
    spec: Spec  # With each column under its name, so that it holds for a file in another order.
    encoding: str | None
    served: Served | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Roles:
    """What the spec, and an earlier version, say of a file's columns, by position."""

    target: int
    id: int | None
    time: int | None
    weight: int | None
    dropped: set[int]
    types: dict[int, ColumnType]
    as_written: set[int]
    kept: dict[int, Feature]  # The earlier version's features, in its order.


def read_table(source: TableSource, options: FileOptions, spec: Spec, like: Manifest | None) -> Table:
    """Read a file for training.

    With `like`, the features that it shares with the file keep their names, types and order, as do its classes, and
    its record of how they were written holds wherever the file does not prove otherwise.
    """
    if spec.target is None:
        raise InputError("name the column to predict with --target")
    earlier = None
    expected = [spec.target]
    if like is not None:
        earlier = like.training
        expected += [feature.name for feature in like.features]
    wanted = [name for name in expected if not name.isdecimal()]
    file = TableFile(source, options, wanted, earlier.encoding if earlier else None)
    check_width(file)
    roles = _find_roles(file, spec.target, spec, like)

    batches = list(file.batches())
    if not batches:
        raise InputError(f"{file.path} has no rows of data")
    columns = pa.concat_tables(batches).columns
    del batches
    check_cells(file, columns, roles.dropped)
    known = dict(roles.kept)
    if like is not None and (labels := like.target_feature) is not None:
        known[roles.target] = labels
    reader = ValueReader(file, spec.missing, known, earlier)
    labels_reader = TargetReader(reader, roles.target, columns[roles.target], roles.target in roles.as_written)
    target = _read_tame_target(labels_reader, spec, like)
    weights = np.ones(len(target.labels))
    if roles.weight is not None:
        weights = read_weights(reader, roles.weight, columns[roles.weight], target.labels)
    readings = _read_features(reader, columns, roles, spec, like)
    clocks = _read_clocks(reader, columns, readings, roles, spec)
    not_ids = {at for at, reading in readings.items() if reading.name in clocks and clocks[reading.name].is_sure}
    cells = {at: columns[at] for at in readings.keys() - roles.types.keys() - not_ids - {roles.weight}}
    if roles.id is not None:
        cells[roles.id] = columns[roles.id]
    entity, readings = choose_id(readings, cells, roles.id, roles.kept.keys(), earlier, spec.init_from is not None)
    del columns, cells
    pa.default_memory_pool().release_unused()

    # Trailing separators make columns with neither a name nor a value.
    phantom = {at for at in file.unnamed if at in readings and readings[at].note == "empty"}
    left_out = [readings[at] for at in sorted(readings) if not readings[at].kind and at not in phantom]
    features = {at: reading for at, reading in readings.items() if reading.kind}
    if not features:
        reasons = "; ".join(f"{show(r.name)}: {r.note}" for r in left_out[:5]) or "the file has only the target"
        raise InputError(f"no column can be a feature: {reasons}. --type COLUMN=number or =category keeps one")
    features, target = _share_decimal_mark(features, target, roles.target, known)
    names = [name for at, name in enumerate(file.names) if at not in phantom or at < len(file.names) - len(phantom)]
    by_name = {
        "target": target.name,
        "id": None if roles.id is None else file.names[roles.id],
        "time": None if roles.time is None else readings[roles.time].name,
        "weight": None if roles.weight is None else file.names[roles.weight],
        "drop": sorted(_name_or_position(file, at) for at in roles.dropped),
        "types": {file.names[at]: roles.types[at] for at in sorted(roles.types)},
        "as_written": sorted(file.names[at] for at in roles.as_written),
    }
    spec = spec.model_copy(update=by_name)
    notes = [*reader.notes(), *target.notes]
    return Table(names, list(features.values()), left_out, target, weights, entity, clocks, notes, spec, file.encoding)


def _name_or_position(file: TableFile, at: int) -> str:
    """Return a column's name or, where another has it too, its position from 1."""
    name = file.names[at]
    if file.names.count(name) > 1:
        return str(at + 1)
    return name


def _require_if_given(file: TableFile, name: str | None, option: str) -> int | None:
    if name is None:
        return None
    return file.require(name, option)


def _find_roles(file: TableFile, target: str, spec: Spec, like: Manifest | None) -> _Roles:
    target_at = file.require(target, "the target")
    id_at = _require_if_given(file, spec.id, "--id")
    time_at = _require_if_given(file, spec.time, "--time")
    weight_at = _require_if_given(file, spec.weight, "--weight")
    # An inherited spec may name columns that a new file no longer has.
    inherited = like.training.spec if like and like.training else {}
    named = [name for key in ("drop", "types", "as_written") for name in inherited.get(key, [])]
    gone = {name for name in named if not name.isdecimal() and file.find(name) is None}
    dropped = {file.require(name, "--drop") for name in spec.drop if name not in gone}
    types = {file.require(name, "--type"): kind for name, kind in spec.types.items() if name not in gone}
    as_written = {file.require(name, "--as-written") for name in spec.as_written if name not in gone}
    if target_at in (id_at, time_at, weight_at, *dropped):
        raise InputError(f"the target {show(target)} cannot also be the id, the time or the weight, or be dropped")
    kept = {}
    if like is not None:
        kept = {at: feature for feature in like.features if (at := file.find(feature.name)) is not None}
    as_written |= {at for at, feature in kept.items() if feature.known_notation.as_written}
    return _Roles(target_at, id_at, time_at, weight_at, dropped, types, as_written, kept)


def _read_features(
    reader: ValueReader, columns: list[Any], roles: _Roles, spec: Spec, like: Manifest | None
) -> dict[int, Reading]:
    """Read every column but the target. A feature's text is taken out of `columns`, and so freed, once it is read."""
    file = reader.file
    readings = {at: Reading(file.names[at], None, "dropped") for at in roles.dropped}
    if roles.id is not None and roles.id not in roles.kept:
        readings[roles.id] = Reading(file.names[roles.id], None, "the id")
    if roles.weight is not None and roles.weight not in (*roles.kept, *roles.types):
        readings[roles.weight] = Reading(file.names[roles.weight], None, "the weight")
    candidates = [
        at for at in dict.fromkeys([*roles.kept, *range(len(columns))]) if at not in (roles.target, *readings)
    ]
    has_all_features = like is not None and len(roles.kept) == len(like.features)
    earlier_columns = like.training.columns if like and like.training else []
    for at in candidates:
        name = roles.kept[at].name if at in roles.kept else file.names[at]
        column = ColumnReader(reader, at, name, columns[at], at in roles.as_written, spec.timezone)
        if at in roles.types:
            readings[at] = column.read_as(roles.types[at])
        elif at in roles.kept:
            readings[at] = column.read_as(_COLUMN_TYPES[roles.kept[at].kind])
        elif has_all_features and name in earlier_columns:
            readings[at] = Reading(name, None, "as before")
        elif has_all_features:
            readings[at] = Reading(name, None, "a new column, which is ignored")
        else:
            readings[at] = column.infer(unnamed=file.has_header and at in file.unnamed, alone=len(candidates) == 1)
        if readings[at].kind:
            file.find(name)  # Refuses two features of one name.
            columns[at] = None
    return readings


def _read_clocks(
    reader: ValueReader, columns: list[Any], readings: dict[int, Reading], roles: _Roles, spec: Spec
) -> dict[str, Clock]:
    """Find the columns that may say when a row happened. One that is dropped still does."""

    def read(at: int) -> Reading:
        if readings[at].kind:
            return readings[at]
        column = ColumnReader(reader, at, readings[at].name, columns[at], timezone=spec.timezone)
        if at in roles.types:
            return column.read_as(roles.types[at])
        return column.infer(unnamed=False, alone=True)

    found = [reading for reading in readings.values() if reading.kind]
    for at in roles.dropped - {roles.time}:
        with suppress(InputError):  # It may have been dropped because it cannot be read.
            found.append(read(at))
    clocks = {clock.name: clock for clock in find_clocks(found)}
    if roles.time is not None:
        reading = read(roles.time)
        if reading.kind not in ("date", "number"):
            raise InputError(
                f"--time needs dates or numbers, and {show(reading.name)} holds neither: --date-format reads any date"
            )
        clocks[reading.name] = clock_of(reading)
    return clocks


def _read_tame_target(reader: TargetReader, spec: Spec, like: Manifest | None) -> Target:
    """Read the target without its wild labels. One of them would also turn two classes into three."""
    if spec.keep_wild_labels or spec.task == "multiclass":
        return _read_target(reader, spec, like)
    values = reader.quantities()
    wild = find_wild(values)
    if like is not None and like.classes is not None:
        wild = wild[~np.isin(values[wild], [label for label in like.classes if not isinstance(label, str)])]
    if not len(wild):
        return _read_target(reader, spec, like)
    target = _read_target(reader.without(wild), spec, like)
    return replace(target, wild=describe_wild(values, wild), wild_rows=len(wild))


def _read_target(reader: TargetReader, spec: Spec, like: Manifest | None) -> Target:
    task = spec.task
    if task is None and like is not None and like.task != "binary":
        task = like.task
    target = reader.read(task, spec.positive)
    if spec.positive is not None and target.task != "binary":
        raise InputError(f"--positive is for a binary target, and {show(target.name)} is {target.task}")
    if like is None or like.classes is None or target.classes is None or like.task != target.task:
        return target
    if spec.positive is not None and category_key(target.classes[1]) != category_key(like.classes[1]):
        return target
    labels = reader.labels_in(like.classes)
    if np.any(labels < 0) or len(np.unique(labels)) != len(np.unique(target.labels)):
        return target  # The classes are not the same.
    return replace(target, classes=like.classes, labels=labels)


def _share_decimal_mark(
    features: dict[int, Reading], target: Target, target_at: int, known: dict[int, Feature]
) -> tuple[dict[int, Reading], Target]:
    """Give a column that showed no decimal mark the one that the others agree on, or else the one that it had."""
    numbers = {at: reading.notation for at, reading in features.items() if reading.kind == "number"}
    if target.classes is None:
        numbers[target_at] = target.notation
    marks = {notation.decimal for notation in numbers.values()} - {None}
    shared: DecimalMark | None = None
    if len(marks) == 1:
        shared = marks.pop()
    for at, notation in numbers.items():
        if notation.decimal is not None:
            continue
        earlier = known[at].known_notation if at in known else Notation()
        inherits = earlier.decimal is not None and shared in (None, earlier.decimal)
        update = {"decimal": shared or earlier.decimal, "shows_no_mark": earlier.shows_no_mark or not inherits}
        if at == target_at:
            target = replace(target, notation=notation.model_copy(update=update))
        else:
            features[at] = replace(features[at], notation=notation.model_copy(update=update))
    return features, target


def describe_target(target: Target) -> str:
    if target.classes is None:
        return "target, regression"
    if target.task == "binary":
        return f"target, binary: {show(target.classes[1])} (positive) or {show(target.classes[0])}"
    return f"target, {len(target.classes)} classes: {show_all(target.classes, 6)}"
