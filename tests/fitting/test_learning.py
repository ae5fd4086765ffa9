"""What `denserve train` learns from real kinds of table, and what it says about them."""

import json
import signal
import subprocess
from datetime import date, timedelta

import numpy as np
import pytest
from support import DENSERVE, EXAMPLES, run, wait_for, write_csv

from denserve_serving.errors import LoadError
from denserve_serving.inference.loading import load_graph, load_live
from denserve_serving.runtime.device import Device
from denserve_serving.store.layout import Store

RANDOM = np.random.default_rng


@pytest.fixture
def train(store, tmp_path):
    """Trains on columns or a file, and gives the command's JSON and the model."""

    def train(data, *options, spec=None, name="m", target="y"):
        path = write_csv(tmp_path / "data.csv", data) if isinstance(data, dict) else data
        if spec is not None:
            (tmp_path / "spec.toml").write_text(spec)
            options = (*options, "--spec", tmp_path / "spec.toml")
        ran = run("train", path, "--target", target, "--name", name, "--models", store, "--json", *options)
        return ran.json | {"said": ran.err}, load_live(Store(store), name, Device())

    return train


def test_no_hidden_layer_learns_a_slope_of_three(train):
    _, model = train({"x": range(1, 21), "y": range(3, 63, 3)}, spec="layers = []")
    assert model.answer([[0], [10], [100]]).values == pytest.approx([0, 30, 300], abs=0.05)


def test_the_product_example_is_learned(train):
    result, model = train(EXAMPLES / "product.csv")
    assert result["task"] == "regression"
    assert result["scores"]["r2"] > 0.99
    assert model.answer([[1.5, -1], [-1, -1]]).values == pytest.approx([-1.5, 1], abs=0.15)


def test_ten_digits_are_learned(train):
    result, _ = train(EXAMPLES / "digits10.csv", target="digit")
    assert result["classes"] == list(range(10))
    assert result["scores"]["accuracy"] > 0.95


def test_raw_categories_gaps_dates_and_timestamps_are_served(train, store):
    random, count = RANDOM(0), 1500
    island, stamp = random.choice(["Dream", "Biscoe"], count), 1.8e9 + random.integers(0, 60, count)
    gap, days = (
        random.random(count) < 0.3,
        [date(2024, 1, 1) + timedelta(int(n)) for n in random.integers(0, 700, count)],
    )
    y = 1e9 + 10 * (island == "Dream") + (stamp - 1.8e9) + 20 * gap + 30 * np.array([day.weekday() > 4 for day in days])
    weight = np.where(gap, "NA", random.normal(size=count).astype(str))
    result, model = train(
        {"island": island, "stamp": stamp, "weight": weight, "day": days, "same": [7] * count, "y": [*y[:-1], ""]}
    )
    assert "Left out 1 row with no label" in result["said"]
    rows = [
        ["Biscoe", 1_800_000_010, 0.1, "2026-03-02", 7],
        [" dream", 1_800_000_010, 0.1, "2026-03-02", 7],
        ["Biscoe", 1_800_000_040, None, "2026-03-07", 7],
        ["Biscoe", 1_800_000_010, 0.1, "2026-03-02", 7e30],
    ]
    values = model.answer(rows).values
    assert values - 1e9 == pytest.approx([10, 20, 90, 10], abs=3)
    assert values[3] == pytest.approx(values[0], abs=1e-4)
    warnings = {}
    model.encoder.encode([["Mars", 1.8e9, 0, "2026-03-02", 7]], warnings)
    assert 'category "Mars", which training never saw' in str(warnings)
    with pytest.raises(LoadError, match="needs its manifest"):
        load_graph("m", 1, (store / "m/1/model.onnx").read_bytes(), None, Device())


def test_absolute_time_is_used_only_on_request(train):
    days = [date(2020, 1, 1) + timedelta(n) for n in range(0, 1461, 3)]
    columns, rows = {"day": days, "y": [day.year + day.day / 100 for day in days]}, [["2020-03-02"], ["2026-03-02"]]
    same, again = train(columns, "--epochs", 2, "--no-time")[1].answer(rows).values
    early, late = train(columns, "--absolute-time", "--no-time", name="timed")[1].answer(rows).values
    assert same == pytest.approx(again, abs=1e-5)
    assert late - early > 2


def test_few_distinct_rows_are_all_learned(train):
    a, b = np.arange(200) % 2, np.arange(200) // 2 % 2
    result, model = train({"a": a, "b": b, "y": a ^ b})
    assert model.answer([[0, 0], [0, 1], [1, 0], [1, 1]]).predictions.tolist() == [0, 1, 1, 0]
    assert result["scores"]["accuracy"] == 1
    assert "few distinct rows" in str(result["warnings"])


def test_a_table_of_nothing_but_categories_is_learned(train):
    _, model = train({"kind": ["a", "b", "c"] * 40, "y": ["x", "y", "z"] * 40})
    assert model.answer([["C"], ["a"]]).predictions.tolist() == ["z", "x"]


def test_noise_and_leaks_are_named(train):
    random = RANDOM(1)
    columns = {name: random.normal(size=600) for name in "abcdefgh"} | {"y": random.integers(2, size=600)}
    assert "fails to beat the trivial baseline" in str(train(columns)[0]["warnings"])
    leaky = columns | {"refund": columns["y"] * 5 + random.random(600)}
    assert '"refund" alone predicts' in train(leaky, "--epochs", 3, name="leaky")[0]["warnings"][0]


def test_scores_match_scikit_learns_and_a_recall_goal_is_met(train):
    from sklearn import metrics

    from denserve_training.evaluation.tally import Tally

    random = RANDOM(2)
    x = random.normal(size=(9000, 2))
    y = (x.sum(axis=1) + random.normal(size=9000) > 3).astype(int)
    result, model = train({"a": x[:4000, 0], "b": x[:4000, 1], "y": y[:4000]}, "--threshold", "recall=0.9")
    answer, y = model.predict(x[4000:]), y[4000:]
    scores = Tally(model.decider).add(answer.values[:100], y[:100]).add(answer.values[100:], y[100:]).scores()
    assert result["threshold"] < 0.2
    assert scores["recall"] == pytest.approx(0.9, abs=0.07)
    assert scores.pop("average_precision") == pytest.approx(metrics.average_precision_score(y, answer.values), abs=1e-4)
    assert scores == pytest.approx(
        {
            "auc": metrics.roc_auc_score(y, answer.values),
            "accuracy": metrics.accuracy_score(y, answer.predictions),
            "log_loss": metrics.log_loss(y, answer.values),
            "precision": metrics.precision_score(y, answer.predictions),
            "recall": metrics.recall_score(y, answer.predictions),
            "f1": metrics.f1_score(y, answer.predictions),
            "flagged": answer.predictions.mean(),
        },
        abs=2e-5,
    )


def test_a_killed_training_resumes_to_the_same_model_and_only_with_the_same_inputs(store, tmp_path):
    (tmp_path / "spec.toml").write_text(
        'layers = [{units = 32, activation = "relu"}]\ndropout = 0.1\nepochs = 400\npatience = 400'
    )
    arguments = [
        "train",
        EXAMPLES / "coffee.csv",
        "--target",
        "good",
        "--spec",
        tmp_path / "spec.toml",
        "--models",
        store,
    ]
    checkpoint = store / ".m.checkpoint"
    with subprocess.Popen([DENSERVE, *arguments, "--name", "m"], stderr=subprocess.DEVNULL) as process:
        wait_for(checkpoint.exists, 120)
        process.send_signal(signal.SIGKILL)
    assert Store(store).names() == []
    (store / ".other.checkpoint").write_bytes(checkpoint.read_bytes())
    assert "Resuming" not in run(*arguments, "--name", "other", "--epochs", 2).err
    assert "Resuming from a checkpoint" in run(*arguments, "--name", "m").err
    run(*arguments, "--name", "whole")
    assert (store / "m/1/model.onnx").read_bytes() == (store / "whole/1/model.onnx").read_bytes()
    assert not list(store.glob("*.checkpoint"))


def test_a_warm_start_keeps_the_encoding_and_restores_the_layers_that_fit(train, store):
    from denserve_training.network.keras_files import read_layers

    random = RANDOM(3)
    kind, x = random.choice(["a", "b", "c"], 400), random.normal(size=400)
    columns = {"kind": kind, "x": x, "y": np.where(x + (kind == "a") > 1, "high", "low")}
    four = '{units = 16, activation = "relu"},' * 4
    _, first = train(columns, spec=f"layers = [{four}]\nepochs = 10", name="first")
    # Another column order, another scale, one category fewer, and the other class the rarer.
    rows = (kind != "b") & (x > 0.5)
    later = {"y": columns["y"][rows], "x": x[rows], "KIND": kind[rows]}
    _, copy = train(later, "--init-from", "first", "--epochs", 0, name="copy")
    probe = [["a", 0.3], ["b", -1], ["c", None]]
    assert copy.manifest.classes == ["low", "high"]
    assert copy.answer(probe).values.tolist() == first.answer(probe).values.tolist()

    deeper = f'layers = [{four} {{units = 16, activation = "tanh"}}]\nepochs = 3'
    result, _ = train(columns, "--init-from", "first:1", "--freeze", spec=deeper, name="deeper")
    assert "Restored layers 1 to 4 from first:1, and started 2 layers afresh" in result["said"]
    before, after = (read_layers(store / name / "1/model.keras") for name in ("first", "deeper"))
    assert len(after) == 6
    assert all((a.weights == b.weights).all() for a, b in zip(before[:4], after, strict=False))
    assert json.loads((store / "deeper/1/manifest.json").read_text())["training"]["holdout"]["rule"] == "feature-hash"
