"""Chooses between the CPU and CUDA, once, and knows the real cause when CUDA does not work."""

import contextlib
import ctypes
import io
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

import numpy as np
import onnxruntime as ort

from app.errors import DenserveError
from app.extras import install_hint

Requested = Literal["auto", "cuda", "cpu"]
CUDA_PROVIDER = "CUDAExecutionProvider"
_FATAL_ONLY = 4


@dataclass(frozen=True)
class Device:
    name: Literal["cuda", "cpu"] = "cpu"
    reason: str = "the CPU was asked for"
    required: bool = True
    threads: int = 1


def choose_device(requested: Requested, threads: int = 1) -> Device:
    if requested == "cpu":
        return Device(threads=threads)
    problem = _cuda_problem()
    if problem is None:
        return Device("cuda", "CUDA works here", requested == "cuda", threads)
    if requested == "cuda":
        raise DenserveError(f"CUDA was asked for, but {problem}", "no_cuda")
    return Device("cpu", f"CUDA is not used: {problem}", False, threads)


def open_session(graph: bytes, on_cuda: bool, threads: int = 1) -> ort.InferenceSession:
    """A session that runs wholly on the device named, now and after any failure, or an exception."""
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY  # Failures arrive as exceptions; its log would repeat callers' values.
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Weights in other files are read in beforehand, where their paths are checked.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    if not on_cuda:
        return ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"], enable_fallback=0)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    # TF32, the default, moves probabilities by up to 3e-3.
    session = ort.InferenceSession(graph, options, providers=[(CUDA_PROVIDER, {"use_tf32": "0"})], enable_fallback=0)
    if session.get_providers()[0] != CUDA_PROVIDER:
        raise RuntimeError("onnxruntime fell back to the CPU")
    return session


def _cuda_problem() -> str | None:
    if CUDA_PROVIDER not in ort.get_available_providers():
        return (
            "this onnxruntime has no CUDA provider. It needs Linux on x86-64, "
            "and onnxruntime-gpu installed without onnxruntime beside it"
        )
    problem = _driver_problem() or _provider_problem()
    if problem and find_spec("nvidia") is None:
        return f"{problem}. CUDA also needs NVIDIA's libraries: {install_hint('gpu')}"
    return problem


def _driver_problem() -> str | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver was found (libcuda.so.1 does not load)"
    if status := driver.cuInit(0):
        text = ctypes.c_char_p()
        driver.cuGetErrorString(status, ctypes.byref(text))
        return f"the NVIDIA driver does not start: {(text.value or b'').decode()} (error {status})"
    return None


def _provider_problem() -> str | None:
    """Run a matrix product on the GPU. When the provider does not load, only onnxruntime's log says why."""
    from app.inference.onnx_schema import proto

    kind = proto.TypeProto(tensor_type=proto.TypeProto.Tensor(elem_type=proto.TensorProto.FLOAT))
    graph = proto.GraphProto(
        name="probe",
        node=[proto.NodeProto(op_type="MatMul", input=["x", "x"], output=["y"])],
        input=[proto.ValueInfoProto(name="x", type=kind)],
        output=[proto.ValueInfoProto(name="y", type=kind)],
    )
    model = proto.ModelProto(ir_version=9, opset_import=[proto.OperatorSetIdProto(version=20)], graph=graph)
    with tempfile.TemporaryFile() as log, native_stderr_to(log.fileno()), contextlib.redirect_stdout(io.StringIO()):
        try:
            ort.preload_dlls(cudnn=False)
            open_session(model.SerializeToString(), on_cuda=True).run(None, {"x": np.eye(2, dtype=np.float32)})
        except Exception as error:
            log.seek(0)
            missing = re.search(r"with error: (.*)", log.read().decode(errors="replace"))
            return f"the CUDA provider does not start: {missing[1] if missing else ' '.join(str(error).split())}"
    return None


@contextlib.contextmanager
def native_stderr_to(descriptor: int) -> Iterator[None]:
    saved = os.dup(2)
    os.dup2(descriptor, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
