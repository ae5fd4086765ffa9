"""Training from Python. The command line calls these too."""

from pathlib import Path
from typing import Any

from denserve import frames
from denserve.frames import Frame
from denserve.messages import say, word, worded_errors
from denserve.model import Model, stored_report
from denserve.options import JOB_RECORDS, RolloutOptions, SpecSources, build, check_keywords, pick
from denserve.rollouts import finish_rollout, wanted_rollout
from denserve.stores import Folder, local_path, store_to_write
from denserve_serving import errors
from denserve_serving.store.layout import Store
from denserve_training import job
from denserve_training.fitting.warm_start import find_source
from denserve_training.release.verdict import Verdict
from denserve_training.spec import Spec, make_spec
from denserve_training.tables.options import FileOptions


class RefusedError(errors.RefusedError):
    """The gate refused a version. `verdict.checks` has its figures, and `model` is the version, which can be asked."""

    def __init__(self, verdict: Verdict, model: Model) -> None:
        super().__init__(f"the gate refused it: {word(verdict.reason)}")
        self.verdict = verdict
        self.model = model


def train(
    data: Frame, target: str | None = None, *, name: str | None = None, models: Folder = None, **options: Any
) -> Model:
    """Train a model on a pandas or Polars DataFrame, an Arrow table or a file.

    With a `name`, it is published to the store `models`, and goes live if the gate passes it. With none, nothing is
    written. Every key of a spec and every option of `denserve train` is a keyword, with _ for -: `id="customer"`,
    `drop=["refund"]`, `types={"floor": "category"}`, `threshold="f1"`, `canary=10`, `test=frame`.

    Raises RefusedError if the gate refuses it, and InputError for a fault in the table or the keywords.
    """
    with worded_errors():
        return _run(data, name, store_to_write(models), {}, options | {"target": target})


def retrain(
    name: str, data: Frame = None, *, models: Folder = None, prediction_log: Folder = None, **options: Any
) -> Model:
    """Train a model again on new data, with its live version's spec. It takes the keywords of `train`.

    With `prediction_log`, it learns from the rows in that folder that have an outcome, and from any `data`.
    """
    with worded_errors():
        if data is None and prediction_log is None:
            raise errors.InputError("give a table to learn from, or a prediction log with outcomes, or both")
        store = store_to_write(models)
        log = None if prediction_log is None else local_path(prediction_log, "the prediction log")
        return _run(data, name, store, job.spec_to_inherit(store, name), options, log)


def _run(
    data: Frame,
    name: str | None,
    store: Store,
    inherited: dict[str, Any],
    options: dict[str, Any],
    log: Path | None = None,
) -> Model:
    check_keywords(options, *JOB_RECORDS)
    sources = build(SpecSources, options)
    rollout = build(RolloutOptions, options)
    if name is None and (rollout.canary or rollout.shadow or rollout.confirm):
        raise errors.InputError("--canary, --shadow and --confirm are for a model that is published: give it a name")
    like = None
    if sources.like is not None:
        source = find_source(store, sources.like, "--like")
        inherited = source.training.spec
        like = source.manifest
    spec = make_spec(sources.spec, pick(options, Spec), inherited)
    named = [column for column in (spec.target, spec.id, spec.time, spec.weight, *spec.types) if column is not None]
    test = None if rollout.test is None else frames.to_source(rollout.test, named)
    table = None if data is None and log is not None else frames.to_source(data, named)

    file_options = build(FileOptions, options)
    work = job.Job(name, table, spec, file_options, wanted_rollout(rollout), test, like, prediction_log=log)
    outcome = job.train(store, work, say)
    model = Model(outcome.model, outcome.report or stored_report(store, outcome.model), outcome)
    if outcome.published is not None:
        finish_rollout(store, outcome.model, outcome.published, rollout)
    if not outcome.verdict.passed:
        raise RefusedError(outcome.verdict, model)
    return model
