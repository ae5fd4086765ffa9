"""Trains denserve, CatBoost and LightGBM with their defaults, side by side, and scores them on rows that none saw."""

import statistics
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.markdown import print_head, print_row
from benchmarks.quality import made_up, models, public
from benchmarks.quality.models import Encoded
from benchmarks.quality.public import Case
from denserve_serving.inference.prediction_intervals import conformal_of, intervals_around
from denserve_training.evaluation.scores import row_losses

_CALIBRATION_BINS = 10
_FRESH_ROWS = 30_000
_INTERVAL = 0.9


def loss_of(encoded: Encoded, values: np.ndarray) -> float:
    """Return the log loss, or the RMSE."""
    loss = float(row_losses(encoded.task, values, encoded.test_labels).mean())
    if encoded.task == "regression":
        return loss**0.5
    return loss


def calibration_error(encoded: Encoded, values: np.ndarray) -> float:
    """Return how far a probability is from how often it comes true, on average, in ten bins of as many rows."""
    came_true = encoded.test_labels
    if encoded.task == "multiclass":
        came_true = values.argmax(axis=1) == came_true
        values = values.max(axis=1)
    bins = np.array_split(np.argsort(values), _CALIBRATION_BINS)
    return float(sum(abs((values[rows] - came_true[rows]).sum()) for rows in bins) / len(values))


def coverage(encoded: Encoded, noise: np.ndarray | None = None) -> tuple[float, float]:
    """Return how often intervals hold: in all rows, and in the fifth with the most noise, by default the model's."""
    result = encoded.model.predict(encoded.test)
    lower, upper = intervals_around(result.values, result.noise, conformal_of(encoded.model, _INTERVAL), _INTERVAL).T
    holds = (lower <= encoded.test_labels) & (encoded.test_labels <= upper)
    if noise is None:
        noise = result.noise
    return float(holds.mean()), float(holds[noise >= np.quantile(noise, 0.8)].mean())


def public_tables(arguments: Namespace) -> None:
    print_head("Table", "denserve", "CatBoost", "LightGBM", "Over CatBoost", "Training, s", "A row, us")
    ratios = []
    calibrations = []
    coverages = {}
    for name in arguments.tables:
        case = public.load(arguments.folder, name)
        by_seed = []
        for seed in range(arguments.seeds):
            ours, encoded = models.denserve(case, seed)
            by_seed.append([ours, models.catboost(encoded, seed), models.lightgbm(encoded, seed)])
            if encoded.task != "regression":
                calibrations.append([calibration_error(encoded, run.values) for run in by_seed[-1]])
        by_model = list(zip(*by_seed, strict=True))
        losses = [statistics.mean(loss_of(encoded, run.values) for run in runs) for runs in by_model]
        seconds = " / ".join(f"{statistics.mean(run.seconds for run in runs):.0f}" for runs in by_model)
        costs = " / ".join(f"{min(run.row_seconds for run in runs) * 1e6:.1f}" for runs in by_model)
        ratios.append(losses[0] / losses[1])
        shown = [f"{loss:,.0f}" if loss > 1000 else f"{loss:.4g}" for loss in losses]
        print_row(name, *shown, f"{ratios[-1]:.3f}", seconds, costs)
        if encoded.task == "regression":
            coverages[name] = coverage(encoded)
    ahead = sum(ratio < 1 for ratio in ratios)
    mean = statistics.geometric_mean(ratios)
    print(f"\nOver CatBoost: geometric mean {mean:.3f}, ahead on {ahead} of {len(ratios)}, at worst {max(ratios):.3f}.")
    if calibrations:
        print("Calibration error: denserve {:.4f}, CatBoost {:.4f}, LightGBM {:.4f}.".format(*np.mean(calibrations, 0)))
    for name, (overall, noisiest) in coverages.items():
        print(f"{name}: intervals of {_INTERVAL} cover {overall:.3f}, and {noisiest:.3f} of the widest fifth.")


def made_up_case(name: str, table: pd.DataFrame, task: str | None = None) -> Case:
    cells = pa.Table.from_pandas(table, preserve_index=False)
    return Case(name, cells[:-_FRESH_ROWS], cells[-_FRESH_ROWS:], "y", task=task)


def made_up_tables(arguments: Namespace) -> None:
    print_head("Made-up table", "Rows", "denserve", "CatBoost", "Also", "Training, s")
    tables = [
        ("Nothing but codes", made_up.codes, 30_000),
        ("500 products", made_up.products, 10_000),
        ("100,000 products", partial(made_up.products, values=100_000), 400_000),
        ("Linear", made_up.linear, 500),
        ("Linear", made_up.linear, 5000),
        ("Logistic", made_up.logistic, 500),
        ("Logistic", made_up.logistic, 5000),
        ("Curved", made_up.curved, 2000),
        ("Curved, with 6 irrelevant columns", partial(made_up.curved, irrelevant=6), 2000),
        ("Counts", made_up.counts, 5000),
        ("Claims", made_up.claims, 50_000),
        ("Uneven noise", made_up.uneven_noise, 3000),
    ]
    for name, make, rows in tables:
        table = make(rows + _FRESH_ROWS)
        task = "regression" if table.y.nunique() > 2 else None
        ours, encoded = models.denserve(made_up_case(name, table, task), seed=0)
        also = ""
        if name in ("Linear", "Logistic"):
            also = f"A linear model: {loss_of(encoded, models.linear(encoded)):.4g}"
        elif name in ("Counts", "Claims"):
            total = ours.values.sum() / encoded.test_labels.sum()
            also = f"Total {total:.3f} of the true one; least answer {ours.values.min():.2g}"
        elif name == "Uneven noise":
            also = "Intervals of 0.9 cover {:.3f}; in the noisiest fifth {:.3f}".format(
                *coverage(encoded, encoded.test[:, 2])
            )
        losses = [f"{loss_of(encoded, run.values):.4g}" for run in (ours, models.catboost(encoded, seed=0))]
        print_row(name, f"{rows:,}", *losses, also, f"{ours.seconds:.0f}")


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument(
        "folder", type=Path, nargs="?", metavar="FOLDER", help="the public tables; with none, made-up ones"
    )
    parser.add_argument("--tables", nargs="+", choices=list(public.TABLES), default=list(public.TABLES), metavar="NAME")
    parser.add_argument("--seeds", type=int, default=3, help="for each public table (default 3)")
    arguments = parser.parse_args()
    if arguments.folder is None:
        made_up_tables(arguments)
    else:
        public_tables(arguments)


if __name__ == "__main__":
    main()
