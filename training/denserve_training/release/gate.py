"""Checks a version's losses, decisions and scores. Pure functions of figures: `judging` gathers them."""

import math
from typing import NamedTuple

import numpy as np

from denserve_serving.errors import plural, show
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Estimate, Label, Scores, Task, Training
from denserve_training.evaluation.intervals import is_clearly_positive, mean_of
from denserve_training.evaluation.losses import Losses
from denserve_training.evaluation.scores import loss_name
from denserve_training.release.verdict import Check

MIN_ROWS = 30
MIN_CLUSTERS = 8
# A version is worse when it loses by more than this many standard errors, beyond what another seed could cost.
_STANDARD_ERRORS = 2
_SEED_SHARE = 0.02
_SEED_BASELINE_SHARE = 0.005
_SAMPLE_ROWS = 8  # An unlucky draw of rows to learn from costs about as much as the baseline loses on this many.
# In a split by time, the last few days before a cutoff sway a network's answers for the whole period after it. That is
# one piece of luck, which no standard error over those rows can show. It gets this share of the champion's lead.
_FORECAST_SHARE = 0.15
# A class's recall has ended when it is under this share of what it was.
_ENDED_SHARE = 1 / 3
_ENDED_STANDARD_ERRORS = 3
_ENDED_BY_THRESHOLD_STANDARD_ERRORS = 1.5  # No luck is in a number that a person gave.
_LOWER_IS_BETTER = ("log_loss", "rmse", "mae")


def promised_skill(training: Training) -> Estimate:
    """Return the share of the baseline's loss that a version saved on its own held-out rows."""
    if training.skill is not None:
        return training.skill
    value = 0.0
    if training.baseline.get("log_loss"):
        value = 1 - training.scores["log_loss"] / training.baseline["log_loss"]
    elif training.baseline.get("rmse"):
        value = 1 - (training.scores["rmse"] / training.baseline["rmse"]) ** 2
    # Format 1 has no standard error. This is about the most that so many rows would give.
    return Estimate(value=value, error=2 * math.sqrt(abs(value) / max(1, training.held_out_rows)))


class Luck(NamedTuple):
    """What can set two equally good recipes apart, besides the rows that they are judged on."""

    champions: int = 1  # The best of several owes more to luck.
    learned_rows: float = math.inf
    is_forecast: bool = False


def against(name: str, champion: str, task: Task, new: Losses, old: Array, luck: Luck) -> Check:
    """Compare two versions' losses, row for row."""
    excess = mean_of(new.own - old, new.clusters)
    old_loss = float(old.mean())
    baseline_loss = float(new.baseline.mean())
    noise = (_SEED_BASELINE_SHARE + _SAMPLE_ROWS / luck.learned_rows) * baseline_loss
    if task == "regression":  # A near-perfect fit must not be allowed to get many times worse.
        noise = min(noise, old_loss / 2 + 1e-4 * baseline_loss)
    if luck.is_forecast:
        noise += _FORECAST_SHARE * max(0, baseline_loss - old_loss)
    allowed = (_STANDARD_ERRORS + math.log10(luck.champions)) * excess.error + _SEED_SHARE * old_loss + noise
    figures = {"loss": float(new.own.mean()), "other_loss": old_loss, "allowed": allowed, "rows": len(old)}
    passed = excess.value <= allowed
    return Check(
        name,
        passed,
        f"it is {'no worse' if passed else 'worse'} than {champion}: {loss_name(task)} {new.own.mean():.4g} against "
        f"{old_loss:.4g} on {plural(len(old), 'row')}, where {allowed:.2g} more is allowed for luck and seed",
        figures,
    )


def beats_baseline(task: Task, losses: Losses) -> Check:
    """Demand that a version beat the baseline by more than luck could."""
    if is_clearly_positive(losses.skill):
        return _baseline_check(task, losses, True, "beats")
    return _baseline_check(task, losses, False, "fails to beat")


def not_worse_than_baseline(task: Task, losses: Losses) -> Check:
    """Object only to a version that is clearly worse than the baseline. Few rows may be unable to show more."""
    if is_clearly_positive(losses.skill):
        return _baseline_check(task, losses, True, "beats")
    excess = mean_of(losses.own - losses.baseline, losses.clusters)
    allowed = _STANDARD_ERRORS * excess.error + _SEED_SHARE * losses.baseline.mean()
    if len(losses.own) >= MIN_ROWS and excess.value > allowed:
        return _baseline_check(task, losses, False, "is clearly worse than")
    return _baseline_check(task, losses, True, "is neither clearly better nor clearly worse than")


def _baseline_check(task: Task, losses: Losses, passed: bool, verb: str) -> Check:
    figures = {"loss": float(losses.own.mean()), "baseline": float(losses.baseline.mean())}
    return Check("baseline", passed, f"it {verb} the trivial baseline: {losses.describe(task)}", figures)


def keeps_recall(classes: list[Label], old: Array, new: Array, new_threshold: float | None) -> list[Check]:
    """Object where a class that used to be found hardly ever is now.

    `old` and `new` count the same rows, label by prediction. `new_threshold` is a number that was not in use before.
    """
    limit = _ENDED_STANDARD_ERRORS if new_threshold is None else _ENDED_BY_THRESHOLD_STANDARD_ERRORS
    for label, rows, before, after in zip(classes, old.sum(axis=1), old.diagonal(), new.diagonal(), strict=True):
        if after >= _ENDED_SHARE * before:
            continue
        error = math.sqrt((before + after) * (1 - (before + after) / (2 * rows)))
        if before - after > limit * error:
            text = f"it ends the recall of {show(label)}: {after / rows:.3g} against {before / rows:.3g} before"
            if new_threshold is not None:
                text += f", at a threshold of {new_threshold:g}. If that is meant, state a goal, such as top=1%"
            figures = {"recall": after / rows, "other_recall": before / rows, "rows": rows}
            return [Check("decisions", False, text, {name: float(value) for name, value in figures.items()})]
    return []


def count_decisions(labels: Array, picks: Array, classes: int) -> Array:
    """Count rows, label by prediction."""
    return np.bincount(labels.astype(np.int64) * classes + picks, minlength=classes**2).reshape(classes, classes)


def floors(wanted: Scores, scores: Scores) -> list[Check]:
    return [_floor(name, limit, scores.get(name)) for name, limit in wanted.items()]


def _floor(name: str, limit: float, score: float | None) -> Check:
    is_ceiling = name in _LOWER_IS_BETTER
    demand = f"the spec's floor asks for at {'most' if is_ceiling else 'least'} {limit:g}"
    if score is None:
        return Check("floor", False, f"{name} is undefined, and {demand}", {"floor": limit})
    passed = score <= limit if is_ceiling else score >= limit
    return Check("floor", passed, f"{name} is {score:.4g}, and {demand}", {"floor": limit, name: score})
