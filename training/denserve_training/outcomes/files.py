"""Writes the files of a folder of outcomes, each whole or not at all."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from denserve_serving.store.outcome_folder import FILE_MODE, make_shared_folder
from denserve_serving.store.records import write_whole


def write_parquet(path: Path, table: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd", use_dictionary=False, write_statistics=False)
    make_shared_folder(path.parent)
    write_whole(path, buffer.getvalue().to_pybytes(), FILE_MODE)


def read_parquet(path: Path, columns: list[str] | None = None) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(columns)
