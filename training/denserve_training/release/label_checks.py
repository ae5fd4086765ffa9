"""Names what has happened to tonight's labels, from how the live version fares on them against what it promised."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from denserve_serving.errors import show, show_all
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Estimate, Training
from denserve_training.data.binned import bin_column, centred_targets, explained_share
from denserve_training.data.clocks import SERVED
from denserve_training.data.dataset import Dataset
from denserve_training.data.holdout import has_same_clock, has_same_id
from denserve_training.evaluation.assessment import held_out_prior
from denserve_training.evaluation.held_out import Answers
from denserve_training.evaluation.intervals import is_clearly_positive, mean_of
from denserve_training.evaluation.losses import Losses
from denserve_training.evaluation.scores import prior_of
from denserve_training.release.feature_checks import Records
from denserve_training.release.gate import MIN_ROWS, promised_skill

Cause = Literal["inverted", "shuffled", "changed", "share"]

_STANDARD_ERRORS = 2.5
# Shares of the skill that the live version promised.
_LOST_SHARE = 0.1
_WEAKENED_SHARE = 0.5
_FLIPPED_SHARE = 0.7
_MIN_FALL = 0.08  # A heavy tail moves a small skill by more than its standard error shows.
# A class's share has shifted when it is under this much of what it was, or what it was is under this much of it.
_SHARE_RATIO = 0.7
_LATEST_SHARE_RATIO = 0.6
_SHARE_STANDARD_ERRORS = 2.3
_RISE_STANDARD_ERRORS = 0.7
_MIN_SIGNAL = 0.01
_MAX_SIGNAL_ROWS = 20_000


@dataclass(frozen=True)
class ShareShift:
    label: int
    before: float
    after: float
    text: str

    def is_borne_out_by(self, labels: Array, weights: Array) -> bool:
        """Whether the class's share of these labels is nearer to tonight's than to what it was."""
        share = float(np.average(labels == self.label, weights=weights))
        return (share < math.sqrt(self.before * self.after)) == (self.after < self.before)


@dataclass(frozen=True)
class Finding:
    cause: Cause
    text: str
    figures: dict[str, float]
    shift: ShareShift | None = None


def diagnose(records: Records, data: Dataset, live: Answers | None) -> Finding | None:
    """Return the likeliest cause, if the labels are amiss. `live` has the live version's answers."""
    shift = _share_shift(records, data)
    if live is not None and len(live.rows) >= MIN_ROWS:
        finding = _inversion(records, data, live) or _lost_relation(records, data, live, shift)
        if finding is not None:
            return finding
    if shift is None:
        return None
    return Finding("share", shift.text, {"share": shift.after, "live_share": shift.before}, shift)


def _inversion(records: Records, data: Dataset, live: Answers) -> Finding | None:
    """Find labels that the live version, flipped, predicts about as well as it promised."""
    labels = data.labels[live.rows]
    prior = held_out_prior(data)
    what = "inverted"
    if data.task == "regression":
        flipped = prior[0] - (live.values - records.before.prior[0])
    elif data.task == "binary":
        flipped = 1 - live.values
    else:
        sources = _likeliest_sources(live.values, labels)
        flipped = live.values[:, sources]
        swapped = [label for index, label in enumerate(data.classes or ()) if sources[index] != index]
        what = f"swapped among {show_all(swapped, 6)}"
    as_it_is = _losses(data, live.rows, live.values, prior)
    turned = _losses(data, live.rows, flipped, prior)
    promised = promised_skill(records.before)
    skill = turned.skill
    gain = mean_of(as_it_is.own - turned.own, turned.clusters)
    is_as_promised = skill.value >= _FLIPPED_SHARE * promised.value or not _is_clearly_below(skill, promised)
    if not (gain.value > _STANDARD_ERRORS * gain.error and skill.value > 0 and is_as_promised):
        return None
    text = (
        f"the labels look {what}: the live version has {as_it_is.describe(data.task)} for the baseline, but "
        f"{turned.own.mean():.4g} once its answers are flipped to match. See how the export writes the target"
    )
    return Finding("inverted", text, {"live_loss": float(as_it_is.own.mean()), "flipped": float(turned.own.mean())})


def _likeliest_sources(probabilities: Array, labels: Array) -> Array:
    """Return, for each class, the one that the model takes its rows for; or itself, unless that is a permutation."""
    own = np.arange(probabilities.shape[1])
    sums = np.zeros((len(own), len(own)))
    np.add.at(sums, labels.astype(np.int64), probabilities)
    lift = sums / np.maximum(sums.sum(axis=0), 1e-12)
    sources = np.where(sums.any(axis=1), lift.argmax(axis=1), own)
    is_permuted = np.bincount(sources, minlength=len(own)) == 1
    return np.where(is_permuted & is_permuted[sources], sources, own)


def _lost_relation(records: Records, data: Dataset, live: Answers, shift: ShareShift | None) -> Finding | None:
    """Find labels on which the live version falls far short of its promise, beyond what a shift in share explains."""
    if not _is_same_split(records.before, records.after):  # Its promise was about other rows.
        return None
    values = live.values
    prior = held_out_prior(data)
    if shift is not None:
        prior = prior_of(data.task, data.labels[live.rows], len(prior), data.weights[live.rows])
        values = _for_other_shares(values, records.before.prior, prior)
    losses = _losses(data, live.rows, values, prior)
    skill = losses.skill
    promised = promised_skill(records.before)
    new = promised_skill(records.after)
    # Less its error, since a promise that was lucky stays live, and would refuse one night after another.
    is_weakened = max(skill.value, new.value) < _WEAKENED_SHARE * (promised.value - promised.error)
    is_lost = skill.value < _LOST_SHARE * promised.value or is_weakened
    if shift is not None:  # Labels that come late weaken any model.
        is_lost = skill.value < 0
    if promised.value <= 0 or not is_lost or not _is_clearly_below(skill, promised):
        return None
    is_clearly_negative = skill.value + _STANDARD_ERRORS * skill.error < 0
    if promised.value - skill.value < _MIN_FALL and not is_clearly_negative:
        return None

    figures = {"live_loss": float(losses.own.mean()), "baseline": float(losses.baseline.mean())}
    fact = f"the live version no longer beats the baseline, with {losses.describe(data.task)}"
    if skill.value > 0:
        fact = f"the live version saves {skill.value:.0%} of the baseline's loss, and promised {promised.value:.0%}"
    if shift is not None:
        fact += f", and {shift.text}"
    if is_clearly_positive(new) or _has_signal_lately(data):
        return Finding("changed", f"{fact}. Either the world changed or the export broke", figures, shift)
    if shift is not None:  # Shuffling keeps the shares.
        return None
    text = (
        f"{fact}, and the new one fails to beat the trivial baseline too. "
        "The labels look shuffled: see whether the export joins them to the wrong rows"
    )
    return Finding("shuffled", text, figures)


def _has_signal_lately(data: Dataset) -> bool:
    """Whether any feature predicts the latest rows' labels, which a network that learned before them cannot show."""
    if data.rule.time is None:
        return False
    rows = data.held_out[:_MAX_SIGNAL_ROWS]
    targets = centred_targets(data.labels[rows], data.classes is not None)
    halves = np.arange(len(rows)) % 2 == 0
    for feature, values in zip(data.features, data.rows[rows].T, strict=True):
        bins = bin_column(values, feature.kind == "category", max_bins=5)
        if explained_share(bins, targets, halves) > _MIN_SIGNAL + 5 / len(rows):
            return True
    return False


def _share_shift(records: Records, data: Dataset) -> ShareShift | None:
    """Find a class whose share has fallen or risen far: in all the rows or, where time matters, in the latest."""
    before = records.before
    after = records.after
    if data.classes is None or before.spec.get("weight") != after.spec.get("weight"):
        return None
    # The more classes are tried, the further luck takes one of them.
    limit = _SHARE_STANDARD_ERRORS + math.log10(max(1, len(data.classes) - 1))
    rows = _independent_rows(data)
    shift = None
    for label in reversed(range(len(data.classes))):
        shares = before.prior[label], after.prior[label]
        if _have_shifted(*shares, before.rows * rows / after.rows, rows, _SHARE_RATIO, limit):
            shift = _describe_shift(data, label, *shares, "the rows")
            break
    if shift is not None or data.rule.time is None or not has_same_clock(before.holdout, after.holdout):
        return shift
    if before.held_out_positives is None or after.held_out_positives is None:
        return None
    shares = before.held_out_positives / before.held_out_rows, after.held_out_positives / after.held_out_rows
    if _have_shifted(*shares, before.held_out_rows, after.held_out_rows, _LATEST_SHARE_RATIO, limit):
        return _describe_shift(data, 1, *shares, "the latest rows")
    return None


def _independent_rows(data: Dataset) -> float:
    """Return how many independent rows would pin down the commonest class's share as well as these do."""
    is_commonest = data.labels == np.bincount(data.labels.astype(np.int64)).argmax()
    share = float(np.average(is_commonest, weights=data.weights))
    error = mean_of(data.weights * (is_commonest - share), data.groups).error
    return min(len(data.labels), share * (1 - share) / max(error**2, 1e-30))


def _have_shifted(before: float, after: float, rows_before: float, rows_after: float, ratio: float, z: float) -> bool:
    if min(before, after) >= ratio * max(before, after):
        return False
    pooled = (before * rows_before + after * rows_after) / (rows_before + rows_after)
    if (after > before) == (before < 0.5):  # Late labels make a rare class rarer, so the other way needs more proof.
        z += _RISE_STANDARD_ERRORS
    return abs(after - before) > z * math.sqrt(pooled * (1 - pooled) * (1 / rows_before + 1 / rows_after))


def _describe_shift(data: Dataset, label: int, before: float, after: float, where: str) -> ShareShift:
    name = f"class {show((data.classes or [])[label])}"
    if data.task == "binary" and label == 1:
        name = f"positives ({show((data.classes or [])[label])})"
    verb = "fell" if after < before else "rose"
    text = f"the share of {name} in {where} {verb} from {before:.1%} to {after:.1%}"
    if after < before:
        text += ", as it does when labels come late"
    return ShareShift(label, before, after, text)


def _for_other_shares(probabilities: Array, before: list[float], after: list[float]) -> Array:
    """Move probabilities to what they would be if only the classes' shares had changed."""
    if probabilities.ndim == 1:
        return _for_other_shares(np.column_stack([1 - probabilities, probabilities]), before, after)[:, 1]
    weighted = (probabilities.astype(np.float64) + 1e-12) * after / np.maximum(before, 1e-12)
    return np.asarray(weighted / weighted.sum(axis=1, keepdims=True))


def _losses(data: Dataset, rows: Array, values: Array, prior: list[float]) -> Losses:
    return Losses.of(data.task, values, data.labels[rows], data.weights[rows], prior, data.clusters(rows))


def _is_same_split(one: Training, other: Training) -> bool:
    if one.spec.get("weight") != other.spec.get("weight"):
        return False
    times = [training.holdout.time for training in (one, other)]
    if any(time is not None and time.column == SERVED for time in times):  # Every promise is about served rows.
        return True
    return has_same_id(one.holdout, other.holdout) and has_same_clock(one.holdout, other.holdout)


def _is_clearly_below(one: Estimate, other: Estimate) -> bool:
    return other.value - one.value > _STANDARD_ERRORS * math.hypot(one.error, other.error)
