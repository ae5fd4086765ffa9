"""A model as named tensors, which is how the protocols of other servers see it."""

from itertools import accumulate
from typing import Any

import numpy as np
from msgspec import Struct

from denserve_serving.errors import InputError, show, show_all
from denserve_serving.inference.allowance import Allowance
from denserve_serving.inference.cells import REPEATED, NotFinite
from denserve_serving.inference.encoder import Encoder, Warnings
from denserve_serving.runtime.session import Array, Session, Tensor
from denserve_serving.store.manifest import Manifest

_COLUMN_TYPES = {"number": np.float64, "boolean": np.bool_}
_MAX_DIMENSIONS = 16
_PIECE_CELLS = 20_000
_SHORT_ROWS = 32
_CELL_BYTES = 8  # The text that a cell counts as.


class Cells(Struct):
    """A tensor as JSON gave it. An array for each of many short inputs would cost more than their prediction."""

    shape: tuple[int, ...]
    flat: list[Any]
    kinds: set[type]


class WithMissing(Struct):
    """A binary tensor that holds NaN, which stands for a missing value."""

    array: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape


type Sent = Array | Cells | WithMissing


class Signature:
    """Takes the graph's own inputs, or one input for each feature. `inputs` is the form that is advertised."""

    def __init__(self, manifest: Manifest, session: Session, encoder: Encoder) -> None:
        self._encoder = encoder
        self._takes_null = np.array([feature.takes_null for feature in manifest.features])
        own = session.inputs
        if manifest.training is not None:  # Callers send raw values, and never the graph's codes.
            own = [Tensor(own[0].name, own[0].dtype, (-1, encoder.width))]
        columns = [Tensor(f.name, np.dtype(_COLUMN_TYPES.get(f.kind, object)), (-1, 1)) for f in manifest.features]
        self.inputs = own
        if manifest.training is not None and not encoder.numeric:
            self.inputs = columns
        self._forms: dict[frozenset[str], list[Tensor]] = {}
        for form in (own, columns):
            self._forms.setdefault(frozenset(tensor.name for tensor in form), form)
        # False only where the graph's own inputs have the features' names, and so may have other shapes or an order.
        self.takes_features = self._forms[frozenset(encoder.names)] is columns
        self.sole_input = own[0].name if len(own) == 1 else None

    def rows(self, tensors: dict[str, Sent], warnings: Warnings, allowance: Allowance) -> Array:
        """Encode a request's tensors. Numeric arrays must be finite, and all else may hold any cells."""
        columns = self._short_columns(tensors)
        if columns is None:
            arrays = {name: as_array(sent) for name, sent in tensors.items()}
            return self._from_arrays(arrays, WithMissing in map(type, tensors.values()), warnings, allowance)
        allowance.check(len(columns) * len(columns[0]) * _CELL_BYTES)
        return self._encoder.encode(list(map(list, zip(*columns, strict=True))), warnings)

    def _short_columns(self, tensors: dict[str, Sent]) -> list[list[Any]] | None:
        """Return each feature's cells, if a few rows came as JSON with one input for each feature."""
        if not self.takes_features or len(tensors) != self._encoder.width:
            return None
        columns = []
        for name in self._encoder.names:
            sent = tensors.get(name)
            if type(sent) is not Cells or not 0 < len(sent.flat) <= _SHORT_ROWS:
                return None
            if not sent.shape or sent.shape[1:] not in ((), (1,)):
                return None
            columns.append(sent.flat)
        return columns if len(set(map(len, columns))) == 1 else None

    def _from_arrays(
        self, tensors: dict[str, Array], has_missing: bool, warnings: Warnings, allowance: Allowance
    ) -> Array:
        encoder = self._encoder
        array = tensors.get(self.sole_input or "")
        if (
            array is not None
            and not has_missing
            and len(tensors) == 1
            and encoder.numeric
            and array.shape[1:] == (encoder.width,)
            and array.size
            and array.dtype.kind in "fiu"
        ):
            return array.astype(np.float64, copy=False)
        form = self._forms.get(frozenset(tensors))
        if form is None:
            raise InputError(
                f"expected the inputs {show_all(t.name for t in self.inputs)}, got {show_all(tensors) or 'none'}"
            )
        blocks = [_block(tensor, tensors[tensor.name]) for tensor in form]
        if len(counts := {len(block) for block in blocks}) > 1:
            raise InputError(f"the inputs have different numbers of rows: {show_all(sorted(counts))}")
        starts = accumulate((block.shape[1] for block in blocks), initial=0)
        if not has_missing and all(
            self._is_encoded(block, start) for block, start in zip(blocks, starts, strict=False)
        ):
            return np.hstack([block.astype(encoder.dtype) for block in blocks])
        count = len(blocks[0])
        step = max(1, _PIECE_CELLS // encoder.width)
        parts = []
        for at in range(0, count, step):
            allowance.check(count * encoder.width * _CELL_BYTES)
            cells = np.concatenate([block[at : at + step] for block in blocks], axis=1, dtype=object)
            if has_missing:
                self._mark_missing(cells, at + 1)
            parts.append(encoder.encode(cells.tolist(), warnings, at + 1))
        return encoder.matrix(parts)

    def _mark_missing(self, cells: Array, first_row: int) -> None:
        is_nan = cells != cells
        if len(refused := np.argwhere(is_nan & ~self._takes_null)):
            row, column = refused[0]
            name = show(self._encoder.names[column])
            raise InputError(f"row {first_row + row}: feature {name} is NaN, and cannot be missing", "not_finite")
        cells[is_nan] = None

    def _is_encoded(self, block: Array, start: int) -> bool:
        columns = self._encoder.columns[start : start + block.shape[1]]
        kinds = {column.feature.kind for column in columns}
        if kinds == {"integer"} and block.dtype.kind in "iu":
            return all(np.can_cast(block.dtype, column.dtype) for column in columns)
        return kinds == {"number"} and block.dtype.kind in "fiu"


def _block(tensor: Tensor, array: Array) -> Array:
    """Reshape an input to a line a row, or refuse its shape."""
    shape = array.shape[1:]
    width = tensor.width
    if not array.ndim or not (shape == tensor.shape[1:] or shape == (width,) or (not shape and width == 1)):
        raise InputError(
            f"input {show(tensor.name)} must have shape {[-1, *tensor.shape[1:]]}, got {list(array.shape)}",
            "wrong_width",
        )
    if not len(array):
        raise InputError(f"input {show(tensor.name)} is empty: send at least one row", "no_rows")
    return array.reshape(len(array), width)


def from_nested(name: str, value: Any) -> Array | Cells:
    """Flatten nested JSON lists, or refuse them. An array stays as it is."""
    if type(value) is np.ndarray:
        return value
    shape: tuple[int, ...] = ()
    level = [value]
    if type(value) is list:
        shape = (len(value),)
        level = value
    while level and type(level[0]) is list and len(shape) < _MAX_DIMENSIONS:
        shape += (len(level[0]),)
        if any(type(item) is not list or len(item) != shape[-1] for item in level):
            raise InputError(f"input {show(name)} is ragged: its lists differ in length or depth", "wrong_width")
        level = [cell for item in level for cell in item]
    kinds = set(map(type, level))
    if list in kinds or dict in kinds:
        raise InputError(f"input {show(name)} is ragged, or holds an object where a value belongs", "invalid_value")
    if type(REPEATED) in kinds:
        raise InputError(f"input {show(name)} is given twice", "duplicate_feature")
    if NotFinite in kinds:
        raise InputError(f"input {show(name)} holds NaN, an infinity or a number that overflows", "not_finite")
    return Cells(shape, level, kinds)


def as_array(sent: Sent) -> Array:
    """Make an array: of numbers where that loses nothing, and otherwise of objects."""
    if isinstance(sent, WithMissing):
        return sent.array
    if not isinstance(sent, Cells):
        return sent
    exact = sent.kinds <= {float, int} and (int not in sent.kinds or max(map(abs, sent.flat)) <= 2**53)
    return np.array(sent.flat, np.float64 if exact else object).reshape(sent.shape)
