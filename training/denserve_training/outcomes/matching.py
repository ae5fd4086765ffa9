"""Finds, for each outcome, the latest prediction before it that has its id, or its request id and row."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from denserve_serving.runtime.session import Array
from denserve_serving.store.outcome_folder import BY_REQUEST
from denserve_training.outcomes.files import read_parquet
from denserve_training.outcomes.ledger import numbers, times_of
from denserve_training.outcomes.log_index import Part

_BATCH_ROWS = 1_000_000


class Matcher:
    """Goes through the index a batch at a time, and keeps each outcome's best line so far."""

    def __init__(self, ledger: pa.Table, parts: list[Part], id_column: str | None) -> None:
        self._ledger = ledger
        self._parts = parts
        self._times = times_of(ledger)
        self._is_by_request = numbers(pc.equal(ledger["by"], BY_REQUEST))
        self._is_by_id = numbers(pc.equal(ledger["by"], id_column or BY_REQUEST)) & ~self._is_by_request
        self._served = np.nan_to_num(numbers(ledger["served"]), nan=-np.inf)
        self._places = np.full((len(ledger), 3), -1)  # The part, the offset and the length.

    def match(self, is_new: Array, seen_parts: Collection[str]) -> tuple[Array, Array]:
        """Return the outcomes that have found a line, or a later one, and those lines' places, in the log's order.

        Outcomes that are not new have met the `seen_parts` already.
        """
        is_seen = np.array([part.path.name in seen_parts for part in self._parts], bool)
        self._search(np.flatnonzero(~is_seen), np.ones(len(is_new), bool))
        self._search(np.flatnonzero(is_seen), is_new)
        found = np.flatnonzero(self._places[:, 0] >= 0)
        found = found[np.lexsort(self._places[found].T[::-1])]
        return found, self._places[found]

    def _search(self, parts: Array, is_wanted: Array) -> None:
        for is_kind, columns in ((self._is_by_id, ["id"]), (self._is_by_request, ["row", "request_id"])):
            wanted = np.flatnonzero(is_wanted & is_kind)
            if len(wanted):
                for lines in self._batches(parts, columns):
                    self._search_batch(lines, wanted)

    def _batches(self, parts: Array, columns: list[str]) -> Iterator[pa.Table]:
        """Yield lines with their keys, newest first: most outcomes then have no need of the older ones."""
        tables = []
        for number in parts[::-1]:
            table = read_parquet(self._parts[number].path, [*columns, "time", "offset", "length"])
            keys = pc.binary_join_element_wise(*(table[name].cast(pa.string()) for name in columns), " ")
            table = table.drop_columns(columns).append_column("key", keys)
            tables.append(table.append_column("part", pa.array(np.full(len(table), number))))
            if sum(map(len, tables)) >= _BATCH_ROWS or number == parts[0]:
                yield pa.concat_tables(tables[::-1])
                tables = []

    def _search_batch(self, lines: pa.Table, wanted: Array) -> None:
        times = numbers(lines["time"])
        if not len(times):
            return
        wanted = wanted[(self._times[wanted] >= times.min()) & (self._served[wanted] < times.max())]
        found = latest_before(lines["key"], times, self._ledger["key"].take(wanted), self._times[wanted])
        is_better = (found >= 0) & (times[found] > self._served[wanted])
        wanted = wanted[is_better]
        found = found[is_better]
        self._served[wanted] = times[found]
        self._places[wanted] = np.column_stack([numbers(lines[name])[found] for name in ("part", "offset", "length")])


def latest_before(keys: Any, times: Array, wanted_keys: Any, wanted_times: Array) -> Array:
    """Return, for each wanted key and time, the index of the latest line with that key at or before it, or -1.

    Arrow's hash table joins the keys. Its own as-of join would need every line in order of time, across all files.
    """
    distinct = wanted_keys.combine_chunks().dictionary_encode()
    line_codes = numbers(pc.index_in(keys, distinct.dictionary).fill_null(-1))
    lines = np.flatnonzero(line_codes >= 0)
    codes = np.concatenate([line_codes[lines], numbers(distinct.indices)])
    # The sort is stable, so at one time a line comes before an outcome.
    order = np.lexsort((np.concatenate([times[lines], wanted_times]), codes))
    is_line = order < len(lines)
    last_line = np.maximum.accumulate(np.where(is_line, np.arange(len(order)), -1))[~is_line]
    outcomes = order[~is_line]
    is_found = (last_line >= 0) & (codes[order[last_line]] == codes[outcomes])
    found = np.full(len(wanted_times), -1)
    found[outcomes[is_found] - len(lines)] = lines[order[last_line[is_found]]]
    return found
