"""The conventions of Triton's tools and repositories, SageMaker, MLflow, Vertex AI and Cloud Run."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
import tritonclient.http as triton
from support import ROOT, copy_into, in_folder_and_bucket, put, run, serving, wait_for, write_dense

from denserve_serving.settings import Settings

FORMAT1 = ROOT / "tests/cases/format1/store"
CUSTOMERS = pd.DataFrame(
    {"plan": ["basic", 'a "new", one'], "spend": [8500, None], "member": [True, False], "seen": ["2025-03-04"] * 2}
)
CSV = {"content-type": "text/csv"}


def plus(number):
    return write_dense([([[1]], [number], None)])


@pytest.fixture(scope="module")
def churn():
    with serving(FORMAT1) as running:
        running.expected = running.predict(json.loads(CUSTOMERS.to_json(orient="records")))
        running.in_order = CUSTOMERS[running.get("/models/churn").json()["features"]]
        yield running


def test_tritonclient_reads_a_config_and_the_index(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        config = client.get_model_config("sum", "9")
        index = {line["name"]: line for line in client.get_model_repository_index()}
    assert config["max_batch_size"] > 1
    assert [(each["name"], each["data_type"], each["dims"]) for each in config["input"]] == [("x", "TYPE_FP32", [2])]
    assert [each["name"] for each in config["output"]] == ["y"]
    assert index["sum"] == {"name": "sum", "version": "10", "state": "READY"}
    assert index["broken"]["state"] == "UNAVAILABLE"
    assert "not an ONNX file" in index["broken"]["reason"]
    assert "broken" not in server.post("/v2/repository/index", json={"ready": True}).text
    assert server.get("/v2/models/tea/config").status_code == 404


@in_folder_and_bucket
def test_a_triton_repository_serves_in_all_its_forms_and_nothing_is_ignored_in_silence(store, tmp_path):
    large = onnx.load_from_string(plus(1))
    (tmp_path / "triton/nested/1/model.onnx").mkdir(parents=True)
    onnx.save(large, tmp_path / "triton/nested/1/model.onnx/model.onnx", save_as_external_data=True, size_threshold=0)
    copy_into(store, tmp_path / "triton")
    put(store, "named/config.pbtxt", b'# default_model_filename: "old.onnx"\ndefault_model_filename: "net.onnx"\n')
    put(store, "named/1/net.onnx", plus(2))
    put(store, "named/1/model.onnx", plus(-1))
    put(store, "named/02/net.onnx", plus(-1))
    put(store, "torch/1/model.pt", b"not ONNX")
    put(store, "flat/model.onnx", plus(3))
    put(store, "two words/1/model.onnx", plus(4))
    listed = run("models", "--models", store).out
    for text in ('no versions: "02"', "it has no model.onnx", '"flat" is not served', '"two words" is not served'):
        assert text in listed
    with serving(store) as server:
        assert server.predict([[0]], model="nested")["predictions"] == [1]
        assert server.predict([[0]], model="named")["predictions"] == [2]
        models = {model["name"]: model for model in server.get("/models").json()["models"]}
        assert models["named"]["ignored_folders"] == ["02"]
        assert "model.onnx cannot be read" in str(models["torch"]["failures"])
        assert "it has no version" in str(models["flat"]["failures"])
        assert "cannot name a model" in str(models["two words"]["failures"])
        assert "it has no version" in server.post("/predict", json={"model": "flat", "instances": [[0]]}).text
        assert server.get("/health/ready").status_code == 200
        put(store, "flat/1/model.onnx", plus(3))
        wait_for(lambda: server.get("/models/flat").json()["version"] == 1)


def test_nan_in_a_binary_tensor_is_a_missing_value_and_an_infinity_is_not(server):
    def infer(value):
        name = server.get("/v2/models/coffee").json()["inputs"][0]["name"]
        rows = triton.InferInput(name, [2, 2], "FP32").set_data_from_numpy(np.float32([[200, 13], [200, value]]))
        return client.infer("coffee", [rows]).as_numpy("probabilities")[:, 0]

    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert infer(np.nan) == pytest.approx(server.predict([[200, 13], [200, None]])["probabilities"])
        with pytest.raises(triton.InferenceServerException, match=r"row 2: .* holds an infinity"):
            infer(np.inf)


@pytest.mark.parametrize("copies", [1, 5000])
@pytest.mark.parametrize("form", ["dataframe_split", "dataframe_records", "instances", "inputs", "csv", "bare csv"])
def test_every_form_of_invocation_gives_the_answers_of_predict(churn, form, copies):
    frame = pd.concat([CUSTOMERS] * copies)
    records = json.loads(frame.to_json(orient="records"))
    if form == "csv":
        reply = churn.post("/invocations", content="\ufeff" + frame.to_csv(index=False), headers=CSV)
    elif form == "bare csv":
        text = churn.in_order.to_csv(index=False, header=False, lineterminator="\r\n")
        reply = churn.post("/invocations", content=text * copies, headers=CSV)
    elif form == "dataframe_split":
        reply = churn.post("/invocations", json={form: json.loads(frame.to_json(orient="split"))})
    elif form == "inputs":
        reply = churn.post("/invocations", json={form: {name: [row[name] for row in records] for name in frame}})
    else:
        reply = churn.post("/invocations", json={form: records})
    assert reply.json()["predictions"] == churn.expected["predictions"] * copies
    assert reply.json()["probabilities"] == pytest.approx(churn.expected["probabilities"] * copies, abs=1e-6)


@pytest.mark.parametrize("form", ["dataframe_split", "dataframe_records", "instances"])
def test_nan_is_a_missing_value_as_mlflows_client_sends_it(churn, form):
    body = json.dumps({form: CUSTOMERS.to_dict("split" if form == "dataframe_split" else "records")})
    assert "NaN" in body
    assert churn.post("/invocations", content=body).json() == churn.expected
    assert churn.post("/invocations", content=body.replace("NaN", "Infinity")).json()["code"] == "not_finite"


def test_an_invocation_may_accept_csv(server):
    def lines(model, rows):
        reply = server.post(
            "/invocations", json={"inputs": rows, "params": {"model": model}}, headers={"accept": "text/csv"}
        )
        assert reply.headers["content-type"].startswith("text/csv")
        return [list(map(float, line.split(","))) for line in reply.text.splitlines()]

    assert lines("sum", [[1, 2], [3, 4]]) == [[103], [107]]
    assert lines("unit", [[2, 3], [-100, 0]]) == [[1, 0.5], [0, pytest.approx(0)]]
    assert lines("three", [[-100, 0]]) == [pytest.approx([1, 0, 0.5, 0.5])]


def test_a_reply_in_csv_has_its_warnings_in_a_header(churn):
    rows = CUSTOMERS.assign(plan=["Тело", "basic"]).to_csv(index=False) + " \n"
    reply = churn.post("/invocations", content=rows, headers=CSV | {"accept": "text/csv"})
    assert len(reply.text.splitlines()) == 2
    assert "Тело" in json.loads(reply.headers["denserve-warnings"])[0]


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        ("{}", {}, "exactly one of"),
        ('{"inputs": [[1, 2]], "instances": [[1, 2]]}', {}, "exactly one of"),
        ('{"dataframe_split": {"columns": ["temperature", "duration"], "data": [[1, 2], [3]]}}', {}, "row 2"),
        ('{"dataframe_split": {"columns": ["duration", "duration", "temperature"], "data": [[1, 2, 3]]}}', {}, "twice"),
        ('{"dataframe_split": [[1, 2]]}', {}, '"columns" and "data"'),
        ('{"dataframe_records": []}', {}, "one row or more"),
        ('{"inputs": {"temperature": [1, 2], "duration": [1]}}', {}, "all of one length"),
        ('{"inputs": [[1, 2]], "params": {"treshold": 0.9}}', {}, '"treshold" in "params"'),
        ("temperature,duration\n", CSV, "no rows"),
        ("temperature,minutes\n1,2\n", CSV, "duration"),
        ("temp,minutes\n1,2\n", CSV, "row 1"),
        ("temperature;duration\n200;13\n", CSV, "separated by commas"),
        ("200,13\n200\n", CSV, "row 2"),
        ('200,"13\n', CSV, "not valid CSV"),
        (b"200,\xff\n", CSV, "not UTF-8"),
    ],
)
def test_a_bad_invocation_is_explained(server, body, headers, cause):
    reply = server.post("/invocations", content=body, headers=headers)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]


def test_ping_is_readiness_and_needs_no_key(shared_store):
    with serving(shared_store, env={"DENSERVE_API_KEYS": "k" * 32}) as server:
        assert server.get("/ping").status_code == 200
        assert server.post("/invocations", json={"inputs": [[200, 13]]}).status_code == 401
    with serving(shared_store, "--require", "absent") as server:
        assert server.get("/ping").status_code == 503


@pytest.mark.parametrize("base", ["/v1/endpoints/12/deployedModels/34", "/v1/models/12/versions/34"])
def test_vertex_ais_routes_store_and_parameters(tmp_path, base):
    shutil.copytree(ROOT / "models/coffee", tmp_path / "coffee")
    platform = {"AIP_PREDICT_ROUTE": f"{base}:predict", "AIP_HEALTH_ROUTE": base, "AIP_STORAGE_URI": str(tmp_path)}
    with serving(None, env=platform | {"DENSERVE_MODELS": "/models"}) as server:
        assert server.get(base).status_code == 200
        reply = server.post(f"{base}:predict", json={"instances": [[200, 13]], "parameters": {"threshold": 1}}).json()
        assert reply["predictions"] == [0]
        assert server.predict([[200, 13]], parameters=None)["predictions"] == [1]
        twice = server.post("/predict", json={"instances": [[1, 2]], "threshold": 0.1, "parameters": {"threshold": 1}})
        assert twice.json()["code"] == "duplicate_field"


@pytest.mark.parametrize(
    ("variables", "port"),
    [
        ({"PORT": "81"}, 8000),
        ({"PORT": "81", "DENSERVE_HOST": "0.0.0.0"}, 81),
        ({"PORT": "81", "DENSERVE_HOST": "0.0.0.0", "AIP_HTTP_PORT": "82"}, 82),
        ({"SAGEMAKER_BIND_TO_PORT": "83"}, 83),
        ({"AIP_HTTP_PORT": "82", "DENSERVE_PORT": "84"}, 84),
    ],
)
def test_the_port_is_the_platforms_unless_denserves_own_is_set(monkeypatch, variables, port):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Settings().port == port


@pytest.mark.parametrize("use", ["sys.exit(main(['serve']))", "denserve.train", "import denserve.asgi"])
def test_windows_is_sent_to_wsl_or_docker(use):
    code = f"import sys, denserve; from denserve.cli.main import main; sys.platform = 'win32'; {use}"
    done = subprocess.run(
        [sys.executable, "-c", "import sys; sys.modules['fcntl'] = None; " + code], capture_output=True
    )
    assert done.returncode == 1
    assert b"use WSL" in done.stderr.splitlines()[-1]
