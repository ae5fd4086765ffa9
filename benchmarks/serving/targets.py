"""What denserve aims for, and whether the figures reach it."""

from collections.abc import Iterable
from dataclasses import dataclass

from benchmarks.serving.timing import Rounds, medians
from benchmarks.serving.workloads import WORKLOADS


@dataclass(frozen=True)
class Target:
    """`subject` against the best of `others`: at least `ratio` of its rate, or at most `ratio` of its lone p50."""

    workload: str
    subject: str
    others: tuple[str, ...]
    ratio: float


_BOOSTING = ("lightgbm", "lightgbm-batched", "catboost", "catboost-batched")
REAL_TARGETS = (
    Target("adult-1", "denserve", _BOOSTING, 2),
    Target("adult-256", "denserve", _BOOSTING, 2),
    Target("adult-lone", "denserve", _BOOSTING, 0.667),
)
_AGAINST_MOSEC = {"coffee-1": 2, "digits-1": 2, "wide-1": 1.5, "coffee-1000": 3, "digits-256": 2}
SERVER_TARGETS = (
    *(Target(name, "denserve", ("mosec", "mosec-batched"), ratio) for name, ratio in _AGAINST_MOSEC.items()),
    Target("lone", "denserve", ("mosec",), 0.7),
    *(Target(name, "denserve", ("mlserver",), 2) for name in _AGAINST_MOSEC),
    *(Target(name, "denserve", ("fastapi",), 3) for name in _AGAINST_MOSEC),
    Target("lone", "denserve", ("fastapi",), 1),
    *(
        Target(name, protocol, ("denserve",), 0.75)
        for protocol in ("tf-serving", "open-inference")
        for name in _AGAINST_MOSEC
    ),
    Target("digits-256", "binary", ("open-inference",), 3),
)
TRAINED_TARGETS = tuple(Target(name, "trained", ("bare",), 0.85) for name in ("coffee-1", "coffee-1000"))
FIRST_ANSWER_SECONDS = 1.5
RESIDENT_MB = 150


@dataclass(frozen=True)
class Comparison:
    target: Target
    other: str
    ratio: float
    cpu_ratio: float  # The other's CPU time a request over the subject's. Steadier than the rate on a busy machine.
    met: bool


def compare(targets: Iterable[Target], rounds: Rounds) -> list[Comparison]:
    """Judge each target against the figures, leaving out those that name something that was not timed."""
    comparisons = []
    for target in targets:
        figures = {name: medians(runs) for name, runs in rounds.get(target.workload, {}).items()}
        if not figures.keys() >= {target.subject, *target.others}:
            continue
        if WORKLOADS[target.workload].lone:
            p50s = {name: found.p50_us for name, found in figures.items()}
            other = min(target.others, key=p50s.__getitem__)
            ratio = p50s[target.subject] / p50s[other]
            met = ratio <= target.ratio
        else:
            rates = {name: found.requests_per_second for name, found in figures.items()}
            other = max(target.others, key=rates.__getitem__)
            ratio = rates[target.subject] / rates[other]
            met = ratio >= target.ratio
        cpu_ratio = figures[other].cpu_us_per_request / figures[target.subject].cpu_us_per_request
        comparisons.append(Comparison(target, other, ratio, cpu_ratio, met))
    return comparisons


@dataclass(frozen=True)
class Limit:
    """A median that should stay under `limit`."""

    title: str
    unit: str
    rounds: list[float]
    median: float
    limit: float
    met: bool
