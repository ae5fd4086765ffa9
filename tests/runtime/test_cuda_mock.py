"""The CUDA path, on onnxruntime's real provider over a mock CUDA.

Placement, kernel look-up and failure handling are real here. Answers are real only for graphs of MatMul alone, and
timings say nothing about a GPU.
"""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import get_args

import httpx
import numpy as np
import onnx
import psutil
import pytest
from support import cuda_graphs, mock_cuda, run, serving, spawn, wait_for, write_bare, write_csv, write_dense

from denserve_serving.inference.loading import load_graph, load_live
from denserve_serving.inference.placement import on_gpu
from denserve_serving.runtime.device import Device, choose_device
from denserve_serving.store.layout import Store
from denserve_training.network.layers import Activation

pytestmark = pytest.mark.skipif(mock_cuda.why_unusable() is not None, reason=str(mock_cuda.why_unusable()))
SUM = cuda_graphs.products([[1], [1]])


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    return mock_cuda.build(tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def on_mock(mock, monkeypatch):
    """Calls a function of this module in a new process, which has the mock."""
    monkeypatch.setenv("LD_LIBRARY_PATH", mock["LD_LIBRARY_PATH"])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        child.submit(choose_device, "cuda").result()
        yield lambda function, *arguments: child.submit(function, *arguments).result()


def metric(server, series):
    lines = [line for line in server.get("/metrics").text.splitlines() if line.startswith(series + " ")]
    return float(lines[0].split()[-1]) if lines else None


def workers(server):
    children = psutil.Process(server.process.pid).children()
    return {child.pid for child in children if "spawn_main" in " ".join(child.cmdline())}


def has_loaded(pid, library):
    return library in Path(f"/proc/{pid}/maps").read_text()


def placements(store):
    """For each model: the operators that are not on CUDA."""
    found = {}
    for name in store.names():
        session = on_gpu(load_live(store, name, Device())).placement.gpu
        found[name] = {"on_cpu": session.cpu_operators}
    return found


def test_every_graph_that_denserve_writes_runs_wholly_on_cuda_without_cudnn(store, tmp_path, on_mock):
    from denserve_training.network.quiet_keras import keras

    random = np.random.default_rng(0)
    count = 600
    shops, brands = random.integers(13, size=(2, count))
    columns = {
        "shop": [f"shop {code}" for code in shops],
        "brand": [f"brand {code}" for code in brands],
        "number": random.normal(size=count),
        "gappy": [value if value > -1 else "" for value in random.normal(size=count)],
        "few": random.choice(["red", "green", "blue"], count),
        "many": [f"town {code}" for code in random.integers(60, size=count)],
        "flag": random.choice(["yes", "no"], count),
        "when": np.datetime64("2024-01-01T00") + random.integers(9000, size=count),
    }
    targets = {
        "binary": random.integers(2, size=count),
        "multiclass": random.choice(["a", "b", "c"], count),
        "regression": random.normal(size=count),
        "counts": random.poisson(0.5, count),
        "amounts": random.poisson(30, count),
        "pairs": random.normal(size=(13, 13))[shops, brands],
    }
    for name, target in targets.items():
        table = write_csv(tmp_path / "table.csv", columns | {"y": target})
        options = ["--name", name, "--epochs", 2, "--absolute-time"]
        if name == "counts":
            options += ["--task", "regression"]
        run("train", table, "--target", "y", *options, "--models", store)
    (tmp_path / "spec.toml").write_text('layers = [{units = 3, activation = "tanh"}, {units = 1}]')
    by_spec = ["--name", "spec", "--spec", tmp_path / "spec.toml"]
    run("train", table, "--target", "y", *by_spec, "--epochs", 5, "--models", store)

    for activation in get_args(Activation):
        layers = [{"weights": [[1, 2], [3, 4]], "activation": activation}] * 2
        (tmp_path / "weights.json").write_text(json.dumps({"layers": layers}))
        run("import", tmp_path / "weights.json", "--name", activation, "--models", store)
    layers = keras.layers
    network = keras.Sequential([
        keras.Input((3, 2)), layers.Flatten(), layers.Normalization(mean=1.0, variance=4.0), layers.Rescaling(2.0, 1.0),
        layers.Dense(4), layers.BatchNormalization(), layers.ReLU(6.0, 0.1), layers.LayerNormalization(),
        layers.LeakyReLU(), layers.ELU(), layers.PReLU(), layers.Dropout(0.1), layers.Dense(3), layers.Softmax(),
    ])  # fmt: skip
    network.save(tmp_path / "network.keras")
    run("import", tmp_path / "network.keras", "--name", "keras", "--models", store)
    (tmp_path / "graph.onnx").write_bytes(write_dense([([[1], [1]], [-5], "Sigmoid")]))
    run("import", tmp_path / "graph.onnx", "--name", "onnx", "--models", store)

    assert "Mod" in {node.op_type for node in onnx.load(store / "pairs/1/model.onnx").graph.node}
    found = on_mock(placements, Store(store))
    assert len(found) == len(targets) + len(get_args(Activation)) + 3
    assert found == {name: {"on_cpu": set()} for name in found}


def test_a_gpu_that_onnxruntime_has_no_code_for_is_not_used(shared_store, mock):
    environment = os.environ | mock | {"MOCK_CUDA_NO_KERNELS": "1"}
    ran = spawn("serve", "--device", "cuda", "--models", shared_store, status=1, env=environment)
    assert "no code for this GPU: it runs on compute capabilities 7.5 to 9.0, and 12.0" in ran.err
    with serving(shared_store, env=environment) as server:
        assert server.predict([[200, 13]])["predictions"] == [1]
        assert "no code for this GPU" in server.get("/models").json()["device_reason"]


def test_auto_serves_on_the_cpu_what_cuda_cannot_run_or_answers_differently(store, mock):
    write_bare(store, "normed", cuda_graphs.batch_norm())
    write_bare(store, "scaled", cuda_graphs.with_scaler())
    write_bare(store, "unit", write_dense([([[1], [1]], [-5], "Sigmoid")]))
    write_bare(store, "embedded", cuda_graphs.embedding())
    with serving(store, env=mock) as server:
        assert server.predict([[1, 2]], model="normed")["predictions"] == [[2, 4]]
        assert server.predict([[2, 3]], model="scaled")["predictions"] == [6]
        assert server.predict([[2, 3]] * 5000, model="unit")["probabilities"] == [0.5] * 5000
        assert server.post("/predict", json={"model": "embedded", "instances": [[60]] * 5000}).status_code == 422
        models = {model["name"]: model for model in server.get("/models").json()["models"]}
        log = server.log.splitlines()
    causes = {"normed": "BatchNormalization", "scaled": "Scaler", "unit": "from the CPU's", "embedded": "out of range"}
    for name, cause in causes.items():
        assert models[name]["device"] == "cpu"
        assert cause in models[name]["device_reason"]
        assert any(name in line and cause in line for line in log)


def test_cuda_allows_shape_nodes_and_names_any_other_operator_that_is_not_on_the_gpu(store, mock, on_mock):
    write_bare(store, "reshaped", cuda_graphs.with_shape_nodes())
    assert on_mock(placements, Store(store))["reshaped"]["on_cpu"]
    write_bare(store, "scaled", cuda_graphs.with_scaler())
    write_bare(store, "normed", cuda_graphs.batch_norm())
    with serving(store, "--device", "cuda", env=mock) as server:
        assert server.predict([[1, 2, 3, 4]], model="reshaped")["predictions"] == [10]
        assert server.get("/models/reshaped").json()["traffic"]["rows_by_device"] == {"cpu": 0, "cuda": 1}
        assert 'leave "Scaler" on the CPU' in server.get("/models/scaled").json()["failures"][0]["error"]
        assert "BatchNormalization" in server.get("/models/normed").json()["failures"][0]["error"]


def test_an_installed_cudnn_is_loaded(store, mock, tmp_path):
    # onnxruntime looks for NVIDIA's packages beside its own.
    (tmp_path / "onnxruntime").symlink_to(mock_cuda.PROVIDER.parents[1])
    cudnn = tmp_path / "nvidia/cudnn/lib/libcudnn.so.9"
    cudnn.parent.mkdir(parents=True)
    subprocess.run(["gcc", "-shared", "-o", cudnn, "-xc", os.devnull], check=True)
    with serving(store, "--device", "cuda", env=mock | {"PYTHONPATH": str(tmp_path)}) as server:
        assert all(has_loaded(pid, str(cudnn)) for pid in wait_for(lambda: workers(server)))


def test_auto_runs_each_pass_where_it_is_quicker_and_counts_the_rows(store, mock):
    write_bare(store, "wide", cuda_graphs.wide_sum())
    with serving(store, env=mock) as server:
        model = server.get("/models/wide").json()
        crossover = model["crossover_rows"]
        assert model["device"] == "cuda"
        assert crossover > 1
        rows = [[index, 1] for index in range(crossover)]
        assert server.predict(rows[:1])["predictions"] == [1]
        assert server.predict(rows)["predictions"] == list(range(1, crossover + 1))
        assert server.get("/models/wide").json()["traffic"]["rows_by_device"] == {"cpu": 1, "cuda": crossover}
        assert metric(server, 'denserve_device_rows_total{device="cpu",model="wide"}') == 1
        assert metric(server, 'denserve_device_rows_total{device="cuda",model="wide"}') == crossover
        assert metric(server, 'denserve_crossover_rows{model="wide",version="1"}') == crossover


@pytest.mark.parametrize(("device", "count"), [("auto", 2), ("cuda", 2), ("cuda", 1), ("auto", 1)])
def test_the_parent_of_the_workers_never_loads_cuda(store, mock, device, count):
    write_bare(store, "sum", SUM)
    with serving(store, "--device", device, "--workers", count, env=mock) as server:
        wait_for(lambda: server.get("/health/ready").status_code == 200)
        assert [has_loaded(pid, "libcuda_mock") for pid in workers(server)] == [True] * count
        assert not has_loaded(server.process.pid, "libcuda_mock")


def test_auto_keeps_as_many_workers_as_the_cpu_has(store, mock):
    counts = []
    for device in ("auto", "cpu"):
        with serving(store, "--device", device, env=mock | {"DENSERVE_WORKERS": ""}) as server:
            wait_for(lambda server=server: server.get("/health/ready").status_code == 200)
            counts.append(metric(server, "denserve_workers"))
    assert counts[0] == counts[1]


def answers(server, rows):
    try:
        return server.post("/predict", json={"instances": rows}).status_code == 200
    except httpx.TransportError:  # The worker closed an idle connection as it ended.
        return False


def test_after_a_sticky_error_health_fails_and_the_worker_is_replaced(store, mock, tmp_path):
    write_bare(store, "sum", SUM)
    fault = tmp_path / "fault"
    environment = mock | {"MOCK_CUDA_FAULT_FILE": str(fault)}
    with serving(store, "--device", "cuda", "--drain-seconds", 2, env=environment) as server:
        assert server.predict([[1, 2]])["predictions"] == [3]
        before = workers(server)
        fault.touch()
        assert server.post("/predict", json={"instances": [[1, 2]]}).status_code == 503
        fault.unlink()
        for path in ("/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"):
            assert server.get(path).json()["code"] == "gpu_failed"
        wait_for(lambda: answers(server, [[1, 2]]))
        assert server.predict([[1, 2]])["predictions"] == [3]
        assert workers(server).isdisjoint(before)


def test_cuda_exits_when_the_gpu_stays_dead(store, mock, tmp_path):
    write_bare(store, "sum", SUM)
    fault = tmp_path / "fault"
    with serving(store, "--device", "cuda", env=mock | {"MOCK_CUDA_FAULT_FILE": str(fault)}) as server:
        fault.touch()
        assert not answers(server, [[1, 2]])
        assert server.process.wait(30) == 1


def test_under_auto_a_sticky_error_fails_no_request(store, mock, tmp_path):
    write_bare(store, "wide", cuda_graphs.wide_sum())
    fault = tmp_path / "fault"
    with serving(store, env=mock | {"MOCK_CUDA_FAULT_FILE": str(fault)}) as server:
        rows = [[1, 2]] * server.get("/models/wide").json()["crossover_rows"]
        before = workers(server)
        fault.touch()
        assert server.predict(rows)["predictions"] == [3] * len(rows)
        wait_for(lambda: "CUDA is not used" in server.log)
        wait_for(lambda: answers(server, rows))
        assert workers(server).isdisjoint(before)
        assert server.get("/health/live").status_code == 200


def test_under_plain_uvicorn_a_sticky_error_ends_the_process(store, mock, tmp_path):
    write_bare(store, "sum", SUM)
    fault = tmp_path / "fault"
    environment = mock | {"MOCK_CUDA_FAULT_FILE": str(fault), "DENSERVE_DEVICE": "cuda"}
    with serving(store, command=(sys.executable, "-m", "uvicorn", "app.main:app"), env=environment) as server:
        fault.touch()
        assert not answers(server, [[1, 2]])
        assert server.process.wait(30) != 0


def wrong_sizes(graph, weights):
    """The numbers of rows, asked from several threads at once, for which the GPU's answers are not numpy's."""
    model = load_graph("m", 1, graph, None, Device("cuda"))

    def is_wrong(count):
        rows = np.random.default_rng(count).normal(size=(count, len(weights)))
        return not np.allclose(model.run(rows).values, rows @ weights, atol=1e-4)

    counts = [*range(1, 140), 1023, 1024, 1025, 4095, 4096, 4097, 9000]
    with ThreadPoolExecutor(4) as threads:
        return [count for count, wrong in zip(counts, threads.map(is_wrong, counts), strict=True) if wrong]


@pytest.mark.parametrize("rows", ["rows", 1, 8])
def test_cuda_gives_each_caller_its_own_rows_at_every_size(on_mock, rows):
    weights = np.random.default_rng(0).normal(size=(40, 3))
    assert on_mock(wrong_sizes, cuda_graphs.products(weights, rows=rows), weights) == []


def test_doctor_gives_the_crossover_and_fails_where_cuda_answers_differently(store, mock):
    write_bare(store, "wide", cuda_graphs.wide_sum())
    ran = spawn("doctor", "--models", store, env=os.environ | mock)
    assert "wide version 1: answers on cuda (the GPU is quicker from" in ran.out
    write_bare(store, "unit", write_dense([([[1], [1]], [-5], "Sigmoid")]))
    shutil.rmtree(store / "wide")
    for device in ("auto", "cuda"):
        ran = spawn("doctor", "--device", device, "--models", store, env=os.environ | mock, status=1)
        assert "from the CPU's: FAILED" in ran.out
