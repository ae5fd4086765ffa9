"""The report.html of a trained version."""

import json
import os
import re
from html import unescape

import numpy as np
from support import roasts, run, spawn, write_csv


def train(folder, columns, *options, status=0):
    path = write_csv(folder / "data.csv", columns)
    run("train", path, "--target", "y", "--name", "m", "--models", folder / "s", "--epochs", 8, *options, status=status)
    newest = max((folder / "s/m").glob("[0-9]*"))
    return (newest / "report.html").read_text(), json.loads((newest / "manifest.json").read_text())["training"]


def section(page, name):
    return re.search(f'<section id="{name}"[^>]*>(.*?)</section>', page, re.DOTALL)[1]


def table(page, name):
    """The lines under the heading, as text."""
    lines = re.findall(r"<tr.*?</tr>", section(page, name), re.DOTALL)[1:]
    cells = (re.findall(r"<t[hd]\b[^>]*>(.*?)</t[hd]>", line, re.DOTALL) for line in lines)
    return [[unescape(re.sub("<[^>]*>", "", cell)).strip() for cell in line] for line in cells]


def coffee():
    rows, good = roasts(600, 0)
    return {"noise": np.random.default_rng(1).normal(size=600), "heat": rows[:, 0], "minutes": rows[:, 1], "y": good}


def test_a_binary_report_agrees_with_the_manifest_and_loads_nothing(tmp_path):
    page, training = train(tmp_path, coffee(), "--threshold", 0.35)
    scores = {name: f"{score:.4g}" for name, score in training["scores"].items()}
    assert {name: score for name, score, *_ in table(page, "scores")} == scores
    assert table(page, "scores")[0][2] == "{:.4g} to {:.4g}".format(*training["intervals"]["auc"])
    (_, *negatives), (_, misses, hits) = table(page, "confusion")
    assert sum(map(int, [*negatives, misses, hits])) == training["held_out_rows"]
    assert f"{int(hits) / (int(hits) + int(misses)):.4g}" == scores["recall"]
    lines = {threshold: line for threshold, *line in table(page, "thresholds")}
    assert lines["0.35 (in use)"] == [scores[name] for name in ("flagged", "precision", "recall", "f1", "accuracy")]
    assert float(lines["0.05"][0]) > float(lines["0.95"][0])
    assert table(page, "importance")[-1][0] == "noise"
    assert page.count("<svg") == 4
    assert "published as live" in section(page, "gate")
    assert not re.search(r'<script|//|src=|href="[^#]|url\([^#]', page)


def test_the_thresholds_reach_down_to_rare_events(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=12_000)
    page, _ = train(tmp_path, {"x": x, "y": (x + random.logistic(size=len(x)) > 6).astype(int)})
    threshold, _, _, recall, *_ = table(page, "thresholds")[0]
    assert float(threshold) < 0.005
    assert float(recall) >= 0.95


def test_a_refused_version_has_the_verdict_and_its_figures(tmp_path):
    (tmp_path / "spec.toml").write_text("[floors]\nlog_loss = 0.00001\n")
    page, _ = train(tmp_path, coffee(), "--spec", tmp_path / "spec.toml", status=None)
    assert "Refused" in section(page, "gate")
    [reason] = [reason for *check, reason in table(page, "gate") if check == ["floor", "failed"]]
    assert "floor 1e-05; log loss" in reason


def test_names_stay_text(tmp_path):
    names, x = ["<script>alert(1)</script>", r"$\nope{$", "{{7*7}}&amp;猫"], np.arange(300)
    page, _ = train(tmp_path, {names[0]: x % 7, names[1]: np.take(names, x % 3), "y": np.take(names, x % 3)})
    assert {line[0] for line in table(page, "confusion")} == set(names)
    assert {line[0] for line in table(page, "importance")} == set(names[:2])
    assert "<script" not in page
    assert page.count("<svg") == 4


def test_a_wide_regression_measures_the_likeliest_features_and_shows_no_label(tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 400))
    y = (5000 + 1000 * x[390]).round(3)
    page, _ = train(tmp_path, {f"x{i}": column for i, column in enumerate(x)} | {"y": y}, "--epochs", 3)
    assert "Of 400 features, only the" in page
    assert table(page, "importance")[0][0] == "x390"
    assert section(page, "residuals").count("<svg") == 2
    assert not [label for label in y if f"{label:.3f}" in page]


def test_many_classes_are_cut_to_twenty(tmp_path):
    x = np.arange(900)
    page, _ = train(tmp_path, {"x": x / 7, "y": [f"c{i}" for i in x // 30]}, "--epochs", 1)
    assert np.shape(table(page, "confusion")) == (20, 22)
    assert "10 more are not shown" in page


def test_one_class_held_out(tmp_path):
    x = np.arange(60)
    page, training = train(tmp_path, {"x": x / 7, "y": (x < 5).astype(int)}, "--time", "x", status=None)
    assert "auc" not in training["scores"]
    assert "Only one class was held out" in page


def test_no_rows_held_out(tmp_path):
    x = np.arange(20)
    late_only_for_one = {"x": x, "who": np.where(x < 8, x, 8), "y": x % 2}
    page, training = train(tmp_path, late_only_for_one, "--time", "x", "--id", "who")
    assert training["held_out_rows"] == 0
    assert "No rows were held out" in section(page, "scores")


def test_only_training_needs_the_plotting_libraries(tmp_path):
    train(tmp_path, coffee())
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules.update(matplotlib=None, jinja2=None)\n")
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    again = ("train", tmp_path / "data.csv", "--target", "y", "--name", "m", "--models", tmp_path / "s", "--epochs")
    same = spawn(*again, 8, env=env)
    assert "nothing is trained" in same.out + same.err
    assert "the report needs matplotlib" in spawn(*again, 9, env=env, status=1).err


def words(page, name):
    return " ".join(unescape(re.sub("<[^>]*>", "", section(page, name))).split())


def test_noise_gets_a_plain_verdict_first(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 600))
    page, _ = train(tmp_path, {"x": x, "z": x[::-1], "y": (y > 0).astype(int)}, status=None)
    assert page.index("<section") == page.index('<section id="verdict"')
    assert words(page, "verdict").startswith("Is it good? No.")
    assert "Nothing that is shown to hold" in words(page, "drivers")
    assert "denserve threshold" not in words(page, "advice")
    assert "Passed" not in page


def test_it_names_the_driver_and_the_weak_spot_and_its_command_sets_the_threshold(tmp_path):
    random = np.random.default_rng(0)
    x, other = random.normal(size=(2, 6000))
    town = random.choice(["Oslo", "Bergen", "Bodø"], 6000)
    odds = np.where(town == "Bodø", -1, 1.5 * x - 3.5)
    page, _ = train(tmp_path, {"other": other, "x": x, "town": town, "y": 1 * (odds + random.logistic(size=6000) > 0)})
    assert re.search(
        r"x has \d+% of the influence. The chance of y = 1 is \d+% where it is over 0", words(page, "drivers")
    )
    assert "other" not in words(page, "drivers")
    assert 'Where town is "Bodø"' in words(page, "failures")
    threshold, command = re.search(r"use ([\d.]+): denserve (threshold m f1)", words(page, "advice")).groups()
    assert run(*command.split(), "--models", tmp_path / "s", "--json").json["threshold"] == float(threshold)
    assert "with a threshold of " + threshold in (tmp_path / "s/m/2/report.html").read_text()


def test_training_says_where_the_report_is(tmp_path):
    path = write_csv(tmp_path / "data.csv", coffee())
    ran = run("train", path, "--target", "y", "--name", "m", "--models", tmp_path / "s", "--epochs", 8)
    assert f"Its report is at {tmp_path}/s/m/1/report.html" in ran.out.splitlines()[-3:]
