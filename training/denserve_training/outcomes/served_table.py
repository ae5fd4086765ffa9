"""Gathers the table for `retrain --prediction-log`: the labelled rows that were served, after those of any DATA."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from denserve_serving.errors import InputError, plural, show, show_all
from denserve_serving.inference.model import Model
from denserve_serving.store.layout import Store
from denserve_serving.store.manifest import Training
from denserve_training.data.dataset import make_dataset
from denserve_training.data.table import Served, Table
from denserve_training.outcomes.book import open_book
from denserve_training.outcomes.examples import served_examples, table_examples, to_table
from denserve_training.outcomes.ledger import numbers
from denserve_training.outcomes.twins import describe_differences, find_twins
from denserve_training.spec import Spec

MIN_SERVED_ROWS = 100
_JUDGED_ROWS = 300
_MAX_JUDGED_SHARE = 1 / 3
_COLUMN_SETTINGS = ("target", "task", "positive", "id", "weight", "drop", "types", "as_written", "timezone")


def with_served_rows(
    store: Store, live: Model, log: Path, spec: Spec, table: Table | None, path: str, say: Callable[[str], None]
) -> Table | None:
    """Return the served rows after those of any `table`, whose `path` is for messages; or, with too few, that table."""
    if live.manifest.training is None:
        raise InputError(
            f"{show(live.name)} was not trained here: train it once on a table, and then retrain from the log"
        )
    if table is None:
        _refuse_other_columns(spec, live.manifest.training)
    with open_book(store, live.name, log, say) as book:
        book.update()
        rows = book.labelled()
        first_served = rows.first_served()
        rows = rows.settled()
        if spec.window_seconds is not None and len(rows):
            rows = rows[rows.served > rows.served[-1] - spec.window_seconds]
        examples = served_examples(book.rows, rows, live)
    count = 0 if examples is None else len(examples)
    say(f"Served rows with an outcome: {count:,}.")
    if examples is None or count < MIN_SERVED_ROWS:
        return table

    judged = min(rows.recent_count(_JUDGED_ROWS), int(_MAX_JUDGED_SHARE * count))
    served = Served(float(numbers(examples["served"])[-judged - 1]), first_served)
    warnings = []
    if spec.weight is not None and (unweighted := int(np.isnan(numbers(examples["weight"])).sum())):
        warnings.append(f"{plural(unweighted, 'outcome')} with no {show(spec.weight)} weigh 1.")
    if table is not None:
        for note in table.notes:
            say(note)
        if table.target.wild is not None:
            warnings.append(f"Left out {table.target.wild}.")
        earlier = _examples_of(table, live, path)
        theirs, ours = find_twins(earlier, examples, live.encoder.width)
        if len(theirs):
            say(f"Rows of {path} that were also served are learned from as they were served: {len(theirs):,}.")
            warnings += describe_differences(earlier.take(theirs), examples.take(ours), live, path)
        examples = pa.concat_tables([earlier.take(np.setdiff1d(np.arange(len(earlier)), theirs)), examples])
        spec = table.spec
    return replace(to_table(examples, live, spec, served), warnings=warnings)


def _refuse_other_columns(spec: Spec, training: Training) -> None:
    given = spec.given()
    for key in _COLUMN_SETTINGS:
        if given.get(key) != training.spec.get(key):
            raise InputError(
                f"served rows have the live version's columns, so {show(key)} cannot change: retrain on a table first"
            )


def _examples_of(table: Table, live: Model, path: str) -> pa.Table:
    """Return the rows that DATA alone would be trained on, oldest first."""
    manifest = live.manifest
    if [(each.name, each.kind) for each in table.features] != [(each.name, each.kind) for each in manifest.features]:
        raise InputError(
            f"to join the rows that were served, {path} needs just their features: {show_all(live.encoder.names)}"
        )
    if table.target.classes != manifest.classes:
        found = show_all(table.target.classes or ()) or "numbers"
        raise InputError(f"to join the rows that were served, {path} needs the live version's classes, and has {found}")
    data = make_dataset(table, manifest.training.holdout if manifest.training else None)
    times = np.zeros(len(data.order)) if data.times is None else data.times
    return table_examples(table, data.order[np.lexsort((data.order, times))], live)
