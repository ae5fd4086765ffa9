"""The benchmark's parts. Each fills a store of its own, and starts its servers afresh in every round."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.serving import process, targets
from benchmarks.serving.adult import add_adult
from benchmarks.serving.answers import Traffic, make_traffic
from benchmarks.serving.machine import Cores
from benchmarks.serving.networks import COFFEE, NETWORKS
from benchmarks.serving.protocols import PREDICT
from benchmarks.serving.servers import BOOSTING, DENSERVE, Server
from benchmarks.serving.stores import add_bare, add_example, add_trained_coffee
from benchmarks.serving.targets import Comparison, Limit, compare
from benchmarks.serving.timing import Rounds, time_run
from benchmarks.serving.workloads import WORKLOADS, Workload

logger = logging.getLogger("benchmarks")


@dataclass(frozen=True)
class Plan:
    servers: Sequence[Server]
    workloads: Sequence[Workload]
    seconds: int
    rounds: int
    cores: Cores
    tables: Path | None


@dataclass(frozen=True)
class Section:
    title: str
    rounds: Rounds = field(default_factory=dict)
    comparisons: Sequence[Comparison] = ()
    limits: Sequence[Limit] = ()


def real(plan: Plan, store: Path) -> Section:
    title = "Real traffic: named rows, and trained models"
    workloads = [workload for workload in plan.workloads if workload.model == "adult"]
    if plan.tables is None or not workloads:
        logger.info(" skipped: it needs --tables, and a workload of adult")
        return Section(title)
    models = add_adult(store, plan.tables)
    entrants = [server for server in plan.servers if server is DENSERVE or server in BOOSTING]
    traffic = {
        (library, workload): make_traffic(PREDICT, model, workload)
        for library, model in models.items()
        for workload in workloads
    }
    rounds = _time_in_turn(
        plan, store, entrants, workloads, lambda server, workload: traffic[server.name.split("-")[0], workload]
    )
    return Section(title, rounds, compare(targets.REAL_TARGETS, rounds))


def servers(plan: Plan, store: Path) -> Section:
    workloads = [workload for workload in plan.workloads if workload.model in NETWORKS]
    models = {name: add_bare(store, NETWORKS[name]) for name in {workload.model for workload in workloads}}
    entrants = [server for server in plan.servers if server not in BOOSTING and workloads]
    traffic = {
        (protocol, workload): make_traffic(protocol, models[workload.model], workload)
        for protocol in {server.protocol for server in entrants}
        for workload in workloads
    }
    rounds = _time_in_turn(plan, store, entrants, workloads, lambda server, load: traffic[server.protocol, load])
    return Section("Bare numbers", rounds, compare(targets.SERVER_TARGETS, rounds))


def _time_in_turn(
    plan: Plan,
    store: Path,
    entrants: Sequence[Server],
    workloads: Sequence[Workload],
    traffic_for: Callable[[Server, Workload], Traffic],
) -> Rounds:
    rounds: Rounds = {workload.name: {} for workload in workloads}
    for order in _turns(entrants, plan.rounds):
        for server in order:
            with process.run(server, store, plan.cores.server, traffic_for(server, workloads[0]).load[0]) as running:
                for workload in workloads:
                    figures = time_run(running, workload, traffic_for(server, workload), plan.seconds, plan.cores)
                    rounds[workload.name].setdefault(server.name, []).append(figures)
    return rounds


def trained(plan: Plan, store: Path) -> Section:
    title = "The trained `coffee` against a bare file of its shape"
    wanted = {target.workload for target in targets.TRAINED_TARGETS}
    workloads = [workload for workload in plan.workloads if workload.name in wanted]
    if not workloads:
        return Section(title)
    models = {"trained": add_trained_coffee(store), "bare": add_bare(store, COFFEE, "bare")}
    traffic = {
        (label, workload): make_traffic(DENSERVE.protocol, model, workload)
        for label, model in models.items()
        for workload in workloads
    }
    rounds: Rounds = {workload.name: {} for workload in workloads}
    for order in _turns(models, plan.rounds):
        with process.run(DENSERVE, store, plan.cores.server, traffic["trained", workloads[0]].load[0]) as running:
            for workload in workloads:
                for label in order:
                    figures = time_run(running, workload, traffic[label, workload], plan.seconds, plan.cores)
                    rounds[workload.name].setdefault(label, []).append(figures)
    return Section(title, rounds, compare(targets.TRAINED_TARGETS, rounds))


def startup(plan: Plan, store: Path) -> Section:
    workload = WORKLOADS["coffee-1"]
    traffic = make_traffic(DENSERVE.protocol, add_trained_coffee(store), workload)
    add_example(store, "digits")
    seconds = []
    idle_mb = []
    loaded_mb = []
    for _ in _turns([DENSERVE], plan.rounds):
        with process.run(DENSERVE, store, plan.cores.server, traffic.load[0]) as running:
            seconds.append(running.first_answer_seconds)
            idle_mb.append(running.resident_bytes() / 1e6)
            time_run(running, workload, traffic, 1, plan.cores)
            loaded_mb.append(running.resident_bytes() / 1e6)
    limits = [
        _limit("process start to first answer", "s", seconds, targets.FIRST_ANSWER_SECONDS),
        _limit("resident at the first answer", "MB", idle_mb, targets.RESIDENT_MB),
        _limit("resident after a second of load", "MB", loaded_mb, targets.RESIDENT_MB),
    ]
    return Section("Start-up and memory, with the example models", limits=limits)


SECTIONS = {"real": real, "servers": servers, "trained": trained, "startup": startup}


def _turns[T](entrants: Iterable[T], rounds: int) -> Iterator[list[T]]:
    """Yield each round's order: backwards every other time, so that a machine that changes speed favours nobody."""
    order = list(entrants)
    for index in range(rounds):
        logger.info(" round %d of %d", index + 1, rounds)
        yield order[::-1] if index % 2 else order


def _limit(title: str, unit: str, rounds: list[float], limit: float) -> Limit:
    return Limit(title, unit, rounds, median(rounds), limit, median(rounds) < limit)
