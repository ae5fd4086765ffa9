"""`denserve retrain`: what the gate lets through, and what it refuses."""

import shutil

import numpy as np
import pytest
from support import free_port, run, serving, wait_for, write_bare, write_csv, write_dense

from denserve_serving.store.layout import Store
from denserve_training.evaluation.losses import Losses
from denserve_training.release import gate

SPEC = 'layers = [{units = 16, activation = "tanh"}]\nepochs = 20\n'


def table(count=1500, seed=0):
    random = np.random.default_rng(seed)
    a, b, kind = random.normal(size=count), random.normal(50, 10, count), random.choice(["p", "q", "r"], count)
    odds = 3 * a + (b - 50) / 5 + 2 * (kind == "q") + random.logistic(size=count)
    return {"a": a, "b": b, "kind": kind, "y": np.where(odds > 2, "bad", "fine")}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    (folder / "spec.toml").write_text(SPEC)
    data = write_csv(folder / "data.csv", table())
    run("train", data, "--target", 4, "--name", "m", "--spec", folder / "spec.toml", "--models", folder / "models")
    return folder / "models"


@pytest.fixture
def retrain(first, store, tmp_path):
    shutil.copytree(first, store, dirs_exist_ok=True)

    def retrain(columns, *options, spec=None, status=0):
        if spec:
            (tmp_path / "spec.toml").write_text(spec)
            options = (*options, "--spec", tmp_path / "spec.toml")
        data = write_csv(tmp_path / "new.csv", columns)
        return run("retrain", "m", data, "--models", store, "--json", *options, status=status).json

    return retrain


def test_new_data_in_another_order_goes_live_with_the_old_order_and_is_then_a_no_op(retrain, store):
    new = table(2000, seed=1)
    new = {"extra": new["a"] * 2, "Y": new["y"], "KIND": new["kind"], "b": new["b"], "a": new["a"]}
    result = retrain(new)
    assert result["version"] == 2
    assert result["state"] == "live"
    assert result["features"] == ["a", "b", "kind"]
    assert result["classes"] == ["fine", "bad"]
    assert "new column" in result["columns"]["extra"]
    assert result["gate"]["checks"][0]["figures"]["rows"] == result["held_out_rows"]
    assert retrain(new)["changed"] is False
    assert Store(store).versions("m") == [1, 2]
    run("rollback", "m", "--models", store)
    assert retrain(new)["state"] == "rolled back"
    assert Store(store).deployment("m").live == 1


BASE = table(seed=2)


@pytest.mark.parametrize(
    ("change", "spec", "cause"),
    [
        ({"y": np.random.default_rng(0).permutation(BASE["y"])}, None, "fails to beat the trivial baseline"),
        ({"y": np.where(BASE["y"] == "bad", "fine", "bad")}, None, "the labels look inverted"),
        ({"a": BASE["a"] * 100}, None, 'the scale of "a"'),
        ({"b": BASE["b"] * 100}, None, 'the median of "b"'),
        ({"b": np.where(BASE["a"] > 0, "", BASE["b"].astype(str))}, None, 'share of missing values in "b"'),
        ({key: values[:600] for key, values in BASE.items()}, None, "under half"),
        ({key: values[:25] for key, values in BASE.items()}, None, "too few rows to judge"),
        ({"b": None}, None, 'loses the features "b"'),
        ({"y": np.where(BASE["y"] == "bad", "worse", "fine")}, None, "its classes are"),
        ({}, "learning_rate = 0.0003", "worse than the live version 1"),
        ({}, "floors = {auc = 0.9999}", "floor asks for at least 0.9999"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_version_is_refused_and_kept(retrain, store, change, spec, cause):
    columns = {key: values for key, values in (BASE | change).items() if values is not None}
    result = retrain(columns, spec=spec, status=3)
    assert cause in result["gate"]["reason"]
    assert result["version"] == 2
    assert result["live"] == 1
    again = retrain(columns, spec=spec, status=3)
    assert again["version"] == 2
    assert again["changed"] is False
    assert again["export_difference"] is None
    assert Store(store).deployment("m").refused == [2]


def test_a_refused_version_never_answers_until_it_is_forced(retrain, store, tmp_path):
    data = write_csv(tmp_path / "scaled.csv", BASE | {"a": BASE["a"] * 100})
    said = run("retrain", "m", data, "--models", store, status=3).out
    assert f"denserve promote m 2 --models {store} --force" in said
    assert "--name m-new" in said
    with serving(store) as server:
        request = {"instances": [[0, 50, "p"]], "version": 2}
        assert server.post("/predict", json=request).json()["code"] == "version_refused"
        assert "--force" in run("promote", "m", 2, "--models", store, status=3).err
        run("promote", "m", 2, "--force", "--models", store)
        wait_for(lambda: server.predict([[0, 50, "p"]])["version"] == 2)
    assert Store(store).deployment("m").history[-1].forced
    assert "forced, although the gate refused it" in run("models", "--models", store).out


def test_decay_cannot_slip_through_behind_a_weak_live_version(retrain, store):
    weak = "learning_rate = 0.0003"
    retrain(BASE, spec=weak, status=3)
    record = Store(store).deployment("m").with_live(2, "as if by small steps")
    record.write(store / "m/deployment.json")
    checks = retrain(table(seed=3), status=3)["gate"]["checks"]
    assert [(check["name"], check["passed"]) for check in checks[:2]] == [("live", True), ("best", False)]


def test_a_model_from_elsewhere_needs_a_test_file(store, tmp_path):
    write_bare(store, "m", write_dense([([[1], [0]], [0], "Sigmoid")]))
    files = [
        write_csv(tmp_path / f"{seed}.csv", {"a": t["a"], "b": t["b"], "y": (t["y"] == "bad").astype(int)})
        for seed, t in enumerate([table(seed=4), table(seed=5)])
    ]
    arguments = ("retrain", "m", files[0], "--target", "y", "--epochs", 5, "--models", store)
    assert "--test FILE" in run(*arguments, status=3).out
    assert "version 2 is live" in run(*arguments, "--test", files[1]).out


def test_confirm_waits_for_the_service_or_rolls_back(retrain, store):
    with serving(store) as server:
        assert retrain(table(seed=6), "--confirm", server.base_url)["state"] == "live"
        assert server.predict([[0, 50, "p"]])["version"] == 2
        assert retrain(table(seed=7), "--canary", 10, "--confirm", server.base_url)["state"] == "canary"
    failed = retrain(table(seed=8), "--confirm", f"http://127.0.0.1:{free_port()}", "--confirm-timeout", 0.3, status=1)
    assert "Rolled back: version 2 is live" in failed["error"]
    assert retrain(table(seed=8), "--no-promote")["state"] == "held"


def test_copies_of_a_row_are_not_further_evidence():
    random = np.random.default_rng(0)
    old = random.exponential(0.3, 50)
    new, groups = old + random.normal(0, 0.2, 50), np.arange(50)
    once = gate.against("live", "it", "binary", Losses(new, old * 2, groups), old, gate.Luck())
    copies = Losses(*(np.tile(part, 100) for part in (new, old * 2, groups)))
    copied = gate.against("live", "it", "binary", copies, np.tile(old, 100), gate.Luck())
    assert copied.figures["allowed"] == pytest.approx(once.figures["allowed"])
