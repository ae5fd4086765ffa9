"""Classifiers from other libraries keep their class names, their own decisions and their missing values."""

import csv
import io
import json
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto as T
from onnx.helper import make_node
from prometheus_client.parser import text_string_to_metric_families
from skl2onnx import convert_sklearn, to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import compose, ensemble, impute, linear_model, pipeline, preprocessing, svm
from support import run, serving, wait_for, write_bare, write_csv, write_graph

from denserve_serving.inference.allowance import UNLIMITED
from denserve_serving.inference.loading import load_graph, load_live
from denserve_serving.protocols.native import PredictCodec
from denserve_serving.runtime.device import Device
from denserve_serving.settings import Settings
from denserve_serving.store.compatibility import changes
from denserve_serving.store.layout import Store
from denserve_serving.store.manifest import Feature, Manifest

CASES = Path(__file__).parents[1] / "cases" / "models"
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 3)).astype(np.float32)
THREE = np.digitize(X[:, 0] + X[:, 1] * X[:, 2] + RANDOM.normal(size=300), [-0.5, 0.5])


def case(name):
    return json.loads((CASES / f"{name}.json").read_text())


def fit(estimator, labels, rows=X):
    with warnings.catch_warnings(action="ignore"):
        return to_onnx(estimator.fit(rows, labels), X[:1]).SerializeToString()


def write_rows(path, rows, labels):
    cells = [["" if cell is None else cell for cell in row] for row in rows]
    columns = dict(zip(("x1", "x2", "x3"), zip(*cells, strict=True), strict=True))
    return write_csv(path, columns | {"y": labels})


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifiers")
    (folder / "models").mkdir()
    with serving(folder / "models", "--prediction-log", folder / "log") as server:
        server.store = folder / "models"
        server.log_folder = folder / "log"
        yield server


@pytest.fixture
def name(request):
    return "".join(filter(str.isalnum, request.node.name))[-60:]


@pytest.fixture
def bring(live, name, tmp_path):
    """Imports a case or a graph under the test's name, or drops it in, and waits until it is served."""

    def bring(model, *options, dropped=False, status=0):
        graph = model if isinstance(model, bytes) else (CASES / model).read_bytes()
        ran = None
        if dropped:
            write_bare(live.store, name, graph)
        else:
            (tmp_path / "m.onnx").write_bytes(graph)
            ran = run("import", tmp_path / "m.onnx", "--name", name, "--models", live.store, *options, status=status)
        if status == 0:
            wait_for(lambda: live.get(f"/models/{name}").json().get("version"))
        return ran

    return bring


@pytest.mark.parametrize("classes", [["stay", "leave"], ["leave", "stay"], ["STAY", "Leave"]], ids="_".join)
def test_classes_are_matched_by_name_and_the_probability_is_of_the_second(bring, live, name, classes):
    known = case("mlp_leave_stay.onnx")
    said = bring("mlp_leave_stay.onnx", "--classes", ",".join(classes)).out
    reply = live.predict(known["x"], model=name)
    stay = np.array(known["p"])
    assert reply["classes"] == classes
    assert [label.lower() for label in reply["predictions"]] == known["y"]
    assert reply["probabilities"] == pytest.approx(stay if classes[1] == "stay" else 1 - stay, abs=1e-5)
    assert f'probability is that of "{classes[1]}"' in said


def test_a_threshold_is_for_the_second_class_named(bring, live, name):
    known = case("mlp_leave_stay.onnx")
    bring("mlp_leave_stay.onnx", "--classes", "stay,leave", "--threshold", 0.6)
    reply = live.predict(known["x"], model=name)
    assert reply["predictions"] == ["leave" if 1 - stay >= 0.6 else "stay" for stay in known["p"]]
    assert reply["predictions"] != known["y"]
    assert reply["threshold"] == 0.6


def test_many_classes_are_matched_by_name(bring, live, name):
    model = linear_model.LogisticRegression()
    bring(fit(model, np.array(["a", "b", "c"])[THREE]), "--classes", "c,a,b")
    reply = live.predict(X.tolist(), model=name)
    assert reply["predictions"] == model.predict(X).tolist()
    assert reply["probabilities"] == pytest.approx(model.predict_proba(X)[:, [2, 0, 1]], abs=1e-5)


@pytest.mark.parametrize("classes", [["low", "mid", "high"], [1, 2, 3], ["none", "1", "2"]], ids=str)
def test_new_names_go_by_position(bring, live, name, classes):
    model = linear_model.LogisticRegression()
    said = bring(fit(model, THREE), "--classes", ",".join(map(str, classes))).out
    assert live.predict(X.tolist(), model=name)["predictions"] == [classes[index] for index in model.predict(X)]
    assert f"renamed by position: 0 is {json.dumps(classes[0])}" in said


@pytest.mark.parametrize(("model", "classes"), [("mlp_leave_stay.onnx", "stay,churn"), ("svc.onnx", "1,no")])
def test_names_that_only_partly_match_are_refused(bring, model, classes):
    assert "only partly matches the graph's labels" in bring(model, "--classes", classes, status=2).err


def test_a_classifier_without_probabilities_keeps_its_labels(bring, live, name):
    model = svm.LinearSVC()
    graph = fit(model, np.where(THREE > 0, "stay", "leave"))
    assert "gives no probabilities" in bring(graph, "--classes", "no,yes", status=2).err
    bring(graph, "--classes", "stay,leave")
    assert live.predict(X.tolist(), model=name)["predictions"] == model.predict(X).tolist()


def test_swapped_classes_in_format_1_are_logged(store, caplog):
    run("import", CASES / "mlp_leave_stay.onnx", "--name", "m", "--threshold", 0.5, "--models", store)
    path = store / "m/1/manifest.json"
    manifest = json.loads(path.read_text()) | {"format": 1, "classes": ["stay", "leave"]}
    for newer in ("label_output", "graph_labels", "class_columns"):
        del manifest[newer]
    path.write_text(json.dumps(manifest))
    load_live(Store(store), "m", Device())
    assert 'answers "stay", "leave" where its graph says "leave", "stay"' in caplog.text


@pytest.mark.parametrize("dropped", [False, True])
@pytest.mark.parametrize("model", ["forest.onnx", "svc.onnx"])
def test_the_graphs_label_decides_unless_the_request_has_a_threshold(bring, live, name, model, dropped):
    known = case(model)
    bring(model, dropped=dropped)
    reply = live.predict(known["x"], model=name)
    assert reply["predictions"] == known["y"]
    assert reply["probabilities"] == pytest.approx(known["p"], abs=1e-4)
    assert reply["threshold"] is None
    cut = live.predict(known["x"], model=name, threshold=0.5)
    assert cut["predictions"] == [cut["classes"][share >= 0.5] for share in cut["probabilities"]]
    assert cut["predictions"] != known["y"]


def test_the_label_decides_for_lone_rows_that_share_a_pass():
    known = case("svc.onnx")
    model = load_graph("m", 1, (CASES / "svc.onnx").read_bytes(), None, Device())
    settings = Settings()
    calls = [PredictCodec(json.dumps({"instances": [row]}).encode(), {}, settings, UNLIMITED) for row in known["x"]]
    result = model.run(model.encoder.matrix([call.rows(model, UNLIMITED) for call in calls]))
    replies = [json.loads(call.reply(model, result, at, at + 1).body) for at, call in enumerate(calls)]
    assert [reply["predictions"][0] for reply in replies] == known["y"]


def test_the_label_decides_for_a_request_of_many_passes(bring, live, name):
    known = case("svc.onnx")
    bring("svc.onnx")
    assert live.predict(known["x"] * 15, model=name)["predictions"] == known["y"] * 15


def test_the_label_decides_among_many_classes(bring, live, name):
    model = svm.SVC(probability=True, random_state=0)
    bring(fit(model, THREE))
    reply = live.predict(X.tolist(), model=name)
    assert reply["predictions"] == model.predict(X).tolist()
    row = np.flatnonzero(np.argmax(reply["probabilities"], axis=1) != reply["predictions"])[0]
    explained = live.post("/explain", json={"model": name, "instances": [X[row].tolist()]}).json()["explanations"][0]
    total = explained["baseline"] + sum(explained["contributions"].values())
    assert total == pytest.approx(reply["probabilities"][row][reply["predictions"][row]], abs=1e-5)


@pytest.mark.parametrize(("output", "expected"), [("label", [0, 1]), ("is_large", [1, 1])])
def test_a_graph_that_lists_no_labels_decides_only_by_an_output_named_so(output, expected):
    nodes = [make_node("Sigmoid", ["x"], ["p"]), make_node("Greater", ["p", "cut"], [output])]
    outputs = [("p", T.FLOAT, ["n", 1]), (output, T.BOOL, ["n", 1])]
    graph = write_graph(nodes, [("x", T.FLOAT, ["n", 1])], outputs, {"cut": np.float32(0.8)})
    assert load_graph("m", 1, graph, None, Device()).answer([[1], [2]]).predictions.tolist() == expected


def test_metrics_and_the_log_count_the_graphs_label_in_every_protocol(bring, live, name):
    known = case("svc.onnx")
    bring("svc.onnx")
    live.predict(known["x"], model=name)
    live.post(f"/v1/models/{name}:predict", json={"instances": known["x"]}).raise_for_status()
    tensor = {"name": "X", "datatype": "FP32", "shape": [300, 3], "data": known["x"]}
    assert live.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}).json()["outputs"][0]["data"] == known["y"]

    def counted():
        samples = [s for family in text_string_to_metric_families(live.get("/metrics").text) for s in family.samples]
        return {int(s.labels["class"]): s.value for s in samples if "class" in s.labels and s.labels["model"] == name}

    def logged():
        lines = [line for path in sorted(live.log_folder.glob("*")) for line in path.read_text().split("\n")[:-1]]
        return [entry["prediction"] for entry in map(json.loads, lines) if entry["model"] == name]

    wait_for(lambda: sum(counted().values()) == 900 and len(logged()) == 900)
    assert counted() == Counter(known["y"] * 3)
    assert logged() == known["y"] * 3


def test_a_shadow_is_compared_by_each_versions_own_decisions(bring, live, name):
    known = case("svc.onnx")
    bring("svc.onnx")
    bring("svc.onnx", "--threshold", 0.5)
    run("promote", name, 2, "--shadow", "--models", live.store)
    wait_for(lambda: live.get(f"/models/{name}").json()["shadow"])
    live.predict(known["x"], model=name)
    wait_for(lambda: live.get(f"/models/{name}").json()["shadow"]["rows"])
    assert live.get(f"/models/{name}").json()["shadow"]["agreement"] == pytest.approx(1 - 48 / 300)


@pytest.mark.parametrize(("model", "classes"), [("forest.onnx", "stay,leave"), ("xgboost_gaps.onnx", "0,1")])
def test_a_file_and_the_gate_are_scored_as_the_maker_decides(store, tmp_path, model, classes):
    known = case(model)
    rows = write_rows(tmp_path / "rows.csv", known["x"], known["y"])
    options = ["--target", "y", "--models", store]
    imported = run("import", CASES / model, "--name", "m", "--classes", classes, "--test", rows, "--json", *options)
    assert imported.json["gate"]["checks"][1]["figures"]["accuracy"] == 1
    scored = run("predict", rows, "--model", "m", *options).out
    assert [row["prediction"] for row in csv.DictReader(io.StringIO(scored))] == list(map(str, known["y"]))
    summary = run("predict", rows, "--model", "m", "--output", tmp_path / "out.csv", "--json", *options).json
    assert summary["scores"]["accuracy"] == 1


@pytest.mark.parametrize("dropped", [False, True])
def test_null_reaches_xgboost_in_every_protocol(bring, live, name, dropped):
    known = case("xgboost_gaps.onnx")
    bring("xgboost_gaps.onnx", dropped=dropped)
    reply = live.predict(known["x"], model=name)
    assert reply["predictions"] == known["y"]
    assert reply["probabilities"] == pytest.approx(known["p"], abs=1e-5)
    tf_serving = live.post(f"/v1/models/{name}:predict", json={"instances": known["x"]}).json()
    assert [row[1] for row in tf_serving["predictions"]] == reply["probabilities"]
    tensor = {"name": "x", "datatype": "FP32", "shape": [len(known["x"]), 3], "data": known["x"]}
    assert live.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}).json()["outputs"][0]["data"] == known["y"]


def test_a_version_that_would_refuse_null_cannot_replace_one_that_takes_it():
    def manifest(takes_missing):
        features = [Feature(name="a", takes_missing=takes_missing)]
        return Manifest(task="regression", features=features, output="y", meaning="values")

    assert changes(manifest(True), manifest(False)) == ['it refuses a missing value for "a"']
    assert changes(manifest(False), manifest(True)) == []


def test_null_is_taken_only_for_the_features_that_are_imputed(bring, live, name):
    columns = compose.make_column_transformer((impute.SimpleImputer(), [2, 0]), ("passthrough", [1]))
    model = pipeline.make_pipeline(columns, preprocessing.StandardScaler(), linear_model.LogisticRegression())
    assert 'missing value for "x1", "x3".' in bring(fit(model, THREE)).out
    reply = live.predict([[None, 1, None]], model=name)
    assert reply["probabilities"] == pytest.approx(model.predict_proba([[np.nan, 1, np.nan]]), abs=1e-5)
    refused = live.post("/predict", json={"model": name, "instances": [[1, None, 1]]})
    assert refused.status_code == 422
    assert 'feature "x2" must be a number' in refused.json()["error"]


def test_null_is_imputed_beside_a_text_input(bring, live, name):
    rows = np.array([["Oslo" if row[1] > 0 else "Åre", float(row[0])] for row in X], object)
    columns = compose.make_column_transformer((preprocessing.OneHotEncoder(), [0]), (impute.SimpleImputer(), [1]))
    model = pipeline.make_pipeline(columns, linear_model.LogisticRegression()).fit(rows, THREE)
    inputs = [("town", StringTensorType([None, 1])), ("size", FloatTensorType([None, 1]))]
    bring(convert_sklearn(model, initial_types=inputs).SerializeToString())
    expected = model.predict_proba(np.array([["Oslo", np.nan]], object))
    assert live.predict([["Oslo", None]], model=name)["probabilities"] == pytest.approx(expected, abs=1e-5)
    assert live.post("/predict", json={"model": name, "instances": [[None, 1]]}).status_code == 422


@pytest.mark.parametrize("share_missing", [0, 0.2])
@pytest.mark.parametrize("kind", [ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier])
def test_null_goes_through_a_forest_as_in_scikit_learn(bring, live, name, kind, share_missing):
    random = np.random.default_rng(1)
    forest = kind(3, random_state=0)
    bring(fit(forest, THREE, np.where(random.random(X.shape) < share_missing, np.nan, X)))
    rows = np.where(random.random(X.shape) < 0.3, np.nan, X)
    reply = live.predict(np.where(np.isnan(rows), None, rows).tolist(), model=name)
    assert reply["probabilities"] == pytest.approx(forest.predict_proba(rows), abs=1e-5)


def test_null_is_refused_by_a_forest_whose_export_lost_the_way_of_missing_values(bring, live, name):
    exported = onnx.load_from_string(fit(ensemble.RandomForestClassifier(3, random_state=0), THREE))
    for attribute in exported.graph.node[0].attribute:
        if attribute.name == "nodes_missing_value_tracks_true":  # As skl2onnx wrote it before 1.21.
            attribute.ints[:] = [0] * len(attribute.ints)
    bring(exported.SerializeToString())
    assert live.post("/predict", json={"model": name, "instances": [[None, 1, 1]]}).status_code == 422


def impute_to(output, source="x", **settings):
    settings = {"replaced_value_float": np.nan} | settings
    return make_node("Imputer", [source], [output], domain="ai.onnx.ml", imputed_value_floats=[7.0], **settings)


def stump(name, mode):
    """One split, which sends a missing value to its false side."""
    return make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], name, domain="ai.onnx.ml", n_targets=1,
        nodes_treeids=[0, 0, 0], nodes_nodeids=[0, 1, 2], nodes_featureids=[0, 0, 0], nodes_values=[0.0, 0.0, 0.0],
        nodes_modes=[mode, "LEAF", "LEAF"], nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0],
        nodes_missing_value_tracks_true=[0, 0, 0],
        target_treeids=[0, 0], target_nodeids=[1, 2], target_ids=[0, 0], target_weights=[1.0, 2.0],
    )  # fmt: skip


FRONTS = {
    "imputer": ([impute_to("y")], True),
    "where": ([make_node("IsNaN", ["x"], ["gap"]), make_node("Where", ["gap", "zero", "x"], ["y"])], True),
    "xgboost": ([stump("trees", "BRANCH_LT")], True),
    "lightgbm": ([stump("LgbmRegressor", "BRANCH_LEQ")], True),
    "other trees": ([stump("trees", "BRANCH_LEQ")], False),
    "imputer of another value": ([impute_to("y", replaced_value_float=-1.0)], False),
    "relu first": ([make_node("Relu", ["x"], ["r"]), impute_to("y", "r")], False),
    "comparison beside": (
        [impute_to("i"), make_node("Greater", ["x", "zero"], ["g"]), make_node("Where", ["g", "i", "zero"], ["y"])],
        False,
    ),
    "cast beside": (
        [
            impute_to("i"),
            make_node("Cast", ["x"], ["whole"], to=T.INT32),
            make_node("Cast", ["whole"], ["real"], to=T.FLOAT),
            make_node("Add", ["i", "real"], ["y"]),
        ],
        False,
    ),
}


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("rows", ["n", 4])
def test_a_feature_takes_null_only_if_no_other_step_could_swallow_it(front, rows):
    nodes, expected = FRONTS[front]
    tensors = [("x", T.FLOAT, [rows, 1])], [("y", T.FLOAT, [rows, 1])]
    graph = write_graph(nodes, *tensors, {"zero": np.float32(0)}, (("", 20), ("ai.onnx.ml", 3)))
    assert load_graph("m", 1, graph, None, Device()).manifest.features[0].takes_missing == expected
