"""Gathers a version's report, and fills in its page once the gate has given its verdict."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from denserve_serving.errors import plural
from denserve_serving.inference.model import Model
from denserve_serving.runtime.session import Array
from denserve_training.data.dataset import Dataset
from denserve_training.evaluation.conformal import measure_coverage
from denserve_training.evaluation.held_out import Answers
from denserve_training.evaluation.scores import loss_name
from denserve_training.evaluation.tally import Tally
from denserve_training.fitting.candidate import Candidate
from denserve_training.fitting.fit import Fit
from denserve_training.release.publishing import Published
from denserve_training.release.verdict import Verdict
from denserve_training.report import charts, findings, importance, summary

# The charts, and then importance, may each predict this much. Work is counted, not timed, so a report is repeatable.
_MAX_ROWS = 50_000
_MAX_CELLS = 4_000_000
_MAX_PRODUCTS = 5_000_000_000
_MIN_ROWS = 1000


@dataclass(frozen=True)
class TrainingReport:
    """All of a report but the verdict. The slow work is done, so a page for each new verdict costs little."""

    model: Model
    columns: list[tuple[str, str]]
    notes: list[str]
    loss_chart: Markup
    held_out: dict[str, Any] | None  # The page's sections about held-out rows, by name.

    def render(self, verdict: Verdict, published: Published | None) -> bytes:
        manifest = self.model.manifest
        assert manifest.training is not None
        page = _template().render(
            name=self.model.name,
            manifest=manifest,
            training=manifest.training,
            grade=summary.grade(manifest, manifest.training),
            columns=self.columns,
            notes=self.notes,
            loss=loss_name(manifest.task),
            losses=self.loss_chart,
            held=self.held_out,
            verdict=verdict,
            published=published,
        )
        return page.encode(errors="replace")


def make_report(candidate: Candidate, data: Dataset, fit: Fit, columns: list[tuple[str, str]]) -> TrainingReport:
    loss_chart = charts.losses(fit.curves, fit.curve_label)
    held_out = None
    if candidate.answers is not None:
        held_out = _held_out_sections(candidate, candidate.answers, data, _affordable_rows(data, fit))
    return TrainingReport(candidate.model, columns, candidate.notes, loss_chart, held_out)


def _affordable_rows(data: Dataset, fit: Fit) -> int:
    cells = len(data.features) + len(data.classes or ())
    return min(_MAX_ROWS, _MAX_CELLS // cells, _MAX_PRODUCTS // fit.served.multiply_adds)


def _held_out_sections(candidate: Candidate, answers: Answers, data: Dataset, budget_rows: int) -> dict[str, Any]:
    model = candidate.model
    count = min(len(answers.rows), max(_MIN_ROWS, budget_rows))
    sample = answers.at(answers.rows[np.arange(count) * len(answers.rows) // count])
    labels = data.labels[sample.rows]
    values = sample.values
    networks = np.zeros(count, np.int64)
    for index, fold in enumerate(data.folds):
        networks[np.isin(sample.rows, fold.held_out)] = index
    held_out = importance.HeldOutRows(data.rows[sample.rows], labels, values, networks)
    measured = importance.measure(candidate.held_out_networks, held_out, budget_rows)
    sections: dict[str, Any] = {"rows": count, "importance": measured}
    sections["summary"] = summary.summarise(model, held_out, data.clusters(sample.rows), measured)
    if data.task != "regression":
        return sections | _classifier_sections(model, values, labels)
    residuals = findings.residuals(values, labels, float(data.labels.std()))
    sections["residual_counts"] = charts.residual_counts(residuals)
    sections["residuals_by_prediction"] = charts.residuals_by_prediction(residuals)
    conformal = model.manifest.training and model.manifest.training.conformal
    sections["coverage"] = measure_coverage(
        answers, data.labels[answers.rows], bool(conformal and conformal.never_negative)
    )
    return sections


def _classifier_sections(model: Model, values: Array, labels: Array) -> dict[str, Any]:
    manifest = model.manifest
    tally = Tally(model.decider).add(values, labels)
    sections: dict[str, Any] = {
        "confusion": findings.confusion(tally, manifest.classes or []),
        "calibration": charts.calibration(findings.calibration(values, labels)),
        "roc": None,
        "precision_recall": None,
        "thresholds": None,
    }
    if manifest.task == "multiclass":
        tally = findings.pooled(manifest, values, labels)
    ranking = findings.ranking(tally)
    if ranking is not None:
        sections["roc"] = charts.roc(ranking)
        sections["precision_recall"] = charts.precision_recall(ranking)
    if manifest.threshold is not None and manifest.training is not None and manifest.training.counts is not None:
        sections["thresholds"] = findings.thresholds(manifest.training.counts, manifest.threshold)
    return sections


def _number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def _percent(share: float | None) -> str:
    """Round to whole percents, but never to 0% or 100% from anything else."""
    if share is None:
        return _number(None)
    nearest_end = min(share, 1 - share)
    decimals = 0
    if 0 < nearest_end < 0.01:
        decimals = min(4, -math.floor(math.log10(100 * nearest_end)))
    return f"{share:.{decimals}%}"


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("denserve_training.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_number, percent=_percent, plural=plural)
    return environment.get_template("page.html")
