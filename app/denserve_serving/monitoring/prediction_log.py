"""A line of JSON for each row answered, written by a thread of its own. A caller never waits for it, or fails by it."""

import asyncio
import logging
import os
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from denserve_serving.budget import Budget
from denserve_serving.monitoring.log_lines import LoggedRows, lines_of
from denserve_serving.scheduling.observers import Observer
from denserve_serving.scheduling.records import PredictionGroup
from denserve_serving.store.log_files import new_log_file, own_log_files
from denserve_serving.store.outcome_folder import open_shared

logger = logging.getLogger("denserve")

_BYTES_PER_REQUEST = 1000  # An estimate of its records, beside its body, rows and answers.
_FILES_PER_WORKER = 10
_PAUSE_SECONDS = 0.02
_WRITE_BYTES = 1 << 18
_CLOSE_SECONDS = 5


class PredictionLog(Observer):
    def __init__(self, folder: Path, max_bytes: int, workers: int, budget: Budget) -> None:
        self._folder = folder
        with suppress(OSError):  # The first write reports it.
            folder.mkdir(parents=True, exist_ok=True)
        self._max_bytes = max_bytes
        self._file_bytes = max(1, max_bytes // (_FILES_PER_WORKER * workers))
        self._budget = budget
        self._loop = asyncio.get_running_loop()
        self._queue: deque[tuple[LoggedRows, int]] = deque()  # Each with the bytes that it holds of the budget.
        self._refused_rows = 0  # Only the loop's thread writes this.
        # Only the log's thread writes these.
        self._lost_rows = 0
        self._lines = bytearray()
        self._formatted_bytes = 0  # What the rows in `_lines` held of the budget.
        self._path: Path | None = None
        self._failing = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, name="denserve-log", daemon=True)
        self._thread.start()

    @property
    def dropped_rows(self) -> int:
        return self._refused_rows + self._lost_rows

    def on_predictions(self, group: PredictionGroup) -> None:
        if group.synthetic or not group.result.aligned:
            return
        count = group.stop - group.start
        logged = LoggedRows.of(group, time.time())
        size = group.result.size_bytes(count) + _BYTES_PER_REQUEST * len(group.predictions)
        if any(logged.sent_rows):
            size += sum([each.origin.body_bytes for each in group.predictions])
        if self._budget.take_for_log(size):
            self._queue.append((logged, size))
        else:
            self._refused_rows += count

    def close(self) -> None:
        """Write what is queued, and stop the thread."""
        self._stopping.set()
        self._thread.join(_CLOSE_SECONDS)

    def _work(self) -> None:
        while not self._stopping.wait(_PAUSE_SECONDS) or self._queue:
            while self._queue:
                self._format(*self._queue.popleft())
            self._write()

    def _format(self, logged: LoggedRows, size_bytes: int) -> None:
        """Add the rows' lines to those that are waiting, and write them out whenever they are many."""
        left = len(logged.rows)
        try:
            for count, lines in lines_of(logged):
                left -= count
                self._lines += lines
                if len(self._lines) >= _WRITE_BYTES:
                    self._write()
        except Exception as error:
            logger.error("a request could not be logged: %s", type(error).__name__)
            self._lost_rows += left
        self._formatted_bytes += size_bytes

    def _write(self) -> None:
        """Write the lines that are waiting, or count them as lost."""
        lines = self._lines
        self._lines = bytearray()
        done = 0
        try:
            while done < len(lines):
                # As many as fit in one file, and at least one.
                end = lines.rfind(b"\n", done, done + self._file_bytes) + 1 or lines.index(b"\n", done) + 1
                self._append(memoryview(lines)[done:end])
                done = end
                self._failing = False
        except OSError as error:
            self._lost_rows += lines.count(b"\n", done)
            if not self._failing:
                logger.error("the prediction log cannot be written, so rows are dropped: %s", error.strerror)
            self._failing = True
        if self._formatted_bytes and not self._stopping.is_set():
            self._loop.call_soon_threadsafe(self._budget.release_from_log, self._formatted_bytes)
            self._formatted_bytes = 0

    def _append(self, data: memoryview) -> None:
        if self._path is None or not self._path.exists() or self._path.stat().st_size + len(data) > self._file_bytes:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._make_room()
            self._path = new_log_file(self._folder)
        descriptor = open_shared(self._path, os.O_APPEND)
        try:
            size = os.fstat(descriptor).st_size
            if os.write(descriptor, data) < len(data):
                os.ftruncate(descriptor, size)  # Half a line would make the file unreadable.
                raise OSError(0, "the disk is full")
        finally:
            os.close(descriptor)

    def _make_room(self) -> None:
        """Delete the log's oldest files, leaving room for a new one from every worker. Other files do not count."""
        total = self._max_bytes // _FILES_PER_WORKER
        for path in own_log_files(self._folder):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
                if total > self._max_bytes:
                    path.unlink()
