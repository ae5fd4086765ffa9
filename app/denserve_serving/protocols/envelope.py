"""Reads the fields of a request to /predict. Its rows stay text until the model is known."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import astuple

from denserve_serving.errors import InputError, UnreadableError, show, show_all
from denserve_serving.inference.allowance import UNLIMITED, Allowance
from denserve_serving.inference.cells import REPEATED
from denserve_serving.inference.encoder import Rows, Warnings
from denserve_serving.inference.model import Model
from denserve_serving.protocols.instances import CutInstances, Instances, each_row_of, read_request, rows_as_text
from denserve_serving.protocols.json_body import Fields

# Up to this size, a body's fixed costs matter more than those for each byte.
_SHORT_BYTES = 1024


class Envelope(msgspec.Struct, forbid_unknown_fields=True):
    """The values, but for the rows, are as they were sent."""

    instances: msgspec.Raw
    model: Any = None
    version: Any = None
    threshold: Any = None
    interval: Any = None


FIELDS = Envelope.__struct_fields__
_NESTING = ("parameters", "params")
_decode = msgspec.json.Decoder(Envelope).decode


class ShortInstances(msgspec.Struct):
    """A short body's rows, which are taken to hold the features and nothing else until that proves wrong."""

    body: bytes
    named: bool
    cells: int  # At most, by the commas. If the features account for all, no key was repeated or ignored.
    max_rows: int
    read_again: Instances | CutInstances | None = None

    def encode(self, model: Model, warnings: Warnings, allowance: Allowance) -> Rows:
        typed = model.typed_rows
        if typed is not None and self.read_again is None:
            rows = typed.decode(self.body, self.named, warnings, 1, self.cells)
            if rows is not None:
                return rows
        self.read_again = _read_closely(self.body, UNLIMITED, self.max_rows)[1]
        return self.read_again.encode(model, warnings, allowance)

    def each_row(self, allowance: Allowance) -> Iterator[Any]:
        return each_row_of(self.body, allowance)

    def sent_rows(self, model: Model) -> Iterator[Any] | None:
        if self.read_again is not None:
            return self.read_again.sent_rows(model)
        if self.named:
            return rows_as_text(self.body)
        if model.encoder.numeric:
            return None
        rows: list[Any] = msgspec.json.decode(self.body)["instances"]
        return iter(rows)


def read_envelope(
    body: bytes, allowance: Allowance, max_rows: int
) -> tuple[Envelope, ShortInstances | Instances | CutInstances]:
    if len(body) <= _SHORT_BYTES:
        try:
            envelope = _decode(body)
        except ValueError, RecursionError:
            return _read_closely(body, allowance, max_rows)
        rows = bytes(envelope.instances)
        cells = rows.count(b",") + 1
        others = len(FIELDS) - 1 - astuple(envelope).count(None)
        # msgspec lets a repeated field through, but its comma shows.
        if body.count(b",") == others + cells - 1 and cells <= max_rows and rows.startswith((b"[{", b"[[")):
            return envelope, ShortInstances(body, rows.startswith(b"[{"), cells, max_rows)
    return _read_closely(body, allowance, max_rows)


def _read_closely(body: bytes, allowance: Allowance, max_rows: int) -> tuple[Envelope, Instances | CutInstances]:
    """Read a body of any size, or say what is wrong with it."""
    fields = read_request(body, allowance, max_rows)
    instances = fields.get("instances")
    envelope = envelope_of(fields)
    if type(instances) is not Instances and type(instances) is not CutInstances:
        got = show(instances) if "instances" in fields else "no such field"
        raise InputError(f'"instances" must be a list of rows, got {got}', "invalid_field")
    if not instances.count:
        raise InputError('"instances" is empty: send at least one row', "no_rows")
    return envelope, instances


def envelope_of(fields: Fields) -> Envelope:
    """Check the names of a request's fields. Vertex AI nests the options in "parameters", and MLflow in "params"."""
    options = {name: value for name, value in fields.items() if name not in ("instances", *_NESTING)}
    for name in _NESTING:
        nested = fields.get(name)
        if nested is None:
            continue
        if type(nested) is not dict:
            raise InputError(f"{show(name)} must be an object, got {show(nested)}", "invalid_field")
        if unknown := nested.keys() - FIELDS[1:]:
            text = f"unknown field {show_all(sorted(unknown))} in {show(name)}, which takes {show_all(FIELDS[1:])}"
            raise InputError(text, "unknown_field")
        if twice := [key for key, value in nested.items() if key in options or value is REPEATED]:
            raise UnreadableError(f"the body has the field {show(twice[0])} twice", "duplicate_field")
        options |= nested
    if unknown := options.keys() - FIELDS[1:]:
        known = show_all([*FIELDS, _NESTING[0]])
        raise InputError(f"unknown field {show_all(sorted(unknown))}; the fields are {known}", "unknown_field")
    return Envelope(msgspec.Raw(), **options)
