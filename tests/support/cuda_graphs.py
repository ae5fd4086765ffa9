"""Graphs for the CUDA tests, on the mock and on a GPU."""

import numpy as np
from onnx import TensorProto
from onnx.helper import make_node

from support import write_graph

FLOAT = TensorProto.FLOAT


def products(*matrices, rows="rows"):
    """A chain of matrix products, which is all that the mock really computes."""
    tensors = ["x", *(f"h{index}" for index in range(1, len(matrices))), "y"]
    nodes = [make_node("MatMul", [tensors[i], f"w{i}"], [tensors[i + 1]]) for i in range(len(matrices))]
    weights = {f"w{index}": np.float32(matrix) for index, matrix in enumerate(matrices)}
    inputs = [("x", FLOAT, [rows, len(matrices[0])])]
    outputs = [("y", FLOAT, [rows, len(matrices[-1][0])])]
    return write_graph(nodes, inputs, outputs, weights)


def wide_sum():
    """Adds its two inputs, the long way. On the mock, one row is slower than on the CPU, and many are quicker."""
    middle = np.zeros((700, 700))
    middle[0, 0] = middle[1, 1] = 1
    return products(np.eye(2, 700), middle, np.ones((700, 1)))


def batch_norm():
    """As PyTorch exports one. Its CUDA kernel needs cuDNN."""
    node = make_node("BatchNormalization", ["x", "two", "zero", "zero", "one"], ["y"], epsilon=0.0)
    constants = {"two": np.float32([2, 2]), "one": np.float32([1, 1]), "zero": np.float32([0, 0])}
    return write_graph([node], [("x", FLOAT, ["rows", 2])], [("y", FLOAT, ["rows", 2])], constants)


def with_shape_nodes():
    """Adds its four inputs, after a reshape whose target is worked out as tf2onnx and PyTorch do it."""
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Cast", ["shape"], ["narrow"], to=TensorProto.INT32),
        make_node("Slice", ["narrow", "start", "stop"], ["count"]),
        make_node("Concat", ["count", "width"], ["joined"], axis=0),
        make_node("Cast", ["joined"], ["target"], to=TensorProto.INT64),
        make_node("Reshape", ["x", "target"], ["flat"]),
        make_node("MatMul", ["flat", "w"], ["y"]),
    ]
    constants = {"start": [0], "stop": [1], "width": np.int32([4]), "w": np.ones((4, 1), np.float32)}
    return write_graph(nodes, [("x", FLOAT, ["rows", 2, 2])], [("y", FLOAT, ["rows", 1])], constants)


def with_scaler():
    """As skl2onnx exports a pipeline. CUDA has no kernel for Scaler."""
    nodes = [
        make_node("Scaler", ["x"], ["scaled"], domain="ai.onnx.ml", offset=[1.0], scale=[2.0]),
        make_node("MatMul", ["scaled", "w"], ["y"]),
    ]
    inputs = [("x", FLOAT, ["rows", 2])]
    outputs = [("y", FLOAT, ["rows", 1])]
    return write_graph(nodes, inputs, outputs, {"w": np.ones((2, 1), np.float32)}, (("", 20), ("ai.onnx.ml", 1)))


def embedding():
    node = make_node("Gather", ["table", "x"], ["y"])
    table = np.arange(60, dtype=np.float32)
    return write_graph([node], [("x", TensorProto.INT64, ["rows", 1])], [("y", FLOAT, ["rows", 1])], {"table": table})


def row_similarities():
    """x times its own transpose, times x: each row's answer depends on every other row."""
    nodes = [
        make_node("Transpose", ["x"], ["columns"]),
        make_node("MatMul", ["x", "columns"], ["similarities"]),
        make_node("MatMul", ["similarities", "x"], ["y"]),
    ]
    return write_graph(nodes, [("x", FLOAT, ["rows", 1])], [("y", FLOAT, ["rows", 1])])
