"""Turns pandas, Polars and Arrow tables into Arrow, and answers back into the caller's kind. It imports neither."""

import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow as pa

from denserve_serving.errors import BucketError, InputError
from denserve_serving.inference.cells import normalize_text
from denserve_serving.store.files import LocalCopy, is_url

# A pandas or Polars DataFrame, an Arrow table, a path, or the URL of a file in a bucket.
Frame = Any


def to_source(frame: Frame, named: Collection[str] = (), only_named: bool = False) -> Path | LocalCopy | pa.Table:
    """Return a path, a download from a bucket, or an Arrow table.

    A level of a pandas index counts as a column if it is `named`. With `only_named`, other columns are left out, unless
    none of the names is there.
    """
    if isinstance(frame, str | os.PathLike):
        return to_file(frame)
    keys = {normalize_text(name) for name in named}
    if _is_instance(frame, "pandas"):
        columns = [(str(name), column) for name, column in frame.items()]
        columns += _index_columns(frame, keys - {normalize_text(name) for name, _ in columns})
        if only_named:
            columns = [(name, column) for name, column in columns if normalize_text(name) in keys] or columns
        return pa.table([_from_pandas(column) for _, column in columns], [name for name, _ in columns])
    if _is_instance(frame, "polars"):
        return frame.to_arrow()
    if hasattr(frame, "__arrow_c_stream__") and (hasattr(frame, "column_names") or hasattr(frame, "columns")):
        return pa.table(frame)
    raise InputError(f"expected a pandas or Polars DataFrame, an Arrow table or a path, got a {type(frame).__name__}")


def to_file(location: str | os.PathLike[str]) -> Path | LocalCopy:
    if not is_url(location):
        return Path(location)
    from denserve_serving.store.bucket.objects import Objects  # It needs the s3 extra.

    objects = Objects(str(location))
    try:
        return objects.download("")
    except FileNotFoundError:
        raise InputError(f"cannot read {location}: there is no such object") from None
    except BucketError as error:
        raise BucketError(f"cannot read {location}: {error}") from None


def like(frame: Frame, table: pa.Table) -> Frame:
    """Return a table that has a row for each of `frame`'s as the same kind of frame, with its index."""
    if _is_instance(frame, "pandas"):
        return table.to_pandas().set_axis(frame.index)
    if _is_instance(frame, "polars"):
        return sys.modules["polars"].from_arrow(table)
    return table


def _is_instance(frame: Frame, library: str) -> bool:
    """Whether this is a library's DataFrame. If it is, the caller has imported that library."""
    module = sys.modules.get(library)
    return module is not None and isinstance(frame, module.DataFrame)


def _index_columns(frame: Frame, keys: set[str]) -> list[tuple[str, Any]]:
    levels = [name for name in frame.index.names if name is not None and normalize_text(str(name)) in keys]
    return [(str(name), frame.index.get_level_values(name).to_series()) for name in levels]


def _from_pandas(column: Any) -> Any:
    """Convert a Series. Arrow takes NaN, NaT, None and NA as null."""
    pandas = sys.modules["pandas"]
    if isinstance(column.dtype, pandas.PeriodDtype):
        column = column.dt.to_timestamp()
    elif isinstance(column.dtype, pandas.SparseDtype):
        column = column.sparse.to_dense()
    elif isinstance(column.dtype, pandas.IntervalDtype):
        column = column.astype("category")
    if isinstance(column.dtype, pandas.CategoricalDtype) and column.cat.categories.dtype.kind == "O":
        # Intervals, as `cut` makes them, and categories of mixed types go by their text.
        names = pa.array([str(category) for category in column.cat.categories], pa.string())
        return pa.DictionaryArray.from_arrays(column.cat.codes.to_numpy(), names, mask=column.isna().to_numpy())
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException, OverflowError:  # Values of several types are read as their text, as in a file.
        return pa.array([str(value) for value in column], pa.string(), mask=column.isna().to_numpy())
