"""Times the other things that users call: named rows, trained models, keys, new connections, workers, commands.

FOLDER holds adult_train.csv and penguins.csv. Every reply must be a 200; `benchmarks.serving` checks the answers.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import timeit
from argparse import ArgumentParser
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from benchmarks import harness
from benchmarks.quality.models import command
from benchmarks.serving import process
from benchmarks.serving.load import apply_load
from benchmarks.serving.machine import Cores, choose_cores
from benchmarks.serving.protocols import PREDICT, Request
from benchmarks.serving.servers import DENSERVE, Server
from benchmarks.serving.stores import add_example
from denserve_serving.inference.explanations import explain
from denserve_serving.inference.loading import load_live
from denserve_serving.inference.samples import synthetic_rows
from denserve_serving.runtime.device import Device
from denserve_serving.store.layout import Store

PEER = Server(
    "sklearn", (sys.executable, "-m", "benchmarks.peers.sklearn_fastapi", "{store}/adult/1", "{port}"), PREDICT
)


KEY = "k" * 32
SMALL_BODY_BYTES = 2000


def request(store: Path, name: str, count: int, named: bool = False, **headers: str) -> Request:
    """Make a request of synthetic rows. One in ten lacks the values that were ever missing in training."""
    encoder = load_live(Store(store), name, Device()).encoder
    rows = synthetic_rows(encoder, count)
    for row in rows[1::10]:
        for index, column in enumerate(encoder.columns):
            if column.feature.summary.missing:
                row[index] = None
    if named:
        rows = [dict(zip(encoder.names, row, strict=True)) for row in rows]
    body = json.dumps({"model": name, "instances": rows}).encode()
    return Request("/predict", body, {"Content-Type": "application/json"} | headers)


def denserve_with(**variables: str) -> Server:
    return replace(DENSERVE, environment=variables)


@dataclass(frozen=True)
class Bench:
    store: Path
    rounds: int
    cores: Cores

    def rates(
        self, title: str, server: Server, cases: dict[str, Request], cpus: str = "", show_start: bool = False
    ) -> dict[str, float]:
        """Start the server, and print and return each case's median requests a second."""
        found = {}
        with process.run(server, self.store, cpus or self.cores.server, next(iter(cases.values()))) as running:
            for name, asked in cases.items():
                connections = 64 if len(asked.body) < SMALL_BODY_BYTES else 8
                loads = [apply_load(running.port, asked, connections, 1, self.cores.load) for _ in range(self.rounds)]
                found[name] = median(load.requests / load.seconds for load in loads)
                print(f"| {name}{title} | {found[name]:,.0f} a second |", flush=True)
            if show_start:
                megabytes = running.resident_bytes() / 1e6
                print(f"| First answer and memory{title} | {running.first_answer_seconds:.1f} s, {megabytes:.0f} MB |")
        return found


def fill_store(store: Path, tables: Path) -> None:
    add_example(store, "coffee")
    for model, table, target in (("adult", "adult_train", "income"), ("penguins", "penguins", "species")):
        command("train", tables / f"{table}.csv", "--target", target, "--name", model, "--epochs", 1, "--models", store)


def time_kinds_of_request(bench: Bench, plain: dict[str, Request], adult: dict[str, Request]) -> None:
    store = bench.store
    others = {
        "coffee, 1 named": request(store, "coffee", 1, named=True),
        "coffee, 1,000 named": request(store, "coffee", 1000, named=True),
        "penguins (text classes), 1 row": request(store, "penguins", 1),
        "penguins, 1,000 rows": request(store, "penguins", 1000),
        "coffee, 1 row, with a request id": request(store, "coffee", 1, **{"X-Request-ID": "abc"}),
        "coffee, 1 row, a connection each": request(store, "coffee", 1, Connection="close"),
    }
    ours = bench.rates("", DENSERVE, plain | adult | others)
    theirs = bench.rates(", FastAPI with scikit-learn", PEER, adult)
    for case in adult:
        print(f"| {case}, denserve over that (aim: 5x) | {ours[case] / theirs[case]:.1f}x |")


def time_settings(bench: Bench, plain: dict[str, Request], adult: dict[str, Request]) -> None:
    keyed = {"coffee, 1 row": request(bench.store, "coffee", 1, Authorization=f"Bearer {KEY}")}
    bench.rates(", keys on", denserve_with(DENSERVE_API_KEYS=f"{'j' * len(KEY)},{KEY}"), keyed)
    cases = plain | {"coffee, 1,000 rows": request(bench.store, "coffee", 1000)} | adult
    bench.rates(", defaults", DENSERVE, cases)
    bench.rates(", drift off", denserve_with(DENSERVE_DRIFT="0"), cases)
    bench.rates(", prediction log on", denserve_with(DENSERVE_PREDICTION_LOG="{store}/.log"), cases)
    bench.rates(", fast path off", denserve_with(DENSERVE_FAST_LANE="0"), plain)
    both_cores = f"{bench.cores.server},{bench.cores.load}"
    bench.rates(", two workers that share a core with wrk", DENSERVE, plain, cpus=both_cores)


def time_explanation(store: Path) -> None:
    model = load_live(Store(store), "adult", Device())
    row = model.encoder.encode(synthetic_rows(model.encoder, 1), {})
    seconds = median(timeit.repeat(lambda: explain(model, row), number=1, repeat=21))
    print(f"| Explaining one adult row | {seconds * 1000:.1f} ms |")


def time_command(*arguments: object) -> None:
    words = [harness.DENSERVE, *map(str, arguments)]
    times = timeit.repeat(lambda: subprocess.run(words, check=True, capture_output=True), number=1, repeat=5)
    print(f"| `denserve {arguments[0]}` | {median(times):.2f} s |", flush=True)


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.breadth", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        store = Path(name)
        bench = Bench(store, arguments.rounds, choose_cores())
        fill_store(store, arguments.folder)
        plain = {"coffee, 1 row": request(store, "coffee", 1)}
        adult = {f"adult, {count} named": request(store, "adult", count, named=True) for count in (1, 256)}
        print("| Case | Result |\n|---|---|")
        time_kinds_of_request(bench, plain, adult)
        time_settings(bench, plain, adult)
        time_explanation(store)
        time_command("--help")
        time_command("models", "--models", store)
        time_command("doctor", "--models", store)
        time_command("promote", "coffee", 1, "--models", store)
        time_command("predict", arguments.folder / "penguins.csv", "--model", "penguins", "--models", store)
        for index in range(100 - len(Store(store).names())):
            shutil.copytree(store / "penguins", store / f"copy-{index}")
        bench.rates(", 100 models", DENSERVE, plain, show_start=True)


if __name__ == "__main__":
    main()
