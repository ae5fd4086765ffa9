"""The prediction log's lines. They are written a column at a time, which costs far less than each line in turn."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice, repeat
from typing import Any

import msgspec
import numpy as np
import orjson

from denserve_serving.inference.ids import cell_named
from denserve_serving.inference.model import Model
from denserve_serving.runtime.session import Array
from denserve_serving.scheduling.records import PredictionGroup

_PIECE_VALUES = 10_000
# A part of every line: the same bytes in each, or a list with those of each.
_Column = bytes | Sequence[bytes | msgspec.Raw]


@dataclass(slots=True)
class LoggedRows:
    """What the log keeps of neighbouring rows of a pass until their lines are written."""

    model: Model
    rows: Array
    values: Array
    predictions: Array
    time: float
    # For each request.
    counts: list[int]
    request_ids: list[bytes | None]
    sent_rows: list[Iterator[Any] | None]

    @classmethod
    def of(cls, group: PredictionGroup, time: float) -> LoggedRows:
        model = group.model
        result = group.result
        own = slice(group.start, group.stop)
        predictions = result.predictions[own]
        if group.threshold is not None:
            predictions = model.decider.predictions(result.values[own], group.threshold)
        return cls(
            model,
            result.rows[own],
            result.values[own],
            predictions,
            time,
            [each.stop - each.start for each in group.predictions],
            [each.origin.request_id for each in group.predictions],
            [each.query.sent_rows(model) for each in group.predictions],
        )


def lines_of(logged: LoggedRows) -> Iterator[tuple[int, bytes]]:
    """Yield the rows' lines, many at a time, with their count."""
    model = logged.model
    start = b'{"time":%b,"request_id":' % _dumps(datetime.fromtimestamp(logged.time, UTC))
    which = b',"model":%b,"version":%d,"row":' % (_dumps(model.name), model.version)
    heads = [start + (_dumps(identity.decode()) if identity else b"null") + which for identity in logged.request_ids]
    head_of_each = chain.from_iterable(map(repeat, heads, logged.counts, strict=True))
    number_of_each = chain.from_iterable(range(1, count + 1) for count in logged.counts)
    sent = None
    if any(logged.sent_rows):
        pairs = zip(logged.sent_rows, logged.counts, strict=True)
        sent = chain.from_iterable(rows or repeat(None, count) for rows, count in pairs)
    step = max(1, _PIECE_VALUES // (model.encoder.width + logged.values[:1].size))
    for at in range(0, len(logged.rows), step):
        piece = slice(at, at + step)
        rows = logged.rows[piece]
        numbers = _dumps(list(islice(number_of_each, len(rows))))[1:-1].split(b",")
        columns: list[_Column] = [list(islice(head_of_each, len(rows))), numbers, b","]
        if sent is None and model.encoder.numeric:
            columns += _numeric_features(model.encoder.names, rows)
        else:
            columns += _features(model, rows, list(islice(sent or repeat(None), len(rows))))
        columns += [b',"prediction":', _texts(logged.predictions[piece])]
        if model.decider.classes is not None:
            columns += [b',"probability":', _texts(logged.values[piece])]
        yield len(rows), _side_by_side([*columns, b"}\n"], len(rows))


def _side_by_side(columns: list[_Column], count: int) -> bytes:
    parts: list[Any] = columns * count
    for index, column in enumerate(columns):
        if not isinstance(column, bytes):
            parts[index :: len(columns)] = column
    return b"".join(parts)


def _dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value, str, orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:  # An integer of over 64 bits, or half of a surrogate pair.
        return json.dumps(value, default=str, separators=(",", ":")).encode()


def _texts(array: Array) -> list[bytes]:
    """Write each row's value, or its list of them, as JSON."""
    if array.dtype.kind == "O":
        return [_dumps(row) for row in array.tolist()]
    text = _dumps(np.ascontiguousarray(array))[1:-1]
    if array.ndim > 1:
        return text.replace(b"],", b"]\n").split(b"\n")
    return text.split(b",")


def _numeric_features(names: list[str], rows: Array) -> list[_Column]:
    cells = _texts(rows.ravel())
    columns: list[_Column] = []
    for index, name in enumerate(names):
        opening = b"," if index else b'"features":{'
        columns += [b"%b%b:" % (opening, _dumps(name)), cells[index :: len(names)]]
    return [*columns, b"}"]


def _features(model: Model, rows: Array, sent: list[Any]) -> list[_Column]:
    """Write each row's "features" field, after its "id" field if it has one."""
    if set(map(type, sent)) == {msgspec.Raw}:
        return [b'"features":', sent]
    names = model.encoder.names
    id_name = model.manifest.id_column
    texts = []
    for index, row in enumerate(sent):
        if type(row) is msgspec.Raw:
            texts.append(b'"features":%b' % row)
            continue
        fields: dict[str, Any] = {}
        if type(row) is dict:
            if id_name is not None and (cell := cell_named(row, id_name)) is not None:
                fields["id"] = {id_name: cell}
            fields["features"] = _named_cells(model, row)
        elif row is None:
            fields["features"] = dict(zip(names, _decoded_cells(model, rows[index]), strict=True))
        else:
            fields["features"] = dict(zip(names, row, strict=True))
        texts.append(_dumps(fields)[1:-1])
    return [texts]


def _named_cells(model: Model, row: dict[str, Any]) -> dict[str, Any]:
    names = model.encoder.names
    try:
        return {name: row[name] for name in names}
    except KeyError:
        return dict(zip(names, model.encoder.cells_of(row, 0), strict=True))


def _decoded_cells(model: Model, row: Array) -> list[Any]:
    """Turn an encoded row back into cells, as a caller would send them."""
    values: list[Any] = row.tolist()
    if model.manifest.training is None:
        return values
    return [column.write(value) for column, value in zip(model.encoder.columns, values, strict=True)]
