"""Reads lists of numbers from simdjson's views straight into numpy.

`as_buffer` flattens any nesting, so the punctuation of the body has to prove the shape.
"""

from typing import Any

import numpy as np
import simdjson

from denserve_serving.runtime.session import Array

_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"[],"))
_FLOAT64 = np.dtype(np.float64)
# From this size, numpy counts a byte faster than `bytes.count` does.
_NUMPY_COUNT_BYTES = 3000
_WIDE_ROW_BYTES = 100


def numbers_in(view: Any) -> Array | None:
    """Return a list's numbers at any depth, or None unless it holds some, nothing else, and as many an item."""
    try:
        numbers = np.frombuffer(view.as_buffer(of_type="d"), _FLOAT64)
    except TypeError, ValueError:
        return None
    if not len(numbers) or len(numbers) % len(view):
        return None
    return numbers


def matrix_of(rows: Any, body: bytes) -> Array | None:
    """Return rows as a matrix, if they are one and the body has no other list."""
    if not len(rows) or type(rows[0]) is not simdjson.Array or (numbers := numbers_in(rows)) is None:
        return None
    count = len(rows)
    width = len(numbers) // count
    if count == 1:
        regular = body.find(b"[", body.find(b"[") + 1) == body.rfind(b"[")
    elif len(body) < _WIDE_ROW_BYTES * count:
        row = b"[" + b"," * (width - 1) + b"]"
        regular = body.translate(None, _NOT_PUNCTUATION).strip(b",") == b"[" + (row + b",") * (count - 1) + row + b"]"
    else:
        # Wide rows are few for their bytes: it is quicker to ask each its length.
        regular = count_lists(body) == count + 1 and all_as_wide(rows, width)
    if not regular:
        return None
    return numbers.reshape(count, width)


def all_as_wide(rows: Any, width: int) -> bool:
    return all(type(row) is simdjson.Array and len(row) == width for row in rows)


def count_lists(body: bytes) -> int:
    """Count the opening brackets, those in strings too."""
    if len(body) < _NUMPY_COUNT_BYTES:
        return body.count(b"[")
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord("[")))
