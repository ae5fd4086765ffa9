"""A model as named tensors, which is how the protocols of other servers see it."""

from itertools import accumulate
from typing import Any

import numpy as np

from denserve_serving.errors import InputError, show, show_all
from denserve_serving.inference.allowance import Allowance
from denserve_serving.inference.cells import REPEATED, NotFinite
from denserve_serving.inference.encoder import Encoder, Warnings
from denserve_serving.runtime.session import Array, Session, Tensor
from denserve_serving.store.manifest import Manifest

_COLUMN_TYPES = {"number": np.float64, "boolean": np.bool_}
_MAX_DIMENSIONS = 16
_PIECE_CELLS = 20_000
_CELL_BYTES = 8  # The text that a cell counts as.


class Signature:
    """Takes the graph's own inputs, or one input for each feature. `inputs` is the form that is advertised."""

    def __init__(self, manifest: Manifest, session: Session, encoder: Encoder) -> None:
        self._encoder = encoder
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
        self.sole_input = own[0].name if len(own) == 1 else None

    def rows(self, tensors: dict[str, Array], warnings: Warnings, allowance: Allowance) -> Array:
        """Encode a request's tensors. Numeric arrays must be finite, and object arrays may hold any cells."""
        encoder = self._encoder
        array = tensors.get(self.sole_input or "")
        if (
            array is not None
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
        if all(self._is_encoded(block, start) for block, start in zip(blocks, starts, strict=False)):
            return np.hstack([block.astype(encoder.dtype) for block in blocks])
        count = len(blocks[0])
        step = max(1, _PIECE_CELLS // encoder.width)
        parts = []
        for at in range(0, count, step):
            allowance.check(count * encoder.width * _CELL_BYTES)
            cells = np.concatenate([block[at : at + step] for block in blocks], axis=1, dtype=object)
            parts.append(encoder.encode(cells.tolist(), warnings, at + 1))
        return encoder.matrix(parts)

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


def from_nested(name: str, value: Any) -> Array:
    """Make an array of nested JSON lists: of numbers where that loses nothing, and otherwise of objects."""
    if isinstance(value, np.ndarray):
        return value
    shape: list[int] = []
    level = [value]
    while level and type(level[0]) is list and len(shape) < _MAX_DIMENSIONS:
        shape.append(len(level[0]))
        if any(type(item) is not list or len(item) != shape[-1] for item in level):
            raise InputError(f"input {show(name)} is ragged: its lists differ in length or depth", "wrong_width")
        level = [cell for item in level for cell in item]
    kinds = set(map(type, level))
    if not kinds.isdisjoint((list, dict)):
        raise InputError(f"input {show(name)} is ragged, or holds an object where a value belongs", "invalid_value")
    if type(REPEATED) in kinds:
        raise InputError(f"input {show(name)} is given twice", "duplicate_feature")
    if NotFinite in kinds:
        raise InputError(f"input {show(name)} holds NaN, an infinity or a number that overflows", "not_finite")
    exact = kinds <= {float, int} and (int not in kinds or max(map(abs, level)) <= 2**53)
    return np.array(level, np.float64 if exact else object).reshape(shape)
