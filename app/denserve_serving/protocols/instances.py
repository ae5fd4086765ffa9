"""The rows of a request to /predict. They stay text until the model is known, and are then read the quickest way."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import orjson
import simdjson

from denserve_serving.inference.allowance import UNLIMITED, Allowance, NeedsThread
from denserve_serving.inference.encoder import PackedRows, Rows, Warnings
from denserve_serving.inference.model import Model
from denserve_serving.protocols import large_json
from denserve_serving.protocols.json_body import Bulk, Fields, check_rows, count_keys, read_object
from denserve_serving.protocols.json_numbers import matrix_of
from denserve_serving.runtime.session import Array

# Under this size, numpy's calls cost more than typed decoding does.
_MATRIX_BYTES = 512
# Typed decoding takes a few milliseconds over this much text, or this many cells that it has to look up.
_TYPED_LOOP_BYTES = 1 << 20
_LOOSE_LOOP_CELLS = 512
_ORJSON_SPEED_UP = 32  # Over reading cell by cell.


class _RawRows(msgspec.Struct):
    instances: list[msgspec.Raw]


_raw_rows = msgspec.json.Decoder(_RawRows).decode


def rows_as_text(body: bytes) -> Iterator[msgspec.Raw]:
    """Yield each row's JSON on one line. In valid JSON, a line break is never inside a string."""
    yield from _raw_rows(body.replace(b"\n", b" ").replace(b"\r", b" ")).instances


def each_row_of(body: bytes, allowance: Allowance) -> Iterator[Any]:
    """Yield a body's rows as Python values. Each is parsed only when it is wanted."""
    if allowance.on_loop and len(body) > _TYPED_LOOP_BYTES:
        raise NeedsThread
    count = 0
    try:
        size = 0
        for text in _raw_rows(body).instances:
            size += len(text)
            allowance.check(size // _ORJSON_SPEED_UP)
            yield msgspec.json.decode(text)
            count += 1
    except ValueError, RecursionError:
        allowance.check(len(body))
        yield from read_object(body, allowance)["instances"][count:]


class Instances:
    """Rows in the text of a JSON object, under "instances"."""

    __slots__ = ("_keys", "_matrix", "_text", "_was_plain", "count")

    def __init__(self, text: bytes, count: int, keys: int | None = None, matrix: Array | None = None) -> None:
        """`keys` counts those of all the rows. With None, simdjson could not read them."""
        self._text = text
        self.count = count
        self._keys = keys
        self._matrix = matrix
        self._was_plain = False  # Whether the rows, as last encoded, held the features and nothing else.

    def __len__(self) -> int:
        return self.count

    def encode(self, model: Model, warnings: Warnings, allowance: Allowance, first_row: int = 1) -> Rows:
        encoder = model.encoder
        if self._matrix is not None and encoder.numeric and self._matrix.shape[1] == encoder.width:
            self._was_plain = True
            return self._matrix
        is_plain = self._keys in (0, self.count * encoder.width)
        if is_plain or (self._keys and model.typed_rows and not self._may_repeat_a_key(allowance)):
            rows = self._decode_typed(model, warnings, allowance, first_row)
            if rows is not None:
                self._was_plain = is_plain
                return rows
        allowance.check(len(self._text))
        return encoder.encode(self._values(), warnings, first_row)

    def encode_if_plain(self, model: Model, warnings: Warnings, allowance: Allowance) -> PackedRows | None:
        """Encode rows that name the features and nothing else, in their usual spellings, or return None."""
        if self._keys != self.count * model.encoder.width:
            return None
        return self._decode_typed(model, warnings, allowance, 1)

    def each_row(self, allowance: Allowance) -> Iterator[Any]:
        return each_row_of(self._text, allowance)

    def sent_rows(self, model: Model) -> Iterator[Any] | None:
        """Return what `Query.sent_rows` does. Call it before the rows are encoded for any other model."""
        if self._was_plain and not self._keys and model.encoder.numeric:
            return None
        if self._was_plain and self._keys:
            return rows_as_text(self._text)
        return self._read_again()

    def _decode_typed(
        self, model: Model, warnings: Warnings, allowance: Allowance, first_row: int
    ) -> PackedRows | None:
        typed = model.typed_rows
        if typed is None:
            return None
        is_long = len(self._text) > _TYPED_LOOP_BYTES or self.count * len(typed.loose) > _LOOSE_LOOP_CELLS
        if is_long and allowance.on_loop:
            raise NeedsThread
        return typed.decode(self._text, bool(self._keys), warnings, first_row)

    def _read_again(self) -> Iterator[Any]:
        yield from self._values()

    def _values(self) -> list[Any]:
        rows: list[Any] = read_object(self._text, UNLIMITED)["instances"]
        return rows

    def _may_repeat_a_key(self, allowance: Allowance) -> bool:
        allowance.check(len(self._text) // _ORJSON_SPEED_UP)
        try:
            return sum(map(len, orjson.loads(self._text)["instances"])) != self._keys
        except orjson.JSONDecodeError, TypeError:
            return True


class CutInstances:
    """The rows of a large body, in pieces. Only one piece at a time is ever anything but text."""

    def __init__(self, pieces: list[Instances]) -> None:
        self._pieces = pieces
        self.count = sum(map(len, pieces))

    def encode(self, model: Model, warnings: Warnings, allowance: Allowance) -> Rows:
        encoder = model.encoder
        parts = []
        first_row = 1
        for piece in self._pieces:
            allowance.check()
            parts.append(encoder.matrix([piece.encode(model, warnings, allowance, first_row)]))
            first_row += len(piece)
        return np.concatenate(parts)

    def each_row(self, allowance: Allowance) -> Iterator[Any]:
        return (row for piece in self._pieces for row in piece.each_row(allowance))

    def sent_rows(self, model: Model) -> Iterator[Any] | None:
        parts = [(piece.sent_rows(model), len(piece)) for piece in self._pieces]
        if all(rows is None for rows, _ in parts):
            return None
        return (row for rows, count in parts for row in rows or [None] * count)


def read_request(body: bytes, allowance: Allowance, max_rows: int) -> Fields:
    """Return the body's fields. If "instances" is a list, it becomes `Instances` or `CutInstances`."""
    if large_json.should_cut(body, allowance) and (fields := _read_in_pieces(body, allowance, max_rows)):
        return fields
    return _read_whole(body, allowance, max_rows)


def _read_whole(body: bytes, allowance: Allowance, max_rows: int) -> Fields:
    fields = read_object(body, allowance, _BULK, max_rows)
    rows = fields.get("instances")
    if type(rows) is list:
        check_rows(len(rows), max_rows)
        fields["instances"] = Instances(body, len(rows))
    return fields


def _read_in_pieces(body: bytes, allowance: Allowance, max_rows: int) -> Fields | None:
    def parse(text: bytes) -> Any:
        allowance.check()
        return large_json.sole_field(_read_whole(text, allowance, large_json.MAX_VALUES))

    cut = large_json.cut_bulk(body, parse, max_rows)
    if cut is None:
        return None
    if not large_json.is_marked(cut.marked_fields(allowance).get("instances")):
        large_json.check_counts(body, large_json.MAX_UNCUT_VALUES)
        return None
    fields = _read_whole(cut.before + cut.after, allowance, max_rows)
    fields["instances"] = CutInstances([*cut.pieces, fields["instances"]])
    check_rows(fields["instances"].count, max_rows)
    return fields


def named_rows(rows: Any, body: bytes, allowance: Allowance) -> Instances | None:
    """Count the keys in simdjson's view of a body's rows, or return None unless the first row is an object."""
    if not len(rows) or type(rows[0]) is not simdjson.Object:
        return None
    if allowance.on_loop and len(body) > _TYPED_LOOP_BYTES:
        raise NeedsThread
    return Instances(body, len(rows), count_keys(rows))


def _look_over(rows: Any, body: bytes, _document: Any, allowance: Allowance) -> Instances:
    if len(body) >= _MATRIX_BYTES and (matrix := matrix_of(rows, body)) is not None:
        return Instances(body, len(matrix), 0, matrix)
    return named_rows(rows, body, allowance) or Instances(body, len(rows), 0)


_BULK = Bulk(("instances",), _look_over)
