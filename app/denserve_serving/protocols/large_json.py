"""Cuts the bulk of a large JSON body into pieces that are parsed one by one.

A parser holds the interpreter for as long as it takes, and needs many times the text's size. A cut is only a guess
until the piece before it parses as a list, which it cannot do if the cut lay inside a string or a row.
"""

import os
import re
from collections.abc import Callable, Sized
from typing import Any, NamedTuple

import numpy as np
import simdjson

from denserve_serving.errors import InputError, TooLargeError, UnreadableError
from denserve_serving.inference.allowance import Allowance
from denserve_serving.inference.tensors import as_array, from_nested
from denserve_serving.protocols.json_body import NO_BULK, Bulk, Fields, check_rows, copy_out, read_object
from denserve_serving.protocols.json_numbers import count_lists, matrix_of, numbers_in
from denserve_serving.runtime.session import Array

MAX_VALUES = 16_000_000
MAX_CONTAINERS = 2_000_000
# In what cannot be cut up: all but the first of several tensors, say.
MAX_UNCUT_VALUES = 4_000_000
PIECE_BYTES = 1 << 17
PIECE_KEY = "instances"
# The Open Inference Protocol's "inputs" lists tensors, and the bulk is in their "data".
_OF_TENSORS = rb'"\s*:\s*\[\s*\{\s*"(?:name|shape|datatype|data|parameters)"'
_BULK = re.compile(rb'"(instances|outcomes|dataframe_records|data|inputs(?!%b))"\s*:\s*\[\s*(\S)' % _OF_TENSORS)
_CUTS = {b"[": re.compile(rb"(\])\s*,(?=\s*[\[{])"), b"{": re.compile(rb"([\]}])\s*,(?=\s*[\[{])")}
_ANY_CUT = re.compile(rb"(),")
_MAX_ATTEMPTS = 100
_MAX_PIECE_BYTES = 2 << 20
_MAX_DEPTH = 8
_COUNT_BYTES = 1 << 20
_MARKER = os.urandom(16).hex()  # No caller can send it.


class _NotAllNumbers(Exception):
    pass


class Cut[Piece: Sized](NamedTuple):
    """A body with the first items of its bulk list taken out."""

    before: bytes
    pieces: list[Piece]
    after: bytes  # It starts with the list's remaining items.

    def marked_fields(self, allowance: Allowance) -> Fields:
        """Parse what is left, with a marker in place of the pieces to show which list they came from."""
        frame = b'%b"%b",%b' % (self.before, _MARKER.encode(), self.after)
        check_counts(frame, MAX_UNCUT_VALUES)
        return read_object(frame, allowance)


def is_marked(value: Any) -> bool:
    return type(value) is list and value[:1] == [_MARKER]


def should_cut(body: bytes, allowance: Allowance) -> bool:
    return not allowance.on_loop and len(body) > 2 * PIECE_BYTES


def check_counts(body: bytes, max_values: int) -> None:
    """Refuse too many values, which are counted from punctuation before any memory is spent on them."""
    values = containers = 0
    for at in range(0, len(body), _COUNT_BYTES):
        text = np.frombuffer(body, np.uint8, min(_COUNT_BYTES, len(body) - at), at)
        values += int(np.count_nonzero(text == ord(",")))
        containers += int(np.count_nonzero((text | 0x20) == ord("{")))  # "[" differs from "{" by this bit.
    if values > max_values or containers > MAX_CONTAINERS:
        raise TooLargeError(
            f"the body has over {max_values:,} values, or over {MAX_CONTAINERS:,} lists and objects",
            "too_many_values",
        )


def cut_bulk[Piece: Sized](body: bytes, parse: Callable[[bytes], Piece], max_rows: int) -> Cut[Piece] | None:
    """Cut the bulk list up, or return None if it cannot be. `parse` gets an object with a piece under PIECE_KEY."""
    check_counts(body, MAX_VALUES)
    found = _BULK.search(body, 0, _MAX_PIECE_BYTES)
    pieces: list[Piece] = []
    if found is not None:
        cuts = _CUTS.get(found[2], _ANY_CUT)
        start = found.start(2)
        at = start + PIECE_BYTES
        attempts = 0
        rows = 0
        while attempts < _MAX_ATTEMPTS and (cut := cuts.search(body, at, start + _MAX_PIECE_BYTES)):
            piece = _parse_piece(body[start : cut.end(1)], parse)
            if piece is None:
                at = cut.end()
                attempts += 1
                continue
            pieces.append(piece)
            if found[1] != b"data":
                rows += len(piece)
                check_rows(rows, max_rows)
            start = cut.end()
            at = start + PIECE_BYTES
            attempts = 0
        if pieces:
            return Cut(body[: found.start(2)], pieces, body[start:])
    check_counts(body, MAX_UNCUT_VALUES)
    return None


def _parse_piece[Piece: Sized](items: bytes, parse: Callable[[bytes], Piece]) -> Piece | None:
    try:
        piece = parse(b'{"%b":[%b]}' % (PIECE_KEY.encode(), items))
    except UnreadableError:
        return None
    return piece if len(piece) else None


def sole_field(fields: Fields) -> Any:
    """Return a piece's list. A piece with other fields ran past the end of the bulk, and into another list."""
    if len(fields) > 1:
        raise UnreadableError("the piece is more than one list")
    return fields[PIECE_KEY]


def read_fields(body: bytes, allowance: Allowance, bulk: Bulk | None, max_rows: int) -> Fields:
    """Do as `read_object` does, in pieces if the body is large. With a `bulk`, cut numbers become an array."""

    def parse(text: bytes) -> Any:
        allowance.check()
        return sole_field(read_object(text, allowance, _AS_NUMBERS if bulk else NO_BULK, MAX_VALUES))

    if not should_cut(body, allowance) or (cut := cut_bulk(body, parse, max_rows)) is None:
        return read_object(body, allowance, bulk or NO_BULK, max_rows)
    try:
        fields: Fields = _graft(cut.marked_fields(allowance), cut.pieces)
    except _NotAllNumbers:  # Among other values, integers must stay as they came.
        del cut
        return read_fields(body, allowance, None, max_rows)
    return fields


def _numbers_or_values(items: Any, text: bytes, _document: Any, allowance: Allowance) -> Any:
    numbers = None
    if len(items) and type(items[0]) is simdjson.Array:
        numbers = matrix_of(items, text)
    elif count_lists(text) == 1:
        numbers = numbers_in(items)
    if numbers is not None and _are_exact(numbers):
        return numbers
    return copy_out(items, text, allowance)


_AS_NUMBERS = Bulk((PIECE_KEY,), _numbers_or_values)


def _joined(pieces: list[Any], rest: list[Any]) -> Any:
    """Join the pieces and the items that follow them: as one array, or as one list if no piece is an array."""
    if not any(type(piece) is np.ndarray for piece in pieces):
        return [item for piece in (*pieces, rest) for item in piece]
    try:
        parts = [*pieces, as_array(from_nested("", rest))]
    except InputError:
        raise _NotAllNumbers from None
    if any(type(part) is list or part.dtype != np.float64 for part in parts) or len({p.shape[1:] for p in parts}) > 1:
        raise _NotAllNumbers
    return np.concatenate(parts)


def _are_exact(numbers: Array) -> bool:
    """Return whether float64 is sure to hold these as they were sent."""
    return bool(np.abs(numbers).max(initial=0) < 2**53)


def _graft(value: Any, pieces: list[Any], depth: int = 0) -> Any:
    """Return `value` with the pieces back in its marked list."""
    if is_marked(value):
        return _joined(pieces, value[1:])
    if depth < _MAX_DEPTH and type(value) is dict:
        return {key: _graft(inner, pieces, depth + 1) for key, inner in value.items()}
    if depth < _MAX_DEPTH and type(value) is list and value and type(value[0]) is dict:
        return [_graft(inner, pieces, depth + 1) for inner in value]
    return value
