"""Times denserve's forward pass on CUDA beside a stock CUDA session, and whole predictions on each device."""

import statistics
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.serving.networks import COFFEE, DIGITS, WIDE
from denserve_serving.cpus import usable_cpus
from denserve_serving.errors import DenserveError
from denserve_serving.inference.loading import load_graph, load_live
from denserve_serving.inference.model import Model
from denserve_serving.inference.placement import TOLERANCE, on_gpu, place
from denserve_serving.inference.samples import synthetic_rows
from denserve_serving.runtime.device import Device, choose_device
from denserve_serving.runtime.providers import CUDA_PROVIDER, ort
from denserve_serving.store.layout import GRAPH, Store

SIZES = (1, 4, 16, 64, 256, 600, 1024, 2500, 4096, 16_384)
COLUMNS = (
    "Rows", "Stock", "Stock, TF32 off", "denserve's pass", "Stock / denserve", "Predict: cuda", "Predict: cpu",
    "Predict: auto", "Error: stock", "Error: denserve",
)  # fmt: skip
_ROUNDS = 5
_ROUND_SECONDS = 0.01


def median_seconds(calls: list[Callable[[], object]]) -> list[float]:
    """Time the calls in turn, for several rounds, so that a change in the machine's speed reaches them all."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, own in zip(calls, times, strict=True):
            call()
            deadline = perf_counter() + _ROUND_SECONDS
            while (started := perf_counter()) < deadline:
                call()
                own.append(perf_counter() - started)
    return [statistics.median(own) for own in times]


def compare(graph: bytes, cpu: Model) -> bool:
    """Print one model's table, and return whether its answers on CUDA are the CPU's.

    The two stock sessions and denserve's pass get the same array, in host memory and of the graph's own type, and
    return their outputs to host memory. A prediction starts from float64 rows, and adds the checks and the decisions.
    """
    cuda = on_gpu(cpu)
    auto = place(cpu, Device("cuda", required=False))
    stock = ort.InferenceSession(graph, providers=[CUDA_PROVIDER])
    exact = ort.InferenceSession(graph, providers=[(CUDA_PROVIDER, {"use_tf32": "0"})])
    if stock.get_providers()[0] != CUDA_PROVIDER or cuda.placement.gpu is None:
        raise DenserveError("the stock session fell back to the CPU")
    tensor = cpu.session.inputs[0]
    sample = cpu.encoder.encode(synthetic_rows(cpu.encoder, 1024), {})
    scale = 1.0 if cpu.manifest.classes else float(cpu.predict(sample).values.std()) or 1.0

    print(f"\n{cpu.name}, in microseconds. Under auto, {auto.placement.reason}.\n")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    agrees = True
    for size in SIZES:
        rows = np.resize(sample, (size, sample.shape[1]))
        matrix = cpu.with_calendar(rows).astype(tensor.dtype)
        feed = {tensor.name: matrix.reshape(-1, *tensor.shape[1:])}
        passes = [
            partial(stock.run, None, feed),
            partial(exact.run, None, feed),
            partial(cuda.placement.gpu.run, matrix),
        ]
        seconds = median_seconds([*passes, *(partial(model.predict, rows) for model in (cuda, cpu, auto))])
        expected = cpu.session.run(matrix)[0]
        stock_error, error = (float(np.abs(run()[0] - expected).max()) / scale for run in (passes[0], passes[2]))
        agrees &= error <= TOLERANCE
        cells = [f"{size:,}", *(f"{each * 1e6:,.0f}" for each in seconds), f"{stock_error:.0e}", f"{error:.0e}"]
        cells.insert(4, f"{seconds[0] / seconds[2]:.2f}")
        print(f"| {' | '.join(cells)} |", flush=True)
    return agrees


def describe_gpu() -> str:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    card = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()[0]
    return f"{card}; onnxruntime {ort.__version__}; {usable_cpus()} CPUs"


def main() -> int:
    parser = ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--model", metavar="NAME", help="a live model with one input; default: the benchmark's three")
    parser.add_argument("--models", type=Path, metavar="DIR", help="its store")
    parser.add_argument("--threads", type=int, default=4, metavar="N", help="for a large model on the CPU (default 4)")
    arguments = parser.parse_args()
    cpu = Device(threads=min(arguments.threads, usable_cpus()))
    try:
        choose_device("cuda")
        print(describe_gpu())
        if arguments.model:
            store = Store.for_reading(arguments.models)
            model = load_live(store, arguments.model, cpu)
            cases = [(store.read(model.name, model.version, GRAPH), model)]
        else:
            graphs = {network.name: network.to_onnx() for network in (COFFEE, DIGITS, WIDE)}
            cases = [(graph, load_graph(name, 1, graph, None, cpu)) for name, graph in graphs.items()]
        agreed = [compare(graph, model) for graph, model in cases]
    except DenserveError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(f"\nThe answers {'agree within' if all(agreed) else 'DIFFER by more than'} {TOLERANCE:g}.")
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
