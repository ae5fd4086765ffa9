"""Permutation importance: how much the loss rises when one feature's values are shuffled among the rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from denserve_serving.inference.model import Model
from denserve_serving.runtime.session import Array
from denserve_training.evaluation.scores import row_losses

_MIN_ROWS = 50
_MAX_ROWS = 2000
_MIN_FEATURES = 10
_MAX_SHUFFLES = 5
_SCREENING_ROWS = 500


class Rise(NamedTuple):
    feature: str
    amount: float


@dataclass(frozen=True)
class Importance:
    rises: list[Rise]  # Largest first.
    rows: int


class HeldOutRows(NamedTuple):
    rows: Array
    labels: Array
    values: Array
    networks: Array  # For each row, the index of the network that held it out, and gave its value.


def measure(networks: list[Model], held_out: HeldOutRows, budget_rows: int) -> Importance:
    """Measure importance, predicting about `budget_rows` rows."""
    task = networks[0].manifest.task
    features = networks[0].manifest.features
    rows, labels, values, network_indices = held_out
    chosen = _likeliest(rows, values, max(_MIN_FEATURES, budget_rows // _MIN_ROWS))
    count = min(max(_MIN_ROWS, budget_rows // len(chosen)), _MAX_ROWS, _MAX_SHUFFLES * len(rows))
    random = np.random.default_rng(0)
    own = np.resize(random.permutation(len(rows)), count)
    donors = np.concatenate([random.permutation(len(rows)) for _ in range(0, count, len(rows))])[:count]
    before = row_losses(task, values[own], labels[own]).mean()
    rises = []
    for index in chosen:
        shuffled = rows[own]
        shuffled[:, index] = rows[donors, index]
        answers = values[own]
        for at in np.unique(network_indices[own]):
            is_its_own = network_indices[own] == at
            answers[is_its_own] = networks[at].predict(shuffled[is_its_own]).values
        after = row_losses(task, answers, labels[own]).mean()
        rises.append(Rise(features[index].name, float(after - before)))
    return Importance(sorted(rises, key=lambda rise: -rise.amount), min(count, len(rows)))


def _likeliest(rows: Array, values: Array, limit: int) -> Array:
    """Choose every feature, or the `limit` that correlate best with any of the model's outputs."""
    if rows.shape[1] <= limit:
        return np.arange(rows.shape[1])
    inputs = _standard(rows[:_SCREENING_ROWS])
    outputs = _standard(values.reshape(len(values), -1)[:_SCREENING_ROWS])
    return np.argsort(-np.abs(inputs.T @ outputs).max(axis=1), kind="stable")[:limit]


def _standard(columns: Array) -> Array:
    present = ~np.isnan(columns)
    means = np.nansum(columns, axis=0, dtype=np.float64) / np.maximum(present.sum(axis=0), 1)
    centred = np.where(present, columns - means, 0)
    return np.asarray(centred / np.maximum(centred.std(axis=0), 1e-30))
