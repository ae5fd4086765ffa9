"""The codec of the Open Inference Protocol, as Triton, KServe and MLServer speak it."""

import math
from typing import Any

import numpy as np

from app.api import binary_tensors
from app.api.binary_tensors import DATATYPES, NAMES
from app.api.guard import RequestHeaders
from app.api.json_body import check_rows, read_inputs, read_object
from app.api.replies import JSON, Reply, dumps
from app.errors import InputError, TooLargeError, UnreadableError, show, show_all
from app.inference.encoder import Warnings
from app.inference.model import Model, Result
from app.inference.session import Array
from app.inference.tensors import from_nested
from app.settings import Settings

JSON_LENGTH = b"inference-header-content-length"
_CELLS = {"f": (int, float), "i": (int, float), "u": (int, float), "b": (bool,), "O": (str,)}


class InferCall:
    __slots__ = ("_binary", "_head", "_id", "_outputs", "_tensors", "model", "version", "warnings")
    model: str | None
    version: int | str | None

    def __init__(self, body: bytes, headers: RequestHeaders, settings: Settings) -> None:
        rest = memoryview(b"")
        if (length := headers.get(JSON_LENGTH)) is not None:
            if not (length.isdigit() and len(length) < 19 and int(length) <= len(body)):
                raise UnreadableError("Inference-Header-Content-Length must be a length within the body")
            body, rest = body[: int(length)], memoryview(body)[int(length) :]
        fields = read_object(body, ("inputs",), read_inputs, settings.max_rows)
        inputs = fields.get("inputs")
        if type(inputs) is not list or not inputs:
            raise InputError('"inputs" must be a list of one tensor or more', "invalid_field")
        self._tensors: dict[str, Array] = {}
        for item in inputs:
            name, dtype, shape = _declared(item, settings)
            if name in self._tensors:
                raise InputError(f"input {show(name)} is given twice")
            if "parameters" in item and (size := _parameters(item).get("binary_data_size")) is not None:
                if type(size) is not int or not 0 <= size <= len(rest) or "data" in item:
                    raise InputError(f"input {show(name)}: binary_data_size must fit the body, and comes without data")
                self._tensors[name], rest = binary_tensors.read(name, dtype, shape, rest[:size]), rest[size:]
            else:
                self._tensors[name] = _from_json(name, dtype, shape, item.get("data"))
        if len(rest):
            raise InputError(f"the body has {len(rest):,} bytes that belong to no input")
        self._id, self._outputs = fields.get("id"), fields.get("outputs")
        self._binary = "parameters" in fields and _parameters(fields).get("binary_data_output") is True
        if self._id is not None and (type(self._id) is not str or not self._id.isprintable()):
            raise InputError(f'"id" must be printable text, got {show(self._id)}', "invalid_field")
        self.warnings: Warnings = {}

    def rows(self, model: Model) -> Array:
        if self._outputs is not None:
            self._wanted(model)
        return model.signature.rows(self._tensors, self.warnings)

    def reply(self, model: Model, result: Result, start: int, stop: int) -> Reply:
        tensors = model.session.outputs
        wanted = self._wanted(model) if self._outputs else None
        if wanted is not None:
            tensors = [tensor for name in wanted for tensor in tensors if tensor.name == name]
        outputs, raw = [], []
        for name, array in model.tensors(result, start, stop, tensors):
            output: dict[str, Any] = {"name": name, "datatype": NAMES[array.dtype], "shape": array.shape}
            if self._binary if wanted is None else wanted[name]:
                raw.append(binary_tensors.write(array))
                output["parameters"] = {"binary_data_size": len(raw[-1])}
            else:
                output["data"] = array.ravel()
            outputs.append(output)
        reply = {"model_name": model.name, "model_version": str(model.version), "outputs": outputs}
        if self._id is not None:
            reply["id"] = self._id
        head = dumps(reply)
        if not raw:
            return 200, JSON, head
        return (
            200,
            [(b"content-type", b"application/octet-stream"), (JSON_LENGTH, b"%d" % len(head))],
            b"".join([head, *raw]),
        )

    def _wanted(self, model: Model) -> dict[str, bool]:
        """The outputs asked for, and whether each is wanted in binary."""
        names, wanted = [tensor.name for tensor in model.session.outputs], {}
        for item in self._outputs if type(self._outputs) is list else [self._outputs]:
            name = item.get("name") if type(item) is dict else item
            if type(item) is not dict or name not in names:
                raise InputError(f"there is no output {show(name)}: the model has {show_all(names)}")
            _refuse_extensions(parameters := _parameters(item))
            wanted[item["name"]] = parameters.get("binary_data", self._binary) is True
        return wanted


def _declared(item: Any, settings: Settings) -> tuple[str, np.dtype[Any], tuple[int, ...]]:
    if type(item) is not dict or type(name := item.get("name")) is not str:
        raise InputError('each input must be an object with "name", "shape", "datatype" and "data"', "invalid_field")
    shape, datatype = item.get("shape"), item.get("datatype")
    if type(datatype) is not str or datatype not in DATATYPES:
        raise InputError(f"input {show(name)}: datatype must be one of {show_all(DATATYPES, 13)}, got {show(datatype)}")
    if type(shape) is not list or not 0 < len(shape) <= 16 or set(map(type, shape)) != {int} or min(shape) < 1:
        raise InputError(f"input {show(name)}: shape must be a list of sizes from 1, the first of them counting rows")
    dtype = DATATYPES[datatype]
    if math.prod(shape) * (4 if datatype == "BYTES" else dtype.itemsize) > settings.max_body_bytes:
        raise TooLargeError(f"input {show(name)}: its shape is over the limit of {settings.max_body}", "body_too_large")
    check_rows(shape[0], settings.max_rows)
    return name, dtype, tuple(shape)


def _from_json(name: str, dtype: np.dtype[Any], shape: tuple[int, ...], data: Any) -> Array:
    if type(data) is not np.ndarray and type(data) is not list:
        raise InputError(f'input {show(name)}: "data" must be a list, got {show(data)}')
    array = from_nested(name, data)
    if array.shape != shape and array.shape != (math.prod(shape),):
        raise InputError(
            f"input {show(name)}: shape {list(shape)} does not agree with data of shape {list(array.shape)}"
        )
    if dtype.kind != "f" or array.dtype != np.float64:
        cells, whole = array.ravel().tolist(), np.iinfo(dtype) if dtype.kind in "iu" else None
        for cell in cells:
            fits = type(cell) in _CELLS[dtype.kind] and (
                whole is None or (cell % 1 == 0 and whole.min <= cell <= whole.max)
            )
            if not fits and (cell is not None or whole is not None):
                raise InputError(f"input {show(name)}: {show(cell)} is not {NAMES[dtype]}", "invalid_value")
        array = array if whole is None else np.array(list(map(int, cells)), dtype)
    return array.reshape(shape)


def _parameters(owner: dict[str, Any]) -> dict[str, Any]:
    parameters = owner.get("parameters") or {}
    if type(parameters) is not dict:
        raise InputError(f'"parameters" must be an object, got {show(parameters)}', "invalid_field")
    return parameters


def _refuse_extensions(parameters: dict[str, Any]) -> None:
    """Ignoring one of these would answer another question than the one asked."""
    for name in ("classification", "shared_memory_region"):
        if parameters.get(name):
            raise InputError(f"the parameter {show(name)} is not supported")
