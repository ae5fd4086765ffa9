"""Standard errors and 95% intervals, for rows that come in clusters: a customer's, say, or a period's."""

import math

import numpy as np

from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Estimate

Z_95 = 1.96
_ONE_IN_TWENTY = 1.645  # Standard errors that luck exceeds that often, on one side.
_NO_EVIDENCE = 1e9  # A standard error, where there is nothing to estimate one from.


def mean_of(values: Array, clusters: Array) -> Estimate:
    """Estimate a mean. Rows of one cluster are not independent, so they count as one."""
    mean = float(values.mean())
    sums = np.bincount(np.unique(clusters, return_inverse=True)[1], values - mean)
    if len(sums) < 2:
        return Estimate(value=mean, error=_NO_EVIDENCE)
    error = float(sums.std(ddof=1)) * len(sums) ** 0.5 / len(values)
    return Estimate(value=mean, error=error * _few_clusters_factor(len(sums)))


def skill_of(losses: Array, baseline: Array, clusters: Array) -> Estimate:
    """Estimate the share of the baseline's loss that a model saves: 1 if it is perfect, and below 0 if it is worse."""
    scale = float(baseline.mean())
    if not scale:
        return Estimate(value=0, error=_NO_EVIDENCE)
    ratio = float(losses.mean()) / scale
    return Estimate(value=1 - ratio, error=mean_of((losses - ratio * baseline) / scale, clusters).error)


def is_clearly_positive(estimate: Estimate) -> bool:
    """Say whether an estimate is above 0 by more than luck makes it, one time in twenty."""
    return estimate.value > _ONE_IN_TWENTY * estimate.error


def jackknife_error(without_each: list[float]) -> float:
    """Return a score's standard error, from its values with each cluster left out in turn."""
    count = len(without_each)
    if count < 2:
        return _NO_EVIDENCE
    return float(np.std(without_each)) * math.sqrt(count - 1) * _few_clusters_factor(count)


def share_interval(share: float, error: float, max_rows: float) -> tuple[float, float]:
    """Return Wilson's interval for a score between 0 and 1, with as many rows as its standard error implies.

    `max_rows` keeps a perfect score on a few rows, whose error is 0, from looking certain.
    """
    rows = max_rows
    if error:
        rows = min(rows, share * (1 - share) / error**2)
    if not rows:
        return 0.0, 1.0
    extra = Z_95**2 / rows
    middle = (share + extra / 2) / (1 + extra)
    half = math.sqrt(extra * share * (1 - share) + extra**2 / 4) / (1 + extra)
    return min(share, max(0.0, middle - half)), max(share, min(1.0, middle + half))


def loss_interval(loss: float, error: float) -> tuple[float, float]:
    """Return an interval for a score above 0. It reaches further up than down, as such a score's errors do."""
    if not loss:
        return 0.0, 0.0
    factor = math.exp(min(Z_95 * error / loss, 10))
    return loss / factor, loss * factor


def _few_clusters_factor(count: int) -> float:
    """Return Student's 97.5% point over the normal one, by the first terms of Fisher's expansion."""
    freedom = count - 1
    z = Z_95
    return 1 + (z**2 + 1) / (4 * freedom) + (5 * z**4 + 16 * z**2 + 3) / (96 * freedom**2) + 1.3 / freedom**3
