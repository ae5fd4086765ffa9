"""Scores against outcomes, and when a model counts as degraded."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from support import run, serving, write_bare, write_dense
from support.churn import DAY, START, append_log, customers, iso, line

import denserve


def days(site, numbers, count=300, changed=False):
    frames = [site.log_day(day, customers(count, 100_000 * (day + 1), changed)) for day in numbers]
    return pd.concat(
        frame.assign(time=iso(START + (day + 3) * DAY)) for day, frame in zip(numbers, frames, strict=True)
    )


def test_scores_by_version_and_week_are_those_of_the_answers_given(site):
    frame = days(site, range(10))
    accuracy = site.outcomes(frame)
    model = denserve.load("churn", models=site.store)
    probabilities = model.predict(frame)["probability"]
    version = accuracy.versions["1"]
    assert version.rows == 3000
    assert version.scores["auc"] == pytest.approx(roc_auc_score(frame.churn, probabilities), abs=1e-4)
    assert version.scores["log_loss"] == pytest.approx(log_loss(frame.churn, probabilities), abs=1e-5)
    assert version.training == dict(model.scores)
    assert [(period.start, period.rows) for period in accuracy.periods] == [("2030-01-07", 2100), ("2030-01-14", 900)]
    printed = site.run("outcomes", "churn").out
    assert all(text in printed for text in ("auc (95%)", "in training", "2030-01-14", "Not flagged"))


def test_a_change_is_flagged_on_its_first_day_and_cleared_when_it_ends(site):
    flags = [site.outcomes(days(site, [day], changed=day in (6, 7))).degraded for day in range(12)]
    assert flags == [False] * 6 + [True] * 2 + [False] * 4


def test_a_version_is_held_to_its_promise_after_it_is_pruned(site):
    frame = days(site, [0], changed=True)
    site.outcomes()
    run("threshold", "churn", "f1", "--models", site.store)
    shutil.rmtree(site.store / "churn/1")
    accuracy = site.outcomes(frame)
    assert accuracy.degraded
    assert accuracy.versions["1"].training
    assert [change.version for change in accuracy.changes] == [1, 2]


def test_rows_wait_for_the_class_whose_outcomes_come_later(site):
    site.outcomes(days(site, range(5)))
    latest = days(site, range(5, 8))
    accuracy = site.outcomes(latest[latest.churn == "yes"])
    assert not accuracy.degraded
    assert "later rows wait" in accuracy.reason


def test_too_few_rows_are_no_verdict(site):
    accuracy = site.outcomes(days(site, [0], count=20, changed=True))
    assert not accuracy.degraded
    assert "cannot be told from 20 labelled rows" in accuracy.reason


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_other_tasks_from_request_ids_to_recovery(tmp_path, task):
    def table(seed, changed):
        random = np.random.default_rng(seed)
        x, z, noise = random.normal(size=(3, 900))
        y = (z if changed else x) + 0.3 * noise
        return pd.DataFrame(
            {"x": x, "z": z, "y": y if task == "regression" else np.array(["a", "b", "c"])[np.digitize(y, [-0.5, 0.5])]}
        )

    places = {"models": tmp_path / "models", "prediction_log": tmp_path / "logs"}
    denserve.train(table(0, False), "y", name="m", models=places["models"], layers=[{"units": 8, "activation": "tanh"}])
    for seed, changed in ((1, False), (2, True)):
        frame = table(seed, changed)
        with serving(places["models"], "--prediction-log", places["prediction_log"]) as server:
            reply = server.post("/predict", json={"instances": frame[["x", "z"]].to_numpy().tolist()})
        known = pd.DataFrame({"request_id": reply.headers["x-request-id"], "row": range(1, 901), "y": frame.y})
        assert denserve.outcomes("m", known, **places).degraded == changed
    scores = denserve.retrain("m", **places).evaluate(table(3, True))
    assert scores["rmse"] < 0.4 if task == "regression" else scores["accuracy"] > 0.75


def test_a_model_from_elsewhere_is_scored_and_has_no_promise(tmp_path):
    write_bare(tmp_path / "models", "churn", write_dense([([[1]], [0], "Sigmoid")]))
    lines = [
        line(0, None, at / 100, request_id="r", prediction=int(at >= 50), features={"x1": at}) for at in range(100)
    ]
    append_log(tmp_path / "logs", lines)
    known = pd.DataFrame({"request_id": "r", "row": range(1, 101), "outcome": [0] * 40 + [1] * 60})
    accuracy = denserve.outcomes("churn", known, models=tmp_path / "models", prediction_log=tmp_path / "logs")
    assert accuracy.versions["1"].scores["auc"] == 1
    assert accuracy.versions["1"].scores["accuracy"] == 0.9
    assert "no promise" in accuracy.reason
