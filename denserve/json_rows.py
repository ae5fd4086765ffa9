"""Writes a file or an Arrow table as the rows of a request."""

from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from denserve.messages import warn
from denserve_serving.errors import InputError, show
from denserve_serving.inference.cells import normalize_text
from denserve_serving.store.manifest import Feature, Notation
from denserve_training.tables.arrow_types import cast_column, duration_counts, plain_type
from denserve_training.tables.cell_text import as_text
from denserve_training.tables.options import FileOptions
from denserve_training.tables.reader import TableFile, TableSource
from denserve_training.tables.values import ValueReader


def read_for_service(source: TableSource, features: list[Feature]) -> pa.Table:
    """Read a file, with its numbers and dates as the whole file shows them to be. A service sees one cell at a time."""
    file = TableFile(source, FileOptions(), [feature.name for feature in features])
    batches = list(file.batches())
    if not batches:
        return pa.table({})
    columns = pa.concat_tables(batches).columns
    names = list(file.names)
    if file.has_header:
        known = {at: feature for feature in features if (at := file.find(feature.name)) is not None}
    else:
        names = [str(position) for position in range(len(columns))]
        known = dict(enumerate(features)) if len(features) == len(columns) else {}
    reader = ValueReader(file, [], known, None)
    for at, feature in known.items():
        if feature.kind in ("number", "date") and pa.types.is_string(columns[at].type):
            columns[at] = _unambiguous(reader, at, feature, columns[at])
    warn(reader.notes())
    return pa.table(columns, names)


def _unambiguous(reader: ValueReader, at: int, feature: Feature, column: Any) -> Any:
    """Return numbers, or dates in ISO 8601. A word stays, since the service may know it for a missing value."""
    if feature.kind == "date":
        moments, unparsable = reader.dates.read(at, column)
        cells = [moment and moment.isoformat() for moment in moments.distinct]
        read = pa.array(cells, pa.string()).take(moments.indices)
    else:
        parsed = reader.numbers.read(at, column)
        parsed.check_certain()
        unparsable = parsed.unparsable
        read = pa.array(parsed.values, from_pandas=True)
    if not unparsable:
        return read
    for found in unparsable:
        if any(map(str.isdigit, found.cell)):
            raise reader.refusal(feature.kind, at, found)
    return pc.coalesce(read.cast(pa.string()), column)


def has_durations(table: pa.Table) -> bool:
    return any(pa.types.is_duration(kind) for kind in table.schema.types)


def json_rows(table: pa.Table, features: list[Feature]) -> list[Any]:
    """Return objects by column name, or lists where the columns are only numbered, as in a frame made from an array.

    `features` are the model's, as /models describes them. Only columns of durations need them.
    """
    names = table.column_names
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"several columns are named {show(name)}")
    notations = {normalize_text(feature.name): feature.known_notation for feature in features}
    columns = []
    for field, column in zip(table.schema, table.columns, strict=True):
        plain = cast_column(column.combine_chunks(), pa.field(field.name, plain_type(field.type)))
        columns.append(_cells(field.name, plain, notations.get(normalize_text(field.name), Notation())))
    rows = zip(*columns, strict=True)
    if names == [str(position) for position in range(len(names))]:
        return list(rows)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _cells(name: str, column: Any, notation: Notation) -> list[Any]:
    kind = column.type
    if pa.types.is_duration(kind) and notation.duration_unit:
        column = duration_counts(column, notation.duration_unit)
    elif pa.types.is_duration(kind):  # Text, which the service refuses if the model takes this column.
        column = pc.binary_join_element_wise(column.cast(pa.int64()).cast(pa.string()), kind.unit, " ")
    elif pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        if not pa.types.is_float64(kind):  # By its digits, as a file is read.
            column = column.cast(pa.string()).cast(pa.float64())
        if pc.any(pc.is_inf(column)).as_py():  # JSON has no infinity, and null would mean a missing value.
            return [str(value) if value in (float("inf"), float("-inf")) else value for value in column.to_pylist()]
    elif not (pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_string(kind)):
        column = pc.if_else(column.is_null(), None, as_text(pa.chunked_array([column])))
    cells: list[Any] = column.to_pylist()
    return cells
