"""A dense network as plain arrays: what Keras hands to the exporter."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from denserve_serving.runtime.session import Array

Activation = Literal[
    "linear", "relu", "sigmoid", "tanh", "softmax", "gelu", "silu", "swish", "elu", "selu",
    "leaky_relu", "relu6", "softplus", "softsign", "mish", "hard_sigmoid", "exponential",
]  # fmt: skip


@dataclass(frozen=True)
class Dense:
    weights: Array  # Inputs x units, as in Keras.
    bias: Array
    activation: Activation


@dataclass(frozen=True)
class Scale:
    """(x - subtract) * multiply + add."""

    subtract: Array
    multiply: Array
    add: Array


@dataclass(frozen=True)
class LayerNorm:
    scale: Array
    bias: Array
    epsilon: float


@dataclass(frozen=True)
class Activate:
    activation: Activation
    alpha: float | None = None
    max_value: float | None = None


@dataclass(frozen=True)
class ParametricRelu:
    slopes: Array  # Each unit's, below zero.


Layer = Dense | Scale | LayerNorm | Activate | ParametricRelu
