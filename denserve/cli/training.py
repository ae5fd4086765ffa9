"""What `train` and `retrain` share: their options, and printing how a job went."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from denserve.cli.options import FILE_HEADING, add_options, add_store_options, given
from denserve.cli.rollout import ROLLOUT_HEADING, report_rollout
from denserve.options import JOB_RECORDS, RolloutOptions, SpecSources, keywords_of
from denserve.scores import Scores
from denserve.stores import store_to_write
from denserve_serving.store.layout import REPORT, key_of
from denserve_training.network.process_setup import configure_tensorflow_process
from denserve_training.spec import Spec
from denserve_training.tables.options import FileOptions

if TYPE_CHECKING:
    from denserve.model import Model


def add_training_options(parser: ArgumentParser, without: Collection[str] = ()) -> None:
    add_options(parser, SpecSources, None, without)
    add_store_options(parser)
    add_options(parser, Spec, "columns")
    add_options(parser, RolloutOptions, ROLLOUT_HEADING)
    add_options(parser, FileOptions, FILE_HEADING, without=keywords_of(Spec))


def train_and_report(arguments: Namespace, train: Callable[..., Model]) -> int:
    """Call `denserve.train` or `denserve.retrain` with the command's options, and return the exit status."""
    from denserve.jobs import RefusedError

    configure_tensorflow_process()
    keywords = given(arguments, *JOB_RECORDS)
    try:
        outcome = train(data=arguments.data, name=arguments.name, models=arguments.models, **keywords).outcome
    except RefusedError as refusal:
        outcome = refusal.model.outcome
    assert outcome is not None and outcome.published is not None and outcome.model.manifest.training is not None
    training = outcome.model.manifest.training
    shown = {"rows", "held_out_rows", "held_out_positives", "scores", "intervals", "baseline", "holdout", "loss"}
    value: dict[str, Any] = training.model_dump(include=shown)
    value["columns"] = dict(outcome.columns)
    value["export_difference"] = outcome.export_difference
    value["warnings"] = outcome.notes
    lines = []
    if training.scores:
        lines = Scores.held_out(training).lines("Held out")
    if training.loss is not None:
        lines.append(f"It was fitted with the {training.loss} loss.")
    if (threshold := outcome.model.manifest.threshold) is not None:
        lines.append(f"Decisions are at a threshold of {threshold:g}.")
    lines += [f"Warning: {note}" for note in outcome.notes]
    files = store_to_write(arguments.models).files
    report = key_of(outcome.model.name, outcome.published.version, REPORT)
    value["report"] = files.show(report) if files.exists(report) else None
    return report_rollout(arguments, outcome.model, outcome.published, value, lines)
