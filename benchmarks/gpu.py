"""Checks CUDA's answers against the CPU's, times both beside a stock CUDA session, and says where the GPU pays."""

import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

import numpy as np

from app.cpus import usable_cpus
from app.errors import DenserveError
from app.inference.device import CUDA_PROVIDER, Device, choose_device, ort
from app.inference.doctor import TOLERANCE
from app.inference.loading import load_graph, load_live
from app.inference.model import Model
from app.inference.samples import made_up_rows
from app.store.layout import GRAPH, Store
from benchmarks.serving.networks import COFFEE, DIGITS, WIDE

SIZES = (1, 4, 16, 64, 256, 1024, 4096, 16_384, 65_536)


def best_seconds(call: Callable[[], object]) -> float:
    call()
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 0.1 and len(times) < 200):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def compare(graph: bytes, on_gpu: Model, on_cpu: Model, provider: str) -> bool:
    """Ours is the whole prediction path, with its checks. Stock is a bare session on onnxruntime's defaults."""
    stock, tensor = ort.InferenceSession(graph, providers=[provider]), on_cpu.session.inputs[0]
    if stock.get_providers()[0] != provider:
        raise DenserveError("the stock session fell back to the CPU")
    sample = on_cpu.encoder.encode(made_up_rows(on_cpu.encoder, 1024), {})
    scale = 1.0 if on_cpu.manifest.classes else float(on_cpu.predict(sample).values.std()) or 1.0
    print(f"\n{on_cpu.name}\n\n| Rows | Stock | denserve on {on_gpu.session.device} | On the CPU | Difference |")
    print("|---" * 5 + "|")
    pays, agrees = None, True
    for size in SIZES:
        rows = np.resize(sample, (size, sample.shape[1]))
        fed = on_cpu.with_calendar(rows)
        feed = {tensor.name: fed.astype(tensor.dtype).reshape(-1, *tensor.shape[1:])}
        gap = float(np.abs(on_gpu.predict(rows).values - on_cpu.predict(rows).values).max()) / scale
        calls = (lambda f=feed: stock.run(None, f), lambda r=rows: on_gpu.predict(r), lambda r=rows: on_cpu.predict(r))
        seconds = [best_seconds(call) for call in calls]
        pays = (pays or size) if seconds[1] < seconds[2] else None
        agrees &= gap <= TOLERANCE
        print(f"| {size:,} | {' | '.join(f'{each * 1e6:,.0f} us' for each in seconds)} | {gap:.1e} |", flush=True)
    if provider == CUDA_PROVIDER:
        print(f"\nThe GPU pays from {pays:,} rows a pass." if pays else "\nThe GPU does not pay for this model.")
    return agrees


def main() -> int:
    parser = ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--model", metavar="NAME", help="a live model with one input; default: the benchmark's three")
    parser.add_argument("--models", type=Path, metavar="DIR", help="its store")
    parser.add_argument("--rehearse", action="store_true", help="put the CPU in the GPU's place, to try this command")
    arguments = parser.parse_args()
    try:
        devices = choose_device("cpu" if arguments.rehearse else "cuda"), Device(threads=usable_cpus())
        provider = "CPUExecutionProvider" if arguments.rehearse else CUDA_PROVIDER
        if arguments.model:
            store = Store.for_reading(arguments.models)
            pair = [load_live(store, arguments.model, device) for device in devices]
            cases = [((store.folder(arguments.model, pair[0].version) / GRAPH).read_bytes(), *pair)]
        else:
            graphs = {network.name: network.to_onnx() for network in (COFFEE, DIGITS, WIDE)}
            cases = [(graph, *(load_graph(name, 1, graph, None, d) for d in devices)) for name, graph in graphs.items()]
        agreed = [compare(*case, provider) for case in cases]
    except DenserveError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(f"\nThe answers {'agree within' if all(agreed) else 'DIFFER by more than'} {TOLERANCE:g}.")
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
