"""Fills in whatever hyperparameters the spec leaves open, from its layers and the table's size."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from denserve_serving.errors import InputError
from denserve_serving.store.manifest import RegressionLoss, Task
from denserve_training.network.layers import Activation, Dense
from denserve_training.spec import Spec


class LayerShape(NamedTuple):
    units: int
    activation: Activation


@dataclass(frozen=True)
class Hyperparameters:
    layers: list[LayerShape]  # The output layer included.
    loss: RegressionLoss | None
    restarts: int  # For a network so narrow that it can stick: the best of this many fits is kept.
    folds: int  # Early stopping watches one of them.
    optimizer: str
    learning_rate: float
    dropout: float
    batch_size: int
    epochs: int
    patience: int
    seed: int


_OUTPUT_ACTIVATIONS: dict[Task, Activation] = {"binary": "sigmoid", "multiclass": "softmax", "regression": "linear"}
_UNLISTED_LAYERS = [LayerShape(128, "relu"), LayerShape(64, "relu")]
_STEPS = 4000  # The epochs follow from it.
_MIN_EPOCHS = 5
_FOLDS = 10
_TINY_TABLE_ROWS = 100
_TINY_TABLE_FOLDS = 5
_MAX_VALIDATION_ROWS = 20_000
_BATCHES_PER_EPOCH = 32
_MIN_BATCH_SIZE = 32
_MAX_BATCH_SIZE = 512
_MIN_PATIENCE = 5
_NARROW_UNITS = 16
_NARROW_RESTARTS = 4
_LEARNING_RATE = 0.01
_WARM_START_LEARNING_RATE = 0.001


def choose_hyperparameters(
    spec: Spec,
    task: Task,
    outputs: int,
    rows: int,
    loss: RegressionLoss | None,
    inherited: list[LayerShape] | None = None,
) -> Hyperparameters:
    """Complete a spec. `inherited` is the layers of a model to start from, which apply where the spec lists none."""
    output = LayerShape(outputs, _OUTPUT_ACTIVATIONS[task])
    if loss in ("poisson", "tweedie"):
        output = LayerShape(outputs, "exponential")
    listed = inherited or _UNLISTED_LAYERS
    if spec.layers is not None:
        listed = [LayerShape(layer.units, layer.activation) for layer in spec.layers]
    hidden = _hidden_layers(listed, output, task)

    learning_rate = _LEARNING_RATE
    restarts = 1
    if inherited is not None:
        learning_rate = _WARM_START_LEARNING_RATE
    elif any(layer.units < _NARROW_UNITS for layer in hidden):
        restarts = _NARROW_RESTARTS
    batch_size = min(spec.batch_size or _batch_size(rows), rows)
    epochs = spec.epochs
    if epochs is None:
        epochs = max(_MIN_EPOCHS, round(_STEPS / math.ceil(rows / batch_size)))
    folds = _TINY_TABLE_FOLDS if rows < _TINY_TABLE_ROWS else _FOLDS
    return Hyperparameters(
        layers=[*hidden, output],
        loss=loss,
        restarts=restarts,
        folds=max(folds, rows // _MAX_VALIDATION_ROWS),
        optimizer=spec.optimizer,
        learning_rate=spec.learning_rate or learning_rate,
        dropout=spec.dropout or 0.0,
        batch_size=batch_size,
        epochs=epochs,
        patience=spec.patience or max(_MIN_PATIENCE, epochs // 3),
        seed=spec.seed,
    )


def shape_of(layer: Dense) -> LayerShape:
    return LayerShape(len(layer.bias), layer.activation)


def _hidden_layers(listed: list[LayerShape], output: LayerShape, task: Task) -> list[LayerShape]:
    """Return the listed layers, less the output layer if that is the last of them."""
    hidden = listed
    if listed and listed[-1] == output:
        hidden = listed[:-1]
    if hidden and hidden[-1].activation == "softmax":
        raise InputError(
            f"the spec ends in a softmax layer, but this {task} target needs {output.units} x {output.activation}"
        )
    return hidden


def _batch_size(rows: int) -> int:
    power_of_two: int = 2 ** round(math.log2(rows / _BATCHES_PER_EPOCH))
    return min(_MAX_BATCH_SIZE, max(_MIN_BATCH_SIZE, power_of_two))
