"""Picks the command, and turns its outcome into an exit status."""

import argparse
import importlib
import sys

from denserve.cli.output import fail, flush_or_discard
from denserve.messages import on_command_line

COMMANDS = {
    "serve": "serve the store over HTTP",
    "train": "train a model on a table, and publish it",
    "retrain": "train a model again on new data, and put it live if it passes the gate",
    "outcomes": "take in what really happened, and score the answers that were given",
    "threshold": "publish the live network again with another threshold",
    "import": "publish a Keras, ONNX or weights file",
    "predict": "score a file",
    "models": "list models, versions and scores",
    "promote": "make a version live, or try it as a canary or shadow",
    "rollback": "end a canary or shadow, or else return to the version that was live before",
    "prune": "remove old versions",
    "default": "set the model that answers when a request names none",
    "doctor": "say which device would serve, and check it against the CPU",
}
FAILED = 1
BAD_INPUT = 2
REFUSED = 3
INTERRUPTED = 130
CLOSED_PIPE = 141  # What a shell reports for a program that SIGPIPE ended.


def main(argv: list[str] | None = None) -> int:
    try:
        importlib.import_module("denserve_serving")  # It says so if it cannot run here.
    except ImportError as error:
        print(f"error: {error}", file=sys.stderr)
        return FAILED
    if argv is None:
        argv = sys.argv[1:]
    try:
        with on_command_line():
            return _dispatch(argv)
    except BrokenPipeError:
        return CLOSED_PIPE
    finally:
        flush_or_discard()


def _dispatch(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="denserve", description="Decisions from a table, over HTTP.", suggest_on_error=True
    )
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".", allow_abbrev=False)
        if argv[:1] == [name]:
            module = importlib.import_module(f"denserve.cli.commands.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    if arguments.command is not None:
        return _run(arguments)
    if not arguments.version:
        parser.error("name a command: " + ", ".join(COMMANDS))
    print("denserve", importlib.import_module("importlib.metadata").version("denserve"))
    return 0


def _exit_status(error: Exception) -> int:
    from denserve_serving.errors import InputError, RefusedError

    if isinstance(error, InputError):
        return BAD_INPUT
    if isinstance(error, RefusedError):
        return REFUSED
    return FAILED


def _run(arguments: argparse.Namespace) -> int:
    from denserve_serving.errors import DenserveError

    try:
        return int(arguments.run(arguments) or 0)
    except DenserveError as error:
        fail(arguments, str(error), error.code)
        return _exit_status(error)
    except BrokenPipeError:
        return CLOSED_PIPE
    except OSError as error:
        fail(arguments, f"{error.filename}: {error.strerror}" if error.filename else str(error), "failed")
        return FAILED
    except KeyboardInterrupt:
        fail(arguments, "interrupted", "interrupted")
        return INTERRUPTED
