from argparse import ArgumentParser, Namespace
from functools import partial

import denserve
from denserve.cli.options import add_log_option, add_optional_table
from denserve.cli.training import add_training_options, train_and_report


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    add_optional_table(parser, "DATA", "optional with --prediction-log")
    add_log_option(parser, "learn from the rows in this folder that have an outcome, and judge on the latest")
    add_training_options(parser, without=["like"])


def run(arguments: Namespace) -> int:
    return train_and_report(arguments, partial(denserve.retrain, prediction_log=arguments.prediction_log))
