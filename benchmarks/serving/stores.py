"""Puts models into a temporary store, and knows what each should answer."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from benchmarks.serving.errors import BenchmarkError
from benchmarks.serving.networks import COFFEE, Array, Network

EXAMPLES = Path(__file__).parents[2] / "models"


@dataclass(frozen=True)
class Model:
    name: str
    rows: Callable[[int, int], Array]  # From their count and a seed.
    probabilities: Callable[[Array], Array]  # Owes nothing to denserve or onnxruntime.


def add_bare(store: Path, network: Network, name: str | None = None) -> Model:
    name = name or network.name
    folder = store / name / "1"
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(network.to_onnx())
    return Model(name, network.rows, network.probabilities)


def add_example(store: Path, name: str) -> None:
    """Copy the example as shipped, without any version that a user has added to it."""
    source = EXAMPLES / name / "1"
    if not (source / "model.onnx").is_file():
        raise BenchmarkError(f"{source / 'model.onnx'} is missing: `make examples` makes it")
    shutil.copytree(source, store / name / "1")
    (store / name / "deployment.json").write_text('{"live": 1}')


def add_trained_coffee(store: Path) -> Model:
    add_example(store, "coffee")
    return Model("coffee", COFFEE.rows, reference_of(store / "coffee" / "1"))


def reference_of(version: Path) -> Callable[[Array], Array]:
    """Return a function from encoded rows to a version's probabilities, by onnx's evaluator, which is plain numpy."""
    model = onnx.load(version / "model.onnx")
    tensor = model.graph.input[0]
    evaluator = ReferenceEvaluator(model)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.type.tensor_type.elem_type)
    output = json.loads((version / "manifest.json").read_bytes())["output"]
    return lambda rows: np.asarray(evaluator.run([output], {tensor.name: rows.astype(dtype)})).ravel()
