import os
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from app.errors import InputError, plural
from app.store.layout import Store
from denserve.options import add_file_options, add_store_options, file_options
from denserve.output import figure, report, say, table


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="a CSV, TSV or Parquet file, gzipped or not")
    parser.add_argument("--model", required=True, metavar="NAME")
    parser.add_argument("--version", type=int, metavar="N", help="default: the live one")
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help=".csv, .tsv or .parquet; default: CSV on standard output"
    )
    parser.add_argument("--target", metavar="COLUMN", help="labels to score against; default: the model's own target")
    add_store_options(parser)
    add_file_options(parser)


def run(arguments: Namespace) -> None:
    from app.inference.device import Device
    from app.inference.loading import load_named
    from training.file_scoring import score_file
    from training.model_file import ModelFile

    if arguments.output and not arguments.output.parent.is_dir():
        raise InputError(f"cannot write {arguments.output}: its folder does not exist")
    model = load_named(Store.for_reading(arguments.models), arguments.model, arguments.version, Device())
    source = ModelFile(arguments.data, file_options(arguments), model, arguments.target, arguments.missing or [])
    # With --json, standard output holds the summary alone.
    scored = score_file(source, model, arguments.output or (Path(os.devnull) if arguments.json else None))
    lines = [f"Warning: {warning}" for warning in scored.warnings]
    lines.append(f"Scored {plural(scored.rows, 'row')} with {model.name} version {model.version}.")
    if scored.scores:
        lines.append(f"Against the labels of {plural(scored.labelled_rows, 'row')}:")
        lines += table([[name, figure(score)] for name, score in scored.scores.items()], "  ")
    if arguments.output or arguments.json:
        report(arguments, {"model": model.name, "version": model.version, **asdict(scored)}, lines)
    else:
        for line in lines:
            say(line)
