"""`import denserve`."""

import html
import inspect
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import run

import denserve
from denserve.messages import word
from denserve.options import JOB_RECORDS, keywords_of


def test_importing_denserve_loads_nothing_else():
    script = (
        "import sys, denserve; print([m for m in sys.modules if m.startswith(('denserve', 'numpy', 'tensorflow'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "['denserve']"


def test_a_model_loads_and_predicts_with_neither_tensorflow_nor_a_frame_library(model, models):
    script = f"""
import sys
class NotInstalled:
    def find_spec(self, name, *_):
        if name in ("tensorflow", "keras", "pandas", "polars"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NotInstalled())
import denserve, pyarrow
model = denserve.load("churn", models={str(models)!r})
print(model.predict(pyarrow.table({{name: [None] for name in model.features}})).column_names)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "['prediction', 'probability']"


def test_a_frames_types_mean_what_they_mean_in_pandas(model):
    features = {feature.name: feature for feature in model.outcome.model.manifest.features}
    kinds = {name: feature.kind for name, feature in features.items()}
    assert kinds == {
        "spend": "number",
        "calls": "number",
        "plan": "category",
        "tier": "category",
        "member": "boolean",
        "joined": "date",
        "wait": "number",
    }
    assert features["tier"].categories == ["10", "20", "30"]
    assert all(0 < feature.summary.missing < 0.03 for feature in features.values())


def test_predict_gives_the_same_kind_of_frame_with_its_index(model, frame):
    shuffled = frame.sample(frac=1, random_state=0)
    answers = model.predict(shuffled)
    assert list(answers.columns) == ["prediction", "probability"]
    assert answers.index.equals(shuffled.index)
    assert (answers["prediction"] == shuffled["churn"]).mean() > 0.9

    table = pa.Table.from_pandas(shuffled)
    assert model.predict(table)["probability"].to_pylist() == answers["probability"].to_list()
    from_polars = model.predict(pl.from_arrow(table))
    assert isinstance(from_polars, pl.DataFrame)
    assert from_polars["probability"].to_list() == answers["probability"].to_list()


def test_a_path_gives_the_commands_answers_beside_its_own_columns(model, models, frame, tmp_path):
    frame.to_parquet(tmp_path / "rows.parquet", index=False)
    answers = model.predict(tmp_path / "rows.parquet")
    run(
        "predict",
        tmp_path / "rows.parquet",
        "--model",
        "churn",
        "--models",
        models,
        "--output",
        tmp_path / "out.parquet",
    )
    assert answers.to_pandas().equals(pd.read_parquet(tmp_path / "out.parquet"))
    assert answers["probability"].to_pylist() == model.predict(frame)["probability"].to_list()


def test_every_row_of_a_frame_is_answered(model, frame):
    rows = frame.head(12).astype({"plan": object, "tier": object}).assign(notes=[[1], {}, *[None] * 10])
    rows.iloc[3] = None
    rows.loc["total"] = {"plan": "Total", "spend": rows["spend"].sum(), "calls": rows["calls"].sum()}
    with pytest.warns(denserve.DataWarning) as caught:
        assert len(model.predict(rows)) == 13
    assert any('"Total", which training never saw' in str(warning.message) for warning in caught)
    assert model.predict(frame.head(0)).shape == (0, 2)


def test_a_threshold_moves_the_decisions(model, frame):
    assert set(model.predict(frame, threshold=0)["prediction"]) == {model.classes[1]}
    with pytest.raises(denserve.InputError, match="from 0 to 1"):
        model.predict(frame, threshold=2)


def test_evaluate_scores_the_labels(model, frame):
    answers = model.predict(frame)
    assert model.evaluate(frame)["accuracy"] == pytest.approx((answers["prediction"] == frame["churn"]).mean())
    assert model.evaluate(frame.rename(columns={"churn": "truth"}), target="truth") == model.evaluate(frame)
    with pytest.raises(denserve.InputError, match="name the column of labels with target="):
        model.evaluate(frame.drop(columns="churn"))


def test_contributions_add_up_to_the_probability(model, frame):
    rows = frame.head(300)
    explained = model.explain(rows)
    assert list(explained.columns) == [*model.features, "baseline"]
    assert explained.index.equals(rows.index)
    assert np.allclose(explained.sum(axis=1), model.predict(rows)["probability"], atol=1e-5)


def test_a_loaded_model_answers_alike_and_shows_its_report(model, models, frame):
    loaded = denserve.load("churn", 1, models=models)
    assert loaded.predict(frame).equals(model.predict(frame))
    assert loaded.scores == model.scores
    assert html.escape(model.report) in loaded._repr_html_()


def test_with_no_name_nothing_is_written(frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unnamed = denserve.train(frame.set_index("customer"), "churn", id="customer", drop="wait", epochs=2)
    assert list(tmp_path.iterdir()) == []
    assert (unnamed.name, unnamed.version) == (None, None)
    assert "wait" not in unnamed.features
    assert "<html" in unnamed.report
    assert len(unnamed.predict(frame)) == len(frame)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([True, False], [False, True]),
        (["0", "1"], ["0", "1"]),
        ([0.0, 1.0], [0, 1]),
        (pd.Categorical(range(30)), list(range(30))),
    ],
)
def test_labels_keep_their_type(labels, classes):
    table = pd.DataFrame({0: np.arange(300) / 7, "y": pd.Series(labels).repeat(300 // len(labels)).array})
    assert denserve.train(table, "y", epochs=5).classes == classes


def test_periods_intervals_and_mixed_objects_are_read_by_their_meaning():
    x = np.arange(120)
    table = pd.DataFrame(
        {
            "month": pd.period_range("2010-01", periods=120, freq="M"),
            "band": pd.cut(x % 10, 2),
            "mixed": [1, "two", 3.5, None] * 30,
            "y": x % 2,
        }
    )
    features = denserve.train(table, "y", epochs=0).outcome.model.manifest.features
    assert [feature.kind for feature in features] == ["date", "category", "category"]
    assert features[2].categories == ["1", "3.5", "two"]


def test_a_refusal_is_an_exception_that_carries_the_verdict(frame, tmp_path):
    denserve.train(frame, "churn", id="customer", name="m", models=tmp_path, epochs=15)
    shuffled = frame.assign(churn=frame["churn"].sample(frac=1, random_state=0).to_numpy())
    with pytest.raises(denserve.RefusedError, match="baseline") as caught:
        denserve.retrain("m", shuffled, models=tmp_path)
    assert not caught.value.verdict.passed
    assert caught.value.model.version == 2
    assert denserve.load("m", models=tmp_path).version == 1

    assert denserve.retrain("m", frame, models=tmp_path, seed=1, canary=10).outcome.published.state == "canary"


def test_floors_hold_for_a_model_with_no_name_on_a_test_frame(frame):
    flipped = frame.tail(200).replace({"churn": {"left": "stayed", "stayed": "left"}})
    with pytest.raises(denserve.RefusedError, match="floor"):
        denserve.train(frame.head(400), "churn", id="customer", epochs=15, floors={"auc": 0.6}, test=flipped)


def test_every_option_of_the_command_is_a_keyword():
    flags = set(re.findall(r"--[a-z-]+", run("train", "--help").out))
    keywords = {name for record in JOB_RECORDS for name in keywords_of(record)} | {"name", "models", "type"}
    extra = {flag for flag in flags if flag[2:].replace("-", "_") not in keywords}
    assert extra == {"--help", "--json", "--no-header", "--no-row-names"}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "name the column to predict with target="),
        ({"target": "churn", "drop": ["--id"]}, 'no column "--id" for drop='),
        ({"target": "churn", "epoch": 3}, "there is no keyword epoch: did you mean epochs"),
        ({"target": "churn", "seed": -1}, "bad option seed"),
        ({"target": "churn", "freeze": True}, "freeze=True needs init_from="),
        ({"target": "churn", "name": "m", "canary": 5, "shadow": True}, "canary= cannot go with shadow=True"),
    ],
)
def test_messages_name_keywords(frame, tmp_path, keywords, message):
    with pytest.raises(denserve.InputError, match=message):
        denserve.train(frame, models=tmp_path, **keywords)


@pytest.mark.parametrize(
    ("written", "worded"),
    [
        ("Say which: --decimal , or --decimal .", 'Say which: decimal="," or decimal="."'),
        ('give --date-format "%d/%m/%Y"', 'give date_format="%d/%m/%Y"'),
        ("with --header or --no-header", "with header=True or header=False"),
        ("give --header-line 1 --header-rows 2 to", "give header_line=1 header_rows=2 to"),
        ("give --task regression.", 'give task="regression".'),
        ("(--as-written 'my unit' keeps", '(as_written="my unit" keeps'),
        ("--type COLUMN=number keeps one", 'types={COLUMN: "number"} keeps one'),
    ],
)
def test_flags_become_keywords(written, worded):
    assert word(written) == worded


def test_anything_else_than_a_table_is_refused(model):
    with pytest.raises(denserve.InputError, match="got a list"):
        model.predict([[1, 2]])


def test_a_models_signature_can_be_inspected():
    assert list(inspect.signature(denserve.Model).parameters) == ["loaded", "report", "outcome"]
