"""Chooses what the default network is fitted to: its loss, and the labels on that loss's scale."""

import math
from typing import NamedTuple

import numpy as np

from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import RegressionLoss
from denserve_training.data.dataset import Dataset
from denserve_training.network.ensemble.model import Head
from denserve_training.spec import Spec

# A target that is never negative, and whose deviation is over this share of its mean, is fitted on a log scale.
_LOG_SCALE_VARIATION = 0.7
# One that is mostly zeros, and otherwise goes past this, holds amounts and not counts.
_MAX_COUNT = 100
_HEADROOM = 3  # On a log scale, no answer is more than this many times the largest label.
_LINEAR_ROWS = 10_000
_LINEAR_ROWS_PER_NUMBER = 5
_NEGLIGIBLE_SHARE = 0.005
_EVEN_CORRELATION = 0.1
# Target statistics are of the commonest classes: as many as fit in this many cells, within these bounds.
_ENCODED_CELLS = 5_000_000
_MIN_ENCODED_CLASSES = 8
_MAX_ENCODED_CLASSES = 128
_ABSENT_CLASS_ROWS = 0.5  # A class that a fold lacks starts as if it had this many.
_SMOOTHING = 0.012  # At the usual size of table.
_MAX_SMOOTHING = 0.02


class Targets(NamedTuple):
    """Row i's target is `table[indices[i]]`, so that many classes need no array of rows x classes."""

    table: Array
    indices: Array
    mean: Array
    variances: Array
    bias: Array  # The outputs that give the baseline's answer.
    smoothing: float  # Of labels, at the most.


def choose_loss(data: Dataset) -> RegressionLoss:
    labels = data.labels
    mean = np.average(labels, weights=data.weights)
    deviation = np.average((labels - mean) ** 2, weights=data.weights) ** 0.5
    if labels.min() < 0 or deviation <= _LOG_SCALE_VARIATION * mean or _is_plainly_linear(data):
        return "squared"
    if np.average(labels == 0, weights=data.weights) > 0.5 and labels.max() > _MAX_COUNT:
        return "tweedie"
    return "poisson"


def _is_plainly_linear(data: Dataset) -> bool:
    """Whether a straight line in the numbers explains most of the target, with errors that do not grow with it.

    A sum of skewed inputs varies as widely as a count does, and a log scale would bend it.
    """
    numbers = [index for index, feature in enumerate(data.features) if feature.kind in ("number", "boolean")]
    labels = data.labels[:_LINEAR_ROWS]
    if not numbers or len(labels) < _LINEAR_ROWS_PER_NUMBER * len(numbers):
        return False
    centres = [summary.mean if (summary := data.features[index].summary) else 0 for index in numbers]
    inputs = np.nan_to_num(data.rows[:_LINEAR_ROWS, numbers] - centres)
    inputs = np.column_stack([inputs / np.maximum(inputs.std(axis=0), 1e-300), np.ones(len(labels))])
    fitted = inputs @ np.linalg.lstsq(inputs, labels)[0]
    errors = np.abs(labels - fitted)
    left = np.mean(errors**2)
    if left <= _NEGLIGIBLE_SHARE * labels.var():
        return True
    return bool(left < labels.var() / 2 and abs(np.corrcoef(errors, fitted)[0, 1]) < _EVEN_CORRELATION)


def make_head(data: Dataset, rows: Array, loss: RegressionLoss | None, spec: Spec) -> Head:
    """Return the head of a network that learns from `rows`. A classifier has no `loss` to choose."""
    labels = data.labels[rows]
    weights = data.weights[rows]
    if data.task == "binary":
        return Head("binary")
    if loss is None:
        count = np.clip(_ENCODED_CELLS // len(rows), _MIN_ENCODED_CLASSES, _MAX_ENCODED_CLASSES)
        commonest = np.argsort(-np.bincount(labels.astype(np.int64), weights), kind="stable")[:count]
        return Head("multiclass", encoded_targets=tuple(commonest.tolist()))
    mean = float(np.average(labels, weights=weights))
    if loss != "squared":
        scale = mean or 1.0
        max_log = math.log(_HEADROOM * max(1, labels.max() / scale))
        return Head(loss, scale=scale, never_negative=True, max_log=max_log)
    deviation = float(np.average((labels - mean) ** 2, weights=weights) ** 0.5)
    never_negative = bool(data.labels.min() >= 0) and spec.loss is None
    return Head(loss, centre=mean, scale=deviation or 1.0, never_negative=never_negative)


def make_targets(head: Head, labels: Array, weights: Array, classes: int, size: float) -> Targets:
    if not classes:
        table = (labels[:, None] - head.centre) / head.scale
        indices = np.arange(len(labels))
        shares = weights / weights.sum()
        bias = np.zeros(2)
        smoothing = 0.0
    else:
        indices = labels.astype(np.int64)
        shares = np.maximum(np.bincount(indices, weights, classes), _ABSENT_CLASS_ROWS) / weights.sum()
        smoothing = min(_MAX_SMOOTHING, _SMOOTHING / size**0.75)
        table = np.eye(classes)
        bias = np.log(shares)
        if head.objective == "binary":
            table = table[:, 1:]
            bias = bias[1:] - bias[0]
    mean = shares @ table
    return Targets(table, indices, mean, np.maximum(shares @ (table - mean) ** 2, 1e-9), bias, smoothing)
