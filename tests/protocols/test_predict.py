"""POST /predict, on a real server."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from support import EXAMPLES, roasts

from denserve_serving.http.schemas import PredictReply, PredictRequest
from denserve_serving.protocols.envelope import FIELDS


def test_positional_and_named_rows_get_the_contracts_reply(server):
    reply = server.predict([[200, 17], {"duration": 13, "temperature": 200, "note": ["ignored"]}], model="coffee")
    low, high = reply.pop("probabilities")
    assert reply == {"model": "coffee", "version": 1, "predictions": [0, 1], "classes": [0, 1], "threshold": 0.5}
    assert 0 <= low < 0.5 <= high <= 1


def test_coffee_is_right_on_fresh_points(server):
    rows, good = roasts(20_000, seed=99)
    assert np.mean(server.predict(rows.tolist())["predictions"] == good) >= 0.98


def test_digits_tells_zeros_from_ones(server):
    table = np.loadtxt(EXAMPLES / "digits.csv", delimiter=",", skiprows=1)
    assert np.mean(server.predict(table[:, :-1].tolist(), model="digits")["predictions"] == table[:, -1]) >= 0.99
    assert server.get("/models/digits").json()["scores"]["accuracy"] >= 0.99


def test_a_bare_sigmoid_is_right_in_the_tails_and_decides_one_at_a_half(server):
    reply = server.predict([[0, -10], [8, 10], [2, 3], [0, -55], [500, 0], [-500, 0]], model="unit")
    expected = [3.059022269256247e-07, 0.999997739675702, 0.5, 1 / (1 + math.exp(60)), 1, 0]
    assert reply["probabilities"] == pytest.approx(expected, rel=1e-5, abs=0)
    assert reply["predictions"] == [0, 1, 1, 0, 1, 0]


def test_a_decision_agrees_with_the_printed_probability(server):
    for row in np.random.default_rng(0).normal(2.5, 2, (60, 2)).tolist():
        (shown,) = server.predict([row], model="unit")["probabilities"]
        assert server.predict([row], model="unit", threshold=shown)["predictions"] == [1]
        assert server.predict([row], model="unit", threshold=math.nextafter(shown, 1))["predictions"] == [0]


def test_outputs_count_as_probabilities_only_where_the_graph_shows_it(server):
    assert server.predict([[0.25, 0.5]], model="sum") == {"model": "sum", "version": 10, "predictions": [100.75]}
    reply = server.predict([[0, 5], [-5, -5]], model="three")
    assert reply["predictions"] == [1, 2]
    assert reply["classes"] == [0, 1, 2]
    assert np.sum(reply["probabilities"], axis=1) == pytest.approx(1)


def test_another_version_loads_on_demand(server):
    assert server.predict([[1, 2]], model="sum", version=9) == {"model": "sum", "version": 9, "predictions": [3]}


def test_values_unlike_training_are_answered_with_a_warning(server):
    swapped = server.predict([[200, 13], [13, 200]])["warnings"]
    assert 'row 2: feature "duration" is 200, far outside' in swapped[1]
    assert "never was in training" in server.predict([[200, None]])["warnings"][0]
    assert server.predict([["200", " 13.0"]]) == server.predict([{" Temperature": 200, "DURATION": 13}])


@pytest.mark.parametrize(
    ("body", "status", "code", "cause"),
    [
        ("", 400, "invalid_json", "empty"),
        ('{"instances": [[200, 13]', 400, "invalid_json", "line 1 column 25"),
        (b'{"instances": [["\xff", 1]]}', 400, "invalid_json", "utf-8"),
        ('{"instances": [[1, 2]], "instances": [[3, 4]]}', 400, "duplicate_field", "twice"),
        ('{"instances": ' + "[" * 5000 + "]" * 5000 + "}", 400, "too_deep", "nested"),
        ("[[200, 13]]", 422, "invalid_body", "must be an object"),
        ("{}", 422, "invalid_field", '"instances" must be a list'),
        ('{"instances": {"temperature": 1}}', 422, "invalid_field", "got an object"),
        ('{"instances": []}', 422, "no_rows", "empty"),
        ('{"instances": [[]]}', 422, "wrong_width", "row 1: expected 2 values"),
        ('{"instances": [200, 13]}', 422, "invalid_row", "list of its own"),
        ('{"instances": [[1, 2, 3]]}', 422, "wrong_width", '("temperature", "duration"), got 3'),
        ('{"instances": [[1, 2], [3], [4, 5, 6]]}', 422, "wrong_width", "row 2"),
        ('{"instances": [[1, [2, 9]], [3, []]]}', 422, "invalid_value", 'row 1: feature "duration"'),
        ('{"instances": [[[200, 13]]]}', 422, "wrong_width", "got 1"),
        ('{"instances": [[200, "long"]]}', 422, "invalid_value", 'feature "duration" must be a number, got "long"'),
        ('{"instances": [[200, "13,5"]]}', 422, "invalid_value", "13,5"),
        ('{"instances": [[200, "inf"]]}', 422, "invalid_value", "inf"),
        ('{"instances": [[200, "\\ud800"]]}', 422, "invalid_value", "duration"),
        ('{"instances": [[200, true]]}', 422, "invalid_value", "got true"),
        ('{"instances": [[1, 2], [200, NaN]]}', 422, "not_finite", 'row 2: feature "duration"'),
        ('{"instances": [[-Infinity, 1]]}', 422, "not_finite", "-Infinity"),
        ('{"instances": [[1e999, 1]]}', 422, "not_finite", "1e999"),
        ('{"instances": [[1e39, 1]]}', 422, "overflow", 'feature "temperature" is too large'),
        ('{"instances": [[1' + "0" * 50 + ", 1]]}", 422, "overflow", "too large"),
        ('{"model": "sum", "instances": [[1, 1], [3e38, 3e38]]}', 422, "output_not_finite", "row 2"),
        ('{"model": "sum", "instances": [[1, null]]}', 422, "invalid_value", "got null"),
        ('{"instances": [{"temperature": 200}]}', 422, "missing_feature", 'feature "duration" is missing'),
        ('{"instances": [[1, 2]], "treshold": 0.9}', 422, "unknown_field", "treshold"),
        ('{"instances": [[1, 2]], "threshold": 1.5}', 422, "invalid_field", "0 to 1"),
        ('{"instances": [[1, 2]], "threshold": true}', 422, "invalid_field", "0 to 1"),
        ('{"instances": [[1, 2]], "threshold": NaN}', 422, "invalid_field", "0 to 1"),
        ('{"model": "three", "instances": [[1, 2]], "threshold": 0.5}', 422, "invalid_field", "binary"),
        ('{"instances": [[1, 2]], "version": 1.5}', 422, "invalid_field", "whole number"),
        ('{"instances": [[1, 2]], "model": 7}', 422, "invalid_field", "name"),
        ('{"instances": [[1, 2]], "version": 7}', 404, "no_such_version", "it has 1"),
        ('{"instances": [[1, 2]], "model": "../coffee"}', 404, "no_such_model", '"coffee"'),
        ('{"instances": [[1, 2]], "model": "broken"}', 503, "load_failed", "not an ONNX file"),
        ('{"instances": [' + "[1,2]," * 100_000 + "[1,2]]}", 413, "too_many_rows", "100,000"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_bad_input_gets_its_status_and_its_cause(server, body, status, code, cause):
    reply = server.post("/predict", content=body)
    assert reply.status_code == status
    assert reply.json()["code"] == code
    assert cause in reply.json()["error"]
    assert server.predict([[200, 13]])["predictions"] == [1]


def test_the_most_rows_come_back_in_order(server):
    rows = [[index, 0.5] for index in range(100_000)]
    assert server.predict(rows, model="sum")["predictions"] == [index + 100.5 for index in range(100_000)]
    named = [{"x2": 0.5, "x1": index, "note": "x" * 40} for index in range(100_000)]
    assert server.predict(named, model="sum")["predictions"] == [index + 100.5 for index in range(100_000)]
    rows[77_776][0] = 1e39
    assert "row 77777" in server.post("/predict", json={"model": "sum", "instances": rows}).json()["error"]


def test_an_oversized_body_is_refused_from_its_length_alone(server):
    with server.connect() as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 200000000\r\n\r\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_an_oversized_chunked_body_is_refused_without_being_kept(server):
    process, peak = psutil.Process(server.process.pid), []
    before = process.memory_info().rss

    def chunks():
        for _ in range(300):
            peak.append(process.memory_info().rss)
            yield b" " * 2**20

    reply = server.post("/predict", content=chunks())
    assert reply.status_code == 413
    assert reply.json()["code"] == "body_too_large"
    assert max(peak) - before < 100 * 2**20


def test_each_caller_gets_its_own_rows_beside_bad_and_vanishing_ones(server):
    def call(caller):
        for turn in range(40):
            rows = [[caller * 1000 + turn, index] for index in range(1 + (caller + turn) % 5)]
            if caller % 4 == 0:
                bad = [[[1, 2, 3]], [[3e38, 3e38]], [[1e39, 0]]][turn % 3]
                assert server.post("/predict", json={"model": "sum", "instances": bad}).status_code == 422
                body = json.dumps({"model": "sum", "instances": rows}).encode()
                with server.connect() as gone:
                    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
                    gone.sendall(head + body[turn % 2 :])
            else:
                assert server.predict(rows, model="sum")["predictions"] == [sum(row) + 100 for row in rows]

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(call, range(16)))
    assert "Traceback" not in server.log


def test_the_documented_shapes_are_the_real_ones(server):
    assert set(PredictRequest.model_fields) == {*FIELDS, "parameters"}
    for model in ("coffee", "three", "sum"):
        reply = server.predict([[13, 200]], model=model)
        assert PredictReply.model_validate(reply).model_dump(exclude_none=True) == reply
