"""Chooses how far back to learn from rows that were served, by what scores best on the latest of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from denserve_serving.errors import InputError, plural
from denserve_serving.runtime.session import Array
from denserve_training.data.clocks import SERVED
from denserve_training.data.dataset import Dataset, make_dataset
from denserve_training.data.table import Table
from denserve_training.evaluation.intervals import mean_of
from denserve_training.evaluation.scores import loss_name, row_losses
from denserve_training.fitting.candidate import draft_model
from denserve_training.fitting.fit import Fit

# A window is given up for a shorter one that is better by this much. Past the second, none longer is tried.
_BETTER_STANDARD_ERRORS = 1
_HOPELESS_STANDARD_ERRORS = 3


class Window(NamedTuple):
    data: Dataset
    fit: Fit
    losses: Array  # On the held-out rows, which are the same for every window, in the table's order.

    def trails(self, other: Window, standard_errors: float) -> bool:
        excess = mean_of(self.losses - other.losses, np.arange(len(self.losses)))
        return excess.value > standard_errors * excess.error


def fit_best_window(table: Table, whole: Dataset, fit: Callable[[Dataset], Fit], say: Callable[[str], None]) -> Window:
    """Fit ever longer windows, and return the longest that does about as well as any."""
    windows: list[Window] = []
    for start in _starts(table):
        try:
            data = whole if start is None else make_dataset(table, served_since=start)
            fitted = fit(data)
        except InputError:  # A few rows may have only one class, or nothing that varies.
            if start is None and not windows:
                raise
            continue
        # The whole table's hash lets the next run see that nothing is new before it fits anything.
        window = Window(replace(data, data_hash=whole.data_hash), fitted, _held_out_losses(data, fitted))
        windows.append(window)
        say(f"Learning from {_describe(data, whole)}: {loss_name(data.task)} {window.losses.mean():.4g}.")
        if window.trails(_best(windows), _HOPELESS_STANDARD_ERRORS):
            break
    chosen = next(window for window in reversed(windows) if not window.trails(_best(windows), _BETTER_STANDARD_ERRORS))
    say(f"It learns from {_describe(chosen.data, whole)}.")
    return chosen


def _best(windows: list[Window]) -> Window:
    return min(windows, key=lambda window: window.losses.mean())


def _starts(table: Table) -> list[float | None]:
    """List the windows' first times. Each has twice the rows to learn from, and the last, None, is the whole table."""
    assert table.served is not None
    times = table.clocks[SERVED].times
    learning = np.sort(times[times <= table.served.cutoff])
    count = max(1, int(np.count_nonzero(times > table.served.cutoff)) * 2 // 3)
    starts: list[float | None] = []
    while count < len(learning) * 2 / 3:
        starts.append(float(learning[-count]))
        count *= 2
    if np.isnan(times).any():  # The rows of DATA have no time.
        starts.append(float(learning[0]))
    return [*starts, None]


def _held_out_losses(data: Dataset, fit: Fit) -> Array:
    rows = data.held_out[np.argsort(data.order[data.held_out])]
    values = draft_model(data, fit.held_out[0]).predict(data.rows[rows]).values
    weights = data.weights[rows]
    return np.asarray(weights / weights.mean() * row_losses(data.task, values, data.labels[rows]))


def _describe(data: Dataset, whole: Dataset) -> str:
    return f"{'all' if len(data.rows) == len(whole.rows) else 'the latest'} {plural(len(data.rows), 'row')}"
