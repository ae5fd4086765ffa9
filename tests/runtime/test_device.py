"""Choosing the device, with no GPU. test_cuda_mock.py and test_gpu.py have the rest."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import serving, spawn

from denserve_serving.runtime.crossover import Timing, find_crossover

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_cuda_refuses_to_start_without_a_gpu_and_gives_the_cause(shared_store):
    for command in ("serve", "doctor"):
        ran = spawn(command, "--device", "cuda", "--models", shared_store, status=1, env=os.environ | NO_GPU)
        assert "CUDA was asked for, but" in ran.err
        assert "Traceback" not in ran.err
        assert "NVIDIA driver" in ran.err or "no CUDA provider" in ran.err


def test_auto_says_once_why_it_serves_on_the_cpu(shared_store):
    with serving(shared_store, env=NO_GPU) as server:
        assert server.get("/models/coffee").json()["device"] == "cpu"
        assert server.log.count("CUDA is not used") == 1


def test_doctor_runs_each_model_and_fails_on_a_broken_one(shared_store, tmp_path):
    assert spawn("doctor", "--json", cwd=tmp_path, env=os.environ | NO_GPU).json["device"] == "cpu"
    findings = spawn("doctor", "--json", "--models", shared_store, status=1).json["models"]
    assert [finding["model"] for finding in findings if finding["error"]] == ["broken"]


@pytest.mark.parametrize(
    ("cpu", "gpu", "crossover"),
    [
        ([8, 20, 100, 400], [30, 30, 35, 50], 64),
        ([100, 200, 900, 4000], [30, 30, 35, 50], 1),
        ([8, 9, 12, 30], [30, 30, 35, 50], None),
        ([8, 90, 12, 400], [30, 30, 35, 50], 512),  # One stall of the CPU.
        ([8, 20, 100, 400], [30, 30, 35, 500], None),
        ([8, 20, 36, 400], [30, 30, 35, 50], 512),  # A tie stays on the CPU.
        ([], [], None),
    ],
)
def test_the_crossover_is_where_the_gpu_starts_to_win_for_good(cpu, gpu, crossover):
    assert find_crossover(list(map(Timing, [1, 8, 64, 512], cpu, gpu, strict=False))) == crossover


@given(st.lists(st.builds(Timing, st.integers(1, 4096), st.floats(1e-6, 1), st.floats(1e-6, 1))))
def test_no_size_that_was_slower_on_the_gpu_is_sent_there(timings):
    timings = list({timing.rows: timing for timing in timings}.values())
    crossover = find_crossover(timings)
    on_gpu = [timing for timing in timings if crossover is not None and timing.rows >= crossover]
    assert all(timing.gpu_seconds < timing.cpu_seconds for timing in on_gpu)
