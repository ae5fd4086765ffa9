from argparse import ArgumentParser, Namespace

from denserve.options import file_options, store_to_write
from denserve.output import say
from denserve.training_options import add_training_options, spec_options
from denserve.training_report import report_outcome


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--name", required=True, help="the model's name in the store")
    add_training_options(parser)


def run(arguments: Namespace) -> int:
    from training.job import train
    from training.spec import make_spec

    spec = make_spec(arguments.spec, spec_options(arguments))
    outcome = train(store_to_write(arguments), arguments.name, arguments.data, file_options(arguments), spec, say)
    return report_outcome(arguments, outcome)
