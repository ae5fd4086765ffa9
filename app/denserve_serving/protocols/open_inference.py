"""The codec of the Open Inference Protocol, as Triton, KServe and MLServer speak it."""

import math
from collections.abc import Iterator
from types import NoneType
from typing import Any

import numpy as np
import simdjson
from msgspec import Struct
from msgspec.structs import astuple

from denserve_serving.errors import InputError, TooLargeError, UnreadableError, show, show_all
from denserve_serving.inference.allowance import Allowance
from denserve_serving.inference.encoder import Warnings
from denserve_serving.inference.model import Model, Result
from denserve_serving.inference.tensors import Cells, Sent, from_nested
from denserve_serving.protocols import binary_tensors
from denserve_serving.protocols.binary_tensors import DATATYPES, NAMES
from denserve_serving.protocols.json_body import OBJECT_BYTES, Bulk, Fields, check_rows, copy_out
from denserve_serving.protocols.json_numbers import all_as_wide, count_lists, numbers_in
from denserve_serving.protocols.json_writer import Writer, dumps
from denserve_serving.protocols.large_json import read_fields
from denserve_serving.protocols.replies import JSON, Reply, RequestHeaders
from denserve_serving.runtime.session import Array
from denserve_serving.settings import Settings

JSON_LENGTH = b"inference-header-content-length"
# Under this size, Python values cost less than numpy's calls do.
_ARRAY_BYTES = 512
_REAL = ("FP16", "FP32", "FP64")
_MAX_TENSOR_FIELDS = 8
_MAX_INPUTS = 10_000
_MAX_DIMENSIONS = 16
_MAX_LENGTH_DIGITS = 18
_MIN_TEXT_BYTES = 4  # An element of a BYTES tensor has a length, even if it is empty.
# Null is a missing value, except among integers.
_CELL_TYPES: dict[str, set[type]] = {
    "f": {int, float, NoneType},
    "i": {int, float},
    "u": {int, float},
    "b": {bool, NoneType},
    "O": {str, NoneType},
}


class Input(Struct):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    binary_size: int | None
    data: Any


class OpenInferenceCodec:
    """Reads one request to /infer, and writes its reply."""

    __slots__ = ("_binary", "_id", "_outputs", "_tensors", "decoded_bytes", "model", "version", "warnings")
    model: str | None
    version: int | str | None
    threshold: float | None = None

    def __init__(self, body: bytes, headers: RequestHeaders, settings: Settings, allowance: Allowance) -> None:
        self.warnings: Warnings = {}
        self.decoded_bytes = 0
        text, rest = _split(body, headers.get(JSON_LENGTH))
        fields = read_fields(text, allowance, _BULK, max(settings.max_rows, _MAX_INPUTS))
        items = fields.get("inputs")
        if type(items) is not list or not items:
            raise InputError('"inputs" must be a list of one tensor or more', "invalid_field")
        inputs = [_declared(item, settings.max_rows, settings.max_body_bytes) for item in items]
        if len(inputs) > 1 and len({item.name for item in inputs}) < len(inputs):
            raise InputError(f"an input is given twice: {show_all(item.name for item in inputs)}")
        self._id = fields.get("id")
        if self._id is not None and (type(self._id) is not str or not self._id.isprintable()):
            raise InputError(f'"id" must be printable text, got {show(self._id)}', "invalid_field")
        self._outputs = fields.get("outputs")
        self._binary = _parameters(fields).get("binary_data_output") is True
        self._tensors: dict[str, Sent] = {}
        for name, dtype, shape, size, data in map(astuple, inputs):
            if dtype.kind == "O":
                allowance.check(len(body))
                self.decoded_bytes = OBJECT_BYTES * len(body)
            if size is None:
                self._tensors[name] = _from_json(name, dtype, shape, data)
            elif size > len(rest):
                raise InputError(f"input {show(name)}: its binary_data_size runs past the end of the body")
            else:
                self._tensors[name] = binary_tensors.read(name, dtype, shape, rest[:size])
                rest = rest[size:]
        if len(rest):
            raise InputError(f"the body has {len(rest):,} bytes that belong to no input")

    def rows(self, model: Model, allowance: Allowance) -> Array:
        if self._outputs is not None:
            self._wanted(model)
        return model.signature.rows(self._tensors, self.warnings, allowance)

    def each_row(self, allowance: Allowance) -> Iterator[Any]:
        return iter(())

    def sent_rows(self, model: Model) -> None:
        return None

    def reply(self, model: Model, result: Result, start: int, stop: int, write: Writer = dumps) -> Reply:
        tensors = model.outputs
        wanted: dict[str, bool] = {}
        if self._outputs:
            wanted = self._wanted(model)
            tensors = [tensor for name in wanted for tensor in tensors if tensor.name == name]
        outputs = []
        raw = []
        for name, array in model.tensors(result, start, stop, tensors):
            output: dict[str, Any] = {"name": name, "datatype": NAMES[array.dtype], "shape": array.shape}
            if wanted.get(name, self._binary):
                raw.append(binary_tensors.write(array))
                output["parameters"] = {"binary_data_size": len(raw[-1])}
            else:
                output["data"] = array.ravel()
            outputs.append(output)
        reply = {"model_name": model.name, "model_version": str(model.version), "outputs": outputs}
        if self._id is not None:
            reply["id"] = self._id
        head = write(reply)
        if not raw:
            return Reply(200, JSON, head)
        headers = [(b"content-type", b"application/octet-stream"), (JSON_LENGTH, b"%d" % len(head))]
        return Reply(200, headers, b"".join([head, *raw]))

    def _wanted(self, model: Model) -> dict[str, bool]:
        """Return the outputs asked for, and whether each is wanted in binary."""
        names = [tensor.name for tensor in model.outputs]
        items = self._outputs
        if type(items) is not list:
            items = [items]
        wanted = {}
        for item in items:
            name = item.get("name") if type(item) is dict else item
            if type(item) is not dict or name not in names:
                raise InputError(f"there is no output {show(name)}: the model has {show_all(names)}")
            parameters = _parameters(item)
            _refuse_extensions(parameters)
            wanted[item["name"]] = parameters.get("binary_data", self._binary) is True
        return wanted


def _split(body: bytes, length: bytes | None) -> tuple[bytes, memoryview]:
    """Return a body's JSON, and the binary tensors that follow it."""
    if length is None:
        return body, memoryview(b"")
    if not length.isdigit() or len(length) > _MAX_LENGTH_DIGITS or int(length) > len(body):
        raise UnreadableError("Inference-Header-Content-Length must be a length within the body")
    return body[: int(length)], memoryview(body)[int(length) :]


def _read_inputs(inputs: Any, body: bytes, document: Any, allowance: Allowance) -> Any:
    """Read the tensors. Where all are of floating point, each one's "data" becomes an array."""
    if len(body) >= _ARRAY_BYTES and (items := _real_tensors(inputs, body, document, allowance)) is not None:
        return items
    allowance.check(len(body))
    return [copy_out(item, body, allowance) for item in inputs]


def _real_tensors(inputs: Any, body: bytes, document: Any, allowance: Allowance) -> list[Fields] | None:
    items = []
    lists = 1  # "inputs" itself.
    if type(document.get("outputs")) is simdjson.Array:
        lists += 1
    for item in inputs:
        if type(item) is not simdjson.Object or len(item) > _MAX_TENSOR_FIELDS or item.get("datatype") not in _REAL:
            return None
        fields = {key: copy_out(item.get(key), body, allowance) for key in item if key != "data"}
        data: Any = item.get("data")
        if type(fields.get("shape")) is not list or type(data) is not simdjson.Array or len(fields) + 1 != len(item):
            return None
        if (numbers := numbers_in(data)) is None:
            return None
        if type(data[0]) is simdjson.Array:
            if not all_as_wide(data, len(numbers) // len(data)):
                return None
            numbers = numbers.reshape(len(data), -1)
            lists += len(data)
        fields["data"] = numbers
        lists += 2  # "data" and "shape".
        items.append(fields)
    if count_lists(body) != lists:  # Any list that was not counted could be hiding inside the numbers.
        return None
    return items


_BULK = Bulk(("inputs",), _read_inputs)


def _declared(item: Any, max_rows: int, max_bytes: int) -> Input:
    if type(item) is not dict or type(name := item.get("name")) is not str:
        raise InputError('each input must be an object with "name", "shape", "datatype" and "data"', "invalid_field")
    shape = item.get("shape")
    datatype = item.get("datatype")
    if type(datatype) is not str or datatype not in DATATYPES:
        known = show_all(DATATYPES, len(DATATYPES))
        raise InputError(f"input {show(name)}: datatype must be one of {known}, got {show(datatype)}")
    if (
        type(shape) is not list
        or not 0 < len(shape) <= _MAX_DIMENSIONS
        or set(map(type, shape)) != {int}
        or min(shape) < 1
    ):
        raise InputError(f"input {show(name)}: shape must be a list of sizes from 1, the first of them counting rows")
    dtype = DATATYPES[datatype]
    element_bytes = _MIN_TEXT_BYTES if datatype == "BYTES" else dtype.itemsize
    if math.prod(shape) * element_bytes > max_bytes:
        raise TooLargeError(f"input {show(name)}: its shape is over the limit of {max_bytes:,} bytes", "body_too_large")
    check_rows(shape[0], max_rows)
    size = _parameters(item).get("binary_data_size") if "parameters" in item else None
    if size is not None and (type(size) is not int or size < 0 or "data" in item):
        raise InputError(f"input {show(name)}: binary_data_size must be a size in bytes, and comes without data")
    return Input(name, dtype, tuple(shape), size, item.get("data"))


def _from_json(name: str, dtype: np.dtype[Any], shape: tuple[int, ...], data: Any) -> Sent:
    if type(data) is not np.ndarray and type(data) is not list:
        raise InputError(f'input {show(name)}: "data" must be a list, got {show(data)}')
    sent = from_nested(name, data)
    if sent.shape != shape and sent.shape != (math.prod(shape),):
        raise InputError(
            f"input {show(name)}: shape {list(shape)} does not agree with data of shape {list(sent.shape)}"
        )
    if not isinstance(sent, Cells):
        return sent.reshape(shape)
    types = _CELL_TYPES[dtype.kind]
    if not sent.kinds <= types:
        raise _wrong_type(name, dtype, next(cell for cell in sent.flat if type(cell) not in types))
    if dtype.kind in "iu":
        return _integers(name, dtype, sent.flat).reshape(shape)
    sent.shape = shape
    return sent


def _integers(name: str, dtype: np.dtype[Any], cells: list[Any]) -> Array:
    limits = np.iinfo(dtype)
    for cell in cells:
        if cell % 1 != 0 or not limits.min <= cell <= limits.max:
            raise _wrong_type(name, dtype, cell)
    return np.array([int(cell) for cell in cells], dtype)


def _wrong_type(name: str, dtype: np.dtype[Any], cell: Any) -> InputError:
    return InputError(f"input {show(name)}: {show(cell)} is not {NAMES[dtype]}", "invalid_value")


def _parameters(owner: dict[str, Any]) -> dict[str, Any]:
    parameters = owner.get("parameters") or {}
    if type(parameters) is not dict:
        raise InputError(f'"parameters" must be an object, got {show(parameters)}', "invalid_field")
    return parameters


def _refuse_extensions(parameters: dict[str, Any]) -> None:
    """Refuse what is not supported, since ignoring it would answer another question than the one asked."""
    for name in ("classification", "shared_memory_region"):
        if parameters.get(name):
            raise InputError(f"the parameter {show(name)} is not supported")
