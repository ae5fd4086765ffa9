"""Compares a new version with the champions and the baseline, on rows that none of them learned from.

A champion is a version that the new one must not be worse than: the live one, and the best of those before it.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from denserve_serving.errors import DenserveError
from denserve_serving.inference.model import Model
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Scores
from denserve_training.evaluation.held_out import Answers
from denserve_training.evaluation.intervals import is_clearly_positive, mean_of
from denserve_training.evaluation.losses import Losses
from denserve_training.evaluation.tally import Tally
from denserve_training.release import gate
from denserve_training.release.verdict import Check

_BESIDE_THE_FIT = {"seed", "threshold", "floors"}


class JudgedRows(Protocol):
    """Labelled rows: held out, from a test table, or served."""

    labels: Array
    weights: Array
    prior: list[float]
    is_forecast: bool
    notes: list[str]

    def clusters(self, rows: Array) -> Array: ...

    def answers(self, champion: Model) -> Answers | None:
        """Return a version's answers for those of the rows that it never learned from."""


@dataclass(frozen=True)
class Pairing:
    """A champion's answers and the new version's, for the rows that are fair to both."""

    champion: Model
    theirs: Answers
    ours: Answers


@dataclass(frozen=True)
class Comparison:
    rows: JudgedRows
    new: Model
    answers: Answers  # The new version's.

    def losses(self, answers: Answers) -> Losses:
        rows = self.rows
        at = answers.rows
        task = self.new.manifest.task
        return Losses.of(task, answers.values, rows.labels[at], rows.weights[at], rows.prior, rows.clusters(at))

    def scores(self) -> Scores:
        answers = self.answers
        labels = self.rows.labels[answers.rows]
        weights = self.rows.weights[answers.rows]
        return Tally(self.new.decider).add(answers.values, labels, answers.graph_picks, weights=weights).scores()

    def pair_with(self, champion: Model) -> Pairing | None:
        """Return None if too few rows are fair to both."""
        theirs = self.rows.answers(champion)
        if theirs is None:
            return None
        common = np.intersect1d(theirs.rows, self.answers.rows, assume_unique=True)
        if len(common) < gate.MIN_ROWS:
            return None
        return Pairing(champion, theirs.at(common), self.answers.at(common))

    def against_champions(self, live: Pairing, earlier: list[Model]) -> tuple[list[Check], int]:
        """Check the new version against the live one and the best earlier one, and return the best version of all."""
        pairings = [live]
        for champion in earlier:
            try:
                pairing = self.pair_with(champion)
            except DenserveError:  # It cannot answer today's rows, so it is not the best.
                continue
            if pairing is not None:
                pairings.append(pairing)
        best = min(pairings, key=self._lead)
        checks = [self._against("live", f"the live version {live.champion.version}", live, tried=1)]
        if best is not live:
            which = f"the best earlier version, {best.champion.version}"
            checks.append(self._against("best", which, best, tried=len(pairings)))
        if self._lead(best) > 0:
            return checks, self.new.version
        return checks, best.champion.version

    def why_no_gain(self, live: Pairing) -> str | None:
        """Object, short of a refusal, to a version that learned from far fewer rows and is not clearly better."""
        ours, theirs = (model.manifest.training for model in (self.new, live.champion))
        if ours is None or theirs is None or ours.rows >= theirs.rows / 2:
            return None
        losses = self.losses(live.ours)
        if is_clearly_positive(mean_of(self.losses(live.theirs).own - losses.own, losses.clusters)):
            return None
        return f"it is not clearly better, and learned from {ours.rows:,} rows to the live version's {theirs.rows:,}"

    def decisions(self, live: Model, pairing: Pairing | None) -> list[Check]:
        """Check that no class's recall ends. With no `pairing`, only a change of threshold can be checked."""
        manifest = self.new.manifest
        if manifest.classes is None or has_goal(self.new):
            return []
        new_threshold = None
        if manifest.threshold != live.manifest.threshold:
            new_threshold = manifest.threshold
        if pairing is not None:
            ours = pairing.ours
            before = live.decider.picks(pairing.theirs.values, None, pairing.theirs.graph_picks)
        elif new_threshold is not None:
            ours = self.answers
            before = self.new.decider.picks(ours.values, live.manifest.threshold)
        else:
            return []
        after = self.new.decider.picks(ours.values, None, ours.graph_picks)
        return gate.keeps_recall(manifest.classes, self._count(ours, before), self._count(ours, after), new_threshold)

    def _count(self, answers: Answers, picks: Array) -> Array:
        return gate.count_decisions(self.rows.labels[answers.rows], picks, len(self.new.manifest.classes or ()))

    def _against(self, name: str, champion: str, pairing: Pairing, tried: int) -> Check:
        # A new spec must show that it is no worse than the live one's, whatever the luck of a cutoff.
        is_forecast = self.rows.is_forecast and (name == "best" or _fits_alike(self.new, pairing.champion))
        training = self.new.manifest.training
        luck = gate.Luck(tried, training.rows if training else math.inf, is_forecast)
        old = self.losses(pairing.theirs).own
        return gate.against(name, champion, self.new.manifest.task, self.losses(pairing.ours), old, luck)

    def _lead(self, pairing: Pairing) -> float:
        """Return how much lower the new version's loss is. Champions have different rows, so only this compares."""
        return float(self.losses(pairing.theirs).own.mean() - self.losses(pairing.ours).own.mean())


def _fits_alike(one: Model, other: Model) -> bool:
    specs = [model.manifest.training.spec if model.manifest.training else {} for model in (one, other)]
    return all(specs[0].get(key) == specs[1].get(key) for key in {*specs[0], *specs[1]} - _BESIDE_THE_FIT)


def has_goal(model: Model) -> bool:
    training = model.manifest.training
    return training is not None and isinstance(training.spec.get("threshold"), str)
