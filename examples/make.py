"""Writes the sample tables, and trains the example models from them into models/. Run it with `make examples`."""

import shutil
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from denserve.messages import say
from denserve_serving.store.layout import Store
from denserve_training.job import Job, train
from denserve_training.network.process_setup import configure_tensorflow_process
from denserve_training.spec import make_spec

HERE = Path(__file__).parent
MODELS = ("coffee", "digits")


def coffee(count: int, seed: int) -> np.ndarray:
    """Return rows of temperature in Celsius, duration in minutes, and whether the roast is good."""
    random = np.random.default_rng(seed)
    heat = random.uniform(150, 285, count).round(1)
    minutes = random.uniform(11.5, 15.5, count).round(2)
    good = (heat > 175) & (heat < 260) & (minutes > 12) & (minutes < 15) & (minutes <= 21 - 3 * heat / 85)
    return np.column_stack([heat, minutes, good])


def write_tables() -> None:
    digits = load_digits()
    pixels = np.column_stack([digits.data, digits.target])
    factors = np.random.default_rng(0).uniform(-2, 2, (2000, 2)).round(3)
    tables = {
        "coffee": (["temperature", "duration", "good"], coffee(4000, seed=0)),
        "digits": ([*digits.feature_names, "digit"], pixels[digits.target < 2]),
        "digits10": ([*digits.feature_names, "digit"], pixels),
        "product": (["x1", "x2", "y"], np.column_stack([factors, factors.prod(axis=1)])),
    }
    for name, (columns, rows) in tables.items():
        np.savetxt(HERE / f"{name}.csv", rows, "%.7g", ",", header=",".join(columns), comments="")


def train_models() -> None:
    store = Store(HERE.parent / "models")
    for name in MODELS:
        if store.versions(name) not in ([], [1]):
            raise SystemExit(f"models/{name} holds versions of your own: move them away first")
        shutil.rmtree(Path(store.root, name), ignore_errors=True)
        spec = make_spec(HERE / f"{name}.toml", {})
        outcome = train(store, Job(name, HERE / f"{name}.csv", spec, example=True), say)
        print(name, outcome.model.manifest.training.scores)


if __name__ == "__main__":
    configure_tensorflow_process()
    write_tables()
    train_models()
