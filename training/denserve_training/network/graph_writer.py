"""Writes ONNX graphs node by node. Keras's own export writes files that do not load, or that ask for constants."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from denserve_serving.runtime.graph import exact_sigmoid
from denserve_training.network.layers import Activate, Activation, Dense, Layer, LayerNorm, ParametricRelu, Scale

RowShape = int | tuple[int, ...]  # As in numpy, a width alone stands for one dimension.

INPUT = "features"
# onnxruntime refuses onnx's default opset, and its CUDA kernels lag behind the newest that it takes.
_OPSET = 17
_IR_VERSION = 8
_OPERATORS: dict[str, tuple[str, dict[str, float]]] = {
    "relu": ("Relu", {}),
    "sigmoid": ("Sigmoid", {}),
    "tanh": ("Tanh", {}),
    "softmax": ("Softmax", {}),
    "elu": ("Elu", {}),
    "selu": ("Selu", {}),
    "leaky_relu": ("LeakyRelu", {"alpha": 0.2}),
    "softplus": ("Softplus", {}),
    "softsign": ("Softsign", {}),
    "hard_sigmoid": ("HardSigmoid", {"alpha": 1 / 6, "beta": 0.5}),
    "exponential": ("Exp", {}),
}


class Output(NamedTuple):
    tensor: str
    name: str
    width: int
    dtype: type[np.floating[Any]]


class GraphWriter:
    """Methods take and return tensor names. An array in place of a name becomes a constant."""

    def __init__(self, row_shape: RowShape, dtype: type[np.floating[Any]] = np.float64, name: str = INPUT) -> None:
        if isinstance(row_shape, int):
            row_shape = (row_shape,)
        self._input = helper.make_tensor_value_info(name, _element(dtype), ["rows", *row_shape])
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{operator}/{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def cast(self, tensor: str, dtype: type[np.number[Any]]) -> str:
        return self.add("Cast", tensor, to=_element(dtype))

    def layer(self, tensor: str, layer: Layer, last: bool) -> str:
        match layer:
            case Dense(weights, bias, activation):
                return self.activate(self.add("Gemm", tensor, np.float32(weights), np.float32(bias)), activation, last)
            case Scale(subtract, multiply, add):
                for operator, values, neutral in (("Sub", subtract, 0), ("Mul", multiply, 1), ("Add", add, 0)):
                    if (values != neutral).any():
                        tensor = self.add(operator, tensor, np.float32(values))
                return tensor
            case LayerNorm(scale, bias, epsilon):
                return self.add("LayerNormalization", tensor, scale, bias, epsilon=epsilon)
            case ParametricRelu(slopes):
                return self.add("PRelu", tensor, slopes)
            case Activate(activation, alpha, max_value):
                if alpha is None:
                    return self.activate(tensor, activation, last)
                tensor = self.add(_OPERATORS[activation][0], tensor, alpha=alpha)
                if max_value is None:
                    return tensor
                return self.add("Min", tensor, np.float32(max_value))

    def activate(self, tensor: str, activation: Activation, last: bool) -> str:
        match activation:
            case "linear":
                return tensor
            case "sigmoid" if last:
                output = f"Sigmoid/{len(self._nodes)}"
                nodes = exact_sigmoid(tensor, output, TensorProto.FLOAT)
                self._nodes += [NodeProto.FromString(n.SerializeToString()) for n in nodes]
                return output
            case "silu" | "swish":
                return self.add("Mul", tensor, self.add("Sigmoid", tensor))
            case "gelu":
                error = self.add("Erf", self.add("Mul", tensor, np.float32(0.5**0.5)))
                return self.add("Mul", self.add("Mul", tensor, np.float32(0.5)), self.add("Add", error, np.float32(1)))
            case "mish":
                return self.add("Mul", tensor, self.add("Tanh", self.add("Softplus", tensor)))
            case "relu6":
                return self.add("Clip", tensor, np.float32(0), np.float32(6))
        operator, attributes = _OPERATORS[activation]
        return self.add(operator, tensor, **attributes)

    def finish(self, outputs: Sequence[Output], metadata: Sequence[tuple[str, str]] = ()) -> bytes:
        nodes = [*self._nodes, *(helper.make_node("Identity", [output.tensor], [output.name]) for output in outputs)]
        described = [
            helper.make_tensor_value_info(output.name, _element(output.dtype), ["rows", output.width])
            for output in outputs
        ]
        graph = helper.make_graph(nodes, "denserve", [self._input], described, self._constants)
        model = helper.make_model(
            graph, producer_name="denserve", ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", _OPSET)]
        )
        helper.set_model_props(model, dict(metadata))
        return model.SerializeToString()

    def _constant(self, value: Any) -> str:
        name = f"constant/{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _element(dtype: type[np.number[Any]]) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
