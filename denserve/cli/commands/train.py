from argparse import ArgumentParser, Namespace

import denserve
from denserve.cli.options import TABLE_HELP
from denserve.cli.training import add_training_options, train_and_report


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--name", required=True, help="the model's name in the store")
    parser.add_argument("data", metavar="DATA", help=TABLE_HELP)
    add_training_options(parser)


def run(arguments: Namespace) -> int:
    return train_and_report(arguments, denserve.train)
