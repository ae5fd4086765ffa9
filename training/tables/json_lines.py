"""Reads JSON Lines, and so the service's prediction log, as columns of text."""

import io
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from app.errors import InputError

# What the log says of a request is no feature, and its answer would give the label away.
_LOG_FIELDS = {"time", "request_id", "model", "version", "id", "features", "prediction", "probability"}
_BATCH_ROWS = 16_384


def records(stream: Any, encoding: str) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(io.TextIOWrapper(stream, encoding), 1):
        if not (line := line.lstrip("\ufeff")).strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(f"line {number} is not a JSON object")
        if isinstance(features := record.get("features"), dict):
            added = {key: value for key, value in record.items() if key not in _LOG_FIELDS}
            record = added | (record["id"] if isinstance(record.get("id"), dict) else {}) | features
        yield record


def batches(rows: Iterator[dict[str, Any]], names: list[str]) -> Iterator[pa.Table]:
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield pa.table([pa.array([_text(row.get(name)) for row in batch], pa.string()) for name in names], names)


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
