"""Makes a version from fitted networks: exports them, checks them and scores them. It publishes nothing."""

from dataclasses import dataclass

from denserve_serving.inference import bins
from denserve_serving.inference.loading import checksum, load_graph
from denserve_serving.inference.model import Model
from denserve_serving.runtime.device import Device
from denserve_serving.runtime.session import Session
from denserve_serving.store.layout import GRAPH, KERAS, held_out_file
from denserve_serving.store.manifest import Distribution, HeldOutNetwork, Manifest, Meaning, Training
from denserve_training.data.dataset import Dataset
from denserve_training.data.table import Table
from denserve_training.evaluation import diagnostics
from denserve_training.evaluation.assessment import assess
from denserve_training.evaluation.conformal import fit_conformal
from denserve_training.evaluation.held_out import Answers, answer_folds
from denserve_training.evaluation.scores import prior_of
from denserve_training.evaluation.threshold import DEFAULT
from denserve_training.fitting.fit import Fit, Network
from denserve_training.network.export import NOISE, check_export, output_name, record_samples, with_synthetic_rows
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
    files = _network_files(fit.served)
    session = Session(fit.served.graph)
    described = _describe(data, session)
    networks = []
    records = []
    for fold, network in enumerate(fit.held_out):
        files |= {held_out_file(fold, file): content for file, content in _network_files(network).items()}
        networks.append(Model(name, 0, described, Session(network.graph)))
        records.append(HeldOutNetwork(checksum=checksum(network.graph), preparation=network.preparation))
    answers = answer_folds(networks, [fold.held_out for fold in data.folds], table, data)
    assessed = assess(networks[0], data, answers, wanted_threshold)

    graph = fit.served.graph
    draft = Model(name, 0, described.model_copy(update={"threshold": assessed.threshold}), session)
    scale = 1.0
    conformal = None
    if data.task == "regression":
        scale = float(data.labels.std())
        if answers is not None:
            conformal = fit_conformal(answers, data.labels[answers.rows], fit.never_negative)
    with float32_on_cpu():
        difference = check_export(draft, with_synthetic_rows(draft, data.rows), fit.served.answer_in_keras, scale)
    strengths = diagnostics.feature_strengths(data)
    training = Training(
        target=table.target.name,
        columns=table.columns,
        id_column=_id_column(table),
        target_notation=table.target.notation,
        encoding=table.encoding,
        gap_words=_missing_words(table),
        spec=table.spec.given(),
        preparation=fit.served.preparation,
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
        conformal=conformal,
        loss=fit.loss,
        strengths=strengths,
        distributions=_distributions(draft, data, answers),
        prior=prior_of(data.task, data.labels, len(data.classes or ()), data.weights),
    )
    samples = record_samples(draft, scale)
    model = load_graph(name, 0, graph, build_manifest(draft, graph, samples, training, example), Device())
    notes = diagnostics.about_data(table, data, strengths) + fit.notes + assessed.notes
    return Candidate(model, files, networks, answers, difference, notes)


def draft_model(data: Dataset, network: Network) -> Model:
    """Make a model that can answer encoded rows, and is not yet a version."""
    session = Session(network.graph)
    return Model("draft", 0, _describe(data, session), session)


def _id_column(table: Table) -> str | None:
    """Return the name of the entities' column, unless that is only a quantity that happens to tell them apart."""
    if table.entity is None or any(each.name == table.entity.name and not each.is_unused for each in table.features):
        return None
    return table.entity.name


def _network_files(network: Network) -> dict[str, bytes]:
    return {GRAPH: network.graph, KERAS: network.keras_file}


def _describe(data: Dataset, session: Session) -> Manifest:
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
        noise_output=NOISE if any(tensor.name == NOISE for tensor in session.outputs) else None,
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
