"""Reads a JSON body whose bulk is a list of rows, as fast as is safe.

What is valid does not depend on size: wherever simdjson refuses some text, Python's own parser has the last word.
"""

import json
import math
import threading
from collections.abc import Callable, Container
from itertools import chain
from typing import Any, NamedTuple

import simdjson

from denserve_serving.errors import DenserveError, InputError, TooLargeError, UnreadableError, show
from denserve_serving.inference.allowance import LOOP_BYTES, Allowance, NeedsThread
from denserve_serving.inference.cells import REPEATED, NotFinite

Fields = dict[str, Any]

# simdjson takes a few milliseconds over this much. A larger body is never parsed on the event loop.
LARGE_BYTES = 3 << 20
OBJECT_BYTES = 8  # About what a byte of JSON takes as Python values.
_MAX_FIELDS = 32
_MAX_DEPTH = 1024


class Bulk(NamedTuple):
    """The fields that hold a body's rows, and how to read one."""

    keys: Container[str]
    # From simdjson's view of the list, the body, the whole document and the allowance, to a value that holds no view.
    read: Callable[[Any, bytes, Any, Allowance], Any]


NO_BULK = Bulk((), lambda *_: None)


class _RepeatedKey(ValueError):
    pass


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.parser = simdjson.Parser()


_local = _PerThread()


def read_object(body: bytes, allowance: Allowance, bulk: Bulk = NO_BULK, max_rows: int = 0) -> Fields:
    """Return the body's top-level fields, as exact Python values but for what `bulk` makes of its own."""
    try:
        return _parse(body, allowance, bulk, max_rows)
    except (DenserveError, NeedsThread) as error:
        # Its traceback holds views of the parser, which would block that parser's next use.
        raise error.with_traceback(None) from None
    except ValueError, RuntimeError:
        pass
    allowance.check(len(body))
    return _parse_in_python(body)


def _parse(body: bytes, allowance: Allowance, bulk: Bulk, max_rows: int) -> Fields:
    parser = _local.parser
    if len(body) > LARGE_BYTES:  # A parser keeps the memory of the largest body that it has read.
        parser = simdjson.Parser()
    document: Any = parser.parse(body)
    if type(document) is not simdjson.Object:
        raise _not_an_object([] if type(document) is simdjson.Array else document)
    fields: Fields = {}
    for key in document:
        if key in fields:
            raise _twice(key)
        if len(fields) > _MAX_FIELDS or "\0" in key:
            raise InputError(f"the body has the unknown field {show(key)}", "unknown_field")
        value: Any = document[key]
        kind = type(value)
        if kind is simdjson.Array and key in bulk.keys:
            check_rows(len(value), max_rows)
            value = bulk.read(value, body, document, allowance)
        elif kind is simdjson.Array or kind is simdjson.Object:
            value = copy_out(value, body, allowance)
        fields[key] = value
    return fields


def copy_out(view: Any, body: bytes, allowance: Allowance) -> Any:
    """Turn simdjson's view of a value into Python's. Call it only from a `Bulk`'s reader."""
    kind = type(view)
    if kind is not simdjson.Array and kind is not simdjson.Object:
        return view
    if allowance.on_loop and len(body) > LOOP_BYTES:
        allowance.check(len(view))  # Most lists that are too long show it by their count, which costs nothing.
        allowance.check(len(view.mini))
    if kind is simdjson.Object:
        value = view.as_dict()
        if len(value) != len(view):
            raise _RepeatedKey
        return value
    items = view.as_list()
    if dict in set(map(type, items)) and count_keys(view) != sum(len(item) for item in items if type(item) is dict):
        raise _RepeatedKey
    return items


def count_keys(rows: Any) -> int:
    """Count the keys of the objects in simdjson's view of a list. One that is repeated counts each time."""
    return sum([len(row) for row in rows if type(row) is simdjson.Object])


def _parse_in_python(body: bytes) -> Fields:
    """Read a body that simdjson refused, or that repeats a key.

    A NaN or a repeated key is marked, so that it is refused with its row if it is a feature's, and otherwise ignored.
    """
    if not body.strip():
        raise UnreadableError('the body is empty: expected JSON such as {"instances": [[1, 2]]}', "invalid_json")
    try:
        fields = _PYTHON_PARSER.decode(body.decode("utf-8-sig"))
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise UnreadableError(f"the body is not valid JSON: {error}", "invalid_json") from None
    if not isinstance(fields, dict):
        raise _not_an_object(fields)
    _check_depth(fields)
    for key, value in fields.items():
        if value is REPEATED:
            raise _twice(key)
    return fields


def _check_depth(fields: Fields) -> None:
    """Hold Python's parser to simdjson's limit. Its own is the size of the stack."""
    level: list[Any] = [fields]
    for _ in range(_MAX_DEPTH):
        values = chain.from_iterable(outer.values() if type(outer) is dict else outer for outer in level)
        level = [value for value in values if type(value) is list or type(value) is dict]
        if not level:
            return
    raise _too_deep()


def _finite(convert: Callable[[str], float]) -> Callable[[str], float | NotFinite]:
    def parse(text: str) -> float | NotFinite:
        if math.isfinite(float(text)):
            return convert(text)
        return NotFinite(text)

    return parse


def _marking_repeats(pairs: list[tuple[str, Any]]) -> Fields:
    fields: Fields = {}
    for key, value in pairs:
        fields[key] = REPEATED if key in fields else value
    return fields


_PYTHON_PARSER = json.JSONDecoder(
    parse_constant=NotFinite, parse_float=_finite(float), parse_int=_finite(int), object_pairs_hook=_marking_repeats
)


def _too_deep() -> UnreadableError:
    return UnreadableError(f"the body is nested more than {_MAX_DEPTH:,} levels deep", "too_deep")


def _twice(key: str) -> UnreadableError:
    return UnreadableError(f"the body has the field {show(key)} twice", "duplicate_field")


def _not_an_object(found: Any) -> InputError:
    return InputError(
        f'the body must be an object such as {{"instances": [[1, 2]]}}, got {show(found)}', "invalid_body"
    )


def check_rows(count: int, max_rows: int) -> None:
    if count > max_rows:
        raise TooLargeError(f"the request has {count:,} rows, and the limit is {max_rows:,}", "too_many_rows")
