"""Changing a live model's threshold from Python. The command line calls this too."""

from typing import Any

from denserve import frames
from denserve.jobs import RefusedError
from denserve.messages import warn, worded_errors
from denserve.model import Model, stored_report
from denserve.options import RolloutOptions, build, check_keywords
from denserve.rollouts import finish_rollout, wanted_rollout
from denserve.stores import Folder, store_to_write
from denserve_serving.errors import InputError, show
from denserve_training.evaluation.goals import read_goal
from denserve_training.release.evaluation_set import TestTable
from denserve_training.release.new_threshold import ThresholdChange, publish_threshold
from denserve_training.tables.options import FileOptions


def threshold(
    name: str, goal: float | str, *, models: Folder = None, target: str | None = None, **options: Any
) -> Model:
    """Publish a model's live network as a new version with another threshold, such as 0.3, "recall=0.9" or "top=1%".

    The options of `denserve threshold` are keywords. Raises RefusedError if the gate refuses it.
    """
    with worded_errors():
        change = change_threshold(name, goal, models, target, options)
        model = Model(change.model, stored_report(store_to_write(models), change.model))
    warn(change.notes)
    if not change.published.verdict.passed:
        raise RefusedError(change.published.verdict, model)
    return model


def change_threshold(
    name: str, goal: float | str, models: Folder, target: str | None, options: dict[str, Any]
) -> ThresholdChange:
    check_keywords(options, RolloutOptions, FileOptions)
    try:
        wanted = read_goal(goal)
    except ValueError as error:
        raise InputError(f"bad goal {show(goal)}: {error}") from None
    rollout = build(RolloutOptions, options)
    file_options = build(FileOptions, options)
    test = None
    if rollout.test is not None:
        test = TestTable(frames.to_source(rollout.test), file_options, target, file_options.missing)
    store = store_to_write(models)
    change = publish_threshold(store, name, wanted, test, wanted_rollout(rollout))
    finish_rollout(store, change.model, change.published, rollout)
    return change
