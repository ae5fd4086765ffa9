"""Settles a fit's batches and learning rates, from the table's size and whatever the spec gives."""

import math

import numpy as np

from denserve_training.fitting.ensemble.rules import USUAL_ROWS
from denserve_training.fitting.ensemble.steps import Schedule
from denserve_training.spec import Spec

WATCH_FOLDS = 10
_WATCHED_SHARE = 0.7  # Of the steps.
_MIN_WATCHED_ROWS = 50
_USUAL_GAP = 0.006
_MIN_RENEWAL = 0.02
_MAX_RENEWAL = 0.1
_MIN_EPOCHS = 3
_EPOCHS = 25  # A table of twice to four times the usual size gets up to twice as many.
_MIN_STEPS = 300
_MAX_WORK = 1.9e9  # Rows learned from, times the cost of each to all of a version's networks. About a CPU-minute.
_RATE = 0.01  # At the usual size.
_MAX_RATE = 0.02
_WARM_START_RATE_SHARE = 0.2
_WARM_UP_SHARE = 0.05
_MIN_BATCH_SIZE = 16
_BATCH_SIZES = ((10_000, 128), (100_000, 256), (math.inf, 512))  # Up to so many rows.


def make_schedule(spec: Spec, rows: int, size: float, row_cost: float, random: np.random.Generator) -> Schedule:
    """Plan the steps. Epochs count the independent rows that `size` stands for, unless the spec gives them."""
    independent = size * USUAL_ROWS
    largest = next(batch for limit, batch in _BATCH_SIZES if independent <= limit)
    if spec.epochs is None:
        most_epochs = _EPOCHS * np.clip(size / 2, 1, 2)
        seen = independent * np.clip(_MAX_WORK / row_cost / independent, _MIN_EPOCHS, most_epochs)
        batch_size = spec.batch_size or int(np.clip(independent / 4, _MIN_BATCH_SIZE, largest))
        steps = max(_MIN_STEPS, int(seen / batch_size))
    else:  # Few epochs need small batches, to take enough steps.
        batch_size = spec.batch_size or int(np.clip(spec.epochs * rows / _MIN_STEPS, _MIN_BATCH_SIZE, largest))
        steps = math.ceil(spec.epochs * rows / batch_size)
    batch_size = min(batch_size, max(rows, _MIN_BATCH_SIZE))
    order = np.concatenate([random.permutation(rows).astype(np.int32) for _ in range(steps * batch_size // rows + 1)])

    rate = min(_MAX_RATE, _RATE * size**0.3)
    if spec.init_from is not None:
        rate *= _WARM_START_RATE_SHARE
    progress = (np.arange(steps) + 0.5) / max(steps, 1)
    shape = np.minimum(progress / _WARM_UP_SHARE, 1) * (1 + np.cos(np.pi * progress)) / 2
    return Schedule(
        batches=order[: steps * batch_size].reshape(steps, batch_size),
        rates=(spec.learning_rate or rate) * shape,
        watched_steps=np.array(int(_WATCHED_SHARE * steps) if independent >= _MIN_WATCHED_ROWS else 0),
        renewal=np.clip(batch_size / rows, _MIN_RENEWAL, _MAX_RENEWAL),
        usual_gap=np.array(_USUAL_GAP / max(1, size) ** 0.5),
    )
