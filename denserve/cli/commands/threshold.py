from argparse import ArgumentParser, Namespace

from denserve.cli.options import FILE_HEADING, add_options, add_store_options, given
from denserve.cli.rollout import ROLLOUT_HEADING, report_rollout
from denserve.options import RolloutOptions
from denserve.scores import describe_rows
from denserve.text_table import figure, table
from denserve_training.evaluation.goals import GOALS
from denserve_training.tables.options import FileOptions


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("goal", metavar="GOAL", help=GOALS.replace("%", "%%"))
    parser.add_argument("--target", metavar="COLUMN", help="the labels in the --test file; default: the model's own")
    add_store_options(parser)
    add_options(parser, RolloutOptions, ROLLOUT_HEADING)
    add_options(parser, FileOptions, FILE_HEADING)


def run(arguments: Namespace) -> int:
    from denserve.thresholds import change_threshold

    keywords = given(arguments, RolloutOptions, FileOptions)
    change = change_threshold(arguments.name, arguments.goal, arguments.models, arguments.target, keywords)
    rows = [
        ["", "before", "after"],
        ["threshold", figure(change.old_threshold), f"{change.model.manifest.threshold:g}"],
    ]
    for name in change.before | change.after:
        rows.append([name, figure(change.before.get(name)), figure(change.after.get(name))])
    source = "in the test file" if arguments.test else "held out"
    lines = [*table(rows), f"On {describe_rows(change.rows, change.positives)}, {source}."]
    lines += [f"Warning: {note}" for note in change.notes]
    value = {
        "old_threshold": change.old_threshold,
        "old_scores": change.before,
        "scores": change.after,
        "rows": change.rows,
        "positives": change.positives,
        "warnings": change.notes,
    }
    return report_rollout(arguments, change.model, change.published, value, lines)
