"""Decodes JSON rows straight into a model's encoded values, with msgspec types that are made for that model.

It takes only the spellings that need no remark: what they mean still comes from `Column`. For any other it gives up,
and the encoder reads the rows.
"""

import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from typing import Any, Literal, Self

import msgspec
import numpy as np
from msgspec.structs import astuple

from denserve_serving.errors import InputError
from denserve_serving.inference.column import Column, Warnings
from denserve_serving.inference.encoder import Encoder, PackedRows

_MAX_FEATURES = 256  # msgspec finds a key that comes out of order by trying every field.
_MAX_ENUM_VALUES = 256
_MISSING_SPELLINGS = ("", "?", "NA", "N/A")
_MAX_CODE_DIGITS = 18


class _Category(float, Enum):
    """Its value, which msgspec looks up, is a category's name. As a float, it is that category's code."""

    def __new__(cls, name: str, code: float) -> Self:
        member = float.__new__(cls, code)
        member._value_ = name
        return member


class TypedRows:
    """Reads the "instances" of a JSON object. Any thread may use it."""

    def __init__(self, encoder: Encoder) -> None:
        self._width = encoder.width
        self._pack = struct.Struct(f"{encoder.width}d").pack
        # Dates, and categories that have many values or may come as numbers. They are looked up after decoding.
        self.loose: list[tuple[int, Column, dict[Any, float]]] = []
        fields = []
        for index, column in enumerate(encoder.columns):
            kind = _type_of(column)
            if kind is None:
                kind = str | int | None
                self.loose.append((index, column, _spellings(column)))
            elif _is_quietly_missing(column, None):
                kind = kind | None
            fields.append((f"cell{index}", kind))
        names = {field: name for (field, _), name in zip(fields, encoder.names, strict=True)}
        self._by_name = _decoder(fields, rename=names)
        self._by_position = _decoder(fields, array_like=True, forbid_unknown_fields=True)

    @classmethod
    def of(cls, encoder: Encoder) -> Self | None:
        """Return None for features that such types do not suit."""
        kinds = {column.feature.kind for column in encoder.columns}
        if encoder.width > _MAX_FEATURES or encoder.dtype != np.float64 or kinds & {"integer", "text"}:
            return None
        try:
            return cls(encoder)
        except ValueError:  # msgspec takes no name with a quote, a backslash or a control character.
            return None

    def decode(
        self, text: bytes, named: bool, warnings: Warnings, first_row: int, cell_count: int | None = None
    ) -> PackedRows | None:
        """Return the encoded rows, or None if any has an unusual spelling, or if they lack so many cells in all.

        Of a repeated key, the last counts.
        """
        decoder = self._by_name if named else self._by_position
        try:
            structs = decoder.decode(text).instances
        except ValueError, RecursionError:
            return None
        if cell_count is not None and len(structs) * self._width != cell_count:
            return None
        rows: Any = map(astuple, structs)
        if self.loose:
            rows = self._read_loose(list(map(list, rows)), warnings, first_row)
        pack = self._pack
        packed = []
        for cells in rows:
            try:
                packed.append(pack(*cells))
            except struct.error:
                packed.append(pack(*[math.nan if cell is None else cell for cell in cells]))
        return packed

    def _read_loose(self, rows: list[list[Any]], warnings: Warnings, first_row: int) -> list[list[Any]]:
        for number, cells in enumerate(rows, first_row):
            for index, column, spellings in self.loose:
                value: float | str | None = spellings.get(cells[index])
                if value is None:
                    value = column.read(cells[index], number, warnings)
                cells[index] = value
        return rows


def _type_of(column: Column) -> Any:
    """Return a type whose instances are the column's encoded values, if there is one."""
    feature = column.feature
    if feature.kind == "number":
        return float
    if feature.kind == "boolean":
        return bool | Literal[0, 1]
    if feature.kind != "category" or not 0 < len(feature.categories or ()) <= _MAX_ENUM_VALUES:
        return None
    spellings = _spellings(column)
    if any(type(spelling) is int for spelling in spellings):
        return None
    members: Any = {f"value{index}": pair for index, pair in enumerate(spellings.items())}
    return _Category("Category", members)


def _spellings(column: Column) -> dict[Any, float]:
    """Return the usual spellings of a column's values, each with its code."""
    known = column.known or {}
    spellings: dict[Any, float] = dict(known)
    for name, code in known.items():
        if name.isascii() and name.isdecimal() and len(name) <= _MAX_CODE_DIGITS and name == str(int(name)):
            spellings[int(name)] = code
    for word in _MISSING_SPELLINGS:
        if word not in known and _is_quietly_missing(column, word):
            spellings[word] = math.nan
    return spellings


def _is_quietly_missing(column: Column, cell: str | None) -> bool:
    warnings: Warnings = {}
    with suppress(InputError):
        value = column.read(cell, 1, warnings)
        return value != value and not warnings
    return False


def _decoder(fields: Sequence[tuple[str, Any]], **options: Any) -> msgspec.json.Decoder[Any]:
    row = msgspec.defstruct("Row", fields, gc=False, **options)
    return msgspec.json.Decoder(msgspec.defstruct("Body", [("instances", list[row])]))  # type: ignore[valid-type]
