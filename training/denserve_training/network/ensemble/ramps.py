"""Cuts each number at knots into ramps from 0 to 1, so that any curve of it is a weighted sum of its ramps.

A curve is stored as its value at the first knot, and then its rise to each next one. The first ramp is always 1.
"""

from typing import NamedTuple

import numpy as np

from denserve_serving.runtime.session import Array
from denserve_training.network.quiet_keras import tf

WAVES = 16
REACH = 2  # Scaled numbers are clipped to this, either way, which is past every knot.
_MIN_KNOTS = 6
_MAX_KNOTS = 62  # A table of twice to four times the usual size gets up to twice as many.
_ALL_KNOTS = 2048
_SAMPLE_ROWS = 100_000
# The deviation of the waves' frequencies, in the first member and the last.
_SMOOTHEST = 0.03
_ROUGHEST = 0.75
_MAX_EVEN_SPAN = 5
_EVEN_KNOT_SPACING = 0.25
_TAMED_DEVIATIONS = 3


class Ramps(NamedTuple):
    starts: Array  # Numbers x knots x 1.
    slopes: Array  # Numbers x knots x 1.
    # Numbers x 2 x knots. The standard score is for the linear part, and the tamed one for the members.
    scores: Array
    waves: Array  # Numbers x members x WAVES x knots. Each member learns its curves as sums of these cosines.


class _Knots(NamedTuple):
    places: Array
    standard: Array
    tamed: Array  # Between the standard score and the normal quantile, and within three deviations.


def fit_ramps(numbers: Array, members: int, size: float, is_log_scale: bool, random: np.random.Generator) -> Ramps:
    """Place the ramps of scaled `numbers`. A larger `size` of table, where 1 is usual, allows rougher curves."""
    count = numbers.shape[1]
    limit = int(np.clip(_ALL_KNOTS // max(count, 1), _MIN_KNOTS, _MAX_KNOTS * np.clip(size / 2, 1, 2)))
    sample = numbers[:: len(numbers) // _SAMPLE_ROWS + 1]
    if len(sample) < len(numbers):
        sample = np.vstack([sample, numbers.min(axis=0), numbers.max(axis=0)])
    columns = [_knots(values, limit) for values in sample.T]
    width = max((len(knots.places) for knots in columns), default=1)
    ramps = Ramps(
        starts=np.full((count, width, 1), -REACH - 1, np.float32),
        slopes=np.ones((count, width, 1), np.float32),
        scores=np.zeros((count, 2, width), np.float32),
        waves=np.zeros((count, members, WAVES, width), np.float32),
    )
    for index, knots in enumerate(columns):
        end = len(knots.places)
        ramps.starts[index, 1:end, 0] = knots.places[:-1]
        ramps.slopes[index, 1:end, 0] = 1 / np.maximum(np.diff(knots.places), 1e-30)
        linear = knots.tamed if is_log_scale else knots.standard  # There, a line through an outlier would explode.
        ramps.scores[index, :, :end] = np.diff([linear, knots.tamed], prepend=0)
        ramps.waves[index, ..., :end] = np.diff(_waves(knots.tamed, members, size, random), prepend=0)
    return ramps


def _knots(values: Array, limit: int) -> _Knots:
    distinct, counts = np.unique(values, return_counts=True)
    shares = counts / counts.sum()

    def standardised(scores: Array) -> Array:
        centred = scores - shares @ scores
        return np.asarray(centred / np.sqrt(shares @ centred**2))

    standard = standardised(distinct.astype(np.float64))
    normal = standardised(tf.math.ndtri(shares.cumsum() - shares / 2).numpy())
    tamed = _tame(standardised(normal + _tame(standard)))
    kept = np.arange(len(distinct))
    if len(distinct) > limit:
        spacing = (tamed - tamed[0]) / (tamed[-1] - tamed[0]) + kept / kept[-1]
        kept = np.unique(np.searchsorted(spacing, np.linspace(0, spacing[-1], limit)))
    # One more knot at each end lets the linear part, alone, go on for half the column's range past what it has seen.
    return _Knots(_extended(distinct[kept]), _extended(standard[kept]), np.pad(tamed[kept], 1, "edge"))


def _tame(scores: Array) -> Array:
    return np.asarray(scores / np.sqrt(1 + (scores / _TAMED_DEVIATIONS) ** 2))


def _extended(values: Array) -> Array:
    half = np.ptp(values) / 2
    return np.hstack([values[0] - half, values, values[-1] + half])


def _waves(tamed: Array, members: int, size: float, random: np.random.Generator) -> Array:
    """Draw each member's cosines at the knots.

    The rougher members see the knots more evenly spaced, and so can tell neighbouring values apart even in a tail.
    """
    inner = len(tamed) - 2
    even = np.pad(np.linspace(0, min(_MAX_EVEN_SPAN, _EVEN_KNOT_SPACING * inner), inner), 1, "edge")
    evenness = np.linspace(0, min(1, size / 2), members)[:, None, None]
    roughness = np.geomspace(_SMOOTHEST, _ROUGHEST * max(1, size) ** 0.5, members)[:, None, None]
    frequencies = roughness * random.normal(size=(members, WAVES, 1))
    turns = frequencies * ((1 - evenness) * tamed + evenness * even) + random.random((members, WAVES, 1))
    cosines = np.cos(2 * np.pi * turns)
    return np.asarray(cosines - cosines.mean(axis=-1, keepdims=True))
