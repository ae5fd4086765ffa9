"""Reads JSON Lines, and so the service's prediction log, or one JSON array of objects, as columns of text."""

import codecs
import json
import math
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any, cast

import pyarrow as pa

from denserve_serving.errors import InputError
from denserve_serving.inference.cells import normalize_text
from denserve_training.tables.chunk import BATCH_ROWS, Chunk
from denserve_training.tables.encoding import Text
from denserve_training.tables.notes import Notes

# What the log says of a request is no feature, and its answer would give the label away.
_LOG_FIELDS = {"time", "request_id", "model", "version", "row", "id", "features", "prediction", "probability"}
_MAX_OBJECT_CHARACTERS = 16 << 20
_BETWEEN_OBJECTS = re.compile(r"[\s,\ufeff]*")


class JsonReader:
    def __init__(self, text: Text, wanted: Collection[str]) -> None:
        self._text = text
        self.notes: list[str] = []
        self._rows = 0
        has_floats: dict[str, bool] = {}
        row: dict[str, Any] = {}
        for row in self._read_rows():
            self._rows += 1
            for key, value in row.items():
                if not has_floats.get(key):
                    has_floats[key] = isinstance(value, float) and math.isfinite(value)
        if not has_floats:
            raise InputError("the file is empty: its JSON has no fields")
        if self._rows == 1 and _wraps_a_table(row, wanted):
            raise InputError(
                "it is one JSON object with the table inside it: write an array of objects, or an object a line "
                '(in pandas, orient="records")'
            )
        self.names = list(has_floats)
        self.typed_numbers = {index for index, name in enumerate(self.names) if has_floats[name]}

    def chunks(self, notes: Notes) -> Iterator[Chunk]:
        # A log may have grown since its names were read.
        rows = islice(self._read_rows(), self._rows)
        done = 0
        while batch := list(islice(rows, BATCH_ROWS)):
            done += len(batch)
            columns = [pa.array([_text(row.get(name)) for row in batch], pa.string()) for name in self.names]
            yield Chunk(pa.table(columns, self.names), done / self._rows)

    def _read_rows(self) -> Iterator[dict[str, Any]]:
        for row in _Scanner(self._text).objects():
            features = row.get("features")
            if isinstance(features, dict):
                added = {key: value for key, value in row.items() if key not in _LOG_FIELDS}
                if isinstance(row.get("id"), dict):
                    added |= row["id"]
                row = added | features
            yield row


class _Scanner:
    """Decodes an object at a time, however they are spaced, so that the file is never in memory as a whole."""

    def __init__(self, text: Text) -> None:
        self._blocks = text.blocks()
        self._utf8 = codecs.getincrementaldecoder("utf-8")()
        self._json = json.JSONDecoder()
        self._buffer = ""
        self._position = 0
        self._lines_before = 0

    def objects(self) -> Iterator[dict[str, Any]]:
        in_array = False
        while character := self._peek():
            if character == "{":
                yield self._decode()
            elif character == "[" and not in_array:
                in_array = True
                self._position += 1
            elif character == "]" and in_array:
                in_array = False
                self._position += 1
            else:
                raise InputError(f"line {self._line()} is not a JSON object: each row must be one, with named fields")
        if in_array:
            raise InputError("its JSON array is never closed, so the file may be cut off")

    def _peek(self) -> str:
        """Move to the next value, and return its first character, or nothing at the end."""
        while True:
            if between := _BETWEEN_OBJECTS.match(self._buffer, self._position):
                self._position = between.end()
            if self._position < len(self._buffer):
                return self._buffer[self._position]
            if not self._read_more():
                return ""

    def _decode(self) -> dict[str, Any]:
        while True:
            try:
                row, self._position = self._json.raw_decode(self._buffer, self._position)
                return cast(dict[str, Any], row)
            except (ValueError, RecursionError) as error:
                if len(self._buffer) - self._position > _MAX_OBJECT_CHARACTERS or not self._read_more():
                    cause = getattr(error, "msg", "it is too large or too deep")
                    raise InputError(f"line {self._line()} is not a JSON object: {cause}") from None

    def _read_more(self) -> bool:
        block = next(self._blocks, None)
        if block is None:
            self._utf8.decode(b"", final=True)
            return False
        self._lines_before = self._line() - 1
        self._buffer = self._buffer[self._position :] + self._utf8.decode(block.data)
        self._position = 0
        return True

    def _line(self) -> int:
        return self._lines_before + self._buffer.count("\n", 0, self._position) + 1


def _wraps_a_table(row: dict[str, Any], wanted: Collection[str]) -> bool:
    plain_keys = [key for key, value in row.items() if not isinstance(value, list | dict)]
    return len(plain_keys) < len(row) and not any(normalize_text(key) in wanted for key in plain_keys)


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return json.dumps(value)
