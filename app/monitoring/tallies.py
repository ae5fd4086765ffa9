"""One worker's counts. A request only appends to lists, which numpy adds up now and then.

Every label comes from the store or from denserve itself, never from a caller. It belongs to the event loop's thread.
"""

from collections import Counter

import numpy as np

from app.inference.model import Model
from app.inference.session import Array

# A series is a metric's name and its label values. A histogram's last label is its bucket's index, or "sum".
Series = tuple[str, ...]
BUCKETS = {
    "request_seconds": (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
    "batch_rows": (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 4096),
}
_FOLD_ROWS = 20_000


class Answers:
    """The answers that one version has given in one protocol since they were last added up."""

    __slots__ = ("passes", "rows", "seconds", "values")

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self.values: list[Array] = []
        self.passes: list[int] = []
        self.rows = 0


class Tallies:
    def __init__(self) -> None:
        self._counts: Counter[Series] = Counter()
        self._pending: dict[tuple[Model, str, float | None], Answers] = {}

    def answered(
        self, model: Model, protocol: str, threshold: float | None, seconds: float, values: Array, pass_rows: int
    ) -> None:
        """`pass_rows` is the size of the pass for the first request in it, and 0 for the others."""
        answers = self._pending.get(key := (model, protocol, threshold))
        if answers is None:
            if len(self._pending) > 64:
                self.fold()
            answers = self._pending[key] = Answers()
        answers.seconds.append(seconds)
        answers.values.append(values)
        if pass_rows:
            answers.passes.append(pass_rows)
        # A request counts for more than its rows, so that neither many requests nor many rows pile up.
        answers.rows += len(values) + 20
        if answers.rows > _FOLD_ROWS:
            self.fold()

    def count(self, *series: str) -> None:
        self._counts[series] += 1

    def totals(self) -> dict[Series, float]:
        self.fold()
        return dict(self._counts)

    def fold(self) -> None:
        """This also lets go of versions that have been swapped out."""
        pending, self._pending, counts = self._pending, {}, self._counts
        for (model, protocol, threshold), answers in pending.items():
            counts["requests", protocol, model.name, "200"] += len(answers.seconds)
            counts["rows", model.name, str(model.version)] += sum(map(len, answers.values))
            self._observe("request_seconds", model.name, answers.seconds)
            self._observe("batch_rows", model.name, answers.passes)
            if (classes := model.decider.classes) and (values := [part for part in answers.values if len(part)]):
                picks = np.bincount(model.decider.picks(np.concatenate(values), threshold))
                for index in np.flatnonzero(picks):
                    counts["decisions", model.name, str(classes[index])] += int(picks[index])

    def _observe(self, metric: str, model: str, values: list[float] | list[int]) -> None:
        for bucket, count in enumerate(np.bincount(np.searchsorted(BUCKETS[metric], values)).tolist()):
            self._counts[metric, model, str(bucket)] += count
        self._counts[metric, model, "sum"] += sum(values)  # type: ignore[assignment]
