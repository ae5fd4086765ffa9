from argparse import ArgumentParser, Namespace

from denserve.cli.options import add_log_option, add_options, add_store_options, given
from denserve.cli.rollout import describe_check, report_deployment
from denserve.messages import say
from denserve.options import CanaryOptions, build
from denserve.stores import local_path, store_to_write


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("number", type=int, metavar="VERSION")
    add_options(parser, CanaryOptions, None)
    add_log_option(parser, "go ahead only if the gate passes it on the outcomes in this folder")
    parser.add_argument("--force", action="store_true", help="overrule the gate; the history records it")
    add_store_options(parser)


def run(arguments: Namespace) -> None:
    from denserve_training.release.rollouts import promote

    options = build(CanaryOptions, given(arguments, CanaryOptions))
    store = store_to_write(arguments.models)
    on_outcomes = None
    if arguments.prediction_log is not None:
        from denserve_training.outcomes.replay import judge_on_outcomes

        log = local_path(arguments.prediction_log, "the prediction log")
        on_outcomes = judge_on_outcomes(store, arguments.name, arguments.number, log, say)
        for check in on_outcomes[1].checks:
            say(describe_check(check))
    deployment = promote(
        store, arguments.name, arguments.number, options.canary, options.shadow, arguments.force, on_outcomes
    )
    report_deployment(arguments, deployment)
