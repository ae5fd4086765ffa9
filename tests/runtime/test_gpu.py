"""The tests that need an NVIDIA GPU and the gpu extra: `pytest -m gpu`. They need no TensorFlow."""

import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import get_args

import numpy as np
import pytest
from support import ROOT, cuda_graphs, roasts, serving, spawn, wait_for, write_bare, write_dense

from denserve_serving.errors import LoadError
from denserve_serving.inference.loading import load_graph
from denserve_serving.runtime.device import Device, choose_device
from denserve_serving.runtime.session import Session
from denserve_training.network.export import export_layers
from denserve_training.network.layers import Activation, Dense, LayerNorm

HERE = choose_device("auto")
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(HERE.name != "cuda", reason=HERE.reason)]
COUNTS = [1, 2, 3, 7, 64, 65, 100, 1000, 4096, 4097, 10_000]


def wide(seed, width=1024):
    random = np.random.default_rng(seed)
    sizes = [(20, width, "Relu"), (width, width, "Relu"), (width, 1, "Sigmoid")]
    return write_dense([(random.normal(0, a**-0.5, (a, b)), random.normal(size=b), then) for a, b, then in sizes])


def on_both(graph):
    return [load_graph("m", 1, graph, None, device) for device in (Device("cuda"), Device())]


def test_cuda_serves_the_cpus_answers(shared_store):
    rows = roasts(5000, seed=1)[0].tolist()
    with serving(shared_store, "--device", "cuda") as gpu, serving(shared_store, "--device", "cpu") as cpu:
        assert gpu.predict(rows)["probabilities"] == pytest.approx(cpu.predict(rows)["probabilities"], abs=1e-5)
        assert gpu.get("/models/coffee").json()["traffic"]["rows_by_device"] == {"cpu": 0, "cuda": 5000}


def test_cuda_computes_in_full_float32():
    random = np.random.default_rng(0)
    gpu, cpu = on_both(write_dense([(random.normal(0, 0.05, (512, 512)), np.zeros(512), None)]))
    rows = random.normal(size=(256, 512))
    assert np.abs(gpu.predict(rows).values - cpu.predict(rows).values).max() < 1e-5


@pytest.mark.parametrize("activation", get_args(Activation))
def test_each_activation_gives_the_cpus_answers(activation):
    random = np.random.default_rng(0)
    dense = Dense(random.normal(0, 0.2, (6, 6)), random.normal(0, 0.2, 6), activation)
    norm = LayerNorm(np.ones(6, np.float32), np.zeros(6, np.float32), 0.1)
    gpu, cpu = on_both(export_layers([dense, norm, dense], 6, None, None))
    for count in COUNTS:
        rows = random.normal(size=(count, 6))
        assert gpu.run(rows).values == pytest.approx(cpu.run(rows).values, abs=1e-5)


@pytest.mark.parametrize("name", ["binary", "multiclass", "counts"])
def test_the_default_network_gives_the_cpus_answers_at_every_size(name):
    from denserve_serving.runtime.cuda_session import CudaSession

    cpu = Session((ROOT / f"tests/cases/default_networks/{name}.onnx").read_bytes())
    random = np.random.default_rng(0)
    rows = np.column_stack([random.integers(-1, 13, size=(10_000, 2)), random.normal(size=(10_000, 2))])
    rows[::7, 3] = np.nan
    gpu = CudaSession(cpu, rows[:100])
    for count in [*COUNTS, *reversed(COUNTS)]:
        some = random.permutation(rows)[:count]
        for ours, theirs in zip(gpu.run(some), cpu.run(some), strict=True):
            assert ours == pytest.approx(theirs, rel=1e-5, abs=1e-5)


def test_shape_nodes_and_dependent_rows_run_on_cuda():
    reshaped, mixing = (on_both(graph)[0] for graph in (cuda_graphs.with_shape_nodes(), cuda_graphs.row_similarities()))
    assert reshaped.answer([[1, 2, 3, 4], [0, 0, 0, 1]]).values.tolist() == [10, 1]
    assert mixing.run(np.ones((3, 1))).values.tolist() == [3, 3, 3]


def test_batch_normalization_runs_where_cudnn_is_installed():
    if find_spec("nvidia.cudnn") is None:
        with pytest.raises(LoadError, match="BatchNormalization"):
            on_both(cuda_graphs.batch_norm())
    else:
        gpu, _ = on_both(cuda_graphs.batch_norm())
        assert gpu.answer([[1, 2]]).values == pytest.approx(np.array([[2, 4]]), abs=1e-4)


def test_passes_stay_right_while_other_threads_load_and_drop_models():
    gpu, cpu = on_both(wide(0))
    rows = np.random.default_rng(0).normal(size=(600, 20))
    expected = cpu.run(rows).values
    loaded = threading.Event()

    def worst_error(seed):
        random, worst = np.random.default_rng(seed), 0
        while not loaded.is_set():
            chosen = random.integers(len(rows), size=random.integers(1, 600))
            worst = max(worst, np.abs(gpu.run(rows[chosen]).values - expected[chosen]).max())
        return worst

    def load_and_compare(seed):
        ours, theirs = on_both(wide(seed, width=64))
        return np.abs(ours.run(rows).values - theirs.run(rows).values).max()

    with ThreadPoolExecutor(2) as callers, ThreadPoolExecutor(2) as loaders:
        errors = [callers.submit(worst_error, seed) for seed in range(2)]
        try:
            loads = list(loaders.map(load_and_compare, range(30)))
        finally:
            loaded.set()
    assert max(error.result() for error in errors) < 1e-5
    assert max(loads) < 1e-5


def test_auto_keeps_one_small_row_on_the_cpu_and_sends_large_passes_to_the_gpu(store):
    write_bare(store, "wide", wide(0))
    write_bare(store, "unit", write_dense([([[1], [1]], [-5], "Sigmoid")]))
    rows = np.random.default_rng(0).normal(size=(512, 20))
    with serving(store, "--workers", 2) as server:
        wait_for(lambda: server.get("/health/ready").status_code == 200, 60)
        assert server.predict([[2, 3]], model="unit")["probabilities"] == [0.5]
        assert server.get("/models/unit").json()["traffic"]["rows_by_device"] == {"cpu": 1, "cuda": 0}
        answers = server.predict(rows.tolist(), model="wide")["probabilities"]
        assert answers == pytest.approx(on_both(wide(0))[1].run(rows).values, abs=1e-5)
        assert server.get("/models/wide").json()["traffic"]["rows_by_device"]["cuda"] > 0


def test_doctor_passes_on_the_examples():
    found = spawn("doctor", "--device", "cuda", "--json", "--models", ROOT / "models").json
    assert all(model["difference"] <= 1e-5 for model in found["models"])
