"""Takes a model, a version and decoded rows, and gives a `Prediction` or an error. It knows no transport.

It belongs to the event loop's thread. It answers through callbacks, since a task and a future for each request would
cost more than most predictions.
"""

import asyncio
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from operator import attrgetter
from time import perf_counter
from typing import Any, Protocol

from msgspec import Struct

from denserve_serving.budget import SMALL_BYTES, Budget
from denserve_serving.inference.allowance import Allowance, abandoned_error
from denserve_serving.inference.encoder import Rows
from denserve_serving.inference.ids import shared_id
from denserve_serving.inference.model import Model, Result
from denserve_serving.scheduling.batcher import Batcher
from denserve_serving.scheduling.catalog import ModelEntry
from denserve_serving.scheduling.observers import Observers
from denserve_serving.scheduling.records import Origin, Prediction, Query
from denserve_serving.scheduling.registry import LoadingBatcher, Registry

# Rows and answers that take more than this are checked and written on a thread.
_LOOP_BYTES = 2 << 20


class Caller(Protocol):
    """Whoever waits for one request's answer."""

    origin: Origin
    abandoned: bool  # Whether the caller has gone, so that the work may be skipped.

    def hold_rows(self, size: int) -> None:
        """Take room in the budget for the rows and their answers, or raise."""

    def write(self, prediction: Prediction, large: bool) -> Any:
        """Return the reply. For a large one this runs on a thread. If it raises, `fail` follows."""

    def answer(self, reply: Any) -> None:
        """Send the reply. If this raises, the request has failed: `fail` follows, and no observer is told."""

    def fail(self, error: Exception) -> None:
        """Take the error. Only the caller knows its status, so it is the caller that publishes the failure."""


class Predictor:
    def __init__(self, registry: Registry, observers: Observers, budget: Budget, max_queue_seconds: float) -> None:
        self._registry = registry
        self.observers = observers
        self._budget = budget
        self._max_queue_seconds = max_queue_seconds
        self.reply_thread = ThreadPoolExecutor(1, "denserve-reply")

    def choose(self, query: Query, allowance: Allowance) -> Batcher | LoadingBatcher:
        """Return the batcher of the version that is to answer or, while that loads, a future that callers share."""
        entry = self._registry.catalog.entry(query.model)
        if entry.comparison is None:
            return self._registry.choose(entry, query.version)
        return self._registry.choose(entry, query.version, _id_for_canary(entry, query, allowance))

    async def choose_off_loop(self, query: Query, allowance: Allowance, thread: Executor) -> Batcher | LoadingBatcher:
        """Do as `choose` does, but read the rows' ids on a thread."""
        entry = self._registry.catalog.entry(query.model)
        key = await asyncio.get_running_loop().run_in_executor(thread, _id_for_canary, entry, query, allowance)
        return self._registry.choose(entry, query.version, key)

    def submit(self, batcher: Batcher, rows: Rows, query: Query, caller: Caller) -> None:
        """Start a prediction, which ends in `caller.answer` or `caller.fail`; or refuse it, by raising."""
        size = len(rows) * batcher.row_bytes
        if size > SMALL_BYTES:
            self._budget.check_answers(len(rows), batcher.answer_bytes)
            caller.hold_rows(size)
        batcher.submit(_Item(self, batcher.model, rows, query, caller, size > _LOOP_BYTES), self._max_queue_seconds)

    def model_name(self, query: Query) -> str | None:
        """Return the name of the model that `query` is for, if the store has that model."""
        catalog = self._registry.catalog
        name = query.model
        if name is None:
            name = catalog.default
        return name if name in catalog.entries else None

    def close(self) -> None:
        self.reply_thread.shutdown(wait=False)


def _id_for_canary(entry: ModelEntry, query: Query, allowance: Allowance) -> str | None:
    """Return the id that a request's rows share, if a canary may take that request."""
    comparison = entry.comparison
    if comparison is None or not comparison.share or query.version is not None:
        return None
    live = comparison.live
    column = live.manifest.id_column or comparison.batcher.model.manifest.id_column
    if column is None:
        return None
    return shared_id(query.each_row(allowance), column, live.encoder.names)


class _Item(Struct):
    """One request in a batcher's queue."""

    predictor: Predictor
    model: Model
    rows: Rows
    query: Query
    caller: Caller
    is_large: bool

    abandoned = property(attrgetter("caller.abandoned"))  # It is read for every request, and this makes no call.

    def finish(self, result: Result, start: int, stop: int) -> None:
        prediction = Prediction(self.model, result, start, stop, self.query, self.caller.origin)
        if self.is_large:
            writing = asyncio.get_running_loop().run_in_executor(self.predictor.reply_thread, self._write, prediction)
            writing.add_done_callback(partial(self._written, prediction))
        else:
            self._answer(prediction, self._write(prediction))

    def fail(self, error: Exception) -> None:
        self.caller.fail(error)

    def _write(self, prediction: Prediction) -> Any:
        if self.caller.abandoned:
            raise abandoned_error()
        if prediction.result.suspect is not None:
            self.model.check(prediction.result, prediction.start, prediction.stop, self.query.warnings)
        return self.caller.write(prediction, self.is_large)

    def _written(self, prediction: Prediction, writing: asyncio.Future[Any]) -> None:
        try:
            self._answer(prediction, writing.result())
        except Exception as error:
            self.caller.fail(error)

    def _answer(self, prediction: Prediction, reply: Any) -> None:
        self.caller.answer(reply)
        prediction.seconds = perf_counter() - prediction.origin.received_at
        self.predictor.observers.publish(prediction)
