"""The gate's verdict on each kind of night, through the Python API. Linear models keep it quick."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import ROOT, run, serving, wait_for

import denserve
from benchmarks.retraining import worlds
from benchmarks.retraining.nights import Deployment
from denserve_serving.store.layout import Store

pytestmark = pytest.mark.filterwarnings("ignore::denserve.DataWarning")

LINEAR = {"layers": [], "epochs": 15, "learning_rate": 0.03}
TONIGHT = worlds.churn(1)
TEST = worlds.churn(2)
CHANGED = worlds.changed_churn(1)
FORMAT1 = ROOT / "tests/cases/format1"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    Deployment(folder).run(worlds.churn(0), **LINEAR)
    return folder


@pytest.fixture
def live(first, store):
    shutil.copytree(first, store, dirs_exist_ok=True)
    return Deployment(store)


def assert_refused(night, cause):
    assert night.state == "refused"
    assert cause in night.reason


@pytest.mark.parametrize(
    ("leaky", "column"),
    [
        (worlds.with_leak(TONIGHT), "charges"),
        (TONIGHT.assign(plan=TONIGHT.plan.where(TONIGHT.y == 0, "closed")), "plan"),
        (TONIGHT.assign(charges=TONIGHT.charges.where((TONIGHT.y == 0) | (TONIGHT.index % 3 == 0))), "charges"),
    ],
    ids=["zeroed", "a new category", "blank for some"],
)
def test_a_leak_is_refused_and_clean_data_replaces_one_that_was_forced(live, leaky, column):
    leak = live.run(leaky, test=leaky.assign(age=leaky.age + 1))
    assert_refused(leak, f'column "{column}" has started to give the label away')
    live.force(leak)
    assert live.run(TONIGHT).state == "live"


def test_a_leak_for_a_rare_class_is_refused_though_its_value_is_a_common_one(store):
    Deployment(store).run(worlds.rare(0), **LINEAR)
    tonight = worlds.rare(1)
    assert_refused(Deployment(store).run(tonight.assign(calls=tonight.calls * (1 - tonight.y))), '"calls" has started')


def test_clean_data_replaces_a_first_version_that_had_a_leak(store):
    Deployment(store).run(worlds.with_leak(worlds.churn(0)), **LINEAR)
    assert Deployment(store).run(TONIGHT).state == "live"


def test_a_changed_relation_is_refused_until_it_is_tried_or_borne_out(live):
    assert_refused(live.run(CHANGED), "Either the world changed or the export broke. To settle which")
    assert live.run(CHANGED, shadow=True).state == "shadow"
    assert live.run(CHANGED, canary=5).state == "canary"
    assert_refused(live.run(CHANGED, test=TEST), "does not bear")
    assert live.run(CHANGED, test=worlds.changed_churn(2)).state == "live"
    assert live.run(worlds.changed_churn(3)).state == "live"


@pytest.mark.parametrize(
    ("spoil", "cause"), [(worlds.with_shuffled_labels, "look shuffled"), (worlds.with_inverted_labels, "look inverted")]
)
def test_spoilt_labels_are_refused_whatever_is_offered(live, spoil, cause):
    assert_refused(live.run(spoil(TONIGHT)), cause)
    assert_refused(live.run(spoil(TONIGHT), shadow=True), cause)
    assert_refused(live.run(spoil(TONIGHT), test=spoil(TEST)), cause)


def test_a_negated_target_and_swapped_classes_are_inversions(tmp_path):
    amounts = Deployment(tmp_path / "amounts")
    amounts.run(worlds.prices(0), **LINEAR)
    assert_refused(amounts.run(worlds.prices(1).eval("y = -y")), "look inverted")
    grades = Deployment(tmp_path / "grades")
    bands = [-np.inf, 80, 100, 120, np.inf]
    grades.run(worlds.prices(0).assign(y=lambda t: pd.cut(t.y, bands, labels=list("abcd")).astype(str)), **LINEAR)
    swapped = worlds.prices(1).assign(y=lambda t: pd.cut(t.y, bands, labels=list("dbca")).astype(str))
    assert_refused(grades.run(swapped), 'swapped among "a", "d"')


def test_late_labels_are_refused_unless_a_test_file_bears_their_share_out(live):
    late = worlds.with_late_labels(TONIGHT)
    assert_refused(live.run(late), "the share of positives (1) in the rows fell")
    assert_refused(live.run(late, shadow=True), "labels come late")
    assert_refused(live.run(late, test=TEST), "does not bear")
    assert live.run(late, test=worlds.with_late_labels(TEST)).state == "live"


def test_a_number_that_ends_recall_is_refused_and_a_goal_is_not(live):
    assert_refused(live.run(TONIGHT, threshold=0.999), "ends the recall of 1")
    assert_refused(live.run(TONIGHT, threshold=0.001), "ends the recall of 0")
    assert live.run(TONIGHT, threshold="top=1%").state == "live"
    assert live.run(worlds.churn(3)).model.scores["flagged"] == pytest.approx(0.01, abs=0.004)


def test_a_first_version_that_is_clearly_worse_than_the_baseline_is_refused(store):
    table = worlds.daily(0)
    is_late = table.index > 2500
    night = Deployment(store).run(table.assign(y=table.y.where(~is_late, 200 - table.y)), time="day", **LINEAR)
    assert_refused(night, "clearly worse than the trivial baseline")
    assert Store(store).deployment("m").live is None


def test_a_wild_label_is_named_and_changes_nothing(store):
    table = worlds.prices(0)
    table.loc[700, "y"] = 999_999
    model = Deployment(store).run(table, **LINEAR).model
    assert "999999 in row 701" in model.outcome.notes[0]
    assert model.evaluate(worlds.prices(1))["r2"] > 0.8
    assert Deployment(store).run(worlds.prices(2), test=table).state == "live"


def test_the_served_network_learns_the_held_out_rows_and_is_never_judged_on_them(store):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(200, 40))).add_prefix("x").assign(y=random.integers(2, size=200))
    memorising = {
        "layers": [{"units": 256, "activation": "relu"}],
        "epochs": 2,
        "learning_rate": 0.003,
        "batch_size": 4,
    }
    night = Deployment(store).run(table, **memorising)
    assert night.model.scores["auc"] < 0.6
    assert night.model.evaluate(table)["auc"] > 0.75
    Deployment(store).force(night)
    again = Deployment(store).run(table, seed=1).model.outcome.verdict
    [compared] = [check for check in again.checks if check.name == "live"]
    assert compared.figures["other_loss"] == pytest.approx(night.model.scores["log_loss"])
    warm = denserve.load("m", 1, models=store)
    with pytest.raises(denserve.RefusedError) as refusal:
        denserve.train(table, "y", init_from="m:1", epochs=0, models=store, floors={"auc": 0.7})
    assert refusal.value.model.scores == pytest.approx(warm.scores)


def test_a_time_split_is_kept_and_a_stale_export_is_refused(store):
    table = worlds.daily(0)
    deployment = Deployment(store)
    deployment.run(table[:2900], **LINEAR)
    night = deployment.run(table[:2920])
    assert night.state == "live"
    assert "no worse than the live version 1" in night.reason
    assert "as for the version before" in night.model.outcome.model.manifest.training.holdout.reason
    assert_refused(deployment.run(table[:2000]), "it ends at 2025-04-10")
    assert deployment.run(table, window="60d").state == "live"


def test_a_change_in_the_latest_rows_can_be_tried(store):
    def dated(table, first_day):
        return table.assign(day=pd.Timestamp("2025-01-01") + pd.to_timedelta(first_day + table.index // 20, "D"))

    past = dated(worlds.churn(0, 4000), 0)
    Deployment(store).run(past, time="day", **LINEAR)
    tonight = pd.concat([past, dated(worlds.changed_churn(1, 800), 200)])
    assert_refused(Deployment(store).run(tonight), "world changed")
    assert Deployment(store).run(tonight, shadow=True).state == "shadow"


def test_a_new_time_needs_no_test_file(store):
    table = worlds.daily(0)
    Deployment(store).run(table[:2000], no_time=True, **LINEAR)
    with Deployment(store).copied() as copy:
        assert "no worse than the live version 1" in copy.run(table, time="day").reason
    night = Deployment(store).run(table[:2020], time="day")
    assert night.state == "live"
    assert "judged against the baseline and its floors alone" in night.reason


@pytest.fixture
def old_store(tmp_path):
    return shutil.copytree(FORMAT1 / "snapshots", tmp_path / "old")


def test_a_format_1_model_that_memorised_its_customers_is_replaced_and_keeps_its_callers(old_store):
    before = denserve.load("m", models=old_store)
    tonight = worlds.snapshots(0, 1200).rename(columns={"customerID": "customer"})
    assert_refused(Deployment(old_store).run(worlds.with_inverted_labels(tonight)), "look inverted")
    night = Deployment(old_store).run(tonight)
    assert night.state == "live"
    assert "judged against the baseline and its floors alone" in night.reason
    assert night.model.features == before.features
    assert night.model.scores["auc"] < before.scores["auc"] - 0.1
    assert night.model.predict(tonight).equals(night.model.predict(tonight.assign(customer=tonight.customer[0])))
    assert "no worse than the live version" in Deployment(old_store).run(tonight, seed=1).reason


def test_a_damaged_held_out_network_leaves_the_baseline_to_judge(live, store):
    (store / "m/1/held-out/0/model.onnx").write_bytes(b"cut short")
    assert "judged against the baseline" in live.run(TONIGHT).reason


def test_refusals_are_counted_in_the_metrics_and_the_job_prunes(live, store, tmp_path):
    def metric(name):
        [line] = [line for line in server.get("/metrics").text.splitlines() if line.startswith(f"denserve_{name}{{")]
        return float(line.split()[-1])

    with serving(store) as server:
        assert 0 < metric("live_version_age_seconds") < 3600
        assert metric("gate_refused") == 0
        for seed in (0, 1, 1):
            worlds.with_inverted_labels(worlds.churn(seed)).to_csv(tmp_path / "t.csv", index=False)
            run("retrain", "m", tmp_path / "t.csv", "--prune", 1, "--models", store, status=3)
        wait_for(lambda: metric("gate_refusals_in_a_row") == 3)
        assert metric("gate_refused") == 1
        assert Store(store).versions("m") == [1, 3]
        assert live.run(worlds.churn(0)).state == "live"
        wait_for(lambda: metric("gate_refusals_in_a_row") == 0)


def test_a_threshold_is_published_without_training_and_inherited(live, store):
    changed = run("threshold", "m", "recall=0.9", "--models", store, "--json").json
    assert (changed["version"], changed["state"]) == (2, "live")
    assert changed["old_scores"]["recall"] < 0.6
    model = denserve.load("m", models=store)
    assert model.scores["recall"] == changed["scores"]["recall"] == pytest.approx(0.9, abs=0.02)
    assert model.scores.intervals["recall"][0] < model.evaluate(TEST)["recall"] < model.scores.intervals["recall"][1]
    assert (store / "m/2/model.onnx").read_bytes() == (store / "m/1/model.onnx").read_bytes()
    assert f"with a threshold of {model.threshold:g}" in model.report
    assert run("threshold", "m", "recall=0.9", "--models", store, "--json").json["changed"] is False
    night = live.run(TONIGHT)
    assert "no worse than the live version 2" in night.reason
    assert night.model.scores["recall"] == pytest.approx(0.9, abs=0.02)
    assert "ends the recall" in run("threshold", "m", 0.999, "--models", store, status=3).out
    assert denserve.threshold("m", "cost=9:1", models=store).threshold == pytest.approx(0.1, abs=0.05)


def test_a_threshold_for_format_1_needs_a_test_file(tmp_path):
    store = shutil.copytree(FORMAT1 / "store", tmp_path / "old")
    assert "--test FILE" in run("threshold", "churn", "f1", "--models", store, status=2).err
    assert "is regression" in run("threshold", "rent", "f1", "--models", store, status=2).err
    said = run("threshold", "churn", "top=5%", "--test", FORMAT1 / "churn.csv", "--models", store).out
    assert "too few rows (20 flagged rows)" in said
    assert json.loads((store / "churn/4/manifest.json").read_text())["training"]["spec"]["threshold"] == "top=5%"
    again = run("retrain", "churn", FORMAT1 / "churn.csv", "--seed", 5, "--json", "--models", store).json
    assert "live version 4" in again["gate"]["reason"]


def test_a_lucky_promise_does_not_refuse_an_ordinary_night(store):
    deployment = Deployment(store)
    lucky = deployment.run(worlds.rare(4)).model.outcome.model.manifest.training.skill
    night = deployment.run(worlds.rare(5))
    assert night.model.outcome.model.manifest.training.skill.value < lucky.value / 2
    assert night.state == "live"
