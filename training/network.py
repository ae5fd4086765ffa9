"""A dense network as plain arrays: what Keras hands to the exporter."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from app.inference.session import Array

Activation = Literal[
    "linear", "relu", "sigmoid", "tanh", "softmax", "gelu", "silu", "swish", "elu", "selu",
    "leaky_relu", "relu6", "softplus", "softsign", "mish", "hard_sigmoid", "exponential",
]  # fmt: skip


@dataclass(frozen=True)
class Dense:
    weights: "Array"  # Inputs x units, as in Keras.
    bias: "Array"
    activation: Activation
