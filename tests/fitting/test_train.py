"""`denserve train`, from a file to a version that serves."""

import json
import os
import subprocess
from typing import get_args

import numpy as np
import onnx
import pytest
from support import EXAMPLES, ROOT, roasts, run, serving, spawn, without_tensorflow, write_csv

from denserve_serving.inference.loading import load_live
from denserve_serving.runtime.device import Device
from denserve_serving.store.layout import Store
from denserve_training.network.layers import Activation

COFFEE = (EXAMPLES / "coffee.csv", "--spec", EXAMPLES / "coffee.toml")


def layer_sizes(folder):
    graph = onnx.load(folder / "model.onnx").graph
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    return [shapes[node.input[1]] for node in graph.node if node.op_type == "Gemm"]


def test_a_newcomer_trains_serves_and_runs_the_printed_curl_line(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "KERAS_"))}
    ran = spawn("train", *COFFEE, "--name", "roast", cwd=tmp_path, umask=0o077, env=environment)
    assert "Training: 100%" in ran.err
    assert "accuracy" in ran.out
    assert not any(word in ran.err.lower() for word in ("tensorflow", "absl", "warning", "xla"))
    store = tmp_path / "models"
    assert layer_sizes(store / "roast/1") == [(2, 3), (3, 1)]
    assert all(path.stat().st_mode & 0o004 for path in [store, *store.rglob("*")])
    with serving(store) as server:
        curl = ran.out.splitlines()[-1].replace(":8000", f":{server.port}")
        reply = json.loads(subprocess.run(curl, shell=True, capture_output=True, check=True).stdout)
        assert reply["model"] == "roast"
        assert reply["version"] == 1
        assert len(reply["predictions"]) == 1
        rows, good = roasts(5000, seed=5)
        assert np.mean(server.predict(rows.tolist())["predictions"] == good) >= 0.98

    for name, seed in (("same", 0), ("other", 1)):
        run("train", *COFFEE, "--name", name, "--models", store, "--seed", seed)
    graphs = [(store / name / "1/model.onnx").read_bytes() for name in ("roast", "same", "other")]
    assert graphs[0] == graphs[1] != graphs[2]
    assert run("models", "--models", store, "--json").json["default"] == "roast"
    run("default", "other", "--models", store)
    assert "other (default)" in run("models", "--models", store).out


def test_the_examples_have_their_shapes():
    assert layer_sizes(ROOT / "models/coffee/1") == [(2, 3), (3, 1)]
    assert layer_sizes(ROOT / "models/digits/1") == [(64, 25), (25, 15), (15, 1)]


@pytest.mark.parametrize("optimizer", ["sgd", "RMSprop"])
def test_a_spec_sets_the_fit_and_early_stopping_ends_it(store, tmp_path, optimizer):
    random = np.random.default_rng(0)
    data = write_csv(
        tmp_path / "noise.csv", {c: random.normal(size=200) for c in "abc"} | {"y": random.integers(2, size=200)}
    )
    spec = tmp_path / "spec.toml"
    spec.write_text(
        f'layers = [{{units = 64, activation = "relu"}}]\noptimizer = "{optimizer}"\n'
        "learning_rate = 0.05\nbatch_size = 16\nepochs = 1000000\npatience = 3\nthreshold = 0.7\n"
    )
    result = run("train", data, "--target", "y", "--name", "m", "--spec", spec, "--models", store, "--json").json
    assert result["threshold"] == 0.7
    assert result["export_difference"] <= 1e-5
    assert layer_sizes(store / "m/1") == [(3, 64), (64, 1)]


def test_every_activation_exports_as_keras_computes_it():
    from denserve_serving.runtime.session import Session
    from denserve_training.network.graph_writer import INPUT, GraphWriter, Output
    from denserve_training.network.keras_files import to_keras
    from denserve_training.network.layers import Dense

    rows = np.float32(np.random.default_rng(0).normal(0, 3, (200, 4)))
    for activation in get_args(Activation):
        layer, graph = (
            Dense(np.eye(4, dtype=np.float32), np.zeros(4, np.float32), activation),
            GraphWriter(4, np.float32),
        )
        session = Session(graph.finish([Output(graph.layer(INPUT, layer, last=False), "y", 4, np.float32)]))
        assert session.run(rows)[0] == pytest.approx(to_keras([layer])(rows).numpy(), rel=1e-5, abs=2e-6), activation


def test_a_trained_models_probabilities_are_right_in_the_tails(store, tmp_path):
    x = np.linspace(-1, 1, 200)
    data = write_csv(tmp_path / "line.csv", {"x": x, "y": (x > 0).astype(int)})
    (tmp_path / "spec.toml").write_text("layers = []")
    run("train", data, "--target", "y", "--name", "m", "--spec", tmp_path / "spec.toml", "--models", store)
    model = load_live(Store(store), "m", Device())
    p = model.predict(np.linspace(-4, 0, 41)[:, None]).values.astype(np.float64)
    steps = np.diff(np.log(p / (1 - p)))
    assert p[0] < 1e-12
    assert steps == pytest.approx(steps[0], rel=1e-3)
    assert model.predict(np.array([[-1e9], [1e9]])).values.tolist() == [0, 1]


def test_an_export_that_disagrees_with_keras_is_not_published(store, monkeypatch):
    from denserve_training.network import graph_writer

    monkeypatch.setitem(graph_writer._OPERATORS, "sigmoid", ("HardSigmoid", {}))
    ran = run("train", *COFFEE, "--epochs", 1, "--name", "m", "--models", store, status=1)
    assert "differs from Keras" in ran.err
    assert Store(store).versions("m") == []


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("epoch = 3", "epoch: unknown key"),
        ('layers = [{units = 3, activation = "sigmod"}]', "layers.0.activation"),
        ("threshold = 2", "from 0 to 1"),
        ("layers = [", "cannot read the spec"),
    ],
)
def test_a_bad_spec_names_its_fault(store, tmp_path, spec, cause):
    (tmp_path / "spec.toml").write_text(spec)
    arguments = (EXAMPLES / "coffee.csv", "--target", "good", "--spec", tmp_path / "spec.toml", "--models", store)
    assert cause in run("train", *arguments, "--name", "m", status=2).err


@pytest.mark.parametrize("name", ["../outside", "a/b", ".hidden", "", "store.json"])
def test_a_name_cannot_leave_the_store(store, name):
    assert "cannot name a model" in run("train", *COFFEE, "--name", name, "--models", store, status=2).err
    assert list(store.parent.rglob("*")) == [store]


def test_without_tensorflow_serving_works_and_training_names_the_extra(shared_store, tmp_path):
    environment = without_tensorflow(tmp_path)
    assert '".[train]"' in spawn("train", *COFFEE, "--name", "m", status=1, env=environment, cwd=tmp_path).err
    with serving(shared_store, env=environment) as server:
        assert server.predict([[200, 13]])["predictions"] == [1]
