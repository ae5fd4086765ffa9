"""Scores a model's answers against labels, batch by batch, in memory that does not grow."""

from dataclasses import dataclass, field

import numpy as np

from denserve_serving.inference.decisions import Decider
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Intervals, Scores
from denserve_training.evaluation.intervals import jackknife_error, loss_interval, share_interval
from denserve_training.evaluation.scores import Share, baseline_values, decision_shares, row_losses, scores_of

_RANKING = ("auc", "average_precision")
_ORDER = (*_RANKING, "accuracy", "log_loss", "precision", "recall", "f1", "flagged", "rmse", "mae", "r2")
# Rows are ranked by this many bins of log odds, which are finest near even odds. AUC is then exact to about 1e-5.
_BINS = 1 << 17
_MAX_LOG_ODDS = 100
_FINE_LOG_ODDS = 5  # Half of the bins lie within this, either way.
_BUCKETS = 24  # Clusters of rows are dealt into these, and the jackknife leaves out one at a time.
_AUC_ROWS_PER_CASE = 3  # AUC varies about as a share of this many rows does, for each of the rarer class's.
# The columns of a bucket's sums. For a binary model, the last four are its counts of label by prediction.
_WEIGHT, _LOSS, _ERROR, _LABEL, _SQUARE = range(5)
_CONFUSION = slice(5, 9)


@dataclass(frozen=True)
class ScoreCard:
    """Scores, and what belongs beside them."""

    scores: Scores = field(default_factory=dict)
    intervals: Intervals = field(default_factory=dict)
    baseline: Scores = field(default_factory=dict)
    rows: int = 0
    positives: int | None = None


class Tally:
    """Running sums from which scores and their intervals follow."""

    def __init__(self, decider: Decider, prior: list[float] | None = None) -> None:
        """`prior` is the baseline's answer. With none, the baseline is these labels' own shares, or their mean."""
        self._decider = decider
        self._prior = prior
        self.rows = 0
        # Labels are summed from the first one, so that the variance of large values keeps its precision.
        self._origin = 0.0
        self._baseline_error = 0.0
        self._sums = np.zeros((_BUCKETS, _CONFUSION.stop))
        self._ranks = np.zeros((_BUCKETS, 2, _BINS if decider.task == "binary" else 0))
        classes = len(decider.classes or ())
        self.confusion = np.zeros((classes, classes), np.int64)  # Rows, label by prediction.
        self._class_weights = np.zeros(classes)

    @property
    def ranks(self) -> Array:
        """A binary model's weights: label by bin of log odds."""
        return np.asarray(self._ranks.sum(axis=0))

    def add(
        self,
        values: Array,
        labels: Array,
        graph_picks: Array | None = None,
        clusters: Array | None = None,
        weights: Array | None = None,
    ) -> Tally:
        """Count a batch. `graph_picks` are the decisions of a graph that makes its own.

        Rows with one number in `clusters` are not independent, and must come in one batch.
        """
        task = self._decider.task
        if not len(labels):
            return self
        buckets = (self.rows + np.arange(len(labels))) % _BUCKETS
        if clusters is not None:
            buckets = np.unique(clusters, return_inverse=True)[1] % _BUCKETS
        if weights is None:
            weights = np.ones(len(labels))
        terms = {_WEIGHT: np.ones(len(labels)), _LOSS: row_losses(task, values, labels)}
        if task == "regression":
            if not self.rows:
                self._origin = float(labels[0])
            terms[_ERROR] = np.abs(values - labels)
            terms[_LABEL] = labels - self._origin
            terms[_SQUARE] = terms[_LABEL] ** 2
            if self._prior is not None:
                self._baseline_error += float(weights @ np.abs(labels - self._prior[0]))
        else:
            classes = labels.astype(np.int64)
            picks = self._decider.picks(values, None, graph_picks)
            terms[_ERROR] = picks != classes
            np.add.at(self.confusion, (classes, picks), 1)
            self._class_weights += np.bincount(classes, weights, len(self._class_weights))
            if task == "binary":
                np.add.at(self._sums, (buckets, _CONFUSION.start + 2 * classes + picks), weights)
                np.add.at(self._ranks, (buckets, classes, _log_odds_bins(values)), weights)
        for column, term in terms.items():
            self._sums[:, column] += np.bincount(buckets, weights * term, _BUCKETS)
        self.rows += len(labels)
        return self

    def scores(self) -> Scores:
        """Return the scores so far. One that these rows leave undefined is left out."""
        return self._scores(self._sums.sum(axis=0), self.ranks)

    def card(self, widening: float = 1) -> ScoreCard:
        """Return the scores with their 95% intervals, whose standard errors are multiplied by `widening`."""
        if not self.rows:
            return ScoreCard()
        sums = self._sums.sum(axis=0)
        by_bucket = self._ranks[:, :, self._ranks.any(axis=(0, 1))]
        ranks = by_bucket.sum(axis=0)
        scores = self._scores(sums, ranks)
        filled = np.flatnonzero(self._sums[:, _WEIGHT])
        others = [self._scores(sums - self._sums[bucket], ranks - by_bucket[bucket]) for bucket in filled]
        shares = self._shares(sums, ranks)
        intervals = {}
        for name, score in scores.items():
            error = widening * jackknife_error([other[name] for other in others if name in other])
            if name in shares:
                intervals[name] = share_interval(score, error, shares[name].whole * self.rows / sums[_WEIGHT])
            elif name == "r2":
                least, most = loss_interval(1 - score, error)
                intervals[name] = (1 - most, 1 - least)
            else:
                intervals[name] = loss_interval(score, error)
        positives = None
        if self._decider.task == "binary":
            positives = int(self.confusion[1].sum())
        return ScoreCard(scores, intervals, self._baseline(), self.rows, positives)

    def _scores(self, sums: Array, ranks: Array) -> Scores:
        rows = sums[_WEIGHT]
        if rows <= 0:
            return {}
        if self._decider.task == "regression":
            scores = _regression_scores(sums)
        else:
            scores = scores_of(self._shares(sums, ranks)) | {"log_loss": float(sums[_LOSS] / rows)}
        return {name: scores[name] for name in _ORDER if name in scores}

    def _shares(self, sums: Array, ranks: Array) -> dict[str, Share]:
        """Return the scores that lie between 0 and 1, each as a share of the rows that it rests on."""
        if self._decider.task == "regression":
            return {}
        if self._decider.task == "multiclass":
            return {"accuracy": Share(sums[_WEIGHT] - sums[_ERROR], sums[_WEIGHT])}
        return decision_shares(sums[_CONFUSION].reshape(2, 2)) | _ranking_shares(ranks)

    def _baseline(self) -> Scores:
        """Score the answer that is the same for every row."""
        task = self._decider.task
        sums = self._sums.sum(axis=0)
        if task == "regression":
            offset = sums[_LABEL] / sums[_WEIGHT]
            if self._prior is not None:
                offset = self._prior[0] - self._origin
            sums[_LOSS] = max(0, sums[_SQUARE] - 2 * offset * sums[_LABEL] + sums[_WEIGHT] * offset**2)
            sums[_ERROR] = self._baseline_error
            scores = _regression_scores(sums)
            if self._prior is None:  # The errors around a mean that is not known yet cannot be summed.
                del scores["mae"]
            return scores
        counts = self._class_weights
        classes = np.arange(len(counts))
        values = baseline_values(task, self._prior or list(counts / counts.sum()), len(counts))
        sums[_LOSS] = counts @ row_losses(task, values, classes)
        if task == "multiclass":
            sums[_ERROR] = counts.sum() - counts[values[0].argmax()]
            return self._scores(sums, self.ranks)
        threshold = self._decider.threshold
        is_flagged = values[0] >= (0.5 if threshold is None else threshold)
        sums[_CONFUSION] = np.outer(counts, [not is_flagged, is_flagged]).ravel()
        return self._scores(sums, counts[:, None])


def _log_odds_bins(probabilities: Array) -> Array:
    wide = probabilities.astype(np.float64)
    with np.errstate(divide="ignore"):
        odds = (np.log(wide) - np.log1p(-wide)).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    return np.asarray((odds / (np.abs(odds) + _FINE_LOG_ODDS) + 1) / 2 * (_BINS - 1), np.int64)


def _regression_scores(sums: Array) -> Scores:
    rows = sums[_WEIGHT]
    squared_error = max(0, sums[_LOSS])
    scores = {"rmse": float(squared_error / rows) ** 0.5, "mae": float(max(0, sums[_ERROR]) / rows)}
    spread = sums[_SQUARE] - sums[_LABEL] ** 2 / rows
    if spread > 0:
        scores["r2"] = float(1 - squared_error / spread)
    return scores


def _ranking_shares(ranks: Array) -> dict[str, Share]:
    negatives, positives = ranks[:, ::-1].astype(np.float64)  # From the highest probability down.
    if not (positives.any() and negatives.any()):
        return {}
    auc = (negatives * (positives.cumsum() - positives / 2)).sum() / (positives.sum() * negatives.sum())
    precision = positives.cumsum() / np.maximum((positives + negatives).cumsum(), np.finfo(float).tiny)
    auc_rows = _AUC_ROWS_PER_CASE * min(positives.sum(), negatives.sum())
    return {
        "auc": Share(auc * auc_rows, auc_rows),
        "average_precision": Share((positives * precision).sum(), positives.sum()),
    }
