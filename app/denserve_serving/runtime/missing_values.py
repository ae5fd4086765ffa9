"""Finds the features for which a foreign graph takes NaN as a missing value.

A finite answer proves nothing: a comparison, a cast to an integer or a Relu can swallow NaN and answer wrongly. So
NaN is put in one feature at a time and followed through the steps that only carry it. The feature takes missing values
if NaN then reaches no output, and no step but those made for it.
"""

from collections.abc import Collection

import numpy as np

from denserve_serving.errors import LoadError
from denserve_serving.runtime.graph import Graph
from denserve_serving.runtime.onnx_schema import proto
from denserve_serving.runtime.session import Array, Session

# Steps that move, replace or rescale each value by itself. NaN that they do not replace stays NaN.
_CARRIERS = {
    "Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Concat", "FeatureVectorizer",
    "Gather", "ArrayFeatureExtractor", "Slice", "Split", "Imputer", "Where",
    "Scaler", "Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sqrt", "Log", "Exp",
}  # fmt: skip
_FLOAT_TYPES = {proto.TensorProto.FLOAT16, proto.TensorProto.FLOAT, proto.TensorProto.DOUBLE}


def columns_taking_missing(graph: Graph, session: Session) -> set[int]:
    """Return the positions in a row at which NaN may stand for a missing value."""
    if not any(node.op_type == "Imputer" or _handles_nan(node) for node in graph.model.graph.node):
        return set()
    kinds = [tensor.dtype.kind for tensor in session.inputs for _ in range(tensor.width)]
    try:
        tracer = _Tracer(graph, session)
    except LoadError:
        return set()
    columns = [column for column, kind in enumerate(kinds) if kind == "f" and tracer.is_handled([column])]
    # One feature may be filled from another, which fails when both are missing.
    if not tracer.is_handled(columns):
        return set()
    return set(columns)


class _Tracer:
    """Runs the front of a graph, to see which tensors hold NaN."""

    def __init__(self, graph: Graph, session: Session) -> None:
        model = proto.ModelProto.FromString(graph.to_probe() or session.graph)
        self._feeds = session.feeds
        self._unsafe = {output.name for output in model.graph.output}
        inputs = {tensor.name for tensor in session.inputs}
        reached = {tensor.name for tensor in session.inputs if tensor.dtype.kind == "f"}
        for node in model.graph.node:
            if _carries_nan(node):
                if not reached.isdisjoint(node.input):
                    reached.update(node.output)
            elif not _handles_nan(node) and node.op_type != "Shape":
                self._unsafe |= _inputs_of(node)
        self._watched = sorted((reached & self._unsafe) - inputs)
        self._front: Session | None = None
        if self._watched:
            self._front = Session(_cut_at(model, self._watched))
        cells = ["1" if tensor.dtype.kind == "O" else 1 for tensor in session.inputs for _ in range(tensor.width)]
        self._rows = np.tile(np.array(cells, session.row_type), (session.fixed_rows or 1, 1))

    def is_handled(self, columns: list[int]) -> bool:
        """Whether NaN in these columns stays away from every step and output that is not made for it."""
        for feed in self._feeds:
            if feed.name in self._unsafe and any(feed.columns.start <= at < feed.columns.stop for at in columns):
                return False
        if self._front is None:
            return True
        rows = self._rows.copy()
        rows[:, columns] = np.nan
        try:
            tensors = self._front.run(rows)
        except Exception:
            return False
        return not any(_holds_nan(tensor) for tensor in tensors)


def _holds_nan(tensor: Array) -> bool:
    return tensor.dtype.kind == "f" and bool(np.isnan(tensor).any())


def _carries_nan(node: proto.NodeProto) -> bool:
    if node.op_type == "Cast":
        return any(attribute.name == "to" and attribute.i in _FLOAT_TYPES for attribute in node.attribute)
    return node.op_type in _CARRIERS


def _handles_nan(node: proto.NodeProto) -> bool:
    if node.op_type == "Equal":  # Some exporters test for NaN with x == x.
        return len(set(node.input)) == 1
    if node.op_type.startswith("TreeEnsemble"):
        return _routes_missing(node)
    return node.op_type == "IsNaN"


def _routes_missing(trees: proto.NodeProto) -> bool:
    """Whether trees send a missing value the way that their library does.

    Where no split sends it to the true side, the exporter may have left the directions out, as skl2onnx before 1.21
    does for forests. Those that always give them are known by their marks: LightGBM's by the step's name, and XGBoost's
    and CatBoost's by splits other than `<=`.
    """
    attributes = {attribute.name: attribute for attribute in trees.attribute}
    directions = attributes.get("nodes_missing_value_tracks_true")
    if directions is None:
        return False
    if any(directions.ints) or trees.name.lower().startswith(("lgbm", "lightgbm")):
        return True
    modes = set(attributes["nodes_modes"].strings)
    return b"BRANCH_LEQ" not in modes and not modes.isdisjoint((b"BRANCH_LT", b"BRANCH_GT"))


def _inputs_of(node: proto.NodeProto) -> set[str]:
    """List what a step reads, and what the graphs inside it read."""
    names = set(node.input)
    for attribute in node.attribute:
        names.update(output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            names |= _inputs_of(inner)
    return names


def _cut_at(model: proto.ModelProto, outputs: Collection[str]) -> bytes:
    """Write the part of a graph that computes these tensors."""
    needed = set(outputs)
    nodes = []
    for node in reversed(model.graph.node):
        if not needed.isdisjoint(node.output):
            nodes.append(node)
            needed |= _inputs_of(node)
    needed.update(tensor.name for tensor in model.graph.input)
    front = proto.GraphProto(
        name="front",
        node=nodes[::-1],
        input=model.graph.input,
        output=[proto.ValueInfoProto(name=name) for name in outputs],
        initializer=[tensor for tensor in model.graph.initializer if tensor.name in needed],
    )
    cut = proto.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions, graph=front
    )
    return cut.SerializeToString()
