"""Writes tiny ONNX models whose right answers are known."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from support.buckets import put


def write_graph(nodes, inputs, outputs, constants=None, opsets=(("", 20),)):
    """Serialise a graph. Inputs and outputs are (name, element type, shape)."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(*tensor) for tensor in inputs],
        [helper.make_tensor_value_info(*tensor) for tensor in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )
    imports = [helper.make_opsetid(*opset) for opset in opsets]
    return helper.make_model(graph, ir_version=9, opset_imports=imports).SerializeToString()


def write_dense(layers, rows="rows"):
    """Serialise a dense network. Layers are (weights, bias, operator or None)."""
    nodes = []
    constants = {}
    tensor = "x"
    for index, (weights, bias, operator) in enumerate(layers):
        constants |= {f"w{index}": np.float32(weights), f"b{index}": np.float32(bias)}
        nodes.append(helper.make_node("Gemm", [tensor, f"w{index}", f"b{index}"], [f"z{index}"]))
        tensor = "y" if index == len(layers) - 1 else f"a{index}"
        nodes.append(helper.make_node(operator or "Identity", [f"z{index}"], [tensor]))
    inputs = [("x", TensorProto.FLOAT, [rows, len(layers[0][0])])]
    return write_graph(nodes, inputs, [("y", TensorProto.FLOAT, [rows, len(layers[-1][1])])], constants)


def write_bare(store, name, graph, version=1):
    """Publish a graph with no manifest, in one step, so that a running server never sees half a file."""
    if isinstance(store, str):
        put(store, f"{name}/{version}/model.onnx", graph)
        return
    staging = store / ".staging"
    staging.mkdir(parents=True)
    (staging / "model.onnx").write_bytes(graph)
    (store / name).mkdir(exist_ok=True)
    staging.rename(store / name / str(version))
