"""The ledger: every outcome that is kept, with the answer of the prediction that it matches, if there is one."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from denserve_serving.runtime.session import Array
from denserve_serving.store.outcome_folder import OutcomeFolder
from denserve_training.outcomes.files import read_parquet, write_parquet

INCOMING = pa.schema(
    {
        "by": pa.string(),
        "key": pa.string(),
        "time": pa.float64(),  # Null where none was given.
        "received": pa.float64(),
        "label": pa.string(),
        "weight": pa.float64(),
    }
)
MATCH = pa.schema(
    {
        "line": pa.int64(),  # Names the log's line, and its features among the kept rows.
        "served": pa.float64(),
        "id": pa.string(),
        "version": pa.int64(),
        "prediction": pa.string(),
        "answer": pa.large_list(pa.float64()),  # The probabilities, or a regression's value.
    }
)
_SCHEMA = pa.unify_schemas([INCOMING, MATCH])
_FILE = "ledger.parquet"


class Merged(NamedTuple):
    ledger: pa.Table
    is_new: Array
    corrected: int


def read_ledger(folder: OutcomeFolder) -> pa.Table:
    try:
        return read_parquet(folder.root / _FILE)
    except FileNotFoundError:
        return _SCHEMA.empty_table()


def write_ledger(folder: OutcomeFolder, ledger: pa.Table) -> None:
    write_parquet(folder.root / _FILE, ledger)


def times_of(outcomes: pa.Table) -> Array:
    """Return when each outcome happened: the time that it gave, or else when it was first received."""
    return numbers(pc.coalesce(outcomes["time"], outcomes["received"]))


def numbers(column: Any) -> Array:
    """Return a column as an array. A null among floats becomes NaN."""
    return np.asarray(column.to_numpy(zero_copy_only=False))


def merge(ledger: pa.Table, incoming: pa.Table) -> Merged:
    """Add outcomes. One that is known keeps its place, its time and its match, and takes the latest label."""
    if not len(incoming):
        return Merged(ledger, np.zeros(len(ledger), bool), 0)
    both = pa.concat_tables([ledger, incoming], promote_options="default")
    identities = both.select(["by", "key", "time"]).append_column("at", pa.array(np.arange(len(both))))
    groups = identities.group_by(["by", "key", "time"]).aggregate([("at", "min"), ("at", "max")])
    groups = groups.select(["at_min", "at_max"]).sort_by("at_min")
    first = numbers(groups["at_min"])
    merged = both.take(first)
    is_changed = np.zeros(len(merged), bool)
    for name in ("label", "weight"):
        latest = pc.coalesce(both[name].take(groups["at_max"]), merged[name])
        is_changed |= numbers(pc.not_equal(latest, merged[name]).fill_null(latest.is_valid()))
        merged = replace_column(merged, name, latest)
    return Merged(merged, first >= len(ledger), int(is_changed[: len(ledger)].sum()))


def with_matches(ledger: pa.Table, at: Array, matches: pa.Table) -> pa.Table:
    """Give the outcomes `at` these places the matches."""
    sources = np.arange(len(ledger))
    sources[at] = len(ledger) + np.arange(len(at))
    updated = pa.concat_tables([ledger.select(MATCH.names), matches]).take(sources)
    for name in MATCH.names:
        ledger = replace_column(ledger, name, updated[name])
    return ledger


def replace_column(table: pa.Table, name: str, column: Any) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, column)
