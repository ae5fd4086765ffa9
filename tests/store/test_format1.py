"""A store and a prediction log in format 1 open whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import copy_into, in_folder_and_bucket, run, serving

FORMAT1 = Path(__file__).parents[1] / "cases" / "format1"
ANSWERS = json.loads((FORMAT1 / "answers.json").read_text())
pytestmark = in_folder_and_bucket


@pytest.fixture
def old_store(store):
    copy_into(store, FORMAT1 / "store")
    return store


def test_every_version_gives_the_answers_that_it_gave_then(old_store):
    with serving(old_store) as server:
        for case in ANSWERS:
            reply, expected = server.post("/predict", json=case["request"]).json(), dict(case["reply"])
            numbers = "probabilities" if "probabilities" in expected else "predictions"
            assert reply.pop(numbers) == pytest.approx(expected.pop(numbers), rel=1e-4)
            assert reply == expected
        churn = server.get("/models/churn").json()
        assert server.get("/models/rent/versions/1/report").status_code == 200
    assert churn["versions"] == [1, 2, 3]
    assert churn["shadow"]["version"] == 2
    assert churn["refused"] == [3]
    assert churn["failures"] == []


def test_its_history_can_be_listed_and_continued(old_store):
    listing = run("models", "--json", "--models", old_store).json
    assert listing["default"] == "churn"
    assert [model["name"] for model in listing["models"]] == ["churn", "rent", "unit"]
    assert run("promote", "churn", 2, "--json", "--models", old_store).json["live"] == 2
    assert run("rollback", "churn", "--json", "--models", old_store).json["live"] == 1


def test_a_new_version_is_judged_against_it_and_can_start_from_it(old_store):
    retrained = run("retrain", "churn", FORMAT1 / "churn.csv", "--seed", 5, "--json", "--models", old_store).json
    assert retrained["state"] == "live"
    assert "live version 1" in retrained["gate"]["reason"]
    options = ["--target", "rent", "--name", "warm", "--init-from", "rent", "--epochs", 0]
    warm = run("train", FORMAT1 / "rent.csv", *options, "--json", "--models", old_store).json
    assert warm["scores"]["r2"] > 0.95


def test_its_prediction_log_can_be_scored_again(old_store, tmp_path):
    lines = next((FORMAT1 / "log").iterdir()).read_text().splitlines()
    own = [line for line in lines if '"model":"churn","version":1' in line]
    (tmp_path / "log.jsonl").write_text("\n".join(own))
    scored = run("predict", tmp_path / "log.jsonl", "--model", "churn", "--models", old_store).out.splitlines()[1:]
    found = [float(line.rpartition(",")[2]) for line in scored]
    assert np.allclose(found, [json.loads(line)["probability"] for line in own], rtol=1e-4)


def test_its_prediction_log_is_indexed_for_outcomes(old_store, tmp_path):
    log = shutil.copytree(FORMAT1 / "log", tmp_path / "log")
    lines = next(log.glob("*.jsonl")).read_text().count('"model":"churn"')
    assert run("outcomes", "churn", "--prediction-log", log, "--models", old_store).err == ""
    assert len(pd.read_parquet(log / "outcomes/churn/index")) == lines > 0
