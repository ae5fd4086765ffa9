"""Opens a table in any format that is read, and streams its rows as Arrow tables. A text file's cells stay text."""

import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from lzma import LZMAError
from pathlib import Path

import pyarrow as pa

from denserve_serving.errors import InputError, show, show_all
from denserve_serving.inference.cells import normalize_text
from denserve_serving.store.files import LocalCopy
from denserve_training.tables import formats
from denserve_training.tables.chunk import Chunk, FormatReader
from denserve_training.tables.delimited import DelimitedReader
from denserve_training.tables.encoding import Text
from denserve_training.tables.filler_rows import drop_empty_rows, drop_repeated_headers
from denserve_training.tables.json_lines import JsonReader
from denserve_training.tables.layout import Layout
from denserve_training.tables.memory import MemoryReader
from denserve_training.tables.notes import Notes
from denserve_training.tables.options import FileOptions
from denserve_training.tables.parquet import ParquetReader
from denserve_training.tables.sheets import SheetReader
from denserve_training.tables.source import SAMPLE_BYTES, STANDARD_INPUT, Source
from denserve_training.tables.totals import TotalsFilter

_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, NotImplementedError)

# A file, a folder of Parquet, - for standard input, a copy of either from a bucket, or a table in memory.
type TableSource = Path | LocalCopy | pa.Table


def describe_source(source: TableSource) -> str:
    if isinstance(source, LocalCopy):
        return source.source
    if not isinstance(source, Path):
        return "the table"
    return "standard input" if source == STANDARD_INPUT else str(source)


class TableFile:
    def __init__(
        self, source: TableSource, options: FileOptions, wanted: Collection[str] = (), known_encoding: str | None = None
    ) -> None:
        """`wanted` names columns that the caller expects, and `known_encoding` is that of a model's training file."""
        self.path = describe_source(source)  # For messages.
        self._given = source  # A download lasts only as long as this does.
        if isinstance(source, LocalCopy):
            source = source.path
        self.options = options
        self.in_memory = not isinstance(source, Path)
        self.categorical: set[int] = set()  # Columns that a table in memory declares to be categories.
        self.encoding: str | None = None  # None for a format that is not text.
        self.delimiter: str | None = None  # None unless it is a text table of several columns.
        self.typed_numbers: set[int] = set()  # Text columns in which the file holds real numbers, shown with a point.
        self.fraction_read = 0.0
        self._source: Source | None = None
        self._text: Text | None = None
        self._layout: Layout | None = None
        self._pass_notes: list[str] = []
        with self._explained():
            self._reader = self._open(source, {normalize_text(name) for name in wanted}, known_encoding)
        self.has_header = self._layout is None or self._layout.header is not None
        self.unnamed = {index for index, name in enumerate(self._reader.names) if not name.strip()}
        self.names = [name.strip() or f"column_{index + 1}" for index, name in enumerate(self._reader.names)]

    @property
    def notes(self) -> list[str]:
        """Sentences for the user about what was skipped or assumed. Complete once `batches` has run to its end."""
        notes = []
        if self._source is not None:
            notes += self._source.notes
        if not self.has_header:
            notes.append("The file has no header, so its columns are named by position.")
        return notes + self._reader.notes + self._pass_notes

    def find(self, name: str) -> int | None:
        """Return the column of that name: as spelt or, failing that, whatever its case and spacing."""
        found = [index for index, own in enumerate(self.names) if own == name]
        if not found:
            found = [index for index, own in enumerate(self.names) if normalize_text(own) == normalize_text(name)]
        if len(found) > 1:
            message = f"{self.path}: columns {show_all(index + 1 for index in found)} are all named {show(name)}"
            if self._layout is not None and self._layout.title_line is not None:
                message += f". To join the row above to the names, give --header-line {self._layout.title_line}"
                message += " --header-rows 2"
            raise InputError(message)
        return found[0] if found else None

    def require(self, name: str, purpose: str) -> int:
        """Return the column that a user named, by its name or its position from 1."""
        index = self.find(name)
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            self.require_sure_header()
            if index is None:
                index = int(name) - 1
        if index is None:
            raise InputError(f"{self.path} has no column {show(name)} for {purpose}: {self.describe_names()}")
        return index

    def require_sure_header(self) -> None:
        """Stop if the header could as well be data. Only a caller that finds its columns by name need not ask."""
        if self._layout is not None and self._layout.doubtful_line is not None:
            raise InputError(
                f"{self.path}: line {self._layout.doubtful_line} may be a header or a row of data: "
                f"{show_all(self.names, 6)}. Say which, with --header or --no-header"
            )

    def describe_names(self) -> str:
        """Say what the columns are called, and what to do if the header was not found."""
        if self._layout is None:
            return f"its columns are {show_all(self.names, 30)}"
        if self.has_header:
            text = f"its columns are {show_all(self.names, 30)}"
        else:
            text = f"it has no header, so give a position from 1 to {len(self.names)}"
        if self._layout.doubtful_line is not None:
            text += ". If that row is data, give --no-header"
        if self.options.header is not False and self.options.header_line is None:
            text += ". If its header is on another line, give --header-line"
        if self._text is not None and len(self.names) == 1:
            text += ". If it has several columns, give --delimiter"
        return text

    def batches(self) -> Iterator[pa.Table]:
        """Yield the rows of data in order. Each call makes a pass of its own."""
        notes = Notes()
        with self._explained():
            chunks = self._chunks(notes)
            if self.options.totals != "keep":
                chunks = self._without_totals(chunks, notes)
            for table, fraction_read in chunks:
                self.fraction_read = fraction_read
                if table.num_rows:
                    yield table
        self._pass_notes = notes.sentences()

    def _open(self, path: Path | pa.Table, wanted: set[str], known_encoding: str | None) -> FormatReader:
        if not isinstance(path, Path):
            self.categorical = {at for at, kind in enumerate(path.schema.types) if pa.types.is_dictionary(kind)}
            return MemoryReader(path)
        if path != STANDARD_INPUT and path.is_dir():
            return ParquetReader(path)
        source = self._source = Source(path)
        if source.start.startswith(formats.PARQUET):
            return ParquetReader(source.unpacked_path())
        if source.start.startswith(formats.WORKBOOK):
            sheet = SheetReader(source.unpacked_path(), self.options, wanted)
            self._layout = sheet.layout
            self.typed_numbers = sheet.typed_numbers
            return sheet
        formats.refuse_other_binary(source.start, path)
        formats.refuse_other_text(source.start.decode(errors="ignore").replace("\0", "").removeprefix("\ufeff"))

        text = self._text = Text(source, self.options.encoding, known_encoding)
        self.encoding = text.encoding
        if formats.is_json(text.start()):
            objects = JsonReader(text, wanted)
            self.typed_numbers = objects.typed_numbers
            return objects
        delimited = DelimitedReader(text, len(source.start) < SAMPLE_BYTES, self.options, wanted)
        self._layout = delimited.layout
        if len(delimited.names) > 1:
            self.delimiter = delimited.dialect.delimiter
        return delimited

    def _chunks(self, notes: Notes) -> Iterator[Chunk]:
        for table, fraction_read in self._reader.chunks(notes):
            if not self.in_memory:  # A frame's answers must line up with its rows.
                table = drop_empty_rows(table, notes)
            if self._layout is not None and self._layout.header is not None:
                table = drop_repeated_headers(table, self._layout.header, notes)
            if self._layout is not None and self._layout.has_row_names:
                table = table.remove_column(0)
            if table.num_rows:
                yield Chunk(table.rename_columns(self.names), fraction_read)

    def _without_totals(self, chunks: Iterator[Chunk], notes: Notes) -> Iterator[Chunk]:
        def read_again() -> Iterator[pa.Table]:
            return (chunk.table for chunk in self._chunks(Notes()))

        chunk = next(chunks, None)
        if chunk is None:
            return
        totals = TotalsFilter(chunk.table, self.options.totals == "skip", read_again, notes)
        for following in chunks:
            yield Chunk(totals.apply(chunk.table, is_last=False), chunk.fraction_read)
            chunk = following
        yield Chunk(totals.apply(chunk.table, is_last=True), chunk.fraction_read)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError, LookupError, UnicodeError, pa.ArrowException, *_ARCHIVE_ERRORS) as error:
            cause = getattr(error, "strerror", None) or str(error)
            if isinstance(error, UnicodeError) and self._text is not None:
                cause = str(self._text.error())
            elif isinstance(error, _ARCHIVE_ERRORS):
                cause = f"it is a zip archive or a workbook that cannot be unpacked: {cause}"
            raise InputError(f"cannot read {self.path}: {cause}") from None
