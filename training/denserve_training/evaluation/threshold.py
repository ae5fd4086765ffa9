"""Counts a binary model's held-out rows by probability, and picks its threshold from those counts alone."""

from functools import cache
from typing import NamedTuple

import numpy as np

from denserve_serving.errors import InputError, plural
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import ProbabilityCounts
from denserve_training.evaluation.goals import miss_cost, share_of

DEFAULT = 0.5
_DECADES = 7
_MIN_ROWS_FOR_A_GOAL = 50
_CLEAR_STANDARD_ERRORS = 2


class Decisions(NamedTuple):
    """How a threshold sorts labelled rows."""

    true_positives: float
    false_positives: float
    false_negatives: float
    true_negatives: float

    @property
    def flagged(self) -> float:
        return self.true_positives + self.false_positives

    @property
    def positives(self) -> float:
        return self.true_positives + self.false_negatives

    @property
    def confusion(self) -> Array:
        """Label by prediction."""
        return np.array([[self.true_negatives, self.false_positives], [self.false_negatives, self.true_positives]])


def count_probabilities(probabilities: Array, labels: Array, weights: Array | None = None) -> ProbabilityCounts:
    # Compared in the probabilities' own type, as a threshold is.
    edges = _edges()
    bins = np.searchsorted(edges.astype(probabilities.dtype), probabilities, side="right") - 1
    filled, inverse = np.unique(bins, return_inverse=True)
    shares = np.ones(len(labels))
    if weights is not None and len(weights):
        shares = weights / weights.mean()
    positives = np.bincount(inverse, shares * labels)
    negatives = np.bincount(inverse, shares * (1 - labels))
    return ProbabilityCounts(edges=edges[filled].tolist(), positives=positives.tolist(), negatives=negatives.tolist())


def decisions_at(counts: ProbabilityCounts, threshold: float) -> Decisions:
    """Count the decisions at a threshold: exactly, if it has up to three digits."""
    first = int(np.searchsorted(counts.edges, threshold))
    return Decisions(
        true_positives=sum(counts.positives[first:]),
        false_positives=sum(counts.negatives[first:]),
        false_negatives=sum(counts.positives[:first]),
        true_negatives=sum(counts.negatives[:first]),
    )


def pick_threshold(wanted: float | str | None, counts: ProbabilityCounts) -> float:
    """Return a threshold. `wanted` is the threshold itself, or a goal. Raise InputError for one that cannot be met."""
    if wanted is None:
        return DEFAULT
    if not isinstance(wanted, str):
        return wanted
    # Entry i is for flagging the i + 1 highest bins.
    hits = np.cumsum(counts.positives[::-1])
    flagged = hits + np.cumsum(counts.negatives[::-1])
    if wanted.startswith("top"):
        best = _for_top(wanted, flagged)
    elif not sum(counts.positives):
        raise InputError(f"no threshold can be picked for {wanted}: the held-out rows have no positive case")
    elif wanted.startswith("cost"):
        return _for_cost(miss_cost(wanted), counts, hits, flagged)
    elif wanted == "f1":
        best = int((hits / (flagged + hits[-1])).argmax())
    elif wanted.startswith("recall"):
        best = int((hits / hits[-1] >= share_of(wanted)).argmax())
    else:
        best = _for_precision(wanted, hits, flagged)
    return _flagging(counts, best)


def about_goal(wanted: float | str | None, threshold: float, counts: ProbabilityCounts) -> list[str]:
    """Warn of a goal that rests on few rows, or of a threshold that flags nothing."""
    decisions = decisions_at(counts, threshold)
    if not isinstance(wanted, str):
        if decisions.flagged or not decisions.positives:
            return []
        return [f"At a threshold of {threshold:g} it flags no held-out row. `denserve threshold` sets one from a goal."]
    support = []
    if not wanted.startswith("recall") and decisions.flagged < _MIN_ROWS_FOR_A_GOAL:
        support.append(plural(round(decisions.flagged), "flagged row"))
    if not wanted.startswith("top") and decisions.positives < _MIN_ROWS_FOR_A_GOAL:
        support.append(plural(round(decisions.positives), "positive"))
    if not support:
        return []
    return [f"The goal {wanted} rests on too few rows ({' and '.join(support)}), so new rows may miss it widely."]


def _for_top(goal: str, flagged: Array) -> int:
    if not len(flagged):
        raise InputError(f"no threshold can be picked for {goal}: no row was held out")
    return int(np.abs(flagged - share_of(goal) * flagged[-1]).argmin())


def _for_precision(goal: str, hits: Array, flagged: Array) -> int:
    precision = hits / flagged
    is_enough = precision >= share_of(goal)
    if not is_enough.any():
        raise InputError(
            f"no threshold gives a precision of {share_of(goal):g} on held-out rows: the best is {precision.max():.3f}"
        )
    return int(np.where(is_enough, hits, -1).argmax())


def _for_cost(cost: float, counts: ProbabilityCounts, hits: Array, flagged: Array) -> float:
    """Return the threshold that is right for true probabilities, unless another costs clearly less on these rows."""
    calibrated = float(f"{1 / (1 + cost):.3g}")
    at_calibrated = decisions_at(counts, calibrated)
    best = int((cost * hits - (flagged - hits)).argmax())
    more_hits = hits[best] - at_calibrated.true_positives
    more_false_alarms = flagged[best] - hits[best] - at_calibrated.false_positives
    # Were the probabilities right, each row that changes side would add `cost` to the saving's variance.
    error = (cost * abs(more_hits + more_false_alarms)) ** 0.5
    if cost * more_hits - more_false_alarms > _CLEAR_STANDARD_ERRORS * error:
        return _flagging(counts, best)
    return calibrated


def _flagging(counts: ProbabilityCounts, index: int) -> float:
    """Return a threshold of few digits that flags the `index` + 1 highest bins, near the middle of those that do."""
    descending = [*counts.edges[::-1], 0.0]
    edges = _edges()
    possible = edges[(edges > descending[index + 1]) & (edges <= descending[index])].tolist() or [0.0]
    middle = (possible[0] + possible[-1]) / 2
    rounded = float(f"{middle:.2g}")
    if rounded in possible:
        return rounded
    return float(min(possible, key=lambda edge: abs(edge - middle)))


@cache
def _edges() -> Array:
    """Return every number that has three digits, or that lacks such a number of being 1."""
    small = [float(f"{digits}e-{places}") for places in range(3, _DECADES + 3) for digits in range(100, 1000)]
    near_one = [round(1 - value, 6) for value in small if 1e-4 <= value < 0.1]
    return np.unique([0.0, *small, *near_one, 0.99999, 0.999999, 1.0])
