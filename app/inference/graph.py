"""Reads and adjusts the ONNX graph of a file that denserve did not write."""

from app.errors import LoadError
from app.inference.onnx_schema import proto
from app.store.manifest import Meaning

# Steps that change neither a value nor the row that it belongs to.
_PASSIVE = {"Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze"}
_REAL_TYPES = {proto.TensorProto.FLOAT, proto.TensorProto.DOUBLE}


def exact_sigmoid(logits: str, output: str, element_type: int) -> list[proto.NodeProto]:
    """1 / (1 + exp(-z)). onnxruntime's own Sigmoid is 17% off at -15, reaches 0 at -18, and can pass 1."""
    one = proto.TensorProto(data_type=element_type)
    (one.double_data if element_type == proto.TensorProto.DOUBLE else one.float_data).append(1)
    value = proto.AttributeProto(name="value", type=proto.AttributeProto.TENSOR, t=one)
    return [
        proto.NodeProto(op_type="Constant", output=[f"{output}/one"], attribute=[value]),
        proto.NodeProto(op_type="Neg", input=[logits], output=[f"{output}/negated"]),
        proto.NodeProto(op_type="Exp", input=[f"{output}/negated"], output=[f"{output}/odds"]),
        proto.NodeProto(op_type="Add", input=[f"{output}/odds", f"{output}/one"], output=[f"{output}/total"]),
        proto.NodeProto(op_type="Reciprocal", input=[f"{output}/total"], output=[output]),
    ]


class Graph:
    def __init__(self, data: bytes) -> None:
        try:
            self.model = proto.ModelProto.FromString(data)
        except Exception:
            raise LoadError("model.onnx is not an ONNX file, or is cut short") from None
        if not self.model.graph.output:
            raise LoadError("model.onnx holds no graph with an output")
        self._producers = {name: node for node in self.model.graph.node for name in node.output}

    def meaning(self, output: str, width: int) -> Meaning:
        """An output counts as probabilities only where the graph shows it."""
        node = self._last_step(output)
        if node is None:
            return "values"
        if node.op_type == "Sigmoid" and width == 1:
            return "probabilities"
        if node.op_type == "Softmax" and width > 1 and self._setting(node, "axis", -1) in (1, -1):
            return "probabilities"
        return "values"

    def to_serve(self) -> bytes:
        """The graph with each final Sigmoid made exact."""
        model = proto.ModelProto()
        model.CopyFrom(self.model)
        exact = {}
        for output in model.graph.output:
            node, element_type = self._last_step(output.name, through_casts=False), output.type.tensor_type.elem_type
            if node is not None and node.op_type == "Sigmoid" and element_type in _REAL_TYPES:
                exact[node.output[0]] = exact_sigmoid(node.input[0], node.output[0], element_type)
        del model.graph.node[:]
        for node in self.model.graph.node:
            model.graph.node.extend(exact.get(node.output[0] if node.output else "", [node]))
        return model.SerializeToString()

    def _last_step(self, name: str, through_casts: bool = True) -> proto.NodeProto | None:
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
