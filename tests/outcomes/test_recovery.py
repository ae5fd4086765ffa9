"""Retraining from the log, and promoting on outcomes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import run, serving
from support.churn import DAY, START, chance, customers, iso

import denserve

QUICK = ("--epochs", 10)


def serve_days(site, numbers, changed=False, relabel=None):
    frame = pd.concat(site.log_day(day, customers(300, 100_000 * (day + 1), changed)) for day in numbers)
    if relabel is not None:
        frame["churn"] = relabel(frame.churn)
    site.outcomes(frame.assign(time=iso(START + 100 * DAY)))
    return frame


def test_old_rows_do_not_drown_a_new_relation(site):
    serve_days(site, range(8))
    serve_days(site, range(8, 11), changed=True)
    result = site.run("retrain", "churn", site.data, "--json").json
    assert (result["state"], result["version"]) == ("live", 2)
    assert "What was served last bears the new version out" in result["gate"]["reason"]
    assert result["rows"] <= 1200
    fresh = customers(5000, 9_000_000, changed=True)
    auc = denserve.load("churn", models=site.store).evaluate(fresh)["auc"]
    assert auc > roc_auc_score(fresh.churn, chance(fresh, changed=True)) - 0.03
    again = site.run("retrain", "churn", site.data, "--json").json
    assert (again["version"], again["changed"]) == (2, False)


@pytest.mark.parametrize(
    ("relabel", "cause"),
    [
        (lambda labels: labels.map({"yes": "no", "no": "yes"}), "look inverted"),
        (lambda labels: np.random.default_rng(0).permutation(labels), "look shuffled"),
    ],
)
def test_broken_outcomes_are_refused(site, relabel, cause):
    serve_days(site, range(4), relabel=relabel)
    assert cause in site.run("retrain", "churn", status=3).out


def test_a_version_from_the_log_still_guards_against_bad_labels_in_a_table(site, tmp_path):
    serve_days(site, range(4), changed=True)
    assert site.run("retrain", "churn", "--json").json["state"] == "live"

    def retrain(frame, *options, status):
        frame.to_csv(tmp_path / "new.csv", index=False)
        return run("retrain", "churn", tmp_path / "new.csv", *options, "--models", site.store, status=status).out

    fresh = customers(2000, 5000, changed=True)
    inverted = fresh.assign(churn=fresh.churn.map({"yes": "no", "no": "yes"}))
    inverted[1500:].to_csv(tmp_path / "test.csv", index=False)
    assert "look inverted" in retrain(inverted[:1500], *QUICK, status=3)
    assert "look inverted" in retrain(inverted[:1400], "--test", tmp_path / "test.csv", *QUICK, status=3)
    assert "Either the world changed" in retrain(customers(2000, 5000), *QUICK, status=3)
    assert "is live" in retrain(fresh, *QUICK, status=0)


def test_a_feature_that_is_served_with_the_answer_in_it_is_refused(site):
    frame = customers(1200, 100_000)
    frame.loc[frame.churn == "yes", "calls"] = 15
    site.outcomes(site.log_day(0, frame).assign(time=iso(START + 3 * DAY)))
    assert '"calls" has started to give the label away' in site.run("retrain", "churn", *QUICK, status=3).out


def test_a_few_served_rows_do_not_replace_a_version_that_learned_from_many(site):
    assert "nothing is trained" in site.run("retrain", "churn").out
    serve_days(site, range(2))
    result = site.run("retrain", "churn", "--json").json
    assert (result["state"], result["live"]) == ("held", 1)
    assert "cannot change" in site.run("retrain", "churn", "--drop", "calls", status=2).err


def test_rows_of_data_that_were_served_count_once_and_differences_are_named(site, tmp_path):
    served = serve_days(site, range(2))
    export = pd.concat([pd.read_csv(site.data), served.assign(spend=served.spend + 7, plan=served.plan.str.upper())])
    export.to_csv(tmp_path / "export.csv", index=False)
    ran = site.run("retrain", "churn", "--json", tmp_path / "export.csv", *QUICK, status=None)
    assert "2,600 rows: 200 are held out" in ran.err
    [warning] = [text for text in ran.json["warnings"] if "differs from what was served" in text]
    assert 'Feature "spend"' in warning and "600 of 600 rows" in warning


def test_a_version_from_the_log_reads_cells_as_the_one_before_did(tmp_path):
    def table(seed):
        random = np.random.default_rng(seed)
        share = random.integers(0, 100, 400)
        columns = {
            "share": [f"{each}%" for each in share],
            "joined": [f"{day}/03/2024" for day in random.integers(10, 29, 400)],
            "paid": random.choice(["yes", "no"], 400),
            "shop": random.choice(["007", "012", "NA"], 400),
        }
        return pd.DataFrame(
            {"who": 1000 * seed + np.arange(400), **columns, "y": share + random.normal(0, 9, 400) > 50}
        )

    places = {"models": tmp_path / "models", "prediction_log": tmp_path / "logs"}
    table(1).to_csv(tmp_path / "first.csv", index=False)
    denserve.train(tmp_path / "first.csv", "y", name="m", id="who", models=places["models"], layers=[])
    rows = table(2).drop(columns="y").to_dict("records")
    with serving(places["models"], "--prediction-log", places["prediction_log"]) as server:
        before = server.predict(rows)
    denserve.outcomes("m", table(2), **places)
    assert denserve.retrain("m", tmp_path / "first.csv", **places).version == 2
    with serving(places["models"]) as server:
        after = server.predict(rows, version=2)
    assert "warnings" not in after
    assert np.corrcoef(before["probabilities"], after["probabilities"])[0, 1] > 0.95


def test_promote_goes_ahead_only_if_outcomes_bear_the_version_out(site, tmp_path):
    customers(2000, 5000, changed=True).to_csv(tmp_path / "new.csv", index=False)
    run("retrain", "churn", tmp_path / "new.csv", "--shadow", *QUICK, "--models", site.store)
    assert "wait for more outcomes" in site.run("promote", "churn", 2, status=3).err

    serve_days(site, range(2))
    trial = site.outcomes().trial
    assert (trial.version, trial.rows, trial.passed) == (2, 600, False)
    assert trial.scores["auc"] < 0.6 < trial.live_scores["auc"]
    assert "worse than the live version 1" in site.run("promote", "churn", 2, status=3).err

    serve_days(site, range(2, 4), changed=True)
    serve_days(site, range(4, 6), changed=True)
    assert "would pass version 2" in site.run("outcomes", "churn").out
    assert "version 2 is live" in site.run("promote", "churn", 2).out


def test_promote_does_not_go_by_a_few_outcomes(site):
    run("retrain", "churn", site.data, "--seed", 3, "--shadow", "--models", site.store)
    site.outcomes(site.log_day(0, customers(60, 100_000)).assign(time=iso(START + 3 * DAY)))
    assert "of 60 labelled rows, under 100" in site.run("promote", "churn", 2, status=3).err


def test_a_version_that_memorised_the_served_rows_gains_nothing_by_it(site):
    frame = customers(300, 100_000)
    frame["churn"] = np.random.default_rng(0).permutation(frame.churn)
    site.outcomes(site.log_day(-3650, frame))
    layers = [{"units": 256, "activation": "relu"}] * 2
    with pytest.raises(denserve.RefusedError) as refusal:
        denserve.retrain("churn", frame, models=site.store, layers=layers, epochs=300, patience=300, seed=1)
    assert refusal.value.model.evaluate(frame)["auc"] > 0.6
    run("promote", "churn", 2, "--shadow", "--force", "--models", site.store)
    assert site.outcomes().trial.scores["auc"] < 0.58
