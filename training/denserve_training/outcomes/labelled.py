"""The predictions that have an outcome, as arrays, in the order in which they were served."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from denserve_serving.inference.cells import Categories
from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Manifest
from denserve_training.data.clocks import DAY_SECONDS
from denserve_training.data.wild_labels import find_wild
from denserve_training.outcomes.ledger import numbers, times_of
from denserve_training.outcomes.state import Promise
from denserve_training.tables.text import spellings

_RECENT_SHARE = 0.05
_TICK_SECONDS = 1e-6
_MIN_CLASS_ROWS = 10
_UNLIKELY_LOG = 20  # A run of rows without a class is no luck if its chance is under e to the minus this.
_USUAL_DELAY_QUANTILE = 0.9


@dataclass(frozen=True)
class Labelled:
    lines: Array
    served: Array  # No two are the same.
    received: Array
    versions: Array
    clusters: Array  # One for each id.
    labels: Array
    weights: Array  # NaN where none was given.
    values: Array
    picks: Array

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def known_weights(self) -> Array:
        return np.nan_to_num(self.weights, nan=1.0)

    def first_served(self) -> dict[int, float]:
        """Return when each version is first known to have answered."""
        versions, first = np.unique(self.versions, return_index=True)
        return dict(zip(versions.tolist(), self.served[first].tolist(), strict=True))

    def recent_count(self, least: int) -> int:
        """Return how many rows count as the latest: the last day's, up to a twentieth of all, and at least `least`."""
        last_day = int(np.count_nonzero(self.served > self.served[-1] - DAY_SECONDS))
        return max(least, min(last_day, int(_RECENT_SHARE * len(self))))

    def settled(self) -> Self:
        """Leave out the latest rows if a class's outcomes have yet to come for them, as when "no" takes a month."""
        end = len(self)
        if (self.picks < 0).any():  # A regression has no classes.
            return self
        for label in np.unique(self.labels):
            own = np.flatnonzero(self.labels == label)
            after = int(own[-1]) + 1
            share = len(own) / (after + 1)
            if len(own) >= _MIN_CLASS_ROWS and (len(self) - after) * -np.log1p(-share) > _UNLIKELY_LOG:
                delay = np.quantile(self.received[own] - self.served[own], _USUAL_DELAY_QUANTILE)
                overdue = int(np.searchsorted(self.served, self.received.max() - delay))
                end = min(end, max(after, overdue))
        return self[:end]


def first_outcomes(ledger: pa.Table) -> pa.Table:
    """Return each prediction's earliest outcome, in the order in which they were served."""
    matched = ledger.filter(ledger["line"].is_valid())
    lines = numbers(matched["line"])
    order = np.lexsort((times_of(matched), lines, numbers(matched["served"])))
    return matched.take(order[np.diff(lines[order], prepend=-1) != 0])


def labelled_rows(outcomes: pa.Table, live: Manifest, promises: dict[int, Promise]) -> Labelled:
    """Read `first_outcomes` by the live version's classes. Rows of a version with others, and wild labels, go."""
    width = len(live.classes or ()) if live.task == "multiclass" else 1
    others = [version for version, promise in promises.items() if promise.classes != live.classes]
    has_answer = numbers(pc.list_value_length(outcomes["answer"]).fill_null(0)) == width
    is_comparable = has_answer & ~np.isin(numbers(outcomes["version"]), others)
    if not is_comparable.all():
        outcomes = outcomes.filter(is_comparable)
    values = numbers(pc.list_flatten(outcomes["answer"])).reshape(-1, width)
    ids = numbers(outcomes["id"].combine_chunks().dictionary_encode().indices.fill_null(-1))
    served = numbers(outcomes["served"])
    rows = Labelled(
        lines=numbers(outcomes["line"]),
        # The rows of one pass share a time. Spread out, they can be split anywhere.
        served=served + _TICK_SECONDS * (np.arange(len(served)) - np.searchsorted(served, served)),
        received=numbers(outcomes["received"]),
        versions=numbers(outcomes["version"]),
        clusters=np.where(ids >= 0, ids, len(ids) + np.arange(len(ids))),
        labels=_read_labels(outcomes["label"], live),
        weights=numbers(outcomes["weight"]),
        values=values if live.task == "multiclass" else values[:, 0],
        picks=np.nan_to_num(_read_labels(outcomes["prediction"], live), nan=-1).astype(np.int64),
    )
    is_kept = ~np.isnan(rows.labels) & (rows.known_weights > 0)
    if live.classes is not None:
        is_kept &= rows.picks >= 0
    elif not (live.training and live.training.spec.get("keep_wild_labels")):
        is_kept[find_wild(rows.labels)] = False
    kept = np.flatnonzero(is_kept)
    return rows[kept[np.argsort(rows.served[kept], kind="stable")]]


def _read_labels(column: Any, live: Manifest) -> Array:
    """Return each label's class or value, or NaN if it has none."""
    if live.classes is None:
        is_number = pc.match_substring_regex(column, r"^-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?$")
        return numbers(pc.if_else(is_number, column, None).cast(pa.float64()))
    cells, indices = spellings(column)
    classes = Categories([str(label) for label in live.classes], as_written=True)
    codes = np.array([classes.code(cell) for cell in cells], np.float64)
    return np.where(codes >= 0, codes, np.nan)[indices]
