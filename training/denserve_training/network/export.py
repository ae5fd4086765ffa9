"""Writes a trained network as ONNX, and checks the file through the serving code before anything is published."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from denserve_serving.errors import DenserveError
from denserve_serving.inference.loading import NEEDS_MANIFEST
from denserve_serving.inference.model import Model
from denserve_serving.inference.samples import synthetic_rows
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Feature, Samples, Task
from denserve_training.network.graph_writer import INPUT, GraphWriter, Output, RowShape
from denserve_training.network.layers import Dense, Layer
from denserve_training.network.preprocessing import Preprocessing

NOISE = "noise"  # A regression's second output.
TOLERANCE = 1e-5
CHECKED_BATCHES = (1, 2, 7, 64, 1000)
# Another CPU or a GPU adds in another order, so a version is held to its samples less tightly than to Keras.
_SAMPLE_TOLERANCE = 1e-4
_USUAL_LOGIT = 50
_SAMPLE_ROWS = 4
_SYNTHETIC_ROWS = 64
_LEADING_REAL_ROWS = 32
_PASSES_PER_BATCH_SIZE = 16


def output_name(task: Task) -> str:
    if task == "regression":
        return "values"
    return "probabilities"


def export(preprocessing: Preprocessing, layers: list[Dense], task: Task, features: list[Feature]) -> bytes:
    """Write listed layers that were trained here, with their preprocessing."""
    if preprocessing.clip is None and preprocessing.width == len(preprocessing.numbers) == len(preprocessing.scale):
        # The scale can join the first layer at no cost in precision, unlike the centre, and that saves a slow node.
        first = replace(layers[0], weights=layers[0].weights * np.array(preprocessing.scale)[:, None])
        layers = [first, *layers[1:]]
        preprocessing = preprocessing.model_copy(update={"scale": [1] * preprocessing.width})
    graph = GraphWriter(len(preprocessing.centre))
    tensor = preprocessing.write(graph)
    for layer in layers:
        tensor = graph.layer(tensor, layer, last=layer is layers[-1])
    dtype: type[np.floating[Any]] = np.float32
    if task == "regression":
        dtype = np.float64
        tensor = graph.add("Mul", graph.cast(tensor, dtype), np.float64(preprocessing.target_scale))
        tensor = graph.add("Add", tensor, np.float64(preprocessing.target_centre))
    return graph.finish([Output(tensor, output_name(task), len(layers[-1].bias), dtype)], metadata_for(features))


def metadata_for(features: list[Feature]) -> list[tuple[str, str]]:
    if any(feature.kind in ("category", "date") for feature in features):
        return [(NEEDS_MANIFEST, "it takes categories or dates as codes that the manifest defines")]
    return []


def export_layers(layers: list[Layer], row_shape: RowShape, input_name: str | None, output: str | None) -> bytes:
    """Write a network from elsewhere, which takes float32 as it did there."""
    tensor = input_name or INPUT
    graph = GraphWriter(row_shape, np.float32, tensor)
    if np.size(row_shape) > 1:
        tensor = graph.add("Flatten", tensor)
    for layer in layers:
        tensor = graph.layer(tensor, layer, last=layer is layers[-1])
    width = [len(layer.bias) for layer in layers if isinstance(layer, Dense)][-1]
    return graph.finish([Output(tensor, output or "output", width, np.float32)])


def with_synthetic_rows(model: Model, rows: Array) -> Array:
    """Return enough rows for `check_export`: real ones, with synthetic ones early enough for small batches to meet."""
    synthetic = model.encoder.encode(synthetic_rows(model.encoder, _SYNTHETIC_ROWS), {})
    real = rows[: max(CHECKED_BATCHES) - _SYNTHETIC_ROWS]
    return np.concatenate([real[:_LEADING_REAL_ROWS], synthetic, real[_LEADING_REAL_ROWS:]])


def check_export(model: Model, rows: Array, reference: Callable[[Array], Array], scale: float) -> float:
    """Compare a model with `reference` at several batch sizes, and return the largest difference, over `scale`."""
    expected = reference(rows)
    if model.manifest.classes is not None and ((expected >= 0) & (expected <= 1)).all():
        # A probability is only as exact as its logit, and classes that a line separates have logits in the hundreds.
        largest_logit = -np.log(max(float(expected.min()), np.finfo(np.float64).tiny))
        scale *= max(1.0, largest_logit / _USUAL_LOGIT)
    worst = 0.0
    for size in CHECKED_BATCHES:
        count = min(len(rows), _PASSES_PER_BATCH_SIZE * size)
        got = np.concatenate([model.predict(rows[at : min(at + size, count)]).values for at in range(0, count, size)])
        # float32 cannot do better on an answer that lies many deviations out, as one on a log scale can.
        room = np.maximum(scale, np.abs(expected[:count] - np.median(expected, axis=0)))
        difference = float((np.abs(got.reshape(count, -1) - expected[:count]) / room).max())
        if not difference <= TOLERANCE:
            raise DenserveError(
                f"the exported model differs from Keras by {difference:.2g} on batches of {size}, "
                f"more than the {TOLERANCE:g} allowed. Nothing was published"
            )
        worst = max(worst, difference)
    return worst


def record_samples(model: Model, scale: float | None) -> Samples | None:
    """Record a model's answers to synthetic rows, or return None if they are text, or differ from pass to pass.

    With no `scale` for the tolerance, the answers' own size is used.
    """
    rows = synthetic_rows(model.encoder, _SAMPLE_ROWS)
    values = model.answer(rows).values.reshape(len(rows), -1)
    again = model.answer(rows).values.reshape(len(rows), -1)
    if values.dtype.kind == "O" or not np.array_equal(values, again):
        return None
    values = values.astype(np.float64)
    if not scale:
        scale = 1.0
        if model.manifest.classes is None:
            scale = float(np.abs(values).max())
    return Samples(rows=rows, values=values.tolist(), tolerance=_SAMPLE_TOLERANCE * scale)
