"""Loads `--device auto` and `--device cpu` in turn, with their default workers, to see whether a GPU ever costs."""

import json
import os
import statistics
import sys
import tempfile
import time
from argparse import ArgumentParser
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np

from benchmarks.gpu import describe_gpu
from benchmarks.harness import HOST
from benchmarks.serving import process
from benchmarks.serving.client import send
from benchmarks.serving.errors import BenchmarkError
from benchmarks.serving.load import apply_load, varied
from benchmarks.serving.machine import choose_cores
from benchmarks.serving.networks import COFFEE, NETWORKS
from benchmarks.serving.protocols import PREDICT
from benchmarks.serving.servers import DENSERVE
from benchmarks.serving.stores import add_bare
from benchmarks.serving.workloads import WORKLOADS, Workload

CASES = [
    *(workload for workload in WORKLOADS.values() if workload.model in NETWORKS),
    Workload("wide-1, 8 callers", "wide", rows=1, connections=8),
    Workload("wide-256", "wide", rows=256, connections=8),
    Workload("lone wide", "wide", rows=1, connections=1),
]
_ROUNDS = 3
_WORKERS_START_SECONDS = 5


def rows_on_gpu(port: int, name: str) -> int:
    with build_opener(ProxyHandler({})).open(f"http://{HOST}:{port}/models/{name}") as reply:
        return int(json.load(reply)["traffic"]["rows_by_device"]["cuda"])


def compare(workload: Workload, ports: dict[str, int], seconds: int, core: int) -> None:
    network = NETWORKS[workload.model]
    rows = network.rows(workload.rows, seed=1)
    request = PREDICT.request(network.name, rows)
    requests = varied(lambda seed: PREDICT.request(network.name, network.rows(workload.rows, seed)))
    rates: dict[str, list[float]] = {device: [] for device in ports}
    gpu_rows_before = rows_on_gpu(ports["auto"], network.name)
    sent_rows = 0
    for _ in range(_ROUNDS):
        for device, port in ports.items():
            load = apply_load(port, requests, workload.connections, seconds, core)
            rates[device].append(load.requests / load.seconds)
            if device == "auto":
                sent_rows += load.requests * workload.rows
            answer = PREDICT.answer(send(port, request))
            if not np.allclose(answer.probabilities, network.probabilities(rows), atol=1e-4):
                raise BenchmarkError(f"{device} gives wrong answers for {workload.name}")
    share = min(1, (rows_on_gpu(ports["auto"], network.name) - gpu_rows_before) / sent_rows)
    auto, cpu = statistics.median(rates["auto"]), statistics.median(rates["cpu"])
    print(f"| {workload.name} | {cpu:,.0f} | {auto:,.0f} | {auto / cpu:.2f} | {share:.0%} |", flush=True)


def main() -> int:
    parser = ArgumentParser(prog="python -m benchmarks.gpu_serving", description=__doc__)
    parser.add_argument("--seconds", type=int, default=2, help="the length of one run (default 2)")
    arguments = parser.parse_args()
    try:
        load_core = choose_cores().load
        server_cores = ",".join(map(str, os.sched_getaffinity(0) - {load_core}))
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
        print(describe_gpu())
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            for network in NETWORKS.values():
                add_bare(Path(folder), network)
            first = PREDICT.request(COFFEE.name, COFFEE.rows(1, seed=1))
            ports = {}
            for device in ("auto", "cpu"):
                server = replace(DENSERVE, environment={"DENSERVE_DEVICE": device, "CUDA_VISIBLE_DEVICES": visible})
                running = stack.enter_context(process.run(server, Path(folder), server_cores, first))
                time.sleep(_WORKERS_START_SECONDS)
                ports[device] = running.port
                megabytes = running.resident_bytes() / 1e6
                print(f"{device}: first answer in {running.first_answer_seconds:.1f} s; {megabytes:,.0f} MB resident")
            print("\n| Requests a second | cpu | auto | auto / cpu | Rows on the GPU |\n|---|---|---|---|---|")
            for workload in CASES:
                compare(workload, ports, arguments.seconds, load_core)
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
