"""The codec of POST /invocations, as SageMaker and MLflow call it. It reads their forms of rows, and is /predict's."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from denserve_serving.errors import InputError, UnreadableError, show, show_all
from denserve_serving.inference.allowance import Allowance
from denserve_serving.inference.cells import REPEATED, NotFinite, normalize_text
from denserve_serving.inference.encoder import Rows, Warnings
from denserve_serving.inference.model import Model, Result
from denserve_serving.protocols.envelope import envelope_of
from denserve_serving.protocols.json_body import OBJECT_BYTES, Fields, check_rows
from denserve_serving.protocols.json_writer import Writer, dumps
from denserve_serving.protocols.large_json import read_fields
from denserve_serving.protocols.native import MAX_WARNINGS, PredictCodec
from denserve_serving.protocols.replies import Reply, RequestHeaders
from denserve_serving.settings import Settings

FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")
_CSV = b"text/csv"
_STARTS_WITH_INSTANCES = re.compile(rb'\s*\{\s*"instances"')
_PIECE_CELLS = 20_000


class InvocationsCodec(PredictCodec):
    __slots__ = ("_wants_csv", "decoded_bytes")

    def __init__(self, body: bytes, headers: RequestHeaders, settings: Settings, allowance: Allowance) -> None:
        self._wants_csv = headers.get(b"accept", b"").lower().startswith(_CSV)
        self.decoded_bytes = 0
        if headers.get(b"content-type", b"").lower().startswith(_CSV):
            self._instances = _CsvRows(body, settings.max_rows)
            self._check(envelope_of({}))
        elif _STARTS_WITH_INSTANCES.match(body) and b"NaN" not in body:
            super().__init__(body, headers, settings, allowance)
        else:
            fields = read_fields(body, allowance, None, settings.max_rows)
            allowance.check(len(body))
            rows = _take_rows(fields)
            check_rows(len(rows), settings.max_rows)
            if b"NaN" in body:
                _mark_missing(rows, allowance)
            self.decoded_bytes = OBJECT_BYTES * len(body)
            self._instances = _ListedRows(rows, len(body))
            self._check(envelope_of(fields))

    def reply(self, model: Model, result: Result, start: int, stop: int, write: Writer = dumps) -> Reply:
        if not self._wants_csv:
            return super().reply(model, result, start, stop, write)
        reply = super().reply(model, result, start, stop, _as_csv)
        reply.headers = [(b"content-type", _CSV + b"; charset=utf-8")]
        if self.warnings:
            warnings = json.dumps(list(self.warnings.values())[:MAX_WARNINGS])  # It escapes all but printable ASCII.
            reply.headers.append((b"denserve-warnings", warnings.encode()))
        return reply


class _ListedRows:
    def __init__(self, rows: list[Any], size_bytes: int) -> None:
        self._rows = rows
        self._size_bytes = size_bytes

    def encode(self, model: Model, warnings: Warnings, allowance: Allowance) -> Rows:
        allowance.check(self._size_bytes)
        return model.encoder.encode(self._rows, warnings)

    def each_row(self, allowance: Allowance) -> Iterator[Any]:
        allowance.check(self._size_bytes)
        return iter(self._rows)

    def sent_rows(self, model: Model) -> Iterator[Any]:
        return iter(self._rows)


class _CsvRows:
    """Rows that stay text until the model is known, since only its features tell a header from a row."""

    def __init__(self, body: bytes, max_rows: int) -> None:
        self._body = body
        self._max_rows = max_rows

    def encode(self, model: Model, warnings: Warnings, allowance: Allowance) -> Rows:
        rows = self.sent_rows(model)
        parts: list[Rows] = []
        count = 0
        while True:
            allowance.check(len(self._body))
            piece = list(islice(rows, max(1, _PIECE_CELLS // model.encoder.width)))
            if not piece:
                break
            check_rows(count + len(piece), self._max_rows)
            parts.append(model.encoder.encode(piece, warnings, count + 1))
            count += len(piece)
        if not count:
            raise InputError("the body has no rows", "no_rows")
        return model.encoder.matrix(parts)

    def each_row(self, allowance: Allowance) -> Iterator[Any]:
        """Take the first line for a header. If it is none, no row has an id by that name."""
        allowance.check(len(self._body))
        lines = self._lines()
        header = next(lines, [])
        return (dict(zip(header, cells, strict=False)) for cells in lines)

    def sent_rows(self, model: Model) -> Iterator[Any]:
        lines = self._lines()
        first = next(lines, None)
        if first is None:
            return
        if len(first) < model.encoder.width and any(mark in cell for cell in first for mark in ";\t|"):
            raise InputError(
                f"columns must be separated by commas, and the first line has {show(first[0])}", "invalid_csv"
            )
        if set(map(normalize_text, first)).isdisjoint(map(normalize_text, model.encoder.names)):
            yield first
            yield from lines
        else:
            yield from _named(first, lines)

    def _lines(self) -> Iterator[list[str]]:
        text = io.TextIOWrapper(io.BytesIO(self._body), "utf-8-sig", newline="")
        try:
            for cells in csv.reader(text, strict=True):
                if cells and not (len(cells) == 1 and cells[0].isspace()):
                    yield cells
        except (UnicodeError, csv.Error) as error:
            cause = error if isinstance(error, csv.Error) else "it is not UTF-8"
            raise UnreadableError(f"the body is not valid CSV: {cause}", "invalid_csv") from None


def _take_rows(fields: Fields) -> list[Any]:
    """Take the one field that holds the rows out of `fields`."""
    given = [form for form in FORMS if form in fields]
    if len(given) != 1:
        raise InputError(f"the body must have exactly one of {show_all(FORMS)}", "invalid_body")
    rows = fields.pop(given[0])
    if given[0] == "dataframe_split":
        rows = _from_split(rows)
    elif given[0] == "inputs" and type(rows) is dict:
        rows = _from_columns(rows)
    if type(rows) is not list or not rows:
        raise InputError(f"{show(given[0])} must hold a list of one row or more", "no_rows")
    return rows


def _mark_missing(rows: list[Any], allowance: Allowance) -> None:
    """Turn NaN into null. MLflow's client writes a frame's missing values so, though it is not JSON."""
    for row in rows:
        allowance.check()
        if type(row) is dict or type(row) is list:
            for place, cell in row.items() if type(row) is dict else enumerate(row):
                if type(cell) is NotFinite and cell.text == "NaN":
                    row[place] = None


def _from_split(frame: Any) -> Any:
    if type(frame) is not dict or type(frame.get("data")) is not list:
        raise InputError('"dataframe_split" must be an object with "columns" and "data"', "invalid_field")
    names = frame.get("columns")
    if names is None or (type(names) is list and names == list(range(len(names)))):  # pandas's own numbers.
        return frame["data"]
    if type(names) is not list or not all(type(name) in (str, int) for name in names):
        raise InputError('"columns" must be a list of names', "invalid_field")
    return list(_named(list(map(str, names)), frame["data"]))


def _from_columns(columns: dict[str, Any]) -> list[Any]:
    if not any(type(cells) is list for cells in columns.values()):
        return [columns]
    if len({len(cells) if type(cells) is list else -1 for cells in columns.values()}) > 1:
        raise InputError('"inputs" must have a list for each name, all of one length', "invalid_field")
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _named(names: list[str], lines: Iterable[Any]) -> Iterator[dict[str, Any]]:
    last = {name: at for at, name in enumerate(names)}
    repeats = {name: REPEATED for at, name in enumerate(names) if last[name] != at}
    for number, cells in enumerate(lines, 1):
        if type(cells) is not list or len(cells) != len(names):
            raise InputError(f"row {number}: expected a value for each of the {len(names)} columns", "wrong_width")
        yield dict(zip(names, cells, strict=True)) | repeats


def _as_csv(fields: Fields) -> bytes:
    """Write a line for each row, with no header: its prediction, and then any probabilities."""
    count = len(fields["predictions"])
    blocks = [fields[name].reshape(count, -1) for name in ("predictions", "probabilities") if name in fields]
    text = io.StringIO()
    rows = ([cell for block in parts for cell in block] for parts in zip(*blocks, strict=True))
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
