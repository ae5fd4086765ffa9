"""Writes replies as JSON."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import orjson

Writer = Callable[[Any], bytes]
_PIECE_VALUES = 20_000
_SAMPLED_ITEMS = 8


def dumps(value: Any) -> bytes:
    return orjson.dumps(value, np.ndarray.tolist, orjson.OPT_SERIALIZE_NUMPY)


def dumps_in_pieces(value: Any) -> bytes:
    """Return what `dumps` would, but let other threads run meanwhile: orjson holds the interpreter until it is done."""
    text = io.BytesIO()
    for piece in _pieces(value):
        text.write(piece)
    return text.getvalue()


def _pieces(value: Any) -> Iterator[bytes]:
    if type(value) is dict and _size(value) > _PIECE_VALUES:
        for index, (key, inner) in enumerate(value.items()):
            yield b"%b%b:" % (b"," if index else b"{", dumps(key))
            yield from _pieces(inner)
        yield b"}"
    elif type(value) in (list, np.ndarray) and _size(value) > _PIECE_VALUES:
        step = _PIECE_VALUES // max(1, _size(value) // len(value))
        for at in range(0, len(value), step or 1):
            yield b"," if at else b"["
            if step:
                yield dumps(value[at : at + step])[1:-1]
            else:
                yield from _pieces(value[at])
        yield b"]"
    else:
        yield dumps(value)


def _size(value: Any) -> int:
    """Estimate the values in a reply, or in a part of one. A long list's items are taken to be alike."""
    if type(value) is np.ndarray:
        return value.size
    if type(value) is dict:
        return sum(map(_size, value.values()))
    if type(value) is list and value:
        return len(value) * max(map(_size, value[:_SAMPLED_ITEMS]))
    return 1
