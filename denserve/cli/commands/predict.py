import os
from argparse import ArgumentParser, Namespace

import denserve
from denserve.cli.options import FILE_HEADING, TABLE_HELP, add_options, add_store_options, given
from denserve.cli.output import report
from denserve.messages import say
from denserve.scores import Scores
from denserve_serving.errors import plural
from denserve_training.tables.options import FileOptions


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=TABLE_HELP)
    parser.add_argument("--model", required=True, metavar="NAME")
    parser.add_argument("--version", type=int, metavar="N", help="default: the live one")
    parser.add_argument(
        "--output", metavar="FILE", help=".csv, .tsv, .jsonl or .parquet; default: CSV on standard output"
    )
    parser.add_argument("--target", metavar="COLUMN", help="labels to score against; default: the model's own target")
    parser.add_argument(
        "--interval", type=float, metavar="LEVEL", help="for regression, such as 0.9: add lower and upper"
    )
    add_store_options(parser)
    add_options(parser, FileOptions, FILE_HEADING)


def run(arguments: Namespace) -> None:
    output = arguments.output
    if output == "-":
        output = None
    if output is None and arguments.json:  # Standard output holds the summary alone.
        output = os.devnull
    model = denserve.load(arguments.model, arguments.version, models=arguments.models)
    scored = model.predict_to_file(
        arguments.data, output, target=arguments.target, interval=arguments.interval, **given(arguments, FileOptions)
    )
    lines = [f"Warning: {warning}" for warning in scored.warnings]
    lines.append(f"Scored {plural(scored.rows, 'row')} with {model.name} version {model.version}.")
    scores = Scores(scored.card)
    if scores:
        lines += scores.lines("Against the labels")
    if output is not None:
        value = {
            "model": model.name,
            "version": model.version,
            "rows": scored.rows,
            "labelled_rows": scores.rows,
            "positives": scores.positives,
            "scores": scores,
            "intervals": scores.intervals,
            "baseline": scores.baseline,
            "warnings": scored.warnings,
        }
        report(arguments, value, lines)
    else:
        for line in lines:
            say(line)
