"""Reads what `denserve outcomes` found. It reads files, so call it off the event loop."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from denserve_serving.errors import LoadError
from denserve_serving.monitoring.counters import Samples
from denserve_serving.store.accuracy import Accuracy
from denserve_serving.store.outcome_folder import OutcomeFolder


def read_accuracy(log: Path, name: str) -> Accuracy:
    return Accuracy.read(OutcomeFolder(log, name).accuracy) or Accuracy(model=name)


def accuracy_gauges(log: Path, names: Iterable[str]) -> Samples:
    gauges: Samples = {}
    for name in names:
        try:
            accuracy = read_accuracy(log, name)
        except LoadError:  # Its route names the cause.
            continue
        if accuracy.updated is None:
            continue
        gauges["degraded", name] = int(accuracy.degraded)
        gauges["outcomes", name] = accuracy.outcomes
        gauges["unmatched_outcomes", name] = accuracy.unmatched
        age = datetime.now(UTC) - datetime.fromisoformat(accuracy.updated)
        gauges["accuracy_age_seconds", name] = age.total_seconds()
        if accuracy.recent is not None:
            gauges |= {("live_score", name, score): value for score, value in accuracy.recent.scores.items()}
    return gauges
