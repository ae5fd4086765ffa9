"""The Open Inference Protocol's types, and its raw form of a tensor."""

import math
from typing import Any

import numpy as np

from denserve_serving.errors import InputError, show
from denserve_serving.inference.tensors import WithMissing
from denserve_serving.runtime.session import Array

DATATYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"{sign}INT{bits}": np.dtype(f"{sign.lower()}int{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BYTES": np.dtype(object),
}
NAMES = {dtype: name for name, dtype in DATATYPES.items()}
_LENGTH_BYTES = 4  # Each element of a BYTES tensor starts with its length.


def read(name: str, dtype: np.dtype[Any], shape: tuple[int, ...], raw: memoryview) -> Array | WithMissing:
    count = math.prod(shape)
    if dtype.kind == "O":
        return np.array(_texts(name, raw, count), object).reshape(shape)
    if len(raw) != count * dtype.itemsize:
        raise InputError(
            f"input {show(name)}: shape {list(shape)} takes {count * dtype.itemsize:,} bytes, got {len(raw):,}"
        )
    if dtype.kind == "b":
        return np.frombuffer(raw, np.uint8).astype(bool).reshape(shape)
    array = np.frombuffer(raw, dtype.newbyteorder("<")).astype(dtype).reshape(shape)  # The copy is aligned.
    if dtype.kind != "f" or np.count_nonzero(np.isfinite(array)) == count:
        return array
    if len(infinite := np.argwhere(np.isinf(array))):
        raise InputError(f"row {infinite[0][0] + 1}: input {show(name)} holds an infinity", "not_finite")
    return WithMissing(array)


def write(array: Array) -> bytes:
    if array.dtype.kind != "O":
        return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    elements = (text.encode() for text in array.ravel())
    return b"".join(len(element).to_bytes(_LENGTH_BYTES, "little") + element for element in elements)


def _texts(name: str, raw: memoryview, count: int) -> list[str]:
    texts: list[str] = []
    at = 0
    try:
        while len(texts) < count and at + _LENGTH_BYTES <= len(raw):
            start = at + _LENGTH_BYTES
            end = start + int.from_bytes(raw[at:start], "little")
            texts.append(str(raw[start:end], "utf-8"))
            at = end
    except UnicodeError:
        raise InputError(f"input {show(name)}: element {len(texts) + 1} is not UTF-8 text") from None
    if len(texts) != count or at != len(raw):
        raise InputError(f"input {show(name)}: its bytes do not hold exactly {count:,} elements")
    return texts
