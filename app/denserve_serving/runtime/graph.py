"""Reads and adjusts the ONNX graph of a file that denserve did not write."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from denserve_serving.errors import LoadError
from denserve_serving.runtime.external_weights import inline_weights
from denserve_serving.runtime.onnx_schema import proto
from denserve_serving.store.manifest import Label, Meaning

# Steps that change neither a value nor the row that it belongs to.
_PASSIVE = {"Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze"}
_MEANINGS: dict[str, Meaning] = {
    "Sigmoid": "probabilities",
    "Softmax": "probabilities",
    "LogSoftmax": "log-probabilities",
}
_BROADCASTING_OPSET = 7
_REAL_TYPES = {proto.TensorProto.FLOAT, proto.TensorProto.DOUBLE}
_WHOLE_TYPES: dict[int, str] = {proto.TensorProto.INT32: "<i4", proto.TensorProto.INT64: "<i8"}


# A key in the ONNX metadata of a graph whose hidden layers have the rows last. Its value lists their tensors.
HIDDEN_LAYERS = "denserve.hidden_layers"


def exact_sigmoid(logits: str, output: str, element_type: int) -> list[proto.NodeProto]:
    """Write 1 / (1 + exp(-z)). onnxruntime's own Sigmoid is 17% off at -15, reaches 0 at -18, and can pass 1."""
    one = proto.TensorProto(data_type=element_type)
    if element_type == proto.TensorProto.DOUBLE:
        one.double_data.append(1)
    else:
        one.float_data.append(1)
    value = proto.AttributeProto(name="value", type=proto.AttributeProto.TENSOR, t=one)
    return [
        proto.NodeProto(op_type="Constant", output=[f"{output}/one"], attribute=[value]),
        proto.NodeProto(op_type="Neg", input=[logits], output=[f"{output}/negated"]),
        proto.NodeProto(op_type="Exp", input=[f"{output}/negated"], output=[f"{output}/odds"]),
        proto.NodeProto(op_type="Add", input=[f"{output}/odds", f"{output}/one"], output=[f"{output}/total"]),
        proto.NodeProto(op_type="Reciprocal", input=[f"{output}/total"], output=[output]),
    ]


def _labels_in(table: proto.TensorProto) -> list[Label] | None:
    """Read a list of whole numbers or of text."""
    if len(table.dims) != 1:
        return None
    if table.raw_data and table.data_type in _WHOLE_TYPES:
        return list(np.frombuffer(table.raw_data, _WHOLE_TYPES[table.data_type]).tolist())
    texts = [text.decode(errors="replace") for text in table.string_data]
    return [*table.int32_data, *table.int64_data, *texts] or None


class Graph:
    def __init__(self, data: bytes, folder: Callable[[], Path] | None) -> None:
        """`folder` says where its external weights may lie."""
        try:
            self.model = proto.ModelProto.FromString(data)
        except Exception:
            raise LoadError("it is not an ONNX file, or is cut short") from None
        if not self.model.graph.output:
            raise LoadError("it holds no graph with an output")
        inline_weights(self.model, folder)
        self._producers = {name: node for node in self.model.graph.node for name in node.output}

    def meaning(self, output: str, width: int) -> Meaning:
        """Return what the last step says of an output."""
        node = self._last_step(output)
        if node is None:
            return "values"
        step = node.op_type
        if step == "Reciprocal" and node.input[0].endswith("/total"):
            step = "Sigmoid"  # `exact_sigmoid`, in a graph that denserve wrote.
        # A sigmoid over several units gives separate chances, not one choice among classes.
        if (width == 1) != (step == "Sigmoid"):
            return "values"
        return _MEANINGS.get(step, "values")

    def is_bounded(self, output: str) -> bool:
        """Whether an output, as served, is sure to lie in [0, 1]."""
        node = self._last_step(output)
        return node is not None and (node.op_type == "Softmax" or node.output[0] in self._exact_sigmoids())

    def class_labels(self) -> list[Label] | None:
        """Find the labels of a scikit-learn, LightGBM or XGBoost classifier."""
        for node in reversed(self.model.graph.node):
            for attribute in node.attribute:
                if attribute.name.startswith("classlabels_") and (attribute.ints or attribute.strings):
                    return [*attribute.ints, *(text.decode(errors="replace") for text in attribute.strings)]
            if node.op_type in ("ArrayFeatureExtractor", "Gather") and self._argmax(node.input[1]) is not None:
                table = self._constant(node.input[0])
                if table is not None:
                    return _labels_in(table)
        return None

    def is_argmax_of(self, output: str, probabilities: str) -> bool:
        """Whether an output is the position of the largest of `probabilities`, or of their logits."""
        argmax = self._argmax(output)
        source = self._last_step(probabilities)
        if argmax is None or source is None:
            return False
        return self._last_step(argmax.input[0]) is source or argmax.input[0] == source.input[0]

    def to_serve(self) -> bytes:
        """Write the graph with each final Sigmoid made exact, and each ZipMap's output left as a matrix."""
        model = proto.ModelProto()
        model.CopyFrom(self.model)
        replaced = self._exact_sigmoids()
        for output in model.graph.output:
            if (node := self._last_step(output.name)) is not None and node.op_type == "ZipMap":
                replaced[node.output[0]] = [proto.NodeProto(op_type="Identity", input=node.input, output=node.output)]
                output.type.tensor_type.elem_type = proto.TensorProto.FLOAT
                output.type.tensor_type.shape.dim.add()
                output.type.tensor_type.shape.dim.add(dim_value=len(self.class_labels() or ()))
                del model.graph.value_info[:]
                if self._opset() is None:
                    model.opset_import.add(domain="", version=13)
        del model.graph.node[:]
        for node in self.model.graph.node:
            if node.output and node.output[0] in replaced:
                model.graph.node.extend(replaced[node.output[0]])
            else:
                model.graph.node.append(node)
        return model.SerializeToString()

    def with_hidden_outputs(self) -> bytes | None:
        """Write the graph with each hidden layer as a further output, or return None if it has none."""
        model = proto.ModelProto()
        model.CopyFrom(self.model)
        recorded = {entry.key: entry.value for entry in model.metadata_props}.get(HIDDEN_LAYERS)
        if recorded is not None:
            return _with_outputs(model, "Transpose", recorded.split())
        weights = {
            t.name for t in model.graph.initializer if t.data_type == proto.TensorProto.FLOAT and len(t.dims) == 2
        }
        dense = [node for node in model.graph.node if node.op_type in ("Gemm", "MatMul") and node.input[1] in weights]
        if len(dense) < 2:
            return None
        return _with_outputs(model, "Identity", [node.input[0] for node in dense[1:]])

    def to_probe(self) -> bytes | None:
        """Write `to_serve` with unknown categories allowed, or return None if they are already."""
        if not self._strict_encoders(self.model):
            return None
        model = proto.ModelProto.FromString(self.to_serve())
        for setting in self._strict_encoders(model):
            setting.i = 1
        return model.SerializeToString()

    @staticmethod
    def _strict_encoders(model: proto.ModelProto) -> list[proto.AttributeProto]:
        encoders = (node for node in model.graph.node if node.op_type == "OneHotEncoder")
        return [setting for node in encoders for setting in node.attribute if setting.name == "zeros" and not setting.i]

    def _argmax(self, name: str) -> proto.NodeProto | None:
        """Find the ArgMax that a tensor comes from, with at most a change of type."""
        node = self._last_step(name)
        if node is not None and node.op_type == "Cast":
            node = self._last_step(node.input[0])
        if node is None or node.op_type != "ArgMax":
            return None
        return node

    def _constant(self, name: str) -> proto.TensorProto | None:
        node = self._producers.get(name)
        if node is not None and node.op_type == "Constant":
            return next((attribute.t for attribute in node.attribute if attribute.name == "value"), None)
        return next((tensor for tensor in self.model.graph.initializer if tensor.name == name), None)

    def _opset(self) -> int | None:
        return next((opset.version for opset in self.model.opset_import if opset.domain in ("", "ai.onnx")), None)

    def _exact_sigmoids(self) -> dict[str, list[proto.NodeProto]]:
        """Return the steps that replace each final Sigmoid, by the name of its output."""
        if (self._opset() or 0) < _BROADCASTING_OPSET:
            return {}
        exact = {}
        for output in self.model.graph.output:
            node = self._last_step(output.name, through_casts=False)
            element_type = output.type.tensor_type.elem_type
            if node is not None and node.op_type == "Sigmoid" and element_type in _REAL_TYPES:
                exact[node.output[0]] = exact_sigmoid(node.input[0], node.output[0], element_type)
        return exact

    def _last_step(self, name: str, through_casts: bool = True) -> proto.NodeProto | None:
        """Find the last step that changes a tensor's values."""
        for _ in self._producers:  # Bounded, since a damaged graph may hold a cycle.
            node = self._producers.get(name)
            if node is None or not node.input:
                break
            is_cast = node.op_type == "Cast" and self._setting(node, "to", 0) in _REAL_TYPES
            if node.op_type not in _PASSIVE and not (through_casts and is_cast):
                return node
            name = node.input[0]
        return None

    @staticmethod
    def _setting(node: proto.NodeProto, name: str, default: int) -> int:
        return next((attribute.i for attribute in node.attribute if attribute.name == name), default)


def _with_outputs(model: proto.ModelProto, operator: str, tensors: list[str]) -> bytes:
    for index, tensor in enumerate(tensors):
        name = f"denserve/hidden/{index}"
        model.graph.node.add(op_type=operator, input=[tensor], output=[name])
        model.graph.output.add(name=name).type.tensor_type.elem_type = proto.TensorProto.FLOAT
    return model.SerializeToString()
