"""Compares a version's latest rows with those that it was trained on, by the population stability index."""

import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from denserve_serving.inference import bins
from denserve_serving.inference.model import Model
from denserve_serving.runtime.session import Array
from denserve_serving.scheduling.observers import Observer
from denserve_serving.scheduling.records import PredictionGroup
from denserve_serving.store.manifest import Distribution

WINDOW_ROWS = 2000
MIN_ROWS = 200
# The customary 0.2, and this many times what two samples of one population would give by chance.
_MIN_PSI = 0.2
_CHANCE_FACTOR = 3
# Bins of a categorical feature.
_UNSEEN_BIN = 1
_RARE_BIN = 2
_CHECKSUM_DIGITS = 12


@dataclass(frozen=True)
class Shift:
    psi: float | None
    drifted: bool


@dataclass(frozen=True)
class DriftReport:
    model: str
    version: int
    rows: int
    least_rows: int
    features: dict[str, Shift]
    output: Shift | None


class _Chunk(NamedTuple):
    time: float
    rows: Array
    values: Array


def distributions(model: Model) -> list[Distribution]:
    """Return each feature's distribution in training, then the output's. A model not trained here has none."""
    training = model.manifest.training
    if training is None:
        return []
    return training.distributions


class Window:
    """One version's latest rows in this worker. They are sorted into bins only when someone will look."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._new: deque[_Chunk] = deque()
        self._new_rows = 0
        self._times = np.empty(0)
        self._bins = np.empty((0, len(distributions(model))), np.uint8)

    def add(self, rows: Array, values: Array) -> None:
        if len(rows) > WINDOW_ROWS:  # Copied, or a part would keep the whole alive.
            step = len(rows) // WINDOW_ROWS
            rows = rows[::step][-WINDOW_ROWS:].copy()
            values = values[::step][-WINDOW_ROWS:].copy()
        self._new.append(_Chunk(time.time(), rows, values))
        self._new_rows += len(rows)
        while self._new_rows - len(self._new[0].rows) >= WINDOW_ROWS:
            self._new_rows -= len(self._new.popleft().rows)

    def bin_new_rows(self) -> bool:
        """Sort the new rows into bins, and return whether there were any."""
        if not self._new:
            return False
        rows = np.concatenate([chunk.rows for chunk in self._new])
        values = np.concatenate([chunk.values for chunk in self._new])
        times = np.repeat([chunk.time for chunk in self._new], [len(chunk.rows) for chunk in self._new])
        columns = [*rows.T, bins.output_of(self.model.decider, values)]
        found = [
            bins.sort_into(trained, column) for trained, column in zip(distributions(self.model), columns, strict=True)
        ]
        self._times = np.concatenate([self._times, times])[-WINDOW_ROWS:]
        self._bins = np.concatenate([self._bins, np.column_stack(found)])[-WINDOW_ROWS:]
        self._new.clear()
        self._new_rows = 0
        return True

    def table(self) -> Array:
        """Return a line for each row: its time, then its bins."""
        return np.column_stack([self._times, self._bins])


class DriftMonitor(Observer):
    """Keeps a window for each version, on the event loop's thread. Workers share theirs as files in `folder`."""

    def __init__(self, folder: Path | None, worker: str) -> None:
        self._folder = folder
        self._worker = worker
        self._windows: dict[Model, Window] = {}

    def on_predictions(self, group: PredictionGroup) -> None:
        model = group.model
        if group.synthetic or not distributions(model):
            return
        if model not in self._windows:
            self._windows[model] = Window(model)
        own = slice(group.start, group.stop)
        self._windows[model].add(group.result.rows[own], group.result.values[own])

    def flush(self, live: set[Model]) -> None:
        """Forget versions that are not live, and share what is new."""
        for model in self._windows.keys() - live:
            del self._windows[model]
            if self._folder:
                (self._folder / _file_name(model, self._worker)).unlink(missing_ok=True)
        if self._folder:
            for window in self._windows.values():
                self._share(window)

    def report(self, model: Model) -> DriftReport:
        """Compare the latest rows of all workers with those of training."""
        window = self._windows.get(model) or Window(model)
        self._share(window)
        table = np.concatenate([window.table(), *self._other_workers_tables(model)])
        by_time = np.argsort(table[:, 0], kind="stable")
        latest = table[by_time[-WINDOW_ROWS:], 1:].astype(np.int64)
        shifts = []
        for trained, found in zip(distributions(model), latest.T, strict=True):
            if model.manifest.format == 1:
                trained, found = _without_unseen_bin(trained, found)
            shifts.append(_shift(trained, found))
        features = dict(zip(model.encoder.names, shifts[:-1], strict=True))
        return DriftReport(model.name, model.version, len(latest), MIN_ROWS, features, shifts[-1])

    def _other_workers_tables(self, model: Model) -> list[Array]:
        if self._folder is None:
            return []
        tables = []
        for path in self._folder.glob(_file_name(model, "*")):
            if self._worker not in path.name:
                with suppress(OSError):
                    tables.append(np.load(path))
        return tables

    def _share(self, window: Window) -> None:
        changed = window.bin_new_rows()
        if changed and self._folder:
            partial = self._folder / f"{self._worker}.partial.npy"
            with suppress(OSError):  # `WorkerMetrics` reports a folder that cannot be written.
                np.save(partial, window.table())
                partial.replace(self._folder / _file_name(window.model, self._worker))


def _file_name(model: Model, worker: str) -> str:
    checksum = model.manifest.checksum or ""
    return f"{model.name}@{model.version}@{checksum[:_CHECKSUM_DIGITS]}@{worker}.npy"


def _without_unseen_bin(trained: Distribution, found: Array) -> tuple[Distribution, Array]:
    """Count unseen categories among the rare ones, if there were any. Format 1 expects no unseen ones at all."""
    if not trained.codes or not trained.shares[_RARE_BIN]:
        return trained, found
    shares = list(trained.shares)
    shares[_RARE_BIN] += shares[_UNSEEN_BIN]
    shares[_UNSEEN_BIN] = 0
    return trained.model_copy(update={"shares": shares}), np.where(found == _UNSEEN_BIN, _RARE_BIN, found)


def _shift(trained: Distribution, found: Array) -> Shift:
    if len(found) < MIN_ROWS:
        return Shift(None, False)
    psi, chance = bins.stability(trained, found)
    return Shift(round(psi, 4), bool(psi > _MIN_PSI + _CHANCE_FACTOR * chance))
