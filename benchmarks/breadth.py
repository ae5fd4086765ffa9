"""Times the other things that users call: other rows, protocols and settings, new connections, and commands.

FOLDER holds adult_train.csv and penguins.csv. Every reply must be a 200; `benchmarks.serving` checks the answers.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import harness
from benchmarks.markdown import print_head, print_row
from benchmarks.quality.models import command
from benchmarks.serving import process
from benchmarks.serving.adult import read_adult
from benchmarks.serving.load import apply_load, varied
from benchmarks.serving.machine import Cores, choose_cores
from benchmarks.serving.networks import COFFEE
from benchmarks.serving.protocols import PREDICT, Request
from benchmarks.serving.servers import DENSERVE, Server
from benchmarks.serving.stores import add_example
from denserve_serving.inference.explanations import explain
from denserve_serving.inference.loading import load_live
from denserve_serving.inference.samples import synthetic_rows
from denserve_serving.runtime.device import Device
from denserve_serving.store.layout import Store

KEY = "k" * 32
SMALL_BODY_BYTES = 2000
Row = dict[str, Any]
Cases = dict[str, list[Request]]


def named(model: str, rows: list[Row]) -> Request:
    return Request("/predict", json.dumps({"model": model, "instances": rows}).encode())


def by_position(model: str, rows: list[Row]) -> Request:
    return named(model, [list(row.values()) for row in rows])


def with_other_keys(model: str, rows: list[Row]) -> Request:
    return named(model, [{"customer": 5000 + index, **row} for index, row in enumerate(rows)])


def with_an_unseen_category(model: str, rows: list[Row]) -> Request:
    return named(model, [*rows[:-1], rows[-1] | {"occupation": "Astronaut"}])


def one_input_a_feature(model: str, rows: list[Row]) -> Request:
    inputs = []
    for name in rows[0]:
        data = [row[name] for row in rows]
        datatype = "FP64" if any(isinstance(cell, int | float) for cell in data) else "BYTES"
        inputs.append({"name": name, "shape": [len(rows), 1], "datatype": datatype, "data": data})
    return Request(f"/v2/models/{model}/infer", json.dumps({"inputs": inputs}).encode())


def tf_serving(model: str, rows: list[Row]) -> Request:
    return Request(f"/v1/models/{model}:predict", json.dumps({"instances": rows}).encode())


def dataframe_split(model: str, rows: list[Row]) -> Request:
    frame = {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}
    return Request("/invocations", json.dumps({"dataframe_split": frame, "params": {"model": model}}).encode())


def as_csv(model: str, rows: list[Row]) -> Request:
    """CSV names no model, so this is for the default one."""
    return Request("/invocations", pd.DataFrame(rows).to_csv(index=False).encode(), {"Content-Type": "text/csv"})


def with_parameters(model: str, rows: list[Row]) -> Request:
    return Request("/predict", json.dumps({"instances": rows, "parameters": {"model": model}}).encode())


@dataclass(frozen=True)
class Bench:
    store: Path
    rows: dict[str, list[Row]]  # By model.
    rounds: int
    cores: Cores

    def load(self, model: str, count: int, form: Callable[..., Request] = named, **headers: str) -> list[Request]:
        def make(seed: int) -> Request:
            rows = self.rows[model]
            request = form(model, [rows[at] for at in np.random.default_rng(seed).integers(len(rows), size=count)])
            return replace(request, headers={**request.headers, **headers})

        return varied(make)

    def compare(self, servers: dict[str, Server], cases: Cases) -> None:
        """Print each case's median requests a second from each server. They run at once, and are loaded in turn."""
        print_head("Requests a second", *servers)
        first = next(iter(cases.values()))[0]
        with ExitStack() as stack:
            running = [
                stack.enter_context(process.run(server, self.store, self.cores.server, first))
                for server in servers.values()
            ]
            for name, requests in cases.items():
                rounds = [[self._rate(each, requests) for each in running] for _ in range(self.rounds)]
                usual, *others = np.median(rounds, axis=0)
                print_row(name, f"{usual:,.0f}", *(f"{rate:,.0f} ({rate / usual:.0%})" for rate in others))

    def _rate(self, running: process.Running, requests: list[Request]) -> float:
        """Return the rate of requests whose work is all done: the log's thread may lag behind, or drop rows."""
        connections = 64 if len(requests[0].body) < SMALL_BODY_BYTES else 8
        before = _metrics(running)
        load = apply_load(running.port, requests, connections, 1, self.cores.load)
        started = time.perf_counter()
        lag = 0.0
        while (after := _metrics(running))["inflight_bytes"]:
            time.sleep(0.01)
            lag = time.perf_counter() - started
        rows, dropped = (after[name] - before[name] for name in ("rows_total", "prediction_log_dropped_rows"))
        return load.requests * (1 - dropped / rows) / (load.seconds + lag)


def _metrics(running: process.Running) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for family in text_string_to_metric_families(running.launched.get("/metrics", headers={"X-API-Key": KEY}).text):
        for sample in family.samples:
            totals[sample.name.removeprefix("denserve_")] += sample.value
    return totals


def denserve_with(**variables: str) -> Server:
    return replace(DENSERVE, environment=variables)


def under_uvicorn(application: str) -> Server:
    words = (sys.executable, "-m", "uvicorn", application, "--port", "{port}", "--no-access-log")
    return Server(application, words, PREDICT, {"DENSERVE_MODELS": "{store}"})


def made_up_orders(count: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    joined, ordered = (pd.to_datetime(random.integers(1.6e9, 1.7e9, count), unit="s") for _ in range(2))
    amounts = random.random(count).round(2)
    late = random.random(count) < amounts
    return pd.DataFrame(
        {"joined": joined.strftime("%F"), "ordered": ordered.strftime("%FT%T"), "amount": amounts, "late": late}
    )


def fill_store(store: Path, tables: Path) -> dict[str, list[Row]]:
    """Train the models, and return rows to ask each about."""
    add_example(store, "coffee")
    frames = {
        "adult": (read_adult(tables), "income"),
        "penguins": (pd.read_csv(tables / "penguins.csv"), "species"),
        "orders": (made_up_orders(5000), "late"),
    }
    rows = {"coffee": pd.DataFrame(COFFEE.rows(10_000, 0), columns=["temperature", "duration"]).to_dict("records")}
    for model, (frame, target) in frames.items():
        frame.to_csv(store / ".table.csv", index=False)
        command("train", store / ".table.csv", "--target", target, "--name", model, "--epochs", 3, "--models", store)
        names = load_live(Store(store), model, Device()).encoder.names
        rows[model] = json.loads(frame[names].to_json(orient="records"))
    command("default", "adult", "--models", store)
    return rows


def time_kinds_of_request(bench: Bench) -> None:
    load = bench.load
    kinds = {
        "adult, named": ("adult", named),
        "adult, by position": ("adult", by_position),
        "adult, with a key that is no feature": ("adult", with_other_keys),
        "adult, with an unseen category": ("adult", with_an_unseen_category),
        "adult, Open Inference with one input a feature": ("adult", one_input_a_feature),
        "adult, TensorFlow Serving": ("adult", tf_serving),
        "adult, with parameters": ("adult", with_parameters),
        "adult, MLflow's dataframe_split": ("adult", dataframe_split),
        "adult, CSV with a header": ("adult", as_csv),
        "penguins: three classes, as text": ("penguins", named),
        "orders: two dates and a number": ("orders", named),
    }
    cases = {
        f"{title}; {count:,} at a time": load(model, count, form)
        for title, (model, form) in kinds.items()
        for count in (1, 1000)
    }
    cases["adult, one row, with a request id"] = load("adult", 1, **{"X-Request-ID": "abc"})
    cases["adult, one row, on a new connection"] = load("adult", 1, Connection="close")
    bench.compare({"Defaults": DENSERVE}, cases)


def time_settings(bench: Bench) -> None:
    key = {"X-API-Key": KEY}
    cases = {
        "adult, 1 named row": bench.load("adult", 1, **key),
        "adult, 256 named rows": bench.load("adult", 256, **key),
        "coffee, 1 row": bench.load("coffee", 1, by_position, **key),
        "coffee, 1,000 rows": bench.load("coffee", 1000, by_position, **key),
    }
    collector = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{harness.HOST}:{harness.free_port()}"}  # Nothing listens.
    servers = {
        "Defaults": DENSERVE,
        "Drift off": denserve_with(DENSERVE_DRIFT="0"),
        "Prediction log on": denserve_with(DENSERVE_PREDICTION_LOG="{store}/.log"),
        "Keys on": denserve_with(DENSERVE_API_KEYS=f"{'j' * len(KEY)},{KEY}"),
        "Tracing, unsampled": denserve_with(**collector),
        "Tracing all, to a dead collector": denserve_with(**collector, OTEL_TRACES_SAMPLER="always_on"),
        "Fast path off": denserve_with(DENSERVE_FAST_LANE="0"),
        "Plain uvicorn": under_uvicorn("denserve.asgi:app"),
        "With a middleware": under_uvicorn("benchmarks.with_middleware:app"),
    }
    bench.compare(servers, cases)


def time_many_models(bench: Bench) -> None:
    for index in range(100 - len(Store(bench.store).names())):
        shutil.copytree(bench.store / "penguins", bench.store / f"copy-{index}")
    with process.run(DENSERVE, bench.store, bench.cores.server, bench.load("adult", 1)[0]) as running:
        megabytes = running.resident_bytes() / 1e6
        print(f"| 100 models: first answer; memory | {running.first_answer_seconds:.1f} s; {megabytes:.0f} MB |")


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
        bench = Bench(store, fill_store(store, arguments.folder), arguments.rounds, choose_cores())
        time_kinds_of_request(bench)
        time_settings(bench)
        print_head("Case", "Result")
        time_explanation(store)
        time_command("--help")
        time_command("models", "--models", store)
        time_command("doctor", "--models", store)
        time_command("promote", "coffee", 1, "--models", store)
        time_command("predict", arguments.folder / "penguins.csv", "--model", "penguins", "--models", store)
        time_many_models(bench)


if __name__ == "__main__":
    main()
