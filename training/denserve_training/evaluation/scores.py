"""What the scores are: each row's loss, the trivial baseline, and the scores of decisions."""

from typing import NamedTuple

import numpy as np

from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Scores, Task

_MIN_PROBABILITY = 1e-7


class Share(NamedTuple):
    part: float
    whole: float


def row_losses(task: Task, values: Array, labels: Array) -> Array:
    """Return each row's log loss, or its squared error for regression."""
    values = values.astype(np.float64)
    if task == "regression":
        return np.asarray((values - labels) ** 2)
    if task == "binary":
        given = np.where(labels == 1, values, 1 - values)
    else:
        given = values[np.arange(len(labels)), labels.astype(np.int64)]
    return np.asarray(-np.log(np.maximum(given, _MIN_PROBABILITY)))


def prior_of(task: Task, labels: Array, classes: int, weights: Array) -> list[float]:
    """Return the trivial baseline's answer: each class's share, or the mean."""
    if task == "regression":
        return [float(np.average(labels, weights=weights))]
    return [float(total / weights.sum()) for total in np.bincount(labels.astype(np.int64), weights, classes)]


def baseline_values(task: Task, prior: list[float], count: int) -> Array:
    """Return the trivial baseline's answers for `count` rows."""
    if task == "multiclass":
        return np.tile(prior, (count, 1))
    return np.full(count, prior[-1])


def baseline_losses(task: Task, prior: list[float], labels: Array) -> Array:
    if task == "multiclass":
        return np.asarray(-np.log(np.maximum(prior, _MIN_PROBABILITY))[labels.astype(np.int64)])
    return row_losses(task, baseline_values(task, prior, len(labels)), labels)


def loss_name(task: Task) -> str:
    return "squared error" if task == "regression" else "log loss"


def decision_shares(confusion: Array) -> dict[str, Share]:
    """Return the scores of a binary model's decisions, from its counts of label by prediction."""
    (true_negatives, false_positives), (false_negatives, true_positives) = confusion.tolist()
    flagged = true_positives + false_positives
    positives = true_positives + false_negatives
    rows = flagged + false_negatives + true_negatives
    return {
        "accuracy": Share(true_positives + true_negatives, rows),
        "precision": Share(true_positives, flagged),
        "recall": Share(true_positives, positives),
        "f1": Share(true_positives, (flagged + positives) / 2),
        "flagged": Share(flagged, rows),
    }


def scores_of(shares: dict[str, Share]) -> Scores:
    """Divide each share out. One of no rows is undefined, and is left out."""
    return {name: float(share.part / share.whole) for name, share in shares.items() if share.whole > 0}
