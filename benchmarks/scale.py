"""Times training and file scoring on large synthetic tables of 30 numbers, and the fit beside stock `model.fit`."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from sklearn.metrics import log_loss, roc_auc_score

WIDTH = 30
CHUNK_ROWS = 50_000


class Cost(NamedTuple):
    seconds: float  # With start-up.
    peak_gigabytes: float


def write_table(path: Path, count: int) -> Path:
    """Write a table whose label depends on sums, products and curves of the columns, and on chance."""
    random = np.random.default_rng(0)
    weights = random.normal(0, 0.3, WIDTH)
    names = [*(f"x{i}" for i in range(WIDTH)), "y"]
    schema = pa.schema([(name, pa.float64()) for name in names])
    with pyarrow.csv.CSVWriter(path, schema) as writer:
        for done in range(0, count, CHUNK_ROWS):
            x = random.normal(size=(min(CHUNK_ROWS, count - done), WIDTH)).round(6)
            odds = x @ weights + x[:, 0] * x[:, 1] + 2 * np.sin(2 * x[:, 2]) + x[:, 3] ** 2 - 1
            writer.write(pa.table([*x.T, 1.0 * (odds + random.logistic(size=len(x)) > 0)], schema=schema))
    return path


def timed(*arguments: object) -> Cost:
    """Run a command of denserve's, and return what it cost."""
    started = time.perf_counter()
    words = [sys.executable, "-m", "denserve", *map(str, arguments), "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"denserve {arguments[0]} failed: {output.decode()}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 2**20)


def print_fit(name: str, seconds: float, labels: np.ndarray, answers: np.ndarray) -> None:
    print(f"| {name} | {seconds:.1f} s | {roc_auc_score(labels, answers):.4f} | {log_loss(labels, answers):.4f} |")


def compare_fits(path: Path) -> None:
    """Time denserve's fit, and two dense layers fitted as Keras's guides do: Adam, batches of 32 and early stopping."""
    from denserve_training.network.process_setup import configure_tensorflow_process

    configure_tensorflow_process()
    from denserve_training.data.dataset import make_dataset
    from denserve_training.data.table import read_table
    from denserve_training.fitting.candidate import make_candidate
    from denserve_training.fitting.fitter import fit_networks
    from denserve_training.network.quiet_keras import keras
    from denserve_training.spec import Spec
    from denserve_training.tables.options import FileOptions

    table = read_table(path, FileOptions(), Spec(target="y"), None)
    data = make_dataset(table)
    learning, held_out = data.folds[0]
    rows = data.rows[learning]
    labels = data.labels[learning]
    test_rows = data.rows[held_out]
    test_labels = data.labels[held_out]
    print(f"| Fit of {len(data.rows):,} x {WIDTH} | Time | Held-out AUC | Log loss |\n|---|---|---|---|")

    started = time.perf_counter()
    fit = fit_networks(data, table.spec, None, None, lambda line: None)
    ours = make_candidate("fit", table, data, fit, None)
    seconds = time.perf_counter() - started
    print_fit("denserve, with its refit, export and checks", seconds, test_labels, ours.answers.values)

    started = time.perf_counter()
    keras.utils.set_random_seed(0)
    stock = keras.Sequential(
        [keras.layers.Dense(128, "relu"), keras.layers.Dense(64, "relu"), keras.layers.Dense(1, "sigmoid")]
    )
    stock.compile("adam", "binary_crossentropy")
    mean = rows.mean(axis=0)
    deviation = rows.std(axis=0)
    stop = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    stock.fit((rows - mean) / deviation, labels, epochs=100, validation_split=0.1, callbacks=[stop], verbose=0)
    seconds = time.perf_counter() - started
    print_fit("stock `model.fit`", seconds, test_labels, stock((test_rows - mean) / deviation).numpy()[:, 0])


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--no-stock", action="store_true", help="leave out the comparison with stock Keras")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print("| Rows | Training | Its memory | Scoring, rows a second | Its memory |\n|---|---|---|---|---|")
        for count in arguments.rows:
            path = write_table(folder / f"{count}.csv", count)
            store = ("--models", folder / f"models-{count}")
            training = timed("train", path, "--target", "y", "--name", "m", *store)
            scoring = timed("predict", path, "--model", "m", "--output", folder / "scored.csv", *store)
            print(
                f"| {count:,} | {training.seconds:.0f} s | {training.peak_gigabytes:.2f} GB "
                f"| {count / scoring.seconds:,.0f} | {scoring.peak_gigabytes:.2f} GB |",
                flush=True,
            )
        if not arguments.no_stock:
            print()
            compare_fits(folder / f"{arguments.rows[0]}.csv")


if __name__ == "__main__":
    main()
