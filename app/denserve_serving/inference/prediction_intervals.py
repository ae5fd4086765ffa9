"""A regression's prediction intervals: each answer, give or take a recorded multiple of its row's noise."""

import math

import numpy as np

from denserve_serving.errors import InputError, show
from denserve_serving.inference.model import Model
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Conformal


def check_level(level: object, name: str) -> None:
    """Refuse anything but a number between 0 and 1. `name` is what the caller calls it."""
    if isinstance(level, bool) or not isinstance(level, float | int) or not 0 < level < 1:
        raise InputError(f"{name} must be a number between 0 and 1, such as 0.9, got {show(level)}", "invalid_field")


def conformal_of(model: Model, level: float) -> Conformal:
    """Return a version's record of its errors, or say why it has no intervals at this level."""
    which = f"model {show(model.name)} version {model.version}"
    manifest = model.manifest
    if manifest.task != "regression":
        raise InputError(f"intervals are for regression, and {which} is {manifest.task}", "no_intervals")
    if manifest.training is None:
        raise InputError(f"{which} has no intervals, since it was not trained by denserve", "no_intervals")
    conformal = manifest.training.conformal
    if conformal is None:
        raise InputError(f"{which} has no intervals: retrain it, and the new version will", "no_intervals")
    if _step(level) >= len(conformal.multiples):
        highest = len(conformal.multiples) / Conformal.STEPS
        raise InputError(f"{which} held out too few rows for intervals above {highest:g}", "no_intervals")
    return conformal


def intervals_around(values: Array, noise: Array | None, conformal: Conformal, level: float) -> Array:
    """Return each row's lower and upper bound. With no `noise`, all are as wide."""
    reach: float | Array = conformal.multiples[_step(level)]
    if noise is not None:
        reach = reach * noise.astype(np.float64)
    lower = values - reach
    if conformal.never_negative:
        lower = np.maximum(lower, 0)
    return np.column_stack([lower, values + reach])


def _step(level: float) -> int:
    return max(0, math.ceil(round(level * Conformal.STEPS, 6)) - 1)
