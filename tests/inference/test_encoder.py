"""The same cells mean the same, whether they come as a request's rows, in a file, or in a table for training."""

import csv
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper
from support import write_dense, write_graph

from denserve_serving.errors import InputError
from denserve_serving.inference.calendar import PARTS
from denserve_serving.inference.encoder import Encoder
from denserve_serving.inference.loading import load_graph
from denserve_serving.inference.model import Model
from denserve_serving.inference.plain_columns import DistinctCells
from denserve_serving.runtime.device import Device
from denserve_serving.runtime.session import Session
from denserve_serving.store.manifest import Feature, Manifest
from denserve_training.data.dataset import encode_table, make_dataset
from denserve_training.data.table import read_table
from denserve_training.evaluation.model_file import ModelFile
from denserve_training.spec import Spec
from denserve_training.tables.options import FileOptions

NAMES = ["size", "town", "open", "day"]
OPTIONS = FileOptions(totals="keep", header=True)
MISSING = st.sampled_from([None, "", "NA", "n/a", "?"])
SIZES = st.integers(-(10**9), 10**9) | st.floats(-1e9, 1e9) | st.sampled_from([" 7 ", "1,234.5", "(3)", "-", "1e3"])
# Training knows a category by its commonest spelling, so each unseen one has only one here.
TOWNS = st.sampled_from(["Oslo", " OSLO", "Åre", "A\u030are", "01067", "1067", 1067, 1067.0, "Mars", "Venus", "none"])
FLAGS = st.sampled_from([True, False, "Yes", "no ", 1, 0, "1.0", "TRUE"])
MOMENTS = st.datetimes(datetime(1990, 1, 1), datetime(2040, 1, 1))
DAYS = st.builds(datetime.strftime, MOMENTS, st.sampled_from(["%F", "%F %T", "%FT%TZ", "%FT%T+05:30", "%d %b %Y"]))
ROWS = st.lists(st.tuples(SIZES | MISSING, TOWNS | MISSING, FLAGS | MISSING, DAYS | MISSING), min_size=1, max_size=8)


def model_of(features):
    width = len(features) + len(PARTS) * sum(feature.kind == "date" for feature in features)
    manifest = Manifest(task="regression", features=features, output="y", meaning="values")
    return Model("m", 1, manifest, Session(write_dense([([[1]] * width, [0], None)])))


def by_file(source, model):
    file = ModelFile(source, OPTIONS, model, None, [])
    return np.concatenate([batch.rows for batch in file.batches()]), file.warnings


@pytest.fixture(scope="module")
def model():
    """A model whose training had no missing value, and whose clock is Oslo's."""
    rows = range(60)
    table = pa.table(
        {
            "size": [n * 1.5 for n in rows],
            "town": [["Oslo", "Åre", "01067"][n % 3] for n in rows],
            "open": [n % 2 == 0 for n in rows],
            "day": [f"2024-03-{n % 28 + 1:02} 10:30" for n in rows],
            "y": [n / 7 for n in rows],
        }
    )
    return model_of(make_dataset(read_table(table, OPTIONS, Spec(target="y", timezone="Europe/Oslo"), None)).features)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("encoder") / "rows.csv"


@given(ROWS)
def test_a_request_a_file_and_training_give_the_same_matrix_and_warnings(model, path, rows):
    rows = [list(row) for row in rows] * 2  # A target needs two values.
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([[*NAMES, "y"], *([*row, n + 0.5] for n, row in enumerate(rows))])
    expected_warnings = {}
    expected = model.encoder.encode(rows, expected_warnings)

    matrix, warnings = by_file(path, model)
    np.testing.assert_array_equal(matrix, expected)
    assert warnings == expected_warnings

    table = read_table(path, OPTIONS, Spec(target="y", task="regression"), model.manifest)
    warnings = {}
    matrix = encode_table(table, model.manifest.features, np.arange(len(rows)), warnings)
    np.testing.assert_array_equal(matrix, expected)
    assert warnings == expected_warnings


@pytest.mark.parametrize(
    ("kind", "cells"),
    [("boolean", ["yes", "no", "perhaps", "", "perhaps"]), ("boolean", ["1", "0", "?", "2"]), ("number", [1, 2, None])],
)
def test_a_request_and_a_file_are_refused_for_the_same_row(kind, cells):
    model = model_of([Feature(name="a", kind=kind), Feature(name="b")])
    with pytest.raises(InputError, match="row 3") as by_rows:
        model.encoder.encode([[cell, 1] for cell in cells], {})
    with pytest.raises(InputError) as by_columns:
        by_file(pa.table({"a": cells, "b": [1] * len(cells)}), model)
    assert str(by_columns.value) == str(by_rows.value)


def test_a_warning_counts_rows_from_the_start_of_the_table(model):
    batch = pa.table({"size": [1, 2], "town": ["Oslo", "Oslo"], "open": [True, True], "day": ["2024-03-01"] * 2})
    later = batch.set_column(1, "town", pa.array(["Oslo", "Mars"]))
    _, warnings = by_file(pa.concat_tables([batch, later, later]), model)
    assert list(warnings.values()) == ['row 4: feature "town" has the category "Mars", which training never saw']


def test_a_cell_that_no_row_has_is_not_refused():
    encoder = Encoder.for_training([Feature(name="open", kind="boolean")])
    column = DistinctCells(["perhaps", "no", "yes"], np.array([2, 1]))
    assert encoder.encode_columns([column], 2, {}).tolist() == [[1], [0]]


@pytest.mark.parametrize("trained_type", [pa.int64(), pa.float64()])
def test_a_long_code_is_one_category_as_an_integer_and_as_a_float(trained_type):
    codes = [12345678901, 12345678902, 40000000000]
    table = pa.table({"sku": pa.array(codes * 20, trained_type), "y": [n / 7 for n in range(60)]})
    model = model_of(make_dataset(read_table(table, OPTIONS, Spec(target="y"), None)).features)
    by_rows = model.encoder.encode([[code] for code in codes], {})
    as_floats, _ = by_file(pa.table({"sku": pa.array(codes, pa.float64())}), model)
    assert by_rows.ravel().tolist() == [0, 1, 2]
    assert as_floats.ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize("cells", [[2**62 + 1, 5], [12345678901.0, 5.0]])
def test_a_file_keeps_every_digit_of_a_long_integer(cells):
    inputs = [("x", TensorProto.INT64, ["rows", 1])]
    graph = write_graph([helper.make_node("Identity", ["x"], ["y"])], inputs, [("y", TensorProto.INT64, ["rows", 1])])
    matrix, _ = by_file(pa.table({"x1": cells}), load_graph("m", 1, graph, None, Device()))
    assert matrix.ravel().tolist() == cells


def test_a_column_that_changed_kind_is_encoded_for_the_earlier_version_as_a_request_would_be():
    earlier = [Feature(name="size", kind="category", categories=["10", "20"])]
    table = read_table(pa.table({"size": [20, 10, None, 30], "y": [0.5, 1, 2, 3]}), OPTIONS, Spec(target="y"), None)
    np.testing.assert_array_equal(encode_table(table, earlier, np.arange(4)).ravel(), [1, 0, np.nan, -1])


def test_each_row_is_read_by_its_own_keys_and_each_text_by_its_own_column():
    encoder = Encoder.for_training([Feature(name="size"), Feature(name="code", kind="category", categories=["x", "y"])])
    rows = [{"Size": "7", "Code": "7"}, {"Code": "Y", "Size": "7"}, {"Size": "7", "size": "8", "Code": "7"}]
    warnings = {}
    assert encoder.encode(rows, warnings).tolist() == [[7, -1], [7, 1], [8, -1]]
    assert list(warnings.values()) == ['row 1: feature "code" has the category "7", which training never saw']
    with pytest.raises(InputError, match=r"row 2: .* all name feature"):
        encoder.encode([rows[0], rows[0] | {"SIZE": 1}], {})
