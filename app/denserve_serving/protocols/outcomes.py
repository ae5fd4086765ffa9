"""Reads a request to /outcomes."""

from datetime import UTC
from typing import Any

import numpy as np

from denserve_serving.errors import InputError, show, show_all
from denserve_serving.inference import cells
from denserve_serving.inference.allowance import UNLIMITED
from denserve_serving.inference.column import Column
from denserve_serving.inference.dates import parse_iso
from denserve_serving.inference.ids import cell_named, id_key
from denserve_serving.protocols.json_body import check_rows
from denserve_serving.protocols.large_json import read_fields
from denserve_serving.store.manifest import Feature, Manifest
from denserve_serving.store.outcome_folder import BY_REQUEST, Outcome, request_key

_FIELDS = ("model", "outcomes")
_MAX_KEY_CHARACTERS = 250


def read_request(body: bytes, max_rows: int) -> tuple[str | None, list[Any]]:
    """Return the model's name, and the outcomes as they were sent."""
    fields = read_fields(body, UNLIMITED, None, max_rows)
    if unknown := fields.keys() - _FIELDS:
        raise InputError(f"unknown field {show_all(sorted(unknown))}; there are {show_all(_FIELDS)}", "unknown_field")
    name = fields.get("model")
    if name is not None and type(name) is not str:
        raise InputError(f'"model" must be a name, got {show(name)}', "invalid_field")
    sent = fields.get("outcomes")
    if type(sent) is not list or not sent:
        raise InputError('"outcomes" must be a list of one object or more', "invalid_field")
    check_rows(len(sent), max_rows)
    return name, sent


class OutcomeReader:
    def __init__(self, name: str, manifest: Manifest) -> None:
        self._name = name
        self._manifest = manifest
        target = manifest.target_feature or Feature(name=manifest.target_name)
        self._classes = cells.Categories(manifest.classes or (), target.known_notation.as_written)
        self._amounts = Column(target, np.dtype(np.float64), frozenset())

    def read_all(self, sent: list[Any]) -> list[Outcome]:
        outcomes = []
        for number, row in enumerate(sent, 1):
            try:
                outcomes.append(self._read(row))
            except ValueError as error:
                raise InputError(f"outcome {number}: {error}", "invalid_outcome") from None
        return outcomes

    def _read(self, row: Any) -> Outcome:
        if type(row) is not dict:
            raise ValueError(f"expected an object, got {show(row)}")
        for name, cell in row.items():
            if cell is cells.REPEATED:
                raise ValueError(f"{show(name)} is given twice")
        by, key = self._key(row)
        if len(key) > _MAX_KEY_CHARACTERS or not key.isprintable():
            raise ValueError(f"its id must be up to {_MAX_KEY_CHARACTERS} printable characters")
        return Outcome(by, key, self._time(row), self._label(row), self._weight(row))

    def _key(self, row: dict[str, Any]) -> tuple[str, str]:
        request_id = cell_named(row, "request_id")
        number = cell_named(row, "row")
        if request_id is not None and number is not None:
            if type(request_id) not in (str, int) or type(number) is not int or number < 1:
                raise ValueError('"request_id" must be text, and "row" a whole number that counts from 1')
            return BY_REQUEST, request_key(str(request_id).strip(), number)
        column = self._manifest.id_column
        if column is None:
            raise ValueError(f'it needs "request_id" and "row", since {show(self._name)} was trained with no --id')
        key = id_key(cell_named(row, column))
        if key is None:
            raise ValueError(f'it needs {show(column)}, or else "request_id" and "row"')
        return column, key

    def _time(self, row: dict[str, Any]) -> float | None:
        cell = cell_named(row, "time")
        if cell is None or cells.normalize_text(self._manifest.target_name) == "time":
            return None
        moment = parse_iso(cell) if type(cell) is str else None
        if moment is None:
            raise ValueError(f'"time" must be an ISO 8601 time such as "2026-01-31T09:30:00Z", got {show(cell)}')
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    def _label(self, row: dict[str, Any]) -> str | float:
        name = self._manifest.target_name
        classes = self._manifest.classes
        cell = cell_named(row, name)
        if cell is None:
            raise ValueError(f"it needs the target, {show(name)}")
        if classes is None:
            try:
                return float(self._amounts.read(cell, 1, {}))
            except InputError:
                raise ValueError(f"{show(name)} must be a finite number, got {show(cell)}") from None
        if not isinstance(cell, str | int | float) or not (code := self._classes.code(cell)) >= 0:
            raise ValueError(f"{show(name)} must be one of {show_all(classes)}, got {show(cell)}")
        return str(classes[int(code)])

    def _weight(self, row: dict[str, Any]) -> float | None:
        name = self._manifest.weight_column
        if name is None or (cell := cell_named(row, name)) is None:
            return None
        if type(cell) not in (int, float) or cell < 0:
            raise ValueError(f"the weight {show(name)} must be a number of 0 or more, got {show(cell)}")
        return float(cell)
