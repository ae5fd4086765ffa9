"""Each format that is read gives the same rows, and any other is refused by its name."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import sqlite3
import sys
import threading
import zipfile
from contextlib import closing
from datetime import date, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import xlsxwriter
from support.table_files import CLEAN, HEADER, ROWS, lines, read, read_path

from denserve_serving.errors import InputError

TYPED = [[row[0], int(row[1]), float(row[2]), float(row[3])] for row in ROWS]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in TYPED]


def zipped(members, method=zipfile.ZIP_DEFLATED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def workbook(hidden=(), corner=(0, 0), **sheets):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(corner[0] + index, corner[1], row)
            if name in hidden:
                sheet.hide()
    return out.getvalue()


def open_document(rows):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": f'<office:spreadsheet><table:table table:name="a">{body}</table:table></office:spreadsheet>',
        }
    )


BOOK = workbook(data=[HEADER, *TYPED])
SAME = {
    "xlsx": BOOK,
    "ods": open_document([HEADER, *TYPED]),
    "xlsx beside empty and hidden sheets": workbook(["old"], empty=[], data=[HEADER, *TYPED], old=[["x"]]),
    "xlsx with a title, totals and a footnote": workbook(
        corner=(2, 1),
        data=[["Shop"], [], HEADER, *TYPED, ["Total", sum(row[1] for row in TYPED)], [], ["Confidential"]],
    ),
    "zipped xlsx": zipped({"a.xlsx": BOOK}),
    "JSON array": json.dumps(OBJECTS, indent=1),
    "JSON Lines with spaces": "".join(f" {{ {json.dumps(row)[1:-1]} }}\r\n\n" for row in OBJECTS),
    "indented JSON objects": "\ufeff" + "".join(json.dumps(row, indent=2) for row in OBJECTS),
    "zip": zipped({"a/b.csv": CLEAN, "__MACOSX/a/._b.csv": "x", "README.txt": "x"}),
    "gzip in a zip": zipped({"b.csv.gz": gzip.compress(CLEAN.encode())}),
    "bz2": bz2.compress(CLEAN.encode()),
    "bz2 of two streams": bz2.compress(CLEAN[:100].encode()) + bz2.compress(CLEAN[100:].encode()),
}


@pytest.mark.parametrize("variant", SAME)
def test_each_format_gives_the_same_rows(tmp_path, variant):
    got = read(tmp_path, SAME[variant])
    assert got.file.names == HEADER
    assert got.rows == ROWS


def test_an_old_excel_file_is_read():
    got = read_path(Path(__file__).parents[1] / "cases" / "book.xls")
    assert (len(got.rows), got.rows[1]) == (30, ["North", "59", "3", "137.6"])


@pytest.mark.parametrize(("variant", "positions"), [("xlsx", {2, 3}), ("JSON array", {2, 3}), ("bz2", set())])
def test_real_numbers_prove_their_decimal_mark(tmp_path, variant, positions):
    assert read(tmp_path, SAME[variant]).file.typed_numbers == positions


def test_a_sheets_cells_are_written_as_in_iso_and_csv(tmp_path):
    row = [date(2024, 3, 4), datetime(2024, 3, 4, 9, 30), 1e15, True, "007", None, 0.1]
    got = read(tmp_path, workbook(data=[list("abcdefg"), row]), ["a"])
    assert got.rows == [["2024-03-04", "2024-03-04T09:30:00", "1000000000000000", "true", "007", "", "0.1"]]
    assert got.file.encoding is None


def test_a_sheet_must_be_chosen_among_several(tmp_path):
    book = workbook(May=[HEADER, TYPED[0]], June=[HEADER, TYPED[1]])
    with pytest.raises(InputError, match='"May", "June" with --sheet'):
        read(tmp_path, book)
    with pytest.raises(InputError, match='no sheet "July"'):
        read(tmp_path, book, sheet="July")
    assert read(tmp_path, book, sheet="june").rows == [ROWS[1]]
    assert read(tmp_path, book, sheet="1").rows == [ROWS[0]]


def test_a_sheets_lines_are_its_row_numbers(tmp_path):
    book = workbook(corner=(4, 0), data=[HEADER, ["", "pcs", "EUR", "EUR"], *TYPED])
    with pytest.raises(InputError, match="line 6 looks like a second header"):
        read(tmp_path, book)
    assert read(tmp_path, book, header_line=5, first_line=7, last_line=8).rows == ROWS[:2]


def test_a_stray_cell_far_from_the_table_is_named(tmp_path):
    book = workbook(data=[HEADER, *TYPED, *[[]] * 1000, [*[None] * 9999, "x"]])
    with pytest.raises(InputError, match="1,032 rows and 10,000 columns"):
        read(tmp_path, book)


def test_a_long_json_array_is_read_across_blocks(tmp_path):
    objects = [{"sales": n, "note": "é" * 500} for n in range(10_000)]
    got = read(tmp_path, json.dumps(objects, ensure_ascii=False))
    assert got.rows == [[str(n), "é" * 500] for n in range(10_000)]


def write_part(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pa.table(columns), path)


def test_a_folder_of_parquet_keeps_its_partitions_as_written(tmp_path):
    write_part(tmp_path / "shop=007" / "town=New%20York" / "a.parquet", sales=[1], note=[None])
    write_part(tmp_path / "shop=010" / "town=__HIVE_DEFAULT_PARTITION__" / "b", note=["x"], sales=[2.5], late=[True])
    (tmp_path / "_SUCCESS").touch()
    got = read_path(tmp_path)
    assert got.file.names == ["sales", "note", "late", "shop", "town"]
    assert got.rows == [[1, None, None, "007", "New York"], [2.5, "x", True, "010", None]]
    assert 'lack "late"' in got.notes


@pytest.mark.parametrize(("name", "cause"), [("more.csv", '"more.csv" is not one'), ("_delta_log", "Delta Lake")])
def test_a_folder_that_is_not_plain_parquet_is_refused(tmp_path, name, cause):
    write_part(tmp_path / "a.parquet", sales=[1])
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(InputError, match=cause):
        read_path(tmp_path)


def test_times_keep_their_types(tmp_path):
    write_part(tmp_path / "a", sales=[timedelta(1)], day=[date(2024, 3, 4)], at=[datetime(2024, 3, 4)])
    assert read_path(tmp_path / "a").rows == [[timedelta(1), date(2024, 3, 4), datetime(2024, 3, 4)]]


def test_standard_input_can_be_opened_twice(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    assert read_path(Path("-")).rows == ROWS
    assert read_path(Path("-")).rows == ROWS


def test_a_named_pipe_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=[CLEAN], daemon=True).start()
    assert read_path(tmp_path / "pipe").rows == ROWS


def feather():
    out = io.BytesIO()
    pyarrow.feather.write_feather(pa.Table.from_pylist(OBJECTS), out)
    return out.getvalue()


def database():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table shop (sales)")
        return connection.serialize()


REFUSED = {
    "ARFF": "% made up\n\n@RELATION shop\n@attribute sales numeric\n@data\n1\n",
    "Feather": feather(),
    "SQLite": database(),
    "pickle": pickle.dumps(OBJECTS),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "HDF5": b"\x89HDF\r\n\x1a\n\0\0",
    "Stata": b"<stata_dta><header><release>118",
    "SPSS": b"$FL2@(#) IBM SPSS STATISTICS",
    "R data": gzip.compress(b"X\n\0\0\0\3"),
    "XML": '<?xml version="1.0"?>\n<rows/>'.encode("utf-16"),
    "HTML": "<table><tr><td>sales</td></tr></table>",
    "PDF": b"%PDF-1.7\n",
    "LIBSVM": "+1 1:0.5 3:2\n-1 2:1 3:1\n",
    "Word": zipped({"[Content_Types].xml": "", "word/document.xml": ""}),
    "zip archive of 2 files": zipped({"a.csv": CLEAN, "b.csv": CLEAN}),
    "cannot be unpacked": zipped({"a.csv": CLEAN})[:-30],
    "does not open as a workbook": zipped({"[Content_Types].xml": ""}),
    "Truncated": bz2.compress(CLEAN.encode())[:-9],
    "never closed": json.dumps(OBJECTS)[:-1],
    "line 2 is not a JSON object": '{"sales": 1}\n{"sales": \n{"sales": 3}\n',
    "line 1 is not a JSON object": '```json\n{"sales": 1, "units": 2}\n```\n',
    "with named fields": '["sales", "units"]\n[1, 2]\n',
    "table inside it": json.dumps({"count": 30, "data": OBJECTS}),
    "line 2 holds a NUL": CLEAN.replace("North", "North\0", 1),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_anything_else_is_refused_by_name(tmp_path, cause):
    with pytest.raises(InputError, match=f"table: .*{cause}"):
        read(tmp_path, REFUSED[cause])


@pytest.mark.parametrize("pack", [bz2.compress, lambda data: zipped({"a.csv": data}, zipfile.ZIP_BZIP2)])
def test_a_decompression_bomb_is_refused(tmp_path, monkeypatch, pack):
    bomb = pack(b"sales\n" + b"1\n" * 200_000)
    assert len(read(tmp_path, bomb).rows) == 200_000
    monkeypatch.setattr("denserve_training.tables.source.MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="decompression bomb"):
        read(tmp_path, bomb)


@pytest.mark.parametrize(
    ("town", "written", "known", "given", "used"),
    [
        ("Åre", "cp1252", "cp1252", None, "cp1252"),
        ("Åre", "utf-8", "cp1252", None, "utf-8"),
        ("Are", "utf-8", "cp1252", None, "cp1252"),
        ("Åre", "utf-16", "utf-16", None, "utf-16"),
        ("Are", "utf-16-le", "utf-16-le", None, "utf-16-le"),
        ("Åre", "utf-8-sig", "utf-16", None, "utf-8"),
        ("Are", "utf-8", "utf-16", None, "utf-16"),
        ("Ã…re", "cp1252", "utf-8", "cp1252", "cp1252"),
    ],
)
def test_the_training_files_encoding_holds_unless_the_file_is_utf8(tmp_path, town, written, known, given, used):
    content = lines([HEADER, *ROWS * 2500, [town, "1", "2", "3"]]).encode(written)  # The town is past the sample.
    got = read(tmp_path, content, known_encoding=known, encoding=given)
    assert got.rows[-1][0] == town
    assert got.file.encoding == used


@pytest.mark.parametrize("repeats", [1, 2500])
def test_with_no_record_a_file_is_utf8_or_stops(tmp_path, repeats):
    with pytest.raises(InputError, match="not utf-8 text: give its --encoding"):
        read(tmp_path, lines([HEADER, *ROWS * repeats, ["Åre", "1", "2", "3"]]).encode("cp1252"))
