"""Answers a reader's first questions: is it good, what drives it, where does it fail, which threshold."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from denserve_serving.errors import InputError, show
from denserve_serving.inference.model import Model
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Manifest, ProbabilityCounts, Scores, Training
from denserve_training.evaluation.diagnostics import GIVEAWAY_STRENGTH
from denserve_training.evaluation.scores import decision_shares, scores_of
from denserve_training.evaluation.threshold import decisions_at, pick_threshold
from denserve_training.report import slices
from denserve_training.report.importance import HeldOutRows, Importance

# The least share of the baseline's loss that is saved, for each verdict.
_GRADES = [
    (0.5, "Yes. It is far better than guessing."),
    (0.15, "Yes. It is clearly better than guessing."),
    (0.04, "Somewhat. It is better than guessing, but much is left to chance."),
    (0.0, "Barely. It is only a little better than guessing."),
]
_MAX_DRIVERS = 5
_MIN_DRIVER_SHARE = 0.03
_MAX_SLICED_FEATURES = 30
_GOALS = {
    "0.5": "A miss and a false alarm cost the same",
    "f1": "You want to balance finding them with being right",
    "cost=9:1": "A miss costs nine times what a false alarm does",
    "recall=0.9": "You must find nine in ten",
    "precision=0.9": "Nine in ten of those flagged must be right",
    "top=10%": "You can act on only a tenth of the rows",
}
_CLEARLY_LOWER_F1 = 0.8


class Grade(NamedTuple):
    is_good: bool
    verdict: str


class Driver(NamedTuple):
    feature: str
    share: float  # Of all the features' importance.
    extremes: tuple[slices.Slice, slices.Slice] | None


class Choice(NamedTuple):
    case: str
    goal: str
    threshold: float
    scores: Scores


@dataclass(frozen=True)
class Summary:
    drivers: list[Driver]
    weak_spots: list[slices.Slice]
    mistakes: str
    choices: list[Choice]
    advised: Choice | None  # None where the threshold in use will do.


def grade(manifest: Manifest, training: Training) -> Grade:
    if training.skill is None:
        return Grade(False, "Nobody knows. No rows were held out to judge it on.")
    if not training.beats_baseline:
        return Grade(False, "No. On rows that it has not seen, it is not shown to do better than guessing.")
    strengths = training.strengths or []
    if len(strengths) > 1 and max(strengths) > GIVEAWAY_STRENGTH:
        name = show(manifest.features[int(np.argmax(strengths))].name)
        return Grade(False, f"Perhaps too good. {name} alone gives the answer away: check that it is known in time.")
    skill = training.skill.value
    return Grade(skill >= _GRADES[-2][0], next(verdict for least, verdict in _GRADES if skill >= least))


def summarise(model: Model, held_out: HeldOutRows, clusters: Array, importance: Importance) -> Summary:
    manifest = model.manifest
    rows, labels, values, _ = held_out
    places = {feature.name: at for at, feature in enumerate(manifest.features)}
    total = sum(max(0, rise.amount) for rise in importance.rises)
    drivers = []
    for name, amount in importance.rises[:_MAX_DRIVERS]:
        if amount > _MIN_DRIVER_SHARE * total:
            at = places[name]
            extremes = slices.extremes(manifest.features[at], rows[:, at], values) if values.ndim == 1 else None
            drivers.append(Driver(name, amount / total, extremes))

    if manifest.classes is None:
        errors = np.abs(values - labels)
        mistakes = f"One answer in ten is off by more than {float(f'{np.quantile(errors, 0.9):.2g}'):,.12g}."
    else:
        picks = model.decider.picks(values)
        errors = (picks != labels).astype(np.float64)
        mistakes = _commonest_mistake(manifest, labels, picks)
    sliced = [places[rise.feature] for rise in importance.rises[:_MAX_SLICED_FEATURES]]
    weak_spots = slices.weak_spots([manifest.features[at] for at in sliced], rows[:, sliced], errors, clusters)

    training = manifest.training
    if training is None or training.counts is None:
        return Summary(drivers, weak_spots, mistakes, [], None)
    choices = _choices(training.counts)
    balanced = choices.get("f1")
    is_poor = balanced and training.scores.get("f1", 0) < _CLEARLY_LOWER_F1 * balanced.scores["f1"]
    advised = balanced if is_poor and "threshold" not in training.spec else None
    return Summary(drivers, weak_spots, mistakes, list(choices.values()), advised)


def _commonest_mistake(manifest: Manifest, labels: Array, picks: Array) -> str:
    is_wrong = picks != labels
    if not is_wrong.any():
        return "It gets every one of these rows right."
    pairs, counts = np.unique(np.column_stack([labels, picks])[is_wrong].astype(np.int64), axis=0, return_counts=True)
    truth, pick = (show((manifest.classes or [])[index]) for index in pairs[counts.argmax()])
    return (
        f"It gets {is_wrong.sum():,} of {len(labels):,} rows wrong. "
        f"Most often, {counts.max():,} times, it answers {pick} where the truth is {truth}."
    )


def _choices(counts: ProbabilityCounts) -> dict[str, Choice]:
    choices = {}
    for goal, case in _GOALS.items():
        with suppress(InputError):  # No threshold meets it.
            threshold = pick_threshold(float(goal) if goal[0].isdigit() else goal, counts)
            scores = scores_of(decision_shares(decisions_at(counts, threshold).confusion))
            choices[goal] = Choice(case, goal, threshold, scores)
    return choices
