"""Drift and the prediction log."""

import json

import numpy as np
import pytest
from support import run, serving, wait_for, write_bare, write_csv, write_dense


def rows_like_training(count, seed):
    random = np.random.default_rng(seed)
    spend = random.exponential(50, count) * (random.random(count) < 0.3)
    return {"age": random.normal(40, 10, count), "spend": spend, "plan": random.choice(["a", "b", "c"], count)}


def named(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    store, columns = tmp_path_factory.mktemp("insight"), rows_like_training(1500, seed=0)
    data = write_csv(
        store / "t.csv", {"customer": np.arange(1500), **columns, "left": (columns["age"] > 45).astype(int)}
    )
    run("train", data, "--target", "left", "--id", "customer", "--name", "m", "--models", store)
    write_bare(store, "several", write_dense([([[1, 2]], [0, 0], None)]))
    return store


def test_drift_flags_the_feature_that_moved_across_workers(trained):
    def send(columns, **headers):
        rows = named(columns)
        for at in range(0, len(rows), 100):
            reply = server.post(
                "/predict", json={"instances": rows[at : at + 100]}, headers={"Connection": "close"} | headers
            )
            assert reply.status_code == 200

    def flagged(count=2000):
        report = server.get("/models/m/drift").json()
        return report["rows"] == count and {name for name, shift in report["features"].items() if shift["drifted"]}

    with serving(trained, "--workers", 2) as server:
        wait_for(lambda: server.get("/health/ready").status_code == 200)
        send(rows_like_training(50, seed=1) | {"age": np.full(50, 99)})
        send(rows_like_training(500, seed=1) | {"age": np.full(500, 99)}, **{"X-Made-Up": "1"})
        wait_for(lambda: flagged(50) == set())
        assert server.get("/models/m/drift").json()["features"]["age"]["psi"] is None
        usual = rows_like_training(2000, seed=2)
        for change in (
            {"age": usual["age"] + 10},
            {},
            {"spend": usual["spend"] - usual["spend"].std()},
            {"plan": np.where(usual["age"] > 48, "new", usual["plan"])},
            {"age": np.where(usual["plan"] == "a", None, usual["age"])},
        ):
            send(usual | change)
            wait_for(lambda change=change: flagged() == set(change), 10)
        assert 'denserve_drift_psi{feature="age",model="m",of="feature"}' in server.get("/metrics").text
        assert server.get("/models/several/drift").json()["code"] == "no_drift"
        assert server.get("/models/m").json()["reports"] == [1]
        assert "sandbox" in server.get("/models/m/versions/1/report").headers["content-security-policy"]


def logged(folder):
    return [json.loads(line) for path in sorted(folder.glob("*.jsonl")) for line in path.read_text().splitlines()]


def test_the_log_has_a_line_a_row_and_retrain_reads_it(trained, tmp_path):
    rows = named({"Customer": np.arange(5000, 6500), **rows_like_training(1500, seed=3)})
    rows[0]["plan"] = 'new\n"plan"'
    with serving(trained, "--prediction-log", tmp_path / "log") as server:
        reply = server.post("/predict", json={"instances": rows}, headers={"X-Request-ID": "r1"}).json()
        server.post("/v1/models/m:predict", json={"instances": [[30, None, "B"]]})
    *lines, last = logged(tmp_path / "log")
    assert [line["probability"] for line in lines] == reply["probabilities"]
    assert [line["prediction"] for line in lines] == reply["predictions"]
    assert lines[0]["request_id"] == "r1"
    assert lines[0]["id"] == {"customer": 5000}
    assert lines[0]["features"]["plan"] == rows[0]["plan"]
    assert last["model"] == "m"
    assert last["version"] == 1
    assert last["features"] == {"age": 30, "spend": None, "plan": "b"}
    labelled = tmp_path / "labelled.jsonl"
    labelled.write_text(
        "".join(json.dumps(line | {"left": int(line["features"]["age"] > 45)}) + "\n" for line in lines)
    )
    result = run("retrain", "m", labelled, "--no-promote", "--models", trained, "--json").json
    assert result["state"] == "held"
    assert result["rows"] == 1500
    assert result["features"] == ["age", "spend", "plan"]


def test_rows_are_logged_alike_however_they_were_sent(trained, tmp_path):
    rows = named(rows_like_training(40, seed=4))
    bodies = [
        json.dumps({"instances": part, "model": "m"}, indent=indent)
        for part in (rows[:1], rows, [list(row.values()) for row in rows], [row | {"other": 1} for row in rows])
        for indent in (None, 1)
    ]
    with serving(trained, "--prediction-log", tmp_path) as server:
        replies = [server.post("/predict", content=body).json() for body in bodies]
    lines = logged(tmp_path)
    assert [line["features"] for line in lines] == rows[:1] * 2 + rows * 6
    assert [line["probability"] for line in lines] == [p for reply in replies for p in reply["probabilities"]]


def test_the_log_stays_under_its_cap_and_a_bad_disk_fails_no_request(shared_store, tmp_path):
    folder = tmp_path / "log"
    folder.write_text("a file, where the folder should be")
    with serving(shared_store, "--prediction-log", folder, "--prediction-log-bytes", 50_000) as server:
        server.predict([[1, 2]] * 3, model="sum")
        wait_for(lambda: "denserve_prediction_log_dropped_rows 3.0" in server.get("/metrics").text)
        folder.unlink()
        server.predict([[n, 0] for n in range(3000)], model="sum")
    assert 30_000 < sum(path.stat().st_size for path in folder.iterdir()) <= 50_000
    assert logged(folder)[-1]["prediction"] == 3099
