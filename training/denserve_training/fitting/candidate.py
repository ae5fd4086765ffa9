"""Makes a version from fitted networks: exports them, checks them and scores them. It publishes nothing."""

from dataclasses import dataclass

import numpy as np

from denserve_serving.inference import bins
from denserve_serving.inference.loading import checksum, load_graph
from denserve_serving.inference.model import Model
from denserve_serving.runtime.device import Device
from denserve_serving.runtime.session import Array, Session
from denserve_serving.store.layout import GRAPH, KERAS, held_out_file
from denserve_serving.store.manifest import Distribution, HeldOutNetwork, Manifest, Meaning, Training
from denserve_training.data.dataset import Dataset
from denserve_training.data.table import Table
from denserve_training.evaluation import diagnostics
from denserve_training.evaluation.assessment import assess
from denserve_training.evaluation.held_out import Answers, answer_folds
from denserve_training.evaluation.scores import prior_of
from denserve_training.evaluation.threshold import DEFAULT
from denserve_training.fitting.fitter import Fit, Network
from denserve_training.network.export import check_export, export, output_name, record_samples, with_synthetic_rows
from denserve_training.network.keras_files import keras_bytes, to_keras
from denserve_training.network.preprocessing import Preprocessor
from denserve_training.network.quiet_keras import float32_on_cpu
from denserve_training.release.manifests import build_manifest

_DISTRIBUTION_ROWS = 50_000


@dataclass(frozen=True)
class Candidate:
    model: Model  # Its version is 0 until it is published.
    files: dict[str, bytes]
    held_out_networks: list[Model]
    answers: Answers | None  # Theirs, for the held-out rows.
    export_difference: float
    notes: list[str]


def make_candidate(
    name: str, table: Table, data: Dataset, fit: Fit, wanted_threshold: float | str | None, example: bool = False
) -> Candidate:
    files = _network_files(fit.served, data)
    described = _describe(data)
    networks = []
    records = []
    for fold, network in enumerate(fit.held_out):
        own = _network_files(network, data)
        files |= {held_out_file(fold, file): content for file, content in own.items()}
        networks.append(Model(name, 0, described, Session(own[GRAPH])))
        records.append(HeldOutNetwork(checksum=checksum(own[GRAPH]), preparation=network.preprocessing.model_dump()))
    answers = answer_folds(networks, [fold.held_out for fold in data.folds], table, data)
    assessed = assess(networks[0], data, answers, wanted_threshold)

    graph = files[GRAPH]
    draft = Model(name, 0, described.model_copy(update={"threshold": assessed.threshold}), Session(graph))
    difference = _check_against_keras(draft, fit.served, data)
    strengths = diagnostics.feature_strengths(data)
    training = Training(
        target=table.target.name,
        columns=table.columns,
        target_notation=table.target.notation,
        encoding=table.encoding,
        gap_words=_missing_words(table),
        spec=table.spec.given(),
        preparation=fit.served.preprocessing.model_dump(),
        data_hash=data.data_hash,
        rows=len(data.rows),
        holdout=data.rule,
        held_out_networks=records,
        held_out_rows=assessed.card.rows,
        held_out_positives=assessed.card.positives,
        scores=assessed.card.scores,
        intervals=assessed.card.intervals,
        baseline=assessed.card.baseline,
        skill=assessed.skill,
        beats_baseline=assessed.beats_baseline,
        counts=assessed.counts,
        strengths=strengths,
        distributions=_distributions(draft, data, answers),
        prior=prior_of(data.task, data.labels, len(data.classes or ())),
    )
    samples = record_samples(draft, fit.served.preprocessing.target_scale)
    model = load_graph(name, 0, graph, build_manifest(draft, graph, samples, training, example), Device())
    notes = diagnostics.about_data(table, data, strengths) + assessed.notes
    return Candidate(model, files, networks, answers, difference, notes)


def _network_files(network: Network, data: Dataset) -> dict[str, bytes]:
    graph = export(network.preprocessing, network.layers, data.task, data.features)
    with float32_on_cpu():
        return {GRAPH: graph, KERAS: keras_bytes(to_keras(network.layers))}


def _check_against_keras(model: Model, network: Network, data: Dataset) -> float:
    preprocess = Preprocessor(network.preprocessing, data.features)
    scale = network.preprocessing.target_scale
    with float32_on_cpu():
        in_keras = to_keras(network.layers)

        def by_keras(rows: Array) -> Array:
            outputs: Array = in_keras(preprocess(rows)).numpy().astype(np.float64)
            return outputs * scale + network.preprocessing.target_centre

        return check_export(model, with_synthetic_rows(model, data.rows), by_keras, scale)


def _describe(data: Dataset) -> Manifest:
    """Say what the graphs take and answer, which is all that running them needs."""
    meaning: Meaning = "probabilities"
    if data.classes is None:
        meaning = "values"
    return Manifest(
        task=data.task,
        features=data.features,
        classes=data.classes,
        threshold=DEFAULT if data.task == "binary" else None,
        output=output_name(data.task),
        meaning=meaning,
    )


def _missing_words(table: Table) -> list[str]:
    words = set(table.spec.missing)
    for reading in table.features:
        words.update(reading.missing_words)
    return sorted(words)


def _distributions(model: Model, data: Dataset, held_out: Answers | None) -> list[Distribution]:
    """Bin each feature, and then the output, for drift monitoring.

    Dates always move on, so only their missing values count, as do an id's. The output's bins are of rows that were
    not learned.
    """
    rows = data.rows[:_DISTRIBUTION_ROWS]
    found = []
    for index, feature in enumerate(data.features):
        values = rows[:, index]
        if feature.kind == "category":
            values = bins.as_in_new_rows(data.rows[:, index])[:_DISTRIBUTION_ROWS]
        only_missing = feature.kind == "date" or index in data.unused
        found.append(bins.record(values, feature.kind in ("category", "boolean"), only_missing))
    answers = model.predict(rows).values if held_out is None else held_out.values[:_DISTRIBUTION_ROWS]
    found.append(bins.record(bins.output_of(model.decider, answers), data.task == "multiclass"))
    return found
