"""What the default network learns from the things that real tables have, and the intervals that it gives."""

import json
import signal
import subprocess

import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from support import DENSERVE, ROOT, run, serving, wait_for

import denserve
from benchmarks.quality import made_up

pytestmark = pytest.mark.filterwarnings("ignore::denserve.DataWarning")
FRESH = 8000


def train_and_test(table, **options):
    return denserve.train(table[:-FRESH], "y", **options), table[-FRESH:]


def loss_of(model):
    return model.outcome.model.manifest.training.loss


def test_a_linear_truth_is_fitted_nearly_as_a_linear_model_fits_it():
    table = made_up.linear(400 + FRESH)
    model, fresh = train_and_test(table)
    linear = Ridge().fit(table[:400].drop(columns="y"), table.y[:400]).predict(fresh.drop(columns="y"))
    assert model.evaluate(fresh)["rmse"] < 1.03 * np.sqrt(np.mean((linear - fresh.y) ** 2))
    assert loss_of(model) == "squared"


@pytest.mark.parametrize("classes", [2, 4])
def test_sharp_linear_classes_are_fitted_nearly_as_a_logistic_regression_fits_them(classes):
    random = np.random.default_rng(0)
    numbers = random.normal(size=(1000 + FRESH, 20))
    kinds = random.integers(5, size=len(numbers))
    inputs = np.hstack([numbers, np.eye(5)[kinds]])
    labels = (inputs @ random.normal(size=(25, classes)) + random.gumbel(size=(len(inputs), classes))).argmax(axis=1)
    table = pd.DataFrame(numbers).add_prefix("x").assign(kind=np.array(list("abcde"))[kinds], y=labels)
    model, fresh = train_and_test(table)
    linear = LogisticRegression().fit(inputs[:1000], labels[:1000]).predict_proba(inputs[1000:])
    assert model.evaluate(fresh)["log_loss"] < 1.03 * log_loss(fresh.y, linear)


def test_a_sum_of_skewed_numbers_is_not_taken_for_a_count():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.lognormal(size=(2000 + FRESH, 2)), columns=["a", "b"])
    model, _ = train_and_test(table.assign(y=3 * table.a + table.b + random.random(len(table))))
    assert loss_of(model) == "squared"


def test_irrelevant_columns_cost_little():
    clean, noisy = (train_and_test(made_up.curved(2000 + FRESH, irrelevant)) for irrelevant in (0, 6))
    assert noisy[0].evaluate(noisy[1])["rmse"] < 1.07 * clean[0].evaluate(clean[1])["rmse"]


def test_noise_is_not_memorised():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(2000 + FRESH, 8))).add_prefix("x")
    model, fresh = train_and_test(table.assign(y=random.integers(2, size=len(table))))
    assert model.evaluate(fresh)["log_loss"] < 1.02 * np.log(2)


def test_every_one_of_many_categories_is_learned_and_listed_layers_say_that_they_cannot():
    table = made_up.products(6000 + FRESH)
    model, fresh = train_and_test(table)
    assert model.evaluate(fresh)["rmse"] < 0.35
    listed, _ = train_and_test(table, layers=[], epochs=2)
    assert "only the 256 commonest of the 500 values" in str(listed.outcome.notes)


def test_many_classes_are_learned_from_a_category_with_few_rows_to_a_value():
    codes = np.arange(600) % 60
    table = pd.DataFrame({"kind": pd.Categorical(codes), "x": np.random.default_rng(0).normal(size=600)})
    assert denserve.train(table.assign(y=pd.Categorical(codes * 7 % 60)), "y").scores["accuracy"] > 0.9


@pytest.mark.parametrize("labels", [{3: 1}, {3: 500.5, 9: 2.5}], ids=["one positive", "two amounts"])
def test_a_fold_whose_labels_are_all_the_same_does_no_harm(labels):
    table = made_up.linear(200).assign(y=pd.Series(labels).reindex(range(200), fill_value=0))
    assert np.isfinite(list(denserve.train(table, "y").scores.values())).all()


def test_combinations_that_come_again_with_other_labels_are_new_evidence():
    random = np.random.default_rng(0)
    codes = random.integers(6, size=(3, 12_000 + FRESH))
    truth = codes[0] + 0.5 * random.normal(size=(6, 6, 6))[tuple(codes)]
    table = pd.DataFrame({name: pd.Categorical(column) for name, column in zip("abc", codes, strict=True)})
    model, fresh = train_and_test(table.assign(y=truth + random.normal(0, 0.5, len(truth)) - 3))
    assert model.evaluate(fresh)["rmse"] < 0.54


def test_a_pair_of_codes_is_learned():
    random = np.random.default_rng(0)
    shop, brand = random.integers(30, size=(2, 6000 + FRESH))
    table = pd.DataFrame({"shop": pd.Categorical(shop), "brand": pd.Categorical(brand), "x": random.random(len(shop))})
    model, fresh = train_and_test(table.assign(y=random.normal(size=(30, 30))[shop, brand]))
    assert model.evaluate(fresh)["r2"] > 0.85


def test_a_value_that_one_fold_or_all_never_saw_gets_the_unseen_answer():
    days = pd.date_range("2024-01-01", periods=300)
    table = pd.DataFrame({"day": days, "kind": ["a", "b"] * 149 + ["a", "z"], "y": np.arange(300) % 2 * 10.5})
    model = denserve.train(table, "y", no_time=True)
    later = pd.DataFrame({"day": pd.to_datetime(["2024-11-04", "2024-12-04"]), "kind": "b"})
    assert model.predict(later)["prediction"].tolist() == pytest.approx([10.5, 10.5], abs=1)


@pytest.mark.parametrize(
    ("make", "rows", "loss"), [(made_up.counts, 3000, "poisson"), (made_up.claims, 20_000, "tweedie")]
)
def test_counts_and_amounts_are_never_negative_and_keep_their_total(make, rows, loss):
    table = make(rows + FRESH)
    model, fresh = train_and_test(table)
    assert loss_of(model) == loss
    assert model.predict(fresh * 50, interval=0.9).min().min() >= 0
    assert model.predict(table[:rows])["prediction"].sum() == pytest.approx(table.y[:rows].sum(), rel=0.01)


def test_a_spec_overrules_the_loss_and_listed_layers_keep_squared_error():
    table = made_up.counts(2000 + FRESH)
    assert loss_of(train_and_test(table, loss="Tweedie", epochs=3)[0]) == "tweedie"
    squared, fresh = train_and_test(table, layers=[], epochs=20)
    poisson, _ = train_and_test(table, layers=[], epochs=20, loss="poisson")
    assert loss_of(squared) == "squared"
    assert squared.predict(fresh)["prediction"].min() < 0 < poisson.predict(fresh)["prediction"].min()
    assert poisson.evaluate(fresh)["rmse"] < squared.evaluate(fresh)["rmse"]
    with pytest.raises(denserve.InputError, match="the target is negative"):
        denserve.train(made_up.linear(100), "y", loss="poisson")
    with pytest.raises(denserve.InputError, match="is for a regression"):
        denserve.train(made_up.logistic(100), "y", loss="poisson")


@pytest.mark.parametrize("options", [{}, {"layers": [], "epochs": 30}], ids=["default", "listed"])
def test_weights_count_in_the_fit_the_scores_and_the_gate(options, store):
    random = np.random.default_rng(0)
    x = random.normal(size=2000)
    is_heavy = random.random(2000) < 0.3
    table = pd.DataFrame({"x": x, "w": np.where(is_heavy, 30, 1), "y": ((x > 0) == is_heavy).astype(int)})
    model = denserve.train(table, "y", weight="w", name="m", models=store, **options)
    assert model.features == ["x"]
    assert model.predict(pd.DataFrame({"x": [-1, 1]}))["prediction"].tolist() == [0, 1]
    assert model.scores["accuracy"] == pytest.approx(9 / 9.7, abs=0.04)
    assert model.evaluate(table)["accuracy"] == pytest.approx(9 / 9.7, abs=0.04)
    with pytest.warns(denserve.DataWarning, match='no column "w"'):
        assert model.evaluate(table.drop(columns="w"))["accuracy"] < 0.4
    assert denserve.retrain("m", table, seed=1, test=table.assign(x=x * 1.01), models=store).version == 2
    with pytest.raises(denserve.RefusedError, match="inverted"):
        denserve.retrain("m", table.assign(w=31 - table.w), models=store)


@pytest.mark.parametrize(("weight", "cause"), [(-1, "is -1"), (None, "is missing"), ("heavy", "a finite number")])
def test_a_bad_weight_is_named_with_its_row(weight, cause):
    table = made_up.linear(50).assign(w=pd.Series([1] * 7 + [weight] + [0] * 42, dtype=object))
    with pytest.raises(denserve.InputError, match=f"row 8: .*{cause}"):
        denserve.train(table, "y", weight="w")


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    store = tmp_path_factory.mktemp("models")
    return (*train_and_test(made_up.uneven_noise(5000 + FRESH), name="m", models=store), store)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_what_was_asked_and_are_wider_where_the_noise_is(uneven, level):
    model, fresh, _ = uneven
    answers = model.predict(fresh, interval=level)
    holds = fresh.y.between(answers.lower, answers.upper)
    is_noisiest = fresh.x2 > fresh.x2.quantile(0.8)
    assert holds.mean() == pytest.approx(level, abs=0.03)
    assert holds[is_noisiest].mean() == pytest.approx(level, abs=0.07)
    assert "Prediction intervals" in model.report


def test_every_interface_gives_the_same_intervals(uneven, tmp_path):
    model, fresh, store = uneven
    rows = fresh[:9].drop(columns="y")
    expected = model.predict(rows, interval=0.9)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    run(
        "predict",
        tmp_path / "rows.csv",
        "--model",
        "m",
        "--models",
        store,
        "--interval",
        0.9,
        "--output",
        tmp_path / "o.csv",
    )
    assert pd.read_csv(tmp_path / "o.csv")[["lower", "upper"]].to_numpy() == pytest.approx(expected.to_numpy()[:, 1:])
    with serving(store) as server, denserve.Client(str(server.base_url)) as client:
        pd.testing.assert_frame_equal(client.predict(rows, interval=0.9), expected, atol=1e-5)
        row = rows.to_numpy()[:1].tolist()
        assert server.predict(row, interval=0.9)["intervals"][0] == pytest.approx(expected.to_numpy()[0, 1:], abs=1e-5)
        assert "intervals" not in server.predict(row)
        for level in (0, 1, 90, True, "0.9"):
            assert server.post("/predict", json={"instances": row, "interval": level}).json()["code"] == "invalid_field"
        assert "too few rows" in server.post("/predict", json={"instances": row, "interval": 0.9999}).text
        # Other servers' clients see one output, as they do for every regression.
        assert [output["name"] for output in server.get("/v2/models/m").json()["outputs"]] == ["values"]
        assert np.shape(server.post("/v1/models/m:predict", json={"instances": row}).json()["predictions"]) == (1, 1)
        [explained] = server.post("/explain", json={"instances": row}).json()["explanations"]
    assert [len(layer) for layer in explained["activations"]] == [512, 512, 1]
    assert explained["baseline"] + sum(explained["contributions"].values()) == pytest.approx(
        expected.prediction.iloc[0], abs=1e-5
    )


@pytest.mark.parametrize(
    ("name", "cause"), [("rent", "retrain it"), ("churn", "for regression"), ("unit", "for regression")]
)
def test_a_version_with_no_intervals_says_so(name, cause):
    store = ROOT / "tests/cases/format1/store"
    with pytest.raises(denserve.InputError, match=cause):
        denserve.load(name, models=store).predict(store.parent / "rent.csv", interval=0.9)


def test_the_graph_multiplies_no_zeros(store):
    table = made_up.codes(3000).join(made_up.linear(3000).drop(columns="y"))
    denserve.train(table, "y", name="m", models=store, epochs=3)
    graph = onnx.load(store / "m/1/model.onnx").graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    products = [node for node in graph.node if node.op_type in ("MatMul", "Gemm")]
    matrices = [constants[name] for node in products for name in node.input[:2] if name in constants]
    assert sum(matrix.size for matrix in matrices) < 150_000
    assert sum(np.count_nonzero(matrix) for matrix in matrices) > 0.95 * sum(matrix.size for matrix in matrices)


def test_a_warm_start_gives_its_sources_answers_and_can_freeze_its_hidden_layers(store):
    from denserve_training.network.ensemble.model import read_ensemble

    table = made_up.products(3000, values=100)
    first = denserve.train(table, "y", name="first", models=store)
    same = denserve.train(table[:500], "y", init_from="first", epochs=0, models=store)
    assert same.predict(table).equals(first.predict(table))
    shifted = table.assign(y=table.y + table.x1)
    frozen = denserve.train(shifted, "y", init_from="first", freeze=True, name="frozen", models=store)
    assert frozen.scores["rmse"] < 0.6 < first.evaluate(shifted)["rmse"]
    before, after = (read_ensemble(store / name / "1/model.keras").weights for name in ("first", "frozen"))
    assert (before.first == after.first).all()
    assert (before.last != after.last).any()
    with pytest.raises(denserve.InputError, match="list no layers"):
        denserve.train(table, "y", init_from="first", layers=[], models=store)
    assert (
        "lacks the preprocessing"
        in run("import", store / "first/1/model.keras", "--name", "k", "--models", store, status=2).err
    )


def test_a_killed_fit_resumes_to_the_same_model(store, tmp_path):
    made_up.curved(2000).to_csv(tmp_path / "t.csv", index=False)
    arguments = ["train", tmp_path / "t.csv", "--target", "y", "--epochs", "150", "--models", store]
    with subprocess.Popen([DENSERVE, *arguments, "--name", "m"], stderr=subprocess.DEVNULL) as process:
        wait_for((store / ".m.checkpoint").exists, 120)
        process.send_signal(signal.SIGKILL)
    assert "Resuming from a checkpoint" in run(*arguments, "--name", "m").err
    run(*arguments, "--name", "whole")
    assert (store / "m/1/model.onnx").read_bytes() == (store / "whole/1/model.onnx").read_bytes()


def test_a_spec_that_sets_dropout_still_gets_it(store, tmp_path):
    (tmp_path / "spec.toml").write_text("dropout = 0.2\nepochs = 3")
    made_up.linear(2000).to_csv(tmp_path / "t.csv", index=False)
    ran = run(
        "train", tmp_path / "t.csv", "--target", "y", "--spec", tmp_path / "spec.toml", "--name", "m", "--models", store
    )
    assert "plain layers of 128 and 64" in ran.err
    assert "centre" in json.loads((store / "m/1/manifest.json").read_text())["training"]["preparation"]
