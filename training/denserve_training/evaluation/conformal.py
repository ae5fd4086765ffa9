"""Records how large a regression's held-out errors are, as multiples of each row's noise, and checks the coverage."""

from typing import NamedTuple

import numpy as np

from denserve_serving.inference.prediction_intervals import intervals_around
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Conformal
from denserve_training.evaluation.held_out import Answers

_LEVELS_SHOWN = (0.5, 0.8, 0.9, 0.95)
_NOISIEST_SHARE = 0.2
_MIN_NOISE = 1e-30


class Coverage(NamedTuple):
    level: float
    overall: float
    noisiest: float | None  # In the fifth of the rows with the most noise. None where all have the same.
    median_width: float


def fit_conformal(answers: Answers, labels: Array, never_negative: bool) -> Conformal:
    """Record, for each level that these rows allow, the multiple that a new row's error stays within that often."""
    errors = np.abs(labels - answers.values)
    if answers.noise is not None:
        errors = errors / np.maximum(answers.noise, _MIN_NOISE)
    levels = np.arange(1, Conformal.STEPS)
    ranks = -(-levels * (len(errors) + 1) // Conformal.STEPS)  # A new row would be one more among them.
    multiples = np.sort(errors)[ranks[ranks <= len(errors)] - 1]
    return Conformal(multiples=[float(f"{multiple:.5g}") for multiple in multiples], never_negative=never_negative)


def measure_coverage(answers: Answers, labels: Array, never_negative: bool) -> list[Coverage]:
    """Measure how often intervals hold, each half of the rows with those that the other half gives."""
    middle = len(labels) // 2
    halves = [slice(middle), slice(middle, None)]
    fitted = [fit_conformal(answers.at(answers.rows[half]), labels[half], never_negative) for half in halves]
    found = []
    for level in _LEVELS_SHOWN:
        if level * Conformal.STEPS > len(fitted[0].multiples):
            break
        bounds = np.empty((len(labels), 2))
        for half, conformal in zip(halves, reversed(fitted), strict=True):
            own = answers.at(answers.rows[half])
            bounds[half] = intervals_around(own.values, own.noise, conformal, level)
        is_covered = (bounds[:, 0] <= labels) & (labels <= bounds[:, 1])
        noisiest = None
        if answers.noise is not None:
            noisiest = float(is_covered[answers.noise >= np.quantile(answers.noise, 1 - _NOISIEST_SHARE)].mean())
        found.append(Coverage(level, float(is_covered.mean()), noisiest, float(np.median(np.diff(bounds)))))
    return found
