"""Times denserve beside its peers, on one core, and prints the ratios beside their targets.

A missed target is marked in the report. The exit status is 1 only for a run that failed: a wrong answer, a status
other than 200, a socket error, or a server that did not start.
"""

import logging
import os
import signal
import sys
import tempfile
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from benchmarks.serving.errors import BenchmarkError
from benchmarks.serving.machine import choose_cores, describe_machine
from benchmarks.serving.report import Report, as_json, as_markdown
from benchmarks.serving.sections import SECTIONS, Plan
from benchmarks.serving.servers import SERVERS
from benchmarks.serving.workloads import WORKLOADS

logger = logging.getLogger("benchmarks")


def main() -> int:
    arguments = _parse()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding stops the server that is running.
    try:
        report = _run(arguments)
    except BenchmarkError as error:
        logger.error("The benchmark failed. %s", error)
        return 1
    except KeyboardInterrupt:
        return 130
    if arguments.json:
        print(as_json(report))
    else:
        print(as_markdown(report))
    return 0


def _run(arguments: Namespace) -> Report:
    cores = choose_cores()
    os.sched_setaffinity(0, {cores.load})  # Polling a server that is starting must not take its core.
    servers = [server for name, server in SERVERS.items() if name in arguments.servers]
    workloads = [workload for name, workload in WORKLOADS.items() if name in arguments.workloads]
    plan = Plan(servers, workloads, arguments.seconds, arguments.rounds, cores, arguments.tables)
    sections = {}
    for name, section in SECTIONS.items():
        if name in arguments.sections:
            logger.info("%s", name)
            with tempfile.TemporaryDirectory(prefix="denserve-benchmark-") as store:
                sections[name] = section(plan, Path(store))
    return Report(plan.seconds, plan.rounds, describe_machine(cores), sections)


def _parse() -> Namespace:
    parser = ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("--tables", type=Path, metavar="FOLDER", help="where adult_train.csv is, for real traffic")
    parser.add_argument("--seconds", type=_count, default=3, help="the length of one timed run (default 3)")
    parser.add_argument("--rounds", type=_count, default=3, help="the runs that each median is taken over (default 3)")
    for option, names in (("--sections", SECTIONS), ("--servers", SERVERS), ("--workloads", WORKLOADS)):
        text = f"any of {', '.join(names)} (default all)"
        parser.add_argument(option, nargs="+", choices=list(names), default=list(names), metavar="NAME", help=text)
    parser.add_argument("--json", action="store_true", help="print JSON, with every round, in place of Markdown")
    return parser.parse_args()


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number from 1, got {text!r}")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
