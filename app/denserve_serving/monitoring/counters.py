"""One worker's counters and histograms. Predictions are only appended to lists, which numpy adds up now and then.

Every label comes from the store or from denserve itself, never from a caller. It belongs to the event loop's thread.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from denserve_serving.inference.model import Model
from denserve_serving.runtime.session import Array
from denserve_serving.scheduling.observers import Observer
from denserve_serving.scheduling.records import FailedRequest, PredictionGroup

# A series is a metric's name and its label values. A histogram's last label is its bucket's index, or "sum".
Series = tuple[str, ...]
Samples = dict[Series, float]

BUCKETS = {
    "request_seconds": (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
    "batch_rows": (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 4096),
}
_CALLER_GONE_STATUS = 499
# The lists are added up once they hold this many values. A group counts for some more, so small ones cannot pile up.
_MAX_PENDING_VALUES = 200_000
_VALUES_PER_GROUP = 400


@dataclass(slots=True)
class _Pending:
    """Predictions of one version, in one protocol, that have not been added up yet."""

    rows: int = 0
    gpu_rows: int = 0
    request_seconds: list[float] = field(default_factory=list)
    batch_rows: list[float] = field(default_factory=list)
    picks: list[Array] = field(default_factory=list)  # Of the rows that count as decisions.


class Counters(Observer):
    def __init__(self) -> None:
        self._counts: Samples = defaultdict(int)
        self._pending: dict[tuple[Model, str], _Pending] = defaultdict(_Pending)
        self._pending_values = 0

    def on_predictions(self, group: PredictionGroup) -> None:
        result = group.result
        count = group.stop - group.start
        pending = self._pending[group.model, group.protocol]
        pending.rows += count
        pending.gpu_rows += min(result.gpu_rows, count)
        pending.request_seconds += [prediction.seconds for prediction in group.predictions]
        if group.start == 0:  # Each pass counts once.
            pending.batch_rows.append(len(result.rows))
        if not group.synthetic and group.model.decider.classes and len(result.values):
            own = slice(group.start, group.stop)
            picks = group.model.decider.picks(result.values[own], group.threshold, result.graph_picks_at(own))
            pending.picks.append(picks)
        self._pending_values += count + _VALUES_PER_GROUP
        if self._pending_values > _MAX_PENDING_VALUES:
            self.flush()

    def on_failure(self, failure: FailedRequest) -> None:
        status = failure.status
        if failure.code == "abandoned":
            status = _CALLER_GONE_STATUS
        self.increment("requests", failure.origin.protocol, failure.model_name or "", str(status))
        self.increment("errors", failure.code)

    def increment(self, *series: str) -> None:
        self._counts[series] += 1

    def samples(self) -> Samples:
        self.flush()
        return dict(self._counts)

    def flush(self) -> None:
        """Add up the pending predictions. This also lets go of versions that have been swapped out."""
        counts = self._counts
        self._pending_values = 0
        while self._pending:
            (model, protocol), pending = self._pending.popitem()
            counts["requests", protocol, model.name, "200"] += len(pending.request_seconds)
            counts["rows", model.name, str(model.version)] += pending.rows
            counts["device_rows", model.name, "cpu"] += pending.rows - pending.gpu_rows
            counts["device_rows", model.name, "cuda"] += pending.gpu_rows
            self._add_to_histogram("request_seconds", model.name, pending.request_seconds)
            self._add_to_histogram("batch_rows", model.name, pending.batch_rows)
            self._count_decisions(model, pending)

    def _add_to_histogram(self, metric: str, model_name: str, values: list[float]) -> None:
        counts = np.bincount(np.searchsorted(BUCKETS[metric], values))
        for bucket, count in enumerate(counts.tolist()):
            self._counts[metric, model_name, str(bucket)] += count
        self._counts[metric, model_name, "sum"] += sum(values)

    def _count_decisions(self, model: Model, pending: _Pending) -> None:
        classes = model.decider.classes
        if not classes or not pending.picks:
            return
        counts = np.bincount(np.concatenate(pending.picks))
        for index in np.flatnonzero(counts):
            self._counts["decisions", model.name, str(classes[index])] += int(counts[index])
