"""Reads a JSON body whose bulk is a list of rows, as fast as is safe."""

import json
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import simdjson

from app.errors import InputError, TooLargeError, UnreadableError, show
from app.inference.cells import NotFinite
from app.inference.session import Array

# Rows of nothing but numbers, all as wide as each other, arrive as a matrix. Anything else arrives as Python values.
Fields = dict[str, Any]

_SMALL_BYTES = 1 << 20
_REUSED_BYTES = 4 << 20
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"[],"))
_FLOAT64 = np.dtype(np.float64)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.parser = simdjson.Parser()


_local = _PerThread()


def read_object(body: bytes, rows_key: str, max_rows: int, exact: bool = False) -> Fields:
    """The body's top-level fields. With `exact`, rows are never a matrix, which would round integers past 2**53."""
    try:
        fields = _parse(body, rows_key, max_rows, exact)
    except (ValueError, RuntimeError) as error:
        cause = str(error)
    else:
        # Raised out here, where no traceback can keep a view of the parser alive and so block its next use.
        if isinstance(fields, InputError):
            raise fields
        return fields
    return _diagnose(body, cause)


def _parse(body: bytes, rows_key: str, max_rows: int, exact: bool) -> Fields | InputError:
    # A parser keeps the memory of the largest body that it has read.
    document: Any = (_local.parser if len(body) <= _REUSED_BYTES else simdjson.Parser()).parse(body)
    if type(document) is not simdjson.Object:
        return _not_an_object([] if type(document) is simdjson.Array else document)
    fields: Fields = {}
    for key in document:
        if key in fields:
            return UnreadableError(f"the body has the field {show(key)} twice", "duplicate_field")
        if len(fields) > 32 or "\0" in key:
            return InputError(f"the body has the unknown field {show(key)}", "unknown_field")
        value: Any = document[key]
        if type(value) is simdjson.Array:
            if key == rows_key and len(value) > max_rows:
                return too_many_rows(len(value), max_rows)
            matrix = _matrix(value, body) if key == rows_key and not exact else None
            value = value.as_list() if matrix is None else matrix
        elif type(value) is simdjson.Object:
            value = value.as_dict()
        fields[key] = value
    return fields


def _matrix(rows: Any, body: bytes) -> Array | None:
    """`as_buffer` flattens any nesting and any raggedness, so the shape is proved from the body's punctuation."""
    try:
        numbers = np.frombuffer(rows.as_buffer(of_type="d"), _FLOAT64)
    except (TypeError, ValueError):
        return None
    count = len(rows)
    if not len(numbers) or len(numbers) % count or type(rows[0]) is not simdjson.Array:
        return None
    width = len(numbers) // count
    if count == 1:
        regular = body.find(b"[", body.find(b"[") + 1) == body.rfind(b"[")
    elif len(body) < 100 * count:
        row = b"[" + b"," * (width - 1) + b"]"
        regular = body.translate(None, _NOT_PUNCTUATION).strip(b",") == b"[" + (row + b",") * (count - 1) + row + b"]"
    else:
        # Wide rows are few for their bytes: it is quicker to ask each its length.
        regular = np.count_nonzero(np.frombuffer(body, np.uint8) == ord("[")) == count + 1 and all(
            type(row) is simdjson.Array and len(row) == width for row in rows
        )
    return numbers.reshape(count, width) if regular else None


def _diagnose(body: bytes, cause: str) -> Fields:
    """simdjson does not say where it stopped. Python's parser does, and it lets a NaN be refused by row and feature."""
    if not body.strip():
        raise UnreadableError('the body is empty: expected JSON such as {"instances": [[1, 2]]}', "invalid_json")
    if len(body) > _SMALL_BYTES:
        raise UnreadableError(
            f"the body is not valid JSON, or holds NaN, Infinity or a number that overflows ({cause})", "invalid_json"
        )
    try:
        text = body.decode("utf-8-sig")
        fields = json.loads(text, parse_constant=NotFinite, parse_float=_finite(float), parse_int=_finite(int))
    except RecursionError:
        raise UnreadableError("the body is nested too deeply", "too_deep") from None
    except ValueError as error:
        raise UnreadableError(f"the body is not valid JSON: {error}", "invalid_json") from None
    if not isinstance(fields, dict):
        raise _not_an_object(fields)
    return fields


def _finite(convert: Callable[[str], float]) -> Callable[[str], float | NotFinite]:
    return lambda text: convert(text) if math.isfinite(float(text)) else NotFinite(text)


def _not_an_object(found: Any) -> InputError:
    return InputError(
        f'the body must be an object such as {{"instances": [[1, 2]]}}, got {show(found)}', "invalid_body"
    )


def too_many_rows(count: int, max_rows: int) -> TooLargeError:
    return TooLargeError(f"the request has {count:,} rows, and the limit is {max_rows:,}", "too_many_rows")
