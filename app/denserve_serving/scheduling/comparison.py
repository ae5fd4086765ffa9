"""Compares a canary or shadow version with the live one on copies of its traffic, off the callers' path."""

import hashlib
import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from random import random
from typing import NamedTuple

import numpy as np

from denserve_serving.errors import DenserveError
from denserve_serving.inference.allowance import UNLIMITED
from denserve_serving.inference.model import Model
from denserve_serving.runtime.session import Array
from denserve_serving.scheduling.batcher import Batcher
from denserve_serving.scheduling.observers import Observer
from denserve_serving.scheduling.records import Prediction, PredictionGroup, Query

logger = logging.getLogger("denserve")

# Copies beyond these are dropped.
_MAX_COPIES = 512
_MAX_BYTES = 16 << 20
# After comparing, the thread rests this many times as long, so that it takes a tenth of a core at most.
_REST_FACTOR = 9
_MAX_REST_SECONDS = 2
_GATHER_SECONDS = 0.02
# Regression answers agree within this share of the live one.
_AGREEMENT = 0.01


class _Copy(NamedTuple):
    """One request, and what the live version answered."""

    query: Query  # Its rows are encoded afresh, since each version has its own category codes.
    values: Array
    predictions: Array
    size_bytes: int


@dataclass
class ComparisonTotals:
    rows: int = 0
    agreed: int = 0
    total_difference: float = 0.0
    max_difference: float = 0.0
    dropped_rows: int = 0
    failed_rows: int = 0

    @property
    def agreement(self) -> float | None:
        return min(1.0, self.agreed / self.rows) if self.rows else None


class Comparison:
    """A canary, or a shadow if `percent` is None. The loop's thread calls `offer`, and its own thread does the rest."""

    def __init__(self, batcher: Batcher, live: Model, percent: float | None) -> None:
        self.batcher = batcher
        self.live = live
        self.percent = percent
        self.share = (percent or 0) / 100
        self.totals = ComparisonTotals()
        self._copies: deque[_Copy] = deque()
        self._offered_bytes = 0
        self._taken_bytes = 0
        self._thread = ThreadPoolExecutor(1, "denserve-comparison")
        self._scheduled = False

    @property
    def role(self) -> str:
        return "canary" if self.percent else "shadow"

    def takes(self, key: str | None) -> bool:
        """Say whether a request goes to the canary. One id always goes one way, on every worker and replica."""
        if key is None:
            return random() < self.share
        text = f"{self.batcher.model.version} {key}".encode(errors="replace")
        return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) < self.share * 2**64

    def offer(self, prediction: Prediction) -> None:
        """Queue a copy of one of the live version's predictions, or drop it if too many are waiting."""
        count = prediction.stop - prediction.start
        size = prediction.origin.body_bytes + prediction.result.size_bytes(count)
        if len(self._copies) >= _MAX_COPIES or self._offered_bytes - self._taken_bytes + size > _MAX_BYTES:
            self.totals.dropped_rows += count
            return
        self._offered_bytes += size
        result = prediction.result
        own = slice(prediction.start, prediction.stop)
        self._copies.append(_Copy(prediction.query, result.values[own], result.predictions[own], size))
        if not self._scheduled:
            self._scheduled = True
            self._thread.submit(self._work)

    def _work(self) -> None:
        time.sleep(_GATHER_SECONDS)
        self._scheduled = False
        started = time.thread_time()
        copies = [self._copies.popleft() for _ in range(len(self._copies))]
        try:
            self._compare(copies)
        except Exception:
            logger.exception("a %s version could not be compared with the live one", self.role)
        self._taken_bytes += sum(copy.size_bytes for copy in copies)
        time.sleep(min(_MAX_REST_SECONDS, _REST_FACTOR * (time.thread_time() - started)))

    def _compare(self, copies: list[_Copy]) -> None:
        if not copies:
            return
        model = self.batcher.model
        totals = self.totals
        try:
            result = model.predict(model.encoder.matrix([copy.query.rows(model, UNLIMITED) for copy in copies]))
        except DenserveError:
            if len(copies) == 1:
                totals.failed_rows += len(copies[0].values)
            else:  # Halve them until the refused requests stand alone.
                self._compare(copies[::2])
                self._compare(copies[1::2])
            return
        values = result.values
        live_values = np.concatenate([copy.values for copy in copies])
        if values.dtype.kind == "O" or values.shape != live_values.shape:  # Text, which can only be equal or not.
            totals.agreed += sum(a == b for a, b in zip(values.tolist(), live_values.tolist(), strict=True))
            totals.rows += len(values)
            return
        differences = np.abs(values.astype(np.float64) - live_values).reshape(len(values), -1)
        if model.decider.classes is None:
            same = (differences <= _AGREEMENT * np.abs(live_values).reshape(differences.shape)).all(axis=1)
        else:
            same = result.predictions == np.concatenate([copy.predictions for copy in copies])
        totals.agreed += int(same.sum())
        totals.total_difference += float(differences.max(axis=1).sum())
        totals.max_difference = max(totals.max_difference, float(differences.max()))
        totals.rows += len(values)


class ComparisonObserver(Observer):
    """Offers a live version's predictions to the comparison that `find` gives for it, if there is one."""

    def __init__(self, find: Callable[[Model], Comparison | None]) -> None:
        self._find = find

    def on_predictions(self, group: PredictionGroup) -> None:
        comparison = self._find(group.model)
        if comparison is not None and group.result.aligned and not group.synthetic:
            for prediction in group.predictions:
                comparison.offer(prediction)
