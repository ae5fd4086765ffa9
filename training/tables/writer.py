"""Writes tables as CSV, TSV or Parquet. A file appears whole or not at all."""

import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as parquet

from training.tables.text import as_text

# Takes a table, and the positions of columns that are known to hold only numbers and gaps.
Write = Callable[[pa.Table, Collection[int]], None]

_FORMULA = r"^\s*[=+@-]|^[\t\r]"
_HARMLESS = r"^ *([+-][$€£]?[\d.,]+([eE][+-]?\d+)?%?|-+) *$"


@contextmanager
def table_writer(path: Path | None) -> Iterator[Write]:
    """With no path, CSV goes to standard output."""
    if path is None:
        yield _text_writer(sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
        return
    # A pipe or a device cannot be replaced by a rename.
    direct = path.exists() and not path.is_file()
    final = path if direct else path.resolve()
    partial = final if direct else final.with_name(f".{final.name}.{os.getpid()}.partial")
    suffixes = [suffix.lower() for suffix in path.suffixes]
    try:
        with ExitStack() as stack:
            file = stack.enter_context(partial.open("wb"))
            if not direct and final.exists():
                partial.chmod(final.stat().st_mode)
            if suffixes[-1:] == [".gz"]:
                file = stack.enter_context(pa.CompressedOutputStream(file, "gzip"))
            yield (
                _parquet_writer(file, stack)
                if ".parquet" in suffixes
                else _text_writer(file, "\t" if ".tsv" in suffixes else ",")
            )
        partial.replace(final)
    finally:
        if not direct:
            partial.unlink(missing_ok=True)


def _parquet_writer(file: Any, stack: ExitStack) -> Write:
    writers: list[Any] = []

    def write(table: pa.Table, _numbers: Collection[int]) -> None:
        if not writers:
            writers.append(stack.enter_context(parquet.ParquetWriter(file, table.schema, use_dictionary=False)))
        writers[0].write_table(table)

    return write


def _text_writer(file: Any, delimiter: str) -> Write:
    """Arrow's own writer quotes every cell of a text column, or none."""
    started = False

    def write_lines(columns: list[Any]) -> None:
        lines = pc.binary_join_element_wise(*columns, delimiter).combine_chunks()
        if len(lines):
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer())
            file.write(b"\n")

    def write(table: pa.Table, numbers: Collection[int]) -> None:
        nonlocal started
        if not started:
            write_lines([_cells(pa.chunked_array([[name]]), delimiter) for name in table.column_names])
            started = True
        plain = {
            i for i, kind in enumerate(table.schema.types) if pa.types.is_integer(kind) or pa.types.is_floating(kind)
        }
        write_lines(
            [as_text(c) if i in plain or i in numbers else _cells(c, delimiter) for i, c in enumerate(table.columns)]
        )

    return write


def _cells(column: Any, delimiter: str) -> Any:
    """Text as a spreadsheet will show it, and never run it, and quoted where it must be."""
    text = as_text(column)
    formula = pc.match_substring_regex(text, _FORMULA)
    if pc.any(formula).as_py():
        formula = pc.and_not(formula, pc.match_substring_regex(text, _HARMLESS))
        text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    special = pc.match_substring_regex(text, rf'[{delimiter};"\r\n\t]')
    if pc.any(special).as_py():
        text = pc.if_else(
            special, pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', ""), text
        )
    return text
