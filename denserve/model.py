"""A trained model in Python."""

import html
import os
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from denserve import frames
from denserve.frames import Frame
from denserve.messages import warn, worded_errors
from denserve.options import build, check_keywords
from denserve.scores import Scores
from denserve.stores import Folder, local_path, store_to_read
from denserve_serving.errors import InputError, show
from denserve_serving.inference import explanations
from denserve_serving.inference.loading import load_named
from denserve_serving.inference.model import Model as LoadedModel
from denserve_serving.inference.prediction_intervals import check_level, conformal_of
from denserve_serving.runtime.device import Device
from denserve_serving.store.layout import REPORT, Store
from denserve_serving.store.manifest import Label, Task
from denserve_training.evaluation.file_scoring import (
    Scored,
    Scorer,
    answers_of,
    empty_answers,
    score_file,
    with_answers,
)
from denserve_training.evaluation.model_file import ModelFile
from denserve_training.tables.options import FileOptions

if TYPE_CHECKING:
    from denserve_training.job import Outcome


def load(name: str, version: int | None = None, *, models: Folder = None) -> Model:
    """Load a version from a store: by default, the live one. It needs no TensorFlow."""
    with worded_errors():
        store = store_to_read(models)
        loaded = load_named(store, name, version, Device())
        return Model(loaded, stored_report(store, loaded))


def stored_report(store: Store, loaded: LoadedModel) -> bytes | None:
    with suppress(FileNotFoundError):
        return store.read(loaded.name, loaded.version, REPORT)
    return None


class Model:
    """One version, from `train`, `retrain` or `load`. It gives the answers that the service gives.

    Its methods take a pandas or Polars DataFrame, an Arrow table or a path. Their further keywords are the file options
    of `denserve predict`, such as `sheet` and `timezone`.
    """

    # Quoted, since inspect.signature would look Outcome up, and only type checkers import it.
    def __init__(self, loaded: LoadedModel, report: bytes | None, outcome: "Outcome | None" = None) -> None:  # noqa: UP037
        self._loaded = loaded
        manifest = loaded.manifest
        self.outcome = outcome  # How its training went, with the gate's verdict. None for a model that was loaded.
        self.name: str | None = loaded.name
        self.version: int | None = loaded.version
        if outcome is not None and outcome.published is None:
            self.name = None
            self.version = None
        self.task: Task = manifest.task
        self.features: list[str] = list(loaded.encoder.names)
        self.classes: list[Label] | None = manifest.classes
        self.threshold: float | None = manifest.threshold
        self.scores = Scores.held_out(manifest.training)
        self.report: str | None = report.decode() if report else None  # An HTML page.

    def predict(
        self, data: Frame, *, threshold: float | None = None, interval: float | None = None, **options: Any
    ) -> Frame:
        """Return the same kind of frame, with its index, holding `prediction` and any probabilities.

        For a regression, `interval=0.9` adds `lower` and `upper`, between which 9 labels in 10 fall.
        For a path, it is an Arrow table that has the file's own columns too.
        """
        with worded_errors():
            if threshold is not None and not (self.task == "binary" and 0 <= threshold <= 1):
                raise InputError(f"threshold is a number from 0 to 1, for a binary model: got {show(threshold)}")
            self._check_interval(interval)
            source = self._open(data, options)
            names = [] if source.file.in_memory else source.names
            scorer = Scorer(source, self._loaded)
            pieces = []
            for batch, result in scorer.answers():
                answers = answers_of(self._loaded, result, threshold, interval)
                pieces.append(with_answers(batch.table, names, answers) if names else answers)
        warn(scorer.summary().warnings)
        return frames.like(data, pa.concat_tables(pieces or [empty_answers(self._loaded, names, interval)]))

    def evaluate(self, data: Frame, *, target: str | None = None, **options: Any) -> Scores:
        """Score the model, and the baseline, against a table's labels. `target` names them, if not as in training."""
        with worded_errors():
            scorer = Scorer(self._open(data, options, target, with_target=True), self._loaded)
            for _ in scorer.answers():
                pass
            summary = scorer.summary()
            if not summary.card.rows:
                raise InputError("no row has a label that the model knows: name the column of labels with --target")
        warn(summary.warnings)
        return Scores(summary.card)

    def explain(self, data: Frame, **options: Any) -> Frame:
        """Return a column for each feature, with its contribution to each row's answer, and then `baseline`.

        A row adds up to its probability (for multiclass, that of the predicted class), or to its value.
        """
        baseline = "baseline"
        while baseline in self.features:
            baseline += "_"
        rows = []
        with worded_errors():
            source = self._open(data, options)
            for batch in source.batches():
                for start in range(0, len(batch.rows), explanations.MAX_ROWS):
                    piece = batch.rows[start : start + explanations.MAX_ROWS]
                    self._loaded.predict(piece, source.warnings, batch.first_row + start)  # Names a bad row.
                    for found in explanations.explain(self._loaded, piece):
                        rows.append(found["contributions"] | {baseline: found["baseline"]})
        warn([*source.notes, *source.warnings.values()])
        schema = pa.schema([(name, pa.float64()) for name in [*self.features, baseline]])
        return frames.like(data, pa.Table.from_pylist(rows, schema))

    def predict_to_file(
        self,
        data: Frame,
        output: str | os.PathLike[str] | None,
        *,
        target: str | None = None,
        interval: float | None = None,
        **options: Any,
    ) -> Scored:
        """Stream a table and its answers to a file, or with None to standard output, and summarise them."""
        with worded_errors():
            self._check_interval(interval)
            source = self._open(data, options, target, only_used=False)
            path = None if output is None else local_path(output, "the output")
            return score_file(source, self._loaded, path, interval)

    def __repr__(self) -> str:
        which = "unpublished" if self.name is None else f"{self.name} version {self.version}"
        return f"<denserve.Model {which}: {self.task}, {len(self.features)} features>"

    def _repr_html_(self) -> str | None:
        """Show the report in a notebook. The frame keeps its styles from the notebook's, and runs no script."""
        if self.report is None:
            return None
        page = html.escape(self.report)
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe sandbox title="Training report" srcdoc="{page}" style="{style}"></iframe>'

    def _check_interval(self, level: float | None) -> None:
        if level is not None:
            check_level(level, "the interval")
            conformal_of(self._loaded, level)

    def _open(
        self,
        data: Frame,
        options: dict[str, Any],
        target: str | None = None,
        with_target: bool = False,
        only_used: bool = True,
    ) -> ModelFile:
        check_keywords(options, FileOptions)
        file_options = build(FileOptions, options)
        named = list(self.features)
        training = self._loaded.manifest.training
        if target is not None:
            named.append(target)
        elif with_target and training is not None:
            named.append(training.target)
        if (with_target or target is not None) and training is not None and "weight" in training.spec:
            named.append(training.spec["weight"])
        source = frames.to_source(data, named, only_named=only_used and training is not None)
        if isinstance(source, pa.Table):  # Each row of a frame gets an answer, even one that looks like a total.
            file_options = replace(file_options, totals="keep")
        return ModelFile(source, file_options, self._loaded, target, file_options.missing)
