"""The labelled rows on which the gate compares versions: held-out rows, or a test table."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from denserve_serving.errors import InputError, plural, show_all
from denserve_serving.inference.model import Model
from denserve_serving.runtime.session import Array
from denserve_serving.store.layout import Store
from denserve_serving.store.manifest import Scores
from denserve_training.data import holdout
from denserve_training.data.dataset import Dataset
from denserve_training.data.table import Table
from denserve_training.data.wild_labels import describe_wild, find_wild
from denserve_training.evaluation.assessment import held_out_prior
from denserve_training.evaluation.held_out import Answers, is_fair, unseen_answers
from denserve_training.evaluation.model_file import ModelFile
from denserve_training.evaluation.scores import prior_of
from denserve_training.tables.options import FileOptions
from denserve_training.tables.reader import TableSource, describe_source


@dataclass(frozen=True)
class TrainingRows:
    """A new version's table, and its answers for the rows that it held out."""

    table: Table
    data: Dataset
    answers: Answers | None


@dataclass(frozen=True)
class TestTable:
    source: TableSource
    options: FileOptions = field(default_factory=FileOptions)
    target: str | None = None
    missing: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class EvaluationData:
    """What a version can be judged on. One that was imported has no training rows."""

    training: TrainingRows | None = None
    test: TestTable | None = None
    floors: Scores = field(default_factory=dict)


class LabelledRows(NamedTuple):
    rows: Array
    labels: Array
    weights: Array
    notes: list[str]


class HeldOutSet:
    """Rows of the new version's own table."""

    def __init__(self, store: Store, training: TrainingRows) -> None:
        self._store = store
        self._training = training
        self.labels = training.data.labels
        self.weights = training.data.weights
        self.prior = held_out_prior(training.data)
        self.new = training.answers
        self.is_forecast = training.data.rule.time is not None
        self.notes: list[str] = []
        self.left_out = ""

    def clusters(self, rows: Array) -> Array:
        return self._training.data.clusters(rows)

    def answers(self, champion: Model) -> Answers | None:
        """Return a champion's answers for the rows that are as new to it as they are to the new version."""
        if not is_fair(champion, self._training.data):
            return None
        return unseen_answers(self._store, champion, self._training.table, self._training.data)


class TestSet:
    """Rows of a test table. They are taken to be new to every version, unless the training table has them too."""

    def __init__(self, store: Store, test: TestTable, training: TrainingRows | None, new: Model) -> None:
        self._store = store
        self._test = test
        self._training = training
        self._new_model = new
        self._read = read_labelled(test, new, new)
        self.labels = self._read.labels
        self.weights = self._read.weights
        self.is_forecast = False
        self.notes = list(self._read.notes)  # What was skipped or assumed in the file.
        classes = new.manifest.classes
        is_unknown = (self.labels < 0) & (classes is not None)
        self._is_kept = ~np.isnan(self.labels) & ~is_unknown & (self.weights > 0)
        keeps_wild = training is not None and training.table.spec.keep_wild_labels
        if classes is None and not keeps_wild and len(wild := find_wild(self.labels)):
            self._is_kept[wild] = False
            self.notes.append(f"Left out {describe_wild(self.labels, wild)}.")
        self._copies = _hash_encoded(self._read.rows)
        self._in_training = self._find_in_training()
        self.new = self._answers(new, self._read.rows, training.answers if training else None)

        self.prior = [0.0]
        if new.manifest.training is not None:
            self.prior = new.manifest.training.prior
        elif len(kept := np.flatnonzero(self._is_kept)):
            self.prior = prior_of(new.manifest.task, self.labels[kept], len(classes or ()), self.weights[kept])
        parts = []
        if unknown := int(is_unknown.sum()):
            parts.append(f"{plural(unknown, 'row')} whose label is not one of {show_all(classes or ())}")
        if learned := int(self._is_kept.sum()) - (len(self.new.rows) if self.new else 0):
            parts.append(f"{plural(learned, 'row')} that it learned from")
        self.left_out = f", leaving out {' and '.join(parts)}" if parts else ""  # The end of a sentence.

    def clusters(self, rows: Array) -> Array:
        return self._copies[rows]

    def answers(self, champion: Model) -> Answers | None:
        unseen = None
        if self._training is not None and (self._in_training >= 0).any():
            unseen = unseen_answers(self._store, champion, self._training.table, self._training.data)
        return self._answers(champion, read_labelled(self._test, champion, self._new_model).rows, unseen)

    def _answers(self, model: Model, rows: Array, unseen: Answers | None) -> Answers | None:
        """Answer each row that is kept. One that a trained version has met takes its `unseen` answer, or gets none."""
        is_met = (self._in_training >= 0) & (model.manifest.training is not None)
        parts = []
        if len(fresh := np.flatnonzero(self._is_kept & ~is_met)):
            parts.append(Answers.of(fresh, model.predict(rows[fresh])))
        if unseen is not None and len(met := np.flatnonzero(self._is_kept & np.isin(self._in_training, unseen.rows))):
            parts.append(replace(unseen.at(self._in_training[met]), rows=met))
        return Answers.join(parts)

    def _find_in_training(self) -> Array:
        """Return each row's index in the training rows, or -1. Rows whose copies are split there do not count."""
        found = np.full(len(self.labels), -1)
        if self._training is None:
            return found
        data = self._training.data
        whole = np.flatnonzero(data.groups == data.keys.features)
        if data.rule.rule == holdout.BY_ID:
            whole = np.arange(len(data.rows))
        hashes, first = np.unique(_hash_encoded(data.rows)[whole], return_index=True)
        is_met = np.isin(self._copies, hashes)
        found[is_met] = whole[first[np.searchsorted(hashes, self._copies[is_met])]]
        return found


EvaluationSet = HeldOutSet | TestSet


def open_set(store: Store, evaluation: EvaluationData, new: Model) -> EvaluationSet:
    if evaluation.test is not None:
        return TestSet(store, evaluation.test, evaluation.training, new)
    if evaluation.training is None:
        raise InputError("the gate needs labelled rows: give them with --test FILE")
    return HeldOutSet(store, evaluation.training)


def read_labelled(test: TestTable, model: Model, newest: Model) -> LabelledRows:
    """Read a test table in a model's encoding, spelt as the `newest` version's training file was."""
    file = ModelFile(test.source, test.options, model, test.target, test.missing, newest)
    rows = []
    labels = []
    weights = []
    for batch in file.batches():
        if batch.labels is not None:
            rows.append(batch.rows)
            labels.append(batch.labels)
            weights.append(batch.weights)
    if not rows:
        raise InputError(f"{describe_source(test.source)} has no labelled rows: name its labels with --target")
    return LabelledRows(np.concatenate(rows), np.concatenate(labels), np.concatenate(weights), file.notes)


def _hash_encoded(rows: Array) -> Array:
    """Give each row a number that its copies share. Rows that hold text each count alone."""
    if rows.dtype == object:
        return np.arange(len(rows))
    return holdout.hash_rows((str(index), np.ascontiguousarray(column)) for index, column in enumerate(rows.T))
