"""Chooses what the default network is fitted to: its loss, and the labels on that loss's scale."""

from typing import NamedTuple

import numpy as np

from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import RegressionLoss
from denserve_training.data.dataset import Dataset
from denserve_training.network.ensemble.model import Head

# A target that is never negative, and whose deviation is over this share of its mean, is fitted on a log scale.
_LOG_SCALE_VARIATION = 0.7
# One that is mostly zeros, and otherwise goes past this, holds amounts and not counts.
_MAX_COUNT = 100
_MAX_ENCODED_CLASSES = 8
_MIN_CLASS_SHARE = 1e-6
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


def choose_loss(labels: Array, weights: Array) -> RegressionLoss:
    mean = np.average(labels, weights=weights)
    deviation = np.average((labels - mean) ** 2, weights=weights) ** 0.5
    if labels.min() < 0 or deviation <= _LOG_SCALE_VARIATION * mean:
        return "squared"
    if np.average(labels == 0, weights=weights) > 0.5 and labels.max() > _MAX_COUNT:
        return "tweedie"
    return "poisson"


def make_head(data: Dataset, rows: Array, asked: RegressionLoss | None) -> Head:
    """Return the head of a network that learns from `rows`. All of a version's networks get the same loss."""
    labels = data.labels[rows]
    weights = data.weights[rows]
    if data.task == "binary":
        return Head("binary")
    if data.task == "multiclass":
        commonest = np.argsort(-np.bincount(labels.astype(np.int64), weights), kind="stable")[:_MAX_ENCODED_CLASSES]
        return Head("multiclass", encoded_targets=tuple(commonest.tolist()))
    loss = asked or choose_loss(data.labels, data.weights)
    never_negative = bool(data.labels.min() >= 0) and asked != "squared"
    mean = float(np.average(labels, weights=weights))
    if loss != "squared":
        return Head(loss, scale=mean or 1.0, never_negative=True)
    deviation = float(np.average((labels - mean) ** 2, weights=weights) ** 0.5)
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
        shares = np.maximum(np.bincount(indices, weights, classes) / weights.sum(), _MIN_CLASS_SHARE)
        smoothing = min(_MAX_SMOOTHING, _SMOOTHING / size**0.75)
        table = np.eye(classes)
        bias = np.log(shares)
        if head.objective == "binary":
            table = table[:, 1:]
            bias = bias[1:] - bias[0]
    mean = shares @ table
    return Targets(table, indices, mean, np.maximum(shares @ (table - mean) ** 2, 1e-9), bias, smoothing)
