"""An onnxruntime session that takes rows: one matrix, whose columns are the graph's inputs side by side."""

import logging
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.errors import LoadError, show
from app.inference.device import Device, open_session

Array = NDArray[Any]
logger = logging.getLogger("denserve")

# A smaller graph loses more by waking threads than it gains, and each session would keep a pool of its own.
_THREADED_BYTES = 1 << 19
_TYPES = {"float": "float32", "double": "float64", "string": "object"} | {
    name: name for name in ("float16", "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
}


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # The first dimension counts rows; -1 is any size.

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])


class Session:
    def __init__(self, graph: bytes, device: Device) -> None:
        self.device = device.name
        threads = device.threads if len(graph) >= _THREADED_BYTES else 1
        try:
            try:
                session = open_session(graph, device.name == "cuda", threads)
            except Exception as error:
                if device.name == "cpu" or device.required:
                    raise
                session, self.device = open_session(graph, False, threads), "cpu"
                logger.warning("a graph that CUDA cannot run is served on the CPU: %s", runtime_cause(error))
        except Exception as error:
            raise LoadError(f"onnxruntime cannot load model.onnx on {self.device}: {runtime_cause(error)}") from None
        self.metadata: dict[str, str] = session.get_modelmeta().custom_metadata_map
        self.inputs = [_tensor(found) for found in session.get_inputs()]
        self.outputs = [_tensor(found) for found in session.get_outputs()]
        if len(self.inputs) != 1 or self.inputs[0].dtype.kind != "f":
            raise LoadError("the graph must have one input, of floating-point numbers")
        for tensor in self.inputs:
            if not tensor.shape or min(tensor.shape[1:], default=1) < 1:
                raise LoadError(f"input {show(tensor.name)} has shape {list(tensor.shape)}: a row needs a fixed size")
        self.width = sum(tensor.width for tensor in self.inputs)
        self._run = session.run
        self._names = [tensor.name for tensor in self.outputs]
        self._shape = (-1, *self.inputs[0].shape[1:])

    def run(self, rows: Array) -> list[Array]:
        """Safe on any thread. The caller has checked that every value fits its input's type."""
        tensor = self.inputs[0]
        feed = {tensor.name: rows.astype(tensor.dtype, copy=False).reshape(self._shape)}
        outputs: list[Array] = self._run(self._names, feed)
        return outputs


def _tensor(found: Any) -> Tensor:
    element = re.fullmatch(r"tensor\((\w+)\)", found.type)
    if element is None or element[1] not in _TYPES:
        raise LoadError(f"{show(found.name)} has type {found.type}, which cannot be served")
    shape = tuple(size if isinstance(size, int) and size > 0 else -1 for size in found.shape)
    return Tensor(found.name, np.dtype(_TYPES[element[1]]), shape)


def runtime_cause(error: Exception) -> str:
    """onnxruntime's message, less its prefix and its source paths."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ :|[^\s\"']*/[\w.-]+/[^\s\"']*", "", str(error))
    return " ".join(text.split())[:400]
