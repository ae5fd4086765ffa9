"""One timed run (check, load, check again), and the medians of several."""

import logging
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from statistics import median

from benchmarks.serving.answers import Traffic, check_server
from benchmarks.serving.errors import BenchmarkError
from benchmarks.serving.load import apply_load
from benchmarks.serving.machine import Cores
from benchmarks.serving.process import Running
from benchmarks.serving.workloads import Workload

logger = logging.getLogger("benchmarks")


@dataclass(frozen=True)
class Figures:
    requests_per_second: float
    cpu_us_per_request: float
    p50_us: float
    wrk_busy: float  # The share of its core that wrk used. Near 1, it is wrk that sets the pace.


Rounds = dict[str, dict[str, list[Figures]]]  # By workload, then by what was timed.


def time_run(running: Running, workload: Workload, traffic: Traffic, seconds: int, cores: Cores) -> Figures:
    """Check the answers, apply the load, and check them again. The first check is also the warm-up."""
    try:
        check_server(running.port, running.server.protocol, traffic.questions)
        before = running.cpu_seconds()
        load = apply_load(running.port, traffic.load, workload.connections, seconds, cores.load)
        used = running.cpu_seconds() - before
        check_server(running.port, running.server.protocol, traffic.questions)
    except BenchmarkError as error:
        raise BenchmarkError(f"{workload.title}: {error}") from None
    rate = load.requests / load.seconds
    logger.info("  %s, %s: %.0f requests a second", running.server.name, workload.title, rate)
    return Figures(rate, used / load.requests * 1e6, load.p50_us, load.wrk_cpu_seconds / load.seconds)


def medians(rounds: Sequence[Figures]) -> Figures:
    return Figures(*map(median, zip(*map(astuple, rounds), strict=True)))
