"""Choosing the device. The tests marked `gpu` run only where CUDA works."""

import os

import numpy as np
import pytest
from support import roasts, serving, spawn, write_dense

from app.errors import LoadError
from app.inference.device import Device, choose_device
from app.inference.loading import load_graph

HERE = choose_device("auto")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
needs_gpu = pytest.mark.skipif(HERE.name != "cuda", reason=HERE.reason)


def test_cuda_refuses_to_start_without_a_gpu_and_gives_the_cause(shared_store):
    for command in ("serve", "doctor"):
        ran = spawn(command, "--device", "cuda", "--models", shared_store, status=1, env=os.environ | NO_GPU)
        assert "CUDA was asked for, but" in ran.err and "Traceback" not in ran.err
        assert "NVIDIA driver" in ran.err or "no CUDA provider" in ran.err


def test_auto_says_once_why_it_serves_on_the_cpu(shared_store):
    with serving(shared_store, env=NO_GPU) as server:
        assert server.get("/models/coffee").json()["device"] == "cpu"
        assert server.log.count("CUDA is not used") == 1


@pytest.mark.skipif(HERE.name == "cuda", reason="CUDA works here")
def test_a_session_never_falls_back_to_the_cpu_by_itself():
    with pytest.raises(LoadError, match="on cuda"):
        load_graph("m", 1, write_dense([([[1]], [0], None)]), None, Device("cuda"))


def test_doctor_runs_each_model_and_fails_on_a_broken_one(shared_store, tmp_path):
    assert spawn("doctor", "--json", cwd=tmp_path).json["device"] == HERE.name
    findings = spawn("doctor", "--json", "--models", shared_store, status=1).json["models"]
    assert [finding["model"] for finding in findings if finding["error"]] == ["broken"]


@pytest.mark.gpu
@needs_gpu
def test_cuda_serves_the_cpus_answers(shared_store):
    rows = roasts(5000, seed=1)[0].tolist()
    with serving(shared_store, "--device", "cuda") as gpu, serving(shared_store, "--device", "cpu") as cpu:
        assert gpu.get("/models/coffee").json()["device"] == "cuda"
        assert gpu.predict(rows)["probabilities"] == pytest.approx(cpu.predict(rows)["probabilities"], abs=1e-5)


@pytest.mark.gpu
@needs_gpu
def test_cuda_computes_in_full_float32():
    random = np.random.default_rng(0)
    graph = write_dense([(random.normal(0, 0.05, (512, 512)), np.zeros(512), None)])
    rows = random.normal(size=(256, 512))
    on_gpu, on_cpu = (load_graph("m", 1, graph, None, d).predict(rows).values for d in (Device("cuda"), Device()))
    assert np.abs(on_gpu - on_cpu).max() < 1e-5
