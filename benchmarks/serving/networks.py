"""Dense networks with random weights: rows to ask about, the ONNX file, and the right answers in plain numpy."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]
Layer = tuple[Array, Array]  # Weights (inputs x units) and bias.


def _sigmoid(values: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-values)))


@dataclass(frozen=True)
class Network:
    """A binary classifier. `low` and `high` bound its features: one number for all, or one for each."""

    name: str
    sizes: tuple[int, ...]
    hidden: Literal["Sigmoid", "Relu"]
    low: tuple[float, ...] = (0.0,)
    high: tuple[float, ...] = (1.0,)

    def rows(self, count: int, seed: int) -> Array:
        """Draw rows with six decimals a value, which makes 256 rows of 400 about 1 MB of JSON."""
        return np.random.default_rng(seed).uniform(self.low, self.high, (count, self.sizes[0])).round(6)

    def probabilities(self, rows: Array) -> Array:
        """The forward pass, in float64."""
        return _sigmoid(self._logits(self._layers, rows))

    def to_onnx(self) -> bytes:
        nodes = []
        constants = []
        flowing = "rows"
        for index, (weights, bias) in enumerate(self._layers):
            last = index == len(self._layers) - 1
            output = "probability" if last else f"activation{index}"
            constants += [
                numpy_helper.from_array(weights, f"weights{index}"),
                numpy_helper.from_array(bias, f"bias{index}"),
            ]
            nodes += [
                helper.make_node("Gemm", [flowing, f"weights{index}", f"bias{index}"], [f"sum{index}"]),
                helper.make_node("Sigmoid" if last else self.hidden, [f"sum{index}"], [output]),
            ]
            flowing = output
        inputs = [helper.make_tensor_value_info("rows", TensorProto.FLOAT, ["batch", self.sizes[0]])]
        outputs = [helper.make_tensor_value_info(flowing, TensorProto.FLOAT, ["batch", 1])]
        graph = helper.make_graph(nodes, self.name, inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9).SerializeToString()

    @cached_property
    def _layers(self) -> list[Layer]:
        """Draw weights that spread the answers over both classes: saturated ones would hide rows that got mixed up."""
        random = np.random.default_rng(0)
        sample = self.rows(256, seed=0)
        layers = [
            (random.normal(0, (2 / inputs) ** 0.5, (inputs, units)), random.normal(0, 0.1, units))
            for inputs, units in pairwise(self.sizes)
        ]
        weights = layers[0][0] / sample.std(axis=0)[:, None]
        layers[0] = weights, layers[0][1] - sample.mean(axis=0) @ weights
        logits = self._logits(layers, sample)
        weights, bias = layers[-1]
        layers[-1] = weights / logits.std(), (bias - logits.mean()) / logits.std()
        return [(weights.astype(np.float32), bias.astype(np.float32)) for weights, bias in layers]

    def _logits(self, layers: list[Layer], values: Array) -> Array:
        for weights, bias in layers[:-1]:
            values = values @ weights + bias
            values = _sigmoid(values) if self.hidden == "Sigmoid" else np.maximum(values, 0)
        weights, bias = layers[-1]
        return np.asarray(values @ weights + bias)[:, 0]


COFFEE = Network("coffee", (2, 3, 1), "Sigmoid", low=(150, 11.5), high=(285, 15.5))
DIGITS = Network("digits", (400, 25, 15, 1), "Sigmoid")
WIDE = Network("wide", (100, 1024, 1024, 1024, 1), "Relu")
NETWORKS = {network.name: network for network in (COFFEE, DIGITS, WIDE)}
