"""Swaps versions under load on a real server."""

import json
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import HOST, serving
from denserve_serving.inference.loading import load_version
from denserve_serving.runtime.device import Device
from denserve_serving.store.layout import Store
from denserve_training.job import Job, train
from denserve_training.network.process_setup import configure_tensorflow_process
from denserve_training.release.publishing import Rollout
from denserve_training.release.rollouts import promote
from denserve_training.spec import Spec

COFFEE = Path(__file__).parents[1] / "examples" / "coffee.csv"
ROW = [230, 12.9]
NAMES = [f"m{index}" for index in range(10)]  # The callers ask the first.
CALLERS = 4
STEADY_SECONDS = 15
SWAPS_A_STAGE = 100
STAGES = 6


def say_nothing(line: str) -> None:
    pass


def ask(connection: HTTPConnection, name: str) -> dict:
    connection.request("POST", "/predict", json.dumps({"model": name, "instances": [ROW]}).encode())
    reply = connection.getresponse()
    fields = json.loads(reply.read())
    if reply.status != 200:
        raise SystemExit(f"a request failed: {fields}")
    return fields


@contextmanager
def under_load(port: int, expected: dict[int, float]) -> Iterator[list[float]]:
    """Keep callers going while the block runs, and gather their times in ms. `expected` is each version's answer."""
    stop = threading.Event()
    times_ms: list[float] = []

    def call() -> None:
        with closing(HTTPConnection(HOST, port)) as connection:
            while not stop.is_set():
                started = time.perf_counter()
                reply = ask(connection, NAMES[0])
                times_ms.append((time.perf_counter() - started) * 1000)
                if abs(reply["probabilities"][0] - expected[reply["version"]]) > 1e-5:
                    raise SystemExit(f"a probability is not that of the version named: {reply}")

    with ThreadPoolExecutor(CALLERS) as pool:
        callers = [pool.submit(call) for _ in range(CALLERS)]
        try:
            yield times_ms
        finally:
            stop.set()
        for caller in callers:
            caller.result()


def swap(store: Store, port: int, names: list[str], rounds: int) -> float:
    """Swap each of the models that many times, and return the most seconds that the service took to follow."""
    longest = 0.0
    with closing(HTTPConnection(HOST, port)) as connection:
        for turn in range(rounds):
            version = (2, 1)[turn % 2]
            for name in names:
                promote(store, name, version, None, False, force=True)
            started = time.perf_counter()
            while any(ask(connection, name)["version"] != version for name in names):
                time.sleep(0.02)
            longest = max(longest, time.perf_counter() - started)
    return longest


def fill_store(store: Store) -> dict[int, float]:
    """Give every model the same two versions, and return the probability that each version gives to ROW."""
    first = NAMES[0]
    train(store, Job(first, COFFEE, Spec(target="good", seed=0, epochs=2), rollout=Rollout("live")), say_nothing)
    train(store, Job(first, COFFEE, Spec(target="good", seed=1, epochs=3), rollout=Rollout("held")), say_nothing)
    for name in NAMES[1:]:
        shutil.copytree(Path(store.root, first), Path(store.root, name))
    expected = {}
    for version in (1, 2):
        expected[version] = float(load_version(store, first, version, Device()).answer([ROW]).values[0])
    if abs(expected[1] - expected[2]) < 1e-3:
        raise SystemExit("the two versions answer too much alike to be told apart")
    return expected


def measure_swaps(store: Store) -> None:
    expected = fill_store(store)
    with serving(store.root, "--device", "cpu") as server:
        with under_load(server.port, expected) as steady:
            time.sleep(STEADY_SECONDS)
        with under_load(server.port, expected) as swapping:
            longest = swap(store, server.port, NAMES[:1], SWAPS_A_STAGE)
        print(
            f"{SWAPS_A_STAGE} swaps: {len(swapping):,} requests, none failed or wrong; followed within {longest:.2f} s"
        )
        print(f"p99: {np.percentile(steady, 99):.2f} ms steady, {np.percentile(swapping, 99):.2f} ms during swaps")
        process = psutil.Process(server.process.pid)
        for stage in range(1, STAGES + 1):
            if stage > 1:
                with under_load(server.port, expected):
                    swap(store, server.port, NAMES, SWAPS_A_STAGE // len(NAMES))
            megabytes = process.memory_info().rss / 1e6
            print(
                f"after {stage * SWAPS_A_STAGE} swaps: {megabytes:.0f} MB, {process.num_threads()} threads", flush=True
            )


def main() -> None:
    configure_tensorflow_process()
    with tempfile.TemporaryDirectory() as folder:
        measure_swaps(Store(Path(folder)))


if __name__ == "__main__":
    main()
