"""The codec of TensorFlow Serving's REST API."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from denserve_serving.errors import InputError, show, show_all
from denserve_serving.inference.allowance import Allowance
from denserve_serving.inference.encoder import Rows, Warnings
from denserve_serving.inference.model import Model, Result
from denserve_serving.inference.tensors import Sent, from_nested
from denserve_serving.protocols.instances import Instances, named_rows
from denserve_serving.protocols.json_body import OBJECT_BYTES, Bulk, check_rows, copy_out
from denserve_serving.protocols.json_numbers import matrix_of
from denserve_serving.protocols.json_writer import Writer, dumps
from denserve_serving.protocols.large_json import read_fields
from denserve_serving.protocols.replies import JSON, Reply, RequestHeaders
from denserve_serving.runtime.session import Tensor
from denserve_serving.settings import Settings

SIGNATURE = "serving_default"
_REPLY_KEYS = {"instances": "predictions", "inputs": "outputs"}
_UNREAD = (np.ndarray, Instances)  # Rows that are not yet Python values.


def _read_rows(rows: Any, body: bytes, _document: Any, allowance: Allowance) -> Any:
    if named := named_rows(rows, body, allowance):
        return named
    matrix = matrix_of(rows, body)
    if matrix is None:
        return copy_out(rows, body, allowance)
    return matrix


_BULK = Bulk(_REPLY_KEYS, _read_rows)


class TfServingCodec:
    """Reads one request to :predict, and writes its reply."""

    __slots__ = ("_body", "_key", "_max_rows", "_value", "model", "version", "warnings")
    model: str | None
    version: int | str | None
    threshold: float | None = None

    def __init__(self, body: bytes, headers: RequestHeaders, settings: Settings, allowance: Allowance) -> None:
        fields = read_fields(body, allowance, _BULK, settings.max_rows)
        if ("instances" in fields) == ("inputs" in fields):
            raise InputError('the body must have exactly one of "instances" and "inputs"', "invalid_body")
        if fields.get("signature_name") not in (None, "", SIGNATURE):
            raise InputError(
                f'there is no signature {show(fields["signature_name"])}: use "{SIGNATURE}"', "invalid_field"
            )
        self._key = "instances" if "instances" in fields else "inputs"
        self._body = body
        self._value = fields[self._key]
        self._max_rows = settings.max_rows
        self.warnings: Warnings = {}

    @property
    def decoded_bytes(self) -> int:
        return 0 if type(self._value) in _UNREAD else OBJECT_BYTES * len(self._body)

    def rows(self, model: Model, allowance: Allowance) -> Rows:
        value = self._value
        signature = model.signature
        if type(value) is np.ndarray:
            if model.encoder.numeric and value.shape[1:] == (model.encoder.width,) and len(value) <= self._max_rows:
                return value
        elif type(value) is Instances and signature.takes_features:
            rows = value.encode_if_plain(model, self.warnings, allowance)
            if rows is not None:
                return rows
        if type(value) in _UNREAD:  # A matrix is read again too, since float64 rounds long integers.
            allowance.check(len(self._body))
            value = read_fields(self._body, allowance, None, self._max_rows)[self._key]
        if self._key == "instances":
            value = _by_column(value)
        if type(value) is not dict:
            if signature.sole_input is None:
                raise InputError(
                    f"name the inputs, since the model has several: {show_all(t.name for t in signature.inputs)}"
                )
            value = {signature.sole_input: value}
        tensors: dict[str, Sent] = {name: from_nested(name, nested) for name, nested in value.items()}
        check_rows(max((tensor.shape[0] for tensor in tensors.values() if tensor.shape), default=0), self._max_rows)
        return signature.rows(tensors, self.warnings, allowance)

    def each_row(self, allowance: Allowance) -> Iterator[Any]:
        return iter(())

    def sent_rows(self, model: Model) -> None:
        return None

    def reply(self, model: Model, result: Result, start: int, stop: int, write: Writer = dumps) -> Reply:
        outputs = model.tensors(result, start, stop, answering(model))
        if len(outputs) == 1:
            value: Any = outputs[0][1]
        elif self._key == "inputs":
            value = dict(outputs)
        elif len({array.shape[:1] for _, array in outputs}) > 1 or not outputs[0][1].ndim:
            raise InputError('the outputs have different numbers of rows: send "inputs" in place of "instances"')
        else:
            names, arrays = zip(*outputs, strict=True)
            value = [dict(zip(names, row, strict=True)) for row in zip(*arrays, strict=True)]
        return Reply(200, JSON, write({_REPLY_KEYS[self._key]: value}))


def answering(model: Model) -> list[Tensor]:
    """Return the outputs that a reply holds. A classifier's label is left out, since it would change the shape."""
    outputs = model.outputs
    if len(outputs) == 1 or model.manifest.classes is None:
        return outputs
    return [tensor for tensor in outputs if tensor.dtype.kind == "f"]


def _by_column(instances: Any) -> Any:
    """Turn rows that are objects into a list for each input, and leave other rows as they are."""
    if type(instances) is not list or not instances:
        raise InputError(
            f'"instances" must be a list of one row or more, got {show(instances) if instances else "none"}', "no_rows"
        )
    first = instances[0]
    if type(first) is not dict:
        return instances
    for number, row in enumerate(instances, 1):
        if type(row) is not dict or row.keys() != first.keys():
            raise InputError(
                f"row {number}: expected an object with the keys of row 1, {show_all(first)}", "invalid_row"
            )
    return {name: [row[name] for row in instances] for name in first}
