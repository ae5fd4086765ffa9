"""The features of the rows that have an outcome. They are copied out of the log, and so outlive its rotation."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from denserve_serving.inference.ids import id_key
from denserve_serving.runtime.session import Array
from denserve_serving.store.outcome_folder import OutcomeFolder
from denserve_training.outcomes.files import read_parquet, write_parquet
from denserve_training.outcomes.ledger import MATCH, numbers
from denserve_training.outcomes.log_index import Head, LogIndex, Part

_FILE_BYTES = 16 << 20  # Of the log's lines.
_SCHEMA = pa.schema({"line": pa.int64(), "id": pa.string(), "sent_id": pa.string(), "features": pa.binary()})


class _Line(Head, kw_only=True, gc=False):
    version: int
    features: dict[str, Any]
    prediction: Any
    probability: float | list[float] | None = None


_decode = msgspec.json.Decoder(_Line).decode


class KeptRows:
    def __init__(self, folder: OutcomeFolder) -> None:
        self._root = folder.root / "rows"

    def copy(self, index: LogIndex, parts: list[Part], places: Array) -> tuple[Array, pa.Table]:
        """Keep the lines at these places. Return which of them were still there, and those lines' matches."""
        found = [np.empty(0, np.int64)]
        matches = [MATCH.empty_table()]
        files = np.cumsum(places[:, 2]) // _FILE_BYTES
        for group in np.split(np.arange(len(places)), np.flatnonzero(np.diff(files)) + 1):
            lines = _read_lines(parts, places[group])
            is_there = np.array([line is not None for line in lines], bool)
            if is_there.any():
                names = [parts[part].base + offset for part, offset, _ in places[group[is_there]].tolist()]
                found.append(group[is_there])
                matches.append(self._keep(index, names, [line for line in lines if line is not None]))
        return np.concatenate(found), pa.concat_tables(matches)

    def read(self, lines: Any) -> Iterator[pa.Table]:
        """Yield the kept rows of these lines, in no order. One may come twice."""
        paths = self._paths()
        for path, is_wanted in zip(paths, self._find(paths, "line", lines), strict=True):
            if is_wanted.any():
                yield read_parquet(path).filter(is_wanted)

    def keep_only(self, lines: Any) -> None:
        """Delete the rows of all other lines."""
        paths = self._paths()
        for path, is_wanted in zip(paths, self._find(paths, "line", lines), strict=True):
            if not is_wanted.any():
                path.unlink()
            elif not is_wanted.all():
                write_parquet(path, read_parquet(path).filter(is_wanted))

    def _paths(self) -> list[Path]:
        return sorted(self._root.glob("*.parquet"))

    def _find(self, paths: list[Path], column: str, values: Any) -> list[Array]:
        """Say which rows of each file have one of the values. Arrow builds its hash table once for them all."""
        if not paths:
            return []
        tables = [read_parquet(path, [column]) for path in paths]
        is_found = numbers(pc.is_in(pa.concat_tables(tables)[column], values))
        return np.split(is_found, np.cumsum([len(table) for table in tables[:-1]], dtype=np.int64))

    def _keep(self, index: LogIndex, names: list[int], lines: list[_Line]) -> pa.Table:
        cells = list(map(index.id_cell, lines))
        ids = list(map(id_key, cells))
        sent_ids = [None if key is None else str(cell) for key, cell in zip(ids, cells, strict=True)]
        features = [msgspec.json.encode(line.features) for line in lines]
        write_parquet(
            self._root / f"{time.time_ns():019d}.parquet", pa.table([names, ids, sent_ids, features], _SCHEMA)
        )
        columns = [
            names,
            [line.time.timestamp() for line in lines],
            ids,
            [line.version for line in lines],
            [None if line.probability is None else str(line.prediction) for line in lines],
            list(map(_answer, lines)),
        ]
        return pa.table(columns, schema=MATCH)


def _answer(line: _Line) -> list[float] | None:
    if isinstance(line.probability, list):
        return line.probability
    answer: Any = line.prediction if line.probability is None else line.probability
    return [float(answer)] if type(answer) in (int, float) else None


def _read_lines(parts: list[Part], places: Array) -> list[_Line | None]:
    """Read lines of the log, with None for one whose file has been deleted meanwhile."""
    lines: list[_Line | None] = [None] * len(places)
    for number in np.unique(places[:, 0]):
        own = np.flatnonzero(places[:, 0] == number)
        with suppress(FileNotFoundError), parts[number].log_file.open("rb") as file:
            for at, (_, offset, length) in zip(own.tolist(), places[own].tolist(), strict=True):
                try:
                    lines[at] = _decode(os.pread(file.fileno(), length, offset))
                except ValueError:
                    continue
    return lines
