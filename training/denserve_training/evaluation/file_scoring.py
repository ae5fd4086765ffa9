"""Scores a file through the serving code, in memory that does not grow with the file."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from denserve_serving.errors import plural
from denserve_serving.inference.model import Model, Result
from denserve_serving.inference.prediction_intervals import conformal_of, intervals_around
from denserve_serving.runtime.session import Array
from denserve_training.evaluation.answer_table import answer_table
from denserve_training.evaluation.model_file import Batch, ModelFile
from denserve_training.evaluation.tally import ScoreCard, Tally
from denserve_training.progress import TIME_ONLY, progress_bar
from denserve_training.tables.writer import table_writer


@dataclass(frozen=True)
class Scored:
    rows: int
    card: ScoreCard  # Of those rows that have a label.
    warnings: list[str]


class Scorer:
    """Answers a table's rows batch by batch, and scores those that have labels."""

    def __init__(self, source: ModelFile, model: Model) -> None:
        self._source = source
        self._model = model
        training = model.manifest.training
        self._tally = Tally(model.decider, training.prior if training else None)
        self._unknown_labels = 0
        self.rows = 0

    def answers(self) -> Iterator[tuple[Batch, Result]]:
        for batch in _read_ahead(self._source.batches()):
            result = self._model.predict(batch.rows, self._source.warnings, batch.first_row)
            self.rows += len(batch.rows)
            if batch.labels is not None:
                self._add(result, batch.labels, batch.weights)
            yield batch, result

    def summary(self) -> Scored:
        warnings = [*self._source.notes, *self._source.warnings.values()]
        if self._unknown_labels:
            rows = plural(self._unknown_labels, "row")
            warnings.append(f"the scores leave out {rows} whose label is not one of the model's classes")
        return Scored(self.rows, self._tally.card(), warnings)

    def _add(self, result: Result, labels: Array, weights: Array) -> None:
        known = ~np.isnan(labels) & (weights > 0)
        if self._model.manifest.classes is not None:
            self._unknown_labels += int((labels < 0).sum())
            known &= labels >= 0
        elif result.values.ndim > 1 or result.values.dtype.kind == "O":
            return  # Text, or several values a row, has no loss.
        self._tally.add(result.values[known], labels[known], result.graph_picks_at(known), weights=weights[known])


def score_file(source: ModelFile, model: Model, output: Path | None, interval: float | None = None) -> Scored:
    """Write the table's rows with their answers: to `output` or, with none, to standard output."""
    scorer = Scorer(source, model)
    with table_writer(output) as write, progress_bar("Scoring", 1, bar_format=TIME_ONLY) as bar:
        for batch, result in scorer.answers():
            write(with_answers(batch.table, source.names, answers_of(model, result, interval=interval)), batch.plain)
            bar.set_postfix_str(plural(scorer.rows, "row"), refresh=False)
            bar.update(min(1, source.file.fraction_read) - bar.n)
        if not scorer.rows:
            write(empty_answers(model, source.names, interval), ())
    return scorer.summary()


def answers_of(model: Model, result: Result, threshold: float | None = None, interval: float | None = None) -> pa.Table:
    classes = model.manifest.classes
    if interval is not None:
        bounds = intervals_around(result.values, result.noise, conformal_of(model, interval), interval)
        return answer_table(result.values, intervals=bounds)
    if classes is None:
        return answer_table(result.values)
    return answer_table(result.values, classes, model.decider.picks(result.values, threshold, result.graph_picks))


def empty_answers(model: Model, names: list[str], interval: float | None) -> pa.Table:
    """Return the columns of a scored table that has no rows."""
    inputs = pa.table([pa.array([], pa.string())] * len(names), names)
    answers = answers_of(model, model.answer([model.typical_row()]), interval=interval)
    return with_answers(inputs, names, answers.slice(0, 0))


def with_answers(table: pa.Table, names: list[str], answers: pa.Table) -> pa.Table:
    """Join answers to their rows. A file that was scored before keeps its earlier answers under other names."""
    added = answers.column_names
    own = list(names)
    for index, name in enumerate(names):
        while own[index] in added or (own[index] != name and own[index] in names):
            own[index] = f"input_{own[index]}"
    return pa.table([*table.columns, *answers.columns], [*own, *added])


def _read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Read the next batch on a second thread, while this one answers and writes the last."""
    with ThreadPoolExecutor(1, "denserve-read") as thread:
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch
