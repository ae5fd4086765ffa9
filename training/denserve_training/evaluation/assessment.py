"""Works out, from a version's answers for its held-out rows, its threshold and all that it promises."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from denserve_serving.errors import InputError
from denserve_serving.inference.decisions import Decider
from denserve_serving.inference.model import Model
from denserve_serving.store.manifest import Estimate, ProbabilityCounts
from denserve_training.data.dataset import Dataset
from denserve_training.evaluation import diagnostics
from denserve_training.evaluation.held_out import Answers
from denserve_training.evaluation.intervals import is_clearly_positive
from denserve_training.evaluation.losses import Losses
from denserve_training.evaluation.scores import prior_of, row_losses
from denserve_training.evaluation.tally import ScoreCard, Tally
from denserve_training.evaluation.threshold import DEFAULT, about_goal, count_probabilities, pick_threshold

# The network that is served is another fit than those that were judged, so its scores stray a little further.
REFIT_WIDENING = 1.2
_OVERFIT_ROWS = 20_000


@dataclass(frozen=True)
class Assessment:
    threshold: float | None
    counts: ProbabilityCounts | None = None
    card: ScoreCard = field(default_factory=ScoreCard)
    skill: Estimate | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def beats_baseline(self) -> bool:
        return self.skill is not None and is_clearly_positive(self.skill)


def assess(first: Model, data: Dataset, answers: Answers | None, wanted: float | str | None) -> Assessment:
    """Assess a version, whose `first` network is that of its first fold. `wanted` is its threshold, or a goal."""
    if answers is None:
        answers = Answers(np.empty(0, np.int64), np.empty(0, np.float32))
    labels = data.labels[answers.rows]
    weights = data.weights[answers.rows]
    threshold = None
    counts = None
    notes = []
    if data.task == "binary":
        counts = count_probabilities(answers.values, labels, weights)
        threshold = DEFAULT
        with suppress(InputError):  # The gate refuses a version whose goal cannot be met.
            threshold = pick_threshold(wanted, counts)
            notes = about_goal(wanted, threshold, counts)
    if not len(labels):
        return Assessment(threshold, counts)

    prior = held_out_prior(data)
    clusters = data.clusters(answers.rows)
    decider = Decider(first.manifest.model_copy(update={"threshold": threshold}), bounded=True)
    card = Tally(decider, prior).add(answers.values, labels, clusters=clusters, weights=weights).card(REFIT_WIDENING)
    losses = Losses.of(data.task, answers.values, labels, weights, prior, clusters)
    notes = diagnostics.about_losses(data.task, losses, _learned_loss(first, data)) + notes
    return Assessment(threshold, counts, card, losses.skill, notes)


def held_out_prior(data: Dataset) -> list[float]:
    """Return the baseline's answer for held-out rows. It knows no more of the future than their networks do."""
    is_known = np.ones(len(data.labels), bool)
    if data.times is not None and data.rule.time is not None:
        is_known = ~(data.times > data.rule.time.cutoff)
    return prior_of(data.task, data.labels[is_known], len(data.classes or ()), data.weights[is_known])


def _learned_loss(first: Model, data: Dataset) -> float:
    rows = data.folds[0].learning[:_OVERFIT_ROWS]
    losses = row_losses(data.task, first.predict(data.rows[rows]).values, data.labels[rows])
    return float(np.average(losses, weights=data.weights[rows]))
