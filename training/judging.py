"""Runs a new version and its rivals on the same rows, through the serving code, and asks the gate."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from app.errors import DenserveError, InputError, plural
from app.inference.model import Model
from app.inference.session import Array
from app.store.compatibility import changes
from app.store.deployment import Deployment
from app.store.layout import Store
from app.store.manifest import Scores
from training import gate, holdout
from training.dataset import Dataset, encode_table
from training.gate import Check, Verdict
from training.model_file import ModelFile
from training.rollouts import first_loadable
from training.scores import Tally, baseline_values, prior_of, row_losses
from training.table import Table
from training.tables.options import FileOptions

_MOST_RIVALS = 10


@dataclass(frozen=True)
class Evidence:
    """What a version can be judged on: the rows that its training held out, or a labelled file."""

    table: Table | None = None
    data: Dataset | None = None
    test: Path | None = None
    options: FileOptions = field(default_factory=FileOptions)
    target: str | None = None
    missing: list[str] = field(default_factory=list)
    floors: Scores = field(default_factory=dict)


class Exam:
    """The rows of one comparison, which each version gets in its own encoding."""

    def __init__(self, evidence: Evidence, new: Model) -> None:
        self._evidence, self._new, data = evidence, new, evidence.data
        if evidence.test is None and data is not None:
            self.labels, self.groups = data.labels[data.holdout], data.groups[data.holdout]
            return
        rows, labels = self._read(new)
        self._kept = ~np.isnan(labels) & ((labels >= 0) | (new.manifest.classes is None))
        groups = _hashes(rows) if rows.dtype != object else np.arange(len(rows))
        if data is not None and data.rule.rule != holdout.BY_COPY:
            self._kept &= ~np.isin(groups, _hashes(data.rows[data.learning]))
        self.labels, self.groups = labels[self._kept], groups[self._kept]

    def is_fair_to(self, rival: Model) -> bool:
        """Whether `rival` is known not to have learned from these rows. For a test file, that is the user's word."""
        training, data = rival.manifest.training, self._evidence.data
        return self._evidence.test is not None or bool(training and data and training.holdout == data.rule)

    def values(self, model: Model) -> Array:
        table, data = self._evidence.table, self._evidence.data
        if self._evidence.test is None and table is not None and data is not None:
            return model.predict(encode_table(table, model.manifest.features, data.order[data.holdout])).values
        return model.predict(self._read(model)[0][self._kept]).values

    def losses(self, model: Model) -> Array:
        return row_losses(self._new.manifest.task, self.values(model), self.labels)

    def _read(self, model: Model) -> tuple[Array, Array]:
        evidence = self._evidence
        if evidence.test is None:
            raise InputError("the gate needs labelled rows: give them with --test FILE")
        source = ModelFile(evidence.test, evidence.options, model, evidence.target, evidence.missing, self._new)
        batches = [(batch.rows, batch.labels) for batch in source.batches() if batch.labels is not None]
        if not batches:
            raise InputError(f"{evidence.test} has no labelled rows: name its labels with --target")
        return np.concatenate([rows for rows, _ in batches]), np.concatenate([labels for _, labels in batches])


def judge(store: Store, deployment: Deployment, new: Model, evidence: Evidence) -> Verdict:
    """`new.version` is the number that it has, or will have."""
    training = new.manifest.training
    if deployment.live is None:
        floors = gate.floors(evidence.floors, training.scores if training else {})
        return Verdict([Check("first", True, "it is the first live version"), *floors], new.version)
    live = first_loadable(store, new.name, deployment.candidates)
    if live is None:
        return _refusal("live", f"the live version {deployment.live} does not load, so nothing can be compared")
    if differences := changes(live.manifest, new.manifest):
        return _refusal("callers", f"it changes what callers rely on: {'; '.join(differences)}")
    checks = gate.data_changes(live.manifest, new.manifest)
    exam = Exam(evidence, new)
    if not exam.is_fair_to(live):
        why = "held its rows out by another rule" if live.manifest.training else "was not trained here"
        text = f"the live version {why}, so it may have learned from these rows: give new ones with --test FILE"
        return Verdict([*checks, Check("rows", False, text)])
    distinct = len(np.unique(exam.groups))
    if distinct < gate.LEAST_ROWS and not (len(exam.labels) >= gate.LEAST_ROWS and evidence.test):
        text = f"too few rows to judge: {plural(distinct, 'distinct row')} held out, and {gate.LEAST_ROWS} are needed"
        return Verdict([*checks, Check("rows", False, f"{text}. Give more with --test FILE", {"rows": distinct})])
    try:
        compared = _compare(store, deployment, new, live, exam, evidence)
    except InputError as error:
        return Verdict([*checks, Check("scores", False, f"the versions cannot both be scored: {error}")])
    return Verdict([*compared.checks, *checks], compared.best)


def _compare(store: Store, deployment: Deployment, new: Model, live: Model, exam: Exam, evidence: Evidence) -> Verdict:
    task, training, values = new.manifest.task, new.manifest.training, exam.values(new)
    if task == "regression" and (values.ndim > 1 or values.dtype.kind == "O"):
        raise InputError("a model with text or several values a row has no loss")
    prior = training.prior if training else prior_of(task, exam.labels, len(new.manifest.classes or ()))
    trivial = row_losses(task, baseline_values(task, prior, len(exam.labels)), exam.labels)
    ours, losses = row_losses(task, values, exam.labels), {live.version: exam.losses(live)}
    if not np.isfinite([ours.mean(), trivial.mean()]).all():
        return _refusal("scores", "its score is NaN or infinite")
    earlier = [version for version in _contenders(deployment) if version not in (live.version, new.version)]
    for rival in filter(None, (first_loadable(store, new.name, [version]) for version in earlier)):
        if not changes(rival.manifest, new.manifest) and exam.is_fair_to(rival):
            try:
                losses[rival.version] = exam.losses(rival)
            except DenserveError:  # It cannot answer today's rows, so it is not the best.
                continue
    best = min(losses, key=lambda version: losses[version].mean())
    rivals = {live.version: ("live", f"the live version {live.version}")}
    rivals.setdefault(best, ("best", f"the best earlier version, {best}"))
    checks = [
        *(gate.against(*rival, task, ours, losses[version], trivial, exam.groups) for version, rival in rivals.items()),
        gate.beats_baseline(task, ours, trivial),
        *gate.floors(evidence.floors, Tally(new.decider).add(values, exam.labels).scores()),
        *gate.live_still_fits(live.manifest, losses[live.version], trivial),
    ]
    return Verdict(checks, new.version if ours.mean() < losses[best].mean() else best)


def _contenders(deployment: Deployment) -> list[int]:
    """The best on record, and the latest of those that were live after it."""
    line = deployment.candidates
    if deployment.best in line:
        return [*line[: line.index(deployment.best)][:_MOST_RIVALS], deployment.best]
    return line[:_MOST_RIVALS]


def _hashes(rows: Array) -> Array:
    return holdout.hash_rows((str(index), np.ascontiguousarray(column)) for index, column in enumerate(rows.T))


def _refusal(name: str, reason: str) -> Verdict:
    return Verdict([Check(name, False, reason)])
