"""Turns cells into a matrix with one column a feature, or names the value that does not fit.

Requests arrive as rows; files, frames and training's table arrive as columns. `Column` gives both their meaning.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, cycle
from typing import Any, Self

import numpy as np

from denserve_serving.errors import InputError, plural, show, show_all
from denserve_serving.inference import cells
from denserve_serving.inference.column import Column, Warnings
from denserve_serving.inference.plain_columns import PlainColumn
from denserve_serving.runtime.session import Array, Session
from denserve_serving.store.manifest import Feature, Manifest

__all__ = ["Encoder", "PackedRows", "Rows", "Warnings"]

# Each row's float64 values as bytes. They wait like this for their batch, since a numpy call costs more than a row.
type PackedRows = list[bytes]
type Rows = Array | PackedRows

_PIECE_VALUES = 20_000


class Encoder:
    def __init__(self, columns: list[Column], dtype: np.dtype[Any]) -> None:
        """`dtype` is that of the matrix."""
        self.columns = columns
        self.dtype = dtype
        self.names = [column.feature.name for column in columns]
        self.width = len(columns)
        # Whether a matrix of numbers is already encoded.
        self.numeric = all(column.feature.kind == "number" for column in columns)
        self._known = [column.known for column in columns]
        self._piece_rows = max(1, _PIECE_VALUES // self.width)

    @classmethod
    def for_model(cls, manifest: Manifest, session: Session) -> Self:
        missing_words = cells.missing_words(manifest.training.gap_words if manifest.training else [])
        dtypes = [tensor.dtype for tensor in session.inputs for _ in range(tensor.width)]
        # The graph's further inputs are the calendar parts of dates.
        pairs = zip(manifest.features, dtypes, strict=False)
        return cls([Column(feature, dtype, missing_words) for feature, dtype in pairs], session.row_type)

    @classmethod
    def for_training(cls, features: list[Feature]) -> Self:
        """Make the encoder of a model that is trained here, and may have no graph yet. It takes missing values."""
        dtype = np.dtype(np.float64)
        missing_words = cells.missing_words([])
        lenient = [feature.model_copy(update={"takes_missing": True}) for feature in features]
        return cls([Column(feature, dtype, missing_words) for feature in lenient], dtype)

    def encode_columns(
        self, columns: Iterable[PlainColumn], count: int, warnings: Warnings, first_row: int = 1
    ) -> Array:
        """Encode `count` rows that come as one column for each feature, in order. One column is held at a time."""
        matrix = np.empty((count, self.width), self.dtype)
        for index, (column, plain) in enumerate(zip(self.columns, columns, strict=True)):
            matrix[:, index] = column.read_all(plain, warnings, first_row)
        return matrix

    def encode(self, rows: Sequence[Any], warnings: Warnings, first_row: int = 1) -> Array:
        """Encode rows, each of which is a list in feature order, or a dict by feature name."""
        size = self._piece_rows
        if len(rows) > size:
            # In pieces, since numpy holds the interpreter while it converts a list.
            return np.concatenate(
                [self.encode(rows[at : at + size], warnings, first_row + at) for at in range(0, len(rows), size)]
            )
        width = self.width
        flat = self._flatten(rows, first_row)
        # A text that comes again has the same value, and has had its warning.
        texts: dict[tuple[int, str], float | str] = {}
        for index, (cell, known) in enumerate(zip(flat, cycle(self._known))):
            kind = type(cell)
            if known is None:
                if kind is float or kind is int:
                    continue
            elif kind is str and cell in known:
                flat[index] = known[cell]
                continue
            place = index % width
            if kind is str and (place, cell) in texts:
                flat[index] = texts[place, cell]
                continue
            flat[index] = self.columns[place].read(cell, first_row + index // width, warnings)
            if kind is str:
                texts[place, cell] = flat[index]
        return np.array(flat, self.dtype).reshape(-1, width)

    def matrix(self, parts: Sequence[Rows]) -> Array:
        """Join encoded rows into one matrix."""
        if set(map(type, parts)) == {list}:
            return np.frombuffer(b"".join(chain.from_iterable(parts))).reshape(-1, self.width)
        arrays = [part if isinstance(part, np.ndarray) else self.matrix([part]) for part in parts]
        if len(arrays) == 1:
            return arrays[0]
        return np.concatenate(arrays)

    def invalid_row_error(self, row: Any, number: int) -> InputError:
        expected = f"{plural(self.width, 'value')} ({show_all(self.names, 6)})"
        if isinstance(row, list):
            return InputError(f"row {number}: expected {expected}, got {len(row):,}", "wrong_width")
        return InputError(
            f"row {number}: expected a list of {expected} or an object by feature name, got {show(row)}. "
            "A single row goes in a list of its own: [[...]]",
            "invalid_row",
        )

    def cells_of(self, row: dict[str, Any], number: int) -> list[Any]:
        """Return a named row's values in feature order, whatever the letter case of its keys."""
        return [row[key] for key in self._keys_of(row, number)]

    def _keys_of(self, row: dict[str, Any], number: int) -> list[str]:
        spellings: dict[str, list[str]] = {}
        for key in row.keys() - self.names:
            spellings.setdefault(cells.normalize_text(key), []).append(key)
        found = []
        for name in self.names:
            if name in row:
                found.append(name)
                continue
            keys = spellings.get(cells.normalize_text(name), [])
            if len(keys) > 1:
                raise InputError(f"row {number}: {show_all(sorted(keys))} all name feature {show(name)}", "invalid_row")
            if not keys:
                given = show_all(row, 6) or "no keys"
                raise InputError(
                    f"row {number}: feature {show(name)} is missing; the row has {given}", "missing_feature"
                )
            found.append(keys[0])
        return found

    def _flatten(self, rows: Sequence[Any], first_row: int) -> list[Any]:
        """Return the rows' cells, each row's in feature order."""
        flat: list[Any] = []
        names = keys = self.names
        spelt_like: dict[str, Any] | None = None  # The row that `keys` were found for.
        for number, row in enumerate(rows, first_row):
            if type(row) is dict:
                try:
                    flat += [row[name] for name in names]
                except KeyError:
                    if spelt_like is None or row.keys() != spelt_like.keys():
                        keys = self._keys_of(row, number)
                        spelt_like = row
                    flat += [row[key] for key in keys]
            elif type(row) is list and len(row) == self.width:
                flat += row
            else:
                raise self.invalid_row_error(row, number)
        return flat
