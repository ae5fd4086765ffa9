from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from denserve.cli.options import FILE_HEADING, add_log_option, add_optional_table, add_options, add_store_options, given
from denserve.cli.output import report
from denserve.live_accuracy import OutcomeOptions, update_outcomes
from denserve.text_table import figure, table
from denserve_serving.errors import plural
from denserve_serving.store.accuracy import Accuracy, Scored, Trial
from denserve_training.tables.options import FileOptions

_SHOWN_SCORES = ("auc", "accuracy", "log_loss", "rmse", "mae")
_SHOWN_LINES = 12


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    add_optional_table(parser, "FILE", "with none, only what the service has received is taken in")
    add_log_option(parser, "the folder that the service logs to (DENSERVE_PREDICTION_LOG)")
    add_options(parser, OutcomeOptions, None)
    add_store_options(parser)
    add_options(parser, FileOptions, FILE_HEADING)


def run(arguments: Namespace) -> None:
    options = given(arguments, OutcomeOptions, FileOptions)
    accuracy, intake = update_outcomes(
        arguments.name, arguments.data, arguments.prediction_log, arguments.models, options
    )
    lines = [
        f"Outcomes taken in: {intake.new:,} new, {intake.corrected:,} corrected, {intake.unchanged:,} known already.",
        f"Outcomes kept: {accuracy.outcomes:,}. Unmatched, with no logged prediction: {accuracy.unmatched:,}.",
    ]
    if accuracy.repeats:
        lines.append(f"Not scored, since their prediction has an earlier outcome: {accuracy.repeats:,}.")
    lines += _score_tables(accuracy)
    if accuracy.trial is not None:
        lines += _trial_lines(accuracy.trial)
    lines.append(f"{'DEGRADED' if accuracy.degraded else 'Not flagged'}: {accuracy.reason}.")
    report(arguments, accuracy.model_dump(mode="json") | {"taken_in": asdict(intake)}, lines)


def _score_tables(accuracy: Accuracy) -> list[str]:
    names = [name for name in _SHOWN_SCORES if any(name in each.scores for each in accuracy.versions.values())]
    if not names:
        return []
    by_version = [["Version", "rows", *(title for name in names for title in (f"{name} (95%)", "in training"))]]
    for version, scored in list(accuracy.versions.items())[-_SHOWN_LINES:]:
        cells = [cell for name in names for cell in (_with_interval(scored, name), figure(scored.training.get(name)))]
        by_version.append([version, f"{scored.rows:,}", *cells])
    by_week = [["Week from", "rows", *(f"{name} (95%)" for name in names)]]
    for period in accuracy.periods[-_SHOWN_LINES:]:
        by_week.append([period.start, f"{period.rows:,}", *(_with_interval(period, name) for name in names)])
    return ["", *table(by_version), "", *table(by_week), ""]


def _with_interval(scored: Scored, name: str) -> str:
    if name not in scored.scores:
        return ""
    return f"{figure(scored.scores[name])} ({' to '.join(map(figure, scored.intervals[name]))})"


def _trial_lines(trial: Trial) -> list[str]:
    lines = []
    if names := [name for name in _SHOWN_SCORES if name in trial.scores]:
        rows = [[f"On the same {plural(trial.rows, 'row')}", *names]]
        rows.append([f"Version {trial.version}", *(figure(trial.scores[name]) for name in names)])
        rows.append([f"The live version {trial.live}", *(figure(trial.live_scores.get(name)) for name in names)])
        lines = table(rows)
    return [
        *lines,
        f"The gate would {'pass' if trial.passed else 'refuse'} version {trial.version}: {trial.reason}.",
        "",
    ]
