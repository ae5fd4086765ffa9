"""Runs the rows that are waiting as one forward pass, and never waits for more.

Items are submitted and answered on the event loop's thread. One thread at a time takes them from the queue and runs
them: the loop's while the work is short, and otherwise the model's own.
"""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import call
from time import perf_counter, thread_time
from typing import Protocol

from denserve_serving.errors import InputError, UnavailableError, show
from denserve_serving.inference.allowance import abandoned_error
from denserve_serving.inference.encoder import Rows
from denserve_serving.inference.model import PASS_ROWS, Model, Result
from denserve_serving.scheduling.backlog import Backlog

logger = logging.getLogger("denserve")

# A pass expected to be shorter than this runs on the loop, where it saves two thread switches.
LOOP_SECONDS = 0.004
# A longer pass is cut to about this, so that a large request lets small ones in between.
PASS_SECONDS = 0.02
# And so is one whose answers would take more than this, since its replies may all be written in one turn of the loop.
_PASS_ANSWER_BYTES = 4 << 20
_MIN_PASS_ROWS = 16
# An output is held, and then written as text, which takes three and a half times as much.
_ANSWER_FACTOR = 4.5
_DECISION_BYTES = 16
_WARM_UP_ROWS = 32
_WARM_UP_PASSES = 3
_MIN_MEASURED_SECONDS = 1e-7
# The estimate of a row's cost moves by this share of the way to each measurement.
_SMOOTHING = 0.25
# A measurement counts as at most this many times the estimate, so that one stall of the machine does not send many
# short passes to the thread.
_MAX_SLOWDOWN = 8


class BatchItem(Protocol):
    """One request's encoded rows. It ends in `finish` or in `fail`; what `finish` raises is passed to `fail`."""

    rows: Rows

    @property
    def abandoned(self) -> bool:
        """Whether the caller has gone, so that the work may be skipped."""

    def finish(self, result: Result, start: int, stop: int) -> None: ...

    def fail(self, error: Exception) -> None: ...


class Batcher:
    def __init__(self, model: Model, loop: asyncio.AbstractEventLoop) -> None:
        """Warm the model up and time it. That takes a while, so make a batcher off the loop."""
        self.model = model
        self._loop = loop
        self._waiting: deque[BatchItem] = deque()
        # Each count has one writer. Of a large item only the next piece counts: the others let new items go first.
        self._submitted_rows = 0
        self._taken_rows = 0
        self._active = False
        # Its thread starts with the first long pass, and ends when the batcher is dropped.
        self._thread = ThreadPoolExecutor(1, f"denserve-{model.name}")
        self._deliveries: Backlog[Callable[[], None]] = Backlog(call, loop)  # Of the thread's passes.
        self._typical_row = model.encoder.encode([model.typical_row()], {})
        self.answer_bytes = self._measure_answer()  # For one row.
        self.row_bytes = self._typical_row.nbytes + self.answer_bytes
        self._max_pass_rows = min(PASS_ROWS, _PASS_ANSWER_BYTES // self.answer_bytes)
        _ = model.typed_rows
        self._fixed_seconds = self._warm_up(1)
        extra_seconds = self._warm_up(_WARM_UP_ROWS) - self._fixed_seconds
        self._row_seconds = max(extra_seconds, _MIN_MEASURED_SECONDS) / _WARM_UP_ROWS
        self._item_seconds = 0.0
        if not model.session.independent:  # Each item is a pass of its own.
            self._item_seconds = self._fixed_seconds

    def submit(self, item: BatchItem, max_wait_seconds: float = math.inf) -> None:
        """Queue an item. If it would wait longer than `max_wait_seconds`, raise and leave it alone."""
        waiting = self._waiting
        if waiting:
            queued_rows = self._submitted_rows - self._taken_rows
            if queued_rows * self._row_seconds + len(waiting) * self._item_seconds > max_wait_seconds:
                raise UnavailableError(f"model {show(self.model.name)} is overloaded: try again shortly", "overloaded")
        count = len(item.rows)
        if count > _MIN_PASS_ROWS and type(item) is not _Pieces:
            pass_rows = self._pass_rows()
            if 0 < pass_rows < count:
                item = _Pieces(self, item, pass_rows)
                count = pass_rows
        self._submitted_rows += count
        waiting.append(item)
        if not self._active:
            self._active = True
            # Whatever else arrived in this turn of the loop is submitted before this runs.
            self._loop.call_soon(self._run_on_loop)

    def queued_rows(self) -> int:
        return self._submitted_rows - self._taken_rows

    def _pass_rows(self) -> int:
        """Return the most rows in a pass, or 0 where rows may depend on each other: each item then runs alone."""
        if not self.model.session.independent:
            return 0
        return max(_MIN_PASS_ROWS, min(self._max_pass_rows, int(PASS_SECONDS / self._row_seconds)))

    def _run_on_loop(self) -> None:
        if self._is_long():
            self._thread.submit(self._run_on_thread)
            return
        try:
            if items := self._take():
                self._deliver(items, self._run_pass(items))
        finally:
            self._schedule_next()

    def _run_on_thread(self) -> None:
        """Go from pass to pass without the loop, since a loop that is busy refusing callers turns slowly."""
        try:
            while self._is_long() and (items := self._take()):
                delivery = partial(self._deliver, items, self._run_pass(items))
                self._loop.call_soon_threadsafe(self._deliveries.add, delivery)
        finally:
            self._loop.call_soon_threadsafe(self._schedule_next)

    def _schedule_next(self) -> None:
        if self._waiting:
            self._loop.call_soon(self._run_on_loop)
        else:
            self._active = False

    def _is_long(self) -> bool:
        count = self._submitted_rows - self._taken_rows
        return count > 0 and self._fixed_seconds + count * self._row_seconds >= LOOP_SECONDS

    def _take(self) -> list[BatchItem]:
        """Take the next pass's items from the queue, and fail those whose callers have gone."""
        waiting = self._waiting
        max_rows = self._pass_rows()
        items: list[BatchItem] = []
        count = 0
        while waiting:
            size = len(waiting[0].rows)
            if items and count + size > max_rows:
                break
            item = waiting.popleft()
            if item.abandoned:
                self._taken_rows += size
                self._loop.call_soon_threadsafe(_fail, item, abandoned_error())
            else:
                items.append(item)
                count += size
        self._taken_rows += count
        return items

    def _run_pass(self, items: list[BatchItem]) -> Result | list[Result | Exception]:
        """Return one result for all or, if their pass fails, each item's own outcome, so that only the cause fails."""
        started = thread_time()  # Not the clock, which also runs while this thread waits for the interpreter.
        result = self._attempt([item.rows for item in items])
        if isinstance(result, Exception) or not result.aligned:
            if len(items) == 1:
                return [result]
            return [self._attempt([item.rows]) for item in items]
        seconds = thread_time() - started
        count = len(result.rows)
        if count >= _MIN_PASS_ROWS or seconds > LOOP_SECONDS:
            measured = max(seconds - self._fixed_seconds, _MIN_MEASURED_SECONDS) / count
            measured = min(measured, _MAX_SLOWDOWN * self._row_seconds)
            self._row_seconds += _SMOOTHING * (measured - self._row_seconds)
        return result

    def _attempt(self, parts: list[Rows]) -> Result | Exception:
        try:
            return self.model.run(self.model.encoder.matrix(parts))
        except Exception as error:
            return error

    def _deliver(self, items: list[BatchItem], outcome: Result | list[Result | Exception]) -> None:
        if isinstance(outcome, list):
            for item, own in zip(items, outcome, strict=True):
                if isinstance(own, Result):
                    self._deliver([item], own)
                else:
                    _fail(item, own)
            return
        start = 0
        for item in items:
            stop = start + len(item.rows)
            try:
                item.finish(outcome, start, stop)
            except Exception as error:
                _fail(item, error)
            start = stop

    def _measure_answer(self) -> int:
        """Estimate the memory of one row's answer, from its pass until its reply is read."""
        count = self.model.session.fixed_rows or 1
        result = self._attempt([self._typical_row.repeat(count, axis=0)])
        if isinstance(result, Result):
            output_bytes = sum(output.nbytes for output in result.outputs) // count
        else:
            output_bytes = sum(abs(tensor.width) * tensor.dtype.itemsize for tensor in self.model.session.outputs)
        label_bytes = max((len(str(label).encode()) for label in self.model.decider.classes or ()), default=0)
        return int(_ANSWER_FACTOR * output_bytes) + _DECISION_BYTES + label_bytes

    def _warm_up(self, count: int) -> float:
        """Return the least time that a pass of `count` rows took."""
        rows = self._typical_row.repeat(count, axis=0)
        best = math.inf
        for _ in range(_WARM_UP_PASSES):
            started = perf_counter()
            self._attempt([rows])
            best = min(best, perf_counter() - started)
        return best


def _fail(item: BatchItem, error: Exception) -> None:
    try:
        item.fail(error)
    except Exception:  # The rest of the pass, and of the queue, must still be answered.
        logger.exception("a request could not be told of its error")


class _Pieces:
    """An item too large for one pass. Each piece joins the back of the queue when the one before it is done."""

    def __init__(self, batcher: Batcher, whole: BatchItem, size: int) -> None:
        self._batcher = batcher
        self._whole = whole
        self._size = size
        self._parts: list[Result] = []
        self.rows = whole.rows[:size]

    @property
    def abandoned(self) -> bool:
        return self._whole.abandoned

    def finish(self, result: Result, start: int, stop: int) -> None:
        if not result.aligned:
            raise InputError("the model does not give one answer for each row", "model_failed")
        self._parts.append(result.part(start, stop))
        rows = self._whole.rows
        done = len(self._parts) * self._size
        if done < len(rows):
            # The batcher still reads `self.rows` of this pass, but only before it calls `finish`.
            self.rows = rows[done : done + self._size]
            self._batcher.submit(self)
            return
        joining = asyncio.get_running_loop().run_in_executor(None, self._join)
        joining.add_done_callback(self._finish_whole)

    def _join(self) -> Result:
        parts = self._parts
        self._parts = []
        try:
            return Result.join(self._batcher.model.encoder.matrix([self._whole.rows]), parts)
        except ValueError as error:  # A foreign graph whose output changes shape from pass to pass.
            raise InputError(f"the model's output changes shape: {error}", "model_failed") from None

    def _finish_whole(self, joining: asyncio.Future[Result]) -> None:
        try:
            self._whole.finish(joining.result(), 0, len(self._whole.rows))
        except Exception as error:
            _fail(self._whole, error)

    def fail(self, error: Exception) -> None:
        self._whole.fail(error)
