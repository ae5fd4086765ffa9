"""TensorFlow Serving's REST API and the Open Inference Protocol, with their real clients."""

import gzip
import json
import os
import subprocess
import zlib

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto as T
from onnx.helper import make_node
from support import run, serving, write_bare, write_csv, write_dense, write_graph

from denserve_serving.errors import InputError
from denserve_serving.inference.allowance import UNLIMITED
from denserve_serving.inference.tensors import as_array
from denserve_serving.protocols.open_inference import OpenInferenceCodec
from denserve_serving.settings import Settings

TOWNS = [["Oslo", 0.5, True], ["åre", -1.0, False]]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    store, random = tmp_path_factory.mktemp("protocols"), np.random.default_rng(0)
    for version in (1, 2):
        write_bare(store, "sum", write_dense([([[1], [1]], [version], None)]), version)
    (store / "sum/deployment.json").write_text('{"live": 1, "canary": {"version": 2, "percent": 1e-9}}')
    nodes = [make_node("Add", ["a", "b"], ["plus"]), make_node("Sub", ["a", "b"], ["minus"])]
    write_bare(
        store, "pair", write_graph(nodes, *([(n, T.INT64, ["n", 2]) for n in ns] for ns in ("ab", ["plus", "minus"])))
    )
    town, size = random.choice(["Oslo", "Åre"], 300), random.normal(size=300)
    data = write_csv(
        store / "t.csv", {"town": town, "size": size, "open": size > 1, "y": (town == "Oslo") + size > 0.5}
    )
    run("train", data, "--target", "y", "--name", "towns", "--epochs", 3, "--models", store)
    with serving(store) as running:
        running.towns = running.predict(TOWNS, model="towns")["probabilities"]
        yield running


def tensor(name, array, datatype, binary=True):
    return triton.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array, binary)


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient(server, binary, compression):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("sum", "2")
        assert not client.is_model_ready("tea")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        assert client.get_model_metadata("sum")["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}]

        def infer(model, inputs, **more):
            inputs = [tensor(*item, binary) for item in inputs]
            return client.infer(model, inputs, request_compression_algorithm=compression, **more)

        result = infer("sum", [("x", np.float32([[1, 2], [3, 4]]), "FP32")], model_version="2", request_id="r1")
        assert result.as_numpy("y").tolist() == [[5], [9]]
        assert result.get_response()["id"] == "r1"
        assert result.get_response()["model_version"] == "2"
        inputs = [("b", np.int64([[1, 2]]), "INT64"), ("a", np.int64([[2**62, 5]]), "INT64")]
        assert infer("pair", inputs).as_numpy("plus").tolist() == [[2**62 + 1, 7]]
        result = infer("pair", inputs, outputs=[triton.InferRequestedOutput("minus", binary)])
        assert result.as_numpy("plus") is None
        assert result.as_numpy("minus").tolist() == [[2**62 - 1, 3]]
        inputs = [("town", np.array([["Oslo"], ["åre"]], object), "BYTES"), ("size", np.float32([0.5, -1]), "FP32")]
        result = infer("towns", [*inputs, ("open", np.array([[True], [False]]), "BOOL")])
        assert result.as_numpy("probabilities")[:, 0] == pytest.approx(server.towns)
        with pytest.raises(triton.InferenceServerException, match="NaN"):
            client.infer("sum", [tensor("x", np.float32([[1, np.nan]]), "FP32")])


KSERVE = """
import asyncio, json, sys
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

async def main(url):
    old, new = (InferenceRESTClient(RESTConfig(protocol=protocol)) for protocol in ("v1", "v2"))
    found = [await new.is_server_live(url), await new.is_server_ready(url)]
    found += [await client.is_model_ready(url, "sum") for client in (old, new)]
    found.append((await old.infer(url, {"instances": [[1, 2]]}, "sum"))["predictions"])
    for binary in (False, True):
        x = InferInput("x", [1, 2], "FP32")
        x.set_data_from_numpy(np.float32([[1, 2]]), binary)
        found.append((await new.infer(url, InferRequest("sum", [x]), "sum")).outputs[0].as_numpy().tolist())
    print(json.dumps(found))
asyncio.run(main(sys.argv[1]))
"""


@pytest.mark.skipif("KSERVE_PYTHON" not in os.environ, reason="`make test` installs KServe's client")
def test_kserves_client(server):
    command = [os.environ["KSERVE_PYTHON"], "-I", "-c", KSERVE, f"http://127.0.0.1:{server.port}"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"NO_PROXY": "*"})
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [True] * 4 + [[[4]]] * 3


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("sum", {"instances": [[1, 2], [3, 4]], "other": ["["]}, {"predictions": [[4], [8]]}),
        (
            "sum/labels/canary",
            {"instances": [{"x": [1, 2]}], "signature_name": "serving_default"},
            {"predictions": [[5]]},
        ),
        ("sum/labels/live", {"inputs": [[1, 2]]}, {"outputs": [[4]]}),
        ("sum/versions/2", {"inputs": {"x": [[1, 2]]}}, {"outputs": [[5]]}),
        (
            "pair",
            {"instances": [{"a": [2**62, 4], "b": [1, 1]}]},
            {"predictions": [{"plus": [2**62 + 1, 5], "minus": [2**62 - 1, 3]}]},
        ),
        ("pair", {"inputs": {"a": [[3, 4]], "b": [[1, 1]]}}, {"outputs": {"plus": [[4, 5]], "minus": [[2, 3]]}}),
    ],
)
def test_tensorflow_servings_forms(server, path, body, expected):
    assert server.post(f"/v1/models/{path}:predict", json=body).json() == expected


def test_a_trained_model_takes_categories_in_tensorflow_servings_forms(server):
    named = [dict(zip(("town", "size", "open"), row, strict=True)) for row in TOWNS]
    for body in (
        {"instances": TOWNS},
        {"instances": named},
        {"inputs": {key: [row[key] for row in named] for key in named[0]}},
    ):
        content = gzip.compress(json.dumps(body).encode())
        reply = server.post("/v1/models/towns:predict", content=content, headers={"Content-Encoding": "gzip"})
        assert np.ravel(*reply.json().values()) == pytest.approx(server.towns)
    signature = server.get("/v1/models/towns/metadata").json()["metadata"]["signature_def"]["signature_def"][
        "serving_default"
    ]
    assert [item["dtype"] for item in signature["inputs"].values()] == ["DT_STRING", "DT_DOUBLE", "DT_BOOL"]
    assert [size["size"] for size in signature["outputs"]["probabilities"]["tensor_shape"]["dim"]] == ["-1", "1"]
    assert server.get("/v1/models/sum/versions/2").json()["model_version_status"][0]["version"] == "2"


@pytest.mark.parametrize("count", [1, 3, 40, 6000])
@pytest.mark.parametrize("town", ["Oslo", " OSLO", "Bergen", None])
def test_named_rows_and_one_input_a_feature_answer_as_predict_does(server, count, town):
    rows = [{"size": index / count, "open": index % 2 == 0, "town": "Åre"} for index in range(count)]
    rows[-1]["town"] = town
    expected = pytest.approx(server.predict(rows, model="towns")["probabilities"], abs=1e-6)
    assert np.ravel(server.post("/v1/models/towns:predict", json={"instances": rows}).json()["predictions"]) == expected
    inputs = [
        {"name": name, "shape": [count, 1], "datatype": datatype, "data": [row[name] for row in rows]}
        for name, datatype in {"open": "BOOL", "size": "FP64", "town": "BYTES"}.items()
    ]
    assert server.post("/v2/models/towns/infer", json={"inputs": inputs}).json()["outputs"][0]["data"] == expected


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"town": "Oslo", "size": 1, "open": true, "other": 1}', "expected the inputs"),
        ('{"town": "Oslo", "size": 1, "other": true}', "expected the inputs"),
        ('{"town": "Oslo", "size": 1, "open": true, "size": 2}', "given twice"),
        ('{"town": "Oslo", "size": [1, 2], "open": true}', "must have shape"),
        ('{"town": "Oslo", "size": "big", "open": true}', '"size"'),
    ],
)
def test_tensorflow_servings_named_rows_must_be_the_inputs(server, row, cause):
    reply = server.post("/v1/models/towns:predict", content=f'{{"instances": [{row}]}}')
    assert reply.status_code == 400
    assert cause in reply.json()["error"]


def one(**changes):
    return {"inputs": [{"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [1, 2]} | changes]}


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/v1/models/sum:predict", {}, 400, "exactly one"),
        ("/v1/models/sum:predict", {"instances": [[1, 2]], "inputs": [[1, 2]]}, 400, "exactly one"),
        ("/v1/models/sum:predict", {"instances": []}, 400, "one row or more"),
        ("/v1/models/sum:predict", {"instances": [[1, 2], [3]]}, 400, "ragged"),
        ("/v1/models/sum:predict", {"instances": [[1, 2, 3]]}, 400, "must have shape [-1, 2]"),
        ("/v1/models/sum:predict", {"instances": [[1, np.nan]]}, 400, "NaN"),
        ("/v1/models/sum:predict", {"inputs": [[3e38, 3e38]]}, 400, "not finite"),
        ("/v1/models/sum:predict", {"instances": [[1, 2]], "signature_name": "other"}, 400, "signature"),
        ("/v1/models/sum/labels/stable:predict", {"instances": [[1, 2]]}, 400, "no label"),
        ("/v1/models/sum:classify", {}, 400, ":predict"),
        ("/v1/models/sum/versions/7:predict", {"instances": [[1, 2]]}, 404, "no version 7"),
        (
            "/v1/models/pair:predict",
            {"inputs": {"a": [[1, 2]], "b": [[1, 2], [3, 4]]}},
            400,
            "different numbers of rows",
        ),
        ("/v2/models/tea/infer", one(), 404, "no model"),
        ("/v2/models/sum/versions/x/infer", one(), 404, "whole number"),
        ("/v2/models/sum/infer", one(name="z"), 400, 'expected the inputs "x"'),
        ("/v2/models/sum/infer", one(data=[1, 2, 3]), 400, "does not agree"),
        ("/v2/models/sum/infer", one(data=[[1], [2]]), 400, "does not agree"),
        ("/v2/models/sum/infer", one(data=[1, "2"]), 400, "is not FP32"),
        ("/v2/models/sum/infer", one(datatype="INT8", data=[1, 1.5]), 400, "is not INT8"),
        ("/v2/models/sum/infer", one(datatype="FLOAT"), 400, "datatype"),
        ("/v2/models/sum/infer", one(shape=[-1, 2]), 400, "shape"),
        ("/v2/models/sum/infer", one(shape=[2, 10**9]), 413, "over the limit"),
        ("/v2/models/sum/infer", one(parameters={"binary_data_size": 8}), 400, "binary_data_size"),
        ("/v2/models/sum/infer", one() | {"outputs": [{"name": "z"}]}, 400, "no output"),
        (
            "/v2/models/sum/infer",
            one() | {"outputs": [{"name": "y", "parameters": {"classification": 1}}]},
            400,
            "not supported",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_the_protocols_status(server, path, body, status, cause):
    reply = server.post(path, content=json.dumps(body))
    assert reply.status_code == status
    assert cause in reply.json()["error"]


def test_a_body_that_inflates_past_the_limit_or_not_at_all(server):
    spaces = b" " * (70 << 20)
    for name, content, status in (
        ("gzip", gzip.compress(spaces, 1), 413),
        ("deflate", zlib.compress(spaces, 1), 413),
        ("gzip", gzip.compress(b"{}")[:-3], 400),
        ("br", b"{}", 400),
    ):
        reply = server.post("/v2/models/sum/infer", content=content, headers={"Content-Encoding": name})
        assert (reply.status_code, reply.json()["code"]) == (
            status,
            "body_too_large" if status == 413 else "bad_encoding",
        )


@given(
    st.recursive(st.integers(0, 9), lambda inner: st.lists(inner, max_size=3), max_leaves=6),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from([b"", b" " * 1000]),  # A longer body is read another way.
)
def test_data_is_taken_exactly_when_it_is_flat_or_nested_as_its_shape_says(data, rows, width, padding):
    try:
        agrees = np.shape(data) in ((rows, width), (rows * width,))
    except ValueError:
        agrees = False
    body = json.dumps(one(shape=[rows, width], data=data)).encode() + padding
    try:
        taken = as_array(OpenInferenceCodec(body, {}, SETTINGS, UNLIMITED)._tensors["x"]).tolist()
    except InputError:
        taken = None
    assert taken == (np.reshape(data, (rows, width)).tolist() if agrees else None)


SETTINGS = Settings()
