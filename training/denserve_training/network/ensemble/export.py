"""Writes the default network as ONNX. Nothing is multiplied by the zeros of one-hot columns or of other members.

Each kind of input gives a block of inputs x rows. The blocks are stacked, and each member picks its own from the stack.
Gates, centres and the mean over the members are folded into the weights.
"""

from typing import NamedTuple

import numpy as np

from denserve_serving.runtime.graph import HIDDEN_LAYERS
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Feature, Task
from denserve_training.network.ensemble.layers import EMBEDDING, MEMBERS, UNITS
from denserve_training.network.ensemble.model import MAX_LOG, Ensemble, Head
from denserve_training.network.ensemble.target_statistics import pair_stride
from denserve_training.network.export import NOISE, metadata_for, output_name
from denserve_training.network.graph_writer import INPUT, GraphWriter, Output


class Exported(NamedTuple):
    graph: bytes
    multiply_adds: int  # For one row.


def export_ensemble(ensemble: Ensemble, task: Task, features: list[Feature]) -> Exported:
    graph = GraphWriter(len(ensemble.encoding.centre))
    stack = _Stack(graph, ensemble)
    weights = ensemble.weights

    picks = stack.picks()
    first = weights.first.astype(np.float64) * weights.gates[:, ensemble.wiring.owners, None]
    # The last input is always 1.
    bias = first[:, -1] + np.einsum("mi,miu->mu", stack.offsets[picks], first[:, :-1])
    hidden = graph.add("MatMul", _floats(first[:, :-1].transpose(0, 2, 1)), graph.add("Gather", stack.tensor, picks))
    first_layer = graph.activate(graph.add("Add", hidden, _floats(bias[..., None])), "silu", last=False)
    hidden = graph.add("MatMul", _floats(weights.second.transpose(0, 2, 1)), first_layer)
    second_layer = graph.add("Reshape", graph.activate(hidden, "silu", last=False), [MEMBERS * UNITS, -1])

    linear = stack.linear_weights()
    last = weights.last.reshape(MEMBERS * UNITS, -1) / MEMBERS
    # With the rows on the last axis, these two take a fifth of the time that they would with the rows on the first.
    outputs = graph.add(
        "Gemm", _floats(linear.T), stack.tensor, _floats(weights.bias + stack.offsets @ linear)[:, None]
    )
    outputs = graph.add("Transpose", graph.add("Gemm", _floats(last.T), second_layer, outputs))

    # onnxruntime drops the first of these, unless an explanation asks for it.
    layers = [graph.add("Reshape", first_layer, [MEMBERS * UNITS, -1]), second_layer]
    metadata = [*metadata_for(features), (HIDDEN_LAYERS, " ".join(layers))]
    curves = (weights.curves[..., 0].size + ensemble.ramps.scores[..., 0].size) * (ensemble.ramps.starts.shape[1] - 1)
    multiply_adds = curves + first[:, :-1].size + weights.second.size + last.size + linear.size
    return Exported(
        graph.finish(_answers(graph, outputs, ensemble.head, task, len(weights.bias)), metadata), multiply_adds
    )


def _answers(graph: GraphWriter, outputs: str, head: Head, task: Task, width: int) -> list[Output]:
    name = output_name(task)
    if task == "binary":
        return [Output(graph.activate(outputs, "sigmoid", last=True), name, width, np.float32)]
    if task == "multiclass":
        return [Output(graph.activate(outputs, "softmax", last=True), name, width, np.float32)]
    value = graph.add("Gather", outputs, [0], axis=1)
    if head.is_log_scale:
        value = graph.add("Exp", graph.add("Min", value, np.float32(head.max_log)))
    value = graph.add("Mul", graph.cast(value, np.float64), np.float64(head.scale))
    value = graph.add("Add", value, np.float64(head.centre))
    if head.never_negative:
        value = graph.add("Max", value, np.float64(0))
    log_noise = graph.add("Clip", graph.add("Gather", outputs, [1], axis=1), np.float32(-MAX_LOG), np.float32(MAX_LOG))
    noise = graph.add("Mul", graph.cast(graph.add("Exp", log_noise), np.float64), np.float64(head.scale))
    return [Output(value, name, 1, np.float64), Output(noise, NOISE, 1, np.float64)]


class _Stack:
    """Writes every input's nodes, and knows each input's place in their stack."""

    def __init__(self, graph: GraphWriter, ensemble: Ensemble) -> None:
        encoding = ensemble.encoding
        self._graph = graph
        self._ensemble = ensemble
        self._blocks: list[str] = []
        self.offsets = np.zeros(0)  # What the graph leaves out of each input, for the biases to make up.
        self._own: list[Array] = []  # Features x members x inputs.
        self._standard: list[int] = []
        self._tamed: list[int] = []
        self._plain: list[int] = []
        self._effects: list[Array] = []  # For each category, its effect on each output.

        centred = graph.add("Mul", graph.add("Sub", INPUT, encoding.centre), encoding.scale)
        scaled = graph.add("Transpose", graph.cast(centred, np.float32))
        is_missing = graph.add("IsNaN", scaled)
        filled = graph.add("Where", is_missing, encoding.fill[:, None], scaled)
        if len(encoding.numbers):
            self._add_numbers(filled)
        if len(encoding.switches):
            switches = graph.add("Clip", graph.add("Gather", filled, encoding.switches), np.float32(0), np.float32(1))
            self._plain += self._push(switches, encoding.switches.shape).tolist()
        if len(encoding.nullable):
            flags = graph.add("Gather", graph.cast(is_missing, np.float32), encoding.nullable)
            self._plain += self._push(flags, encoding.nullable.shape).tolist()
        if len(encoding.categories):
            self._add_categories(graph.cast(graph.add("Gather", filled, encoding.categories), np.int64))
        if not self._blocks:  # Every column is constant in this fold, but the answer still needs the number of rows.
            self._push(graph.cast(is_missing, np.float32), encoding.centre.shape)
        self.offsets[self._plain] -= ensemble.wiring.plain_means
        self.tensor = graph.add("Concat", *self._blocks, axis=0)

    def picks(self) -> Array:
        """Return the places of each member's inputs."""
        own = [places.transpose(1, 0, 2).reshape(MEMBERS, -1) for places in self._own]
        return np.hstack([*own, np.tile(self._tamed + self._plain, (MEMBERS, 1))]).astype(np.int64)

    def linear_weights(self) -> Array:
        weights = self._ensemble.weights
        linear = np.zeros((len(self.offsets), len(weights.bias)))
        linear[self._standard + self._plain] = weights.linear
        for places in self._effects:
            linear[places] = np.eye(len(weights.bias))
        return linear

    def _add_numbers(self, filled: str) -> None:
        graph = self._graph
        ramps = self._ensemble.ramps
        count, _, knots = ramps.scores.shape
        numbers = graph.add("Gather", filled, self._ensemble.encoding.numbers[:, None])
        heights = graph.add("Mul", graph.add("Sub", numbers, ramps.starts[:, 1:]), ramps.slopes[:, 1:])
        heights = graph.add("Clip", heights, np.float32(0), np.float32(1))
        curves = self._ensemble.weights.curves.astype(np.float64) @ ramps.waves
        rises = np.concatenate([ramps.scores, curves.reshape(count, -1, knots)], axis=1)
        values = graph.add("Reshape", graph.add("MatMul", _floats(rises[..., 1:]), heights), [rises[..., 0].size, -1])
        places = self._push(values, rises.shape[:2], offsets=rises[..., 0])
        self._standard = places[:, 0].tolist()
        self._tamed = places[:, 1].tolist()
        self._own.append(places[:, 2:].reshape(count, MEMBERS, -1))

    def _add_categories(self, values: str) -> None:
        """Look each value's embeddings, effects and statistics up in one table, and each pair's in another."""
        graph = self._graph
        weights = self._ensemble.weights
        statistics = self._ensemble.statistics
        count = len(self._ensemble.encoding.categories)
        learned = np.hstack([weights.embeddings.reshape(-1, MEMBERS * EMBEDDING), weights.slot_effects])
        places = self._look_up(np.hstack([learned[self._ensemble.encoding.slots], statistics.by_value]), values, count)
        self._own.append(places[:, : MEMBERS * EMBEDDING].reshape(count, MEMBERS, EMBEDDING))
        self._effects = list(places[:, MEMBERS * EMBEDDING : learned.shape[1]])
        self._plain += places[statistics.singles, learned.shape[1] :].ravel().tolist()
        if len(statistics.pairs):
            pairs, size, width = statistics.by_pair.shape
            first, second = (graph.add("Gather", values, side) for side in statistics.pairs.T)
            slots = graph.add("Mod", graph.add("Add", graph.add("Mul", first, pair_stride(size)), second), size)
            slots = graph.add("Add", slots, size * np.arange(pairs)[:, None])
            self._plain += self._look_up(statistics.by_pair.reshape(-1, width), slots, pairs).ravel().tolist()

    def _look_up(self, table: Array, keys: str, count: int) -> Array:
        """Stack the table's rows for `count` lines of keys, and return their places: keys x the table's columns."""
        found = self._graph.add("Transpose", self._graph.add("Gather", _floats(table), keys), perm=[2, 0, 1])
        block = self._graph.add("Reshape", found, [table.shape[1] * count, -1])
        return self._push(block, (table.shape[1], count)).T

    def _push(self, block: str, shape: tuple[int, ...], offsets: Array | float = 0.0) -> Array:
        """Put a block on the stack, and return its inputs' places in this shape."""
        start = len(self.offsets)
        self._blocks.append(block)
        self.offsets = np.append(self.offsets, np.broadcast_to(offsets, shape))
        return np.arange(start, len(self.offsets)).reshape(shape)


def _floats(values: Array) -> Array:
    return np.asarray(values, np.float32)
