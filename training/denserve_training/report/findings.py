"""What the held-out rows say about a model, as counts and rates from which no row can be read back."""

from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator

from denserve_serving.inference.decisions import Decider
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Label, Manifest, ProbabilityCounts, Scores
from denserve_training.evaluation.scores import decision_shares, scores_of
from denserve_training.evaluation.tally import Tally
from denserve_training.evaluation.threshold import decisions_at

_MAX_CLASSES = 20
_CURVE_POINTS = 400
_POOLED_CELLS = 500_000
_CALIBRATION_BINS = 10
_RESIDUAL_BINS = 24
_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_LOW_THRESHOLDS = [float(f"{digit}e-{places}") for places in range(2, 7) for digit in (2, 1, 0.5)]
_ENOUGH_RECALL = 0.95


@dataclass(frozen=True)
class Confusion:
    classes: list[Label]
    counts: list[list[int]]  # Label by prediction. Where classes are hidden, a last column sums them.
    hidden: int


@dataclass(frozen=True)
class Ranking:
    """A point for each threshold, from the highest down."""

    false_positive_rate: Array
    recall: Array
    precision: Array


@dataclass(frozen=True)
class Calibration:
    predicted: Array
    observed: Array
    rows: Array


@dataclass(frozen=True)
class Residuals:
    counts: Array  # Prediction by residual.
    prediction_edges: Array
    residual_edges: Array


def confusion(tally: Tally, classes: list[Label]) -> Confusion:
    """Cut the confusion matrix to a size that can be shown: the classes that take part in the most mistakes."""
    counts = tally.confusion
    mistakes = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MAX_CLASSES])
    kept = counts[np.ix_(shown, shown)]
    hidden = len(classes) - len(shown)
    if hidden:
        kept = np.column_stack([kept, counts[shown].sum(axis=1) - kept.sum(axis=1)])
    return Confusion([classes[index] for index in shown], kept.tolist(), hidden)


def ranking(tally: Tally) -> Ranking | None:
    """Return the curves of a binary tally, or None unless it has seen both classes."""
    ranks = tally.ranks
    negatives, positives = ranks[:, ranks.any(axis=0)][:, ::-1].cumsum(axis=1)
    if not (negatives.any() and positives.any()):
        return None
    false_positive_rate = negatives / negatives[-1]
    recall = positives / positives[-1]
    # Evenly along the curve, so that a rare class's steps are not passed over.
    kept = np.unique(np.searchsorted(false_positive_rate + recall, np.linspace(0, 2, _CURVE_POINTS)))
    return Ranking(false_positive_rate[kept], recall[kept], (positives / (positives + negatives))[kept])


def pooled(manifest: Manifest, values: Array, labels: Array) -> Tally:
    """Score a multiclass model as a binary one, asked of each row and class whether they belong together."""
    classes = values.shape[1]
    count = max(1, _POOLED_CELLS // classes)
    belongs = labels[:count, None] == np.arange(classes)
    binary = manifest.model_copy(update={"task": "binary", "classes": [0, 1], "threshold": 0.5})
    return Tally(Decider(binary, bounded=True)).add(values[:count].ravel(), belongs.ravel())


def thresholds(counts: ProbabilityCounts, own: float) -> dict[float, Scores]:
    """Score the usual thresholds, and lower ones as far down as it takes to find nearly every positive."""
    tried = {*_THRESHOLDS, own}
    for threshold in _LOW_THRESHOLDS:
        decisions = decisions_at(counts, min(tried - {own}))
        if decisions.true_positives >= _ENOUGH_RECALL * decisions.positives:
            break
        tried.add(threshold)
    return {at: scores_of(decision_shares(decisions_at(counts, at).confusion)) for at in sorted(tried)}


def calibration(values: Array, labels: Array) -> Calibration:
    """Bin the probabilities of the positive class, or of whichever class a multiclass model picks."""
    if values.ndim > 1:
        labels = values.argmax(axis=1) == labels
        values = values.max(axis=1)
    bins = np.minimum((values * _CALIBRATION_BINS).astype(np.int64), _CALIBRATION_BINS - 1)
    rows = np.bincount(bins)
    filled = rows > 0
    predicted = np.bincount(bins, values)[filled] / rows[filled]
    observed = np.bincount(bins, labels)[filled] / rows[filled]
    return Calibration(predicted, observed, rows[filled])


def residuals(values: Array, labels: Array, deviation: float) -> Residuals:
    """Bin the residuals. `deviation` is the target's, and keeps the bins wide where the rows are few or alike."""
    errors = labels - values
    edges = _round_edges(values, deviation), _round_edges(errors, deviation / 10)
    return Residuals(np.histogram2d(values, errors, edges)[0], *edges)


def _round_edges(values: Array, min_span: float) -> Array:
    """Return round edges around the values. Edges at the extremes would give those rows' values away."""
    low = float(values.min())
    high = float(values.max())
    margin = max(min_span - (high - low), (high - low) / 100) / 2
    return np.asarray(MaxNLocator(_RESIDUAL_BINS, steps=[1, 2, 5, 10]).tick_values(low - margin, high + margin))
