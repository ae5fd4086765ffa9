"""Coverage-guided fuzzing of the codecs against plain decoders. libFuzzer ends its process, so it gets one of its own.

    python tests/fuzz/fuzz_codecs.py CORPUS_FOLDER [LIBFUZZER_OPTION...]

A finding is an error that is not the caller's, or an accepted body that Python's own json module reads otherwise.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import atheris
import numpy as np

with atheris.instrument_imports(
    include=["denserve_serving.protocols", "denserve_serving.inference.encoder", "denserve_serving.inference.tensors"]
):
    from denserve_serving.protocols import large_json
    from denserve_serving.protocols.codecs import find_route

from benchmarks.serving.networks import COFFEE
from denserve_serving.errors import InputError
from denserve_serving.inference.allowance import UNLIMITED
from denserve_serving.inference.loading import load_graph
from denserve_serving.runtime.device import Device
from denserve_serving.settings import Settings

MODEL = load_graph("m", 1, COFFEE.to_onnx(), None, Device())
SETTINGS = Settings()
PIECE_BYTES = large_json.PIECE_BYTES
TINY_PIECE_BYTES = 32
TENSOR = '{"inputs":[{"name":"rows","shape":[2,2],"datatype":"FP32",%s}]}'
SEEDS = [
    b'0{"instances":[[1,2.5],{"x1":3,"x2":"4"}],"threshold":0.5,"model":"m"}',
    b'0{"instances":[[1,2],[3,4]]}',
    b'1{"instances":[{"rows":[1,2]},{"rows":[3,4]}]}',
    b'1{"inputs":[[1,2],[3,4]],"signature_name":"serving_default"}',
    b"2" + (TENSOR % '"data":[1,2,3,4]').encode(),
    b"2" + (TENSOR % '"data":[[1,2],[3,4]]').encode(),
    b"3" + (TENSOR % '"parameters":{"binary_data_size":16}').encode() + b"\n" + np.float32([1, 2, 3, 4]).tobytes(),
    b'4{"dataframe_split":{"columns":["x2","x1"],"data":[[1,2],[3,4]]},"params":{"threshold":0.5}}',
    b'4{"inputs":{"x1":[1,2],"x2":[3,4]}}',
    b'9{"dataframe_records":[' + b'{"x1":1,"x2":2},' * 9 + b'{"x1":3,"x2":4}]}',
    b'5{"instances":[' + b"[1,2]," * 30 + b"[3,4]]}",
    b"7" + (TENSOR.replace("[2,2]", "[20,2]") % f'"data":{[1.5] * 40}').encode(),
]


def by_name(columns):
    if "rows" in columns:
        return columns["rows"]
    return np.column_stack([columns["x1"], columns["x2"]]).tolist()


def native_rows(fields, binary):
    rows = []
    for row in fields["instances"]:
        if isinstance(row, dict):
            cells = {name.strip().lower(): value for name, value in row.items()} | row
            row = [cells["x1"], cells["x2"]]
        rows.append(row)
    return rows


def invocation_rows(fields, binary):
    if "dataframe_split" in fields:
        frame = fields["dataframe_split"]
        rows = frame["data"]
        if frame.get("columns") not in (None, [], [0], [0, 1]):
            rows = [dict(zip(map(str, frame["columns"]), row, strict=True)) for row in rows]
    else:
        (rows,) = (fields[form] for form in ("dataframe_records", "instances", "inputs") if form in fields)
    if isinstance(rows, dict):
        columns = [np.array(cells, object, ndmin=1) for cells in rows.values()]
        rows = [dict(zip(rows, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return native_rows({"instances": rows}, binary)


def tf_serving_rows(fields, binary):
    value = fields.get("instances", fields.get("inputs"))
    if "instances" in fields and isinstance(value[0], dict):
        value = {key: [row[key] for row in value] for key in value[0]}
    if isinstance(value, dict):
        return by_name(value)
    return value


def open_inference_rows(fields, binary):
    columns = {}
    for tensor in fields["inputs"]:
        data = tensor.get("data")
        if data is None:
            size = tensor["parameters"]["binary_data_size"]
            data = np.frombuffer(binary[:size], tensor["datatype"].lower().replace("fp", "float"))
            binary = binary[size:]
        columns[tensor["name"]] = np.reshape(data, tensor["shape"]).tolist()
    return by_name(columns)


class WireFormat(NamedTuple):
    path: str
    plain_rows: Callable  # From the parsed JSON, and the bytes that follow it.
    has_binary: bool = False  # A newline in the fuzzer's input then marks the end of the JSON.


FORMATS = [
    WireFormat("/predict", native_rows),
    WireFormat("/v1/models/m:predict", tf_serving_rows),
    WireFormat("/v2/models/m/infer", open_inference_rows),
    WireFormat("/v2/models/m/infer", open_inference_rows, has_binary=True),
    WireFormat("/invocations", invocation_rows),
]


def treat_bodies_as_large(large):
    if large:
        large_json.PIECE_BYTES = TINY_PIECE_BYTES
    else:
        large_json.PIECE_BYTES = PIECE_BYTES


def answer(path, body, headers):
    """Take a body through the codec and the model to a reply, and return the rows that the codec read."""
    codec = find_route(path).codec(body, headers, SETTINGS, UNLIMITED)
    rows = MODEL.encoder.matrix([codec.rows(MODEL, UNLIMITED)])
    result = MODEL.run(rows)
    MODEL.check(result, 0, len(rows), {})
    codec.reply(MODEL, result, 0, len(rows))
    return rows


def plain_number(cell):
    """Return NaN for text that only denserve reads as a number, such as an accountant's "4-"."""
    try:
        return float(cell)
    except ValueError:
        return np.nan


def try_one(data):
    """Check one input. Its first byte picks the format, and whether the body is cut up as a large one would be."""
    if not data:
        return
    choice = (data[0] - ord("0")) % (2 * len(FORMATS))
    wire = FORMATS[choice % len(FORMATS)]
    treat_bodies_as_large(choice >= len(FORMATS))
    text = data[1:]
    binary = b""
    headers = {}
    if wire.has_binary:
        text, _, binary = text.partition(b"\n")
        headers[b"inference-header-content-length"] = b"%d" % len(text)
    try:
        rows = answer(wire.path, text + binary, headers)
    except InputError as error:
        json.dumps(str(error))
        return
    cells = np.array(wire.plain_rows(json.loads(text.decode("utf-8-sig")), binary), object)
    expected = np.vectorize(plain_number, [np.float64])(cells)
    if expected.shape != rows.shape or ((expected != rows) & ~np.isnan(expected)).any():
        raise AssertionError(f"accepted as {rows.tolist()}, but it says {expected.tolist()}")


if __name__ == "__main__":
    for index, seed in enumerate(SEEDS):
        Path(sys.argv[1], f"seed-{index}").write_bytes(seed)
    atheris.Setup(sys.argv, try_one)
    atheris.Fuzz()
