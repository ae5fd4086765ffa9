"""An index of one model's lines in the prediction log: when each was answered, about whom, and where it lies.

Each line is read once. The index is a folder of Parquet parts, whose names say which bytes of which file they cover.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from denserve_serving.inference.ids import cell_named, id_key
from denserve_serving.store.log_files import named_log_files, writer_of
from denserve_serving.store.manifest import Manifest
from denserve_serving.store.outcome_folder import OutcomeFolder
from denserve_training.outcomes.files import read_parquet, write_parquet

_PART_BYTES = 32 << 20
_TELLING_BYTES = 40  # They hold the time of a file's first line, which tells it from one rewritten under its name.
_SCHEMA = pa.schema(
    {
        "time": pa.float64(),
        "id": pa.string(),
        "request_id": pa.string(),
        "row": pa.int64(),
        "offset": pa.int64(),
        "length": pa.int64(),
    }
)


class Head(msgspec.Struct, gc=False):
    """The fields of a log's line that it is found by."""

    time: datetime
    model: str
    request_id: str | None = None
    row: int | None = None  # Format 1 has none.
    id: dict[str, Any] | None = None


class _HeadAndFeatures(Head, gc=False):
    features: dict[str, Any] = {}


class Part(NamedTuple):
    path: Path
    log_file: Path
    base: int  # With a line's offset added, it names that line among all of the log's.


class LogIndex:
    def __init__(self, folder: OutcomeFolder, manifest: Manifest) -> None:
        self._folder = folder
        self._root = folder.root / "index"
        self._id_column = manifest.id_column
        self._id_is_feature = any(feature.name == self._id_column for feature in manifest.features)
        self._decode = msgspec.json.Decoder(_HeadAndFeatures if self._id_is_feature else Head).decode
        self.unreadable_lines = 0

    def update(self) -> list[Part]:
        """Index the lines that are new, forget the files that are gone, and return every part, oldest first."""
        stored: dict[str, list[Path]] = {}
        for path in sorted(self._root.glob("*.parquet")):
            stored.setdefault(path.name.partition("-")[0], []).append(path)
        parts: list[Part] = []
        latest: dict[str, Path] = {}  # By the process that wrote the log.
        for log_file in named_log_files(self._folder.log):
            with suppress(FileNotFoundError), log_file.open("rb") as file:  # The service may have just deleted it.
                name = self._name_of(log_file, file)
                paths = stored.get(name, [])
                if paths and _end_of(paths[-1]) > os.fstat(file.fileno()).st_size:
                    paths = []
                file.seek(_end_of(paths[-1]) if paths else 0)
                for start, text in _blocks(file):
                    table = self._index(text, start, paths[-1] if paths else latest.get(writer_of(log_file)))
                    paths.append(self._root / f"{name}-{start:015d}-{start + len(text)}.parquet")
                    write_parquet(paths[-1], table)
                if paths:
                    latest[writer_of(log_file)] = paths[-1]
                parts += [Part(path, log_file, int(name, 16)) for path in paths]
        for path in set(self._root.glob("*.parquet")) - {part.path for part in parts}:
            path.unlink()
        return parts

    def id_cell(self, line: Any) -> Any:
        """Return a line's id as it was sent."""
        if self._id_column is None:
            return None
        if self._id_is_feature:
            return line.features.get(self._id_column)
        return cell_named(line.id, self._id_column) if line.id else None

    def _name_of(self, log_file: Path, file: BinaryIO) -> str:
        text = f"{log_file.name} {self._id_column}".encode() + file.read(_TELLING_BYTES)
        return hashlib.sha256(text).hexdigest()[:15]

    def _index(self, text: bytes, start: int, previous: Path | None) -> pa.Table:
        texts = text.split(b"\n")[:-1]
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        offsets = start + np.cumsum(lengths + 1) - lengths - 1
        heads = self._heads(texts)
        name = self._folder.name
        own = [at for at, head in enumerate(heads) if head is not None and head.model == name]
        lines = [heads[at] for at in own]
        times = [line.time.timestamp() for line in lines]
        ids = list(map(id_key, map(self.id_cell, lines)))
        request_ids = [line.request_id for line in lines]
        rows = [line.row for line in lines]
        if None in rows and any(request_ids):
            _count_rows(rows, times, request_ids, previous)
        return pa.table([times, ids, request_ids, rows, offsets[own], lengths[own]], schema=_SCHEMA)

    def _heads(self, texts: list[bytes]) -> list[Any]:
        heads: list[Any] = []
        for text in texts:
            try:
                heads.append(self._decode(text))
            except ValueError, RecursionError:
                heads.append(None)
                self.unreadable_lines += 1
        return heads


def _end_of(part: Path) -> int:
    return int(part.stem.rpartition("-")[2])


def _blocks(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Yield blocks of whole lines, with their offsets. A last line may be only half written."""
    while True:
        start = file.tell()
        text = file.read(_PART_BYTES) + file.readline()
        end = text.rfind(b"\n") + 1
        if not end:
            return
        yield start, text[:end]
        file.seek(start + end)


def _count_rows(rows: list[Any], times: list[float], request_ids: list[str | None], previous: Path | None) -> None:
    """Number the lines of format 1. A request's lines follow each other, and may have begun in the `previous` part."""
    request = None
    row = 0
    if previous is not None:
        for last in read_parquet(previous)[-1:].to_pylist():
            request = last["time"], last["request_id"]
            row = last["row"] or 0
    for at, current in enumerate(zip(times, request_ids, strict=True)):
        row = row + 1 if current == request else 1
        request = current
        if rows[at] is None:
            rows[at] = row
