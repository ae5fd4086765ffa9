"""Files as people save them give the table that a clean file gives, or a message that names the cause."""

import csv
import gzip
import io
from datetime import date, timedelta

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import write_csv

from denserve_serving.errors import InputError
from denserve_training.data.dataset import make_dataset
from denserve_training.data.table import read_table
from denserve_training.spec import Spec
from denserve_training.tables.options import FileOptions
from denserve_training.tables.reader import TableFile

COUNT = 60
HEADER = ["size", "price", "town", "open", "day", "sold"]
ROWS = [
    [
        "" if n == 7 else f"{n * 1.25 - 9:.2f}",
        str(1000 + 37 * n * n),
        ["Åre", "New York", "Oslo"][n % 3],
        "true" if n % 4 else "false",
        (date(2024, 1, 5) + timedelta(9 * n)).isoformat(),
        "Yes" if n % 5 < 2 else "No",
    ]
    for n in range(COUNT)
]


def text(rows=ROWS, header=HEADER, delimiter=",", end="\n", **dialect):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator=end, **dialect).writerows([header, *rows] if header else rows)
    return out.getvalue()


def changed(column, change, rows=ROWS):
    return [
        [change(cell, n) if index == column else cell for index, cell in enumerate(row)] for n, row in enumerate(rows)
    ]


def dated(spelling):
    return text(changed(4, lambda cell, _: date.fromisoformat(cell).strftime(spelling)))


def as_parquet(content):
    out = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(io.BytesIO(content.encode())), out, row_group_size=25)
    return out.getvalue()


def read(tmp_path, content, options=None, **spec):
    path = tmp_path / "table"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, options or FileOptions(), Spec(**{"target": "sold"} | spec), None)


GERMAN = changed(
    1, lambda cell, _: f"{int(cell):,}".replace(",", "."), changed(0, lambda cell, _: cell.replace(".", ","))
)
LINES = text().splitlines()
SAME = {
    "tabs": text(delimiter="\t"),
    "semicolons and decimal commas": text(GERMAN, delimiter=";"),
    "quoted decimal commas": text(changed(0, lambda cell, _: cell.replace(".", ","))),
    "thousands and currency": text(changed(1, lambda cell, _: f"${int(cell):,}.00")),
    "trailing minus": text(changed(0, lambda cell, _: cell[1:] + "-" if cell.startswith("-") else cell)),
    "byte-order mark": "\ufeff" + text(),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "spaces": text().replace(",", " , "),
    "carriage returns": text(end="\r"),
    "mixed line ends": "".join(line + ("\r\n", "\n")[n % 2] for n, line in enumerate(LINES)),
    "no last line end": text().rstrip(),
    "trailing separators": text().replace("\n", ",,\n"),
    "trailing separator in the header": text(header=[*HEADER, ""]),
    "trailing separators here and there": "".join(line + "," * (n % 3 == 2) + "\n" for n, line in enumerate(LINES)),
    "empty rows": "\n\n" + "".join(line + ("\n", "\n\n", "\n,,,,,\n", "\n  \n")[n % 4] for n, line in enumerate(LINES)),
    "title": "Sales, by town\n\n" + text(),
    "padded titles": "Sold,,,,,\nExported:,2024-05-01,,,,\n,,,,,\n" + text(),
    "appended files": text(ROWS[:30]) + text(ROWS[30:]),
    "letter case": text(changed(5, lambda cell, n: cell if n % 7 else cell.upper()), list(map(str.upper, HEADER))),
    "category spellings": text(changed(2, lambda cell, n: cell.lower().replace(" ", "  ") if n % 2 else cell)),
    "yes and no": text(changed(3, lambda cell, _: "Yes" if cell == "true" else "NO")),
    "NA": text(changed(0, lambda cell, _: cell or "NA")),
    "question mark": text(changed(0, lambda cell, _: cell or " ?")),
    "stray word": text(changed(0, lambda cell, _: cell or "pending")),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%y 00:00"),
    "month names": dated("%b %d, %Y"),
    "dates with points": dated("%d.%m.%Y"),
    "other order": text([row[::-1] for row in ROWS[::-1]], HEADER[::-1]),
    "gzip": gzip.compress(text().encode()),
    "parquet": as_parquet(text()),
    "gzipped parquet": gzip.compress(as_parquet(text())),
}  # fmt: skip


@pytest.mark.parametrize("variant", SAME)
def test_a_file_as_people_save_it_gives_the_clean_files_rows_and_split(tmp_path, variant):
    clean, other = (make_dataset(read(tmp_path, content)) for content in (text(), SAME[variant]))
    assert (other.data_hash, other.rule.folds, len(other.rows)) == (clean.data_hash, clean.rule.folds, COUNT)


def test_the_clean_file_is_read_rightly(tmp_path):
    table = read(tmp_path, text())
    assert [reading.kind for reading in table.features] == ["number", "number", "category", "boolean", "date"]
    size, price, town, is_open, day = (reading.data for reading in table.features)
    assert (size[1], np.isnan(size[7]), price[2], is_open[:2].tolist(), day[0]) == (
        -7.75,
        True,
        1148,
        [0, 1],
        1704412800,
    )
    assert (town.names[town.codes[1]], table.target.classes, table.target.labels[:3].tolist()) == (
        "New York",
        ["No", "Yes"],
        [1, 1, 0],
    )


def test_a_file_with_no_header_keeps_its_first_row(tmp_path):
    table = read(tmp_path, "Sales\n" + text(header=None), target="6")
    assert (len(table.target.labels), table.features[0].name, table.features[0].data[0]) == (COUNT, "column_1", -9)


@pytest.mark.parametrize(
    ("content", "cause", "options"),
    [
        (text().encode("cp1252"), "--encoding", FileOptions(encoding="cp1252")),
        (text().encode("utf-16"), "--encoding", FileOptions(encoding="utf-16")),
        (text(changed(4, lambda _, n: f"0{1 + n % 9}/02/2024")), "--date-format", FileOptions(date_format="%d/%m/%Y")),
        (text(changed(0, lambda _, n: f"1,{100 + n}")), "--decimal", FileOptions(decimal=",")),
    ],
    ids=["cp1252", "utf-16", "day or month", "decimal or thousands"],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(tmp_path, content, cause, options):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)
    assert "Åre" in read(tmp_path, content, options).features[2].data.names


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (text([]), "no rows"),
        (text(ROWS[:5]), "too few rows"),
        (text(header=[*HEADER[:5], "label"]), 'no column "sold"'),
        (text(changed(5, lambda *_: "Yes")), "only one class"),
        (text(changed(5, lambda *_: "")), "no row has a label"),
        (text(changed(5, lambda _, n: f"name {n}")), "too many to learn"),
        (text(header=["size", *HEADER[:5]]).replace("day\n", "sold\n"), 'all named "size"'),
        (text(changed(1, lambda cell, n: "12kg" if n == 40 else cell)), 'row 41: column "price" .* got "12kg"'),
        (text(changed(1, lambda cell, n: "inf" if n == 40 else cell)), "row 41"),
        (text(changed(1, lambda cell, n: "1e300" if n == 40 else cell)), "too large"),
        (text(changed(4, lambda cell, n: "2024-02-30" if n == 3 else cell)), "must be a date"),
        (text() + "1,2,Oslo", "line 62 has 3 cells .* cut off"),
        (text() + "1,2,Oslo,true,2024-01-01,No,more\n", "line 62 has 7 cells"),
        (text(ROWS[:40]) + '1,2,Oslo,true,2024-01-01,"No\n' + text(ROWS[40:], None), "quote is never closed"),
        (gzip.compress(text().encode())[:300], "cannot read"),
        ("[[1, 2]]", "not a JSON object"),
        (b"PK\x03\x04", "zip archive"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)  # fmt: skip
def test_a_table_that_cannot_be_trained_on_names_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        make_dataset(read(tmp_path, content))


def test_ids_and_free_text_are_left_out_unless_the_user_says_otherwise(tmp_path):
    n = np.arange(COUNT)
    columns = {
        "": n,
        "customerId": n * 7919,
        "note": [f"call {i} back" for i in n],
        "zip": n % 4,
        "when": 1.8e9 + n,
        "sold": n % 2,
    }
    content = write_csv(tmp_path / "t.csv", columns).read_text()
    assert [reading.name for reading in read(tmp_path, content).features] == ["zip", "when"]
    table = read(tmp_path, content, drop=["WHEN"], types={"zip": "category", "2": "number"})
    assert [(reading.name, reading.kind) for reading in table.features] == [
        ("customerId", "number"),
        ("zip", "category"),
    ]


@pytest.mark.parametrize(
    ("labels", "spec", "task", "classes"),
    [
        ([1, 1, 1, 0], {}, "binary", [0, 1]),
        (["yes", "YES ", "yes", "no"], {}, "binary", ["no", "yes"]),
        (["rare", "usual", "usual"], {}, "binary", ["usual", "rare"]),
        (["rare", "usual", "usual"], {"positive": "USUAL"}, "binary", ["rare", "usual"]),
        (["1.0", "0", "1", "?"], {}, "binary", [0, 1]),
        (["None", "mild", "severe"], {}, "multiclass", ["mild", "None", "severe"]),
        ([3, 10, 2], {}, "multiclass", [2, 3, 10]),
        ([3, 10, 2], {"task": "regression"}, "regression", None),
        ([0.5, 1.5, 2.25], {}, "regression", None),
    ],
)
def test_the_target_gives_the_task_and_the_classes(tmp_path, labels, spec, task, classes):
    target = read(tmp_path, text(changed(5, lambda _, n: labels[n % len(labels)])), **spec).target
    assert (target.task, target.classes) == (task, classes)


def held_out_values(tmp_path, columns, **spec):
    data = make_dataset(read(tmp_path, write_csv(tmp_path / "t.csv", columns).read_text(), **spec))
    values = np.array(columns["x"])[data.order]
    return set(values[data.folds[0].held_out]), set(values[data.folds[0].learning])


def test_a_row_held_out_once_is_always_held_out_and_its_duplicates_with_it(tmp_path):
    x = np.arange(2000) / 8
    first, _ = held_out_values(tmp_path, {"x": x[:1000], "sold": np.arange(1000) % 2})
    later, learned = held_out_values(
        tmp_path, {"sold": np.arange(4000) // 7 % 2, "X": np.tile(x, 2)[::-1], "x": np.tile(x, 2)[::-1]}, drop=["X"]
    )
    assert first == {value for value in later if value < 125} and not later & learned
    # The rule is part of the store's format: these rows must be held out by every release.
    assert [sorted(first)[index] for index in (0, 1, 3)] == [1.875, 2.125, 5]


def test_an_id_keeps_its_snapshots_on_one_side(tmp_path):
    customers = np.arange(1500) % 300
    columns = {"x": customers, "spend": np.arange(1500) / 3, "sold": customers % 2}
    held, learned = held_out_values(tmp_path, columns, id="x")
    assert 20 < len(held) < 70 and not held & learned


cells = st.text(st.sampled_from('ab ,;"\t\né'), max_size=5).map(lambda cell: f"x{cell}")


@settings(max_examples=100)
@given(
    st.lists(st.tuples(cells, st.integers(0, 999).map(str), cells), min_size=3, max_size=20),
    st.sampled_from(",;\t|"),
    st.data(),
)
def test_any_cells_come_back_in_order_whatever_pads_their_rows(tmp_path_factory, rows, delimiter, data):
    padded = [[*row, *[""] * data.draw(st.integers(0, 2))] for row in rows]
    path = tmp_path_factory.mktemp("table") / "t.csv"
    lines = (text([row], None, delimiter) + "\n" * data.draw(st.integers(0, 1)) for row in padded)
    path.write_bytes((text([], ["a", "b", "c"], delimiter) + "".join(lines)).encode())
    batches = TableFile(path, FileOptions(), ["a"]).batches()
    assert [(row["a"], row["b"], row["c"]) for batch in batches for row in batch.to_pylist()] == rows
