"""Outcomes from Python. The command line calls this too."""

import os
from typing import Annotated, Any, NamedTuple

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from denserve import frames
from denserve.frames import Frame
from denserve.messages import say, worded_errors
from denserve.options import build, check_keywords
from denserve.stores import Folder, local_path, store_to_read
from denserve_serving.errors import InputError, plural, show_all
from denserve_serving.store.accuracy import Accuracy
from denserve_training.options import Name, Names, Option
from denserve_training.outcomes.accuracy import update_accuracy
from denserve_training.outcomes.book import Intake, open_book
from denserve_training.outcomes.erasing import erase
from denserve_training.outcomes.incoming import OutcomeTable
from denserve_training.outcomes.state import MAX_OUTCOMES
from denserve_training.tables.options import FileOptions

_UNMATCHED_SHOWN = 3


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class OutcomeOptions:
    target: Annotated[Name | None, Option("the labels; default: the model's own target", "COLUMN")] = None
    time: Annotated[Name | None, Option('when each outcome happened; default: any column named "time"', "COLUMN")] = (
        None
    )
    erase: Annotated[Names, Option("erase this id's outcomes, labelled rows and lines in the log", "ID")] = Field(
        default_factory=list
    )
    max_outcomes: Annotated[
        Annotated[int, Field(ge=1)] | None, Option(f"keep only the latest, from now on (default {MAX_OUTCOMES:,})", "N")
    ] = None


class Updated(NamedTuple):
    accuracy: Accuracy
    intake: Intake


def outcomes(
    name: str, data: Frame = None, *, prediction_log: Folder = None, models: Folder = None, **options: Any
) -> Accuracy:
    """Take in a table of outcomes, if there is one, and return the model's live accuracy, brought up to date.

    The options of `denserve outcomes` are keywords: `time="closed"`, `erase=5000`.
    """
    with worded_errors():
        return update_outcomes(name, data, prediction_log, models, options).accuracy


def update_outcomes(name: str, data: Frame, prediction_log: Folder, models: Folder, given: dict[str, Any]) -> Updated:
    check_keywords(given, OutcomeOptions, FileOptions)
    options = build(OutcomeOptions, given)
    log = prediction_log or os.environ.get("DENSERVE_PREDICTION_LOG")
    if not log:
        raise InputError("name the folder of the prediction log, as the service has it: --prediction-log")
    with open_book(store_to_read(models), name, local_path(log, "the prediction log"), say) as book:
        table = None
        if data is not None:
            source = frames.to_source(data, [book.live.manifest.id_column or "request_id", options.time or "time"])
            table = OutcomeTable(source, build(FileOptions, given), options.target, options.time)
        intake = book.update(table, options.max_outcomes)
        for cell in options.erase:
            erased = erase(book, cell)
            say(f"Erased {plural(erased.outcomes, 'outcome')} and {plural(erased.lines, 'line')} of the log.")
        if unmatched := book.ledger.filter(book.ledger["line"].is_null())["key"][-_UNMATCHED_SHOWN:].to_pylist():
            say(f"No prediction is logged before some outcomes, such as those for {show_all(unmatched)}.")
        return Updated(update_accuracy(book, say), intake)
