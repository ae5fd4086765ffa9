"""Reads the id that says whom a row is about, so that requests, the prediction log and outcomes agree on it."""

import re
from collections.abc import Iterable
from typing import Any

from denserve_serving.inference.cells import MISSING, REPEATED, normalize_text, without_exponent

_WHOLE = re.compile(r"([0-9]+)(\.0*)?")


def id_key(cell: Any) -> str | None:
    """Return what two spellings of one id share: 7, 7.0 and "007", or "AB-1" and "ab-1". None is no id.

    Ids of mixed case stay as they are, since some systems tell ids apart by case alone.
    """
    if type(cell) is int:
        return str(cell)
    if type(cell) is not str and type(cell) is not float:
        return None
    text = str(cell).strip()
    if whole := _WHOLE.fullmatch(text):
        return whole[1].lstrip("0") or "0"
    if text.lower() in MISSING:
        return None
    if text.isupper():
        text = text.lower()
    return without_exponent(text)


def cell_named(row: dict[str, Any], name: str) -> Any:
    """Return a row's value under a name in any letter case, or None unless it has exactly one."""
    if name in row:
        found = [row[name]]
    else:
        wanted = normalize_text(name)
        found = [cell for key, cell in row.items() if normalize_text(key) == wanted]
    if len(found) != 1 or found[0] is REPEATED:
        return None
    return found[0]


def shared_id(rows: Iterable[Any], name: str, features: list[str]) -> str | None:
    """Return the id that every row has, if they all have one and the same. It reads no further than it must."""
    shared = None
    for row in rows:
        if type(row) is list:
            row = dict(zip(features, row, strict=False))
        key = id_key(cell_named(row, name)) if type(row) is dict else None
        if key is None or shared not in (None, key):
            return None
        shared = key
    return shared
