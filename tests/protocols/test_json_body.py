"""The quick decoders never disagree with Python's own, nor with the encoder, however a body is laid out or cut up."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from denserve_serving.errors import InputError, UnreadableError
from denserve_serving.inference.allowance import ON_LOOP, UNLIMITED, NeedsThread
from denserve_serving.inference.encoder import Encoder
from denserve_serving.inference.loading import load_version
from denserve_serving.inference.typed_rows import TypedRows
from denserve_serving.protocols.envelope import read_envelope
from denserve_serving.protocols.json_body import Bulk, copy_out
from denserve_serving.protocols.json_numbers import matrix_of
from denserve_serving.protocols.json_writer import dumps, dumps_in_pieces
from denserve_serving.protocols.large_json import PIECE_BYTES, cut_bulk, read_fields
from denserve_serving.protocols.native import PredictCodec
from denserve_serving.runtime.device import Device
from denserve_serving.settings import Settings
from denserve_serving.store.layout import Store
from denserve_serving.store.manifest import Feature, Summary

SETTINGS = Settings()
COFFEE = load_version(Store(ROOT / "models"), "coffee", 1, Device())
numbers = st.integers(-(2**53), 2**53) | st.floats(allow_nan=False, allow_infinity=False)
nested = st.recursive(numbers, lambda inner: st.lists(inner, max_size=3), max_leaves=6)
anything = st.recursive(
    numbers | st.none() | st.booleans() | st.text("[],a", max_size=3),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=6,
)
matrices = st.integers(1, 4).flatmap(
    lambda w: st.lists(st.lists(numbers, min_size=w, max_size=w), min_size=1, max_size=5)
)
layouts = st.sampled_from([None, 0, 60])


def matrix_or_values(rows, body, _document, allowance):
    matrix = matrix_of(rows, body)
    return copy_out(rows, body, allowance) if matrix is None else matrix


def read(fields, indent):
    body = json.dumps(fields, indent=indent).encode()
    return read_fields(body, UNLIMITED, Bulk(["instances"], matrix_or_values), 1000)


def decoded(fields, indent):
    found = read(fields, indent)
    return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in found.items()}


@contextmanager
def pieces_of(size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("denserve_serving.protocols.large_json.PIECE_BYTES", size)
        yield


@given(st.lists(nested, max_size=4) | st.lists(anything, max_size=3) | matrices, anything, anything, layouts)
def test_any_rows_decode_to_what_was_sent(rows, before, after, indent):
    fields = {"model": before, "instances": rows, "version": after}
    assert decoded(fields, indent) == fields


@given(matrices, st.data(), layouts)
def test_a_matrix_with_one_value_moved_or_wrapped_is_not_flattened(rows, data, indent):
    value = data.draw(st.sampled_from(rows)).pop()
    data.draw(st.sampled_from([rows, *rows])).append(data.draw(st.sampled_from([value, [value]])))
    assert decoded({"instances": rows}, indent) == {"instances": rows}


@given(matrices, layouts)
def test_a_plain_matrix_takes_the_fast_way(rows, indent):
    assert isinstance(read({"model": "m", "instances": rows}, indent)["instances"], np.ndarray)


cells = st.integers(-(2**70), 2**70) | numbers | st.sampled_from([None, "a", "],[", '"},{"', ",", "\\", "\ud800"])
rows = st.lists(cells, max_size=3) | st.dictionaries(
    st.sampled_from(["a", "data", "instances"]), st.lists(cells, max_size=2) | cells
)
bulks = (
    st.lists(rows, min_size=4, max_size=30)
    | st.lists(numbers, min_size=20, max_size=60)
    | matrices.map(lambda m: m * 6)
)


@given(bulks, st.sampled_from(["instances", "data"]), anything, layouts, st.integers(1, 60))
def test_a_body_cut_into_pieces_decodes_to_what_was_sent(bulk, key, after, indent, piece_bytes):
    fields = {key: bulk, "version": after, "more": bulk, "other": {"data": bulk}}
    with pieces_of(piece_bytes):
        assert decoded(fields, indent) == fields


@pytest.mark.parametrize("start", ['{"instances": [', '{"inputs": [{"name": "x", "data": ['])
def test_the_bulk_is_cut_up_even_where_rows_look_like_tensors(start):
    item = '{"name": "Ann", "data": [1]},' if "instances" in start else "1.5,"
    body = (start + item * (3 * PIECE_BYTES // len(item))).encode()
    cut = cut_bulk(body, lambda text: json.loads(text)["instances"], 10**6)
    assert len(cut.pieces) == 2
    assert len(cut.after) < len(body) / 2


def feature(name, kind="number", missing=0.1, **fields):
    summary = Summary(minimum=0, maximum=1, mean=0, deviation=1, typical=0, missing=missing)
    return Feature(name=name, kind=kind, summary=summary, **fields)


ENCODER = Encoder.for_training(
    [
        feature("age"),
        feature("never missing", missing=0),
        feature("plan", "category", categories=["basic", "Pro", "é"]),
        feature("zip", "category", missing=0, categories=["1", "01067", "true"]),
        feature("member", "boolean"),
        feature("joined", "date"),
    ]
)
TYPED = TypedRows.of(ENCODER)
usual_rows = st.tuples(
    numbers | st.none(),
    numbers,
    st.sampled_from(["basic", "Pro", "é", "?", None]),
    st.sampled_from(["1", 1, "01067", 1067, 5, "new", None]),
    st.sampled_from([True, False, 0, 1, None]),
    st.sampled_from(["2026-01-31", "2026-01-31T09:30:00Z", "31 Jan 2026", None]),
).map(list)
unusual = st.sampled_from([None, True, 1, 1.0, 2, "1", "PRO", "yes", "", "NA", "x", [1], {}, 2**63])


def outcome(encode):
    warnings = {}
    try:
        encoded = encode(warnings)
    except InputError as error:
        return str(error)
    return encoded if encoded is None else (ENCODER.matrix([encoded]).tobytes(), warnings)


@settings(max_examples=400)
@given(st.lists(usual_rows, min_size=1, max_size=3), st.booleans(), st.none() | st.tuples(st.integers(0, 5), unusual))
def test_typed_rows_give_what_the_encoder_gives_or_leave_the_rows_to_it(rows, named, change):
    if change is not None:
        rows[-1][change[0]] = change[1]
    if named:
        rows = [dict(zip(ENCODER.names[::-1], row[::-1], strict=True)) for row in rows]
    text = json.dumps({"instances": rows}).encode()
    typed = outcome(lambda warnings: TYPED.decode(text, named, warnings, 1))
    if typed is not None or change is None:
        assert typed == outcome(lambda warnings: ENCODER.encode(rows, warnings))


def encoded(body, allowance=UNLIMITED):
    try:
        return COFFEE.encoder.matrix([PredictCodec(body, {}, SETTINGS, allowance).rows(COFFEE, allowance)]).tolist()
    except InputError as error:
        return error.code, str(error).split(":")[0]


ROW = '{"temperature": 200, "duration": 13%s}'
ANSWERED = [[200, 13]] * 21
OUTCOMES = {
    ', "id": 1180591620717411303424': ANSWERED,
    ', "id": NaN': ANSWERED,
    ', "id": 1e999': ANSWERED,
    ', "id": "\\ud800"': ANSWERED,
    ', "id": 1, "id": 2': ANSWERED,
    ', "id": {"duration": 1, "duration": 2}': ANSWERED,
    ', "duration": 14': ("duplicate_feature", "row 11"),
    ', "id": 1, "\\u0064uration": 14': ("duplicate_feature", "row 11"),
    ', "id": NaN, "duration": 14': ("duplicate_feature", "row 11"),
    ', "id": 01': ("invalid_json", "the body is not valid JSON"),
}


@pytest.mark.parametrize("others", ["", ', "id": 7'])
@pytest.mark.parametrize("piece_bytes", [10, 100, 10**6])
@pytest.mark.parametrize("extra", OUTCOMES)
def test_what_a_row_may_hold_does_not_depend_on_the_size_of_its_body(extra, piece_bytes, others):
    rows = [ROW % others] * 10 + [ROW % extra] + [ROW % others] * 10
    with pieces_of(piece_bytes):
        assert encoded(b'{"instances": [%b]}' % ",".join(rows).encode()) == OUTCOMES[extra]


@pytest.mark.parametrize(
    ("row", "is_quick"),
    [
        ([200, 13], True),
        ({"temperature": 200, "duration": 13}, True),
        ({"temperature": 200, "duration": 13, "id": "a"}, True),
        (["200", "13"], False),
        ({"Temperature": 200, "Duration": 13}, False),
        ({"temperature": 200, "duration": 13, "id": 2**70}, False),
    ],
)
def test_only_quick_work_is_done_on_the_loop(row, is_quick):
    assert encoded(json.dumps({"instances": [row]}).encode(), ON_LOOP) == [[200, 13]]
    body = json.dumps({"instances": [row] * 2000}).encode()
    if is_quick:
        assert len(encoded(body, ON_LOOP)) == 2000
    else:
        with pytest.raises(NeedsThread):
            encoded(body, ON_LOOP)
    assert encoded(body) == [[200, 13]] * 2000


arrays = st.lists(st.integers(1, 6), min_size=1, max_size=3).map(lambda shape: np.random.default_rng(0).random(shape))
replies = st.recursive(
    arrays | st.just(np.array(["a", "b"] * 4, object)) | st.text(max_size=2) | st.none(),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
)


@given(replies, st.integers(1, 30))
def test_a_reply_that_is_written_in_pieces_is_the_same(reply, piece_values):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("denserve_serving.protocols.json_writer._PIECE_VALUES", piece_values)
        assert dumps_in_pieces(reply) == dumps(reply)


@pytest.mark.parametrize("core", ["", "1", "NaN"])
@pytest.mark.parametrize("padding", [0, 3 * PIECE_BYTES], ids=["small", "large"])
def test_nesting_has_one_limit_whichever_parser_reads_the_body(core, padding):
    def encode(levels):
        ignored = "[" * (levels - 3) + core + "]" * (levels - 3)
        row = '{"temperature": 200, "duration": 13, "note": "%s", "ignored": %s}'
        body = '{"instances": [' + row % (" " * padding, 0) + "," + row % ("", ignored) + "]}"
        return read_envelope(body.encode(), UNLIMITED, 10)[1].encode(COFFEE, {}, UNLIMITED)

    assert COFFEE.encoder.matrix([encode(1024)]).tolist() == [[200, 13]] * 2
    for levels in (1025, 20_000, 1_000_000):
        with pytest.raises(UnreadableError, match="more than 1,024 levels"):
            encode(levels)
