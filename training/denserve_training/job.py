"""One training job, as a line of stages: read, split, fit, evaluate, publish. Each returns a value."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from denserve_serving.errors import DenserveError, InputError, LoadError, show
from denserve_serving.extras import install_hint, require_training
from denserve_serving.inference.model import Model
from denserve_serving.store.layout import REPORT, Store, check_name
from denserve_serving.store.manifest import Holdout, Manifest
from denserve_serving.store.writer import editing
from denserve_training.data.dataset import Dataset, make_dataset
from denserve_training.data.table import Table, read_table
from denserve_training.evaluation.held_out import Answers, unseen_answers
from denserve_training.evaluation.reading import describe_columns, describe_reading
from denserve_training.fitting.checkpoint import CheckpointFile
from denserve_training.fitting.warm_start import SourceVersion, check_table_fits, find_source
from denserve_training.outcomes.served_table import MIN_SERVED_ROWS, with_served_rows
from denserve_training.release.evaluation_set import EvaluationData, TestTable, TrainingRows
from denserve_training.release.judging import judge, judge_first
from denserve_training.release.publishing import Published, Rollout, commit, propose, publish
from denserve_training.release.rollouts import first_loadable, live_model
from denserve_training.release.verdict import Check, Verdict
from denserve_training.spec import Spec
from denserve_training.tables.options import FileOptions
from denserve_training.tables.reader import TableFile, TableSource, describe_source
from denserve_training.tables.source import STANDARD_INPUT

# These need TensorFlow or matplotlib. A stage imports them, so that a fault in the table is reported without that wait.
if TYPE_CHECKING:
    from denserve_training.fitting.candidate import Candidate
    from denserve_training.fitting.fit import Fit
    from denserve_training.report.page import TrainingReport

UNPUBLISHED_NAME = "model"
_WARM_START_KEYS = ("init_from", "freeze", "epochs")


@dataclass(frozen=True)
class Job:
    name: str | None  # With None, nothing is published, and the store is only read, for `init_from`.
    data: TableSource | None  # It may be None only with a `prediction_log`.
    spec: Spec
    options: FileOptions = field(default_factory=FileOptions)
    rollout: Rollout = field(default_factory=Rollout)
    test: TableSource | None = None
    like: Manifest | None = None  # A version to read the table as, in place of the live one.
    example: bool = False
    prediction_log: Path | None = None  # A folder, whose labelled rows are learned from after those of `data`.


@dataclass(frozen=True)
class Outcome:
    model: Model  # With its version number in the store, or 0 if it was not published.
    verdict: Verdict  # If it was not published, that of a first version.
    published: Published | None
    columns: list[tuple[str, str]]  # Each column's name, and how it was read.
    notes: list[str] = field(default_factory=list)
    # These two are None where an earlier version was found, and nothing was trained.
    export_difference: float | None = None
    report: bytes | None = None


@dataclass(frozen=True)
class Inputs:
    """A job's table, and the earlier versions that bear on it."""

    table: Table
    earlier_split: Holdout | None  # That of the version that it follows.
    warm_start: SourceVersion | None


@dataclass(frozen=True)
class Evaluated:
    """A version that is ready for the gate."""

    candidate: Candidate
    report: TrainingReport


def train(store: Store, job: Job, say: Callable[[str], None]) -> Outcome:
    """Run a job. `say` is given lines for the user. A refusal by the gate is in the outcome, and is not raised."""
    inputs = read(store, job, say)
    if inputs is None:
        return _nothing_to_do(store, job)
    table = inputs.table
    data = split(inputs)
    for line in describe_reading(table, data):
        say(line)

    checkpoint_file = None
    if job.name is not None:
        earlier = _find_same_version(store, job.name, data, table.spec)
        if earlier is not None:
            say(f"Version {earlier.version} was made from the same data and spec, so nothing is trained.")
            evaluation = _evaluation_data(job, table, data, unseen_answers(store, earlier, table, data))
            gate = partial(judge, store, evaluation, job.rollout.is_trial)
            published = publish(store, earlier, None, gate, job.rollout)
            return Outcome(earlier, published.verdict, published, describe_columns(table, data))
        checkpoint_file = CheckpointFile(store, job.name)

    if table.served is None:
        fitted = fit(inputs, data, checkpoint_file, say)
    else:
        from denserve_training.fitting.windows import fit_best_window

        data, fitted, _ = fit_best_window(table, data, partial(fit, inputs, checkpoint_file=None, say=say), say)
    evaluated = evaluate(job, inputs, data, fitted)
    evaluation = _evaluation_data(job, table, data, evaluated.candidate.answers)
    if job.name is None:
        return judge_unpublished(store, evaluated, evaluation)
    outcome = publish_trained(store, evaluated, evaluation, job.rollout)
    CheckpointFile(store, job.name).remove()
    return outcome


def read(store: Store, job: Job, say: Callable[[str], None]) -> Inputs | None:
    """Check a job, and read its table as the version that it follows read its own. None is no table to learn from."""
    if job.name is not None:
        check_name(job.name)
        if store.files.is_remote:
            with editing(store):  # A bucket that cannot be written should not wait for the fit to say so.
                pass
    if _is_standard_input(job.data) and _is_standard_input(job.test):
        raise InputError("standard input cannot be both the table and the --test file")
    require_training()

    warm_start = None
    if job.spec.init_from and job.prediction_log is not None:
        raise InputError("--init-from cannot go with --prediction-log, which tries several windows afresh")
    if job.spec.init_from:
        warm_start = find_source(store, job.spec.init_from)
    elif job.spec.freeze:
        raise InputError("--freeze needs --init-from")
    live = None if job.name is None else live_model(store, job.name)
    like = job.like or (live.manifest if live else None)
    if warm_start is not None:
        like = warm_start.manifest

    table = None if job.data is None else read_table(job.data, job.options, job.spec, like)
    if job.prediction_log is not None and live is not None:
        path = "" if job.data is None else describe_source(job.data)
        table = with_served_rows(store, live, job.prediction_log, job.spec, table, path, say)
    if table is None:
        return None
    target = table.target
    if table.spec.threshold is not None and target.task != "binary":
        raise InputError(f"a threshold is for a binary target, and this one is {target.task}")
    if table.spec.loss is not None and target.task != "regression":
        raise InputError(f"--loss is for a regression, and this target is {target.task}")
    if job.test is not None:  # A fault in it should not wait for the fit.
        TableFile(job.test, job.options, [target.name], table.encoding).require(target.name, "the target")
    earlier_split = None
    if like is not None and like.training is not None:
        earlier_split = like.training.holdout
    return Inputs(table, earlier_split, warm_start)


def split(inputs: Inputs) -> Dataset:
    """Encode the rows, and hold some out: by an earlier version's rule, where there is one."""
    source = inputs.warm_start
    if source is not None:
        check_table_fits(inputs.table, source)
        return make_dataset(inputs.table, inputs.earlier_split, source.manifest.features)
    return make_dataset(inputs.table, inputs.earlier_split)


def fit(inputs: Inputs, data: Dataset, checkpoint_file: CheckpointFile | None, say: Callable[[str], None]) -> Fit:
    """Fit a network for each fold, and then one on every row."""
    for package in ("matplotlib", "jinja2"):  # Their lack should not wait for the fit either.
        if find_spec(package) is None:
            raise DenserveError(f"the report needs {package}, which is not installed: {install_hint('train')}")
    from denserve_training.fitting.fitter import fit_networks

    return fit_networks(data, inputs.table.spec, inputs.warm_start, checkpoint_file, say)


def evaluate(job: Job, inputs: Inputs, data: Dataset, fitted: Fit) -> Evaluated:
    """Export the networks, check and score them through the serving code, pick the threshold, and gather a report."""
    # Keras comes first: it imports matplotlib with stderr silenced, which hides the font cache's messages.
    from denserve_training.fitting.candidate import make_candidate
    from denserve_training.report.page import make_report

    table = inputs.table
    threshold = table.spec.threshold
    if threshold is None and inputs.warm_start is not None:
        threshold = inputs.warm_start.manifest.threshold
    candidate = make_candidate(job.name or UNPUBLISHED_NAME, table, data, fitted, threshold, job.example)
    report = make_report(candidate, data, fitted, describe_columns(table, data))
    return Evaluated(candidate, report)


def publish_trained(store: Store, evaluated: Evaluated, evaluation: EvaluationData, rollout: Rollout) -> Outcome:
    """Put a version through the gate and into the store, with a report that shows the verdict."""
    candidate = evaluated.candidate
    gate = partial(judge, store, evaluation, rollout.is_trial)
    while True:
        proposal = propose(store, candidate.model, gate, rollout, is_new=True)
        published = proposal.published
        page = evaluated.report.render(published.verdict, published)
        if commit(store, proposal, candidate.files | {REPORT: page}):
            return _outcome(evaluated, proposal.model, published.verdict, published, page)


def judge_unpublished(store: Store, evaluated: Evaluated, evaluation: EvaluationData) -> Outcome:
    """Judge a model that has no place in a store, as a first version is judged."""
    model = evaluated.candidate.model
    verdict = judge_first(store, evaluation, model)
    return _outcome(evaluated, model, verdict, None, evaluated.report.render(verdict, None))


def spec_to_inherit(store: Store, name: str) -> dict[str, Any]:
    """Return the live version's spec, less its warm start. A model that was not trained here has an empty one."""
    store.require(name)
    live = live_model(store, name)
    if live is None:
        raise InputError(f"{show(name)} has no live version that loads, so there is no spec to reuse: use train")
    if live.manifest.training is None:
        return {}
    spec = live.manifest.training.spec
    if "init_from" not in spec:
        return dict(spec)
    return {key: value for key, value in spec.items() if key not in _WARM_START_KEYS}


def _nothing_to_do(store: Store, job: Job) -> Outcome:
    live = live_model(store, job.name or "")
    assert live is not None
    verdict = Verdict(
        [Check("rows", True, f"under {MIN_SERVED_ROWS} served rows have an outcome, so nothing is trained")]
    )
    return Outcome(live, verdict, Published(live.version, "live", verdict, changed=False, live=live.version), [])


def _outcome(evaluated: Evaluated, model: Model, verdict: Verdict, published: Published | None, page: bytes) -> Outcome:
    candidate = evaluated.candidate
    columns = evaluated.report.columns
    return Outcome(model, verdict, published, columns, candidate.notes, candidate.export_difference, page)


def _evaluation_data(job: Job, table: Table, data: Dataset, answers: Answers | None) -> EvaluationData:
    test = None
    if job.test is not None:
        test = TestTable(job.test, job.options, table.target.name, table.spec.missing)
    floors = {str(score): limit for score, limit in table.spec.floors.items()}
    return EvaluationData(TrainingRows(table, data, answers), test, floors)


def _is_standard_input(source: TableSource | None) -> bool:
    return isinstance(source, Path) and source == STANDARD_INPUT


def _find_same_version(store: Store, name: str, data: Dataset, spec: Spec) -> Model | None:
    """Load the newest version that was made from these rows and this spec, if there is one."""

    def is_same(version: int) -> bool:
        try:
            manifest = store.manifest(name, version)
        except LoadError:
            return False
        if manifest is None or manifest.training is None:
            return False
        return (
            manifest.training.data_hash == data.data_hash
            and manifest.training.spec == spec.given()
            and manifest.classes == data.classes
            and [feature.name for feature in manifest.features] == [feature.name for feature in data.features]
        )

    return first_loadable(store, name, filter(is_same, reversed(store.versions(name))))
