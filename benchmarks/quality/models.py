"""Trains each model with its defaults on a case, and gets its answers for the test rows."""

import json
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet

from benchmarks.quality.public import Case
from denserve_serving.inference.loading import load_live
from denserve_serving.inference.model import Model
from denserve_serving.runtime.device import Device
from denserve_serving.store.layout import Store
from denserve_training.release.evaluation_set import TestTable, read_labelled

_TIMED_ROWS = 256


@dataclass(frozen=True)
class Run:
    values: np.ndarray  # As denserve gives them: a value, the positive class's probability, or every class's.
    seconds: float
    row_seconds: float  # For one of 256 rows that are already encoded, on one thread.


@dataclass(frozen=True)
class Encoded:
    """A case's rows as denserve read them, so that every model gets the same columns."""

    model: Model
    train: np.ndarray
    train_labels: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray

    @property
    def task(self) -> str:
        return self.model.manifest.task

    @property
    def categories(self) -> list[int]:
        return [index for index, feature in enumerate(self.model.manifest.features) if feature.kind == "category"]

    def frame(self, rows: np.ndarray) -> pd.DataFrame:
        """Give categories as whole numbers: 0 for a missing value, and 1 for an unseen one."""
        frame = pd.DataFrame(rows)
        frame[self.categories] = (frame[self.categories] + 2).fillna(0)
        return frame.astype(dict.fromkeys(self.categories, int))


def command(*arguments: object) -> dict:
    words = [sys.executable, "-m", "denserve", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(words, check=True, capture_output=True).stdout)


def denserve(case: Case, seed: int) -> tuple[Run, Encoded]:
    """Run the whole command, start-up included."""
    options = [f"--type={name}=category" for name in case.codes]
    if case.task is not None:
        options += ["--task", case.task]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.parquet")
        parquet.write_table(case.train, path)
        started = time.perf_counter()
        command("train", path, "--target", case.target, "--name", "m", "--models", folder, "--seed", seed, *options)
        seconds = time.perf_counter() - started
        model = load_live(Store(Path(folder)), "m", Device(threads=1))
    encoded = Encoded(model, *_read(case.train, model), *_read(case.test, model))
    return Run(model.predict(encoded.test).values, seconds, _row_seconds(model.run, encoded.test)), encoded


def catboost(encoded: Encoded, seed: int) -> Run:
    import catboost

    kind = catboost.CatBoostRegressor if encoded.task == "regression" else catboost.CatBoostClassifier
    peer = kind(random_seed=seed, cat_features=encoded.categories, silent=True, allow_writing_files=False)
    started = time.perf_counter()
    peer.fit(encoded.frame(encoded.train), encoded.train_labels)
    seconds = time.perf_counter() - started
    answer = peer.predict if encoded.task == "regression" else peer.predict_proba
    test = encoded.frame(encoded.test)
    pool = catboost.Pool(test.sample(_TIMED_ROWS, replace=True, random_state=0), cat_features=encoded.categories)
    row_seconds = _row_seconds(lambda _: answer(pool, thread_count=1), encoded.test)
    return Run(_as_denserves(encoded, answer(test)), seconds, row_seconds)


def lightgbm(encoded: Encoded, seed: int) -> Run:
    import lightgbm

    kind = lightgbm.LGBMRegressor if encoded.task == "regression" else lightgbm.LGBMClassifier
    peer = kind(random_state=seed, verbose=-1)
    started = time.perf_counter()
    peer.fit(encoded.frame(encoded.train).to_numpy(), encoded.train_labels, categorical_feature=encoded.categories)
    seconds = time.perf_counter() - started
    test = encoded.frame(encoded.test).to_numpy()
    row_seconds = _row_seconds(lambda rows: peer.booster_.predict(rows, num_threads=1), test)
    return Run(peer.booster_.predict(test), seconds, row_seconds)


def linear(encoded: Encoded) -> np.ndarray:
    """Return a linear model's answers, for a table of numbers."""
    from sklearn.linear_model import LogisticRegression, Ridge

    if encoded.task == "regression":
        return Ridge().fit(encoded.train, encoded.train_labels).predict(encoded.test)
    return LogisticRegression().fit(encoded.train, encoded.train_labels).predict_proba(encoded.test)[:, 1]


def _read(table: pa.Table, model: Model) -> tuple[np.ndarray, np.ndarray]:
    read = read_labelled(TestTable(table), model, model)
    return read.rows, read.labels


def _as_denserves(encoded: Encoded, answers: np.ndarray) -> np.ndarray:
    if encoded.task == "binary":
        return answers[:, 1]
    return answers


def _row_seconds(answer: Callable[[np.ndarray], Any], rows: np.ndarray) -> float:
    batch = np.resize(rows, (_TIMED_ROWS, rows.shape[1]))
    return min(timeit.repeat(lambda: answer(batch), number=5, repeat=7)) / 5 / _TIMED_ROWS
